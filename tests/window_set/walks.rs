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

/// Checks the first ten members from each end, and returns how many expired ones the walks stepped over.
fn expired_members_met(rig: &Rig, live: &[u64]) -> u64 {
    let view = rig.set.read();
    let newest = members(view.iter().rev().take(10));
    assert!(newest.iter().eq(live.iter().rev().take(10)), "{newest:?}");
    let oldest = members(view.iter().take(10));
    assert!(oldest.iter().eq(live.iter().take(10)), "{oldest:?}");
    // A walk removes each one that it meets.
    rig.set.stats().expired
}

#[test]
fn a_short_walk_steps_over_no_pile_of_members_whose_own_ttls_have_run_out() {
    const PILE: u64 = 5_000;
    type IsLive = fn(u64) -> bool;
    let layouts: [(&str, IsLive); 5] = [
        ("none", |_| false),
        ("the oldest", |member| member < 5),
        ("the newest", |member| member >= PILE - 5),
        ("scattered", |member| member % 700 == 350),
        ("many in the middle", |member| {
            (2_000..2_600).contains(&member)
        }),
    ];
    for (name, is_live) in layouts {
        let rig = Rig::new(|builder| builder.max_age(secs(1 << 30)));
        for member in 0..PILE {
            let ttl = if is_live(member) { 1_000 } else { 1 };
            rig.set.insert_with_ttl(member, secs(ttl + member % 50));
        }
        rig.go_to(100);
        let live = Vec::from_iter((0..PILE).filter(|&member| is_live(member)));
        let met = expired_members_met(&rig, &live);
        assert!(met < 30, "{name}: {met}");
        assert_eq!(rig.members(), live, "{name}");
    }
}

#[cfg(feature = "serde")]
#[test]
fn a_short_walk_steps_over_no_member_that_expired_under_another_max_age() {
    const MEMBERS: u64 = 5_000;
    let (saved, mut bytes) = (Rig::new(|builder| builder.max_age(secs(MEMBERS))), vec![]);
    for member in 0..MEMBERS {
        saved.go_to(member);
        saved.set.insert(member);
    }
    saved.set.save(&mut bytes).unwrap();
    let rig = Rig::made_by(|builder| builder.max_age(secs(7)).restore(&bytes[..]).unwrap());
    for expired in [MEMBERS / 2, MEMBERS - 3, MEMBERS] {
        rig.go_to(MEMBERS + expired - 1);
        let live = Vec::from_iter(expired..MEMBERS);
        assert_eq!(expired_members_met(&rig, &live), 0);
    }
}
