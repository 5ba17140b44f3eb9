//! `save`, `restore` and `merge`, in memory, on one thread. Keys and values are `u64`.

use std::time::{Duration, Instant};

use transom::{Dedup, RateLimiter, TtlMap, TtlQueue, Window, WindowMap, WindowSet};

use crate::{Foldhash, Row};

const ENTRIES: u64 = 1_000_000;
/// The entries of each key, where a key has several.
const PER_KEY: u64 = 10;
const DAY: Duration = Duration::from_hours(24);

macro_rules! passes {
    ($name:literal, $workload:literal, $builder:expr, $($merge:ident,)? |$store:ident, $n:ident| $write:expr) => {
        Row::passes($name, $workload, ENTRIES, |entries| {
            let $store = $builder.build().expect("the settings are valid");
            (0..entries).for_each(|$n| _ = $write);

            let (mut bytes, start) = (Vec::new(), Instant::now());
            $store.save(&mut bytes).expect("it saves");
            let save = start.elapsed();

            // The first store is still there, so the second gets fresh memory, as in a new process.
            let start = Instant::now();
            let restored = $builder.restore(&bytes[..]).expect("it restores");
            let restore = start.elapsed();
            assert_eq!(restored.stats().resident, entries);
            [("`save`", save), ("`restore`", restore), $({
                // Into a store that has as many entries, and none of the same keys.
                let $store = $builder.build().expect("the settings are valid");
                (entries..2 * entries).for_each(|$n| _ = $write);
                let start = Instant::now();
                $store.$merge(&bytes[..]).expect("it merges");
                let merge = start.elapsed();
                assert_eq!($store.stats().resident, 2 * entries);
                ("`merge`", merge)
            })?]
            .into()
        })
    };
}

pub fn rows() -> Vec<Row> {
    let rows = [
        passes!(
            "snapshot/window",
            "`Window`",
            Window::<u64>::builder().max_age(DAY),
            merge,
            |window, n| window.insert(n)
        ),
        passes!(
            "snapshot/window-map",
            "`WindowMap`, 10 a key",
            WindowMap::<u64, u64>::builder()
                .hasher(Foldhash::default())
                .max_age(DAY),
            merge,
            |map, n| map.insert(&(n / PER_KEY), n)
        ),
        passes!(
            "snapshot/rate-limiter",
            "`RateLimiter`, 10 a key",
            RateLimiter::<u64>::builder(PER_KEY, DAY).hasher(Foldhash::default()),
            merge,
            |limiter, n| limiter.check(&(n / PER_KEY))
        ),
        passes!(
            "snapshot/window-set",
            "`WindowSet`",
            WindowSet::<u64>::builder()
                .hasher(Foldhash::default())
                .max_age(DAY),
            merge,
            |set, n| set.insert(n)
        ),
        passes!(
            "snapshot/ttl-map",
            "`TtlMap`",
            TtlMap::<u64, u64>::builder()
                .hasher(Foldhash::default())
                .expire_after_write(DAY),
            merge,
            |map, n| map.insert(n, n)
        ),
        passes!(
            "snapshot/dedup",
            "`Dedup`",
            Dedup::<u64>::builder(DAY).hasher(Foldhash::default()),
            merge,
            |dedup, n| dedup.insert(&n)
        ),
        passes!(
            "snapshot/queue",
            "`TtlQueue`",
            TtlQueue::<u64>::builder(DAY),
            |queue, n| queue.push(n)
        ),
    ];
    rows.into_iter().flatten().collect()
}
