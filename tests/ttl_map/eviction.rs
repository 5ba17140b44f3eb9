//! Which entries a full map evicts, and how much work that takes.

use std::hash::{BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use transom::{Cause, Delivery, ManualClock, TtlMap, TtlMapBuilder};

use crate::api::map;
use crate::common::{Meter, alone, at, secs, sized};

type Unseeded = BuildHasherDefault<DefaultHasher>;

/// A map, its clock, and how many of the keys below `kept` it has evicted.
fn counting(
    builder: TtlMapBuilder<u64, u64>,
    kept: u64,
) -> (TtlMap<u64, u64, Unseeded>, ManualClock, Arc<AtomicU64>) {
    let (clock, lost) = (ManualClock::default(), Arc::new(AtomicU64::new(0)));
    let count = Arc::clone(&lost);
    let builder = builder.clock(clock.clone()).on_remove(move |notice| {
        let is_lost = notice.cause() == Cause::Evicted && *notice.key() < kept;
        count.fetch_add(is_lost.into(), Relaxed);
    });
    (
        builder.hasher(Unseeded::new()).build().unwrap(),
        clock,
        lost,
    )
}

#[test]
fn a_stream_of_short_lived_entries_evicts_no_long_lived_one() {
    for long_lived in [19_800, 19_995] {
        let (map, clock, lost) = counting(TtlMap::builder().max_len(20_000), long_lived);
        (0..long_lived).for_each(|key| map.insert_with_ttl(key, 0, secs(86_400)));
        for key in long_lived..sized(100_000, 23_000) {
            clock.advance(Duration::from_millis(1));
            map.insert_with_ttl(key, 0, secs(600));
        }
        assert_eq!((lost.load(Relaxed), map.len()), (0, 20_000));
    }
}

#[test]
fn keys_that_are_read_outlast_those_that_are_not() {
    // Both sizes have leaves of about 390 keys.
    let (len, rounds) = (sized(100_000, 6_250), sized(50, 40));
    let builder = TtlMap::builder().expire_after_access(secs(3_600));
    let in_use = len / 100 * 99;
    let (map, clock, lost) = counting(builder.max_len(len as usize), in_use);
    (0..len).rev().for_each(|key| map.insert(key, 0));
    let mut visitors = len..;
    for _ in 0..rounds {
        clock.advance(secs(1));
        (0..in_use).for_each(|key| _ = map.get_or_insert_with(&key, || 0));
        clock.advance(secs(1));
        (visitors.by_ref().take(len as usize / 1_000)).for_each(|key| map.insert(key, 0));
    }
    let (lost, evicted) = (lost.load(Relaxed), map.stats().evicted);
    assert!(20 * lost < evicted, "{lost} of {evicted} were in use");
}

/// Sessions whose first deadlines have all passed, and which reads have all extended.
fn extended_sessions(len: u64) -> TtlMap<u64, u64> {
    let (map, clock) = map(|b| {
        let builder = b.expire_after_access(secs(300)).max_len(len as usize);
        builder.delivery(Delivery::OnSweep)
    });
    for key in 0..len {
        clock.advance(Duration::from_micros(1));
        map.insert(key, 0);
    }
    clock.advance_to(at(299));
    (0..len).for_each(|key| _ = map.get(&key));
    clock.advance_to(at(501));
    map
}

/// Refiling a key takes a new record, so the bytes that are allocated count the work.
#[test]
fn a_new_key_does_not_work_through_every_extended_session() {
    alone(|| {
        let len = sized(1_000_000, 30_000);
        let (map, meter) = (extended_sessions(len), Meter::new());
        meter.watch(|| map.insert(len, 0));
        assert!(meter.total() < 400_000, "{} bytes", meter.total());
        assert_eq!((map.len() as u64, map.stats().evicted), (len, 1));
    });
}

#[test]
fn a_map_that_refuses_finds_an_expired_key_behind_all_the_extended_ones() {
    let (map, clock) = map(|b| b.expire_after_access(secs(10)).max_len(5_001));
    (0..5_000).for_each(|key| map.insert(key, 0));
    clock.advance_to(at(1));
    map.insert(5_000, 0);
    clock.advance_to(at(9));
    (0..5_000).for_each(|key| _ = map.get(&key));
    clock.advance_to(at(11));
    assert_eq!(map.try_insert(5_001, 0), Ok(None));
}

#[test]
fn extended_sessions_are_not_overdue() {
    // Enough for thousands of steps of the timing wheel.
    let map = extended_sessions(sized(1_000_000, 150_000));
    assert_eq!(map.stats().overdue, Duration::ZERO);
}
