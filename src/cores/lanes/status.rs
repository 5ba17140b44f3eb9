//! The part of a lane that any thread may read.

use crate::base::sync::{AtomicBool, AtomicU64, AtomicUsize, Ordering, sized};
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
    /// The number of writes that visitors last saw, and how many in a row have seen it.
    writes_seen: AtomicUsize,
    visits_unchanged: AtomicUsize,
}

/// A word that only the lane's holder writes.
pub(super) trait Hint<T> {
    /// A relaxed store. Under loom it is left out if it would change nothing: readers then have the
    /// same values to choose from, and loom does not try each copy of one.
    fn set(&self, value: T);
}

impl Hint<bool> for AtomicBool {
    #[inline]
    fn set(&self, value: bool) {
        if cfg!(not(crossbeam_loom)) || self.load(Ordering::Relaxed) != value {
            self.store(value, Ordering::Relaxed);
        }
    }
}

impl Hint<u64> for AtomicU64 {
    #[inline]
    fn set(&self, value: u64) {
        if cfg!(not(crossbeam_loom)) || self.load(Ordering::Relaxed) != value {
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
            writes_seen: AtomicUsize::new(0),
            visits_unchanged: AtomicUsize::new(0),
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

    /// Counts a visit, and says whether enough in a row have found no write in between. Trimming a
    /// lane that is in use would push its writer to another.
    pub(super) fn is_quiet(&self) -> bool {
        const VISITS: usize = sized(8, 1);
        let writes = self.writes.load(Ordering::Relaxed);
        let mut unchanged = self.visits_unchanged.load(Ordering::Relaxed) + 1;
        if self.writes_seen.load(Ordering::Relaxed) != writes {
            self.writes_seen.store(writes, Ordering::Relaxed);
            unchanged = 0;
        }
        self.visits_unchanged.store(unchanged, Ordering::Relaxed);
        unchanged >= VISITS
    }

    pub(super) fn has_work(&self, now: Timestamp) -> bool {
        self.next_due().has_passed(now)
            || self.cancelled.load(Ordering::Relaxed) > 0
            || self.has_garbage.load(Ordering::Relaxed)
    }
}
