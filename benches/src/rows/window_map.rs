//! `WindowMap`, against a hand-made one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use transom::{Clock, DefaultHashBuilder, MonotonicClock, Timestamp, WindowMap};

use crate::input::{Spread, scramble};
use crate::{Load, Row, Setup, Target};

const KEYS: u64 = 100_000;
const KEPT: usize = 100;
const MAX_AGE: Duration = Duration::from_hours(1);

pub(super) fn rows() -> Vec<Row> {
    vec![
        Row::speed("window-map/insert", "100 k keys, 100 kept each", ours).peer(
            "`DashMap<K, VecDeque>`",
            &[Target::Throughput(0.8)],
            hand_made,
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

fn build(clock: impl Clock) -> WindowMap<u64, u64> {
    WindowMap::<u64, u64>::builder()
        .max_len(KEPT)
        .max_age(MAX_AGE)
        .clock(clock)
        .build()
        .unwrap()
}

/// A yes is an insert that left its key's window full.
fn load(setup: Setup, insert: impl Fn(u64, u64) -> usize + Clone + Send + 'static) -> Load {
    Load::new(setup, |thread| {
        let (insert, key) = (insert.clone(), Spread::Uniform.draws(KEYS, thread));
        move |step| insert(key(step), step) == KEPT
    })
    .warm(2 * KEYS * KEPT as u64)
}

fn ours(setup: Setup) -> Load {
    let map = build(MonotonicClock::new());
    let shared = map.clone();
    load(setup, move |key, value| shared.insert(&key, value)).holding(move || map.stats().resident)
}

fn hand_made(setup: Setup) -> Load {
    let clock = MonotonicClock::new();
    let windows =
        Arc::new(DashMap::<u64, VecDeque<(Timestamp, u64)>, DefaultHashBuilder>::default());
    let shared = Arc::clone(&windows);
    load(setup, move |key, value| {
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
