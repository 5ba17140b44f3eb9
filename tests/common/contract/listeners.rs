//! Listeners that panic, block or call back.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Barrier, OnceLock, mpsc};
use std::{panic, thread};

use transom::{Cause, Delivery, ManualClock, WeakHandle};

use crate::common::kit::{Kind, Setup, Subject};
use crate::common::{DELIVERIES, Ledger, Tracked, Tracker, at, secs};
use crate::contract::{build, setup};
use crate::tested::{KIND, Tested};

/// A store with an interval of 10 seconds, whose listener is given the store.
pub fn reentrant(
    (delivery, capacity): (Delivery, Option<usize>),
    listener: impl Fn(&Tested<u64>, u64, Cause) + Send + Sync + 'static,
) -> (Tested<u64>, ManualClock) {
    let clock = ManualClock::default();
    let way = Arc::new(OnceLock::<WeakHandle<Tested<u64>>>::new());
    let back = Arc::clone(&way);
    let store = build::<u64>(Setup {
        delivery,
        capacity,
        listener: Some(Box::new(move |&entry, cause| {
            listener(&back.get().unwrap().upgrade().unwrap(), entry, cause);
        })),
        ..setup(secs(10), &clock)
    });
    way.set(store.downgrade()).unwrap();
    (store, clock)
}

#[test]
fn a_late_sweep_reports_everything_oldest_first() {
    let (tell, heard) = mpsc::channel();
    let (store, clock) = reentrant((Delivery::Inline, None), move |_, entry, cause| {
        tell.send((entry, cause)).unwrap();
    });
    for second in [3, 8, 13] {
        assert!(
            store
                .write_until(second, at(second + 10), secs(10))
                .is_some()
        );
    }
    clock.advance_to(at(70));
    assert_eq!(store.stats().overdue, secs(57));
    store.sweep();
    assert!(
        heard
            .try_iter()
            .eq([3, 8, 13].map(|second| (second, Cause::Expired)))
    );
    assert_eq!(store.next_deadline(), None);
}

#[test]
fn a_listener_that_panics_is_counted_and_loses_no_other_notice() {
    // Under the smaller capacity, most entries are pushed out.
    for settings in DELIVERIES
        .into_iter()
        .flat_map(|it| [(it, Some(20)), (it, Some(5))])
    {
        let ledger = Ledger::new();
        let book = ledger.clone();
        let (store, clock) = reentrant(settings, move |_, value, cause| {
            book.leave(value, cause);
            if value % 2 == 0 {
                panic::resume_unwind(Box::new(()));
            }
        });
        let mut panics = 0;
        for value in 0..400 {
            if store.write_under(&(value / 3), value) {
                ledger.accept(value);
                panics += u64::from(value % 2 == 0);
            }
            match KIND {
                // It would hand its item to the caller.
                Kind::TtlQueue => {}
                _ if KIND.is_map() => _ = store.forget(&(value / 4)),
                _ if value % 4 == 0 => _ = store.forget(&value),
                _ => {}
            }
            clock.advance(secs(u64::from(value % 9 == 0)));
        }
        clock.advance(secs(10));
        store.sweep();
        ledger.assert_all_left();
        ledger.assert_agrees(&store.stats());
        assert!(panics == 200 || KIND == Kind::TtlQueue && panics > 0);
        assert_eq!(store.stats().panics, panics);
    }
}

#[test]
fn a_listener_may_write_its_key_again() {
    for delivery in DELIVERIES {
        let (store, clock) = reentrant((delivery, None), |store, key, _| {
            store.write(key);
        });
        (0..100).for_each(|key| _ = store.write(key));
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
        let (store, clock) = reentrant((delivery, None), |store, key, _| {
            store.forget(&(key + 100));
        });
        (0..1_000).for_each(|key| _ = store.write(key));
        clock.advance(secs(10));
        store.sweep();
        let stats = store.stats();
        assert_eq!((stats.expired, stats.panics), (1_000, 0), "{delivery:?}");
    }
}

#[test]
fn a_listener_may_sweep_and_read_stats() {
    for delivery in DELIVERIES {
        let (store, clock) = reentrant((delivery, None), |store, _, _| {
            store.sweep();
            assert!(store.stats().expired > 0);
        });
        (0..100).for_each(|key| _ = store.write(key));
        clock.advance(secs(10));
        store.sweep();
        assert_eq!((store.stats().expired, store.stats().panics), (100, 0));
    }
}

#[test]
fn a_listener_that_blocks_stops_no_call_and_shows_as_overdue() {
    let gate = Arc::new(Barrier::new(2));
    let inner = Arc::clone(&gate);
    let (store, clock) = reentrant((Delivery::Inline, None), move |_, key, _| {
        if key == 0 {
            inner.wait();
            inner.wait();
        }
    });
    (0..2).for_each(|key| _ = store.write(key));
    clock.advance(secs(15));
    thread::scope(|scope| {
        scope.spawn(|| store.sweep());
        gate.wait();
        store.write(2);
        store.sweep();
        let seen = (
            KIND.has_keys() && store.has(&1),
            store.has(&2),
            store.stats().overdue,
        );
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
        let store = build::<Tracked>(Setup {
            delivery,
            listener: Some(Box::new(move |_, cause| {
                assert_eq!(cause, Cause::Removed);
                count.fetch_add(1, Relaxed);
            })),
            ..setup(secs(10), &clock)
        });
        (0..100).for_each(|key| _ = store.write(tracker.make(key)));
        store.forget(&tracker.make(0));
        clock.advance(secs(10));
        drop(store);
        assert_eq!(tracker.live(), 0);
        let is_heard = delivery == Delivery::Inline && KIND != Kind::TtlQueue;
        assert_eq!(heard.load(Relaxed), u64::from(is_heard));
        tracker.assert_sound();
    }
}
