//! Keys that lie, and types of unusual shape.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{mem, ptr};

use transom::ManualClock;

use crate::common::kit::{Entry, Subject};
use crate::common::{Tracked, Tracker, for_each_seed};
use crate::contract::build;
use crate::contract::faults::{Odd, Quirk, assert_drains, call, random_setup};

#[test]
fn keys_that_hash_and_compare_at_random_all_expire() {
    for_each_seed(12, |rng| {
        let (tracker, clock) = (Tracker::new(), ManualClock::default());
        fastrand::seed(rng.u64(..));
        let store = build::<Odd>(random_setup(rng, &clock));
        for _ in 0..1_000 {
            call(&store, &clock, rng, |key| {
                Odd(tracker.make(key), Quirk::Fickle)
            });
        }
        assert_drains(&store, &clock);
        drop(store);
        tracker.assert_all_dropped();
    });
}

#[test]
fn zero_sized_keys_and_values_are_each_dropped_once() {
    static LIVE: AtomicUsize = AtomicUsize::new(0);

    #[derive(Hash, PartialEq, Eq)]
    struct Nothing;

    impl Entry for Nothing {
        type Key = Self;
    }

    fn make() -> Nothing {
        LIVE.fetch_add(1, Relaxed);
        Nothing
    }

    impl Clone for Nothing {
        fn clone(&self) -> Self {
            make()
        }
    }

    impl Drop for Nothing {
        fn drop(&mut self) {
            LIVE.fetch_sub(1, Relaxed);
        }
    }

    for_each_seed(4, |rng| {
        let clock = ManualClock::default();
        let store = build::<Nothing>(random_setup(rng, &clock));
        (0..1_000).for_each(|_| call(&store, &clock, rng, |_| make()));
        store.write(make());
        assert!(store.has(&make()) && store.keys() == 1);
        drop(store);
        assert_eq!(LIVE.load(Relaxed), 0);
    });
}

#[test]
fn over_aligned_keys_and_values_stay_aligned() {
    static MISALIGNED: AtomicBool = AtomicBool::new(false);

    #[derive(Hash, PartialEq, Eq)]
    #[repr(align(256))]
    struct Wide(Tracked);

    impl Entry for Wide {
        type Key = Self;
    }

    impl Wide {
        fn check(&self) {
            let address = std::hint::black_box(ptr::from_ref(self)).addr();
            MISALIGNED.fetch_or(!address.is_multiple_of(mem::align_of::<Self>()), Relaxed);
        }
    }

    impl Clone for Wide {
        fn clone(&self) -> Self {
            self.check();
            Self(self.0.clone())
        }
    }

    impl Drop for Wide {
        fn drop(&mut self) {
            self.check();
        }
    }

    for_each_seed(4, |rng| {
        let (tracker, clock) = (Tracker::new(), ManualClock::default());
        let store = build::<Wide>(random_setup(rng, &clock));
        let make = |key| Wide(tracker.make(key));
        (0..1_000).for_each(|_| call(&store, &clock, rng, make));
        drop(store);
        tracker.assert_all_dropped();
        assert!(!MISALIGNED.load(Relaxed));
    });
}
