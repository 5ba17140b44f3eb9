//! Many threads at once.

#[path = "../common/contract/accounts.rs"]
mod accounts;

use transom::{Clock, Delivery, ManualClock, WindowMap, WindowMapView};

use crate::common::{Hashing, Ledger, Tracked, Tracker, Yielding, on_threads, secs};

const MAX_KEYS: usize = 6;
const MAX_LEN: usize = 8;
const KEYS: u64 = 16;

fn ids(view: &WindowMapView<Tracked>) -> Vec<u64> {
    assert!(view.len() <= MAX_LEN && view.iter().is_sorted_by_key(|entry| entry.0));
    assert!(
        view.iter()
            .all(|(timestamp, _)| view.now() < timestamp + secs(4))
    );
    let mut ids: Vec<_> = view.iter().map(|(_, value)| value.get()).collect();
    ids.sort_unstable();
    assert!(ids.is_sorted_by(|a, b| a < b));
    ids
}

/// Has `run` make random calls on a small map, and accounts for each value.
fn account(
    (delivery, hashing): (Delivery, Hashing),
    (clock, store_clock): (&ManualClock, impl Clock),
    run: impl FnOnce(&(dyn Fn() + Sync)),
) {
    let (ledger, tracker) = (Ledger::new(), Tracker::new());
    let book = ledger.clone();
    let map = WindowMap::<u64, Tracked>::builder()
        .max_age(secs(4))
        .max_idle(secs(3))
        .max_len(MAX_LEN)
        .max_keys(MAX_KEYS)
        .delivery(delivery)
        .hasher(hashing)
        .clock(store_clock)
        .on_remove(move |notice| book.leave(notice.value().get(), notice.cause()))
        .build()
        .unwrap();
    run(&|| {
        let (key, id) = (fastrand::u64(..KEYS) >> fastrand::u8(..6), ledger.next_id());
        let late = clock.now() - secs(fastrand::u64(..5));
        match fastrand::u8(..100) {
            0..3 => map.sweep(),
            3 => _ = (map.stats(), map.sweep_at_most(3)),
            4 if key == 3 => map.clear(),
            4..8 => clock.advance(secs(1)),
            8..20 => _ = ids(&map.read(&key)),
            20 => _ = map.remove(&key),
            21 | 22 => map.trim_before(&key, late),
            23 | 24 => map.trim_to_len(&key, 3),
            25..45 => match map.insert_at_and_read(&key, late, tracker.make(id)) {
                Ok(view) => _ = (ids(&view), ledger.accept(id)),
                Err(refused) => assert_eq!(refused.into_inner().get(), id),
            },
            _ => {
                ledger.accept(id);
                assert!((1..=MAX_LEN).contains(&map.insert(&key, tracker.make(id))));
            }
        }
    });
    map.sweep();
    ledger.assert_agrees(&map.stats());
    let mut held: Vec<_> = (0..KEYS).flat_map(|key| ids(&map.read(&key))).collect();
    held.sort_unstable();
    assert_eq!(held, ledger.resident());
    assert!(map.key_count() <= MAX_KEYS);

    clock.advance(secs(3));
    map.sweep();
    ledger.assert_all_left();
    (0..KEYS).for_each(|key| _ = map.insert(&key, tracker.make(0)));
    assert_eq!(map.key_count(), MAX_KEYS);
    drop(map);
    tracker.assert_all_dropped();
}

#[test]
fn each_insert_sees_itself_and_every_earlier_one() {
    let builder = WindowMap::<u64, u64>::builder().max_age(secs(1));
    let map = builder
        .clock(Yielding(ManualClock::default()))
        .build()
        .unwrap();
    let counts = on_threads(4, |thread| {
        let insert = |n: u64| {
            let view = map.insert_and_read(&0, n * 4 + thread);
            assert_eq!(view.newest().map(|(_, &value)| value), Some(n * 4 + thread));
            view.len()
        };
        (0..5_000).map(insert).collect::<Vec<_>>()
    });
    let mut counts = counts.concat();
    counts.sort_unstable();
    assert!(counts.into_iter().eq(1..=20_000));
}

#[test]
fn iteration_finds_each_lasting_key_once_while_others_come_and_go() {
    const LASTING: u64 = 500;
    let map = WindowMap::<u64, u64>::builder().max_len(3).build().unwrap();
    (0..LASTING).for_each(|key| _ = map.insert(&key, key));
    on_threads(2, |thread| {
        for _ in 0..20 {
            if thread == 0 {
                (0..4_000).for_each(|key| _ = map.insert(&key, key));
                (LASTING..4_000).for_each(|key| assert!(map.remove(&key)));
                continue;
            }
            let check = |(key, view): (u64, WindowMapView<u64>)| {
                assert!(!view.is_empty() && view.iter().all(|(_, &value)| value == key));
                key
            };
            let mut keys: Vec<_> = map.iter().map(check).collect();
            keys.sort_unstable();
            assert!(keys.is_sorted_by(|a, b| a < b));
            assert!(keys.into_iter().take(LASTING as usize).eq(0..LASTING));
        }
    });
}
