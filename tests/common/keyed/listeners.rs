//! Listeners that panic, block or call back, for the keyed stores that have one.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Barrier, OnceLock, Weak};
use std::{panic, thread};

use transom::{Cause, Delivery, ManualClock, Notice};

use crate::Subject;
use crate::common::{Ledger, Tracker, secs};
use crate::keyed::{DELIVERIES, Setup};

type Store = Subject<u64, u64>;

/// A store with an interval of 10 seconds, whose listener is given the store.
fn reentrant(
    (delivery, max_keys): (Delivery, Option<usize>),
    listener: impl Fn(&Store, Notice<'_, u64, u64>) + Send + Sync + 'static,
) -> (Arc<Store>, ManualClock) {
    let (way, clock) = (
        Arc::new(OnceLock::<Weak<Store>>::new()),
        ManualClock::default(),
    );
    let back = Arc::clone(&way);
    let store = Arc::new(Subject::new(Setup {
        delivery,
        max_keys,
        listener: Some(Box::new(move |notice| {
            listener(&back.get().unwrap().upgrade().unwrap(), notice);
        })),
        ..Setup::new(secs(10), &clock)
    }));
    way.set(Arc::downgrade(&store)).unwrap();
    (store, clock)
}

#[test]
fn a_listener_may_write_its_key_again() {
    for delivery in DELIVERIES {
        let (store, clock) = reentrant((delivery, None), |store, notice| {
            store.write(notice.key(), notice.value() + 1);
        });
        (0..100).for_each(|key| store.write(&key, 0));
        for round in 1..4 {
            clock.advance(secs(10));
            store.sweep();
            assert_eq!((store.stats().expired, store.keys()), (100 * round, 100));
        }
        assert_eq!(store.stats().panics, 0);
    }
}

#[test]
fn a_sweep_reports_the_expiries_that_its_listener_comes_across() {
    for delivery in DELIVERIES {
        let (store, clock) = reentrant((delivery, None), |store, notice| {
            store.forget(&(notice.key() + 100));
        });
        (0..1_000).for_each(|key| store.write(&key, key));
        clock.advance(secs(10));
        store.sweep();
        let stats = store.stats();
        assert_eq!((stats.expired, stats.panics), (1_000, 0), "{delivery:?}");
    }
}

#[test]
fn a_chain_of_removals_does_not_overflow_the_stack() {
    for delivery in DELIVERIES {
        let (store, _) = reentrant((delivery, None), |store, notice| {
            store.forget(&(notice.key() + 1));
        });
        (0..5_000).for_each(|key| store.write(&key, key));
        store.forget(&0);
        while store.sweep_at_most(usize::MAX) {}
        assert_eq!((store.stats().removed, store.keys()), (5_000, 0));
    }
}

#[test]
fn a_listener_that_puts_back_what_was_evicted_still_lets_calls_return() {
    for delivery in DELIVERIES {
        let (store, _) = reentrant((delivery, Some(4)), |store, notice| {
            store.write(notice.key(), 0);
            assert!(store.keys() <= 4);
        });
        (0..8).for_each(|key| store.write(&key, key));
        store.sweep();
        assert_eq!((store.keys(), store.stats().panics), (4, 0));
    }
}

#[test]
fn a_listener_may_sweep_and_read_stats() {
    for delivery in DELIVERIES {
        let (store, clock) = reentrant((delivery, None), |store, _| {
            store.sweep();
            assert!(store.stats().expired > 0);
        });
        (0..100).for_each(|key| store.write(&key, key));
        clock.advance(secs(10));
        store.sweep();
        assert_eq!((store.stats().expired, store.stats().panics), (100, 0));
    }
}

#[test]
fn a_listener_that_panics_is_counted_and_loses_no_other_notice() {
    for delivery in DELIVERIES {
        let ledger = Ledger::new();
        let book = ledger.clone();
        let (store, clock) = reentrant((delivery, Some(20)), move |_, notice| {
            book.leave(*notice.value(), notice.cause());
            if notice.value() % 2 == 0 {
                panic::resume_unwind(Box::new(()));
            }
        });
        for value in 0..400 {
            ledger.accept(value);
            store.write(&(value / 3), value);
            store.forget(&(value / 4));
            clock.advance(secs(u64::from(value % 9 == 0)));
        }
        clock.advance(secs(10));
        store.sweep();
        ledger.assert_all_left();
        ledger.assert_agrees(&store.stats());
        assert_eq!(store.stats().panics, 200);
    }
}

#[test]
fn a_listener_that_blocks_stops_no_call_and_shows_as_overdue() {
    let gate = Arc::new(Barrier::new(2));
    let inner = Arc::clone(&gate);
    let (store, clock) = reentrant((Delivery::Inline, None), move |_, notice| {
        if *notice.key() == 0 {
            inner.wait();
            inner.wait();
        }
    });
    (0..2).for_each(|key| store.write(&key, key));
    clock.advance(secs(15));
    thread::scope(|scope| {
        scope.spawn(|| store.sweep());
        gate.wait();
        store.write(&2, 2);
        store.sweep();
        let seen = (store.has(&1), store.has(&2), store.stats().overdue);
        gate.wait();
        assert_eq!(seen, (false, true, secs(5)));
    });
    assert_eq!(store.stats().expired, 2);
}

#[test]
fn dropping_the_store_drops_its_values_with_no_notices() {
    for delivery in DELIVERIES {
        let (tracker, clock) = (Tracker::new(), ManualClock::default());
        let heard = Arc::new(AtomicU64::new(0));
        let count = Arc::clone(&heard);
        let store = Subject::new(Setup {
            delivery,
            listener: Some(Box::new(move |notice| {
                assert_eq!(notice.cause(), Cause::Removed);
                count.fetch_add(1, Relaxed);
            })),
            ..Setup::new(secs(10), &clock)
        });
        (0..100).for_each(|key| store.write(&tracker.make(key), tracker.make(key)));
        store.forget(&tracker.make(0));
        clock.advance(secs(10));
        drop(store);
        assert_eq!(tracker.live(), 0);
        assert_eq!(heard.load(Relaxed), u64::from(delivery == Delivery::Inline));
        tracker.assert_sound();
    }
}
