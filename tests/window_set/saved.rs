//! Snapshots. The fixture is in format version 1, which every release must open.

use std::collections::HashSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use transom::{Cause, Delivery, WindowSet, WindowSetBuilder};

use crate::Rig;
use crate::common::{at, secs};

/// [`sample`], as it was first saved. It is never written again.
const FIXTURE: &[u8] = include_bytes!("../snapshot/v1/window_set.snapshot");

fn saved(set: &WindowSet<u64>) -> Vec<u8> {
    let mut bytes = Vec::new();
    set.save(&mut bytes).unwrap();
    bytes
}

fn restored(
    bytes: &[u8],
    configure: impl FnOnce(WindowSetBuilder<u64>) -> WindowSetBuilder<u64>,
) -> Rig {
    Rig::made_by(|builder| configure(builder).restore(bytes).unwrap())
}

/// At second 1,000: member 1 has expired, 2 has a deadline of its own, and 5, 3 and 4 tie.
fn sample() -> Vec<u8> {
    let rig = Rig::new(|builder| builder.max_age(secs(60)).delivery(Delivery::OnSweep));
    rig.go_to(950);
    rig.set.insert_at_until(at(100), 2, at(1_005)).unwrap();
    for (second, member) in [(900, 3), (930, 1), (1_020, 6), (980, 5), (980, 3), (980, 4)] {
        rig.set.insert_at(at(second), member).unwrap();
    }
    rig.go_to(1_000);
    saved(&rig.set)
}

#[test]
fn order_deadlines_and_unreported_members_survive() {
    for bytes in [FIXTURE, &sample()] {
        let rig = restored(bytes, |builder| builder.max_age(secs(60)));
        assert_eq!((rig.set.now(), rig.heard()), (at(1_000), vec![]));
        rig.set.sweep();
        assert_eq!(rig.heard(), [(1, Cause::Expired, 930)]);
        assert!(rig.set.insert_at(at(980), 7).unwrap());
        assert_eq!(rig.members(), [2, 5, 3, 4, 7, 6]);
        assert_eq!(
            [2, 3].map(|member| rig.set.deadline(&member)),
            [Some(at(1_005)), Some(at(1_040))]
        );
    }
}

#[test]
fn other_bounds_bring_nothing_back_and_push_out_the_oldest() {
    let rig = restored(&sample(), |builder| builder.max_age(secs(9_999)).max_len(3));
    assert_eq!((rig.heard(), rig.members()), (vec![], vec![3, 4, 6]));
    rig.set.sweep();
    assert_eq!(
        rig.heard(),
        [
            (1, Cause::Expired, 930),
            (2, Cause::Overflow, 100),
            (5, Cause::Overflow, 980)
        ]
    );
}

#[test]
fn a_save_misses_no_member_that_moves() {
    let (rig, over) = (
        Rig::new(|builder| builder.max_len(300)),
        AtomicBool::new(false),
    );
    (0..300).for_each(|member| _ = rig.set.insert(member));
    let snapshots: Vec<_> = thread::scope(|scope| {
        scope.spawn(|| {
            while !over.load(Relaxed) {
                rig.set
                    .overwrite_at(at(fastrand::u64(..99)), fastrand::u64(..300))
                    .unwrap();
            }
        });
        let snapshots = (0..15).map(|_| saved(&rig.set)).collect();
        over.store(true, Relaxed);
        snapshots
    });
    for bytes in snapshots {
        let members = restored(&bytes, |builder| builder.max_len(300)).members();
        assert_eq!(HashSet::<u64>::from_iter(members), (0..300).collect());
    }
}
