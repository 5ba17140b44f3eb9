//! The sweeper's thread: its passes over the stores, and its sleeps.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::health::SweeperState;
use super::swept_store::{MIN_SLEEP, Outcome, SweptStore};
use crate::per_cpu::SweepLimit;

/// A slice ends after this long, so that slow listeners hold up other stores no longer than a default sleep.
const SLICE_TIME: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug)]
pub(super) enum Pace {
    Periodic { period: Duration },
    Continuous { max_sleep: Duration },
}

pub(super) struct Worker {
    shared: Arc<SweeperState>,
    pace: Pace,
    slice: usize,
    stores: Vec<SweptStore>,
    /// When the last full pass began. Between two of those, only the stores that are due have slices.
    last_full_pass: Option<Instant>,
}

impl Pace {
    /// The longest time between two full passes.
    fn interval(self) -> Duration {
        let (Self::Periodic { period: interval }
        | Self::Continuous {
            max_sleep: interval,
        }) = self;
        interval
    }
}

impl Worker {
    pub(super) fn new(shared: Arc<SweeperState>, pace: Pace, slice: usize) -> Self {
        Self {
            shared,
            pace,
            slice,
            stores: Vec::new(),
            last_full_pass: None,
        }
    }

    /// Call it on the sweeper's thread.
    pub(super) fn run(mut self) {
        while !self.shared.is_ending() {
            if self.pass() == Outcome::WorkRemains {
                continue;
            }
            match self.pace {
                Pace::Periodic { .. } => self.sleep_until_full_pass(),
                Pace::Continuous { max_sleep } => self.sleep_until_due(max_sleep),
            }
        }
        if let Some(&patience) = self.shared.finish_within.get() {
            self.finish(patience);
        }
    }

    /// Reports all that is due. Another thread may hold some of that, and listeners may add to it, so this
    /// goes round until nothing is left, or for `patience` after the first round.
    fn finish(&mut self, patience: Duration) {
        let mut first_round_ended = None;
        loop {
            self.take_new_stores();
            for store in &mut self.stores {
                store.sweep(SweepLimit::NONE);
            }
            let waited = first_round_ended.get_or_insert_with(Instant::now).elapsed();
            if waited > patience || !self.stores.iter().any(SweptStore::is_overdue) {
                return;
            }
            thread::sleep(MIN_SLEEP);
        }
    }

    fn until_full_pass(&self) -> Duration {
        let rest = |began: Instant| self.pace.interval().saturating_sub(began.elapsed());
        self.last_full_pass.map_or(Duration::ZERO, rest)
    }

    /// Gives a slice to each store that is due, or in a full pass to all that are not idle.
    fn pass(&mut self) -> Outcome {
        self.take_new_stores();
        let (is_full, now) = (self.until_full_pass().is_zero(), Instant::now());
        if is_full {
            self.last_full_pass = Some(now);
        }
        let mut pass = Outcome::CaughtUp;
        self.stores.retain_mut(|store| {
            if store.is_due(now, is_full) && !self.shared.is_ending() {
                store.sweep(SweepLimit {
                    entries: self.slice,
                    until: Some(Instant::now() + SLICE_TIME),
                });
            }
            pass = pass.max(store.outcome);
            if store.outcome == Outcome::Dropped {
                self.shared.roster.forget(&store.engine);
            }
            store.outcome != Outcome::Dropped
        });
        self.shared.record_pass(pass == Outcome::CaughtUp);
        pass
    }

    /// Starts to serve the stores that have been added, and says whether there were any.
    fn take_new_stores(&mut self) -> bool {
        let (new, known) = (self.shared.roster.take_new(), self.stores.len());
        self.stores.extend(new.into_iter().map(SweptStore::new));
        self.stores.len() > known
    }

    fn sleep_until_full_pass(&self) {
        while !self.shared.is_ending()
            && let rest = self.until_full_pass()
            && !rest.is_zero()
        {
            thread::park_timeout(rest);
        }
    }

    fn sleep_until_due(&mut self, max_sleep: Duration) {
        for store in &mut self.stores {
            store.set_alarm(max_sleep);
        }
        let due_at = self.stores.iter().filter_map(|store| store.due_at).min();
        let wait = due_at.map(|due_at| due_at.saturating_duration_since(Instant::now()));
        let sleep = wait.unwrap_or(max_sleep).min(self.until_full_pass());
        // A listener that parks may have used up a wake-up, so look again.
        if !self.take_new_stores()
            && !self.shared.is_ending()
            && !self.stores.iter().any(|store| store.bell.has_rung())
        {
            thread::park_timeout(sleep.max(MIN_SLEEP).min(max_sleep));
        }
    }
}

/// However the thread ends, its health says so.
impl Drop for Worker {
    fn drop(&mut self) {
        self.shared.stop();
    }
}
