//! Lets a write wake a sleeping sweeper.
//!
//! A sweeper calls [`Alarm::set`] with the time up to which it will sleep, then reads the store's
//! next deadline once more, and parks. A write that brings the next deadline forward publishes it,
//! then calls [`Alarm::ring_if_before`]. With a `SeqCst` fence between the two steps on both sides,
//! one of them sees the other. A write that cannot afford its fence may be missed, until the end of
//! the sweeper's sleep.
//!
//! Garbage has no deadline, so it rings for [`Deadline::NEVER`]. That wakes only a sweeper that has set the
//! alarm to `NEVER`, as one does when it finds the store idle and stops looking at it.

use std::sync::{Arc, Weak};
use std::thread;

use crate::base::sync::{AtomicBool, AtomicU64, Ordering, fence};
use crate::base::time::Deadline;
use crate::reclaim::{self, RcuCell};

/// Wakes a sweeper, without blocking.
pub(crate) type Wake = dyn Fn() + Send + Sync;

pub(crate) struct Alarm {
    /// A sweeper sleeps until this deadline. [`Deadline::PAST`] while none is asleep.
    asleep_until: AtomicU64,
    sweepers: RcuCell<Vec<Weak<Wake>>>,
    /// What the last sweep that a caller asked for left undone, for a task that waits to sweep again.
    #[cfg(feature = "tokio")]
    pub(crate) leftover: crate::base::sync::RelaxedU64,
    #[cfg(feature = "tokio")]
    pub(super) waits: super::waits::Waits,
}

impl Alarm {
    pub(crate) fn new() -> Self {
        let asleep_until = AtomicU64::new(Deadline::PAST.as_nanos());
        Self {
            asleep_until,
            sweepers: RcuCell::new(Vec::new()),
            #[cfg(feature = "tokio")]
            leftover: 0.into(),
            #[cfg(feature = "tokio")]
            waits: Default::default(),
        }
    }

    /// Has the alarm call `sweeper`, for as long as that handle lives. Twice is as good as once.
    pub(crate) fn subscribe(&self, sweeper: &Arc<Wake>) {
        self.sweepers.update(|sweepers| {
            let new = Arc::downgrade(sweeper);
            let others = sweepers
                .iter()
                .filter(|other| other.strong_count() > 0 && !other.ptr_eq(&new));
            others.chain([&new]).cloned().collect()
        });
    }

    /// Asks to be woken, once, for a deadline before `until`. Another sweeper may have asked for more.
    pub(crate) fn set(&self, until: Deadline) {
        self.asleep_until
            .fetch_max(until.as_nanos(), Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    #[inline]
    pub(crate) fn sleeps_past(&self, deadline: Deadline) -> bool {
        let until = Deadline::from_nanos(self.asleep_until.load(Ordering::Relaxed));
        until != Deadline::PAST && (deadline < until || until == Deadline::NEVER)
    }

    /// Wakes the sweepers if they would sleep past `deadline`. It never blocks.
    #[inline]
    pub(crate) fn ring_if_before(&self, deadline: Deadline) {
        if self.sleeps_past(deadline) {
            self.ring();
        }
    }

    /// Wakes the sweepers that have found the store idle. The caller has just published its first garbage.
    #[cold]
    pub(super) fn ring_for_garbage(&self) {
        // Pairs with the fence in `set`.
        fence(Ordering::SeqCst);
        self.ring_if_before(Deadline::NEVER);
    }

    #[cold]
    fn ring(&self) {
        self.asleep_until
            .store(Deadline::PAST.as_nanos(), Ordering::Relaxed);
        // Pairs with `set`: a sweeper whose setting this has overwritten is among those that it wakes.
        fence(Ordering::SeqCst);
        let guard = reclaim::pin();
        self.sweepers
            .load(&guard)
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|wake| wake());
    }
}

/// Unparks a thread that listens to many alarms, and tells it which has rung.
pub(crate) struct Bell {
    has_rung: Arc<AtomicBool>,
    /// What an alarm calls to ring it.
    pub(crate) wake: Arc<Wake>,
}

impl Bell {
    pub(crate) fn for_this_thread() -> Self {
        let has_rung = Arc::new(AtomicBool::new(false));
        let (flag, listener) = (Arc::clone(&has_rung), thread::current());
        let wake = Arc::new(move || {
            // Release pairs with `answer`, so that the sweep which follows finds what the write did.
            // Beyond loom: the sweeper is a real thread, which loom cannot run.
            flag.store(true, Ordering::Release);
            listener.unpark();
        });
        Self { has_rung, wake }
    }

    pub(crate) fn has_rung(&self) -> bool {
        self.has_rung.load(Ordering::Relaxed)
    }

    /// Says whether it has rung since the last answer.
    pub(crate) fn answer(&self) -> bool {
        // Acquire pairs with the wake-up.
        // Beyond loom: as there.
        self.has_rung() && self.has_rung.swap(false, Ordering::Acquire)
    }
}
