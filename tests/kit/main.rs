//! Shows that each check in `tests/common` fails when it should.

#[path = "../common/mod.rs"]
mod common;

use std::hash::BuildHasher;
use std::hint::black_box;
use std::mem::{self, ManuallyDrop};
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;
use std::{ptr, thread};

use common::{Hook, Ledger, Meter, SameHash, Tracker, heap};
use transom::{Cause, Stats};

#[cfg(unix)]
mod stopped {
    use std::sync::Mutex;

    use super::common::stopped::{self, Plan};
    use super::*;

    #[test]
    #[should_panic = "a stopped thread blocked the others"]
    fn a_mutex_is_caught() {
        let total = Mutex::new(0);
        let add = |n| *total.lock().unwrap() ^= n;
        let patience = Duration::from_millis(500);
        let halts = 2000;
        Plan { halts, patience }.check(add, add);
    }

    #[test]
    fn the_victim_stands_still_and_the_kit_blocks_nobody() {
        let (tracker, ledger) = (Tracker::new(), Ledger::new());
        let pass = || {
            let entry = Box::new(tracker.make(ledger.next_id()));
            ledger.accept(entry.get());
            ledger.leave(entry.get(), Cause::Removed);
        };
        let mut halts = 0;
        stopped::check(
            |_| pass(),
            |_| {
                let before = tracker.made();
                (0..100).for_each(|_| pass());
                assert_eq!(tracker.made(), before + 100);
                halts += 1;
            },
        );
        assert_eq!(halts, Plan::default().halts);
        ledger.assert_all_left();
        tracker.assert_all_dropped();
    }

    #[test]
    #[should_panic = "in the victim"]
    fn the_victims_panic_fails_the_test() {
        stopped::check(|step| assert!(step < 100, "in the victim"), |_| {});
    }

    #[test]
    #[should_panic = "in the others"]
    fn the_others_panic_fails_the_test() {
        stopped::check(|_| {}, |halt| assert!(halt < 3, "in the others"));
    }
}

#[test]
fn a_meter_follows_its_blocks_to_other_threads() {
    let meter = Meter::new();
    let block = meter.watch(|| black_box(vec![0_u8; 1000]));
    let _unwatched = black_box(vec![0_u8; 50]);
    assert_eq!((meter.allocations(), meter.live()), (1, 1000));
    thread::spawn(|| drop(block)).join().unwrap();
    assert_eq!((meter.live(), meter.peak()), (0, 1000));
    assert_eq!(heap::allocations_in(|| {}), 0);
}

#[test]
fn the_allocator_keeps_alignment() {
    #[repr(align(512))]
    struct Aligned(u8);
    let block = black_box(Box::new(Aligned(7)));
    assert_eq!((black_box(&raw const *block).addr() % 512, block.0), (0, 7));
}

#[test]
#[should_panic = "values leaked"]
fn a_leak_is_caught() {
    let tracker = Tracker::new();
    mem::forget(tracker.make(1).clone());
    tracker.assert_all_dropped_within(Duration::ZERO);
}

#[test]
#[should_panic = "double drops"]
fn a_double_drop_is_caught() {
    let tracker = Tracker::new();
    let value = tracker.make(1);
    // SAFETY: a `Tracked` owns nothing, so a copy is harmless.
    drop((unsafe { ptr::read(&value) }, value));
    tracker.assert_sound();
}

#[test]
#[should_panic = "uses after drop"]
fn a_use_after_drop_is_caught() {
    let tracker = Tracker::new();
    let value = ManuallyDrop::new(tracker.make(1));
    // SAFETY: a `Tracked` owns nothing, so a copy is harmless.
    drop(unsafe { ptr::read(&*value) });
    value.get();
    tracker.assert_sound();
}

#[test]
fn each_hook_panics_on_request_and_once() {
    for hook in Hook::ALL {
        let tracker = Tracker::new();
        let value = tracker.make(1);
        let use_all = || (SameHash.hash_one(&value), value.clone() == value);
        tracker.panic_after(hook, 1);
        let panicked = [(); 3].map(|()| panic::catch_unwind(AssertUnwindSafe(use_all)).is_err());
        assert_eq!(panicked, [false, true, false], "{hook:?}");
        drop(value);
        tracker.assert_all_dropped();
    }
}

fn ledger_of(accepted: &[u64], expired: &[u64]) -> Ledger {
    let ledger = Ledger::new();
    for &id in expired {
        ledger.leave(id, Cause::Expired);
    }
    accepted.iter().for_each(|&id| ledger.accept(id));
    ledger
}

#[test]
#[should_panic = "1 left twice"]
fn leaving_twice_is_caught() {
    ledger_of(&[1], &[1, 1]).assert_sound();
}

#[test]
#[should_panic = "never accepted"]
fn leaving_unaccepted_is_caught() {
    ledger_of(&[1], &[1, 2]).assert_sound();
}

#[test]
#[should_panic = "1 never left, among them [9000]"]
fn vanishing_is_caught() {
    ledger_of(&[1, 9000], &[1]).assert_all_left();
}

#[test]
#[should_panic = "gone as Expired"]
fn a_miscounted_cause_is_caught() {
    let mut stats = Stats::default();
    (stats.accepted, stats.evicted) = (1, 1);
    ledger_of(&[1], &[1]).assert_agrees(&stats);
}

#[test]
fn seeds_repeat_from_run_to_run() {
    let draws = || {
        let mut draws = Vec::new();
        common::for_each_seed(3, |rng| draws.push(rng.u64(..)));
        draws
    };
    assert!(!draws().is_empty());
    assert_eq!(draws(), draws());
}

#[test]
fn a_test_that_is_alone_sees_the_epoch_move() {
    common::alone(|| {
        let tracker = Tracker::new();
        let value = tracker.make(1);
        crossbeam_epoch::pin().defer(move || drop(value));
        (0..1000).for_each(|_| crossbeam_epoch::pin().flush());
        assert_eq!(tracker.live(), 0);
    });
}
