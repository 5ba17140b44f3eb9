//! `max_weight`.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

use transom::{Cause, ManualClock, Rejection, TtlMap};

use crate::api::map;
use crate::common::{Meter, alone, for_each_seed, on_threads, secs};

fn total(map: &TtlMap<u64, u64>) -> u64 {
    map.iter().map(|(_, weight)| weight).sum()
}

#[test]
fn it_alone_is_a_bound_and_zero_is_an_error() {
    let builder = |most| TtlMap::<u64, u64>::builder().max_weight(most, |_, weight| *weight);
    assert_eq!(builder(0).build().unwrap_err().setting(), "max_weight");
    let map = builder(u64::MAX).build().unwrap();
    for key in 0..100 {
        map.insert(key, u64::MAX / 3);
    }
    assert!((2..=3).contains(&map.len()));
    map.insert(0, u64::MAX);
    assert_eq!(Vec::from_iter(&map), [(0, u64::MAX)]);
}

#[test]
fn an_entry_over_the_whole_budget_replaces_its_keys_value_and_evicts_nothing_else() {
    let (tell, heard) = mpsc::channel();
    let (map, _) = map(|b| {
        b.max_weight(10, |_, weight| *weight)
            .on_remove(move |notice| {
                tell.send((*notice.key(), *notice.value(), notice.cause()))
                    .unwrap()
            })
    });
    [(1, 4), (2, 6), (1, 11), (3, 12)]
        .into_iter()
        .for_each(|(key, weight)| map.insert(key, weight));
    let expected = [
        (1, 4, Cause::Replaced),
        (1, 11, Cause::Evicted),
        (3, 12, Cause::Evicted),
    ];
    assert_eq!(Vec::from_iter(heard.try_iter()), expected);
    for weight in [5, 11] {
        let full = map.try_insert(4, weight).unwrap_err();
        assert_eq!(
            (full.reason(), full.into_inner()),
            (Rejection::Full, weight)
        );
    }
    assert_eq!((map.try_insert(4, 4), total(&map)), (Ok(None), 10));
}

#[test]
fn it_evicts_only_what_it_must_and_never_the_key_that_is_written() {
    for_each_seed(60, |rng| {
        let (most, max_len, keys) = (rng.u64(1..3_000), rng.usize(1..700), rng.u64(2..900));
        let (tell, evicted) = mpsc::channel();
        let (map, clock) = map(|b| {
            b.max_weight(most, |_, weight| *weight)
                .max_len(max_len)
                .expire_after_write(secs(30))
                .on_remove(move |notice| {
                    if notice.cause() == Cause::Evicted {
                        tell.send(*notice.key()).unwrap();
                    }
                })
        });
        let (mut live, mut now) = (HashMap::<u64, (u64, u64)>::new(), 0);
        let fits = |live: &HashMap<_, (u64, u64)>| {
            live.len() <= max_len && live.values().map(|entry| entry.0).sum::<u64>() <= most
        };
        for _ in 0..1_500 {
            let (key, weight) = (rng.u64(..keys), rng.u64(..=most) >> rng.u8(..12));
            match rng.u8(..100) {
                0 => {
                    let step = rng.u64(..10);
                    clock.advance(secs(step));
                    now += step;
                    live.retain(|_, entry| entry.1 > now);
                }
                1..10 => assert_eq!(map.remove(&key), live.remove(&key).map(|entry| entry.0)),
                10..30 if !live.contains_key(&key) => {
                    live.insert(key, (weight, now + 30));
                    assert_eq!(map.try_insert(key, weight).is_ok(), fits(&live));
                    if !fits(&live) {
                        live.remove(&key);
                    }
                }
                _ => {
                    map.insert(key, weight);
                    live.insert(key, (weight, now + 30));
                    for victim in evicted.try_iter() {
                        assert!(!fits(&live) && victim != key);
                        live.remove(&victim).unwrap();
                    }
                }
            }
            assert!(fits(&live) && evicted.try_recv().is_err());
        }
        assert_eq!(
            HashMap::<_, _>::from_iter(&map),
            live.iter().map(|(key, entry)| (*key, entry.0)).collect()
        );
    });
}

#[test]
fn racing_threads_keep_to_it_and_lose_none_of_it() {
    let (map, clock) = map(|b| {
        b.max_weight(5_000, |_, weight| *weight)
            .expire_after_write(secs(9))
    });
    on_threads(4, |_| {
        for _ in 0..20_000 {
            let (key, weight) = (
                fastrand::u64(..700),
                fastrand::u64(..6_000) >> fastrand::u8(..12),
            );
            match fastrand::u16(..400) {
                0 => clock.advance(secs(1)),
                1..40 => _ = map.remove(&key),
                40..80 => _ = map.try_insert(key, weight),
                _ => map.insert(key, weight),
            }
        }
    });
    let room = 5_000_u64.checked_sub(total(&map)).unwrap();
    assert!(map.try_insert(1_000, room + 1).is_err());
    assert_eq!(map.try_insert(1_000, room), Ok(None));
    map.sweep();
    assert_eq!(map.stats().resident as usize, map.iter().count());
}

#[test]
fn what_is_held_and_what_awaits_freeing_stay_within_twice_the_budget() {
    const BUDGET: usize = 4 << 20;
    alone(|| {
        for (size, keys) in [
            (BUDGET / 2, 1),
            (BUDGET / 3, 9),
            (BUDGET / 64, 32),
            (BUDGET / 64, 999),
            (4_096, 9_999),
        ] {
            let meter = Meter::new();
            meter.watch(|| {
                let builder = TtlMap::<u64, Vec<u8>>::builder().clock(ManualClock::default());
                let map = builder
                    .max_weight(BUDGET as u64, |_, page| page.len() as u64)
                    .build()
                    .unwrap();
                (0..20 * BUDGET / size).for_each(|n| map.insert(n as u64 % keys, vec![0; size]));
            });
            assert!(
                meter.peak() <= 2 * BUDGET,
                "{} bytes with values of {size}",
                meter.peak()
            );
        }
    });
}

#[cfg(feature = "serde")]
#[test]
fn a_restore_under_a_smaller_budget_evicts_down_to_it() {
    let (saved, _) = map(|b| b.max_len(1_000));
    (0..600).for_each(|key| saved.insert(key, if key == 0 { 500 } else { 2 }));
    let mut bytes = Vec::new();
    saved.save(&mut bytes).unwrap();
    let builder = TtlMap::<u64, u64>::builder().max_weight(101, |_, weight| *weight);
    let restored = builder
        .clock(ManualClock::default())
        .restore(&bytes[..])
        .unwrap();
    assert_eq!(
        (total(&restored), restored.try_insert(0, 1)),
        (100, Ok(None))
    );
    assert!(restored.try_insert(1_000, 1).is_err());
}

#[cfg(feature = "serde")]
#[test]
fn a_restore_evicts_down_to_a_budget_although_the_weights_overflow_their_sum() {
    const WEIGHT: u64 = 1 << 61;
    for entries in 1..=20 {
        let (saved, _) = map(|b| b.max_len(1_000));
        (0..entries).for_each(|key| saved.insert(key, WEIGHT));
        let mut bytes = Vec::new();
        saved.save(&mut bytes).unwrap();
        let builder = TtlMap::<u64, u64>::builder().max_weight(WEIGHT, |_, weight| *weight);
        let builder = builder.clock(ManualClock::default());
        let restored = builder.restore(&bytes[..]).unwrap();
        restored.sweep();
        assert_eq!((restored.len(), restored.stats().evicted), (1, entries - 1));
    }
}

#[test]
fn a_try_insert_that_cannot_fit_takes_no_room_from_others() {
    let (map, _) = map(|b| b.max_weight(1_000, |_, weight| *weight));
    (0..500).for_each(|key| map.insert(key, 1));
    let is_done = AtomicBool::new(false);
    let refused = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                assert!(map.try_insert(9_999, 1_000).is_err());
            }
        });
        let refused = (0..20_000).filter(|_| {
            map.insert(777, 1);
            map.remove(&777);
            let is_refused = map.try_insert(777, 1).is_err();
            map.remove(&777);
            is_refused
        });
        let refused = refused.count();
        is_done.store(true, Ordering::Relaxed);
        refused
    });
    assert_eq!((refused, map.len()), (0, 500));
}

#[test]
fn values_over_the_whole_budget_do_not_pile_up_as_garbage() {
    alone(|| {
        let builder = TtlMap::<String, Arc<()>>::builder().max_weight(10, |_, _| 11);
        let (map, value) = (builder.build().unwrap(), Arc::new(()));
        for _ in 0..1_000 {
            map.insert("video".into(), Arc::clone(&value));
            assert!(Arc::strong_count(&value) <= 2);
        }
    });
}
