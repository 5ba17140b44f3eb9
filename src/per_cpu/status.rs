//! The part of a slot that any thread may read.

use super::pool::Pool;
use super::stock::{MEASURES, Stock};
use crate::base::sync::{AtomicBool, AtomicU64, AtomicUsize, Ordering, RelaxedU64};
use crate::base::time::{Deadline, Timestamp};

/// Apart from the permits these are hints and counts, so every access is relaxed. Only the slot's
/// holder writes them, except for `cancelled` and `permits`.
pub(super) struct Status {
    /// No later than the earliest timer, or one that is being fired.
    pub(super) next_timer: AtomicU64,
    /// When the first parcel in the outbox was due to be reported.
    pub(super) next_parcel: AtomicU64,
    /// Whether the slot holds spares or debt. It is up to date only while `unfreed` is zero.
    pub(super) is_untidy: AtomicBool,
    /// The items in its retire list, as its last holder left it.
    pub(super) unfreed: AtomicUsize,
    /// Entries added minus entries removed through this slot, wrapping.
    pub(super) balance: AtomicUsize,
    /// Timers here that have been cancelled since the last purge.
    pub(super) cancelled: AtomicUsize,
    /// Writes through this slot, apart from nested ones.
    pub(super) writes: AtomicUsize,
    pub(super) accepted: RelaxedU64,
    /// By cause.
    pub(super) gone: [RelaxedU64; 5],
    pub(super) permits: [Stock; MEASURES],
}

/// For a word that other cores read more often than it changes.
pub(super) trait SetIfChanged<T> {
    /// A relaxed store, unless it would change nothing. That leaves the cache line with its readers.
    fn set(&self, value: T);
}

impl SetIfChanged<bool> for AtomicBool {
    #[inline]
    fn set(&self, value: bool) {
        if self.load(Ordering::Relaxed) != value {
            self.store(value, Ordering::Relaxed);
        }
    }
}

impl SetIfChanged<u64> for AtomicU64 {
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
            is_untidy: AtomicBool::new(false),
            unfreed: AtomicUsize::new(0),
            balance: AtomicUsize::new(0),
            cancelled: AtomicUsize::new(0),
            writes: AtomicUsize::new(0),
            accepted: RelaxedU64::default(),
            gone: Default::default(),
            permits: [0; MEASURES].map(Stock::new),
        }
    }

    #[inline]
    pub(super) fn next_timer(&self) -> Deadline {
        Deadline::from_nanos(self.next_timer.load(Ordering::Relaxed))
    }

    fn next_parcel(&self) -> Deadline {
        Deadline::from_nanos(self.next_parcel.load(Ordering::Relaxed))
    }

    pub(super) fn next_due(&self) -> Deadline {
        self.next_timer().min(self.next_parcel())
    }

    pub(super) fn has_parcels(&self) -> bool {
        self.next_parcel() != Deadline::NEVER
    }

    /// The entries that have left through this slot, by any cause.
    pub(super) fn all_gone(&self) -> u64 {
        self.gone.iter().map(|n| n.load(Ordering::Relaxed)).sum()
    }

    pub(super) fn has_work(&self, now: Timestamp) -> bool {
        self.next_due().has_passed(now)
            || self.cancelled.load(Ordering::Relaxed) > 0
            || self.needs_visit()
    }

    /// Whether the slot holds garbage, spares or debt.
    pub(super) fn needs_visit(&self) -> bool {
        self.unfreed.load(Ordering::Relaxed) > 0 || self.is_untidy.load(Ordering::Relaxed)
    }
}

/// A store's slots with their type erased, so that all stores share one copy of the code that reads them.
pub(super) trait Slots {
    fn len(&self) -> usize;

    fn status(&self, index: usize) -> Option<&Status>;
}

impl<T> Slots for Pool<Status, T> {
    fn len(&self) -> usize {
        self.len()
    }

    fn status(&self, index: usize) -> Option<&Status> {
        self.shared(index)
    }
}

impl dyn Slots + '_ {
    pub(super) fn iter(&self) -> impl Iterator<Item = &Status> {
        (0..self.len()).map_while(|index| self.status(index))
    }
}
