//! `Dedup`, against a hand-made one and against a cache.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use dashmap::{DashMap, Entry};
use fastrand::Rng;
use moka::policy::EvictionPolicy;
use transom::{Clock, Dedup, DefaultHashBuilder, Timestamp};

use crate::heap::Meter;
use crate::input::{WorkClock, scramble};
use crate::{Load, Row, Setup, Target};

const LIVE: u64 = 1_000_000;
/// Nine calls in ten bring a new id.
const CALLS_PER_HORIZON: u64 = LIVE * 10 / 9;
const HORIZON: Duration = WorkClock::span(CALLS_PER_HORIZON);

pub(super) fn rows() -> Vec<Row> {
    let hand_made_targets = [Target::Throughput(1.0), Target::Tail(99.9, 2.0)];
    vec![
        Row::speed("dedup/check", "1 M live ids, 10% repeats", ours)
            .peer(
                "`DashMap` + an expiry FIFO per thread",
                &hand_made_targets,
                hand_made,
            )
            .peer("moka, bounded by count", &[Target::Throughput(10.0)], moka)
            .charted(),
        Row::heap(
            "dedup/heap",
            "heap per live id, 1 M, writes alone",
            48.0,
            heap,
        ),
        Row::tenfold("dedup/tenfold", "1 M ids", LIVE, |clock| {
            let dedup = Dedup::<u64>::builder(Duration::from_hours(1))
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

fn unwarmed(setup: Setup) -> Load {
    let clock = WorkClock::default();
    let dedup = Dedup::<u64>::builder(HORIZON)
        .clock(clock.clone())
        .build()
        .unwrap();
    load(setup, &clock, || {
        let dedup = dedup.clone();
        move |id| dedup.insert(&id) == Ok(true)
    })
    .holding(move || dedup.stats().resident)
}

fn ours(setup: Setup) -> Load {
    unwarmed(setup).warm(3 * CALLS_PER_HORIZON)
}

/// The most that is held at ten points of the third and fourth horizons.
fn heap(meter: &Meter) -> f64 {
    let mut load = unwarmed(Setup::ONE_THREAD).warm(2 * CALLS_PER_HORIZON);
    let mut most = 0.0_f64;
    for _ in 0..10 {
        load = load.warm(CALLS_PER_HORIZON / 5);
        most = most.max(meter.per_entry(LIVE));
    }
    most
}

fn hand_made(setup: Setup) -> Load {
    let clock = WorkClock::default();
    let deadlines = Arc::new(DashMap::<u64, Timestamp, DefaultHashBuilder>::default());
    load(setup, &clock, || {
        let (deadlines, clock) = (Arc::clone(&deadlines), clock.clone());
        let mut fifo = VecDeque::<(Timestamp, u64)>::new();
        move |id| {
            let now = clock.now();
            // Two a call keeps up, and spares the tail a burst.
            for _ in 0..2 {
                if let Some((_, due)) = fifo.pop_front_if(|(deadline, _)| *deadline <= now) {
                    deadlines.remove_if(&due, |_, deadline| *deadline <= now);
                }
            }
            match deadlines.entry(id) {
                Entry::Occupied(known) if now < *known.get() => return false,
                entry => entry.insert(now + HORIZON),
            };
            fifo.push_back((now + HORIZON, id));
            true
        }
    })
    .warm(3 * CALLS_PER_HORIZON)
    .holding(move || deadlines.len() as u64)
}

/// moka cannot be given a clock, so a count bound makes it shed its oldest id for each new one.
fn moka(setup: Setup) -> Load {
    let cache = moka::sync::Cache::<u64, ()>::builder()
        .time_to_live(Duration::from_hours(1))
        .max_capacity(LIVE)
        .eviction_policy(EvictionPolicy::lru())
        .build_with_hasher(DefaultHashBuilder::default());
    load(setup, &WorkClock::default(), || {
        let cache = cache.clone();
        move |id| cache.entry(id).or_insert(()).is_fresh()
    })
    .warm(CALLS_PER_HORIZON * 5 / 4)
    // Its segments all rehash at about the same time, and between those waves it is 20 times as fast.
    .with_period(LIVE / 4)
    .holding(move || cache.entry_count())
}
