//! `TtlMap`, against a cache and against a map that never frees.
//!
//! moka cannot be given a clock, and in real time the faster side would find more of its keys live.
//! So beside moka the entries outlast the run, and only overwritten ones are freed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use fastrand::Rng;
use transom::{Clock, DefaultHashBuilder, ManualClock, MonotonicClock, Timestamp, TtlMap};

use crate::input::{Spread, WorkClock, scramble};
use crate::{Load, Row, Setup, Target};

const KEYS: u64 = 100_000;
/// Twice the mean gap between writes to a uniform key, so that about one in seven has expired.
const CALLS_PER_TTL: u64 = 2 * 20 * KEYS;
const TTL: Duration = WorkClock::span(CALLS_PER_TTL);
const HOUR: Duration = Duration::from_hours(1);

pub(super) fn rows() -> Vec<Row> {
    let mut rows = Vec::new();
    for spread in Spread::BOTH {
        let name = format!("ttl-map/{}", spread.name().to_lowercase());
        let workload = format!("100 k keys, 95% reads, {}", spread.name());
        let moka_targets = [Target::Throughput(5.0), Target::Tail(99.9, 0.2)];
        let lasting = Row::speed(
            format!("{name}-lasting"),
            format!("{workload}, none expires"),
            move |setup| {
                ours(
                    setup,
                    spread,
                    HOUR,
                    MonotonicClock::new(),
                    WorkClock::default(),
                )
            },
        );
        let lasting = lasting.peer("moka", &moka_targets, move |setup| moka(setup, spread));
        rows.push(if matches!(spread, Spread::Uniform) {
            lasting.charted()
        } else {
            lasting
        });

        let expiring = Row::speed(format!("{name}-expiring"), workload, move |setup| {
            let clock = WorkClock::default();
            ours(setup, spread, TTL, clock.clone(), clock)
        });
        rows.push(expiring.peer(
            "`DashMap` that never frees",
            &[Target::Throughput(0.8)],
            move |setup| never_freeing(setup, spread),
        ));
    }
    rows.extend([
        Row::speed(
            "ttl-map/sweep",
            "`sweep()` with 1,000 due, 1 M held",
            |_| sweep(10 * KEYS),
        )
        .peer("itself, 100 k held", &[Target::Time(3.0)], |_| sweep(KEYS))
        .one_thread(),
        Row::tenfold("ttl-map/tenfold", "100 k keys", KEYS, |clock| {
            let map = build(HOUR, clock);
            move |n| map.insert(scramble(n), n)
        }),
    ]);
    rows
}

fn build(ttl: Duration, clock: impl Clock) -> TtlMap<u64, u64> {
    TtlMap::<u64, u64>::builder()
        .expire_after_write(ttl)
        .clock(clock)
        .build()
        .unwrap()
}

/// Writes every key, then mixes reads and writes. A yes is a read that found its key live.
fn load(
    setup: Setup,
    spread: Spread,
    clock: WorkClock,
    get: impl Fn(u64) -> Option<u64> + Clone + Send + 'static,
    insert: impl Fn(u64, u64) + Clone + Send + 'static,
) -> Load {
    (0..KEYS).for_each(|key| insert(key, key));
    Load::new(setup, |thread| {
        let (get, insert, clock) = (get.clone(), insert.clone(), clock.clone());
        let (key, mut rng) = (spread.draws(KEYS, thread), Rng::with_seed(!(thread as u64)));
        move |step| {
            clock.tick(step);
            if rng.u8(..20) == 0 {
                insert(key(step), step);
                return false;
            }
            std::hint::black_box(get(key(step))).is_some()
        }
    })
}

fn ours(setup: Setup, spread: Spread, ttl: Duration, clock: impl Clock, work: WorkClock) -> Load {
    let map = build(ttl, clock);
    let (reads, writes) = (map.clone(), map.clone());
    load(
        setup,
        spread,
        work,
        move |key| reads.get(&key),
        move |key, value| writes.insert(key, value),
    )
    .warm(2 * CALLS_PER_TTL)
    .holding(move || map.stats().resident)
}

fn moka(setup: Setup, spread: Spread) -> Load {
    let cache = moka::sync::Cache::<u64, u64>::builder()
        .time_to_live(HOUR)
        .build_with_hasher(DefaultHashBuilder::default());
    let (reads, writes) = (cache.clone(), cache.clone());
    load(
        setup,
        spread,
        WorkClock::default(),
        move |key| reads.get(&key),
        move |key, value| writes.insert(key, value),
    )
    .warm(CALLS_PER_TTL / 2)
    .holding(move || cache.entry_count())
}

fn never_freeing(setup: Setup, spread: Spread) -> Load {
    let clock = WorkClock::default();
    let map = Arc::new(DashMap::<u64, (u64, Timestamp), DefaultHashBuilder>::default());
    let (reads, read_clock) = (Arc::clone(&map), clock.clone());
    let get = move |key| {
        let (value, deadline) = *reads.get(&key)?;
        (read_clock.now() < deadline).then_some(value)
    };
    let (writes, write_clock) = (Arc::clone(&map), clock.clone());
    let insert = move |key, value| _ = writes.insert(key, (value, write_clock.now() + TTL));
    load(setup, spread, clock, get, insert)
        .warm(2 * CALLS_PER_TTL)
        .holding(move || map.len() as u64)
}

/// Deadlines are a millisecond apart. Each call times the sweep of one second, then refills the map.
fn sweep(held: u64) -> Load {
    const DUE: u64 = 1000;
    let clock = ManualClock::default();
    let map = build(HOUR, clock.clone());
    let add =
        |map: &TtlMap<u64, u64>, n| map.insert_until(scramble(n), n, Timestamp::from_millis(n + 1));
    (0..held).for_each(|n| add(&map, n));
    Load::new(Setup::ONE_THREAD, |_| {
        let (map, clock) = (map.clone(), clock.clone());
        move |step| {
            clock.advance(Duration::from_millis(DUE));
            let start = Instant::now();
            map.sweep();
            let time = start.elapsed();
            assert_eq!(map.stats().resident, held - DUE);
            (0..DUE).for_each(|n| add(&map, held + step * DUE + n));
            time
        }
    })
    .warm(held / DUE)
    .holding(move || map.stats().resident)
}
