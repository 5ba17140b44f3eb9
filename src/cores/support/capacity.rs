//! A limit on a store's entries, which is never exceeded.

use crossbeam_utils::CachePadded;

use crate::base::sync::{AtomicUsize, Ordering};

/// An insert takes a place before it publishes its entry, and whoever removes the entry gives the
/// place back afterwards. The count is the one word that all cores write, so a store without a limit
/// has none.
pub(crate) struct Capacity {
    limit: usize,
    used: CachePadded<AtomicUsize>,
}

impl Capacity {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            limit,
            used: AtomicUsize::new(0).into(),
        }
    }

    /// Takes a place if there is one. A refusal writes nothing.
    #[inline]
    pub(crate) fn try_take(&self) -> bool {
        let take = |used| (used < self.limit).then(|| used + 1);
        // Acquire pairs with `give_back`: whoever sees the new entry sees the old one gone.
        self.used
            .fetch_update(Ordering::Acquire, Ordering::Relaxed, take)
            .is_ok()
    }

    #[cfg(feature = "serde")]
    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    /// Takes a place even if there is none, for a store that is being restored.
    #[cfg(feature = "serde")]
    pub(crate) fn overdraw(&self) {
        self.used.fetch_add(1, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn give_back(&self) {
        self.used.fetch_sub(1, Ordering::Release);
    }
}
