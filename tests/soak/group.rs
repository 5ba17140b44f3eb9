//! The stores of one kind, their sweeping, and what watches them.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use transom::{Cause, ManualClock, Stats, Store};

use crate::common::kit::{Entry, Kind, Setup};
use crate::probe::{Probe, ProbedClock};
use crate::sweeping::Passes;
use crate::workloads::{self, Workload};
use crate::{BATCH, Mode};

pub struct Group {
    pub kind: Kind,
    pub probe: Arc<Probe>,
    pub passes: Passes,
    pub stores: Vec<Box<dyn Workload>>,
    /// The sum over its stores.
    pub stats: Box<dyn Fn() -> Stats + Send + Sync>,
    age: Duration,
}

impl Group {
    /// `live` is the steps that steady load takes in one `age`, on all of the stores together.
    pub fn new(kind: Kind, time: &ManualClock, live: u64, age: Duration, mode: Mode) -> Arc<Self> {
        let plan = Plan {
            kind,
            probe: Probe::new(),
            time: time.clone(),
            mode,
            age,
            bound: 6 * live as usize / mode.stores,
        };
        let group = plan.probe.meter.watch(|| Arc::new(workloads::group(&plan)));
        let weak = Arc::downgrade(&group);
        let retry = move |step: u64| {
            if let Some(group) = weak.upgrade() {
                group.write(step / 4..step / 4 + 1, &mut Rng::with_seed(step));
            }
        };
        assert!(group.probe.retry.set(Box::new(retry)).is_ok());
        group
    }

    /// Takes each of the given steps.
    pub fn write(&self, steps: Range<u64>, rng: &mut Rng) {
        // The steps that go to one store in a row, so that a small one is not given a whole batch at once.
        let run = if self.stores.len() == 1 {
            BATCH
        } else {
            BATCH / 10
        };
        for first in steps.clone().step_by(run as usize) {
            let store = &self.stores[(first / run) as usize % self.stores.len()];
            store.take_steps(
                &self.probe,
                self.age,
                first..steps.end.min(first + run),
                rng,
            );
        }
    }
}

/// What a group is built from.
pub struct Plan {
    pub kind: Kind,
    /// A count bound for one store, which only a burst reaches.
    pub bound: usize,
    probe: Arc<Probe>,
    time: ManualClock,
    mode: Mode,
    age: Duration,
}

impl Plan {
    /// The settings of one store.
    pub fn setup<E: Entry<Key = u64>>(&self, capacity: usize) -> Setup<E> {
        let clock = ProbedClock {
            time: self.time.clone(),
            probe: Arc::clone(&self.probe),
            brakes: !self.kind.has_listener(),
        };
        let probe = Arc::clone(&self.probe);
        let listener = move |entry: &E, cause: Cause| probe.leave(*entry.key(), cause);
        Setup {
            capacity: Some(capacity),
            delivery: self.mode.delivery,
            listener: Some(Box::new(listener)),
            per_key: Some(workloads::PER_KEY),
            limit: 20,
            resolution: self.age / 32,
            is_sliding: true,
            ..Setup::new(self.age, &clock)
        }
    }

    pub fn group<S: Store + Workload>(&self, build: impl Fn() -> S) -> Group {
        let stores: Vec<S> = (0..self.mode.stores).map(|_| build()).collect();
        Group {
            kind: self.kind,
            probe: Arc::clone(&self.probe),
            passes: self.mode.swept_by.start(&stores),
            stores: stores
                .iter()
                .map(|store| Box::new(store.clone()) as _)
                .collect(),
            stats: Box::new(move || stores.iter().map(S::stats).reduce(add).unwrap()),
            age: self.age,
        }
    }
}

fn add(mut sum: Stats, more: Stats) -> Stats {
    sum.accepted += more.accepted;
    sum.refused += more.refused;
    sum.resident += more.resident;
    sum.expired += more.expired;
    sum.overflowed += more.overflowed;
    sum.evicted += more.evicted;
    sum.replaced += more.replaced;
    sum.removed += more.removed;
    sum.unfreed += more.unfreed;
    sum.panics += more.panics;
    sum.overdue = sum.overdue.max(more.overdue);
    sum
}
