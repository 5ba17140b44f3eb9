//! `WindowMap`, against a hand-made one.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use parking_lot::Mutex;
use transom::{Clock, MonotonicClock, Timestamp, WindowMap};

use crate::input::{Spread, WorkClock, new_keys, scramble};
use crate::{Foldhash, Load, Row, Setup, Target};

const KEYS: u64 = 100_000;
const KEPT: usize = 100;
/// A key's mean length, where entries leave by age.
const PER_SPAN: u64 = 50;
const HOT_KEPT: usize = 500_000;
const MAX_AGE: Duration = Duration::from_hours(1);

pub(super) fn rows() -> Vec<Row> {
    let by_age = |name, workload, keys| {
        Row::speed(name, workload, move |setup| ours_by_age(setup, keys)).peer(
            "`DashMap<K, VecDeque>`",
            &[Target::Throughput(0.8)],
            move |setup| hand_made_by_age(setup, keys),
        )
    };
    vec![
        by_age(
            "window-map/insert",
            "100 k keys, 50 entries each, which leave by age",
            KEYS,
        ),
        by_age(
            "window-map/few-keys",
            "1 k keys, 50 entries each, which leave by age",
            1_000,
        ),
        Row::speed("window-map/max-len", "100 k keys, 100 kept each", |setup| {
            ours(setup, Spread::Uniform)
        })
        .peer(
            "`DashMap<K, VecDeque>`",
            &[Target::Throughput(1.0)],
            |setup| hand_made(setup, Spread::Uniform),
        ),
        Row::speed(
            "window-map/full",
            "new keys at a `max_keys` of 100 k, each evicting one",
            full,
        )
        .peer(
            "`Mutex` of a `HashMap<K, VecDeque>` and a FIFO",
            &[],
            locked_full,
        ),
        Row::crowded(
            "window-map",
            "100 k keys, Zipf",
            |setup| ours(setup, Spread::Zipf),
            ("`DashMap<K, VecDeque>`", |setup| {
                hand_made(setup, Spread::Zipf)
            }),
        ),
        Row::speed(
            "window-map/hot-key",
            "one key of 500 k, from four sources up to 150 ms apart",
            hot_key,
        )
        .peer(
            "`Mutex<BTreeMap>`",
            &[Target::Throughput(0.25)],
            locked_tree,
        ),
        Row::heap(
            "window-map/heap",
            "heap per key that holds one entry",
            200.0,
            |meter| {
                let map = build(MonotonicClock::new());
                (0..KEYS).for_each(|key| assert_eq!(map.insert(&key, key), 1));
                meter.per_entry(KEYS)
            },
        ),
        Row::tenfold(
            "window-map/tenfold",
            "100 k keys of 10 entries",
            10 * KEYS,
            |clock| {
                let map = build(clock);
                move |n| _ = map.insert(&scramble(n / 10), n)
            },
        ),
    ]
}

/// A yes is an insert that left its key with no more than the mean.
fn aging(
    setup: Setup,
    keys: u64,
    clock: WorkClock,
    insert: impl Fn(u64, u64) -> usize + Clone + Send + 'static,
) -> Load {
    Load::new(setup, |thread| {
        let (insert, clock) = (insert.clone(), clock.clone());
        let key = Spread::Uniform.draws(keys, thread);
        move |step| {
            clock.tick(step);
            insert(key(step), step) as u64 <= PER_SPAN
        }
    })
    .warm(3 * keys * PER_SPAN)
}

fn ours_by_age(setup: Setup, keys: u64) -> Load {
    let clock = WorkClock::default();
    let map = WindowMap::<u64, u64>::builder()
        .hasher(Foldhash::default())
        .max_age(WorkClock::span(keys * PER_SPAN))
        .clock(clock.clone())
        .build()
        .unwrap();
    let shared = map.clone();
    aging(setup, keys, clock, move |key, value| {
        shared.insert(&key, value)
    })
    .holding(move || map.stats().resident)
}

/// It trims a key only when that key is written, and never frees one.
fn hand_made_by_age(setup: Setup, keys: u64) -> Load {
    let (clock, max_age) = (WorkClock::default(), WorkClock::span(keys * PER_SPAN));
    let windows = Arc::new(DashMap::<u64, VecDeque<(Timestamp, u64)>, Foldhash>::default());
    let shared = Arc::clone(&windows);
    aging(setup, keys, clock.clone(), move |key, value| {
        let now = clock.now();
        let mut window = shared.entry(key).or_default();
        while window
            .pop_front_if(|(timestamp, _)| *timestamp + max_age <= now)
            .is_some()
        {}
        window.push_back((now, value));
        window.len()
    })
    .holding(move || windows.iter().map(|window| window.len() as u64).sum())
}

fn build(clock: impl Clock) -> WindowMap<u64, u64, Foldhash> {
    WindowMap::<u64, u64>::builder()
        .hasher(Foldhash::default())
        .max_len(KEPT)
        .max_age(MAX_AGE)
        .clock(clock)
        .build()
        .unwrap()
}

/// A yes is an insert that left its key's window full.
fn load(
    setup: Setup,
    spread: Spread,
    insert: impl Fn(u64, u64) -> usize + Clone + Send + 'static,
) -> Load {
    Load::new(setup, |thread| {
        let (insert, key) = (insert.clone(), spread.draws(KEYS, thread));
        move |step| insert(key(step), step) == KEPT
    })
    .warm(2 * KEYS * KEPT as u64)
}

fn ours(setup: Setup, spread: Spread) -> Load {
    let map = build(MonotonicClock::new());
    let shared = map.clone();
    load(setup, spread, move |key, value| shared.insert(&key, value))
        .holding(move || map.stats().resident)
}

fn hand_made(setup: Setup, spread: Spread) -> Load {
    let clock = MonotonicClock::new();
    let windows = Arc::new(DashMap::<u64, VecDeque<(Timestamp, u64)>, Foldhash>::default());
    let shared = Arc::clone(&windows);
    load(setup, spread, move |key, value| {
        let now = clock.now();
        let mut window = shared.entry(key).or_default();
        if window.len() == KEPT {
            window.pop_front();
        }
        while window
            .pop_front_if(|(timestamp, _)| *timestamp + MAX_AGE <= now)
            .is_some()
        {}
        window.push_back((now, value));
        window.len()
    })
    .holding(move || windows.iter().map(|window| window.len() as u64).sum())
}

fn flood(setup: Setup, insert: impl Fn(u64, u64) -> usize + Clone + Send + 'static) -> Load {
    Load::new(setup, |thread| {
        let (insert, key) = (insert.clone(), new_keys(setup, thread));
        move |step| insert(key(step), step)
    })
    .warm(5 * KEYS)
}

fn full(setup: Setup) -> Load {
    let builder = WindowMap::<u64, u64>::builder()
        .hasher(Foldhash::default())
        .max_age(MAX_AGE);
    let map = builder.max_keys(KEYS as usize).build().unwrap();
    let shared = map.clone();
    flood(setup, move |key, value| shared.insert(&key, value)).holding(move || map.stats().resident)
}

/// No key comes twice, so the oldest in the FIFO is also the longest idle.
fn locked_full(setup: Setup) -> Load {
    type Windows = HashMap<u64, VecDeque<(Timestamp, u64)>, Foldhash>;
    let state = Arc::<Mutex<(Windows, VecDeque<u64>)>>::default();
    let (shared, clock) = (Arc::clone(&state), MonotonicClock::new());
    flood(setup, move |key, value| {
        let now = clock.now();
        let (windows, keys) = &mut *shared.lock();
        let window = windows.entry(key).or_insert_with(|| {
            keys.push_back(key);
            VecDeque::new()
        });
        window.push_back((now, value));
        let len = window.len();
        if keys.len() > KEYS as usize {
            black_box(keys.pop_front().map(|oldest| windows.remove(&oldest)));
        }
        len
    })
    .holding(move || state.lock().0.len() as u64)
}

/// Each call comes from one of four sources, which lag by 0, 50, 100 and 150 ms. Time moves a
/// microsecond for each call, so a late entry lands up to 150 k places from the end on both sides.
fn from_sources(
    setup: Setup,
    insert: impl Fn(Timestamp, u64) -> usize + Clone + Send + 'static,
) -> Load {
    let clock = WorkClock::default();
    Load::new(setup, |thread| {
        let (insert, clock) = (insert.clone(), clock.clone());
        let source = Spread::Uniform.draws(4, thread);
        move |step| {
            clock.tick(step);
            let lead = Duration::from_millis(50 * source(step));
            let id = step * setup.threads as u64 + thread as u64;
            insert(clock.now() + lead + WorkClock::span(step % 256), id) == HOT_KEPT
        }
    })
    .warm(2 * HOT_KEPT as u64)
}

fn hot_key(setup: Setup) -> Load {
    let map = WindowMap::<u64, u64>::builder()
        .hasher(Foldhash::default())
        .max_len(HOT_KEPT)
        .build()
        .unwrap();
    let shared = map.clone();
    from_sources(setup, move |timestamp, id| {
        shared.insert_at(&0, timestamp, id).unwrap()
    })
    .holding(move || map.stats().resident)
}

fn locked_tree(setup: Setup) -> Load {
    let tree = Arc::new(Mutex::new(BTreeMap::new()));
    let shared = Arc::clone(&tree);
    from_sources(setup, move |timestamp, id| {
        let mut tree = shared.lock();
        tree.insert((timestamp, id), id);
        if tree.len() > HOT_KEPT {
            black_box(tree.pop_first());
        }
        tree.len()
    })
    .holding(move || tree.lock().len() as u64)
}
