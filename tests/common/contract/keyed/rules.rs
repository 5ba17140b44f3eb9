//! The rules for keys, their timers and their index.

use std::time::Duration;

use transom::ManualClock;

use crate::common::kit::{Setup, Subject};
use crate::common::{DELIVERIES, Hashing, at, on_threads, secs};
use crate::contract::{build, setup, store};

#[test]
fn the_timer_of_a_forgotten_key_spares_its_successor() {
    let (store, clock) = store(secs(10));
    store.write(1);
    clock.advance_to(at(5));
    assert!(store.forget(&1));
    store.write(1);
    for (second, live) in [(10, true), (14, true), (15, false)] {
        clock.advance_to(at(second));
        store.sweep();
        assert_eq!((store.has(&1), store.keys()), (live, usize::from(live)));
    }
}

#[test]
fn nothing_is_overdue_while_all_that_is_held_is_live() {
    let (store, clock) = store(secs(1_000));
    for key in 0..20_000 {
        store.write(key);
        clock.advance(Duration::from_millis(1));
    }
    // These calls write no more than they must, and so leave most of the dead timers in place.
    assert!((0..20_000).step_by(7).all(|key| store.forget(&key)));
    clock.advance_to(at(1_000));
    assert_eq!(store.stats().overdue, Duration::ZERO);
    clock.advance(Duration::from_millis(3));
    assert_eq!(store.stats().overdue, Duration::from_millis(2));
}

#[test]
fn expired_keys_make_room_whichever_thread_wrote_them() {
    for delivery in DELIVERIES {
        let clock = ManualClock::default();
        let store = build::<u64>(Setup {
            delivery,
            capacity: Some(400),
            ..setup(secs(10), &clock)
        });
        on_threads(4, |n| (0..100).for_each(|k| _ = store.write(n * 100 + k)));
        clock.advance(secs(10));
        (400..800).for_each(|key| _ = store.write(key));
        assert!((400..800).all(|key| store.has(&key)));
        store.sweep();
        let stats = store.stats();
        assert_eq!((stats.expired, stats.evicted, stats.refused), (400, 0, 0));
    }
}

#[test]
fn a_key_is_never_missed_while_the_index_grows_and_shrinks() {
    for (hasher, keys) in [(Hashing::Spread, 4_000), (Hashing::Colliding, 200)] {
        let store = build::<u64>(Setup {
            hasher,
            ..setup(secs(10), &ManualClock::default())
        });
        (0..50).for_each(|key| _ = store.write(key));
        on_threads(3, |n| {
            let own = (n + 1) * keys..(n + 2) * keys;
            for _ in 0..3 {
                for key in own.clone() {
                    store.write(key);
                    assert!(store.has(&(key % 50)));
                }
                for key in own.clone() {
                    assert!(store.forget(&key));
                    assert!(store.has(&(key % 50)) && !store.has(&key));
                }
            }
        });
        assert_eq!(store.keys(), 50);
    }
}

#[cfg(unix)]
#[test]
fn a_stopped_thread_stops_no_growing_shrinking_or_expiry() {
    stop_a_thread::<u64>();
    stop_a_thread::<crate::common::Opaque>();
}

#[cfg(unix)]
fn stop_a_thread<N: crate::common::Number + crate::common::kit::Entry<Key = N>>() {
    for (hasher, keys) in [(Hashing::Spread, 300), (Hashing::Colliding, 60)] {
        let clock = ManualClock::default();
        let store = build::<N>(Setup {
            hasher,
            ..setup(secs(10), &clock)
        });
        let plan = crate::common::stopped::Plan {
            halts: 100,
            ..Default::default()
        };
        plan.check(
            |step| match step / keys % 3 {
                0 | 1 => _ = store.write(N::of(step % keys)),
                _ if step % 16 == 0 => store.sweep(),
                _ => _ = store.forget(&N::of(step % keys)),
            },
            |halt| {
                (0..keys).for_each(|key| _ = store.write(N::of(key)));
                assert!((0..keys).all(|key| store.has(&N::of(key))));
                if halt % 2 == 0 {
                    clock.advance(secs(10));
                } else {
                    assert!((0..keys).all(|key| store.forget(&N::of(key))));
                }
                store.sweep();
                assert!(!(0..keys).any(|key| store.has(&N::of(key))));
            },
        );
        clock.advance(secs(10));
        store.sweep();
        assert_eq!((store.keys(), store.stats().resident), (0, 0));
    }
}
