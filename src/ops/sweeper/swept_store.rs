//! What the sweeper's thread knows of one store, and when it gives that store a slice.
//!
//! A store has a slice when it is due, when its alarm rings, and in each full pass. Once several slices in a row
//! have found nothing to do, it is *idle*: any write that makes work then rings its alarm, and full passes skip it.
//!
//! The thread holds a store strongly only for one call, inside `contain`: if the user drops the last handle
//! meanwhile, the store's values are dropped here.

use std::mem;
use std::sync::Weak;
use std::time::{Duration, Instant};

use crate::base::report::panics::contain;
use crate::base::time::{Deadline, Span};
use crate::per_cpu::engine::Engine;
use crate::per_cpu::{Bell, SweepLimit};

/// Deadlines closer together than this share a wake-up. It is also the pause between two looks at another thread.
pub(super) const MIN_SLEEP: Duration = Duration::from_micros(100);

/// A store is idle after this many slices that found nothing. A write to an idle store pays for waking the
/// sweeper, so a store that is written often must not become one.
const IDLE_AFTER: u8 = 10;

/// An idle store still has a slice this often, for what rings no alarm: a step of the system's time, a reserved
/// write, and the drop of its last handle.
const IDLE_SLEEP: Duration = Duration::from_secs(1);

pub(super) struct SweptStore {
    pub(super) engine: Weak<dyn Engine>,
    /// The store's alarm rings it.
    pub(super) bell: Bell,
    is_subscribed: bool,
    /// How its last slice ended.
    pub(super) outcome: Outcome,
    /// Whether its alarm has been set since that slice.
    is_alarm_set: bool,
    /// The latest slices in a row that found nothing to do.
    empty_slices: u8,
    attention: Attention,
    /// When it needs a slice, if that is known.
    pub(super) due_at: Option<Instant>,
    /// Its next deadline, and the real time at which that was first expected.
    awaited: Option<(Deadline, Instant)>,
}

/// What a full pass does for a store.
#[derive(Clone, Copy)]
enum Attention {
    Sweep,
    /// The store is idle until this deadline, on a clock that may reach it at any moment.
    ReadClock(Deadline),
    /// The store is idle, and `due_at` says for how long.
    Skip,
}

/// How a pass, or one store's slice of it, ended. The greatest stands for the pass.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Outcome {
    /// The store's last handle has gone.
    Dropped,
    CaughtUp,
    /// Trying again at once would only panic again.
    Panicked,
    WorkRemains,
}

impl SweptStore {
    /// Call it on the sweeper's thread.
    pub(super) fn new(engine: Weak<dyn Engine>) -> Self {
        Self {
            engine,
            bell: Bell::for_this_thread(),
            is_subscribed: false,
            outcome: Outcome::WorkRemains,
            is_alarm_set: false,
            // A store that nobody writes is idle at once.
            empty_slices: IDLE_AFTER - 1,
            attention: Attention::Sweep,
            due_at: None,
            awaited: None,
        }
    }

    /// Whether it needs a slice in the pass that began at `now`.
    pub(super) fn is_due(&mut self, now: Instant, is_full_pass: bool) -> bool {
        if self.bell.answer() {
            self.empty_slices = 0;
            return true;
        }
        let is_wanted = |attention| match attention {
            Attention::Sweep => true,
            Attention::ReadClock(next) => {
                self.ask(|store| next.has_passed(store.context().now())) != Some(false)
            }
            Attention::Skip => false,
        };
        self.outcome == Outcome::WorkRemains
            || self.due_at.is_some_and(|due_at| due_at <= now)
            || is_full_pass && is_wanted(self.attention)
    }

    /// Whether something is due that no sweep has reported.
    pub(super) fn is_overdue(&self) -> bool {
        self.ask(|store| store.next_deadline().has_passed(store.context().now())) == Some(true)
    }

    /// `None` if the store has gone, or its clock has panicked.
    fn ask<R>(&self, question: impl FnOnce(&dyn Engine) -> R) -> Option<R> {
        contain(|| Some(question(&*self.engine.upgrade()?)))?
    }

    pub(super) fn sweep(&mut self, limit: SweepLimit) {
        let sweep = |store: &dyn Engine| (store.unfreed(), store.sweep_at_most(limit));
        let swept = self.ask(sweep);
        self.outcome = match swept {
            Some((_, false)) => Outcome::CaughtUp,
            Some((_, true)) => Outcome::WorkRemains,
            None if self.engine.strong_count() == 0 => Outcome::Dropped,
            None => Outcome::Panicked,
        };
        self.empty_slices = match swept {
            Some((0, false)) => self.empty_slices.saturating_add(1),
            _ => 0,
        };
        (self.due_at, self.is_alarm_set) = (None, false);
        self.attention = Attention::Sweep;
    }

    /// After a slice, works out when the next is due, and has a write ring for an earlier deadline.
    pub(super) fn set_alarm(&mut self, max_sleep: Duration) {
        let floor = match self.outcome {
            _ if mem::replace(&mut self.is_alarm_set, true) => return,
            Outcome::Panicked => 10 * MIN_SLEEP,
            _ => Duration::ZERO,
        };
        let mut wait = contain(|| self.wait(max_sleep)).flatten();
        if !matches!(self.attention, Attention::Sweep) {
            wait = Some(wait.unwrap_or(Duration::MAX).min(IDLE_SLEEP.max(max_sleep)));
        }
        self.due_at = wait.and_then(|wait| Instant::now().checked_add(wait.max(floor)));
    }

    /// Sets the store's alarm, and returns how long until it needs a slice, if it has a deadline.
    fn wait(&mut self, max_sleep: Duration) -> Option<Duration> {
        let store = self.engine.upgrade()?;
        if !self.is_subscribed {
            store.alarm().subscribe(&self.bell.wake);
            self.is_subscribed = true;
        }
        let (clock, now) = (&store.context().clock, store.context().now());
        let (next, latest) = (store.next_deadline(), Span::from(max_sleep).after(now));
        if next <= latest {
            self.empty_slices = 0;
        }
        store.alarm().set(match self.empty_slices >= IDLE_AFTER {
            true => Deadline::NEVER,
            false => next.min(latest),
        });
        // A write that came before the alarm was set did not ring it.
        let next = store.next_deadline();
        // A write that could not afford a fence may not show yet either, so there is one more slice.
        if self.empty_slices > IDLE_AFTER && store.unfreed() == 0 {
            self.attention = match next == Deadline::NEVER || clock.is_system() {
                true => Attention::Skip,
                false => Attention::ReadClock(next),
            };
        }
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
