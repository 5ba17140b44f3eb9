//! Closures that are slow, that block, or that call the map.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use transom::{Cause, Delivery, ManualClock, TtlMap, Update, WeakHandle, WindowMap};

use crate::api::map;
use crate::common::{Hook, Number, Opaque, SameHash, Stalling, Tracked, Tracker};
use crate::common::{alone, at, secs, sized};

/// Counts a closure's runs, and fails in place of hanging.
fn count(runs: &mut u64, most: u64) {
    *runs += 1;
    assert!(*runs <= most, "the closure ran {runs} times");
}

fn numbers<V: Number>() -> TtlMap<u64, V> {
    let builder = TtlMap::builder().expire_after_write(secs(60));
    builder.clock(ManualClock::default()).build().unwrap()
}

#[test]
fn an_update_with_no_rival_runs_its_closure_once() {
    fn check<V: Number>() {
        let (map, calls, mut runs) = (numbers::<V>(), sized(100_000, 10_000), 0);
        for n in 0..calls {
            map.update(&(n % 10), |old| {
                count(&mut runs, calls);
                V::of(old.map_or(0, |&old| old.into()) + 1)
            });
        }
        assert_eq!(map.get(&3).map(V::into), Some(calls / 10));
    }
    check::<u64>();
    check::<Opaque>();
}

#[test]
fn a_closure_that_writes_other_keys_runs_once() {
    fn check<V: Number>() {
        // The last is enough to split the key's leaf, and merge it again.
        for others in [8, 100, 2_000] {
            let map = numbers::<V>();
            (0..20).for_each(|key| map.insert(key, V::of(key)));
            for key in [0, 19, 20] {
                let mut runs = 0;
                let written = map.update(&key, |old| {
                    count(&mut runs, 1);
                    (100..100 + others).for_each(|other| map.insert(other, V::of(0)));
                    (100..100 + others).for_each(|other| _ = map.remove(&other));
                    V::of(old.map_or(0, |&old| old.into()) + 1)
                });
                assert_eq!(
                    (written.into(), map.get(&key).map(V::into)),
                    (key % 20 + 1, Some(key % 20 + 1))
                );
            }
        }
    }
    check::<u64>();
    check::<Opaque>();
}

/// The clock stands still, so only the version tells the two values apart.
#[test]
fn a_closure_runs_again_if_its_own_key_has_changed() {
    let changes: [fn(&TtlMap<u64, u64>); 3] = [
        |map| map.insert(0, 10),
        |map| (map.remove(&0), map.insert(0, 10)).1,
        |map| (map.clear(), map.insert(0, 10)).1,
    ];
    for change in changes {
        for (before, after) in [(0, 0), (0, 50), (7, 0), (50, 50), (1_000, 1)] {
            let (map, mut seen) = (numbers::<u64>(), Vec::new());
            map.insert(0, 1);
            (0..before).for_each(|n| map.insert(1 + n, n));
            map.update(&0, |old| {
                if seen.is_empty() {
                    change(&map);
                    (0..after).for_each(|n| map.insert(1 + n, n));
                }
                seen.push(old.copied());
                old.unwrap() + 1
            });
            assert_eq!((seen, map.get(&0)), (vec![Some(1), Some(10)], Some(11)));
        }
    }
}

#[test]
fn a_slow_closure_runs_once_beside_a_thread_that_writes_other_keys() {
    let (map, mut runs) = (numbers::<u64>(), 0);
    (0..20).for_each(|key| map.insert(key, key));
    map.update(&0, |_| {
        count(&mut runs, 1);
        let others = || (0..1_000).for_each(|n| map.insert(1 + n % 19, n));
        thread::scope(|scope| _ = scope.spawn(others));
        7
    });
    assert_eq!(map.get(&0), Some(7));
}

#[test]
fn a_removal_clones_its_value_once_whatever_happens_to_other_keys() {
    type Map = TtlMap<u64, Slow>;

    /// Each of its first few clones lasts for 100 writes to other keys.
    struct Slow(Option<(WeakHandle<Map>, Tracker)>);

    impl Clone for Slow {
        fn clone(&self) -> Self {
            let (map, clones) = self.0.as_ref().unwrap();
            let map = map.upgrade().unwrap();
            if clones.make(clones.made()).get() < 5 {
                (0..100).for_each(|n| map.insert(1 + n % 9, Self(None)));
            }
            Self(None)
        }
    }

    let (map, clones): (Map, _) = (
        TtlMap::builder().max_len(100).build().unwrap(),
        Tracker::new(),
    );
    map.insert(0, Slow(Some((map.downgrade(), clones))));
    assert!(map.remove(&0).is_some());
    assert_eq!((clones.made(), map.contains_key(&0)), (1, false));
}

#[test]
fn a_write_whose_weight_varies_evicts_and_returns_beside_a_blocked_listener() {
    let (clock, meeting) = (ManualClock::default(), Arc::new(Barrier::new(2)));
    let (blocked, is_first, weighings) =
        (Arc::clone(&meeting), AtomicBool::new(true), Tracker::new());
    let map = TtlMap::<u64, u64>::builder()
        .expire_after_write(secs(100))
        .max_weight(10_000, move |_, &weight| {
            // The heavy value weighs 5,000 and 5,001 in turn.
            let turn = (weight == 5_000)
                .then(|| weighings.make(0))
                .map_or(0, |_| weighings.made());
            assert!(turn < 10, "weighed {turn} times");
            weight + turn % 2
        })
        .on_remove(move |_| {
            if is_first.swap(false, Relaxed) {
                (0..2).for_each(|_| _ = blocked.wait());
            }
        })
        .delivery(Delivery::OnSweep)
        .clock(clock.clone())
        .build()
        .unwrap();
    (0..200).for_each(|key| map.insert_with_ttl(key, 0, secs(1)));
    (200..300).for_each(|key| map.insert(key, 100));
    clock.advance(secs(1));
    let written = thread::scope(|scope| {
        scope.spawn(|| map.sweep());
        meeting.wait();
        let written = scope.spawn(|| map.update(&1_000, |_| 5_000)).join();
        meeting.wait();
        written
    });
    map.sweep();
    assert_eq!((written.ok(), map.get(&1_000)), (Some(5_000), Some(5_000)));
    assert!((50..=51).contains(&map.stats().gone_by(Cause::Evicted)));
}

#[test]
fn a_deadline_counts_from_when_the_closure_returns() {
    let millis = Duration::from_millis;
    let (map, clock) = map(|b| b.expire_after_write(millis(50)));
    // The second call's value expires under its closure, which then runs on an absent key.
    for expected_runs in [1, 2] {
        let mut runs = 0;
        map.update(&0, |_| {
            count(&mut runs, expected_runs);
            clock.advance(millis(60));
            1
        });
        assert_eq!(map.deadline(&0), Some(map.now() + millis(50)));
    }
}

#[test]
fn a_load_is_not_stored_if_its_key_is_removed_meanwhile() {
    let removals: [fn(&TtlMap<u64, u64>); 4] = [
        |map| _ = map.remove(&0),
        |map| map.clear(),
        |map| _ = map.compute(&0, |_| Update::Remove),
        // Another load is stored first.
        |map| _ = (map.get_or_insert_with(&0, || 2), map.remove(&0)),
    ];
    for remove in removals {
        let map = numbers::<u64>();
        let stale = map.get_or_insert_with(&0, || (remove(&map), 1).1);
        assert_eq!((stale, map.get(&0)), (1, None));
        assert_eq!(
            (map.get_or_insert_with(&0, || 3), map.get(&0)),
            (3, Some(3))
        );
    }
}

#[test]
fn a_load_that_begins_after_a_removal_is_stored_and_the_stale_one_yields_to_it() {
    let map = numbers::<u64>();
    let stale = map.get_or_insert_with(&0, || {
        map.remove(&0);
        assert_eq!(map.get_or_insert_with(&0, || 2), 2);
        1
    });
    assert_eq!((stale, map.get(&0)), (2, Some(2)));
}

#[test]
fn racing_loads_get_one_value_although_a_key_with_the_same_hash_is_removed() {
    let builder = TtlMap::<String, u64>::builder().max_len(9).hasher(SameHash);
    let map = builder.build().unwrap();
    let outer = map.get_or_insert_with("key", || {
        let inner = map.get_or_insert_with("key", || (map.remove("other"), 2).1);
        assert_eq!(inner, 2);
        1
    });
    assert_eq!((outer, map.get("key")), (2, Some(2)));
}

#[test]
fn a_load_that_panics_leaves_nothing_behind() {
    alone(|| {
        let (keys, builder) = (Tracker::new(), TtlMap::<Tracked, u64>::builder());
        let (map, key) = (builder.max_len(9).build().unwrap(), keys.make(0));
        let fail = || map.get_or_insert_with(&key, || std::panic::resume_unwind(Box::new(())));
        (0..5_000).for_each(|_| assert!(std::panic::catch_unwind(fail).is_err()));
        assert!(keys.live() < 500, "{} keys", keys.live());
        map.sweep();
        assert_eq!((keys.live(), map.get_or_insert_with(&key, || 1)), (1, 1));
    });
}

#[test]
fn an_overwrite_that_stalls_does_not_undo_the_reads_that_came_meanwhile() {
    // With a TTL of 15 s, the first read takes the deadline to its ceiling, and the others leave no trace.
    for first_ttl in [secs(1_000), secs(15)] {
        let clock = ManualClock::default();
        let builder = TtlMap::<u64, u64>::builder().expire_after_access(secs(10));
        let map = builder.clock(Stalling(clock.clone())).build().unwrap();
        map.insert_with_ttl(0, 1, first_ttl);
        clock.advance_to(at(1));
        let (reader, time) = (map.clone(), clock.clone());
        Stalling::during_next_reading(move || {
            for second in [5, 9, 13] {
                time.advance_to(at(second));
                assert_eq!(reader.get(&0), Some(1));
            }
        });
        map.insert(0, 2);
        assert_eq!((map.deadline(&0), map.peek(&0)), (Some(at(23)), Some(2)));
        clock.advance_to(at(23));
        map.sweep();
        assert_eq!((map.len(), map.stats().expired), (0, 1));
    }
}

#[test]
fn a_closure_that_blocks_holds_up_no_freeing() {
    type Call = fn(&mut dyn FnMut());

    fn holding<V: Send + Sync + 'static>(value: V) -> TtlMap<u64, V> {
        let map = TtlMap::builder().max_len(9).build().unwrap();
        map.insert(0, value);
        map
    }

    let calls: [Call; 5] = [
        |block| _ = holding(1).get_with(&0, |_| block()),
        |block| _ = holding(String::new()).get_with(&0, |_| block()),
        |block| _ = holding(1).update(&0, |_| (block(), 2).1),
        |block| _ = holding(1).compute(&0, |_| (block(), Update::Keep).1),
        |block| {
            let map = WindowMap::<u64, u64>::builder().max_len(9).build().unwrap();
            map.insert(&0, 1);
            _ = map.insert_if(&0, 2, |_| (block(), true).1);
        },
    ];
    alone(|| {
        for call in calls {
            let (values, builder) = (Tracker::new(), TtlMap::<u64, Tracked>::builder());
            let other = builder.max_weight(100, |_, _| 1).build().unwrap();
            let write = || (0..5_000).for_each(|n| other.insert(n, values.make(n)));
            call(&mut || {
                thread::scope(|scope| _ = scope.spawn(write));
                assert!(values.live() <= 130, "{} values are alive", values.live());
            });
            assert_eq!(values.made(), 5_000);
        }
    });
}

#[test]
fn a_lent_value_outlives_its_removal_and_is_then_left_to_a_sweep() {
    alone(|| {
        let (values, builder) = (Tracker::new(), TtlMap::<u64, Tracked>::builder());
        let map = builder
            .max_len(9)
            .delivery(Delivery::OnSweep)
            .build()
            .unwrap();
        map.insert(0, values.make(7));
        let read = map.get_with(&0, |value| {
            map.clear();
            map.sweep();
            value.get()
        });
        assert_eq!((read, values.live()), (Some(7), 1));
        map.sweep();
        assert_eq!(values.live(), 0);
        values.assert_all_dropped();
    });
}

#[test]
fn a_result_does_not_leak_if_what_the_call_did_not_use_panics_as_it_is_dropped() {
    type Map = TtlMap<Tracked, Tracked>;
    let calls: [fn(&Map, Tracker); 2] = [
        |map, all| _ = map.try_insert(all.make(0), all.make(2)),
        |map, all| {
            let key = all.make(1);
            map.get_or_insert_with(&key, || {
                (map.insert(all.make(1), all.make(1)), all.make(2)).1
            });
        },
    ];
    for (call, drops) in calls
        .into_iter()
        .flat_map(|call| (0..4).map(move |drops| (call, drops)))
    {
        let (all, map): (_, Map) = (
            Tracker::new(),
            TtlMap::builder().max_len(9).build().unwrap(),
        );
        map.insert(all.make(0), all.make(1));
        all.panic_after(Hook::Drop, drops);
        _ = std::panic::catch_unwind(|| call(&map, all));
        all.calm();
        drop(map);
        all.assert_all_dropped();
    }
}
