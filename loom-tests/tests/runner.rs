//! Shows that the runner fails a model for what loom alone would pass.
#![cfg(crossbeam_loom)]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, panic};

use loom::sync::atomic::AtomicBool;
use transom_loom_tests::{Payload, explore, model, spawn};

#[test]
#[should_panic = "payloads leaked"]
fn a_leak_is_caught() {
    model(|| mem::forget(Payload::new(1)));
}

#[test]
#[should_panic = "a store contained a panic"]
fn a_contained_panic_is_caught() {
    model(|| drop(panic::catch_unwind(|| panic!("as if in a listener"))));
}

#[test]
fn a_writer_that_loads_first_is_still_tried_before_the_reader() {
    static SEEN: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
    model(|| {
        let flag = Arc::new(AtomicBool::new(false));
        let other = Arc::clone(&flag);
        let writer = spawn(move || other.store(!other.load(Relaxed), Relaxed));
        SEEN.fetch_or(flag.load(Relaxed), Relaxed);
        writer.join();
    });
    assert!(SEEN.load(Relaxed));
}

#[test]
fn a_model_that_is_cut_says_so() {
    fn race() {
        let flag = Arc::new(AtomicBool::new(false));
        let other = Arc::clone(&flag);
        let writer = spawn(move || (0..3).for_each(|_| _ = other.fetch_xor(true, Relaxed)));
        (0..3).for_each(|_| _ = flag.fetch_xor(true, Relaxed));
        writer.join();
    }
    let whole = explore(2, None, race);
    let roomy = explore(2, Some(whole.schedules), race);
    assert!(!whole.is_cut && !roomy.is_cut && roomy.schedules == whole.schedules);
    let cut = explore(2, Some(2), race);
    assert_eq!((cut.is_cut, cut.schedules), (true, 2 * 2));
}
