//! What overwrites and look-ups cost.

use transom::TtlMap;

use crate::api::map;
use crate::common::{Meter, Tracker, alone, heap, secs};

#[test]
fn moving_deadlines_pile_up_no_timers() {
    alone(|| {
        let patterns: [fn(u64) -> u64; 3] =
            [|n| n, |n| (1 << 20) - n, |_| fastrand::u64(..1 << 28)];
        for extra in patterns {
            let meter = Meter::new();
            meter.watch(|| {
                let (map, _) = map(|b| b.max_len(100));
                for n in 0..40_000 {
                    map.insert_with_ttl(n % 100, n, secs((1 << 25) + extra(n)));
                }
            });
            assert!(meter.peak() < 250_000, "{} bytes", meter.peak());
        }
    });
}

#[test]
fn endless_eviction_keeps_memory_flat() {
    alone(|| {
        let meter = Meter::new();
        meter.watch(|| {
            let (map, _) = map(|b| b.max_len(100).expire_after_write(secs(1 << 30)));
            (0..40_000).for_each(|key| map.insert(key, key));
        });
        assert!(meter.peak() < 150_000, "{} bytes", meter.peak());
    });
}

#[test]
fn a_known_key_is_never_copied() {
    alone(|| {
        let map = TtlMap::<String, u64>::builder()
            .expire_after_access(secs(600))
            .build()
            .unwrap();
        map.insert("known".to_owned(), 1);
        let reads =
            || (0..100).for_each(|_| _ = (map.get("known"), map.get_or_insert_with("known", || 2)));
        assert_eq!(heap::allocations_in(reads), 0);

        let (tracker, map) = (
            Tracker::new(),
            TtlMap::builder().max_len(9).build().unwrap(),
        );
        let key = tracker.make(1);
        map.insert(key.clone(), 0);
        (0..100).for_each(|_| _ = map.update(&key, |old| old.unwrap() + 1));
        assert_eq!((tracker.made(), map.get(&key)), (2, Some(100)));
    });
}
