//! A copy of the bounds that an insert can read without pinning.
//!
//! It follows the record, and has caught up when the call that changed the record returns. Reads
//! never consult it: an entry that slips past a stale copy is accepted, and leaves at once. No field
//! publishes anything but itself.

use std::time::Duration;

use super::bounds::{Bounds, Limits};
use crate::base::sizes::BOUND_GRAIN;
use crate::base::sync::{AtomicU64, Ordering, RelaxedU64, sized};
use crate::base::time::{AtomicSpan, HighWater, Span, Timestamp};

/// Shards share their sequence numbers this many times in `max_len` inserts, so each keeps its share of tied
/// entries to within that part. A stride is never shorter than this either.
const SHARES_PER_WINDOW: u64 = sized(16, 2) as u64;

pub(super) struct CachedBounds {
    max_age: AtomicSpan,
    refuse_before: HighWater,
    /// Later than the floor's sequence number, so that a new entry that ties with the floor is above it.
    /// Busy shards raise it further.
    earliest_sequence: AtomicU64,
    /// How far a shard with ties gets ahead of `earliest_sequence` before it raises that.
    stride: RelaxedU64,
    /// `max_skew` after some reading of the clock. Every value ever stored is such a bound, so a stale one
    /// costs only another reading.
    timely_until: RelaxedU64,
}

fn stride(limits: &Limits) -> u64 {
    (limits.max_len as u64 / SHARES_PER_WINDOW).max(SHARES_PER_WINDOW)
}

impl CachedBounds {
    pub(super) fn new(limits: &Limits) -> Self {
        Self {
            max_age: AtomicSpan::new(limits.max_age),
            refuse_before: HighWater::new(Timestamp::MIN),
            earliest_sequence: AtomicU64::new(0),
            stride: RelaxedU64::new(stride(limits)),
            timely_until: RelaxedU64::new(0),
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
    pub(super) fn earliest_sequence(&self) -> u64 {
        self.earliest_sequence.load(Ordering::Relaxed)
    }

    /// Brings other shards' sequence numbers up to a shard's `next`, once that is a stride ahead. Otherwise
    /// the busiest shard would win every tie at `max_len`. Returns how many writes it has until the next time.
    pub(super) fn share_sequence(&self, next: u64) -> u64 {
        let (shared, stride) = (
            self.earliest_sequence(),
            self.stride.load(Ordering::Relaxed),
        );
        let lead = next.saturating_sub(shared);
        if lead < stride {
            return stride - lead;
        }
        // One attempt, since a reserved write is wait-free. Whoever wins has raised it too.
        _ = (self.earliest_sequence).compare_exchange(
            shared,
            next,
            Ordering::Relaxed,
            Ordering::Relaxed,
        );
        stride
    }

    /// Whether `timestamp` is known to pass `max_skew`, with no reading of the clock.
    #[inline]
    pub(super) fn is_timely(&self, timestamp: Timestamp) -> bool {
        timestamp.as_nanos() <= self.timely_until.load(Ordering::Relaxed)
    }

    /// Notes that timestamps up to `until` pass `max_skew`.
    pub(super) fn note_timely(&self, until: Timestamp) {
        if !self.is_timely(until - Duration::from_nanos(BOUND_GRAIN)) {
            self.timely_until.store(until.as_nanos(), Ordering::Relaxed);
        }
    }

    /// Copies `bounds`. The caller must check afterwards that they are still the record, since it
    /// may have overwritten a later `max_age`.
    pub(super) fn follow(&self, bounds: &Bounds) {
        self.refuse_before.raise(bounds.refuse_before);
        self.earliest_sequence
            .fetch_max(bounds.limits.floor.sequence() + 1, Ordering::Relaxed);
        self.stride.store(stride(&bounds.limits), Ordering::Relaxed);
        self.max_age.replace(bounds.limits.max_age);
    }
}
