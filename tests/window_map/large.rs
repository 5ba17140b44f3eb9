//! What a call on a large key copies, reports and frees.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use fastrand::Rng;
use transom::{Cause, Delivery, ManualClock, Timestamp, WindowMap, WindowMapIter, WindowMapView};

use crate::common::{
    DELIVERIES, Hook, Ledger, Meter, Tracked, Tracker, alone, at, on_threads, secs, sized,
};

fn nanos(n: u64) -> Timestamp {
    Timestamp::from_nanos(n)
}

/// A key that holds `len` entries, 10 ns apart.
fn filled(len: u64) -> (WindowMap<u8, Tracked>, Tracker, ManualClock) {
    let (tracker, clock) = (Tracker::new(), ManualClock::new(nanos(10 * len)));
    let builder = WindowMap::builder().max_age(secs(60)).clock(clock.clone());
    let map = builder.build().unwrap();
    (0..len).for_each(|n| _ = map.insert_at(&0, nanos(10 * n), tracker.make(n)).unwrap());
    (map, tracker, clock)
}

/// The most and the mean clones in each of 1,000 calls, which make `made` values of their own.
fn clones(tracker: Tracker, made: u64, mut call: impl FnMut(u64)) -> (u64, u64) {
    let counts = (0..1_000).map(|n| {
        let before = tracker.made();
        call(n);
        tracker.made() - before - made
    });
    let counts: Vec<_> = counts.collect();
    (
        *counts.iter().max().unwrap(),
        counts.iter().sum::<u64>() / 1_000,
    )
}

#[test]
fn no_insert_or_trim_copies_more_of_a_larger_key() {
    for len in [20_000, sized(400_000, 80_000)] {
        let (map, tracker, clock) = filled(len);
        let insert_at = |time| _ = map.insert_at(&0, nanos(time), tracker.make(0)).unwrap();

        let (most, mean) = clones(tracker, 1, |_| _ = map.insert(&0, tracker.make(0)));
        assert!(most <= 200 && mean <= 2, "in order: {most}, {mean}");

        let (most, _) = clones(tracker, 101, |n| {
            insert_at(n * 7_919 % (10 * len));
            (0..100).for_each(|_| _ = map.insert(&0, tracker.make(0)));
        });
        assert!(most <= 400, "a late one among appends: {most}");

        let mut rng = Rng::with_seed(len);
        let (most, mean) = clones(tracker, 1, |_| insert_at(rng.u64(..10 * len)));
        assert!(most <= 4_200 && mean <= 70, "all late: {most}, {mean}");
        map.trim_to_len(&0, map.read(&0).len() - 1);

        map.insert_at(&0, clock.now() + secs(1), tracker.make(0))
            .unwrap();
        let (most, mean) = clones(tracker, 1, |_| _ = map.insert(&0, tracker.make(0)));
        assert!(
            most <= 200 && mean <= 4,
            "behind one from the future: {most}, {mean}"
        );

        let (most, _) = clones(tracker, 0, |n| match n % 2 {
            0 => map.trim_to_len(&0, map.read(&0).len() - 3),
            _ => map.trim_before(&0, nanos(100 * n)),
        });
        assert!(most <= 200, "trims: {most}");
        drop(map);
        tracker.assert_all_dropped();
    }
}

thread_local! {
    /// What the next clone on this thread does first.
    static RIVAL: RefCell<Option<Box<dyn Fn()>>> = const { RefCell::new(None) };
    static CLONES: Cell<u64> = const { Cell::new(0) };
}

/// A value whose every clone lets another thread get ahead.
struct Overtaken(u64);

impl Clone for Overtaken {
    fn clone(&self) -> Self {
        CLONES.set(CLONES.get() + 1);
        assert!(
            CLONES.get() < 2_000 || RIVAL.with_borrow(Option::is_none),
            "it is starved"
        );
        RIVAL.with_borrow(|rival| rival.as_ref().map(|rival| rival()));
        Self(self.0)
    }
}

#[test]
fn appends_starve_no_late_insert_and_no_trim() {
    type Map = WindowMap<u8, Overtaken>;
    let late = |map: &Map| {
        assert!(map.insert_at(&0, at(1), Overtaken(1)).is_ok());
        assert!(map.read(&0).iter().any(|(_, value)| value.0 == 1));
    };
    let trim = |map: &Map| {
        map.trim_before(&0, at(2));
        assert!(map.read(&0).oldest().is_some_and(|(time, _)| time == at(2)));
    };
    for call in [late as fn(&Map), trim] {
        // Every length of the newest block, in a small key and in a large one.
        for len in (20..200).step_by(30).chain((1_000..1_130).step_by(10)) {
            let builder = Map::builder()
                .max_age(secs(60))
                .clock(ManualClock::new(at(2)));
            let map = builder.build().unwrap();
            assert!(map.insert_at(&0, at(0), Overtaken(0)).is_ok());
            (0..len).for_each(|_| _ = map.insert(&0, Overtaken(2)));
            let other = map.clone();
            let append =
                move || thread::scope(|scope| _ = scope.spawn(|| other.insert(&0, Overtaken(2))));
            CLONES.set(0);
            RIVAL.set(Some(Box::new(append)));
            call(&map);
            RIVAL.set(None);
        }
    }
}

#[test]
fn a_whole_keys_expiry_is_reported_and_freed_in_small_steps() {
    alone(|| {
        const LEN: u64 = 200_000;
        // The writes go to another key, or to the one that has expired.
        for key in [1, 0] {
            let (tracker, clock, heard) = (
                Tracker::new(),
                ManualClock::default(),
                Arc::new(AtomicU64::new(0)),
            );
            let count = Arc::clone(&heard);
            let builder = WindowMap::<u8, Tracked>::builder()
                .max_age(secs(10))
                .clock(clock.clone());
            let in_order = move |notice: transom::Notice<'_, _, Tracked>| {
                assert_eq!(notice.value().get(), count.fetch_add(1, Relaxed));
            };
            let map = builder.on_remove(in_order).build().unwrap();
            (0..LEN).for_each(|n| _ = map.insert(&0, tracker.make(n)));
            clock.advance(secs(10));
            for _ in 0..10_000 {
                let before = (heard.load(Relaxed), tracker.made() - tracker.live());
                map.insert(&key, tracker.make(0));
                let work = (
                    heard.load(Relaxed) - before.0,
                    tracker.made() - tracker.live() - before.1,
                );
                assert!(work.0 <= 1_024 && work.1 <= 8_000, "{work:?}");
            }
            assert_eq!((heard.load(Relaxed), map.stats().panics), (LEN, 0));
            assert!(tracker.live() < 15_000, "{} alive", tracker.live());
        }
    });
}

#[test]
fn a_capped_sweep_stops_inside_a_large_key_and_a_whole_one_frees_it() {
    alone(|| {
        for delivery in DELIVERIES {
            let (tracker, clock) = (Tracker::new(), ManualClock::default());
            let builder = WindowMap::<u8, Tracked>::builder()
                .max_age(secs(10))
                .clock(clock.clone());
            let map = builder
                .delivery(delivery)
                .on_remove(|_| {})
                .build()
                .unwrap();
            (0..50_000).for_each(|n| _ = map.insert(&0, tracker.make(n)));
            clock.advance(secs(11));
            for sweeps in 1..=5 {
                assert!(map.sweep_at_most(100));
                assert!((1..=sweeps * 600).contains(&map.stats().expired));
                assert_eq!(map.stats().overdue, secs(1));
            }
            map.sweep();
            assert_eq!((map.stats().expired, tracker.live()), (50_000, 0));
        }
    });
}

#[test]
fn a_view_of_a_large_key_keeps_only_what_it_saw_and_outlives_the_map() {
    alone(|| {
        let meter = Meter::new();
        let view = meter.watch(|| {
            let map = WindowMap::<u8, u64>::builder()
                .max_len(10_000)
                .build()
                .unwrap();
            let insert = |n: u64| _ = map.insert_at(&0, nanos(n + n % 4 * 1_000), n).unwrap();
            (0..10_000).for_each(insert);
            let view = map.read(&0);
            (10_000..sized(300_000, 100_000)).for_each(insert);
            view
        });
        assert!(meter.peak() < 2 * 10_000 * 50, "{} bytes", meter.peak());
        assert_eq!(view.iter().map(|(_, n)| n).sum::<u64>(), (0..10_000).sum());
    });
}

#[test]
fn a_panic_in_a_large_keys_clone_or_destructor_loses_nothing() {
    let (map, tracker, _) = filled(2_000);
    let (mut rng, mut len) = (Rng::with_seed(0), 2_000);
    for _ in 0..2_000 {
        if rng.u8(..20) == 0 {
            tracker.panic_after([Hook::Clone, Hook::Drop][rng.usize(..2)], rng.u32(..500));
        }
        let insert = || {
            map.insert_at(&0, nanos(fastrand::u64(..20_000)), tracker.make(0))
                .is_ok()
        };
        len += usize::from(std::panic::catch_unwind(insert).is_ok());
        assert_eq!(map.read(&0).len(), len);
    }
    tracker.calm();
    assert!(len < 4_000 && map.stats().panics > 0);
    drop(map);
    tracker.assert_all_dropped();
}

/// Has `run` make random calls on one key that grows and shrinks, and accounts for each value.
fn account(delivery: Delivery, run: impl FnOnce(&(dyn Fn() + Sync))) {
    const MAX_LEN: usize = 1_500;
    let (ledger, tracker, clock) = (Ledger::new(), Tracker::new(), ManualClock::new(at(1)));
    let (book, ticks) = (ledger.clone(), std::time::Duration::from_nanos);
    let map = WindowMap::<u8, Tracked>::builder()
        .max_age(ticks(2_000))
        .max_len(MAX_LEN)
        .delivery(delivery)
        .clock(clock.clone())
        .on_remove(move |notice| book.leave(notice.value().get(), notice.cause()))
        .build()
        .unwrap();
    let ids = |view: WindowMapView<Tracked>| {
        assert!(view.len() <= MAX_LEN && view.iter().is_sorted_by_key(|entry| entry.0));
        let mut ids: Vec<_> = view.iter().map(|(_, value)| value.get()).collect();
        ids.sort_unstable();
        assert!(ids.is_sorted_by(|a, b| a < b));
        ids
    };
    run(&|| {
        clock.advance(ticks(1));
        let late = clock.now() - ticks(fastrand::u64(..2_100));
        match fastrand::u32(..4_000) {
            0 => _ = map.remove(&0),
            1 => clock.advance(ticks(fastrand::u64(..2_000))),
            2..5 => map.trim_before(&0, late),
            5..25 => map.trim_to_len(&0, fastrand::usize(1_000..MAX_LEN)),
            25..35 => _ = ids(map.read(&0)),
            35..60 => _ = map.sweep_at_most(50),
            kind => {
                let (id, time) = (
                    ledger.next_id(),
                    if kind % 3 == 0 { late } else { clock.now() },
                );
                if map.insert_at(&0, time, tracker.make(id)).is_ok() {
                    ledger.accept(id);
                }
            }
        }
    });
    map.sweep();
    ledger.assert_agrees(&map.stats());
    assert_eq!(ids(map.read(&0)), ledger.resident());
    assert!(map.stats().gone_by(Cause::Removed) > 0);
    clock.advance(ticks(2_000));
    map.sweep();
    ledger.assert_all_left();
    drop(map);
    tracker.assert_all_dropped();
}

#[test]
fn every_value_of_a_hot_key_leaves_once() {
    for delivery in DELIVERIES {
        account(delivery, |call| {
            _ = on_threads(4, |_| (0..10_000).for_each(|_| call()))
        });
    }
}

#[cfg(unix)]
#[test]
fn a_stopped_thread_stops_no_call_on_a_large_key() {
    account(Delivery::Inline, |call| {
        crate::common::stopped::check(|_| call(), |_| (0..200).for_each(|_| call()));
    });
}

#[test]
fn an_eviction_reports_a_large_key_before_it_returns() {
    let map = WindowMap::<u8, u64>::builder().max_len(5_000).max_keys(1);
    let map = map.on_remove(|_| {}).build().unwrap();
    (0..1_000).for_each(|n| _ = map.insert(&0, n));
    map.insert(&1, 0);
    assert_eq!(map.stats().evicted, 1_000);
}

#[test]
fn the_last_view_of_a_large_key_frees_it() {
    alone(|| {
        let (map, tracker, _) = filled(20_000);
        let view = map.read(&0);
        map.remove(&0);
        map.sweep();
        drop(view);
        assert_eq!(tracker.live(), 0);
    });
}

#[test]
fn a_key_that_is_trimmed_while_it_has_a_late_entry_is_small_again() {
    alone(|| {
        let (map, tracker, _) = filled(1_000);
        map.insert_at(&0, nanos(5), tracker.make(0)).unwrap();
        map.trim_to_len(&0, 1);
        map.sweep();
        assert_eq!(tracker.live(), 1);
    });
}

#[test]
fn an_iterator_can_lend_its_values_for_a_shorter_time() {
    fn shorten<'a>(iter: WindowMapIter<'a, &'static str>) -> WindowMapIter<'a, &'a str> {
        iter
    }
    let map = WindowMap::<u8, &str>::builder().max_len(1).build().unwrap();
    assert_eq!(shorten(map.insert_and_read(&0, "kept").iter()).len(), 1);
}
