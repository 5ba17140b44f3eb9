//! Many threads at once.

#[path = "../common/contract/accounts.rs"]
mod accounts;

use std::collections::HashSet;

use transom::{Cause, Clock, Delivery, ManualClock, TtlMap, Update};

use crate::common::{Hashing, Ledger, Tracked, Tracker, Yielding, on_threads, secs};

const MAX_LEN: usize = 24;

/// Marks a loaded value. Its caller cannot tell whether it was stored, since a removal may have cancelled it.
const LOADED: u64 = 1 << 63;

/// The id of a value that the map reports or holds. A loaded one is only now known to have been accepted.
fn id_of(ledger: &Ledger, value: &Tracked) -> u64 {
    let id = value.get() & !LOADED;
    if value.get() != id && !ledger.has_accepted(id) {
        ledger.accept(id);
    }
    id
}

/// Has `run` make random calls on a small map, and accounts for each value.
fn account(
    (delivery, hashing): (Delivery, Hashing),
    (clock, store_clock): (&ManualClock, impl Clock),
    run: impl FnOnce(&(dyn Fn() + Sync)),
) {
    let (ledger, tracker, taken) = (Ledger::new(), Tracker::new(), Ledger::new());
    let book = ledger.clone();
    let map = TtlMap::<u64, Tracked>::builder()
        .expire_after_access(secs(3))
        .max_lifetime(secs(9))
        .max_len(MAX_LEN)
        .delivery(delivery)
        .hasher(hashing)
        .clock(store_clock)
        .on_remove(move |notice| book.leave(id_of(&book, notice.value()), notice.cause()))
        .build()
        .unwrap();
    let accepted = || {
        let id = ledger.next_id();
        ledger.accept(id);
        tracker.make(id)
    };
    run(&|| {
        let key = fastrand::u64(..40) >> fastrand::u8(..4);
        match fastrand::u8(..100) {
            0 => map.sweep(),
            1 => _ = (map.stats(), map.sweep_at_most(3)),
            2 if key == 0 => map.clear(),
            2 => {
                let mut keys = HashSet::new();
                assert!(map.iter().all(|(key, _)| keys.insert(key)));
            }
            3 | 4 => clock.advance(secs(1)),
            5..30 => _ = map.get(&key).map(|value| value.get()),
            30..40 => map
                .remove(&key)
                .into_iter()
                .for_each(|value| taken.accept(value.get() & !LOADED)),
            40..50 => _ = map.get_or_insert_with(&key, || tracker.make(ledger.next_id() | LOADED)),
            50..60 => {
                let value = accepted();
                map.compute(&key, |_| Update::SetKeepingDeadline(value.clone()));
            }
            60..75 => map.insert_with_ttl(key, accepted(), secs(fastrand::u64(..4))),
            _ => map.insert(key, accepted()),
        }
    });
    map.sweep();
    let mut held: Vec<_> = map
        .iter()
        .map(|(_, value)| id_of(&ledger, &value))
        .collect();
    ledger.assert_agrees(&map.stats());
    held.sort_unstable();
    assert_eq!((&held, map.len()), (&ledger.resident(), held.len()));
    assert!(held.len() <= MAX_LEN);
    taken.assert_sound();
    assert!(
        taken
            .resident()
            .iter()
            .all(|&id| ledger.cause(id) == Some(Cause::Removed))
    );

    clock.advance(secs(3));
    map.sweep();
    ledger.assert_all_left();
    (0..100).for_each(|key| map.insert(key, accepted()));
    assert_eq!(map.len(), MAX_LEN);
    drop(map);
    tracker.assert_all_dropped();
}

#[test]
fn no_update_is_lost_and_racing_makers_all_get_one_value() {
    let builder = TtlMap::<u64, u64>::builder().expire_after_access(secs(10));
    let map = builder
        .clock(Yielding(ManualClock::default()))
        .build()
        .unwrap();
    let got = on_threads(4, |thread| {
        let step = |key| {
            map.update(&0, |count| count.map_or(1, |count| count + 1));
            map.get_or_insert_with(&key, || thread)
        };
        (1..=5_000).map(step).collect::<Vec<_>>()
    });
    assert_eq!(map.get(&0), Some(20_000));
    assert!(got.iter().all(|values| *values == got[0]));
}

#[test]
fn the_capacity_is_never_exceeded() {
    let map = TtlMap::<u64, u64>::builder().max_len(16).build().unwrap();
    on_threads(4, |thread| {
        for n in 0..3_000 {
            map.insert(n * 4 + thread, n);
            // No key is written twice, so those found twice over were all held at one moment.
            let seen: Vec<_> = map.iter().collect();
            assert!(seen.iter().filter(|(key, _)| map.contains_key(key)).count() <= 16);
        }
    });
    assert_eq!((map.len(), map.stats().evicted), (16, 12_000 - 16));
}

#[test]
fn iteration_finds_each_lasting_key_once_while_the_index_changes() {
    let map = TtlMap::<u64, u64>::builder()
        .max_len(1 << 20)
        .build()
        .unwrap();
    (0..200).for_each(|key| map.insert(key, key));
    on_threads(2, |thread| {
        for _ in 0..6 {
            if thread == 0 {
                (200..3_000).for_each(|key| map.insert(key, key));
                (200..3_000).for_each(|key| _ = map.remove(&key));
                continue;
            }
            for _ in 0..20 {
                let mut keys = HashSet::new();
                assert!(map.iter().all(|(key, _)| keys.insert(key)));
                assert!((0..200).all(|key| keys.contains(&key)));
            }
        }
    });
}
