//! Merging while other threads write.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use transom::{
    Dedup, ManualClock, RateLimiter, Rollup, Totals, TtlMap, Window, WindowMap, WindowSet,
};

use crate::common::{DELIVERIES, on_threads, secs, sized};
use crate::{Heard, clock_at};

/// The first two write, and the others each merge what they wrote elsewhere.
const THREADS: u64 = 4;
const EACH: u64 = sized(50_000, 3_000);
const ALL: u64 = THREADS * EACH;
/// The snapshots of each thread that merges.
const SNAPSHOTS: u64 = 3;

/// Gives a closure's parameters their types.
fn writer_to<S, F: Fn(&S, u64)>(_: &S, write: F) -> F {
    write
}

/// Has each of the values `0..ALL` written once: to `$store`, or to an `$other` that is merged into it meanwhile.
macro_rules! race {
    ($store:ident, $clock:ident, $other:expr, |$target:ident, $n:ident| $write:expr) => {{
        let values = |thread| (0..EACH).map(move |n| n * THREADS + thread);
        let write = writer_to(&$store, |$target, $n| {
            $clock.advance(Duration::from_nanos(1));
            _ = $write;
        });
        let snapshots = Vec::from_iter((2..THREADS).map(|thread| {
            Vec::from_iter((0..SNAPSHOTS).map(|part| {
                let other = $other.clock($clock.clone()).build().unwrap();
                values(thread)
                    .filter(|n| n / THREADS % SNAPSHOTS == part)
                    .for_each(|n| write(&other, n));
                saved!(other)
            }))
        }));
        on_threads(THREADS, |thread| match thread.checked_sub(2) {
            None => values(thread).for_each(|n| write(&$store, n)),
            Some(merger) => {
                (snapshots[merger as usize].iter()).for_each(|it| $store.merge(&it[..]).unwrap())
            }
        });
    }};
}

/// Lets everything expire, and requires one notice for each value.
fn assert_each_left_once(store: &impl transom::Store, clock: &ManualClock, heard: &Heard) {
    clock.advance(secs(999));
    store.sweep();
    assert!(heard.take().into_iter().map(|(value, _)| value).eq(0..ALL));
    assert_eq!((store.stats().accepted, store.stats().gone()), (ALL, ALL));
}

#[test]
fn each_value_that_is_merged_beside_writers_leaves_once() {
    for delivery in DELIVERIES {
        let (clock, heard) = (clock_at(1), Heard::default());

        let builder = || Window::<u64>::builder().max_age(secs(9)).delivery(delivery);
        let window = builder()
            .max_len(500)
            .clock(clock.clone())
            .on_remove(heard.listener())
            .build()
            .unwrap();
        race!(window, clock, builder(), |window, n| window.insert(n));
        assert_each_left_once(&window, &clock, &heard);

        let builder = || {
            TtlMap::<u64, u64>::builder()
                .expire_after_write(secs(9))
                .delivery(delivery)
        };
        let map = builder()
            .max_len(500)
            .clock(clock.clone())
            .on_remove(heard.listener())
            .build()
            .unwrap();
        race!(map, clock, builder(), |map, n| map.insert(n, n));
        assert!(map.len() <= 500);
        assert_each_left_once(&map, &clock, &heard);

        let builder = || {
            WindowSet::<u64>::builder()
                .max_age(secs(9))
                .delivery(delivery)
        };
        let set = builder()
            .max_len(500)
            .clock(clock.clone())
            .on_remove(heard.listener())
            .build()
            .unwrap();
        race!(set, clock, builder(), |set, n| set.insert(n));
        assert_eq!(set.read().len(), 500);
        assert_each_left_once(&set, &clock, &heard);

        // Half of the values go to one key, and the rest to keys that come and go.
        let builder = || {
            WindowMap::<u64, u64>::builder()
                .max_age(secs(9))
                .delivery(delivery)
        };
        let bounded = builder().max_len(700).max_keys(40).clock(clock.clone());
        let windows = bounded.on_remove(heard.listener()).build().unwrap();
        race!(windows, clock, builder(), |windows, n| windows
            .insert(&(n / THREADS % 100).saturating_sub(50), n));
        assert!(windows.key_count() <= 40);
        assert_each_left_once(&windows, &clock, &heard);
    }
}

#[test]
fn a_busy_key_gets_all_that_is_merged_into_it() {
    let clock = clock_at(1);
    let builder = || WindowMap::<u64, u64>::builder().max_age(secs(9));
    let windows = builder().clock(clock.clone()).build().unwrap();
    race!(windows, clock, builder(), |windows, n| windows
        .insert(&0, n));
    let view = windows.read(&0);
    assert!(view.iter().is_sorted_by_key(|(time, _)| time));
    let mut values = Vec::from_iter(view.iter().map(|(_, value)| *value));
    values.sort_unstable();
    assert!(values.into_iter().eq(0..ALL));

    let builder = || RateLimiter::<u64>::builder(u64::MAX / 2, secs(9));
    let limiter = builder().clock(clock.clone()).build().unwrap();
    race!(limiter, clock, builder(), |limiter, n| limiter
        .check_n(&0, n + 1));
    assert_eq!(limiter.peek(&0).used(), ALL * (ALL + 1) / 2);

    let builder = || Rollup::<u64, Totals<u64>>::builder(secs(9), Duration::from_nanos(50));
    let rollup = builder().clock(clock.clone()).build().unwrap();
    race!(rollup, clock, builder(), |rollup, n| rollup.insert(n + 1));
    assert_eq!(rollup.summarize(..).sum(), (ALL * (ALL + 1) / 2).into());

    clock.advance(secs(99));
    limiter.sweep();
    rollup.sweep();
    for stats in [limiter.stats(), rollup.stats()] {
        assert_eq!((stats.accepted, stats.expired), (ALL, ALL));
    }
}

#[test]
fn a_key_that_every_thread_has_is_held_once() {
    let clock = clock_at(1);
    let builder = || Dedup::<u64>::builder(secs(9));
    let dedup = builder()
        .max_len(EACH as usize + 9)
        .clock(clock.clone())
        .build()
        .unwrap();
    let firsts = AtomicU64::new(0);
    race!(dedup, clock, builder(), |dedup, n| {
        firsts.fetch_add(
            (dedup.insert(&(n / THREADS)).unwrap() && n % THREADS < 2).into(),
            SeqCst,
        )
    });
    assert!(firsts.into_inner() <= EACH && (0..EACH).all(|id| dedup.contains(&id)));
    assert_eq!((dedup.len() as u64, dedup.stats().accepted), (EACH, EACH));
    // Every permit that was not needed has come back.
    assert_eq!(
        (EACH..2 * EACH)
            .take_while(|id| dedup.insert(id).is_ok())
            .count(),
        9
    );

    // The snapshots are written first, so their values are the older ones.
    let builder = || TtlMap::<u64, u64>::builder().expire_after_write(secs(9));
    let map = builder().clock(clock.clone()).build().unwrap();
    race!(map, clock, builder(), |map, n| map
        .insert(n / THREADS, n % THREADS));
    assert!((0..EACH).all(|key| matches!(map.get(&key), Some(0 | 1))));
    assert_eq!(map.stats().resident, EACH);
}
