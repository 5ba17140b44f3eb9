//! The pool, the permits and the alarm.
//!
//! They are private and have no one store of their own, so their files are compiled into this test.
#![cfg(crossbeam_loom)]
#![allow(unexpected_cfgs)] // The features in those files are the library's.

#[path = "../../src"]
#[allow(unused)]
mod shipped {
    pub mod base;
    pub mod per_cpu;
    pub mod reclaim;
}

use std::convert::Infallible;
use std::sync::Arc;

use base::public::*;
use base::report::Context;
use base::sync::{AtomicBool, Ordering, fence};
use base::time::Deadline;
use per_cpu::{Alarm, Amount, Locals, Owner, Pool};
use shipped::{base, per_cpu, reclaim};
use transom_loom_tests::{Payload, model, model_deep, spawn, unexplored};

type Counters = Pool<Payload, Payload>;

/// Adds one to some slot, and returns its index.
fn count(pool: &Counters) -> usize {
    let mut claim = pool.claim(|index| (Payload::new(index as u64), Payload::new(0)));
    *claim = Payload::new(claim.get() + 1);
    claim.index()
}

fn total(pool: &Counters) -> u64 {
    let claim = |index| pool.try_claim(index).expect("no claim is held");
    (0..pool.len()).map(|index| claim(index).get()).sum()
}

#[test]
fn a_slot_has_one_holder_and_is_handed_over() {
    model(|| {
        let pool = Arc::new(Counters::new());
        let other = Arc::clone(&pool);
        let other = spawn(move || count(&other));
        count(&pool);
        other.join();
        assert_eq!(total(&pool), 2);
    });
}

#[test]
fn a_reader_finds_every_slot_below_the_length() {
    model(|| {
        let pool = Arc::new(Counters::new());
        let make = |index| (Payload::new(index as u64), Payload::new(0));
        // The third slot is in a second block.
        let held = [pool.claim(make), pool.claim(make)];
        let other = Arc::clone(&pool);
        let other = spawn(move || count(&other));
        for index in 0..pool.len() {
            assert_eq!(pool.shared(index).map(Payload::get), Some(index as u64));
        }
        assert!(pool.shared(2).is_none_or(|shared| shared.get() == 2));
        assert_eq!(other.join(), 2);
        drop(held);
    });
}

/// A store that has nothing but permits.
struct Permits(Locals<Self>);

impl Owner for Permits {
    type Timer = Infallible;
    type Parcel = Infallible;
    type Scratch = ();

    fn context(&self) -> &Context {
        unreachable!("no upkeep is done")
    }
}

impl Permits {
    /// Two slots, with every permit in use.
    fn full(limit: usize) -> Arc<Self> {
        Self::full_to(
            Amount::for_entries(Some(limit)),
            Amount::new(limit as u64, 0),
        )
    }

    fn full_to(limit: Amount, used: Amount) -> Arc<Self> {
        unexplored(|| {
            // SAFETY: it retires nothing.
            let store = Self(unsafe { Locals::new(limit) });
            drop([store.0.claim_for(0), store.0.claim_for(1)]);
            assert!(store.take_whole(used));
            Arc::new(store)
        })
    }

    fn take_whole(&self, wanted: Amount) -> bool {
        let mut permit = self.0.empty_permit();
        let is_whole = self.0.gather_whole(&mut permit, wanted).is_ok();
        is_whole.then(|| permit.keep()).is_some()
    }

    fn take(&self) -> bool {
        self.take_whole(Amount::ONE_ENTRY)
    }

    fn release_in(&self, slot: usize) {
        self.0.claim_for(slot).release_permit();
    }
}

#[test]
fn whoever_takes_a_released_permit_sees_its_entry_gone() {
    for slot in 0..2 {
        model(move || {
            let shared = Arc::new((Permits::full(1), AtomicBool::new(true)));
            let (store, occupied) = &*shared;
            let other = Arc::clone(&shared);
            let remover = spawn(move || {
                other.1.store(false, Ordering::Relaxed);
                other.0.release_in(slot);
            });
            assert!(!store.take() || !occupied.load(Ordering::Relaxed));
            remover.join();
        });
    }
}

#[test]
fn the_last_permit_has_one_taker() {
    model(|| {
        let store = Permits::full(1);
        store.release_in(1);
        let other = Arc::clone(&store);
        let other = spawn(move || other.take());
        assert_ne!(store.take(), other.join());
    });
}

#[test]
fn a_store_that_is_never_full_refuses_nobody_while_its_permits_move() {
    model_deep(|| {
        let store = Permits::full(2);
        store.release_in(1);
        let other = Arc::clone(&store);
        let mover = spawn(move || {
            // This thread's usual slot is now the second, and it leaves a permit in the first.
            let held = unexplored(|| [other.0.claim(), other.0.claim()]);
            let [mut first, _] = held;
            first.release_permit();
            assert!(other.take());
        });
        assert!(store.take());
        mover.join();
    });
}

/// The taker has not fenced since the other permit was given, as the giver has.
#[test]
fn a_store_that_is_never_full_refuses_nobody_while_a_third_thread_takes_a_permit() {
    model_deep(|| {
        let shared = Arc::new((Permits::full(2), AtomicBool::new(false)));
        shared.0.release_in(1);
        let [giver, taker] = [(); 2].map(|()| Arc::clone(&shared));
        let giver = spawn(move || {
            unexplored(|| giver.0.release_in(0));
            giver.1.store(true, Ordering::Release);
        });
        let taker = spawn(move || {
            let (store, is_given) = &*taker;
            unexplored(|| drop([store.0.claim(), store.0.claim()]));
            assert!(!is_given.load(Ordering::Acquire) || store.take());
        });
        assert!(shared.0.take());
        giver.join();
        taker.join();
    });
}

#[test]
fn a_count_of_free_weight_refuses_nobody_while_that_weight_moves() {
    const ONE: Amount = Amount::new(0, 1);
    model_deep(|| {
        let store = Permits::full_to(Amount::UNLIMITED.and_weight(2), Amount::new(0, 2));
        store.0.claim_for(1).release(ONE);
        let other = Arc::clone(&store);
        let mover = spawn(move || {
            let [mut first, _] = unexplored(|| [other.0.claim(), other.0.claim()]);
            first.release(ONE);
            assert!(other.take_whole(ONE));
        });
        assert!(store.take_whole(ONE));
        mover.join();
    });
}

#[test]
fn a_note_that_the_store_is_full_does_not_hide_a_permit() {
    model(|| {
        let store = Permits::full(1);
        let other = Arc::clone(&store);
        let remover = spawn(move || other.release_in(1));
        store
            .0
            .note_full(&store.0.empty_permit(), Amount::ONE_ENTRY);
        remover.join();
        let gathered = (store.0).gather(
            &mut store.0.empty_permit(),
            Amount::ONE_ENTRY,
            Some(Timestamp::MIN),
        );
        assert!(gathered.is_ok());
    });
}

/// A sweeper's wake-up, and the flag that it sets.
fn sweeper() -> (Arc<dyn Fn() + Send + Sync>, Arc<AtomicBool>) {
    let woken = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&woken);
    (Arc::new(move || flag.store(true, Ordering::Relaxed)), woken)
}

#[test]
fn a_sweeper_sees_the_earlier_deadline_or_is_woken() {
    model(|| {
        let (sweeper, woken) = sweeper();
        let shared = Arc::new((Alarm::new(), AtomicBool::new(false)));
        let (alarm, brought_forward) = &*shared;
        alarm.subscribe(&sweeper);
        let other = Arc::clone(&shared);
        let writer = spawn(move || {
            other.1.store(true, Ordering::Relaxed);
            fence(Ordering::SeqCst);
            other.0.ring_if_before(Deadline::PAST);
        });
        alarm.set(Deadline::NEVER);
        let saw = brought_forward.load(Ordering::Relaxed);
        writer.join();
        assert!(saw || woken.load(Ordering::Relaxed));
    });
}

#[test]
fn a_ring_wakes_a_new_sweeper_whose_setting_it_overwrites() {
    model(|| {
        let (sweeper, woken) = sweeper();
        let alarm = Arc::new(Alarm::new());
        alarm.set(Deadline::from_nanos(1));
        let other = Arc::clone(&alarm);
        let writer = spawn(move || {
            // A caller that is already pinned gets no fence from the epoch.
            let _pinned = crossbeam_epoch::pin();
            other.ring_if_before(Deadline::PAST);
        });
        alarm.subscribe(&sweeper);
        alarm.set(Deadline::NEVER);
        writer.join();
        assert!(alarm.sleeps_past(Deadline::PAST) || woken.load(Ordering::Relaxed));
    });
}
