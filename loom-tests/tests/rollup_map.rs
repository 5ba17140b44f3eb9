//! `RollupMap`. A key's first block holds two values.
#![cfg(crossbeam_loom)]

use std::sync::{Arc, Mutex};
use std::time::Duration;

use transom::{ManualClock, RollupMap, Timestamp};
use transom_loom_tests::{FixedHasher, Payload, Sum, flush_epoch, model, spawn, unexplored};

const SECOND: Duration = Duration::from_secs(1);

/// A map with one key, its clock, and the sums of the slots that it has reported.
#[derive(Clone)]
struct Rig {
    map: RollupMap<u64, Payload, Sum, FixedHasher>,
    clock: ManualClock,
    reported: Arc<Mutex<Vec<u64>>>,
}

impl Rig {
    /// Its last tier keeps slots of ten seconds for ten more. The key holds `values`.
    fn new(values: &[u64]) -> Self {
        unexplored(|| {
            let (clock, reported) = (ManualClock::default(), Arc::new(Mutex::new(Vec::new())));
            let log = Arc::clone(&reported);
            let map = RollupMap::<u64, Payload, Sum>::builder(5 * SECOND, 10 * SECOND)
                .and(10 * SECOND, 10 * SECOND)
                .clock(clock.clone())
                .hasher(FixedHasher::Spread)
                .on_remove(move |notice| {
                    let sum = notice.value().get();
                    log.lock().unwrap().push(sum);
                });
            let rig = Self {
                map: map.build().unwrap(),
                clock,
                reported,
            };
            values.iter().for_each(|&value| assert!(rig.insert(value)));
            rig
        })
    }

    /// Each value is stamped with itself, in seconds.
    fn insert(&self, value: u64) -> bool {
        let timestamp = Timestamp::from_secs(value);
        self.map
            .insert_at(&1, timestamp, Payload::new(value))
            .is_ok()
    }

    /// The sum of each tier, in one view.
    fn sums(&self) -> [u64; 2] {
        let view = self.map.read(&1);
        [5, 10].map(|age| view.summarize_within(age * SECOND).get())
    }

    /// What has been reported after a sweep at `now`, in rising order.
    fn finish(self, now: u64) -> Vec<u64> {
        unexplored(|| {
            self.clock.advance_to(Timestamp::from_secs(now));
            self.map.sweep();
            let mut reported = self.reported.lock().unwrap().clone();
            reported.sort_unstable();
            drop(self);
            reported
        })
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
            rig.clock.advance_to(Timestamp::from_secs(20));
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
