//! What every store has, whatever it holds: a name, a clock, and the counts that no slot keeps.

use super::stats::StripedCount;
use super::{Delivery, Stats, audit, panics};
use crate::base::error::Rejection;
use crate::base::sync::{Ordering, RelaxedU64};
use crate::base::time::{Span, StoreClock, Timestamp};

pub(crate) struct Context {
    pub(crate) name: Box<str>,
    pub(crate) clock: StoreClock,
    pub(crate) delivery: Delivery,
    refused: StripedCount,
    panics: RelaxedU64,
}

impl Context {
    pub(crate) fn new(name: Box<str>, clock: StoreClock, delivery: Delivery) -> Self {
        Self {
            name,
            clock,
            delivery,
            refused: StripedCount::new(),
            panics: RelaxedU64::new(0),
        }
    }

    #[inline]
    pub(crate) fn now(&self) -> Timestamp {
        self.clock.now()
    }

    #[inline]
    pub(crate) fn is_inline(&self) -> bool {
        self.delivery == Delivery::Inline
    }

    #[inline]
    pub(crate) fn count_refusal(&self) {
        self.refused.add_one();
    }

    /// Counts a refusal, and audits one for capacity. The entry would have lived for `interval`.
    pub(crate) fn refuse(&self, reason: Rejection, interval: Span) -> Rejection {
        self.count_refusal();
        if reason == Rejection::Full {
            self.contain(|| audit::refused(&self.name, interval));
        }
        reason
    }

    /// Audits a change of the interval that the builder calls `setting`.
    pub(crate) fn interval_changed(&self, setting: &'static str, old: Span, new: Span) {
        self.contain(|| audit::interval_changed(&self.name, setting, old, new));
    }

    /// The refusals and panics, with every other figure at zero.
    pub(crate) fn stats(&self) -> Stats {
        Stats {
            refused: self.refused.sum(),
            panics: self.panics.load(Ordering::Relaxed),
            ..Stats::default()
        }
    }

    /// Runs a listener or a destructor. A panic in it is counted, and goes no further.
    #[inline]
    pub(crate) fn contain(&self, users_code: impl FnOnce()) {
        self.attempt(users_code);
    }

    /// Like [`contain`](Self::contain), for code with a result.
    #[inline]
    pub(crate) fn attempt<R>(&self, users_code: impl FnOnce() -> R) -> Option<R> {
        let result = panics::contain(users_code);
        if result.is_none() {
            self.count_panic();
        }
        result
    }

    pub(crate) fn count_panic(&self) {
        self.panics.fetch_add(1, Ordering::Relaxed);
    }
}
