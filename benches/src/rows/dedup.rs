//! `Dedup`, against a hand-made one and against a cache.

use std::collections::VecDeque;
use std::convert::identity;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use dashmap::{DashMap, Entry};
use fastrand::Rng;
use moka::policy::EvictionPolicy;
use transom::{Clock, Dedup, Timestamp};

use crate::heap::Meter;
use crate::input::{Spread, WorkClock, scramble};
use crate::{Foldhash, Load, Row, Setup, Target};

const LIVE: u64 = 1_000_000;
/// Nine calls in ten bring a new id.
const CALLS_PER_HORIZON: u64 = LIVE * 10 / 9;
const HORIZON: Duration = WorkClock::span(CALLS_PER_HORIZON);
const HAND_MADE: &str = "`DashMap` + an expiry FIFO per thread";
const BATCH: u64 = 32;

pub(super) fn rows() -> Vec<Row> {
    let beside = |row: Row, least, peer: fn(Setup) -> Load| {
        row.peer(HAND_MADE, &[Target::Throughput(least)], peer)
    };
    let hand_made_targets = [Target::Throughput(1.5), Target::Tail(99.9, 2.0)];
    vec![
        Row::speed("dedup/check", "1 M live ids, 10% repeats", |setup| {
            ours(setup, identity)
        })
        .peer(HAND_MADE, &hand_made_targets, |setup| {
            hand_made(setup, identity)
        })
        .peer("moka, bounded by count", &[Target::Throughput(10.0)], moka)
        .charted(),
        beside(
            Row::speed(
                "dedup/batch",
                "the same, and a call is `insert_all` of 32",
                batched,
            ),
            2.5,
            hand_made_batched,
        ),
        beside(
            Row::speed(
                "dedup/wide",
                "as `dedup/check`, with 16-byte ids",
                |setup| ours(setup, wide),
            ),
            1.5,
            |setup| hand_made(setup, wide),
        ),
        beside(
            Row::speed(
                "dedup/string",
                "the same, with `String` ids of 32 bytes",
                |setup| ours(setup, text),
            ),
            1.0,
            |setup| hand_made(setup, text),
        ),
        Row::crowded(
            "dedup",
            "Zipf over 10 M ids",
            |setup| skewed(setup, checker),
            (HAND_MADE, |setup| skewed(setup, hand_made_checker)),
        ),
        Row::heap(
            "dedup/heap",
            "heap per live id, 1 M, writes alone",
            40.0,
            heap,
        ),
        Row::allocations("dedup/allocations", "as `dedup/check`", 50.0, |setup| {
            ours(setup, identity)
        }),
        Row::tenfold("dedup/tenfold", "1 M ids", LIVE, |clock| {
            let dedup = Dedup::<u64>::builder(Duration::from_hours(1))
                .hasher(Foldhash::default())
                .clock(clock)
                .build()
                .unwrap();
            move |n| assert_eq!(dedup.insert(&scramble(n)), Ok(true))
        }),
    ]
}

/// One thread's ids. A repeat is of any id in the newer half of the horizon.
fn ids(setup: Setup, thread: usize) -> impl FnMut() -> u64 + use<> {
    let (mut rng, mut issued) = (Rng::with_seed(thread as u64), 0);
    let reach = LIVE / setup.threads as u64 / 2;
    move || {
        let number = if rng.u8(..10) == 0 && issued > 0 {
            issued - rng.u64(..issued.min(reach))
        } else {
            issued += 1;
            issued
        };
        scramble(number * setup.threads as u64 + thread as u64)
    }
}

/// A load of `is_first(id)`, which each thread gets from `checker`.
fn load<F>(setup: Setup, clock: &WorkClock, checker: impl Fn() -> F) -> Load
where
    F: FnMut(u64) -> bool + Send + 'static,
{
    Load::new(setup, |thread| {
        let (mut is_first, mut id, clock) = (checker(), ids(setup, thread), clock.clone());
        move |step| {
            clock.tick(step);
            is_first(id())
        }
    })
}

trait Id: Hash + Eq + Clone + Send + Sync + 'static {}

impl<T: Hash + Eq + Clone + Send + Sync + 'static> Id for T {}

fn wide(id: u64) -> [u8; 16] {
    (u128::from(id) << 64 | u128::from(!id)).to_le_bytes()
}

/// Both sides are handed one of these, as from a message.
fn text(id: u64) -> String {
    let digit = |n: u32| b'a' + (id.rotate_right(4 * n) & 15) as u8;
    String::from_utf8((0..32).map(digit).collect()).expect("it is ASCII")
}

fn build<K: Id>(clock: &WorkClock) -> Dedup<K, Foldhash> {
    Dedup::builder(HORIZON)
        .hasher(Foldhash::default())
        .clock(clock.clone())
        .build()
        .unwrap()
}

fn unwarmed<K: Id>(setup: Setup, id: impl Fn(u64) -> K + Copy + Send + 'static) -> Load {
    let clock = WorkClock::default();
    let dedup = build::<K>(&clock);
    load(setup, &clock, || {
        let dedup = dedup.clone();
        move |number| dedup.insert(&id(number)) == Ok(true)
    })
    .holding(move || dedup.len() as u64)
}

fn ours<K: Id>(setup: Setup, id: impl Fn(u64) -> K + Copy + Send + 'static) -> Load {
    unwarmed(setup, id).warm(3 * CALLS_PER_HORIZON)
}

/// A load whose call gives 32 ids to `count_firsts`.
fn batches<F>(setup: Setup, clock: &WorkClock, checker: impl Fn() -> F) -> Load
where
    F: FnMut(&[u64]) -> usize + Send + 'static,
{
    Load::new(setup, |thread| {
        let (mut count_firsts, mut id, clock) = (checker(), ids(setup, thread), clock.clone());
        move |step| {
            (0..BATCH).for_each(|n| clock.tick(step * BATCH + n));
            count_firsts(&[(); BATCH as usize].map(|()| id()))
        }
    })
    .warm(3 * CALLS_PER_HORIZON / BATCH)
}

fn batched(setup: Setup) -> Load {
    let clock = WorkClock::default();
    let dedup = build::<u64>(&clock);
    batches(setup, &clock, || {
        let dedup = dedup.clone();
        move |ids| {
            dedup
                .insert_all(ids)
                .into_iter()
                .filter(|&first| first == Ok(true))
                .count()
        }
    })
}

/// The most that is held at ten points of the third and fourth horizons.
fn heap(meter: &Meter) -> f64 {
    let mut load = unwarmed(Setup::ONE_THREAD, identity).warm(2 * CALLS_PER_HORIZON);
    let mut most = 0.0_f64;
    for _ in 0..10 {
        load = load.warm(CALLS_PER_HORIZON / 5);
        most = most.max(meter.per_entry(LIVE));
    }
    most
}

/// One thread's handle.
#[derive(Clone)]
struct HandMade<K> {
    deadlines: Arc<DashMap<K, Timestamp, Foldhash>>,
    fifo: VecDeque<(Timestamp, K)>,
    clock: WorkClock,
}

impl<K: Id> HandMade<K> {
    fn new(clock: &WorkClock) -> Self {
        Self {
            deadlines: Arc::default(),
            fifo: VecDeque::new(),
            clock: clock.clone(),
        }
    }

    #[inline]
    fn is_first(&mut self, id: K) -> bool {
        let now = self.clock.now();
        // Two a call keeps up, and spares the tail a burst.
        for _ in 0..2 {
            if let Some((_, due)) = self.fifo.pop_front_if(|(deadline, _)| *deadline <= now) {
                self.deadlines
                    .remove_if(&due, |_, deadline| *deadline <= now);
            }
        }
        match self.deadlines.entry(id.clone()) {
            Entry::Occupied(known) if now < *known.get() => return false,
            entry => entry.insert(now + HORIZON),
        };
        self.fifo.push_back((now + HORIZON, id));
        true
    }
}

fn hand_made<K: Id>(setup: Setup, id: impl Fn(u64) -> K + Copy + Send + 'static) -> Load {
    let clock = WorkClock::default();
    let dedup = HandMade::new(&clock);
    load(setup, &clock, || {
        let mut dedup = dedup.clone();
        move |number| dedup.is_first(id(number))
    })
    .warm(3 * CALLS_PER_HORIZON)
    .holding(move || dedup.deadlines.len() as u64)
}

fn hand_made_batched(setup: Setup) -> Load {
    let clock = WorkClock::default();
    let dedup = HandMade::new(&clock);
    batches(setup, &clock, || {
        let mut dedup = dedup.clone();
        move |ids| ids.iter().filter(|&&id| dedup.is_first(id)).count()
    })
}

fn checker(clock: &WorkClock) -> impl FnMut(u64) -> bool + Clone + Send + use<> {
    let dedup = build::<u64>(clock);
    move |id| dedup.insert(&id) == Ok(true)
}

fn hand_made_checker(clock: &WorkClock) -> impl FnMut(u64) -> bool + Clone + Send + use<> {
    let mut dedup = HandMade::new(clock);
    move |id| dedup.is_first(id)
}

fn skewed<F: FnMut(u64) -> bool + Clone + Send + 'static>(
    setup: Setup,
    checker: fn(&WorkClock) -> F,
) -> Load {
    let clock = WorkClock::default();
    let is_first = checker(&clock);
    Load::new(setup, |thread| {
        let (mut is_first, clock) = (is_first.clone(), clock.clone());
        let id = Spread::Zipf.draws(10 * LIVE, thread);
        move |step| {
            clock.tick(step);
            is_first(id(step))
        }
    })
    .warm(2 * CALLS_PER_HORIZON)
}

/// moka cannot be given a clock, so a count bound makes it shed its oldest id for each new one.
fn moka(setup: Setup) -> Load {
    let cache = moka::sync::Cache::<u64, ()>::builder()
        .time_to_live(Duration::from_hours(1))
        .max_capacity(LIVE)
        .eviction_policy(EvictionPolicy::lru())
        .build_with_hasher(Foldhash::default());
    load(setup, &WorkClock::default(), || {
        let cache = cache.clone();
        move |id| cache.entry(id).or_insert(()).is_fresh()
    })
    .warm(CALLS_PER_HORIZON * 5 / 4)
    // Its segments all rehash at about the same time, and between those waves it is 20 times as fast.
    .with_period(LIVE / 4)
    .holding(move || cache.entry_count())
}
