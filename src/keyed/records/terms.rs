//! What is boxed beside a value that has limits or a weight, and the rules of a deadline that reads extend.
//!
//! Such a *sliding* deadline is a second word, besides the key's bucket, on which calls race.
//!
//! * Whoever finds it passed, or has replaced the value, **seals** it at [`Deadline::PAST`] by CAS. An
//!   extension that read the clock earlier then loses.
//! * A write may stall between reading the clock and replacing such a value, while reads go on. So the new
//!   value's deadline starts as [`UNCOUNTED`]. Whoever first sees it so counts it from the present time,
//!   which is no earlier than those reads, and still within the write's call.

use super::kind::Limits;
use crate::base::report::{Context, panics};
use crate::base::sync::{AtomicU64, Ordering};
use crate::base::time::{Deadline, Timestamp};

/// In place of a sliding deadline that has yet to be counted. If the deadline really is `NEVER`, counting it
/// again does no harm.
pub(super) const UNCOUNTED: Deadline = Deadline::NEVER;

pub(super) struct Terms {
    /// Read only if the record is sliding.
    deadline: AtomicU64,
    pub(super) limits: Limits,
    /// In permits.
    pub(super) weight: u64,
}

impl Terms {
    #[inline(always)]
    pub(super) fn new(deadline: Deadline, limits: Limits, weight: Option<u64>) -> Self {
        Self {
            deadline: AtomicU64::new(deadline.as_nanos()),
            limits,
            weight: weight.unwrap_or(0),
        }
    }

    /// Counts a read at `now`, unless the deadline is no longer `seen`.
    #[inline(always)]
    pub(super) fn extend(&self, seen: Deadline, now: Timestamp) -> bool {
        let later = self.limits.extended(now);
        later <= seen || self.move_deadline(seen, later)
    }

    #[inline(always)]
    pub(super) fn deadline(&self) -> Deadline {
        // Acquire pairs with `move_deadline`: a clock read after seeing it sealed is later.
        Deadline::from_nanos(self.deadline.load(Ordering::Acquire))
    }

    #[inline]
    pub(super) fn move_deadline(&self, from: Deadline, to: Deadline) -> bool {
        let (from, to) = (from.as_nanos(), to.as_nanos());
        // Release pairs with `deadline`.
        (self.deadline)
            .compare_exchange(from, to, Ordering::Release, Ordering::Relaxed)
            .is_ok()
    }

    /// Counts an [`UNCOUNTED`] deadline from now, unless another call has, and returns the deadline.
    /// `due` is the one that its write worked out.
    #[cold]
    pub(super) fn count_deadline(&self, due: Deadline, context: &Context) -> Deadline {
        let now = panics::contain(|| context.clock.stamp_now());
        let extended = now.map_or(due, |now| due.max(self.limits.extended(now)));
        self.move_deadline(UNCOUNTED, extended);
        self.deadline()
    }

    /// Seals the deadline of a value that has left. Returns whether a read may have used the value since its
    /// deadline was `seen`.
    #[inline]
    pub(super) fn seal(&self, seen: Deadline) -> bool {
        // Release pairs with `deadline`. Acquire pairs with a read's `move_deadline`: a clock read after this
        // is no earlier than that read's.
        let last = self
            .deadline
            .swap(Deadline::PAST.as_nanos(), Ordering::AcqRel);
        // A read leaves no trace on a deadline that has reached its ceiling.
        last != seen.as_nanos() || seen == self.limits.ceiling
    }
}
