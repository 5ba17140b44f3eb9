//! Entries and clocks that panic, lie or call back.

use std::hash::{Hash, Hasher};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use transom::{ManualClock, Timestamp};

use super::{build, setup};
use crate::common::kit::{Entry, Kind, Setup, Subject};
use crate::common::world::pick;
use crate::common::{DELIVERIES, Hashing, Hook, Tracked, Tracker, for_each_seed, on_threads, secs};
use crate::tested::{KIND, Tested};

type Way = Arc<dyn Fn(&Tracked) + Send + Sync>;

/// An entry with a quirk. All quirks share this type, so that the store is compiled once for them.
#[derive(Clone)]
pub struct Odd(pub Tracked, pub Quirk);

#[derive(Clone)]
#[allow(dead_code)] // Some are only for stores with keys.
pub enum Quirk {
    None,
    /// It has memory of its own to free.
    Owns(Vec<u8>),
    /// It hashes and compares at random.
    Fickle,
    /// It uses this way to its store when it is dropped.
    Calls(Way),
}

impl Odd {
    /// A random number below `bound` if it is fickle.
    fn whim(&self, bound: u64) -> Option<u64> {
        matches!(self.1, Quirk::Fickle).then(|| fastrand::u64(..bound))
    }
}

impl Entry for Odd {
    type Key = Self;
}

impl Hash for Odd {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.get() + self.whim(3).unwrap_or(0));
    }
}

impl PartialEq for Odd {
    fn eq(&self, other: &Self) -> bool {
        (self.0 == other.0) ^ (self.whim(8) == Some(0))
    }
}

impl Eq for Odd {}

impl Drop for Odd {
    fn drop(&mut self) {
        if let Quirk::Calls(way) = &self.1 {
            way(&self.0);
        }
    }
}

/// One random call. A panic of the user's own may come out of it, but none of the store's.
pub fn call<E: Entry>(
    store: &Tested<E>,
    clock: &ManualClock,
    rng: &mut Rng,
    make: impl Fn(u64) -> E,
) {
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        let most = pick(rng, &[3, 150]);
        let entry = make(rng.u64(..most));
        match rng.u8(..40) {
            0 => store.sweep(),
            1 => clock.advance(secs(rng.u64(..6))),
            2..6 => _ = store.forget(entry.key()),
            6..12 => _ = store.has(entry.key()),
            _ => _ = store.write(entry),
        }
    }));
    if let Err(payload) = outcome {
        assert!(payload.is::<Hook>(), "the store itself panicked");
    }
}

pub fn random_setup<E>(rng: &mut Rng, clock: &ManualClock) -> Setup<E, Hashing> {
    Setup {
        delivery: pick(rng, &DELIVERIES),
        hasher: pick(rng, &Hashing::ALL),
        capacity: pick(rng, &[None, Some(8)]),
        listener: rng.bool().then(|| Box::new(|_: &E, _| {}) as _),
        ..setup(secs(10), clock)
    }
}

#[track_caller]
pub fn assert_drains<E: Entry>(store: &Tested<E>, clock: &ManualClock) {
    clock.advance(secs(10));
    store.sweep();
    let stats = store.stats();
    assert_eq!((store.keys(), stats.gone()), (0, stats.accepted));
}

/// Also shows that no place within the capacity has been lost.
#[track_caller]
fn assert_usable(store: &Tested<Tracked>, tracker: Tracker) {
    (0..8).for_each(|n| _ = store.write(tracker.make(n)));
    assert!((0..8).all(|n| store.has(&tracker.make(n))));
    assert_eq!(store.keys(), 8);
}

#[test]
fn a_panic_in_drop_clone_hash_or_eq_loses_and_doubles_nothing() {
    // A set never clones a member, and a store without keys does little but drop its entries.
    let is_used = |&hook: &Hook| match hook {
        Hook::Drop => true,
        Hook::Clone => KIND.has_keys() && KIND != Kind::WindowSet,
        Hook::Hash | Hook::Eq => KIND.has_keys(),
    };
    for hook in Hook::ALL.into_iter().filter(is_used) {
        for_each_seed(8, |rng| {
            let (tracker, clock) = (Tracker::new(), ManualClock::default());
            let store = build::<Tracked>(random_setup(rng, &clock));
            let seed = rng.u64(..1 << 60);
            on_threads(2, |n| {
                let rng = &mut Rng::with_seed(seed + n);
                for step in 0..600 {
                    if step % 8 == 0 {
                        tracker.panic_after(hook, rng.u32(..6));
                    }
                    call(&store, &clock, rng, |key| tracker.make(key));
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
    let store = build::<Tracked>(setup(secs(10), &clock));
    for key in 0..200 {
        store.write(tracker.make(key));
        clock.advance(secs(u64::from(key == 99) * 5));
    }
    clock.advance(secs(5));
    tracker.panic_always(Hook::Drop);
    // A window drops its values a whole chunk at a time.
    let dropped = if KIND == Kind::Window { 1 } else { 100 };
    let start = std::time::Instant::now();
    // Another test's pinned thread can put the freeing off.
    while store.stats().panics < dropped && start.elapsed() < secs(30) {
        store.sweep();
    }
    assert!(store.stats().panics >= dropped);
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
        let store = build::<Tracked>(Setup {
            clock: Arc::new(flaky),
            ..random_setup(rng, &clock)
        });
        for _ in 0..1_000 {
            call(&store, &clock, rng, |key| tracker.make(key));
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
        let store = build::<Tracked>(Setup {
            clock: Arc::new(Liar(clock.clone())),
            ..random_setup(rng, &clock)
        });
        for _ in 0..1_000 {
            call(&store, &clock, rng, |key| tracker.make(key));
        }
        clock.advance(secs(25));
        assert_drains(&store, &clock);
        drop(store);
        tracker.assert_all_dropped();
    });
}

#[test]
fn a_destructor_may_call_the_store() {
    for_each_seed(6, |rng| {
        let (tracker, clock) = (Tracker::new(), ManualClock::default());
        let store = Arc::new(build::<Odd>(random_setup(rng, &clock)));
        let weak = Arc::downgrade(&store);
        let way: Way = Arc::new(move |key| {
            if let Some(store) = weak.upgrade() {
                store.has(&Odd(key.clone(), Quirk::None));
                store.sweep_at_most(2);
            }
        });
        let make = |key| Odd(tracker.make(key), Quirk::Calls(Arc::clone(&way)));
        (0..400).for_each(|_| call(&store, &clock, rng, make));
        assert_drains(&store, &clock);
        assert_eq!(store.stats().panics, 0);
        drop(store);
        tracker.assert_all_dropped();
    });
}

#[test]
fn on_sweep_delivery_keeps_destructors_off_other_calls() {
    let (tracker, clock) = (Tracker::new(), ManualClock::default());
    let store = build::<Tracked>(Setup {
        delivery: transom::Delivery::OnSweep,
        capacity: Some(50),
        ..setup(secs(20), &clock)
    });
    for key in 0..1_000 {
        assert!(store.write(tracker.make(key)));
        // A queue would hand its item to the caller.
        if KIND != Kind::TtlQueue {
            store.forget(&tracker.make(key - key % 5));
        }
        store.has(&tracker.make(key.saturating_sub(21)));
        clock.advance(secs(1));
    }
    assert!(tracker.live() >= 1_000);
    drop(store);
    tracker.assert_all_dropped();
}
