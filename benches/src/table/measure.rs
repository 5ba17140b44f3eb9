//! Takes the figures of one row.

use std::time::{Duration, Instant};

use transom::ManualClock;

use super::median;
use crate::heap::Meter;
use crate::{Load, Row, Setup, Speed, Target};

pub(super) const PERCENTILES: [f64; 5] = [50.0, 90.0, 99.0, 99.9, 99.99];

/// How long to measure.
#[derive(Clone, Copy, Debug)]
pub struct Effort {
    pub rounds: usize,
    pub length: Duration,
    /// How often a store is built, in the rows that fill one from empty.
    pub(super) builds: usize,
}

impl Effort {
    pub const FULL: Self = Self {
        rounds: 9,
        length: Duration::from_millis(200),
        builds: 3,
    };
    pub const QUICK: Self = Self {
        rounds: 3,
        length: Duration::from_millis(100),
        builds: 1,
    };
}

/// A timed row at one number of threads.
#[derive(Debug)]
pub struct Timed {
    pub title: String,
    pub threads: usize,
    /// In the order of the row's sides. One that was skipped has none.
    pub sides: Vec<Option<Figures>>,
}

impl Timed {
    /// The run with the median ratio of transom's rate to its first peer's.
    pub(super) fn median_of(mut runs: Vec<Self>) -> Self {
        runs.sort_by(|a, b| a.ratio().total_cmp(&b.ratio()));
        runs.swap_remove(runs.len() / 2)
    }

    fn ratio(&self) -> f64 {
        let mut sides = self.sides.iter().flatten();
        match (sides.next(), sides.next()) {
            (Some(ours), Some(theirs)) => {
                median(ours.rates.iter().zip(&theirs.rates).map(|(a, b)| a / b))
            }
            _ => 1.0,
        }
    }
}

/// One side's figures. Each list has an item for each round.
#[derive(Debug, Default)]
pub struct Figures {
    pub label: String,
    pub rates: Vec<f64>,
    /// The nanoseconds at each of the percentiles, if the row needs them.
    pub tails: Vec<[f64; PERCENTILES.len()]>,
    pub yes: Vec<f64>,
    pub held: Vec<f64>,
}

impl Figures {
    pub(super) fn tail(&self, percentile: f64) -> Vec<f64> {
        let index = PERCENTILES.iter().position(|&known| known == percentile);
        let index = index.expect("a target names one of the percentiles");
        self.tails.iter().map(|round| round[index]).collect()
    }

    fn add_round(&mut self, load: &Load, length: Duration, tails: bool) {
        load.settle(length / 5);
        let round = load.round(length, false);
        self.rates.push(round.rate);
        self.yes.extend(round.yes);
        self.held.extend(load.held().map(|entries| entries as f64));
        if tails {
            let latencies = load.round(length, true).latencies;
            self.tails
                .push(PERCENTILES.map(|p| latencies.value_at_percentile(p) as f64));
        }
    }
}

/// Builds every side, then has them take turns, so that the machine's moods fall on all alike.
pub(super) fn speed(row: &Row, speed: &Speed, setup: Setup, effort: Effort) -> Timed {
    let mut targets = speed.sides.iter().flat_map(|side| &side.targets);
    let tails = speed.charted || targets.any(|target| matches!(target, Target::Tail(..)));
    let mut sides = Vec::new();
    for side in &speed.sides {
        let load = (side.build)(setup)
            .inspect_err(|why| eprintln!("{}: skipping {}: {why}", row.name, side.label));
        sides.push(load.ok().map(|load| {
            (
                load,
                Figures {
                    label: side.label.clone(),
                    ..Figures::default()
                },
            )
        }));
    }
    for _ in 0..effort.rounds {
        for (load, figures) in sides.iter_mut().flatten() {
            figures.add_round(load, effort.length, tails);
        }
    }
    Timed {
        title: format!("{}: {}", row.name, row.workload),
        threads: setup.threads,
        sides: sides
            .into_iter()
            .map(|side| side.map(|(_, figures)| figures))
            .collect(),
    }
}

/// A store that was filled, and then outlived all its entries.
#[derive(Clone, Copy, Debug)]
pub(super) struct Aged {
    pub(super) bytes_per_entry: f64,
    /// The nanoseconds of the slowest of the first [`FIRST_WRITES`] afterwards.
    pub(super) slowest_write: f64,
}

pub(super) const FIRST_WRITES: u64 = 10_000;

pub(super) fn aged<W: FnMut(u64)>(
    build: impl Fn(ManualClock) -> W,
    entries: u64,
    effort: Effort,
) -> Aged {
    let once = |_| {
        let clock = ManualClock::default();
        let meter = Meter::start();
        let mut write = build(clock.clone());
        let mut timed_write = |n| {
            clock.advance(Duration::from_micros(1));
            let start = Instant::now();
            write(n);
            start.elapsed().as_nanos() as f64
        };
        (0..entries).for_each(|n| _ = timed_write(n));
        let bytes_per_entry = meter.per_entry(entries);
        drop(meter);
        clock.advance(Duration::from_hours(24));
        let slowest_write = (entries..entries + FIRST_WRITES)
            .map(timed_write)
            .fold(0.0, f64::max);
        Aged {
            bytes_per_entry,
            slowest_write,
        }
    };
    let runs: Vec<_> = (0..effort.builds).map(once).collect();
    Aged {
        bytes_per_entry: median(runs.iter().map(|run| run.bytes_per_entry)),
        // The store's own work recurs in every run, and the machine's stalls do not.
        slowest_write: runs
            .iter()
            .map(|run| run.slowest_write)
            .fold(f64::INFINITY, f64::min),
    }
}
