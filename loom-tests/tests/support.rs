//! The pool, the published record, the bin, the capacity and the alarm.
//!
//! They are private and have no one store of their own, so their files are compiled into this test.
#![cfg(crossbeam_loom)]
#![allow(unexpected_cfgs)] // The features in those files are the library's.

#[allow(unused)]
#[path = "../../src/base/mod.rs"]
mod base;
#[allow(unused)]
#[path = "../../src/cores/support/mod.rs"]
mod support;

use std::sync::Arc;

use base::public::*;
use base::report::Context;
use base::sync::{AtomicBool, Ordering, fence};
use base::time::{Deadline, StoreClock};
use support::{Alarm, Bin, Capacity, Pool, Published};
use transom_loom_tests::{Payload, flush_epoch, model, model_deep, spawn};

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

fn read(record: &Published<Payload>) -> u64 {
    record.load(&crossbeam_epoch::pin()).get()
}

fn increment(old: &Payload) -> Payload {
    Payload::new(old.get() + 1)
}

#[test]
fn a_replaced_record_outlives_its_reader() {
    model(|| {
        let record = Arc::new(Published::new(Payload::new(0)));
        let other = Arc::clone(&record);
        let reader = spawn(move || read(&other));
        drop(record.update(increment));
        flush_epoch();
        assert!(reader.join() <= 1);
    });
}

#[test]
fn racing_updates_both_land() {
    model(|| {
        let record = Arc::new(Published::new(Payload::new(0)));
        let other = Arc::clone(&record);
        let other = spawn(move || drop(other.update(increment)));
        let replaced = record.update(increment);
        other.join();
        drop(replaced);
        assert_eq!(read(&record), 2);
    });
}

#[test]
fn a_bin_frees_only_after_the_reader_has_left() {
    model_deep(|| {
        let clock = StoreClock::new(Box::new(ManualClock::default()));
        let context = Context::new("bin".into(), clock, Delivery::Inline);
        let record = Arc::new(Published::new(Payload::new(0)));
        let mut bin = Bin::default();
        let other = Arc::clone(&record);
        // The reader's own collecting ripens the batch, so only the flag tells of its exit.
        let reader = spawn(move || {
            read(&other);
            (0..2).for_each(|_| crossbeam_epoch::pin().flush());
        });
        // SAFETY: the bin outlives the reader, which is joined below.
        bin.retire(unsafe { record.update(increment).into_retired() }, 1);
        bin.seal();
        // Lets the reader see that this thread has unpinned.
        fence(Ordering::SeqCst);
        let early = bin.free(1, &context);
        reader.join();
        flush_epoch();
        assert_eq!(early + bin.free(1, &context), 1);
    });
}

#[test]
fn whoever_takes_a_freed_place_sees_its_entry_gone() {
    model(|| {
        let shared = Arc::new((Capacity::new(1), AtomicBool::new(true)));
        let (capacity, occupied) = &*shared;
        assert!(capacity.try_take());
        let other = Arc::clone(&shared);
        let remover = spawn(move || {
            other.1.store(false, Ordering::Relaxed);
            other.0.give_back();
        });
        assert!(!capacity.try_take() || !occupied.load(Ordering::Relaxed));
        remover.join();
    });
}

#[test]
fn a_sweeper_sees_the_earlier_deadline_or_is_woken() {
    model(|| {
        let woken = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&woken);
        let sweeper: Arc<dyn Fn() + Send + Sync> =
            Arc::new(move || flag.store(true, Ordering::Relaxed));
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
