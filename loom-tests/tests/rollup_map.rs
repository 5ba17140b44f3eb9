//! `RollupMap`. A key's first block holds two values.
#![cfg(crossbeam_loom)]

mod rig;

use std::time::Duration;

use rig::{MapRig, at};
use transom::RollupMap;
use transom_loom_tests::{FixedHasher, Payload, Sum, flush_epoch, model, spawn, unexplored};

const SECOND: Duration = Duration::from_secs(1);

type Rig = MapRig<RollupMap<u64, Payload, Sum, FixedHasher>>;

impl Rig {
    /// Its last tier keeps slots of ten seconds for ten more. The key holds `values`.
    fn new(values: &[u64]) -> Self {
        Self::build(
            |clock, note| {
                let builder = RollupMap::<u64, Payload, Sum>::builder(5 * SECOND, 10 * SECOND);
                let builder = builder.and(10 * SECOND, 10 * SECOND).clock(clock);
                let builder = builder.on_remove(move |it| note(it.value().get(), it.cause()));
                builder.hasher(FixedHasher::Spread).build().unwrap()
            },
            |rig| values.iter().for_each(|&value| assert!(rig.insert(value))),
        )
    }

    /// Each value is stamped with itself, in seconds.
    fn insert(&self, value: u64) -> bool {
        self.map
            .insert_at(&1, at(value), Payload::new(value))
            .is_ok()
    }

    /// The sum of each tier, in one view.
    fn sums(&self) -> [u64; 2] {
        let view = self.map.read(&1);
        [5, 10].map(|age| view.summarize_within(age * SECOND).get())
    }

    /// What has been reported after a sweep at `now`, in rising order.
    fn finish(self, now: u64) -> Vec<u64> {
        let ((), notices) = self.finish_with(now, |_| ());
        notices.into_iter().map(|(sum, _)| sum).collect()
    }
}

#[test]
fn a_fold_against_an_insert() {
    // 4 is older than the key's slots, so it folds a block that has room for the other. Or else both fold.
    for (before, reported) in [(&[10][..], [4, 22]), (&[10, 11], [4, 33])] {
        model(move || {
            let rig = Rig::new(before);
            let other = rig.clone();
            let rival = spawn(move || other.insert(12));
            assert!(rig.insert(4) & rival.join());
            assert_eq!(unexplored(|| rig.sums()), [reported[0] + reported[1]; 2]);
            assert_eq!(rig.finish(30), reported);
        });
    }
}

#[test]
fn a_fold_against_a_read() {
    model(|| {
        // The block that is folded has tiers, which its successor does not share.
        let rig = Rig::new(&[10, 1]);
        let other = rig.clone();
        let reader = spawn(move || other.sums());
        assert!(rig.insert(12) && rig.insert(13));
        unexplored(|| rig.map.sweep());
        flush_epoch();
        unexplored(|| rig.map.sweep());
        assert!(matches!(reader.join(), [11, 11] | [23, 23] | [36, 36]));
        assert_eq!(rig.finish(30), [1, 35]);
    });
}

#[test]
fn an_insert_against_its_slots_close() {
    // The close ends the key, or leaves it a later slot.
    for has_later_slot in [false, true] {
        model(move || {
            let rig = Rig::new(if has_later_slot { &[10, 1] } else { &[1] });
            let other = rig.clone();
            let writer = spawn(move || other.insert(2));
            rig.clock.advance_to(at(20));
            rig.map.sweep();
            let whole = if writer.join() { 3 } else { 1 };
            assert_eq!(rig.finish(20), [whole]);
        });
    }
}

#[test]
fn a_late_value_gets_a_timer_during_a_sweep() {
    model(|| {
        // The first tier empties at 25, and the late value expires at 20.
        let rig = Rig::new(&[10]);
        let other = rig.clone();
        let sweeper = spawn(move || other.map.sweep());
        assert!(rig.insert(4));
        sweeper.join();
        assert_eq!(rig.finish(20), [4]);
    });
}
