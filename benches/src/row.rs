//! What a row of the table is made of.
#![allow(missing_debug_implementations)] // They are mostly closures.

use std::io;
use std::time::Duration;

use hdrhistogram::Histogram;
use transom::ManualClock;

use crate::heap::Meter;
use crate::{Load, Setup};

/// What is asked of our side, as a multiple of the peer's figure.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    /// At least this many times the calls a second.
    Throughput(f64),
    /// At most this many times the time of a call.
    Time(f64),
    /// At this percentile (50, 90, 99, 99.9 or 99.99), at most this many times the latency.
    Tail(f64, f64),
}

pub struct Row {
    /// `store/workload`, in lower case. Filters match it.
    pub name: String,
    pub workload: String,
    pub kind: Kind,
}

/// Makes the `n`th write to a store.
type Write = Box<dyn FnMut(u64)>;

/// The name of one pass over all of a store's entries, and how long it took.
pub type Pass = (&'static str, Duration);

pub enum Kind {
    Speed(Speed),
    Heap {
        most: f64,
        unit: &'static str,
        measure: Box<dyn Fn(&Meter) -> f64>,
    },
    Lateness {
        most_p99: Duration,
        round: Box<dyn Fn(Duration) -> Histogram<u64>>,
    },
    Passes {
        entries: u64,
        /// Whether it is a row of `--tenfold`.
        tenfold: bool,
        round: Box<dyn Fn() -> Vec<Pass>>,
    },
    Tenfold {
        entries: u64,
        build: Box<dyn Fn(ManualClock) -> Write>,
    },
}

pub struct Speed {
    /// Ours, then the peers.
    pub sides: Vec<Side>,
    pub one_thread: bool,
    pub charted: bool,
}

pub struct Side {
    pub label: String,
    pub targets: Vec<Target>,
    /// Whether it needs a program that may not be installed, so that `build` may fail.
    pub optional: bool,
    pub build: Box<dyn Fn(Setup) -> io::Result<Load>>,
}

impl Row {
    /// A timed row, whose own side is `ours`. The peers follow.
    pub fn speed(
        name: impl Into<String>,
        workload: impl Into<String>,
        ours: impl Fn(Setup) -> Load + 'static,
    ) -> Self {
        let speed = Speed {
            sides: Vec::new(),
            one_thread: false,
            charted: false,
        };
        Self::new(name, workload, Kind::Speed(speed)).peer("transom", &[], ours)
    }

    /// A row whose `measure` builds and fills a store, and returns its [`Meter::per_entry`].
    pub fn heap(
        name: impl Into<String>,
        workload: impl Into<String>,
        most_bytes: f64,
        measure: impl Fn(&Meter) -> f64 + 'static,
    ) -> Self {
        Self::new(
            name,
            workload,
            Kind::Heap {
                most: most_bytes,
                unit: "B",
                measure: Box::new(measure),
            },
        )
    }

    /// A row that counts the allocator's calls in a steady `load` of writes, on one thread.
    pub fn allocations(
        name: &str,
        workload: &str,
        most: f64,
        load: impl Fn(Setup) -> Load + 'static,
    ) -> Self {
        let measure =
            Box::new(move |meter: &Meter| meter.calls_per_thousand(load(Setup::ONE_THREAD)));
        let workload = format!("allocator calls per 1,000 writes: {workload}");
        Self::new(
            name,
            workload,
            Kind::Heap {
                most,
                unit: "calls",
                measure,
            },
        )
    }

    /// A row of p99.9 beside a peer with locks, with eight threads on each core.
    pub fn crowded(
        store: &str,
        workload: &str,
        ours: impl Fn(Setup) -> Load + 'static,
        (label, peer): (&str, impl Fn(Setup) -> Load + 'static),
    ) -> Self {
        let crowd = |setup: Setup| Setup {
            threads: 8 * setup.threads,
        };
        let workload = format!("8 threads a core, {workload}");
        Self::speed(format!("{store}/crowded"), workload, move |setup| {
            ours(crowd(setup))
        })
        .peer(label, &[Target::Tail(99.9, 0.1)], move |setup| {
            peer(crowd(setup))
        })
    }

    /// A row whose `round` runs for about the given time, and returns how late each event was, in
    /// nanoseconds.
    pub fn lateness(
        name: impl Into<String>,
        workload: impl Into<String>,
        most_p99: Duration,
        round: impl Fn(Duration) -> Histogram<u64> + 'static,
    ) -> Self {
        let round = Box::new(round);
        Self::new(name, workload, Kind::Lateness { most_p99, round })
    }

    /// A row whose `round` fills a store with the given number of entries and times passes over all
    /// of them, and a row of `--tenfold` that does the same with ten times as many.
    pub fn passes(
        name: &str,
        workload: &str,
        entries: u64,
        round: fn(u64) -> Vec<Pass>,
    ) -> [Self; 2] {
        [(entries, false), (10 * entries, true)].map(|(entries, tenfold)| {
            let round = Box::new(move || round(entries));
            let workload = format!("{workload}, {} M entries", entries as f64 / 1e6);
            Self::new(
                name,
                workload,
                Kind::Passes {
                    entries,
                    tenfold,
                    round,
                },
            )
        })
    }

    /// Whether `--tenfold` runs it.
    pub fn is_tenfold(&self) -> bool {
        matches!(
            self.kind,
            Kind::Tenfold { .. } | Kind::Passes { tenfold: true, .. }
        )
    }

    /// A row of `--tenfold`. `build` makes a store whose entries live for an hour on the given clock,
    /// and returns a closure that adds entry number `n`.
    ///
    /// The store is given `entries`, or ten times as many, a microsecond apart. Then a day passes.
    pub fn tenfold<W: FnMut(u64) + 'static>(
        name: impl Into<String>,
        workload: impl Into<String>,
        entries: u64,
        build: impl Fn(ManualClock) -> W + 'static,
    ) -> Self {
        let build = Box::new(move |clock| Box::new(build(clock)) as Write);
        Self::new(name, workload, Kind::Tenfold { entries, build })
    }

    fn new(name: impl Into<String>, workload: impl Into<String>, kind: Kind) -> Self {
        Self {
            name: name.into(),
            workload: workload.into(),
            kind,
        }
    }

    /// Adds a peer. With no targets, its ratio is only reported.
    pub fn peer(
        self,
        label: &str,
        targets: &[Target],
        build: impl Fn(Setup) -> Load + 'static,
    ) -> Self {
        self.side(label, targets, false, move |setup| Ok(build(setup)))
    }

    /// Adds a peer that is skipped, with a message, if it cannot be started.
    pub fn optional_peer(
        self,
        label: &str,
        targets: &[Target],
        build: impl Fn(Setup) -> io::Result<Load> + 'static,
    ) -> Self {
        self.side(label, targets, true, build)
    }

    fn side(
        mut self,
        label: &str,
        targets: &[Target],
        optional: bool,
        build: impl Fn(Setup) -> io::Result<Load> + 'static,
    ) -> Self {
        let side = Side {
            label: label.into(),
            targets: targets.into(),
            optional,
            build: Box::new(build),
        };
        self.as_speed().sides.push(side);
        self
    }

    /// Runs the row on one thread only.
    pub fn one_thread(mut self) -> Self {
        self.as_speed().one_thread = true;
        self
    }

    /// Puts the row in the chart.
    pub fn charted(mut self) -> Self {
        self.as_speed().charted = true;
        self
    }

    fn as_speed(&mut self) -> &mut Speed {
        match &mut self.kind {
            Kind::Speed(speed) => speed,
            _ => panic!("{} is not a timed row", self.name),
        }
    }
}
