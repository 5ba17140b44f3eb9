//! The sweeper's thread.
//!
//! It holds a store strongly only for one call, inside `contain`: if the user drops the last handle
//! meanwhile, the store's values are dropped here.

use std::mem;
use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::health::SweeperState;
use crate::base::report::panics::contain;
use crate::base::sync::{AtomicBool, Ordering};
use crate::base::time::{Deadline, Span};
use crate::cores::engine::Engine;
use crate::local::{SweepLimit, Wake};

/// Deadlines closer together than this share a wake-up.
const MIN_SLEEP: Duration = Duration::from_micros(100);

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

/// What the sweeper's thread knows of one store.
struct SweptStore {
    engine: Weak<dyn Engine>,
    /// Set by `wake`, which the store's alarm calls for as long as it lives.
    has_rung: Arc<AtomicBool>,
    wake: Arc<Wake>,
    is_subscribed: bool,
    /// How its last slice ended.
    outcome: Outcome,
    /// Whether its alarm has been set since that slice.
    is_alarm_set: bool,
    /// When it needs a slice, if that is known.
    due_at: Option<Instant>,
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
        while !self.shared.is_stopped() {
            if self.pass() == Outcome::WorkRemains {
                continue;
            }
            match self.pace {
                Pace::Periodic { .. } => self.sleep_until_full_pass(),
                Pace::Continuous { max_sleep } => self.sleep_until_due(max_sleep),
            }
        }
    }

    fn until_full_pass(&self) -> Duration {
        let rest = |began: Instant| self.pace.interval().saturating_sub(began.elapsed());
        self.last_full_pass.map_or(Duration::ZERO, rest)
    }

    /// Gives a slice to each store that is due, or in a full pass to all.
    fn pass(&mut self) -> Outcome {
        let is_full = self.sync_with_roster() || self.until_full_pass().is_zero();
        let now = Instant::now();
        if is_full {
            self.last_full_pass = Some(now);
        }
        let mut pass = Outcome::CaughtUp;
        for store in &mut self.stores {
            if store.is_due(now) || is_full {
                if self.shared.is_stopped() {
                    return pass;
                }
                store.sweep(self.slice);
            }
            pass = pass.max(store.outcome);
        }
        self.shared.record_pass(pass == Outcome::CaughtUp);
        pass
    }

    /// Brings `stores` into line with the roster, and says whether that had changed.
    fn sync_with_roster(&mut self) -> bool {
        let known = self.stores.iter().map(|store| &store.engine);
        let changed = !self.shared.roster.matches(known);
        if changed {
            let serve = |engine| SweptStore::new(engine, thread::current());
            self.stores = self.shared.roster.alive().into_iter().map(serve).collect();
            self.last_full_pass = None;
        }
        changed
    }

    fn sleep_until_full_pass(&self) {
        while !self.shared.is_stopped()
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
        let has_rung = |store: &SweptStore| store.has_rung.load(Ordering::Relaxed);
        if !self.sync_with_roster()
            && !self.shared.is_stopped()
            && !self.stores.iter().any(has_rung)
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

impl SweptStore {
    fn new(engine: Weak<dyn Engine>, sweeper: Thread) -> Self {
        let has_rung = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&has_rung);
        let wake = move || {
            // Release pairs with `is_due`, so that the slice finds what the write did.
            // Beyond loom: the sweeper is a real thread, which loom cannot run.
            flag.store(true, Ordering::Release);
            sweeper.unpark();
        };
        Self {
            engine,
            has_rung,
            wake: Arc::new(wake),
            is_subscribed: false,
            outcome: Outcome::CaughtUp,
            is_alarm_set: false,
            due_at: None,
            awaited: None,
        }
    }

    fn is_due(&self, now: Instant) -> bool {
        // Acquire pairs with the wake-up in `new`.
        // Beyond loom: as there.
        let has_rung =
            self.has_rung.load(Ordering::Relaxed) && self.has_rung.swap(false, Ordering::Acquire);
        has_rung
            || self.outcome == Outcome::WorkRemains
            || self.due_at.is_some_and(|due_at| due_at <= now)
    }

    fn sweep(&mut self, slice: usize) {
        let slice = SweepLimit {
            entries: slice,
            until: Some(Instant::now() + SLICE_TIME),
        };
        let sweep = || {
            self.engine
                .upgrade()
                .is_some_and(|store| store.sweep_at_most(slice))
        };
        (self.due_at, self.is_alarm_set) = (None, false);
        self.outcome = match contain(sweep) {
            Some(false) => Outcome::CaughtUp,
            Some(true) => Outcome::WorkRemains,
            None => Outcome::Panicked,
        };
    }

    /// After a slice, works out when the next is due, and has a write ring for an earlier deadline.
    fn set_alarm(&mut self, max_sleep: Duration) {
        let floor = match self.outcome {
            _ if mem::replace(&mut self.is_alarm_set, true) => return,
            Outcome::Panicked => 10 * MIN_SLEEP,
            _ => Duration::ZERO,
        };
        let wait = contain(|| self.wait(max_sleep)).flatten();
        self.due_at = wait.and_then(|wait| Instant::now().checked_add(wait.max(floor)));
    }

    /// Sets the store's alarm, and returns how long until it needs a slice, if it has a deadline.
    fn wait(&mut self, max_sleep: Duration) -> Option<Duration> {
        let store = self.engine.upgrade()?;
        if !self.is_subscribed {
            store.alarm().subscribe(&self.wake);
            self.is_subscribed = true;
        }
        let now = store.context().now();
        let latest = Span::from(max_sleep).after(now);
        store.alarm().set(store.next_deadline().min(latest));
        // A write that came before the alarm was set did not ring it.
        let next = store.next_deadline();
        let wait = next.arrival()?.duration_since(now);

        // A deadline may still be there after its wait: the clock is not real time, or another thread
        // holds the work. Sleeping for as long again as it is overdue doubles each sleep, instead
        // of spinning.
        let real_now = Instant::now();
        let expected = match self.awaited {
            Some((deadline, expected)) if deadline == next => expected,
            _ => real_now.checked_add(wait)?,
        };
        self.awaited = Some((next, expected));
        Some(wait.max(real_now.saturating_duration_since(expected)))
    }
}
