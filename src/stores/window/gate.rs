//! A copy of the bounds that an insert can read without pinning.
//!
//! It follows the record, and has caught up when the call that changed the record returns. Reads
//! never consult it: an entry that slips past a stale gate is accepted, and leaves at once. No field
//! publishes anything but itself.

use super::bounds::Bounds;
use crate::base::sync::{AtomicU64, Ordering};
use crate::base::time::{AtomicSpan, HighWater, Span, Timestamp};

pub(super) struct Gate {
    max_age: AtomicSpan,
    refuse_before: HighWater,
    /// Later than the floor's turn, so that a new entry that ties with the floor is above it.
    earliest_turn: AtomicU64,
}

impl Gate {
    pub(super) fn new(max_age: Span) -> Self {
        Self {
            max_age: AtomicSpan::new(max_age),
            refuse_before: HighWater::new(Timestamp::MIN),
            earliest_turn: AtomicU64::new(0),
        }
    }

    #[inline]
    pub(super) fn max_age(&self) -> Span {
        self.max_age.get()
    }

    #[inline]
    pub(super) fn refuse_before(&self) -> Timestamp {
        self.refuse_before.get()
    }

    #[inline]
    pub(super) fn earliest_turn(&self) -> u64 {
        self.earliest_turn.load(Ordering::Relaxed)
    }

    /// Copies `bounds`. The caller must check afterwards that they are still the record, since it
    /// may have overwritten a later `max_age`.
    pub(super) fn follow(&self, bounds: &Bounds) {
        self.refuse_before.raise(bounds.refuse_before);
        self.earliest_turn
            .fetch_max(bounds.limits.floor.turn() + 1, Ordering::Relaxed);
        self.max_age.replace(bounds.limits.max_age);
    }
}
