//! One kind of store behind one interface: its stores, their sweeping, and what watches them.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use transom::{ManualClock, Stats, Store};

use crate::probe::{Probe, ProbedClock};
use crate::sweeping::Passes;
use crate::{BATCH, Mode};

type Write = dyn Fn(Range<u64>, &mut Rng) + Send + Sync;
/// Begins a call, runs its argument, which takes long, and then finishes the call.
type Slow = dyn Fn(u64, &mut dyn FnMut()) + Send + Sync;

pub struct Subject {
    pub name: &'static str,
    pub probe: Arc<Probe>,
    pub has_listener: bool,
    pub passes: Passes,
    /// The sum over its stores.
    pub stats: Box<dyn Fn() -> Stats + Send + Sync>,
    /// Takes each of the given steps.
    pub write: Box<Write>,
    /// Holds a view or an iterator. It is given the number of a recent step.
    pub read_slowly: Box<Slow>,
    /// Waits in each closure that the store takes. It is given a number that no step or earlier call has.
    pub call_slowly: Box<Slow>,
}

/// What a subject is built from.
pub struct Setup {
    pub probe: Arc<Probe>,
    pub time: ManualClock,
    pub name: &'static str,
    pub has_listener: bool,
    pub mode: Mode,
    /// The steps that steady load takes in one `age`, on all of the stores together.
    pub live: u64,
    pub age: Duration,
}

impl Setup {
    pub fn clock(&self) -> ProbedClock {
        ProbedClock {
            time: self.time.clone(),
            probe: Arc::clone(&self.probe),
            brakes: !self.has_listener,
        }
    }

    /// A count bound for one store, which only a burst reaches.
    pub fn bound(&self) -> usize {
        6 * self.live as usize / self.mode.stores
    }

    pub fn subject<S: Store>(
        &self,
        build: impl Fn() -> S,
        write: impl Fn(&S, &Probe, Range<u64>, &mut Rng) + Send + Sync + 'static,
        read_slowly: fn(&S, u64, &mut dyn FnMut()),
        call_slowly: fn(&S, &Probe, u64, &mut dyn FnMut()),
    ) -> Subject {
        let stores: Arc<[S]> = (0..self.mode.stores).map(|_| build()).collect();
        // The steps that go to one store in a row, so that a small one is not given a whole batch at once.
        let run = if stores.len() == 1 { BATCH } else { BATCH / 10 };
        let write = Arc::new(
            move |stores: &[S], probe: &Probe, steps: Range<u64>, rng: &mut Rng| {
                for first in steps.clone().step_by(run as usize) {
                    let store = &stores[(first / run) as usize % stores.len()];
                    write(store, probe, first..steps.end.min(first + run), rng);
                }
            },
        );

        let (again, weak) = (
            Arc::clone(&write),
            (Arc::downgrade(&stores), Arc::downgrade(&self.probe)),
        );
        let retry = move |step: u64| {
            if let (Some(stores), Some(probe)) = (weak.0.upgrade(), weak.1.upgrade()) {
                again(
                    &stores,
                    &probe,
                    step / 4..step / 4 + 1,
                    &mut Rng::with_seed(step),
                );
            }
        };
        assert!(self.probe.retry.set(Box::new(retry)).is_ok());

        let [written, counted] = [(); 2].map(|()| Arc::clone(&stores));
        let [viewed, called] = [(); 2].map(|()| stores[0].clone());
        let [writes, calls] = [(); 2].map(|()| Arc::clone(&self.probe));
        Subject {
            name: self.name,
            probe: Arc::clone(&self.probe),
            has_listener: self.has_listener,
            passes: self.mode.swept_by.start(&stores),
            stats: Box::new(move || counted.iter().map(S::stats).reduce(add).unwrap()),
            write: Box::new(move |steps, rng| write(&written, &writes, steps, rng)),
            read_slowly: Box::new(move |step, meanwhile| read_slowly(&viewed, step, meanwhile)),
            call_slowly: Box::new(move |key, meanwhile| {
                call_slowly(&called, &calls, key, meanwhile)
            }),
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
    sum.panics += more.panics;
    sum.overdue = sum.overdue.max(more.overdue);
    sum
}
