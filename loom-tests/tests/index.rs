//! The hash index, through `Dedup`. Under loom a leaf starts with two slots, and a third key splits it.
#![cfg(crossbeam_loom)]

use std::sync::Arc;
use std::time::Duration;

use loom::sync::atomic::{AtomicBool, Ordering};
use transom::{Dedup, ManualClock, Timestamp, TtlMap};
use transom_loom_tests::{FixedHasher, Payload, flush_epoch, model, spawn, unexplored};

type Ids = Dedup<Payload, FixedHasher>;

fn holding(hasher: FixedHasher, ids: &[u64]) -> Ids {
    unexplored(|| {
        let builder = Dedup::builder(Duration::from_secs(10));
        let dedup = builder
            .hasher(hasher)
            .clock(ManualClock::default())
            .build()
            .unwrap();
        ids.iter().for_each(|&id| assert!(insert(&dedup, id)));
        dedup
    })
}

fn insert(dedup: &Ids, id: u64) -> bool {
    dedup.insert(&Payload::new(id)).unwrap()
}

fn remove(dedup: &Ids, id: u64) -> bool {
    dedup.remove(&Payload::new(id))
}

fn contains(dedup: &Ids, id: u64) -> bool {
    dedup.contains(&Payload::new(id))
}

/// Checks that of the ids up to 9 it holds exactly `expected`, and drops it.
fn finish(dedup: Ids, expected: &[u64]) {
    unexplored(|| {
        let held: Vec<_> = (0..10).filter(|&id| contains(&dedup, id)).collect();
        assert_eq!(held, expected);
        assert_eq!(dedup.len(), expected.len());
        drop(dedup);
    });
}

#[test]
fn of_two_inserts_of_one_key_one_is_first() {
    for before in [&[][..], &[1, 2]] {
        model(move || {
            let dedup = holding(FixedHasher::Spread, before);
            let other = dedup.clone();
            let rival = spawn(move || insert(&other, 7));
            assert_ne!(insert(&dedup, 7), rival.join());
            finish(dedup, &[before, &[7]].concat());
        });
    }
}

#[test]
fn an_insert_survives_a_resize() {
    for hasher in [FixedHasher::Spread, FixedHasher::Same] {
        model(move || {
            let dedup = holding(hasher, &[1]);
            let other = dedup.clone();
            let grower = spawn(move || assert!(insert(&other, 2) && insert(&other, 3)));
            assert!(insert(&dedup, 4));
            grower.join();
            finish(dedup, &[1, 2, 3, 4]);
        });
    }
}

#[test]
fn a_look_up_never_misses_during_a_resize() {
    model(|| {
        let dedup = holding(FixedHasher::Spread, &[1, 2]);
        let other = dedup.clone();
        let grower = spawn(move || insert(&other, 3));
        assert!(contains(&dedup, 1) && contains(&dedup, 2));
        contains(&dedup, 3);
        grower.join();
        finish(dedup, &[1, 2, 3]);
    });
}

#[test]
fn a_resize_does_not_bring_a_removed_key_back() {
    model(|| {
        let dedup = holding(FixedHasher::Spread, &[1, 2]);
        let other = dedup.clone();
        let grower = spawn(move || insert(&other, 3) && !contains(&other, 4));
        assert!(remove(&dedup, 1));
        unexplored(|| dedup.sweep());
        assert!(grower.join());
        finish(dedup, &[2, 3]);
    });
}

#[test]
fn a_merge_loses_no_insert() {
    model(|| {
        let dedup = holding(FixedHasher::Spread, &[1, 2, 3]);
        unexplored(|| assert!(remove(&dedup, 1) && remove(&dedup, 2)));
        let other = dedup.clone();
        let shrinker = spawn(move || remove(&other, 3));
        assert!(insert(&dedup, 4) && contains(&dedup, 4));
        assert!(shrinker.join());
        finish(dedup, &[4]);
    });
}

#[test]
fn a_merge_gives_way_to_a_split() {
    model(|| {
        let dedup = holding(FixedHasher::Spread, &[1, 2, 3]);
        unexplored(|| assert!(remove(&dedup, 1) && remove(&dedup, 2)));
        let other = dedup.clone();
        let shrinker = spawn(move || remove(&other, 3));
        (4..10).for_each(|id| assert!(unexplored(|| insert(&dedup, id)) && contains(&dedup, id)));
        assert!(shrinker.join());
        finish(dedup, &[4, 5, 6, 7, 8, 9]);
    });
}

#[test]
fn a_removed_key_outlives_the_look_up_that_compares_it() {
    model(|| {
        let dedup = holding(FixedHasher::Same, &[1, 2]);
        let other = dedup.clone();
        let reader = spawn(move || contains(&other, 2));
        assert!(remove(&dedup, 1));
        unexplored(|| dedup.sweep());
        flush_epoch();
        unexplored(|| dedup.sweep());
        assert!(reader.join());
        finish(dedup, &[2]);
    });
}

#[test]
fn a_key_whose_timer_has_gone_outlives_the_look_up_that_compares_it() {
    model(|| {
        let clock = ManualClock::default();
        let dedup: Ids = unexplored(|| {
            let builder = Dedup::builder(Duration::from_secs(10)).hasher(FixedHasher::Same);
            builder.clock(clock.clone()).build().unwrap()
        });
        assert!(unexplored(|| insert(&dedup, 1)));
        clock.advance_to(Timestamp::from_secs(10));
        let other = dedup.clone();
        // The timer can let go between the remover's ending of the entry and its unlinking. The
        // index's reference is then all that keeps the key for the look-up.
        let reader = spawn(move || {
            other.sweep();
            contains(&other, 1)
        });
        assert!(!remove(&dedup, 1) && !reader.join());
        finish(dedup, &[]);
    });
}

#[test]
fn whoever_finds_a_key_gone_sees_what_its_remover_did_first() {
    model(|| {
        let dedup = holding(FixedHasher::Spread, &[1]);
        let (other, paid) = (dedup.clone(), Arc::new(AtomicBool::new(false)));
        let pay = Arc::clone(&paid);
        // Only a thread's outermost pin has a fence, which would hide a weak ordering.
        let pinned = crossbeam_epoch::pin();
        let remover = spawn(move || {
            let _pinned = crossbeam_epoch::pin();
            pay.store(true, Ordering::Relaxed);
            remove(&other, 1)
        });
        assert!(contains(&dedup, 1) || paid.load(Ordering::Relaxed));
        assert!(remover.join());
        drop(pinned);
        finish(dedup, &[]);
    });
}

#[test]
fn a_scan_finds_each_key_once_during_a_resize() {
    model(|| {
        let map = unexplored(|| {
            let builder = TtlMap::<u64, u64>::builder().max_lifetime(Duration::from_secs(10));
            let map = builder
                .hasher(FixedHasher::Spread)
                .clock(ManualClock::default())
                .build()
                .unwrap();
            (1..=3).for_each(|key| map.insert(key, key));
            map
        });
        let other = map.clone();
        let writer = spawn(move || {
            unexplored(|| (2..=3).for_each(|key| _ = other.remove(&key)));
            (4..=5).for_each(|key| other.insert(key, key));
        });
        let mut keys: Vec<_> = map.iter().map(|(key, _)| key).collect();
        keys.sort_unstable();
        assert!(
            keys.first() == Some(&1) && keys.is_sorted_by(|a, b| a < b),
            "{keys:?}"
        );
        writer.join();
        unexplored(|| drop(map));
    });
}
