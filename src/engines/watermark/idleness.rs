//! The time by which sources go idle: real time, less the time spent paused.

use crate::base::sync::{AtomicU64, Ordering};
use crate::base::time::{Deadline, Span, StoreClock, Timestamp};
use crate::reclaim::{self, Guard, RcuCell};

pub(crate) struct Idleness {
    /// The silence after which a source is idle.
    after: Span,
    clock: StoreClock,
    pauses: RcuCell<Pauses>,
    /// No active source goes idle before this. Every value ever stored is such a bound, so a stale store
    /// costs only a scan.
    next_idle: AtomicU64,
    /// `next_idle` in real time, so that a call can test it without reading `pauses`. A pause only makes it early.
    recheck_at: AtomicU64,
}

#[derive(Clone, Copy)]
struct Pauses {
    /// How many pauses are in force. Idle time runs only while there are none.
    held: usize,
    /// The real time and the idle time when `held` last changed.
    real: Timestamp,
    idle: Timestamp,
}

impl Pauses {
    fn idle_time(&self, real: Timestamp) -> Timestamp {
        match self.held {
            0 => self.idle + real.duration_since(self.real),
            _ => self.idle,
        }
    }
}

/// One reading of the idle time.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    real: Timestamp,
    pub(super) now: Timestamp,
}

impl Idleness {
    pub(crate) fn new(after: Span, clock: StoreClock) -> Self {
        let (real, idle) = (Timestamp::MIN, Timestamp::MIN);
        Self {
            after,
            clock,
            pauses: RcuCell::new(Pauses {
                held: 0,
                real,
                idle,
            }),
            next_idle: AtomicU64::new(0),
            recheck_at: AtomicU64::new(0),
        }
    }

    pub(super) fn moment(&self, guard: &Guard) -> Moment {
        loop {
            let (pauses, real) = (self.pauses.load(guard), self.clock.now());
            // Otherwise a stall between the two would count a pause as time.
            if self.pauses.is(pauses) {
                let now = pauses.idle_time(real);
                return Moment { real, now };
            }
        }
    }

    /// Takes a pause, or with -1 gives one back.
    pub(super) fn add_pauses(&self, pauses: isize) {
        let guard = reclaim::pin();
        loop {
            let (old, real) = (self.pauses.load(&guard), self.clock.now());
            let (held, idle) = (old.held.wrapping_add_signed(pauses), old.idle_time(real));
            if self
                .pauses
                .replace(old, Pauses { held, real, idle }, &guard)
            {
                return;
            }
        }
    }

    /// Whether a source may have gone idle.
    #[inline]
    pub(super) fn is_due(&self) -> bool {
        // Acquire pairs with `none_idle_before`: a reader that skips the scan sees its result.
        Deadline::from_nanos(self.recheck_at.load(Ordering::Acquire)).has_passed(self.clock.now())
    }

    /// When a source that is heard at `now` goes idle.
    pub(super) fn idle_at(&self, now: Timestamp) -> Deadline {
        self.after.after(now)
    }

    /// The idle time before which no source goes idle, as the last scan of the roster found it.
    pub(super) fn next_idle(&self) -> Deadline {
        // Acquire as in `is_due`.
        Deadline::from_nanos(self.next_idle.load(Ordering::Acquire))
    }

    /// Notes that a scan at `moment` found no source that goes idle before `next`.
    pub(super) fn none_idle_before(&self, next: Deadline, moment: Moment) {
        let next = next.min(self.idle_at(moment.now));
        self.next_idle.store(next.as_nanos(), Ordering::Release);
        let recheck_at = next.wait(moment.now).after(moment.real);
        self.recheck_at
            .store(recheck_at.as_nanos(), Ordering::Release);
    }
}
