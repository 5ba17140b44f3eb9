//! What every store has, whatever it holds: a name, a clock and counts.

use std::cell::RefCell;
use std::ptr;
use std::time::Duration;

#[cfg(crossbeam_loom)]
use loom::thread_local;

use super::stats::Tally;
use super::{Count, Delivery, Stats, audit, panics};
use crate::base::error::Rejection;
use crate::base::time::{Span, StoreClock, Timestamp};

pub(crate) struct Context {
    pub(crate) name: Box<str>,
    pub(crate) clock: StoreClock,
    pub(crate) delivery: Delivery,
    tally: Tally,
}

impl Context {
    pub(crate) fn new(name: Box<str>, clock: StoreClock, delivery: Delivery) -> Self {
        // The collector is made behind a lock on its first use, which must not be a data path.
        crossbeam_epoch::default_collector();
        Self {
            name,
            clock,
            delivery,
            tally: Tally::new(),
        }
    }

    #[inline]
    pub(crate) fn now(&self) -> Timestamp {
        self.clock.now()
    }

    #[inline]
    pub(crate) fn count(&self, count: Count, n: u64) {
        self.tally.add(count, n);
    }

    /// Counts a refusal, and audits one for capacity. The entry would have lived for `interval`.
    pub(crate) fn refuse(&self, reason: Rejection, interval: Span) -> Rejection {
        self.count(Count::Refused, 1);
        if reason == Rejection::Full {
            self.contain(|| audit::refused(&self.name, interval));
        }
        reason
    }

    /// Audits a change of the interval that the builder calls `setting`.
    pub(crate) fn interval_changed(&self, setting: &'static str, old: Span, new: Span) {
        self.contain(|| audit::interval_changed(&self.name, setting, old, new));
    }

    /// `accepted_elsewhere` are entries that the store counted itself, to keep a write cheap.
    pub(crate) fn stats(&self, accepted_elsewhere: u64, overdue: Duration) -> Stats {
        self.tally.stats(accepted_elsewhere, overdue)
    }

    /// Runs a listener or a destructor. A panic in it is counted, and goes no further.
    #[inline]
    pub(crate) fn contain(&self, users_code: impl FnOnce()) {
        if panics::contain(users_code).is_none() {
            self.count(Count::Panics, 1);
        }
    }

    /// Like [`contain`](Self::contain), for code that may call back into the store.
    pub(super) fn listen(&self, listener: impl FnOnce()) {
        // A thread that is exiting has no stack to record on, and `listener_depth` allows for that.
        let _ = LISTENING.try_with(|stores| stores.borrow_mut().push(self));
        self.contain(listener);
        let _ = LISTENING.try_with(|stores| stores.borrow_mut().pop());
    }

    /// How many of this store's listeners the calling thread is inside.
    ///
    /// A write from inside one must not start a sampled trim, or it could recurse without end.
    pub(crate) fn listener_depth(&self) -> usize {
        let depth = |stores: &RefCell<Vec<*const Self>>| {
            stores
                .borrow()
                .iter()
                .filter(|&&store| ptr::eq(store, self))
                .count()
        };
        LISTENING.try_with(depth).unwrap_or(1)
    }
}

thread_local! {
    /// The stores whose listeners this thread is inside, outermost first.
    #[allow(clippy::missing_const_for_thread_local)] // loom's macro has no `const` form
    static LISTENING: RefCell<Vec<*const Context>> = RefCell::new(Vec::new());
}
