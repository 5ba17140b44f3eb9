//! Walks of members that move meanwhile.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use fastrand::Rng;

use crate::Rig;
use crate::common::{at, secs};

/// A set of the members below `len`, each stamped with its own number, at the time `len`.
fn numbered(len: u64) -> Rig {
    let rig = Rig::new(|builder| builder.max_age(secs(1 << 30)));
    rig.go_to(len);
    (0..len).for_each(|member| _ = rig.set.insert_at(at(member), member));
    rig
}

fn members<'a, T>(walk: impl Iterator<Item = (T, &'a u64)>) -> Vec<u64> {
    walk.map(|(_, member)| *member).collect()
}

#[test]
fn a_whole_walk_gives_each_member_once_while_a_thread_moves_them() {
    const MEMBERS: u64 = 1_000;
    let (rig, over) = (numbered(MEMBERS), AtomicBool::new(false));
    let wrong = thread::scope(|scope| {
        scope.spawn(|| {
            let mut rng = Rng::with_seed(1);
            while !over.load(Relaxed) {
                rig.clock.advance(secs(1));
                rig.set.insert(rng.u64(..MEMBERS));
                _ = (rig.set).overwrite_at(at(rng.u64(..MEMBERS)), rng.u64(..MEMBERS));
            }
        });
        let is_wrong = |round: &u32| {
            let view = rig.set.read();
            let mut shown = match round % 2 {
                0 => members(view.iter()),
                _ => members(view.iter().rev()),
            };
            shown.sort_unstable();
            !shown.into_iter().eq(0..MEMBERS) || view.len() != MEMBERS as usize
        };
        let wrong = (0..40).filter(is_wrong).count();
        over.store(true, Relaxed);
        wrong
    });
    assert_eq!(wrong, 0, "of 40 walks");
}

#[test]
fn members_that_move_behind_a_walk_come_last() {
    let rig = numbered(6);
    let view = rig.set.read();
    let mut walk = view.iter();
    assert_eq!(walk.next_back(), Some((at(5), &5)));
    rig.set.insert(1);
    rig.set.insert(3);
    assert_eq!(members(walk.rev()), [4, 2, 0, 3, 1]);

    let rig = numbered(6);
    let view = rig.set.read();
    let mut walk = view.iter();
    assert_eq!(members(walk.by_ref().take(3)), [0, 1, 2]);
    rig.set.overwrite_at(at(0), 4).unwrap();
    assert_eq!(members(walk), [3, 5, 4]);
}

#[test]
fn a_walk_of_a_short_range_finds_the_members_that_moved_within_it() {
    let rig = numbered(200);
    let view = rig.set.read();
    let mut walk = view.range(at(195)..).rev();
    assert_eq!(walk.next(), Some((at(199), &199)));
    rig.set.insert(196);
    rig.set.overwrite_at(at(0), 197).unwrap();
    rig.set.insert(200);
    assert_eq!(members(walk), [198, 195, 196]);
}

#[test]
fn a_set_whose_one_member_keeps_moving_never_looks_empty() {
    let (rig, over) = (numbered(1), AtomicBool::new(false));
    let misses = thread::scope(|scope| {
        scope.spawn(|| {
            while !over.load(Relaxed) {
                rig.clock.advance(secs(1));
                rig.set.insert(0);
            }
        });
        let views = (0..10_000).map(|_| rig.set.read());
        let misses = views.filter(|view| view.is_empty() || view.newest().is_none());
        let misses = misses.count();
        over.store(true, Relaxed);
        misses
    });
    assert_eq!(misses, 0);
}
