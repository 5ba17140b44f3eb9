//! `TtlMap`, against caches and against maps that never free.
//!
//! moka cannot be given a clock, and in real time the faster side would find more of its keys live.
//! So beside moka the entries outlast the run, and only overwritten ones are freed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use fastrand::Rng;
use quick_cache::UnitWeighter;
use transom::{Clock, ManualClock, MonotonicClock, Timestamp, TtlMap};

use crate::input::{Spread, WorkClock, scramble};
use crate::{Foldhash, Load, Row, Setup, Target};

const KEYS: u64 = 100_000;
/// Twice the mean gap between writes to a uniform key, so that about one in seven has expired.
const CALLS_PER_TTL: u64 = 2 * 20 * KEYS;
const TTL: Duration = WorkClock::span(CALLS_PER_TTL);
/// Ten times the mean gap between calls on a uniform key, so that reads keep nearly every key alive.
const IDLE: Duration = WorkClock::span(10 * KEYS);
const HOUR: Duration = Duration::from_hours(1);
const DASHMAP: &str = "`DashMap` of deadlines, which never frees";

pub(super) fn rows() -> Vec<Row> {
    let mut rows = Vec::new();
    for spread in Spread::BOTH {
        let name = format!("ttl-map/{}", spread.name().to_lowercase());
        let workload = format!("100 k keys, 95% reads, {}", spread.name());
        let moka_targets = [Target::Throughput(5.0), Target::Tail(99.9, 0.2)];
        let lasting = Row::speed(
            format!("{name}-lasting"),
            format!("{workload}, none expires"),
            move |setup| {
                ours(
                    setup,
                    spread,
                    HOUR,
                    MonotonicClock::new(),
                    WorkClock::default(),
                )
            },
        );
        let lasting = lasting.peer("moka", &moka_targets, move |setup| moka(setup, spread));
        rows.push(if matches!(spread, Spread::Uniform) {
            lasting.charted()
        } else {
            lasting
        });

        let expiring = Row::speed(format!("{name}-expiring"), workload, move |setup| {
            let clock = WorkClock::default();
            ours(setup, spread, TTL, clock.clone(), clock)
        });
        let target = [Target::Throughput(match spread {
            Spread::Uniform => 0.9,
            Spread::Zipf => 1.0,
        })];
        rows.push(
            expiring
                .peer(DASHMAP, &target, move |setup| {
                    never_freeing(setup, spread, Dash::default())
                })
                .peer("scc, the same", &target, move |setup| {
                    never_freeing(setup, spread, Scc::default())
                })
                .peer("papaya, the same", &target, move |setup| {
                    never_freeing(setup, spread, Papaya::default())
                })
                .peer("quick_cache, the same", &target, move |setup| {
                    never_freeing(setup, spread, quick_cache(2 * KEYS))
                }),
        );
    }
    let expiring = |setup| {
        let clock = WorkClock::default();
        ours(setup, Spread::Zipf, TTL, clock.clone(), clock)
    };
    rows.extend([
        Row::speed(
            "ttl-map/full",
            "100 k places, 1 M keys, uniform; get, or else insert",
            full,
        )
        .peer(
            "quick_cache, holding a deadline",
            &[Target::Throughput(0.8)],
            full_quick_cache,
        ),
        Row::speed(
            "ttl-map/after-access",
            "100 k keys, 95% reads, uniform; each read moves a deadline",
            after_access,
        )
        .peer(DASHMAP, &[], dashmap_after_access),
        Row::speed(
            "ttl-map/update",
            "100 k counters, uniform; `update` adds 1",
            update,
        )
        .peer(DASHMAP, &[], dashmap_update),
        Row::crowded(
            "ttl-map",
            "as `ttl-map/zipf-expiring`",
            expiring,
            (DASHMAP, |setup| {
                never_freeing(setup, Spread::Zipf, Dash::default())
            }),
        ),
        Row::allocations(
            "ttl-map/allocations",
            "100 k keys, overwritten",
            50.0,
            |setup| {
                let map = build(HOUR, MonotonicClock::new());
                Load::new(setup, |thread| {
                    let (map, key) = (map.clone(), Spread::Uniform.draws(KEYS, thread));
                    move |step| map.insert(key(step), step)
                })
                .warm(20 * KEYS)
            },
        ),
        Row::speed(
            "ttl-map/sweep",
            "`sweep()` with 1,000 due, 1 M held",
            |_| sweep(10 * KEYS),
        )
        .peer("itself, 100 k held", &[Target::Time(3.0)], |_| sweep(KEYS))
        .one_thread(),
        Row::tenfold("ttl-map/tenfold", "100 k keys", KEYS, |clock| {
            let map = build(HOUR, clock);
            move |n| map.insert(scramble(n), n)
        }),
    ]);
    rows
}

fn build(ttl: Duration, clock: impl Clock) -> TtlMap<u64, u64, Foldhash> {
    TtlMap::<u64, u64>::builder()
        .hasher(Foldhash::default())
        .expire_after_write(ttl)
        .clock(clock)
        .build()
        .unwrap()
}

/// Writes every key, then mixes reads and writes. A yes is a read that found its key live.
fn load(
    setup: Setup,
    spread: Spread,
    clock: WorkClock,
    get: impl Fn(u64) -> Option<u64> + Clone + Send + 'static,
    insert: impl Fn(u64, u64) + Clone + Send + 'static,
) -> Load {
    (0..KEYS).for_each(|key| insert(key, key));
    Load::new(setup, |thread| {
        let (get, insert, clock) = (get.clone(), insert.clone(), clock.clone());
        let (key, mut rng) = (spread.draws(KEYS, thread), Rng::with_seed(!(thread as u64)));
        move |step| {
            clock.tick(step);
            if rng.u8(..20) == 0 {
                insert(key(step), step);
                return false;
            }
            std::hint::black_box(get(key(step))).is_some()
        }
    })
}

fn ours(setup: Setup, spread: Spread, ttl: Duration, clock: impl Clock, work: WorkClock) -> Load {
    let map = build(ttl, clock);
    let (reads, writes) = (map.clone(), map.clone());
    load(
        setup,
        spread,
        work,
        move |key| reads.get(&key),
        move |key, value| writes.insert(key, value),
    )
    .warm(2 * CALLS_PER_TTL)
    .holding(move || map.stats().resident)
}

fn moka(setup: Setup, spread: Spread) -> Load {
    let cache = moka::sync::Cache::<u64, u64>::builder()
        .time_to_live(HOUR)
        .build_with_hasher(Foldhash::default());
    let (reads, writes) = (cache.clone(), cache.clone());
    load(
        setup,
        spread,
        WorkClock::default(),
        move |key| reads.get(&key),
        move |key, value| writes.insert(key, value),
    )
    .warm(CALLS_PER_TTL / 2)
    .holding(move || cache.entry_count())
}

/// A value and its deadline.
type Held = (u64, Timestamp);

/// A map that knows nothing of time.
trait Peer: Send + Sync + 'static {
    fn read(&self, key: u64) -> Option<Held>;
    fn write(&self, key: u64, held: Held);
}

type Dash = DashMap<u64, Held, Foldhash>;
type Scc = scc::HashMap<u64, Held, Foldhash>;
type Papaya = papaya::HashMap<u64, Held, Foldhash>;
type Quick = quick_cache::sync::Cache<u64, Held, UnitWeighter, Foldhash>;

impl Peer for Dash {
    fn read(&self, key: u64) -> Option<Held> {
        self.get(&key).map(|held| *held)
    }

    fn write(&self, key: u64, held: Held) {
        self.insert(key, held);
    }
}

impl Peer for Scc {
    fn read(&self, key: u64) -> Option<Held> {
        self.read_sync(&key, |_, held| *held)
    }

    fn write(&self, key: u64, held: Held) {
        self.upsert_sync(key, held);
    }
}

impl Peer for Papaya {
    fn read(&self, key: u64) -> Option<Held> {
        self.pin().get(&key).copied()
    }

    fn write(&self, key: u64, held: Held) {
        self.pin().insert(key, held);
    }
}

impl Peer for Quick {
    fn read(&self, key: u64) -> Option<Held> {
        self.get(&key)
    }

    fn write(&self, key: u64, held: Held) {
        self.insert(key, held);
    }
}

fn quick_cache(places: u64) -> Quick {
    Quick::with(
        places as usize,
        places,
        UnitWeighter,
        Foldhash::default(),
        Default::default(),
    )
}

fn never_freeing(setup: Setup, spread: Spread, map: impl Peer) -> Load {
    let (clock, map) = (WorkClock::default(), Arc::new(map));
    let (reads, read_clock, write_clock) = (Arc::clone(&map), clock.clone(), clock.clone());
    let get = move |key| {
        let (value, deadline) = reads.read(key)?;
        (read_clock.now() < deadline).then_some(value)
    };
    let insert = move |key, value| map.write(key, (value, write_clock.now() + TTL));
    load(setup, spread, clock, get, insert).warm(2 * CALLS_PER_TTL)
}

fn after_access(setup: Setup) -> Load {
    let clock = WorkClock::default();
    let builder = TtlMap::<u64, u64>::builder()
        .hasher(Foldhash::default())
        .expire_after_access(IDLE);
    let map = builder.clock(clock.clone()).build().unwrap();
    let (reads, writes) = (map.clone(), map.clone());
    let get = move |key| reads.get(&key);
    let insert = move |key, value| writes.insert(key, value);
    load(setup, Spread::Uniform, clock, get, insert)
        .warm(CALLS_PER_TTL)
        .holding(move || map.stats().resident)
}

fn dashmap_after_access(setup: Setup) -> Load {
    let (clock, map) = (WorkClock::default(), Arc::new(Dash::default()));
    let (reads, read_clock, write_clock) = (Arc::clone(&map), clock.clone(), clock.clone());
    let get = move |key| {
        let now = read_clock.now();
        let (value, deadline) = &mut *reads.get_mut(&key)?;
        (now < *deadline).then(|| {
            *deadline = now + IDLE;
            *value
        })
    };
    let insert = move |key, value| map.write(key, (value, write_clock.now() + IDLE));
    load(setup, Spread::Uniform, clock, get, insert).warm(CALLS_PER_TTL)
}

/// Twice the mean gap between updates of a key, so that about one in seven finds its counter expired.
const COUNTER_TTL: Duration = WorkClock::span(2 * KEYS);

/// A yes is an update that found a live counter.
fn counting(
    setup: Setup,
    clock: WorkClock,
    add_one: impl Fn(u64) -> u64 + Clone + Send + 'static,
) -> Load {
    Load::new(setup, |thread| {
        let (add_one, clock) = (add_one.clone(), clock.clone());
        let key = Spread::Uniform.draws(KEYS, thread);
        move |step| {
            clock.tick(step);
            add_one(key(step)) > 1
        }
    })
    .warm(10 * KEYS)
}

fn update(setup: Setup) -> Load {
    let clock = WorkClock::default();
    let map = build(COUNTER_TTL, clock.clone());
    counting(setup, clock, move |key| {
        map.update(&key, |count| count.map_or(1, |count| count + 1))
    })
}

fn dashmap_update(setup: Setup) -> Load {
    let (clock, map) = (WorkClock::default(), Arc::new(Dash::default()));
    counting(setup, clock.clone(), move |key| {
        let now = clock.now();
        let (count, deadline) = &mut *map.entry(key).or_insert((0, now));
        *count = if now < *deadline { *count + 1 } else { 1 };
        *deadline = now + COUNTER_TTL;
        *count
    })
}

/// A yes is a hit.
fn cached(setup: Setup, get_or_insert: impl Fn(u64) -> bool + Clone + Send + 'static) -> Load {
    Load::new(setup, |thread| {
        let (get_or_insert, key) = (
            get_or_insert.clone(),
            Spread::Uniform.draws(10 * KEYS, thread),
        );
        move |step| get_or_insert(key(step))
    })
    .warm(10 * KEYS)
}

fn full(setup: Setup) -> Load {
    let builder = TtlMap::<u64, u64>::builder()
        .hasher(Foldhash::default())
        .expire_after_write(HOUR);
    let map = builder.max_len(KEYS as usize).build().unwrap();
    cached(setup, move |key| {
        map.get(&key).ok_or_else(|| map.insert(key, key)).is_ok()
    })
}

fn full_quick_cache(setup: Setup) -> Load {
    let (cache, clock) = (Arc::new(quick_cache(KEYS)), MonotonicClock::new());
    cached(setup, move |key| {
        let live = cache
            .read(key)
            .filter(|(_, deadline)| clock.now() < *deadline);
        live.ok_or_else(|| cache.write(key, (key, clock.now() + HOUR)))
            .is_ok()
    })
}

/// Deadlines are a millisecond apart. Each call times the sweep of one second, then refills the map.
fn sweep(held: u64) -> Load {
    const DUE: u64 = 1000;
    let clock = ManualClock::default();
    let map = build(HOUR, clock.clone());
    let add = |map: &TtlMap<u64, u64, Foldhash>, n| {
        map.insert_until(scramble(n), n, Timestamp::from_millis(n + 1))
    };
    (0..held).for_each(|n| add(&map, n));
    Load::new(Setup::ONE_THREAD, |_| {
        let (map, clock) = (map.clone(), clock.clone());
        move |step| {
            clock.advance(Duration::from_millis(DUE));
            let start = Instant::now();
            map.sweep();
            let time = start.elapsed();
            assert_eq!(map.stats().resident, held - DUE);
            (0..DUE).for_each(|n| add(&map, held + step * DUE + n));
            time
        }
    })
    .warm(held / DUE)
    .holding(move || map.stats().resident)
}
