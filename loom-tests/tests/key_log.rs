//! The per-key log, through `WindowMap`. Under loom a key's first block holds two.
//! A key of four or more gets a large block at its next rebuild, which takes two values and a spare one.
#![cfg(crossbeam_loom)]

mod rig;

use std::time::Duration;

use rig::{MapRig, Notices, at};
use transom::{Cause, WindowMap, WindowMapBuilder};
use transom_loom_tests::{FixedHasher, Payload, flush_epoch, model, spawn, unexplored};

const AGE: Duration = Duration::from_secs(10);

type Rig = MapRig<WindowMap<u64, Payload, FixedHasher>>;
type Builder = WindowMapBuilder<u64, Payload>;

impl Rig {
    /// The key holds `values`, each stamped with itself in seconds.
    fn new(configure: impl FnOnce(Builder) -> Builder, values: &[u64]) -> Self {
        Self::build(
            |clock, note| {
                let builder = configure(WindowMap::builder()).clock(clock);
                let builder = builder.on_remove(move |it| note(it.value().get(), it.cause()));
                builder.hasher(FixedHasher::Spread).build().unwrap()
            },
            |rig| values.iter().for_each(|&value| _ = rig.insert(value)),
        )
    }

    fn insert(&self, value: u64) -> usize {
        self.map
            .insert_at(&1, at(value), Payload::new(value))
            .unwrap()
    }

    fn values(&self) -> Vec<u64> {
        self.map
            .read(&1)
            .iter()
            .map(|(_, value)| value.get())
            .collect()
    }

    fn free_all_that_can_be(&self) {
        unexplored(|| self.map.sweep());
        flush_epoch();
        unexplored(|| self.map.sweep());
    }

    /// The live values and the notices after a sweep at `now`, both in the order of their values.
    fn finish(self, now: u64) -> (Vec<u64>, Notices) {
        self.finish_with(now, Self::values)
    }
}

#[test]
fn a_write_survives_the_freeing_of_its_emptied_key() {
    model(|| {
        let rig = Rig::new(|map| map.max_age(AGE), &[0]);
        rig.clock.advance_to(at(10));
        let other = rig.clone();
        let sweeper = spawn(move || other.map.sweep());
        assert_eq!(rig.insert(10), 1);
        sweeper.join();
        assert_eq!(rig.finish(10), (vec![10], vec![(0, Cause::Expired)]));
    });
}

#[test]
fn a_read_sees_a_whole_window_during_an_append_or_a_rebuild() {
    for (before, added) in [(&[1][..], 2), (&[1, 2], 3), (&[1, 3], 2)] {
        model(move || {
            let rig = Rig::new(|map| map.max_age(AGE), before);
            let other = rig.clone();
            let reader = spawn(move || other.values());
            rig.insert(added);
            rig.free_all_that_can_be();
            let (seen, (after, notices)) = (reader.join(), rig.finish(0));
            assert!(seen == before || seen == after, "{seen:?}");
            assert!(after.len() == before.len() + 1 && after.is_sorted() && notices.is_empty());
        });
    }
}

#[test]
fn racing_inserts_count_each_other_and_overflow_each_entry_once() {
    for max_len in [1, 3] {
        model(move || {
            let rig = Rig::new(|map| map.max_len(max_len), &[1]);
            let other = rig.clone();
            let rival = spawn(move || other.insert(2));
            assert_eq!(rig.insert(3) + rival.join(), max_len.min(2) + max_len);
            let (gone, kept) = [1, 2, 3].split_at(3 - max_len);
            assert_eq!(
                rig.finish(0),
                (
                    kept.to_vec(),
                    gone.iter().map(|&value| (value, Cause::Overflow)).collect()
                )
            );
        });
    }
}

#[test]
fn a_read_sees_the_newest_entry_while_the_head_moves() {
    model(|| {
        let rig = Rig::new(|map| map.max_len(1), &[1]);
        let other = rig.clone();
        let reader = spawn(move || other.values());
        rig.insert(2);
        assert!(matches!(reader.join()[..], [1 | 2]));
        assert_eq!(rig.finish(0), (vec![2], vec![(1, Cause::Overflow)]));
    });
}

#[test]
fn an_entry_that_expires_during_a_rebuild_is_reported_once() {
    model(|| {
        let rig = Rig::new(|map| map.max_age(AGE), &[2, 5]);
        rig.clock.advance_to(at(9));
        let other = rig.clone();
        let late = spawn(move || other.map.insert_at(&1, at(1), Payload::new(1)).is_ok());
        rig.clock.advance_to(at(12));
        rig.map.sweep();
        let first = if late.join() { 1 } else { 2 };
        assert_eq!(
            rig.finish(12),
            (
                vec![5],
                (first..=2).map(|value| (value, Cause::Expired)).collect()
            )
        );
    });
}

#[test]
fn a_stalled_insert_does_not_revive_a_key_that_was_found_idle() {
    model(|| {
        let rig = Rig::new(|map| map.max_len(5).max_idle(AGE), &[1]);
        rig.clock.advance_to(at(9));
        let other = rig.clone();
        let writer = spawn(move || other.insert(2));
        rig.clock.advance_to(at(10));
        let found_idle = !rig.values().contains(&1);
        assert_eq!(writer.join() == 1, found_idle);
        let expected = if found_idle {
            (vec![2], vec![(1, Cause::Expired)])
        } else {
            (vec![1, 2], vec![])
        };
        assert_eq!(rig.finish(18), expected);
    });
}

#[test]
fn a_trim_and_an_insert_take_turns() {
    model(|| {
        let rig = Rig::new(|map| map.max_len(5), &[1, 2, 3]);
        let other = rig.clone();
        let trimmer = spawn(move || other.map.trim_to_len(&1, 1));
        let count = rig.insert(4);
        trimmer.join();
        let (values, notices) = rig.finish(0);
        assert_eq!(values, if count == 4 { vec![4] } else { vec![3, 4] });
        assert_eq!(values.len() + notices.len(), 4);
    });
}

#[test]
fn a_view_outlives_its_key() {
    model(|| {
        let rig = Rig::new(|map| map.max_len(5), &[1]);
        let view = unexplored(|| rig.map.read(&1));
        let reader = spawn(move || view.newest().map(|(_, value)| value.get()));
        assert!(rig.map.remove(&1));
        rig.free_all_that_can_be();
        assert_eq!(reader.join(), Some(1));
        assert_eq!(rig.finish(0), (vec![], vec![(1, Cause::Removed)]));
    });
}

/// A large key, whose block has one sorted value and room for another.
const LARGE: [u64; 6] = [10, 20, 30, 40, 50, 60];

#[test]
fn a_read_sees_a_whole_window_while_a_key_grows_into_a_tree() {
    for (before, added) in [(&LARGE[..5], 60), (&LARGE[..4], 15)] {
        model(move || {
            let rig = Rig::new(|map| map.max_len(9), before);
            let other = rig.clone();
            let reader = spawn(move || other.values());
            rig.insert(added);
            rig.free_all_that_can_be();
            let (seen, (after, notices)) = (reader.join(), rig.finish(0));
            assert!(seen == before || seen == after, "{seen:?}");
            assert!(after.len() == before.len() + 1 && after.is_sorted() && notices.is_empty());
        });
    }
}

#[test]
fn a_late_insert_and_an_append_count_each_other() {
    // The late one finds a small block, a large one with room, and a full one.
    for before in [&LARGE[..3], &LARGE[..], &[10, 20, 30, 40, 50, 60, 65][..]] {
        model(move || {
            let rig = Rig::new(|map| map.max_len(9), before);
            let other = rig.clone();
            let late = spawn(move || other.insert(15));
            assert_eq!(rig.insert(70) + late.join(), 2 * before.len() + 3);
            let mut all = [before, &[15, 70]].concat();
            all.sort_unstable();
            assert_eq!(rig.finish(0), (all, vec![]));
        });
    }
}

#[test]
fn a_late_value_overflows_once_and_a_read_misses_nothing_for_it() {
    // 15 is unsorted, and the oldest.
    let new = || Rig::new(|map| map.max_len(4), &[10, 20, 30, 40, 15]);
    model(move || {
        let rig = new();
        let other = rig.clone();
        let reader = spawn(move || other.values());
        rig.insert(25);
        assert!(matches!(
            reader.join()[..],
            [15, 20, 30, 40] | [20, 25, 30, 40]
        ));
        rig.finish(0);
    });
    model(move || {
        let rig = new();
        let other = rig.clone();
        let rival = spawn(move || other.insert(35));
        rig.insert(25);
        rival.join();
        let gone = [10, 15, 20].map(|value| (value, Cause::Overflow));
        assert_eq!(rig.finish(0), (vec![25, 30, 35, 40], gone.to_vec()));
    });
}

#[test]
fn a_trim_that_loses_to_an_append_is_made_once() {
    model(|| {
        let rig = Rig::new(|map| map.max_len(9), &LARGE);
        let other = rig.clone();
        let appender = spawn(move || [70, 80].map(|value| other.insert(value)));
        rig.map.trim_to_len(&1, 4);
        let own = unexplored(|| rig.values());
        let len = match appender.join() {
            [7, 8] => 4,
            [7, 5] => 5,
            [5, 6] => 6,
            counts => panic!("{counts:?}"),
        };
        assert!(own.len() <= 6, "{own:?}");
        let (values, notices) = rig.finish(0);
        assert_eq!((values.len(), notices.len()), (len, 8 - len));
    });
}

#[test]
fn a_late_value_gets_a_timer_although_a_sweep_moves_the_keys() {
    model(|| {
        let rig = Rig::new(|map| map.max_age(AGE), &[2, 5, 6, 7, 8, 9]);
        rig.clock.advance_to(at(11));
        let other = rig.clone();
        let sweeper = spawn(move || {
            other.clock.advance_to(at(12));
            other.map.sweep();
        });
        rig.insert(3);
        sweeper.join();
        let gone = [2, 3].map(|value| (value, Cause::Expired));
        assert_eq!(rig.finish(13), (vec![5, 6, 7, 8, 9], gone.to_vec()));
    });
}
