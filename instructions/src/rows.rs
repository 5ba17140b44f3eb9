//! The calls that are counted.

use std::hash::BuildHasherDefault;
use std::time::Duration;

use foldhash::fast::FixedState;
use transom::{
    Dedup, DefaultHasher, RateLimiter, Rollup, RollupMap, Totals, TtlMap, TtlMapBuilder, TtlQueue,
    Window, WindowBuilder, WindowMap, WindowSet,
};

use crate::calls::{CallClock, count};

/// 50 ms, or 50,000 calls.
const INTERVAL: Duration = Duration::from_millis(50);
/// Longer than any run.
const HOUR: Duration = Duration::from_secs(3_600);
const HASHER: FixedState = FixedState::with_seed(0x243f_6a88_85a3_08d3);

pub struct Row {
    pub name: &'static str,
    pub workload: &'static str,
    pub run: fn(),
}

/// The loop alone, which is taken off every other row.
pub const EMPTY: Row = Row {
    name: "empty",
    workload: "no call",
    run: || count(1, |_| true),
};

pub const ROWS: &[Row] = &[
    Row {
        name: "window/insert",
        workload: "max_age 50 ms",
        run: || {
            let window = window().max_age(INTERVAL).build().unwrap();
            count(1, |input| {
                window.insert(input.serial);
                true
            });
        },
    },
    Row {
        name: "window/writer",
        workload: "Writer::insert_at, max_age 50 ms",
        run: || {
            let window = window().max_age(INTERVAL).build().unwrap();
            let mut writer = window.writer();
            count(1, |input| writer.insert_at(input.now, input.serial).is_ok());
        },
    },
    Row {
        name: "window/max-len",
        workload: "insert, max_len 50,000",
        run: || {
            let window = window().max_len(50_000).build().unwrap();
            count(1, |input| {
                window.insert(input.serial);
                true
            });
        },
    },
    Row {
        name: "rollup/insert",
        workload: "into Totals, 50 slots of 1 ms",
        run: || {
            let rollup = Rollup::<u64, Totals<u64>>::builder(INTERVAL, INTERVAL / 50);
            let rollup = rollup.clock(CallClock).build().unwrap();
            count(1, |input| {
                rollup.insert(input.serial);
                true
            });
        },
    },
    Row {
        name: "rate-limiter/allowed",
        workload: "1,000 keys, which use half of 100 in 50 ms",
        run: || {
            let limiter = limiter(100, INTERVAL);
            count(1_000, |input| limiter.check(&input.key).is_allowed());
        },
    },
    Row {
        name: "rate-limiter/refused",
        workload: "1,000 keys, which have used all of 50",
        run: || {
            let limiter = limiter(50, HOUR);
            count(1_000, |input| !limiter.check(&input.key).is_allowed());
        },
    },
    Row {
        name: "dedup/insert",
        workload: "new ids, 50,000 live",
        run: || {
            let dedup = dedup(INTERVAL);
            count(1, |input| dedup.insert(&input.serial) == Ok(true));
        },
    },
    Row {
        name: "dedup/duplicate",
        workload: "1,000 ids",
        run: || {
            let dedup = dedup(HOUR);
            count(1_000, |input| dedup.insert(&input.key) == Ok(false));
        },
    },
    Row {
        name: "ttl-map/get",
        workload: "1,000 keys",
        run: || {
            let map = filled(ttl_map().expire_after_write(HOUR), |key| key);
            count(1_000, |input| map.get(&input.key) == Some(input.key));
        },
    },
    Row {
        name: "ttl-map/get-default-hasher",
        workload: "1,000 keys, the default hasher with a fixed key",
        run: || {
            let map = ttl_map().hasher(BuildHasherDefault::<DefaultHasher>::new());
            let map = map.expire_after_write(HOUR).build().unwrap();
            (0..1_000).for_each(|key| map.insert(key, key));
            count(1_000, |input| map.get(&input.key) == Some(input.key));
        },
    },
    Row {
        name: "ttl-map/get-sliding",
        workload: "1,000 keys, expire_after_access 50 ms",
        run: || {
            let map = filled(ttl_map().expire_after_access(INTERVAL), |key| key);
            count(1_000, |input| map.get(&input.key) == Some(input.key));
        },
    },
    Row {
        name: "ttl-map/get-with",
        workload: "1,000 keys, inline values",
        run: || {
            let map = filled(ttl_map().expire_after_write(HOUR), |key| key);
            count(1_000, |input| {
                map.get_with(&input.key, |value| *value) == Some(input.key)
            });
        },
    },
    Row {
        name: "ttl-map/get-with-boxed",
        workload: "1,000 keys, Box<u64> values",
        run: || {
            let map = filled(ttl_map().expire_after_write(HOUR), Box::new);
            count(1_000, |input| {
                map.get_with(&input.key, |value| **value) == Some(input.key)
            });
        },
    },
    Row {
        name: "ttl-map/insert",
        workload: "over 20,000 keys, TTL 50 ms",
        run: || {
            let map = ttl_map().expire_after_write(INTERVAL).build().unwrap();
            count(20_000, |input| {
                map.insert(input.key, input.serial);
                true
            });
        },
    },
    Row {
        name: "ttl-map/update",
        workload: "1,000 keys, TTL 50 ms",
        run: || {
            let map = filled(ttl_map().expire_after_write(INTERVAL), |_| 0_u64);
            count(1_000, |input| {
                map.update(&input.key, |old| old.map_or(0, |n| n + 1)) > 0
            });
        },
    },
    Row {
        name: "ttl-map/remove-insert",
        workload: "a remove and an insert, 1,000 keys, TTL 50 ms",
        run: || {
            let map = filled(ttl_map().expire_after_write(INTERVAL), |key| key);
            count(1_000, |input| {
                let removed = map.remove(&input.key);
                map.insert(input.key, input.serial);
                removed.is_some()
            });
        },
    },
    Row {
        name: "ttl-map/load-hit",
        workload: "get_or_insert_with, 1,000 keys",
        run: || {
            let map = filled(ttl_map().expire_after_write(HOUR), |key| key);
            count(1_000, |input| {
                map.get_or_insert_with(&input.key, || u64::MAX) == input.key
            });
        },
    },
    Row {
        name: "ttl-map/load-miss",
        workload: "get_or_insert_with, new keys, 50,000 live",
        run: || {
            let map = ttl_map().expire_after_write(INTERVAL).build().unwrap();
            count(1, |input| {
                map.get_or_insert_with(&input.serial, || input.serial) == input.serial
            });
        },
    },
    Row {
        name: "ttl-map/full",
        workload: "insert of new keys, max_len 20,000",
        run: || {
            let map = ttl_map().expire_after_write(HOUR).max_len(20_000);
            let map = map.build().unwrap();
            count(1, |input| {
                map.insert(input.serial, input.serial);
                true
            });
        },
    },
    Row {
        name: "ttl-map/weighted",
        workload: "insert of new keys that weigh 1 to 16, room for 20,000",
        run: || {
            let map = ttl_map::<u64>().expire_after_write(HOUR);
            let map = map.max_weight(170_000, |_, &weight| weight);
            let map = map.build().unwrap();
            count(16, |input| {
                map.insert(input.serial, input.key + 1);
                true
            });
        },
    },
    Row {
        name: "window-map/insert",
        workload: "1,000 keys, max_age 50 ms",
        run: || {
            let map = window_map(INTERVAL);
            count(1_000, |input| map.insert(&input.key, input.serial) > 0);
        },
    },
    Row {
        name: "window-map/insert-if",
        workload: "on a key's length, 1,000 keys, max_age 50 ms",
        run: || {
            let map = window_map(INTERVAL);
            count(1_000, |input| {
                map.insert_if(&input.key, input.serial, |view| view.len() < 1_000)
                    .is_ok()
            });
        },
    },
    Row {
        name: "window-map/read",
        workload: "a key's length, 1,000 keys of 50 entries",
        run: || {
            let map = window_map(HOUR);
            (0..50_000).for_each(|n| _ = map.insert(&(n % 1_000), n));
            count(1_000, |input| map.read(&input.key).len() == 50);
        },
    },
    Row {
        name: "rollup-map/insert",
        workload: "1,000 keys, three tiers of Totals, the first of 50 ms",
        run: || {
            let map = RollupMap::<u64, u64, Totals<u64>>::builder(INTERVAL, INTERVAL);
            let map = map.and(2 * INTERVAL, INTERVAL).and(HOUR, HOUR / 24);
            let map = map.hasher(HASHER).clock(CallClock).build().unwrap();
            count(1_000, |input| {
                map.insert(&input.key, input.serial);
                true
            });
        },
    },
    Row {
        name: "queue/push-pop",
        workload: "a push and a pop, 700 held, TTL 50 ms",
        run: || {
            let queue = TtlQueue::builder(INTERVAL).clock(CallClock);
            let queue = queue.build().unwrap();
            (0..700).for_each(|item| _ = queue.push(item).unwrap());
            count(1, |input| {
                queue.push(input.serial).is_ok() && queue.pop().is_some()
            });
        },
    },
    Row {
        name: "window-set/insert",
        workload: "20,000 members, re-scored, max_age 50 ms",
        run: || {
            let set = WindowSet::builder().max_age(INTERVAL);
            let set = set.hasher(HASHER).clock(CallClock).build().unwrap();
            count(20_000, |input| {
                set.insert(input.key);
                true
            });
        },
    },
];

fn window() -> WindowBuilder<u64> {
    Window::builder().clock(CallClock)
}

fn limiter(limit: u64, per: Duration) -> RateLimiter<u64, FixedState> {
    let limiter = RateLimiter::builder(limit, per);
    limiter.hasher(HASHER).clock(CallClock).build().unwrap()
}

fn dedup(horizon: Duration) -> Dedup<u64, FixedState> {
    let dedup = Dedup::builder(horizon);
    dedup.hasher(HASHER).clock(CallClock).build().unwrap()
}

fn ttl_map<V: Send + Sync + 'static>() -> TtlMapBuilder<u64, V, FixedState> {
    TtlMap::builder().hasher(HASHER).clock(CallClock)
}

/// A map of the first 1,000 keys.
fn filled<V: Send + Sync + 'static>(
    builder: TtlMapBuilder<u64, V, FixedState>,
    value: fn(u64) -> V,
) -> TtlMap<u64, V, FixedState> {
    let map = builder.build().unwrap();
    (0..1_000).for_each(|key| map.insert(key, value(key)));
    map
}

fn window_map(max_age: Duration) -> WindowMap<u64, u64, FixedState> {
    let map = WindowMap::builder().max_age(max_age);
    map.hasher(HASHER).clock(CallClock).build().unwrap()
}
