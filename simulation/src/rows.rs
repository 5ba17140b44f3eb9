//! The stores and the calls. Time moves a microsecond for each call, so an interval is a number of calls.

use std::hint::black_box;
use std::time::Duration;

use fastrand::Rng;
use transom::{
    Dedup, RateLimiter, Rollup, RollupMap, Totals, TtlMap, TtlQueue, Window, WindowBuilder,
    WindowMap, WindowSet,
};

use crate::caches::CORES;
use crate::turns::CallClock;

const KEYS: u64 = 100_000;
const MILLION: u64 = 1_000_000;
const LONG: Duration = Duration::from_hours(1);

/// Makes one call, given how many all threads have made.
type Call = Box<dyn FnMut(u64)>;

/// Gives a core its calls, on its own thread.
type Caller = Box<dyn Fn(usize) -> Call + Sync>;

pub struct Row {
    pub name: &'static str,
    pub workload: &'static str,
    /// Whether it promises that no line moves more than once in 64 calls.
    pub scales: bool,
    /// The calls that fill the store, and those that are then counted.
    pub warm: u64,
    pub calls: u64,
    pub build: Box<dyn Fn() -> Caller>,
}

impl Row {
    /// Each core makes `call` on its own clone of a store, with a random number and the call's.
    fn new<S: Clone + Sync + 'static, R>(
        name: &'static str,
        workload: &'static str,
        store: impl Fn() -> S + 'static,
        call: impl Fn(&S, u64, u64) -> R + Copy + Sync + 'static,
    ) -> Self {
        Self::by_core(name, workload, store, move |store, core| {
            let (store, mut rng) = (store.clone(), Rng::with_seed(core as u64));
            Box::new(move |n| _ = black_box(call(&store, rng.u64(..), n)))
        })
    }

    fn by_core<S: Sync + 'static>(
        name: &'static str,
        workload: &'static str,
        store: impl Fn() -> S + 'static,
        caller: impl Fn(&S, usize) -> Call + Copy + Sync + 'static,
    ) -> Self {
        let build = Box::new(move || -> Caller {
            let store = store();
            Box::new(move |core| caller(&store, core))
        });
        Self {
            name,
            workload,
            scales: false,
            warm: 2 * MILLION,
            calls: 2_048 * CORES as u64,
            build,
        }
    }

    fn scales(self) -> Self {
        Self {
            scales: true,
            ..self
        }
    }

    fn after(self, warm: u64) -> Self {
        Self { warm, ..self }
    }
}

pub fn all() -> Vec<Row> {
    [windows(), rollups(), window_maps(), others()]
        .into_iter()
        .flatten()
        .collect()
}

fn windows() -> Vec<Row> {
    let keeping = |kept: u64| {
        Window::<u64>::builder()
            .clock(CallClock)
            .max_len(kept as usize)
    };
    let writers = |name, workload, builder: Box<dyn Fn() -> WindowBuilder<u64>>| {
        Row::by_core(
            name,
            workload,
            move || builder().build().unwrap(),
            |window, _| {
                let mut writer = window.writer();
                Box::new(move |n| writer.insert(n))
            },
        )
        .scales()
    };
    let by_age = || {
        Window::<u64>::builder()
            .clock(CallClock)
            .max_age(Duration::from_secs(1))
            .build()
            .unwrap()
    };
    vec![
        Row::new(
            "window/insert",
            "shared handle, 1 M within `max_age`",
            by_age,
            |window, _, n| window.insert(n),
        )
        .scales(),
        writers(
            "window/writer",
            "`Writer`, 1 M kept",
            Box::new(move || keeping(MILLION)),
        ),
        writers(
            "window/small",
            "`Writer`, 100 kept",
            Box::new(move || keeping(100)),
        )
        .after(40 * MILLION),
        writers(
            "window/listener",
            "`Writer`, 100 k kept, with a listener",
            Box::new(move || keeping(KEYS).on_remove(|_| {})),
        ),
        writers(
            "window/small-listener",
            "`Writer`, 100 kept, with a listener",
            Box::new(move || keeping(100).on_remove(|_| {})),
        ),
        Row::new(
            "window/read",
            "as `window/insert`, and one call in 1,000 is a `read`",
            by_age,
            |window, random, n| match random % 1_000 {
                0 => _ = window.read().len(),
                _ => window.insert(n),
            },
        )
        .scales(),
    ]
}

fn rollups() -> Vec<Row> {
    let rollup = || {
        let builder =
            Rollup::<u64, Totals<u64>>::builder(Duration::from_secs(1), Duration::from_millis(100));
        builder.clock(CallClock).build().unwrap()
    };
    let insert = |rollup: &Rollup<_, _>, _, n| rollup.insert(n);
    let rollup_map = || {
        let builder = RollupMap::<u64, u64, Totals<u64>>::builder(LONG / 60, LONG / 3_600);
        let builder = builder.and(LONG, LONG / 60).and(24 * LONG, LONG);
        builder.clock(CallClock).build().unwrap()
    };
    vec![
        Row::new(
            "rollup/insert",
            "shared handle, 100 k calls a slot",
            rollup,
            insert,
        )
        .scales(),
        Row::new(
            "rollup-map/insert-if",
            "100 k keys, three tiers, on a key's sum",
            rollup_map,
            |map, random, n| {
                map.insert_if(&(random % KEYS), n, |key| {
                    key.summarize(..).sum() < u128::MAX
                })
            },
        )
        .scales(),
    ]
}

fn window_maps() -> Vec<Row> {
    let keeping = |kept| {
        move || {
            WindowMap::<u64, u64>::builder()
                .clock(CallClock)
                .max_age(LONG)
                .max_len(kept)
                .build()
                .unwrap()
        }
    };
    let own_key = |map: &WindowMap<u64, u64>, core| -> Call {
        let map = map.clone();
        Box::new(move |n| _ = map.insert(&(core as u64), n))
    };
    vec![
        Row::new(
            "window-map/insert",
            "100 k keys, 10 kept each",
            keeping(10),
            |map, random, n| map.insert(&(random % KEYS), n),
        )
        .scales(),
        Row::new(
            "window-map/read",
            "the same, 95% reads",
            keeping(10),
            |map, random, n| match n % 20 {
                0 => map.insert(&(random % KEYS), n),
                _ => map.read(&(random % KEYS)).len(),
            },
        )
        .scales(),
        Row::by_core(
            "window-map/large",
            "a key of 10 k for each core",
            keeping(10_000),
            own_key,
        )
        .scales(),
        Row::by_core(
            "window-map/small",
            "a key of 100 for each core",
            keeping(100),
            own_key,
        )
        .scales(),
        Row::new(
            "window-map/hot-key",
            "one key of 500 k",
            keeping(500_000),
            |map, _, n| map.insert(&0, n),
        ),
    ]
}

fn others() -> Vec<Row> {
    let calls = Duration::from_micros;
    let limiter = |limit| {
        move || {
            RateLimiter::<u64>::builder(limit, calls(MILLION))
                .clock(CallClock)
                .build()
                .unwrap()
        }
    };
    let dedup = move || {
        Dedup::<u64>::builder(calls(MILLION))
            .clock(CallClock)
            .build()
            .unwrap()
    };
    let map = |places: u64| {
        move || {
            TtlMap::<u64, u64>::builder()
                .clock(CallClock)
                .expire_after_write(LONG)
                .max_len(places as usize)
                .build()
                .unwrap()
        }
    };
    let set = || {
        WindowSet::<u64>::builder()
            .clock(CallClock)
            .max_age(LONG)
            .build()
            .unwrap()
    };
    let queue = move || {
        TtlQueue::<u64>::builder(calls(KEYS))
            .clock(CallClock)
            .build()
            .unwrap()
    };
    vec![
        Row::new(
            "rate-limiter/allowed",
            "100 k keys, under their limit",
            limiter(100),
            |limiter, random, _| limiter.check(&(random % KEYS)),
        )
        .scales(),
        Row::new(
            "rate-limiter/refused",
            "one key, far over its limit",
            limiter(10),
            |limiter, _, _| limiter.check(&0),
        )
        .scales(),
        Row::new(
            "rate-limiter/settle",
            "100 k keys: reserve, and settle at another cost",
            limiter(100),
            |limiter, random, _| {
                limiter
                    .request(&(random % KEYS))
                    .reserve()
                    .map(|call| call.settle(2))
            },
        )
        .scales(),
        Row::new(
            "dedup/insert",
            "new ids, 1 M live",
            dedup,
            |dedup, random, _| dedup.insert(&random),
        )
        .scales(),
        Row::new(
            "ttl-map/get",
            "100 k keys, 95% reads",
            map(2 * KEYS),
            |map, random, n| match n % 20 {
                0 => map.insert(random % KEYS, n),
                _ => _ = map.get(&(random % KEYS)),
            },
        )
        .scales(),
        Row::new(
            "ttl-map/insert",
            "100 k keys, overwritten",
            map(2 * KEYS),
            |map, random, n| map.insert(random % KEYS, n),
        )
        .scales(),
        Row::new(
            "ttl-map/full",
            "new keys, 100 k places",
            map(KEYS),
            |map, random, n| map.insert(random, n),
        )
        .scales()
        .after(2 * KEYS),
        Row::new(
            "ttl-map/weight",
            "new keys of weights up to 16, room for 100 k",
            || {
                let builder = TtlMap::<u64, u64>::builder()
                    .clock(CallClock)
                    .expire_after_write(LONG);
                builder
                    .max_weight(17 * KEYS / 2, |key, _| 1 + key % 16)
                    .build()
                    .unwrap()
            },
            |map, random, n| map.insert(random, n),
        )
        .scales()
        .after(4 * KEYS),
        Row::new(
            "dedup/bounded",
            "new ids, 100 k live, `max_len` of 150 k",
            move || {
                Dedup::<u64>::builder(calls(KEYS))
                    .max_len(150_000)
                    .clock(CallClock)
                    .build()
                    .unwrap()
            },
            |dedup, random, _| dedup.insert(&random),
        )
        .scales(),
        Row::new(
            "window-set/churn",
            "new members, 100 k within `max_age`",
            move || {
                WindowSet::<u64>::builder()
                    .clock(CallClock)
                    .max_age(calls(KEYS))
                    .build()
                    .unwrap()
            },
            |set, random, _| set.insert(random),
        )
        .scales()
        .after(4 * KEYS),
        Row::new(
            "window-set/full",
            "new members, each pushing out the oldest of 100 k",
            || {
                WindowSet::<u64>::builder()
                    .clock(CallClock)
                    .max_len(KEYS as usize)
                    .build()
                    .unwrap()
            },
            |set, random, _| set.insert(random),
        )
        .after(KEYS),
        Row::new(
            "window-set/insert",
            "100 k members, re-scored",
            set,
            |set, random, _| set.insert(random % KEYS),
        )
        .scales()
        .after(4 * KEYS),
        Row::new(
            "queue/push-pop",
            "two pushes for each pop; the rest expire",
            queue,
            |queue, random, n| match random % 3 {
                0 => queue.pop().is_some(),
                _ => queue.push(n).is_ok(),
            },
        )
        .after(4 * KEYS),
    ]
}
