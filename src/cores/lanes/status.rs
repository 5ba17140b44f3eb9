//! The part of a lane that any thread may read.

use crate::base::sync::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use crate::base::time::{Deadline, Timestamp};

/// What others can see of a lane. These are hints and counts, so every access is relaxed.
pub(super) struct Status {
    /// No later than the earliest timer, or one that is being fired.
    pub(super) next_timer: AtomicU64,
    /// When the first parcel in the outbox was due to be reported.
    pub(super) next_parcel: AtomicU64,
    pub(super) has_timers: AtomicBool,
    pub(super) has_garbage: AtomicBool,
    /// Entries added minus entries removed through this lane, wrapping.
    pub(super) balance: AtomicUsize,
    /// Timers here that have been cancelled since the last purge.
    pub(super) cancelled: AtomicUsize,
    /// Writes through this lane.
    pub(super) writes: AtomicUsize,
}

/// A word that only the lane's holder writes.
pub(super) trait Posted<T> {
    /// A relaxed store, unless it would change nothing. That leaves the cache line with its readers.
    fn set(&self, value: T);
}

impl Posted<bool> for AtomicBool {
    #[inline]
    fn set(&self, value: bool) {
        if self.load(Ordering::Relaxed) != value {
            self.store(value, Ordering::Relaxed);
        }
    }
}

impl Posted<u64> for AtomicU64 {
    #[inline]
    fn set(&self, value: u64) {
        if self.load(Ordering::Relaxed) != value {
            self.store(value, Ordering::Relaxed);
        }
    }
}

impl Status {
    pub(super) fn new() -> Self {
        Self {
            next_timer: AtomicU64::new(Deadline::NEVER.as_nanos()),
            next_parcel: AtomicU64::new(Deadline::NEVER.as_nanos()),
            has_timers: AtomicBool::new(false),
            has_garbage: AtomicBool::new(false),
            balance: AtomicUsize::new(0),
            cancelled: AtomicUsize::new(0),
            writes: AtomicUsize::new(0),
        }
    }

    pub(super) fn next_timer(&self) -> Deadline {
        Deadline::from_nanos(self.next_timer.load(Ordering::Relaxed))
    }

    pub(super) fn next_due(&self) -> Deadline {
        self.next_timer().min(Deadline::from_nanos(
            self.next_parcel.load(Ordering::Relaxed),
        ))
    }

    pub(super) fn has_parcels(&self) -> bool {
        self.next_parcel.load(Ordering::Relaxed) != Deadline::NEVER.as_nanos()
    }

    pub(super) fn has_work(&self, now: Timestamp) -> bool {
        self.next_due().has_passed(now)
            || self.cancelled.load(Ordering::Relaxed) > 0
            || self.has_garbage.load(Ordering::Relaxed)
    }
}
