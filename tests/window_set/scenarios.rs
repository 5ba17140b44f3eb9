//! Faults that users of other libraries have met.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Barrier, OnceLock};
use std::thread;
use std::time::Duration;

use transom::{Cause, ManualClock, Timestamp, WeakHandle, WindowSet, WindowSetBuilder};

use crate::Rig;
use crate::common::{at, secs};

#[test]
fn the_longest_age_outlasts_a_century() {
    let rig = Rig::new(|builder| builder.max_age(Duration::MAX));
    rig.go_to(7);
    rig.set.insert(1);
    rig.set.insert_with_ttl(2, Duration::MAX);
    rig.go_to(100 * 366 * 86_400);
    rig.set.sweep();
    assert_eq!(
        (rig.members(), rig.set.deadline(&1)),
        (vec![1, 2], Some(Timestamp::MAX))
    );
}

#[test]
fn a_past_deadline_is_never_readable_and_is_reported() {
    let rig = Rig::new(|builder| builder.max_len(1));
    rig.go_to(50);
    rig.set.insert(1);
    rig.set.insert_until(2, at(20));
    assert!(!rig.set.contains(&2));
    rig.set.sweep();
    assert_eq!(
        (rig.members(), rig.heard()),
        (vec![1], vec![(2, Cause::Expired, 50)])
    );
}

#[test]
fn nothing_returns_when_the_clock_steps_back() {
    let second = Arc::new(AtomicU64::new(5_000));
    let reading = Arc::clone(&second);
    let builder = WindowSet::<u64>::builder().max_age(secs(10));
    let set = builder
        .clock(move || at(reading.load(Relaxed)))
        .build()
        .unwrap();
    set.insert(1);
    second.store(5_010, Relaxed);
    set.insert(2);
    second.store(5_010 - 3_600, Relaxed);
    set.insert(3);
    assert!(set.read().iter().eq([(at(5_010), &2), (at(5_010), &3)]));
}

#[test]
fn equal_timestamps_are_all_kept_in_order() {
    let rig = Rig::new(|builder| builder.max_len(10));
    (0..1_000)
        .rev()
        .for_each(|member| assert!(rig.set.insert(member)));
    assert_eq!(rig.members(), (0..10).rev().collect::<Vec<_>>());
}

#[test]
fn a_move_forward_outlives_the_old_timer() {
    let rig = Rig::new(|builder| builder.max_age(secs(10)));
    rig.set.insert(1);
    rig.go_to(5);
    rig.set.insert_with_ttl(1, secs(100));
    for (second, notices) in [
        (10, vec![]),
        (104, vec![]),
        (105, vec![(1, Cause::Expired, 5)]),
    ] {
        rig.go_to(second);
        rig.set.sweep();
        assert_eq!(rig.heard(), notices);
    }
}

#[test]
fn a_move_back_expires_on_time() {
    let rig = Rig::new(|builder| builder.max_age(secs(1)));
    rig.set.insert_at(Timestamp::MAX, 1).unwrap();
    rig.set.overwrite_at(at(0), 1).unwrap();
    rig.go_to(2);
    rig.set.sweep();
    assert_eq!(rig.heard(), [(1, Cause::Expired, 0)]);
}

/// A set whose listener puts each member back with `ttl`.
fn reinserting(builder: WindowSetBuilder<u64>, ttl: Duration) -> WindowSet<u64> {
    let handle = Arc::new(OnceLock::<WeakHandle<WindowSet<u64>>>::new());
    let own = Arc::clone(&handle);
    let listener = move |notice: transom::Notice<'_, u64, u64>| {
        own.get()
            .unwrap()
            .upgrade()
            .unwrap()
            .insert_with_ttl(*notice.key(), ttl);
    };
    let set = builder.on_remove(listener).build().unwrap();
    handle.set(set.downgrade()).unwrap();
    set
}

#[test]
fn calls_return_although_the_listener_reinserts() {
    for ttl in [10, 0] {
        let clock = ManualClock::default();
        let builder = WindowSet::builder().max_age(secs(10)).max_len(2);
        let set = reinserting(builder.clock(clock.clone()), secs(ttl));
        (0..4).for_each(|member| _ = set.insert(member));
        set.trim_to_len(0);
        set.trim_before(Timestamp::MAX);
        clock.advance(secs(10));
        set.sweep();
        let stats = set.stats();
        assert!(
            stats.expired > 0 && stats.panics == 0 && set.read().len() <= 2,
            "{stats:?}"
        );
    }
}

#[test]
fn threads_that_hold_each_others_members_both_write() {
    let rig = Rig::new(|builder| builder.max_len(9));
    (0..2).for_each(|member| _ = rig.set.insert(member));
    let both_hold = Barrier::new(2);
    thread::scope(|scope| {
        for own in 0..2 {
            let (set, both_hold) = (&rig.set, &both_hold);
            scope.spawn(move || {
                let view = set.read();
                let held = view.iter().nth(own);
                both_hold.wait();
                assert!(set.remove(&(1 - held.unwrap().1)));
            });
        }
    });
    assert!(rig.set.is_empty());
}

#[test]
fn a_look_up_never_misses_a_moving_member() {
    let (rig, over) = (
        Rig::new(|builder| builder.max_len(1)),
        AtomicBool::new(false),
    );
    rig.set.insert(1);
    thread::scope(|scope| {
        scope.spawn(|| {
            (0..30_000).for_each(|step| _ = rig.set.overwrite_at(at(step % 1_000), 1));
            over.store(true, Relaxed);
        });
        while !over.load(Relaxed) {
            assert!(rig.set.contains(&1));
        }
    });
    assert_eq!(rig.heard(), []);
}
