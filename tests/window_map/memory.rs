//! What a key costs, small or large.

use transom::WindowMap;

use crate::api::map;
use crate::common::{Meter, Tracker, alone, at, secs};

#[test]
fn a_key_with_one_entry_takes_at_most_200_bytes() {
    alone(|| {
        let meter = Meter::new();
        meter.watch(|| {
            let (map, _) = map(|b| b.max_age(secs(60)).max_len(1_000));
            (0..30_000).for_each(|key| _ = map.insert(&key, key));
            assert!(
                meter.live() <= 200 * 30_000,
                "{} bytes a key",
                meter.live() / 30_000
            );
        });
    });
}

#[test]
fn a_large_key_clones_a_few_values_per_insert_and_never_its_key() {
    let (keys, values) = (Tracker::new(), Tracker::new());
    let (map, key) = (
        WindowMap::builder().max_len(100_000).build().unwrap(),
        keys.make(0),
    );
    let map: WindowMap<crate::common::Tracked, _> = map;
    // It grows, and then slides.
    for inserts in [100_000, 200_000] {
        (0..100_000).for_each(|n| _ = map.insert(&key, values.make(n)));
        let clones = values.made() - inserts;
        assert!(clones <= 3 * inserts, "{clones} clones");
    }
    assert_eq!((map.read(&key).len(), keys.made()), (100_000, 2));
    drop(map);
    values.assert_all_dropped();
}

#[test]
fn a_key_gives_its_burst_back_while_it_lives_on() {
    alone(|| {
        let meter = Meter::new();
        meter.watch(|| {
            let (map, clock) = map(|b| b.max_age(secs(60)));
            (0..50_000).for_each(|n| _ = map.insert(&0, n));
            map.insert_at(&0, at(30), 0).unwrap();
            clock.advance(secs(60));
            map.sweep();
            assert!(meter.live() < 30_000, "{} bytes", meter.live());
            assert_eq!(map.read(&0).len(), 1);
        });
    });
}

#[test]
fn inserts_alone_give_a_burst_back_a_quarter_of_a_span_after_it_expires() {
    alone(|| {
        // The key of the burst trickles on, or goes quiet.
        for trickling in [0, 1] {
            let meter = Meter::new();
            meter.watch(|| {
                let (map, clock) = map(|b| b.max_age(secs(60)));
                (0..20_000).for_each(|n| _ = map.insert(&0, n));
                for second in 1..=75 {
                    clock.advance_to(at(second));
                    map.insert(&trickling, 0);
                }
                for n in 0..2_000 {
                    map.insert(&trickling, n);
                    map.trim_to_len(&trickling, 60);
                }
                assert_eq!((map.key_count(), map.stats().resident), (1, 60));
                assert!(meter.live() < 100_000, "{} bytes", meter.live());
            });
        }
    });
}

#[test]
fn late_entries_pile_up_no_timers() {
    alone(|| {
        let meter = Meter::new();
        meter.watch(|| {
            let (map, _) = map(|b| b.max_age(secs(1 << 30)));
            (0..50).for_each(|key| _ = map.insert_at(&key, at(1 << 20), 0));
            for n in 0..30_000 {
                map.insert_at(&(n % 50), at(n), n).unwrap();
                map.trim_to_len(&(n % 50), 1);
            }
        });
        assert!(meter.peak() < 250_000, "{} bytes", meter.peak());
    });
}
