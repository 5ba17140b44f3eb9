//! The sweeper's thread.
//!
//! It holds a store strongly only for one call, inside `contain`: if the user drops the last handle
//! meanwhile, the store's values are dropped here.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use super::health::Shared;
use crate::base::report::panics::contain;
use crate::base::time::{Deadline, Span};
use crate::cores::support::Wake;
use crate::stores::common::Engine;

/// Deadlines closer together than this share a wake-up.
const MIN_SLEEP: Duration = Duration::from_micros(100);

#[derive(Clone, Copy, Debug)]
pub(super) enum Pace {
    Periodic { period: Duration },
    Continuous { max_sleep: Duration },
}

pub(super) struct Worker {
    shared: Arc<Shared>,
    pace: Pace,
    slice: usize,
    /// The stores' alarms ring for as long as this lives.
    wake: Arc<Wake>,
    stores: Vec<Served>,
}

struct Served {
    engine: Weak<dyn Engine>,
    subscribed: bool,
    /// Its next deadline, and the real time at which that was first expected.
    awaited: Option<(Deadline, Instant)>,
}

/// How a pass, or one store's slice of it, ended. The greatest stands for the pass.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    CaughtUp,
    /// Trying again at once would only panic again.
    Panicked,
    WorkRemains,
}

impl Worker {
    /// Call it on the sweeper's thread.
    pub(super) fn new(shared: Arc<Shared>, pace: Pace, slice: usize) -> Self {
        let thread = thread::current();
        Self {
            shared,
            pace,
            slice,
            wake: Arc::new(move || thread.unpark()),
            stores: Vec::new(),
        }
    }

    pub(super) fn run(mut self) {
        while !self.shared.is_stopped() {
            let began = Instant::now();
            let outcome = self.catch_up();
            match self.pace {
                Pace::Periodic { period } => self.sleep_out(began, period),
                Pace::Continuous { max_sleep } => self.sleep_until_due(outcome, max_sleep),
            }
        }
    }

    /// Makes passes until no work remains.
    fn catch_up(&mut self) -> Outcome {
        loop {
            self.take_roll();
            let mut pass = Outcome::CaughtUp;
            for store in &self.stores {
                if self.shared.is_stopped() {
                    return pass;
                }
                pass = pass.max(store.sweep(self.slice));
            }
            self.shared.record_pass(pass == Outcome::CaughtUp);
            if pass != Outcome::WorkRemains {
                return pass;
            }
        }
    }

    /// Brings `stores` into line with the roster, and says whether that had changed.
    fn take_roll(&mut self) -> bool {
        let listed = self.shared.roster.alive();
        let known = self.stores.iter().map(|store| store.engine.as_ptr().addr());
        let changed = !known.eq(listed.iter().map(|engine| engine.as_ptr().addr()));
        if changed {
            self.stores = listed.into_iter().map(Served::new).collect();
        }
        changed
    }

    fn sleep_out(&self, began: Instant, period: Duration) {
        while !self.shared.is_stopped()
            && let Some(rest) = period.checked_sub(began.elapsed())
        {
            thread::park_timeout(rest);
        }
    }

    fn sleep_until_due(&mut self, outcome: Outcome, max_sleep: Duration) {
        let waits = self
            .stores
            .iter_mut()
            .filter_map(|store| contain(|| store.set_alarm(&self.wake, max_sleep)).flatten());
        let floor = match outcome {
            Outcome::Panicked => 10 * MIN_SLEEP,
            _ => MIN_SLEEP,
        };
        let sleep = waits.min().unwrap_or(max_sleep).max(floor).min(max_sleep);
        // A listener that parks may have used up the wake-up from `add` or `stop`, so look again.
        if !self.take_roll() && !self.shared.is_stopped() {
            thread::park_timeout(sleep);
        }
    }
}

/// However the thread ends, its health says so.
impl Drop for Worker {
    fn drop(&mut self) {
        self.shared.stop();
    }
}

impl Served {
    fn new(engine: Weak<dyn Engine>) -> Self {
        Self {
            engine,
            subscribed: false,
            awaited: None,
        }
    }

    fn sweep(&self, slice: usize) -> Outcome {
        let sweep = || {
            self.engine
                .upgrade()
                .is_some_and(|store| store.sweep_at_most(slice))
        };
        match contain(sweep) {
            Some(false) => Outcome::CaughtUp,
            Some(true) => Outcome::WorkRemains,
            None => Outcome::Panicked,
        }
    }

    /// Has a write call `wake` for an earlier deadline, and returns how long to sleep.
    fn set_alarm(&mut self, wake: &Arc<Wake>, max_sleep: Duration) -> Option<Duration> {
        let store = self.engine.upgrade()?;
        if !self.subscribed {
            store.alarm().subscribe(wake);
            self.subscribed = true;
        }
        let now = store.context().now();
        let latest = Span::from(max_sleep).after(now);
        store.alarm().set(store.next_deadline().min(latest));
        // A write that came before the alarm was set did not ring it.
        let next = store.next_deadline();
        let wait = next.arrival()?.duration_since(now);

        // A deadline can outstay its time: the clock is not real time, or another thread holds the
        // work. Sleeping for as long again as it is overdue doubles each sleep, instead of spinning.
        let real_now = Instant::now();
        let expected = match self.awaited {
            Some((deadline, expected)) if deadline == next => expected,
            _ => real_now.checked_add(wait)?,
        };
        self.awaited = Some((next, expected));
        Some(wait.max(real_now.saturating_duration_since(expected)))
    }
}
