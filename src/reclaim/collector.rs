//! One crossbeam-epoch collector that no other crate can reach.
//!
//! With the default collector, another crate's destructors would run, and could panic, inside our
//! `pin`, and its guards would hold up our garbage.

use crossbeam_epoch::Collector;

/// Proof that this thread is pinned in the crate's collector.
pub(crate) struct Guard(crossbeam_epoch::Guard);

#[cfg(not(crossbeam_loom))]
mod imp {
    use std::sync::LazyLock;

    use crossbeam_epoch::{Collector, LocalHandle};

    static COLLECTOR: LazyLock<Collector> = LazyLock::new(Collector::new);

    thread_local!(static HANDLE: LocalHandle = COLLECTOR.register());

    pub(super) fn collector() -> &'static Collector {
        &COLLECTOR
    }

    /// A call from a thread-local's destructor may come after `HANDLE` has gone, and registers anew.
    #[inline]
    pub(super) fn pin() -> crossbeam_epoch::Guard {
        HANDLE
            .try_with(LocalHandle::pin)
            .unwrap_or_else(|_| COLLECTOR.register().pin())
    }

    pub(super) fn is_pinned() -> bool {
        HANDLE.try_with(LocalHandle::is_pinned).unwrap_or(false)
    }
}

/// A model shares the default collector with nothing but its runner, which has to reach it.
#[cfg(crossbeam_loom)]
mod imp {
    pub(super) use crossbeam_epoch::{default_collector as collector, is_pinned, pin};
}

/// The first call makes the collector behind a lock, so every store calls this as it is built.
pub(crate) fn collector() -> &'static Collector {
    imp::collector()
}

#[inline]
pub(crate) fn pin() -> Guard {
    Guard(imp::pin())
}

pub(crate) fn is_pinned() -> bool {
    imp::is_pinned()
}

/// Moves the epoch on, unless a thread is pinned in an earlier one, and runs some deferred functions.
pub(crate) fn advance() {
    imp::pin().flush();
}

impl Guard {
    /// For a skiplist that was built on [`collector`].
    #[cfg(not(crossbeam_loom))]
    #[inline]
    pub(crate) fn raw(&self) -> &crossbeam_epoch::Guard {
        &self.0
    }

    /// Runs `work` inside some thread's `pin`, once every thread that is now pinned has unpinned.
    pub(super) fn defer(&self, work: impl FnOnce() + Send + 'static) {
        self.0.defer(work);
        // It would otherwise wait in this thread's bag until that is full.
        self.0.flush();
    }
}
