//! Many threads at once.

#[path = "../common/contract/accounts.rs"]
mod accounts;

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::Duration;

use transom::{Cause, Clock, Delivery, ManualClock, Rejected, RollupMap, RollupMapView, Summary};

use crate::common::{
    DELIVERIES, Fingerprint, Hashing, Ledger, Tracked, Tracker, Yielding, on_threads, secs, sized,
};
use crate::tested::Entries;
use crate::{DAY, HOUR, Sums, month};

const MAX_KEYS: usize = 6;
const KEYS: u64 = 16;

/// The ids in the last tier, which has all those of the first, and each once.
fn ids(view: &RollupMapView<Tracked, Entries<Tracked>>) -> Vec<u64> {
    let [fine, all] = [2, 4].map(|age| {
        let entries = view.summarize_within(secs(age)).0;
        let mut ids: Vec<_> = entries.iter().map(Tracked::get).collect();
        ids.sort_unstable();
        assert!(ids.is_sorted_by(|a, b| a < b));
        ids
    });
    assert!(fine.iter().all(|id| all.binary_search(id).is_ok()));
    all
}

/// Has `run` make random calls on a small map, and accounts for each value.
fn account(
    (delivery, hashing): (Delivery, Hashing),
    (clock, store_clock): (&ManualClock, impl Clock),
    run: impl FnOnce(&(dyn Fn() + Sync)),
) {
    let (ledger, tracker) = (Ledger::new(), Tracker::new());
    let book = ledger.clone();
    let map = RollupMap::<u64, Tracked, Entries<Tracked>>::builder(secs(2), secs(1))
        .and(secs(4), secs(2))
        .max_keys(MAX_KEYS)
        .delivery(delivery)
        .hasher(hashing)
        .clock(store_clock)
        .on_remove(move |it| (it.value().0.iter()).for_each(|id| book.leave(id.get(), it.cause())))
        .build()
        .unwrap();
    run(&|| {
        let (key, id) = (fastrand::u64(..KEYS) >> fastrand::u8(..6), ledger.next_id());
        let late = clock.now() - secs(fastrand::u64(..7));
        let record = |outcome: Result<(), Rejected<Tracked>>| match outcome {
            Ok(()) => ledger.accept(id),
            Err(refused) => assert_eq!(refused.into_inner().get(), id),
        };
        match fastrand::u8(..100) {
            0..3 => map.sweep(),
            3 => _ = (map.stats(), map.sweep_at_most(3)),
            4 if key == 3 => map.clear(),
            4..8 => clock.advance(secs(1)),
            8..10 => _ = ids(&map.read(&key)),
            10 => _ = map.remove(&key),
            11 => record(map.insert_at_if(&key, late, tracker.make(id), |it| ids(it).len() < 9)),
            12..45 => record(map.insert_at(&key, late, tracker.make(id))),
            _ => {
                ledger.accept(id);
                map.insert(&key, tracker.make(id));
            }
        }
    });
    map.sweep();
    ledger.assert_agrees(&map.stats());
    let mut held: Vec<_> = (0..KEYS).flat_map(|key| ids(&map.read(&key))).collect();
    held.sort_unstable();
    assert_eq!(held, ledger.resident());
    assert!(map.key_count() <= MAX_KEYS);

    clock.advance(secs(6));
    map.sweep();
    ledger.assert_all_left();
    assert_eq!(map.stats().panics, 0);
    drop(map);
    tracker.assert_all_dropped();
}

#[test]
fn each_window_is_emitted_once_and_whole_while_inserts_race_its_close() {
    let nanos = Duration::from_nanos;
    for delivery in DELIVERIES {
        let (clock, (tell, heard)) = (ManualClock::default(), mpsc::channel());
        let windows = RollupMap::<u64, u64, Fingerprint>::builder(nanos(1), nanos(4))
            .clock(Yielding(clock.clone()))
            .delivery(delivery)
            .on_remove(move |it| {
                assert_eq!(it.cause(), Cause::Expired);
                tell.send(((*it.key(), it.timestamp()), *it.value()))
                    .unwrap();
            })
            .build()
            .unwrap();
        let accepted = on_threads(4, |_| {
            let insert = |_| {
                // Each is stamped in the window that closes next, or that has just closed.
                let (key, value) = (fastrand::u64(..3), fastrand::u64(..));
                let time = clock.now() - nanos(fastrand::u64(..2));
                match fastrand::u8(..32) {
                    0..2 => clock.advance(nanos(1)),
                    2 => windows.sweep(),
                    _ => {}
                }
                let last = time + nanos(3 - time.as_nanos() % 4);
                let inserted = windows.insert_at(&key, time, value);
                inserted.ok().map(|()| (key, last, value))
            };
            Vec::from_iter((0..sized(200_000, 10_000)).filter_map(insert))
        });
        clock.advance(nanos(8));
        windows.sweep();

        let mut expected = BTreeMap::<_, Fingerprint>::new();
        for (key, last, value) in accepted.concat() {
            expected.entry((key, last)).or_default().add(last, &value);
        }
        let mut emitted: Vec<_> = heard.try_iter().collect();
        emitted.sort_unstable_by_key(|(window, _)| *window);
        assert!(emitted.into_iter().eq(expected));
        assert!(windows.stats().refused > 0 && windows.stats().panics == 0);
    }
}

#[test]
fn racing_conditions_each_see_every_earlier_insert() {
    let builder = month(&ManualClock::default()).clock(Yielding(ManualClock::default()));
    let sums: Sums = builder.build().unwrap();
    let seen = on_threads(4, |_| {
        let insert = |_| {
            let mut count = 0;
            let inserted = sums.insert_if(&0, 1, |view| {
                count = view.summarize_within(HOUR).count();
                assert_eq!(view.summarize_within(30 * DAY).count(), count);
                count < 6_000
            });
            inserted.ok().map(|()| count)
        };
        Vec::from_iter((0..2_000).filter_map(insert))
    });
    let mut seen = seen.concat();
    seen.sort_unstable();
    assert!(seen.into_iter().eq(0..6_000));
}
