//! What the fuzz target and its seeded version do with an input.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use transom::{
    Checkpoint, Dedup, Histogram, ManualClock, RateLimiter, Rollup, RollupMap, SnapshotError,
    Timestamp, Totals, TtlMap, TtlQueue, Window, WindowMap, WindowSet,
};

/// Restores `bytes` as the kind of store that they name, under tight or loose bounds. A store that
/// comes of it must work, restore from its own snapshot, and account for every entry as it empties.
/// So must one that `bytes` are merged into: a new one, and the one that they restored.
pub fn restore_and_use(bytes: &[u8], tight: bool) -> Result<(), SnapshotError> {
    let (age, len) = if tight {
        (Duration::from_secs(5), 2)
    } else {
        (Duration::from_secs(500), 99)
    };
    let clock = ManualClock::default();
    let key = || "a".to_owned();

    macro_rules! attempt {
        ($builder:expr, $($merge:ident,)? |$store:ident| $calls:expr) => {
            match $builder.clock(clock.clone()).restore(bytes) {
                Err(SnapshotError::WrongKind { .. }) => {}
                Err(error) => {
                    $(
                        let store = $builder.clock(ManualClock::new(Timestamp::MAX)).build().unwrap();
                        if store.$merge(bytes).is_err() {
                            assert_eq!(store.stats().accepted, 0);
                        }
                    )?
                    return Err(error);
                }
                Ok($store) => {
                    let _ = $calls;
                    let mut again = Vec::new();
                    $store.save(&mut again).expect("it can be saved");
                    $builder
                        .clock(clock.clone())
                        .restore(&again[..])
                        .expect("and restored");
                    clock.advance_to($store.now());
                    let stores = [$builder.clock(clock.clone()).build().unwrap(), $store];
                    $(
                        // A restore does not notice an equal key that has nothing left.
                        if let Err(error) = stores[0].$merge(bytes) {
                            assert!(error.to_string().ends_with("two keys that are equal"), "{error}");
                        }
                        // A rollup refuses if its count would overflow.
                        let _ = stores[1].$merge(bytes);
                    )?
                    for time in [clock.now(), clock.now() + age, Timestamp::MAX] {
                        clock.advance_to(time);
                        stores.iter().for_each(|store| store.sweep());
                    }
                    for stats in stores.map(|store| store.stats()) {
                        assert_eq!(
                            (stats.accepted, stats.panics),
                            (stats.resident + stats.gone(), 0)
                        );
                    }
                    return Ok(());
                }
            }
        };
    }

    attempt!(
        Window::<u64>::builder()
            .max_age(age)
            .max_len(len)
            .on_remove(|_| {}),
        merge,
        |window| {
            window.insert(1);
            let view = window.read();
            assert!(view.len() <= len && view.iter().count() == view.len());
            assert!(view.iter().is_sorted_by_key(|(timestamp, _)| timestamp));
        }
    );
    attempt!(
        WindowMap::<String, u64>::builder()
            .max_age(age)
            .max_len(len)
            .max_keys(len)
            .on_remove(|_| {}),
        merge,
        |map| {
            assert!(map.insert("a", 1) <= len && map.key_count() <= len);
            assert!(
                map.read("b")
                    .iter()
                    .is_sorted_by_key(|(timestamp, _)| timestamp)
            );
        }
    );
    attempt!(
        RateLimiter::<String>::builder(10, age).max_keys(len),
        merge,
        |limiter| {
            assert!(
                limiter.check_n("a", 3).remaining() <= 10 && limiter.peek("b").remaining() <= 10
            );
        }
    );
    attempt!(
        TtlMap::<String, u64>::builder()
            .expire_after_access(age)
            .max_len(len)
            .on_remove(|_| {}),
        merge,
        |map| {
            map.update("b", |old| old.map_or(0, |old| old / 2));
            map.insert(key(), 1);
            assert!(map.iter().count() <= len);
        }
    );
    attempt!(Dedup::<String>::builder(age).max_len(len), merge, |dedup| {
        let first = dedup.insert_at(&key(), dedup.now());
        assert!(first.is_err() || dedup.insert("a") == Ok(false));
    });
    attempt!(
        TtlQueue::<u64>::builder(age)
            .max_len(len)
            .revalidate(age, |_, _| {}),
        |queue| {
            assert!(queue.len() <= len);
            (queue.pop(), queue.push(1).map(|ticket| queue.renew(ticket)))
        }
    );
    attempt!(
        WindowSet::<u64>::builder()
            .max_age(age)
            .max_len(len)
            .on_remove(|_| {}),
        merge,
        |set| {
            set.insert(3);
            let view = set.read();
            assert!(view.len() <= len && view.iter().is_sorted_by_key(|(timestamp, _)| timestamp));
        }
    );
    attempt!(
        Rollup::<u64, (Histogram<u64>, Totals<u64>)>::builder(age, age / 5),
        merge,
        |rollup| {
            rollup.insert(1);
            assert!(rollup.slots(..).is_sorted_by_key(|(start, _)| start));
            let (histogram, totals) = rollup.summarize(..);
            (histogram.quantile(0.5), totals.mean())
        }
    );
    attempt!(
        RollupMap::<u64, u64, Totals<u64>>::builder(age / 5, age / 50)
            .and(age, age / 5)
            .max_keys(len)
            .on_remove(|_| {}),
        merge,
        |map| {
            (0..3).for_each(|_| map.insert(&1, 1));
            assert!(map.key_count() <= len);
            for (_, view) in &map {
                assert!(view.slots(..).is_sorted_by_key(|(start, _)| start));
                view.summarize_within(age / 5);
            }
        }
    );
    Err(SnapshotError::NotASnapshot)
}

/// Opens a checkpoint with the fixture's names. Once it has opened, each of its parts must read to the end.
pub fn open_and_use(path: &Path) -> Result<(), SnapshotError> {
    let checkpoint = Checkpoint::open(path)?;
    for name in ["ids", "offsets", "", "note"] {
        let mut bytes = Vec::new();
        if let Ok(mut part) = checkpoint.part(name) {
            part.read_to_end(&mut bytes).expect("it has been checked");
        }
        let _ = restore_and_use(&bytes, false);
        let _ = checkpoint.value::<Vec<(String, u64)>>(name);
    }
    Ok(())
}
