//! Keys, values and clocks that panic or lie, and types of unusual shape.

use std::hash::{Hash, Hasher};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{mem, ptr};

use fastrand::Rng;
use transom::{ManualClock, Timestamp};

use super::world::pick;
use super::{DELIVERIES, Hashing, Key, Setup, Value, on_threads};
use crate::Subject;
use crate::common::{Hook, Tracked, Tracker, for_each_seed, secs};

/// One random call. A panic of the user's own may come out of it, but none of the store's.
fn call<K: Key, V: Value>(
    store: &Subject<K, V>,
    clock: &ManualClock,
    rng: &mut Rng,
    (key, value): (impl Fn(u64) -> K, impl Fn() -> V),
) {
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        let most = pick(rng, &[3, 150]);
        let key = key(rng.u64(..most));
        match rng.u8(..40) {
            0 => store.sweep(),
            1 => clock.advance(secs(rng.u64(..6))),
            2..6 => _ = store.forget(&key),
            6..12 => _ = store.has(&key),
            _ => store.write(&key, value()),
        }
    }));
    if let Err(payload) = outcome {
        assert!(payload.is::<Hook>(), "the store itself panicked");
    }
}

fn random_setup<K, V>(rng: &mut Rng, clock: &ManualClock) -> Setup<K, V> {
    Setup {
        delivery: pick(rng, &DELIVERIES),
        hashing: pick(rng, &Hashing::ALL),
        max_keys: pick(rng, &[None, Some(8)]),
        listener: rng
            .bool()
            .then(|| Box::new(|_: transom::Notice<'_, K, V>| {}) as _),
        ..Setup::new(secs(10), clock)
    }
}

#[track_caller]
fn assert_drains<K: Key, V: Value>(store: &Subject<K, V>, clock: &ManualClock) {
    clock.advance(secs(10));
    store.sweep();
    let stats = store.stats();
    assert_eq!((store.keys(), stats.gone()), (0, stats.accepted));
}

/// Also shows that no place within the capacity has been lost.
#[track_caller]
fn assert_usable(store: &Subject<Tracked, Tracked>, tracker: Tracker) {
    (0..8).for_each(|n| store.write(&tracker.make(n), tracker.make(n)));
    assert!((0..8).all(|n| store.has(&tracker.make(n))));
}

#[test]
fn a_panic_in_drop_clone_hash_or_eq_loses_and_doubles_nothing() {
    for hook in Hook::ALL {
        for_each_seed(8, |rng| {
            let (tracker, clock) = (Tracker::new(), ManualClock::default());
            let store = Subject::new(random_setup(rng, &clock));
            let seed = rng.u64(..1 << 60);
            on_threads(2, |n| {
                let rng = &mut Rng::with_seed(seed + n);
                for step in 0..600 {
                    if step % 8 == 0 {
                        tracker.panic_after(hook, rng.u32(..6));
                    }
                    call(
                        &store,
                        &clock,
                        rng,
                        (|k| tracker.make(k), || tracker.make(0)),
                    );
                }
            });
            tracker.calm();
            assert!(tracker.panics() > 0);
            assert_drains(&store, &clock);
            assert_usable(&store, tracker);
            drop(store);
            tracker.assert_all_dropped();
        });
    }
}

#[test]
fn destructors_that_all_panic_are_counted_and_all_run() {
    let (tracker, clock) = (Tracker::new(), ManualClock::default());
    let store = Subject::new(Setup::new(secs(10), &clock));
    for key in 0..200 {
        store.write(&tracker.make(key), tracker.make(key));
        clock.advance(secs(u64::from(key == 99) * 5));
    }
    clock.advance(secs(5));
    tracker.panic_always(Hook::Drop);
    let start = std::time::Instant::now();
    // Another test's pinned thread can put the freeing off.
    while store.stats().panics < 100 && start.elapsed() < secs(30) {
        store.sweep();
    }
    assert!(store.stats().panics >= 100);
    assert_eq!(store.stats().expired, 100);
    drop(store);
    tracker.assert_all_dropped();
}

#[test]
fn a_clock_that_panics_loses_nothing() {
    for_each_seed(12, |rng| {
        let (tracker, clock) = (Tracker::new(), ManualClock::default());
        let broken = Arc::new(AtomicBool::new(true));
        let (time, is_broken) = (clock.clone(), Arc::clone(&broken));
        let flaky = move || {
            if is_broken.load(Relaxed) && fastrand::u8(..6) == 0 {
                panic::resume_unwind(Box::new(Hook::Clone));
            }
            time.now()
        };
        fastrand::seed(rng.u64(..));
        let store = Subject::new(Setup {
            clock: Arc::new(flaky),
            ..random_setup(rng, &clock)
        });
        for _ in 0..1_000 {
            call(
                &store,
                &clock,
                rng,
                (|k| tracker.make(k), || tracker.make(0)),
            );
        }
        broken.store(false, Relaxed);
        assert_drains(&store, &clock);
        assert_usable(&store, tracker);
        drop(store);
        tracker.assert_all_dropped();
    });
}

#[test]
fn a_clock_that_falsely_claims_to_be_monotonic_breaks_no_count() {
    struct Liar(ManualClock);

    impl transom::Clock for Liar {
        fn now(&self) -> Timestamp {
            self.0.now() - secs(fastrand::u64(..25))
        }

        fn is_monotonic(&self) -> bool {
            true
        }
    }

    for_each_seed(12, |rng| {
        let (tracker, clock) = (Tracker::new(), ManualClock::default());
        fastrand::seed(rng.u64(..));
        let store = Subject::new(Setup {
            clock: Arc::new(Liar(clock.clone())),
            ..random_setup(rng, &clock)
        });
        for _ in 0..1_000 {
            call(
                &store,
                &clock,
                rng,
                (|k| tracker.make(k), || tracker.make(0)),
            );
        }
        clock.advance(secs(25));
        assert_drains(&store, &clock);
        drop(store);
        tracker.assert_all_dropped();
    });
}

#[test]
fn keys_that_hash_and_compare_at_random_all_expire() {
    #[derive(Clone)]
    struct Fickle(Tracked);

    impl Hash for Fickle {
        fn hash<H: Hasher>(&self, state: &mut H) {
            state.write_u64(self.0.get() + fastrand::u64(..3));
        }
    }

    impl PartialEq for Fickle {
        fn eq(&self, other: &Self) -> bool {
            (self.0 == other.0) ^ (fastrand::u8(..8) == 0)
        }
    }

    impl Eq for Fickle {}

    for_each_seed(12, |rng| {
        let (tracker, clock) = (Tracker::new(), ManualClock::default());
        fastrand::seed(rng.u64(..));
        let store = Subject::new(random_setup(rng, &clock));
        for _ in 0..1_000 {
            call(
                &store,
                &clock,
                rng,
                (|k| Fickle(tracker.make(k)), || tracker.make(0)),
            );
        }
        assert_drains(&store, &clock);
        drop(store);
        tracker.assert_all_dropped();
    });
}

#[test]
fn a_destructor_may_call_the_store() {
    type Way = Arc<dyn Fn(&Tracked) + Send + Sync>;

    /// With a way to the store, it uses it when dropped.
    #[derive(Clone)]
    struct Caller(Tracked, Option<Way>);

    impl Hash for Caller {
        fn hash<H: Hasher>(&self, state: &mut H) {
            self.0.hash(state);
        }
    }

    impl PartialEq for Caller {
        fn eq(&self, other: &Self) -> bool {
            self.0 == other.0
        }
    }

    impl Eq for Caller {}

    impl Drop for Caller {
        fn drop(&mut self) {
            self.1.iter().for_each(|way| way(&self.0));
        }
    }

    for_each_seed(6, |rng| {
        let (tracker, clock) = (Tracker::new(), ManualClock::default());
        let store = Arc::new(Subject::new(random_setup(rng, &clock)));
        let weak = Arc::downgrade(&store);
        let way: Way = Arc::new(move |key| {
            if let Some(store) = weak.upgrade() {
                store.has(&Caller(key.clone(), None));
                store.sweep_at_most(2);
            }
        });
        let make = |key| Caller(tracker.make(key), Some(Arc::clone(&way)));
        (0..400).for_each(|_| call(&store, &clock, rng, (make, || make(0))));
        assert_drains(&store, &clock);
        assert_eq!(store.stats().panics, 0);
        drop(store);
        tracker.assert_all_dropped();
    });
}

#[test]
fn zero_sized_keys_and_values_are_each_dropped_once() {
    static LIVE: AtomicUsize = AtomicUsize::new(0);

    #[derive(Hash, PartialEq, Eq)]
    struct Nothing;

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
        let store = Subject::new(random_setup(rng, &clock));
        (0..1_000).for_each(|_| call(&store, &clock, rng, (|_| make(), make)));
        store.write(&make(), make());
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
        let store = Subject::new(random_setup(rng, &clock));
        let make = |key| Wide(tracker.make(key));
        (0..1_000).for_each(|_| call(&store, &clock, rng, (make, || make(0))));
        drop(store);
        tracker.assert_all_dropped();
        assert!(!MISALIGNED.load(Relaxed));
    });
}

#[test]
fn on_sweep_delivery_keeps_destructors_off_other_calls() {
    let (tracker, clock) = (Tracker::new(), ManualClock::default());
    let store = Subject::new(Setup {
        delivery: transom::Delivery::OnSweep,
        max_keys: Some(50),
        ..Setup::new(secs(20), &clock)
    });
    for key in 0..1_000 {
        store.write(&tracker.make(key), tracker.make(key));
        store.forget(&tracker.make(key - key % 5));
        store.has(&tracker.make(key.saturating_sub(21)));
        clock.advance(secs(1));
    }
    assert!(tracker.live() >= 1_000);
    drop(store);
    tracker.assert_all_dropped();
}
