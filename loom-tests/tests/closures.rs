//! The write that follows a closure, which runs unpinned, against the calls that come between. Under loom a
//! leaf starts with two records, and a third key splits it.
#![cfg(crossbeam_loom)]

use std::time::Duration;

use transom::{ManualClock, Timestamp, TtlMap, TtlMapBuilder, WindowMap};
use transom_loom_tests::{
    FixedHasher, Payload, flush_epoch, model, model_bounded, spawn, unexplored,
};

const TTL: Duration = Duration::from_secs(10);

type Map<V> = TtlMap<u64, V, FixedHasher>;

/// A map with these entries, from time 0.
fn holding<V: Send + Sync + 'static>(
    builder: TtlMapBuilder<u64, V>,
    entries: impl IntoIterator<Item = (u64, V)>,
) -> (Map<V>, ManualClock) {
    unexplored(|| {
        let clock = ManualClock::default();
        let builder = builder.hasher(FixedHasher::Spread).clock(clock.clone());
        let map = builder.build().unwrap();
        (entries.into_iter()).for_each(|(key, value)| map.insert(key, value));
        (map, clock)
    })
}

fn numbers(entries: &[(u64, u64)]) -> Map<u64> {
    let builder = TtlMap::builder().expire_after_write(TTL);
    holding(builder, entries.iter().copied()).0
}

/// Adds one to key 1 while `rival` runs. Returns what its closure saw each time, and the key's last value.
fn update_against(rival: fn(&Map<u64>)) -> (Vec<Option<u64>>, Option<u64>) {
    let (map, mut seen) = (numbers(&[(1, 10)]), Vec::new());
    let other = map.clone();
    let other = spawn(move || rival(&other));
    map.update(&1, |old| {
        seen.push(old.copied());
        old.map_or(0, |old| old + 1)
    });
    other.join();
    (seen, unexplored(|| map.get(&1)))
}

#[test]
fn a_closure_runs_once_although_its_leaf_is_rebuilt() {
    model_bounded(1, || {
        let outcome = update_against(|map| (2..4).for_each(|key| map.insert(key, 0)));
        assert_eq!(outcome, (vec![Some(10)], Some(11)));
    });
}

#[test]
fn a_closures_write_does_not_undo_an_overwrite() {
    model(|| {
        let (seen, last) = update_against(|map| map.insert(1, 20));
        let came_first = seen == [Some(10)];
        assert_eq!(last, Some(if came_first { 20 } else { 21 }));
    });
}

/// In its new leaf, the new value has the place that the old one had.
#[test]
fn a_closures_write_does_not_undo_an_overwrite_that_a_rebuild_has_copied() {
    model_bounded(1, || {
        let (seen, last) = update_against(|map| {
            map.insert(1, 20);
            map.insert(2, 0);
        });
        let came_first = seen == [Some(10)];
        assert_eq!(last, Some(if came_first { 20 } else { 21 }));
    });
}

#[test]
fn a_closures_write_does_not_undo_a_removal() {
    model(|| {
        let (seen, last) = update_against(|map| _ = map.remove(&1));
        let came_first = seen == [Some(10)];
        assert_eq!(last, (!came_first).then_some(0));
    });
}

#[test]
fn a_lent_value_outlives_its_removal() {
    model(|| {
        let builder = TtlMap::builder().expire_after_write(TTL);
        let (map, _) = holding(builder, [(1, Payload::new(10))]);
        let other = map.clone();
        let reader = spawn(move || {
            other.get_with(&1, |value| {
                // A step at which the closure can stop.
                other.len();
                value.get()
            })
        });
        unexplored(|| {
            map.clear();
            map.sweep();
            flush_epoch();
        });
        map.sweep_at_most(1);
        assert!(reader.join().is_none_or(|value| value == 10));
    });
}

/// The removal starts once the load's closure has, so the loaded value is stale however they go on.
#[test]
fn a_load_is_not_left_in_the_map_by_a_removal_that_came_during_it() {
    let removals: [fn(&Map<u64>); 2] = [|map| _ = map.remove(&1), |map| map.clear()];
    for remove in removals {
        model(move || {
            let (map, mut remover) = (numbers(&[]), None);
            let loaded = map.get_or_insert_with(&1, || {
                let other = map.clone();
                remover = Some(spawn(move || remove(&other)));
                10
            });
            remover.unwrap().join();
            assert_eq!((loaded, unexplored(|| map.get(&1))), (10, None));
        });
    }
}

/// Only a thread's outermost pin has a fence, so here the load and the removal have few but their own. The leaf is
/// split under the removal by no write, by the closure's, or by the load's.
#[test]
fn a_removal_cancels_a_load_when_both_calls_are_made_pinned() {
    for (held, added) in [(1, 0), (1, 2), (2, 0)] {
        model(move || {
            let (map, mut remover) = (numbers(&[(2, 20), (3, 30)][..held]), None);
            let pinned = unexplored(crossbeam_epoch::pin);
            map.get_or_insert_with(&1, || {
                let other = map.clone();
                remover = Some(spawn(move || {
                    let _pinned = unexplored(crossbeam_epoch::pin);
                    other.remove(&1);
                }));
                (0..added).for_each(|n| map.insert(3 + n, 30));
                10
            });
            drop(pinned);
            remover.unwrap().join();
            assert_eq!(unexplored(|| map.get(&1)), None);
        });
    }
}

#[test]
fn racing_loads_get_one_value() {
    model_bounded(1, || {
        let map = numbers(&[]);
        let other = map.clone();
        let other = spawn(move || other.get_or_insert_with(&1, || 10));
        let loaded = map.get_or_insert_with(&1, || 20);
        assert_eq!((other.join(), map.get(&1)), (loaded, Some(loaded)));
    });
}

#[test]
fn an_overwrite_does_not_take_back_what_a_read_has_extended() {
    model(|| {
        let (map, clock) = holding(TtlMap::builder().expire_after_access(TTL), [(1, 10)]);
        let other = map.clone();
        let writer = spawn(move || other.insert(1, 20));
        clock.advance_to(Timestamp::from_secs(9));
        assert!(map.get(&1).is_some());
        let extended = Some(Timestamp::from_secs(19));
        assert_eq!(map.deadline(&1), extended);
        writer.join();
        assert_eq!(unexplored(|| map.deadline(&1)), extended);
    });
}

#[test]
fn a_condition_is_asked_again_if_its_key_was_trimmed_and_refilled() {
    model_bounded(1, || {
        let map = unexplored(|| {
            let builder = WindowMap::<u64, u64>::builder().max_age(TTL);
            let builder = builder.hasher(FixedHasher::Spread);
            let map = builder.clock(ManualClock::default()).build().unwrap();
            (1..=2).for_each(|value| _ = map.insert(&1, value));
            map
        });
        let other = map.clone();
        let rival = spawn(move || {
            other.trim_to_len(&1, 1);
            other.insert(&1, 3);
        });
        // It may follow only the 2.
        _ = map.insert_if(&1, 9, |view| {
            view.newest().is_some_and(|(_, last)| *last == 2)
        });
        rival.join();
        let values: Vec<_> = unexplored(|| map.read(&1).iter().map(|(_, value)| *value).collect());
        assert_eq!(values.last(), Some(&3));
    });
}
