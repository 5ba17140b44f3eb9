//! `RollupMap`, against a map of hand-made rings.

use std::array;
use std::collections::VecDeque;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use transom::{MonotonicClock, RollupMap, Summary, Timestamp, Totals};

use crate::input::Spread;
use crate::{Foldhash, Load, Row, Setup, Target};

const KEYS: u64 = 100_000;
const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);
/// Each tier's `max_age` and `resolution`.
const TIERS: [(Duration, Duration); 3] = [
    (HOUR, MINUTE),
    (DAY, HOUR),
    (Duration::from_hours(720), DAY),
];
/// The values that a key has before it is read, spread over the last tier.
const HISTORY: u64 = 20;

pub(super) fn rows() -> Vec<Row> {
    const PEER: &str = "`DashMap` of rings";
    let workload = "three tiers of `Totals`, 100 k keys, Zipf";
    vec![
        Row::speed("rollup-map/insert", workload, inserts::<Ours>).peer(
            PEER,
            &[Target::Throughput(0.6)],
            inserts::<Rings>,
        ),
        Row::speed(
            "rollup-map/read",
            "the same, three spans of 20 values",
            reads::<Ours>,
        )
        .peer(PEER, &[], reads::<Rings>),
        Row::heap(
            "rollup-map/heap",
            "heap per key that holds one value",
            300.0,
            |meter| {
                let map = Ours::new();
                (0..KEYS).for_each(|key| map.insert(&key, key));
                meter.per_entry(KEYS)
            },
        ),
    ]
}

trait Tiered: Clone + Send + 'static {
    fn new() -> Self;

    fn add(&self, key: u64, value: u64);

    /// Each call on a key has a later timestamp than the last.
    fn add_at(&self, key: u64, timestamp: Timestamp, value: u64);

    /// The key's totals over each tier's `max_age`.
    fn totals(&self, key: u64) -> [Totals<u64>; 3];
}

fn inserts<T: Tiered>(setup: Setup) -> Load {
    let map = T::new();
    Load::new(setup, |thread| {
        let (map, key) = (map.clone(), Spread::Zipf.draws(KEYS, thread));
        move |step| map.add(key(step), step)
    })
    .warm(50 * KEYS)
}

fn reads<T: Tiered>(setup: Setup) -> Load {
    let (map, now) = (T::new(), MonotonicClock::new().now());
    // Each is about half as old as the one before, so every tier has some.
    for halvings in 0..HISTORY {
        let timestamp = now - 29 * DAY / (1 << halvings);
        (0..KEYS).for_each(|key| map.add_at(key, timestamp, key));
    }
    Load::new(setup, |thread| {
        let (map, key) = (map.clone(), Spread::Zipf.draws(KEYS, thread));
        move |step| black_box(map.totals(key(step)))[2].count()
    })
    .warm(KEYS)
}

type Ours = RollupMap<u64, u64, Totals<u64>, Foldhash>;

impl Tiered for Ours {
    fn new() -> Self {
        let [first, later @ ..] = TIERS;
        let builder = RollupMap::builder(first.0, first.1).hasher(Foldhash::default());
        let builder = (later.into_iter()).fold(builder, |all, tier| all.and(tier.0, tier.1));
        builder.build().unwrap()
    }

    fn add(&self, key: u64, value: u64) {
        self.insert(&key, value);
    }

    fn add_at(&self, key: u64, timestamp: Timestamp, value: u64) {
        self.insert_at(&key, timestamp, value).unwrap();
    }

    fn totals(&self, key: u64) -> [Totals<u64>; 3] {
        let view = self.read(&key);
        TIERS.map(|(max_age, _)| view.summarize_within(max_age))
    }
}

/// The slots that have values, each with its end.
type Ring = VecDeque<(Timestamp, Totals<u64>)>;

/// It never frees a key, and puts a late value in the newest slot.
#[derive(Clone)]
struct Rings(Arc<DashMap<u64, [Ring; 3], Foldhash>>, MonotonicClock);

impl Tiered for Rings {
    fn new() -> Self {
        Self(Arc::default(), MonotonicClock::new())
    }

    fn add(&self, key: u64, value: u64) {
        self.add_at(key, self.1.now(), value);
    }

    fn add_at(&self, key: u64, timestamp: Timestamp, value: u64) {
        let mut rings = self.0.entry(key).or_default();
        for (ring, (max_age, resolution)) in rings.iter_mut().zip(TIERS) {
            if ring.back().is_none_or(|(end, _)| *end <= timestamp) {
                ring.retain(|(end, _)| timestamp < *end + max_age);
                let slot = resolution.as_nanos() as u64;
                let end = Timestamp::from_nanos((timestamp.as_nanos() / slot + 1) * slot);
                ring.push_back((end, Totals::default()));
            }
            ring.back_mut().unwrap().1.add(timestamp, &value);
        }
    }

    fn totals(&self, key: u64) -> [Totals<u64>; 3] {
        let (rings, now) = (self.0.get(&key).unwrap(), self.1.now());
        array::from_fn(|tier| {
            let (ring, (max_age, _), mut total) = (&rings[tier], TIERS[tier], Totals::default());
            let live = ring.iter().filter(|(end, _)| now < *end + max_age);
            live.for_each(|(_, slot)| total.merge(slot));
            total
        })
    }
}
