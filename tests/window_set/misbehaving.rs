//! Panics in the user's code.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use transom::{Cause, ManualClock, WeakHandle, WindowSet};

use crate::common::{Hook, Tracked, Tracker, at, secs};

const MAX_LEN: usize = 6;

/// Makes every kind of call, and lets each one panic.
fn exercise(set: &WindowSet<Tracked>, clock: &ManualClock, tracker: Tracker) {
    for step in 0..66 {
        let member = tracker.make(step * 5 % 9);
        let _ = panic::catch_unwind(AssertUnwindSafe(|| match step % 12 {
            0..4 => _ = set.insert(member),
            4 => _ = set.overwrite_at(clock.now() - secs(3), member),
            5 => _ = set.insert_with_ttl(member, secs(2)),
            6 => _ = set.remove(&member),
            7 => _ = set.contains(&member),
            8 => _ = set.read().iter().count(),
            9 => set.trim_before(clock.now() - secs(14)),
            10 => _ = set.pop_until(clock.now()),
            _ => set.sweep(),
        }));
        clock.advance(secs(1));
    }
}

/// The index, the order and the bound still agree, and nothing leaks.
fn assert_whole(set: WindowSet<Tracked>, tracker: Tracker) {
    set.sweep();
    let live = (0..9)
        .filter(|&name| set.contains(&tracker.make(name)))
        .count();
    assert_eq!(
        (set.read().len(), set.len(), set.stats().resident),
        (live, live, live as u64)
    );
    (100..120).for_each(|name| _ = set.insert(tracker.make(name)));
    assert_eq!(set.read().len(), MAX_LEN);
    drop(set);
    tracker.assert_all_dropped();
}

#[test]
fn a_panic_in_a_members_code_leaves_the_set_whole() {
    for hook in Hook::ALL {
        let tracker = Tracker::new();
        for calls in 0..50 {
            let clock = ManualClock::new(at(100));
            let builder = WindowSet::builder().max_age(secs(20)).max_len(MAX_LEN);
            let set = builder.clock(clock.clone()).build().unwrap();
            tracker.panic_after(hook, calls);
            exercise(&set, &clock, tracker);
            tracker.calm();
            assert_whole(set, tracker);
        }
        assert!(tracker.panics() > 0, "{hook:?}");
    }
}

#[test]
fn a_member_whose_clone_panics_in_a_pop_stays() {
    let (tracker, builder) = (Tracker::new(), WindowSet::builder().max_len(MAX_LEN));
    let set = builder.clock(ManualClock::default()).build().unwrap();
    set.insert(tracker.make(7));
    tracker.panic_after(Hook::Clone, 0);
    assert!(panic::catch_unwind(AssertUnwindSafe(|| set.pop_until(at(0)))).is_err());
    tracker.calm();
    assert_eq!(
        set.pop_until(at(0)).map(|(_, member)| member.get()),
        Some(7)
    );
    assert_whole(set, tracker);
}

#[test]
fn a_panic_in_the_clock_leaves_the_set_whole() {
    for readings in 0..60 {
        let (tracker, clock) = (Tracker::new(), ManualClock::new(at(100)));
        let (time, fuse) = (clock.clone(), Arc::new(AtomicI64::new(readings)));
        let burning = Arc::clone(&fuse);
        let faulty = move || {
            if burning.fetch_sub(1, Relaxed) == 0 {
                panic::resume_unwind(Box::new(()));
            }
            time.now()
        };
        let builder = WindowSet::builder().max_age(secs(20)).max_len(MAX_LEN);
        let set = builder.clock(faulty).build().unwrap();
        exercise(&set, &clock, tracker);
        assert!(fuse.load(Relaxed) < 0);
        assert_whole(set, tracker);
    }
}

#[test]
fn a_call_that_has_taken_a_member_returns_it_although_the_clock_then_panics() {
    type Set = WindowSet<u64>;
    let pop = |set: &Set| set.pop_until(at(0)) == Some((at(0), 7));
    for take in [pop as fn(&Set) -> bool, |set| set.remove(&7)] {
        let own = Arc::new(OnceLock::<WeakHandle<Set>>::new());
        let readings_left = Arc::new(AtomicI64::new(i64::MAX));
        let (handle, fuse, burning) = (own.clone(), readings_left.clone(), readings_left.clone());
        let faulty = move || match burning.fetch_sub(1, Relaxed) {
            1.. => at(0),
            _ => panic::resume_unwind(Box::new(())),
        };
        // Just after the removal it leaves the set over its bound, and the clock broken.
        let overfill = move |notice: transom::Notice<'_, u64, u64>| {
            let set = handle.get().unwrap().upgrade().unwrap();
            for member in (8..10).filter(|_| notice.cause() == Cause::Removed) {
                fuse.store(1, Relaxed);
                set.insert(member);
            }
        };
        let builder = Set::builder().max_len(1).clock(faulty);
        let set = builder.on_remove(overfill).build().unwrap();
        own.set(set.downgrade()).unwrap();
        set.insert(7);
        assert!(take(&set));

        readings_left.store(i64::MAX, Relaxed);
        assert!(set.len() == 2 && set.stats().panics > 0);
        assert_eq!((set.contains(&8), set.contains(&9)), (false, true));
    }
}

#[test]
fn a_listener_that_panics_is_counted_and_loses_no_notice() {
    let builder = WindowSet::<u64>::builder().max_len(3);
    let set = builder
        .on_remove(|_| panic::resume_unwind(Box::new(())))
        .build()
        .unwrap();
    (0..10).for_each(|member| assert!(set.insert(member)));
    set.trim_to_len(1);
    let stats = set.stats();
    assert_eq!((stats.panics, stats.overflowed, stats.removed), (9, 7, 2));
}
