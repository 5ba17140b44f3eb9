//! The rules of time and of sweeps, which hold for every store.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use transom::{ManualClock, Timestamp, Watermark};

use super::{build, setup, store};
use crate::common::kit::{Kind, Setup, Subject};
use crate::common::{DELIVERIES, at, secs};
use crate::tested::KIND;

#[test]
fn handles_share_one_store_and_a_weak_one_does_not_keep_it() {
    fn clone_of<T: Clone + Send + Sync + Debug + 'static>(handle: &T) -> T {
        handle.clone()
    }
    let (store, clock) = store(secs(10));
    let (other, weak) = (clone_of(&store), store.downgrade());
    store.write(1);
    clock.advance(secs(3));
    drop(store);
    assert_eq!((other.stats().resident, other.now()), (1, at(3)));
    assert!(weak.upgrade().is_some());
    drop(other);
    assert!(weak.upgrade().is_none());
}

#[test]
fn an_entry_is_live_until_the_nanosecond_of_its_deadline() {
    let (store, clock) = store(secs(10));
    store.write(1);
    clock.advance(secs(10) - Duration::from_nanos(1));
    store.sweep();
    assert!(store.has(&1));
    assert_eq!(store.next_deadline(), Some(at(10)));
    clock.advance(Duration::from_nanos(1));
    assert!(!store.has(&1));
    assert!(!store.forget(&1));
    store.sweep();
    assert_eq!((store.stats().expired, store.stats().removed), (1, 0));
}

#[test]
fn a_saturated_deadline_never_arrives() {
    for (interval, start) in [
        (Duration::MAX, at(0)),
        (secs(10), Timestamp::MAX - secs(10)),
    ] {
        let (store, clock) = store(interval);
        clock.advance_to(start);
        store.write(1);
        for step in [secs(100 * 365 * 86_400), Duration::MAX] {
            clock.advance(step);
            store.sweep();
            assert!(store.has(&1));
            assert_eq!((store.next_deadline(), store.stats().gone()), (None, 0));
        }
    }
}

#[test]
fn nothing_returns_when_the_clock_steps_back() {
    let seconds = Arc::new(AtomicU64::new(3_600));
    let reading = Arc::clone(&seconds);
    let store = build::<u64>(Setup {
        clock: Arc::new(move || at(reading.load(Relaxed))),
        ..setup(secs(10), &ManualClock::default())
    });
    store.write(1);
    seconds.store(3_610, Relaxed);
    assert!(!store.has(&1));
    seconds.store(10, Relaxed);
    assert!(!store.has(&1));
    store.write(2);
    seconds.store(3_619, Relaxed);
    store.sweep();
    assert_eq!((store.has(&2), store.keys()), (true, 1));
    seconds.store(3_620, Relaxed);
    assert!(!store.has(&2));
}

#[test]
fn a_late_sweep_finds_everything_and_leaves_no_timer() {
    for delivery in DELIVERIES {
        let clock = ManualClock::default();
        let store = build::<u64>(Setup {
            delivery,
            ..setup(secs(3), &clock)
        });
        for second in [0, 5, 10] {
            clock.advance_to(at(second));
            store.write(second);
        }
        clock.advance_to(at(60));
        assert_eq!(store.stats().overdue, secs(57));
        store.sweep();
        let stats = store.stats();
        assert_eq!((stats.expired, stats.resident, store.keys()), (3, 0, 0));
        assert_eq!((store.next_deadline(), stats.overdue), (None, secs(0)));
    }
}

#[test]
fn a_capped_sweep_stops_and_says_whether_work_remains() {
    let (store, clock) = store(secs(10));
    for key in 0..1_000 {
        // A rollup trims by slots, so each entry gets one.
        clock.advance(Duration::from_nanos(u64::from(KIND == Kind::Rollup)));
        store.write(key);
    }
    if KIND == Kind::Rollup {
        // Folding its values into their slots is also work.
        store.sweep();
    }
    assert!(!store.sweep_at_most(0));
    clock.advance(secs(10));
    assert!(store.sweep_at_most(0));
    assert!(store.sweep_at_most(100));
    assert!((1..=100).contains(&store.stats().expired));
    while store.sweep_at_most(100) {}
    assert_eq!(store.stats().expired, 1_000);
}

#[test]
fn on_event_time_only_the_input_expires_anything() {
    let watermark = Watermark::builder().start_at(at(0)).build().unwrap();
    let source = watermark.source();
    let store = build::<u64>(Setup {
        clock: Arc::new(watermark),
        ..setup(Duration::from_nanos(1), &ManualClock::default())
    });
    source.observe(at(5)).unwrap();
    store.write(1);
    store.sweep();
    assert!(store.has(&1));
    source.observe(at(6)).unwrap();
    assert!(!store.has(&1));
    store.sweep();
    assert_eq!(store.stats().expired, 1);
}
