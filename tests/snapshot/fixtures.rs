//! Snapshots in each format version, which every release must open. They are never written again.
//!
//! Each `*_sample` is the store that its fixture was saved from, at second 1,000.

use transom::Cause::{Expired, Overflow, Removed};
use transom::{
    Dedup, Delivery, Histogram, RateLimiter, Rejection, Rollup, Ticket, Totals, TtlMap, TtlQueue,
    Window, WindowMap, WindowSet,
};

use crate::common::{at, secs};
use crate::{Heard, clock_at};

/// Those of version 1.
pub const ALL: [&[u8]; 7] = [
    include_bytes!("v1/window.snapshot"),
    include_bytes!("v1/window_map.snapshot"),
    include_bytes!("v1/rate_limiter.snapshot"),
    include_bytes!("v1/ttl_map.snapshot"),
    include_bytes!("v1/dedup.snapshot"),
    include_bytes!("v1/ttl_queue.snapshot"),
    include_bytes!("v1/window_set.snapshot"),
];
pub const KINDS: [&str; 9] = [
    "window",
    "window_map",
    "rate_limiter",
    "ttl_map",
    "dedup",
    "ttl_queue",
    "window_set",
    "rollup",
    "rollup_map",
];
/// What `push` returned for item 3 of the queue, in each version.
const TICKETS: [u128; 3] = [
    0x9e2290fe6bd65c130000000000000003,
    0x3f107998f424e9610000000000000003,
    0xeba90d94e0a9fd80000000000000003,
];

/// One kind of store's fixture in each version that has the kind. Those of version 2 note a step of an hour, but for
/// the rollup's.
pub fn versions(kind: &str) -> Vec<Vec<u8>> {
    let read = |version: u8| {
        let root = env!("CARGO_MANIFEST_DIR");
        let bytes =
            std::fs::read(format!("{root}/tests/snapshot/v{version}/{kind}.snapshot")).unwrap();
        assert_eq!(bytes[8], version);
        bytes
    };
    let first = match kind {
        "rollup" => 2,
        "rollup_map" => 3,
        _ => 1,
    };
    (first..=3).map(read).collect()
}

/// The fixtures, and then a new save.
fn versions_and(kind: &str, sample: Vec<u8>) -> Vec<Vec<u8>> {
    [versions(kind), vec![sample]].concat()
}

fn window_sample() -> Vec<u8> {
    let clock = clock_at(950);
    let builder = Window::<u64>::builder().max_age(secs(60)).max_len(3);
    let window = builder
        .delivery(Delivery::OnSweep)
        .clock(clock.clone())
        .build()
        .unwrap();
    window.insert_at(at(900), 1).unwrap();
    window.trim_before(at(910));
    for (second, value) in [(920, 2), (980, 4), (970, 3), (980, 5), (990, 6), (1_020, 7)] {
        window.insert_at(at(second), value).unwrap();
    }
    clock.advance_to(at(1_000));
    saved!(window)
}

#[test]
fn window() {
    for bytes in versions_and("window", window_sample()) {
        let heard = Heard::default();
        let builder = Window::<u64>::builder()
            .max_age(secs(60))
            .max_len(3)
            .clock(clock_at(0));
        let window = builder
            .on_remove(heard.listener())
            .restore(&bytes[..])
            .unwrap();
        let live: Vec<_> = window
            .read()
            .iter()
            .map(|(time, value)| (time, *value))
            .collect();
        assert_eq!(live, [(at(980), 5), (at(990), 6), (at(1_020), 7)]);
        assert_eq!((window.now(), heard.take()), (at(1_000), vec![]));
        window.sweep();
        assert_eq!(
            heard.take(),
            [(1, Removed), (2, Expired), (3, Overflow), (4, Overflow)]
        );
    }
}

fn window_map_sample() -> Vec<u8> {
    let clock = clock_at(950);
    let builder = WindowMap::<String, u64>::builder()
        .max_age(secs(60))
        .max_idle(secs(55));
    let map = builder
        .delivery(Delivery::OnSweep)
        .clock(clock.clone())
        .build()
        .unwrap();
    for (key, second, value) in [("a", 990, 2), ("a", 930, 1), ("a", 990, 3), ("b", 950, 4)] {
        map.insert_at(key, at(second), value).unwrap();
    }
    clock.advance_to(at(1_000));
    saved!(map)
}

#[test]
fn window_map() {
    for bytes in versions_and("window_map", window_map_sample()) {
        let (heard, clock) = (Heard::default(), clock_at(0));
        let builder = WindowMap::<String, u64>::builder()
            .max_age(secs(60))
            .max_idle(secs(55));
        let map = builder
            .clock(clock.clone())
            .on_remove(heard.listener())
            .restore(&bytes[..])
            .unwrap();
        assert_eq!((map.now(), heard.take()), (at(1_000), vec![]));
        map.sweep();
        assert_eq!(heard.take(), [(1, Expired)]);
        clock.advance_to(at(1_004));
        let live: Vec<_> = map
            .read("a")
            .iter()
            .map(|(time, value)| (time, *value))
            .collect();
        assert_eq!(live, [(at(990), 2), (at(990), 3)]);
        clock.advance_to(at(1_005));
        map.sweep();
        assert_eq!(heard.take(), [(2, Expired), (3, Expired), (4, Expired)]);
    }
}

fn rate_limiter_sample() -> Vec<u8> {
    let clock = clock_at(0);
    let limiter = RateLimiter::<String>::builder(10, secs(60))
        .clock(clock.clone())
        .build()
        .unwrap();
    for (second, key, cost) in [
        (900, "a", 5),
        (930, "a", 2),
        (970, "a", 3),
        (980, "a", 4),
        (985, "b", 1),
    ] {
        clock.advance_to(at(second));
        assert!(limiter.check_n(key, cost).is_allowed());
    }
    clock.advance_to(at(1_000));
    saved!(limiter)
}

#[test]
fn rate_limiter() {
    for bytes in versions_and("rate_limiter", rate_limiter_sample()) {
        let builder = RateLimiter::<String>::builder(10, secs(60)).clock(clock_at(0));
        let limiter = builder.restore(&bytes[..]).unwrap();
        assert_eq!(
            ["a", "b", "c"].map(|key| limiter.peek(key).remaining()),
            [3, 9, 10]
        );
        let waits = [6, 7].map(|cost| limiter.check_n("a", cost).retry_after());
        assert_eq!(waits, [Some(secs(30)), Some(secs(40))]);
    }
}

fn ttl_map_sample() -> Vec<u8> {
    let clock = clock_at(990);
    let builder = TtlMap::<String, u64>::builder()
        .expire_after_write(secs(40))
        .expire_after_access(secs(20));
    let map = builder
        .max_lifetime(secs(50))
        .clock(clock.clone())
        .build()
        .unwrap();
    map.insert("a".into(), 1);
    map.insert_with_ttl("b".into(), 2, secs(5));
    clock.advance_to(at(1_000));
    map.get("a");
    saved!(map)
}

#[test]
fn ttl_map() {
    for bytes in versions_and("ttl_map", ttl_map_sample()) {
        let (clock, (sender, notices)) = (clock_at(0), std::sync::mpsc::channel());
        let builder = TtlMap::<String, u64>::builder()
            .expire_after_write(secs(500))
            .clock(clock.clone());
        let builder = builder
            .on_remove(move |n| sender.send((*n.value(), n.timestamp(), n.cause())).unwrap());
        let map = builder.restore(&bytes[..]).unwrap();
        assert!(notices.try_recv().is_err());
        map.sweep();
        assert_eq!(
            notices.try_iter().collect::<Vec<_>>(),
            [(2, at(990), Expired)]
        );

        assert_eq!(map.deadline("a"), Some(at(1_020)));
        for (second, deadline) in [(1_005, 1_025), (1_015, 1_030)] {
            clock.advance_to(at(second));
            assert_eq!(
                (map.get("a"), map.deadline("a")),
                (Some(1), Some(at(deadline)))
            );
        }
        map.insert("a".into(), 3);
        assert_eq!(map.deadline("a"), Some(at(1_040)));
    }
}

fn dedup_sample() -> Vec<u8> {
    let clock = clock_at(980);
    let dedup = Dedup::<String>::builder(secs(10))
        .max_len(5)
        .clock(clock.clone())
        .build()
        .unwrap();
    dedup.insert("a").unwrap();
    dedup.set_horizon(secs(60)).unwrap();
    dedup.insert_at("b", at(985)).unwrap();
    clock.advance_to(at(1_000));
    saved!(dedup)
}

#[test]
fn dedup() {
    for bytes in versions_and("dedup", dedup_sample()) {
        let clock = clock_at(0);
        let dedup = Dedup::<String>::builder(secs(60))
            .clock(clock.clone())
            .restore(&bytes[..])
            .unwrap();
        assert_eq!(dedup.insert_at("a", at(980)), Err(Rejection::TooOld));
        assert_eq!(dedup.insert_at("c", at(986)), Ok(true));
        dedup.sweep();
        assert_eq!((dedup.stats().expired, dedup.len()), (1, 2));
        for (second, first) in [(1_044, false), (1_045, true)] {
            clock.advance_to(at(second));
            assert_eq!(dedup.insert("b"), Ok(first));
        }
    }
}

fn ttl_queue_sample() -> (Vec<u8>, Ticket) {
    let clock = clock_at(960);
    let builder = TtlQueue::<u64>::builder(secs(30)).revalidate(secs(20), |_, _| {});
    let queue = builder
        .max_lifetime(secs(70))
        .clock(clock.clone())
        .build()
        .unwrap();
    queue.push_with_ttl(1, secs(5)).unwrap();
    let [_, renewed] = [2, 3].map(|item| queue.push(item).unwrap());
    for second in [975, 992] {
        clock.advance_to(at(second));
        queue.sweep();
    }
    assert!(queue.renew(renewed));
    queue.push(4).unwrap();
    clock.advance_to(at(1_000));
    (saved!(queue), renewed)
}

#[test]
fn ttl_queue() {
    let (sample, ticket) = ttl_queue_sample();
    let tickets = TICKETS.map(Ticket::from).into_iter().chain([ticket]);
    for (bytes, ticket) in versions_and("ttl_queue", sample).into_iter().zip(tickets) {
        let (heard, clock) = (Heard::default(), clock_at(0));
        let listener = heard.clone();
        let builder = TtlQueue::<u64>::builder(secs(1))
            .revalidate(secs(1), |_, _| {})
            .clock(clock.clone());
        let queue = builder
            .on_expire(move |item| listener.note(item.into_value(), Expired))
            .restore(&bytes[..])
            .unwrap();
        assert_eq!(
            (queue.deadline(ticket), heard.take()),
            (Some(at(1_022)), vec![])
        );
        for (second, expired) in [(1_011, 1), (1_012, 2)] {
            clock.advance_to(at(second));
            queue.sweep();
            assert_eq!(heard.take(), [(expired, Expired)]);
        }
        assert!(queue.renew(ticket));
        assert_eq!(queue.deadline(ticket), Some(at(1_030)));
        assert_eq!([(); 3].map(|()| queue.pop()), [Some(3), Some(4), None]);
    }
}

/// The sample is in `tests/window_set`.
#[test]
fn window_set() {
    for bytes in versions("window_set") {
        let builder = WindowSet::<u64>::builder().max_age(secs(60));
        let set = builder.clock(clock_at(0)).restore(&bytes[..]).unwrap();
        let members: Vec<_> = set
            .read()
            .iter()
            .map(|(time, member)| (time.as_secs(), *member))
            .collect();
        assert_eq!(
            members,
            [(100, 2), (980, 5), (980, 3), (980, 4), (1_020, 6)]
        );
        set.sweep();
        assert_eq!(
            (set.deadline(&2), set.stats().expired),
            (Some(at(1_005)), 1)
        );
    }
}

/// The sample is in `tests/rollup`.
#[test]
fn rollup() {
    for bytes in versions("rollup") {
        let builder = Rollup::<u64, (Histogram<u64>, Totals<u64>)>::builder(secs(60), secs(10));
        let rollup = builder.clock(clock_at(0)).restore(&bytes[..]).unwrap();
        let (histogram, totals) = rollup.summarize(..);
        assert_eq!((histogram.quantile(0.25), totals.count()), (Some(51), 201));
        assert_eq!(totals.sum(), 20_100 + u128::from(u64::MAX));
    }
}

#[test]
fn an_older_version_is_still_checked_by_its_shapes() {
    for bytes in versions("window") {
        let restored = Window::<i64>::builder().max_len(3).restore(&bytes[..]);
        assert!(matches!(restored, Err(transom::SnapshotError::WrongTypes)));
    }
}
