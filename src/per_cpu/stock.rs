//! Permits, by the measures that a store can limit, and the places where they are parked.

use crate::base::sync::{AtomicU64, Ordering};

pub(super) const ENTRIES: usize = 0;
pub(super) const WEIGHT: usize = 1;
pub(super) const MEASURES: usize = 2;

/// A number of entries, and a weight.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Amount(pub(super) [u64; MEASURES]);

impl Amount {
    pub(crate) const NONE: Self = Self([0; MEASURES]);
    pub(crate) const ONE_ENTRY: Self = Self::new(1, 0);
    pub(crate) const UNLIMITED: Self = Self([u64::MAX; MEASURES]);
    /// A limit is below this. The counts wrap, so their difference must fit an `i64` with some to spare.
    pub(crate) const MAX: u64 = 1 << 62;

    #[inline]
    pub(crate) const fn new(entries: u64, weight: u64) -> Self {
        Self([entries, weight])
    }

    #[inline]
    pub(crate) fn entries(self) -> u64 {
        self.0[ENTRIES]
    }

    /// A limit on entries alone, if there is one.
    pub(crate) fn for_entries(entries: Option<usize>) -> Self {
        Self::new(entries.map_or(u64::MAX, |entries| entries as u64), u64::MAX)
    }

    /// Adds a limit on weight, which is below [`MAX`](Self::MAX).
    pub(crate) fn and_weight(self, weight: u64) -> Self {
        Self::new(self.0[ENTRIES], weight)
    }
}

/// The permits that are parked in one slot, in a share or in the reserve.
pub(super) struct Stock {
    given: AtomicU64,
    /// Ahead of `given` only in the reserve of a store that is overdrawn.
    pub(super) taken: AtomicU64,
}

impl Stock {
    pub(super) fn new(permits: u64) -> Self {
        Self {
            given: AtomicU64::new(permits),
            taken: AtomicU64::new(0),
        }
    }

    #[inline]
    pub(super) fn given(&self) -> u64 {
        // Acquire pairs with `give`: whoever sees the new entry sees the old one gone.
        self.given.load(Ordering::Acquire)
    }

    /// Exact at rest.
    #[inline]
    pub(super) fn balance(&self) -> i64 {
        let taken = self.taken.load(Ordering::Relaxed);
        self.given.load(Ordering::Relaxed).wrapping_sub(taken) as i64
    }

    #[inline]
    pub(super) fn give(&self, permits: u64) {
        // It pairs with the Acquire in `given`. SeqCst also pairs with the fence in `note_full`.
        self.given.fetch_add(permits, Ordering::SeqCst);
    }

    /// Takes up to `wanted` permits and subtracts them from `wanted`. Returns the `given` that it read.
    /// An empty stock is not written.
    #[inline]
    pub(super) fn take(&self, wanted: &mut u64) -> u64 {
        let (given, mut got) = (self.given(), 0);
        let take = |taken: u64| {
            got = (given.wrapping_sub(taken) as i64)
                .max(0)
                .cast_unsigned()
                .min(*wanted);
            (got > 0).then(|| taken.wrapping_add(got))
        };
        // Release pairs with the Acquire here: a call that misses these permits sees every permit that
        // their taker knew to have been given.
        let _ = (self.taken).fetch_update(Ordering::Release, Ordering::Acquire, take);
        *wanted -= got;
        given
    }

    /// As [`take`](Self::take), but the permits stay.
    pub(super) fn count(&self, wanted: &mut u64) -> u64 {
        let given = self.given();
        // Acquire pairs with `take`, for the reason given there.
        let parked = given.wrapping_sub(self.taken.load(Ordering::Acquire)) as i64;
        *wanted = wanted.saturating_sub(parked.max(0).cast_unsigned());
        given
    }
}
