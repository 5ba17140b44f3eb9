//! One crossbeam-epoch collector that no other crate can reach.
//!
//! With the default collector, another crate's destructors would run, and could panic, inside our
//! `pin`, and its guards would hold up our garbage.

use crossbeam_epoch::Collector;

/// A flush runs at most eight bags of deferred functions. If it runs this many functions, more are likely to wait.
pub(super) const BUSY_FLUSH: usize = 4;

/// Proof that this thread is pinned in the crate's collector.
pub(crate) struct Guard(crossbeam_epoch::Guard);

#[cfg(not(crossbeam_loom))]
mod imp {
    use std::cell::Cell;
    use std::sync::LazyLock;

    use crossbeam_epoch::{Collector, LocalHandle};

    use super::Guard;
    use crate::base::sync::{Ordering, RelaxedU64};

    static COLLECTOR: LazyLock<Collector> = LazyLock::new(Collector::new);
    static THREADS: RelaxedU64 = RelaxedU64::new(0);

    /// A thread's place in the collector, which counts in `THREADS`.
    struct Handle(LocalHandle);

    impl Drop for Handle {
        fn drop(&mut self) {
            THREADS.fetch_sub(1, Ordering::Relaxed);
            // A handle's last bag is queued even if it is empty.
            Guard(self.0.pin()).count_bag();
        }
    }

    thread_local!(static HANDLE: Handle = {
        THREADS.fetch_add(1, Ordering::Relaxed);
        Handle(COLLECTOR.register())
    });

    thread_local!(static COLLECTED: Cell<usize> = const { Cell::new(0) });

    pub(super) fn add_collected(more: usize) -> usize {
        COLLECTED.set(COLLECTED.get() + more);
        COLLECTED.get()
    }

    pub(super) fn threads() -> usize {
        THREADS.load(Ordering::Relaxed) as usize
    }

    pub(super) fn collector() -> &'static Collector {
        &COLLECTOR
    }

    #[inline(always)]
    pub(super) fn pin() -> crossbeam_epoch::Guard {
        HANDLE
            .try_with(|handle| handle.0.pin())
            .unwrap_or_else(|_| pin_anew())
    }

    /// A call from a thread-local's destructor may come after `HANDLE` has gone.
    #[cold]
    #[inline(never)]
    fn pin_anew() -> crossbeam_epoch::Guard {
        let guard = Guard(COLLECTOR.register().pin());
        guard.count_bag();
        guard.0
    }

    pub(super) fn is_pinned() -> bool {
        HANDLE
            .try_with(|handle| handle.0.is_pinned())
            .unwrap_or(false)
    }
}

/// A model shares the default collector with nothing but its runner, which has to reach it.
#[cfg(crossbeam_loom)]
mod imp {
    pub(super) use crossbeam_epoch::{default_collector as collector, is_pinned, pin};

    pub(super) fn add_collected(_: usize) -> usize {
        0
    }

    pub(super) fn threads() -> usize {
        1
    }
}

/// The first call makes the collector behind a lock, so every store calls this as it is built.
pub(crate) fn collector() -> &'static Collector {
    imp::collector()
}

#[inline(always)]
pub(crate) fn pin() -> Guard {
    Guard(imp::pin())
}

pub(crate) fn is_pinned() -> bool {
    imp::is_pinned()
}

/// How many running threads have ever pinned. Moving the epoch on visits them all.
pub(super) fn threads() -> usize {
    imp::threads()
}

/// How many deferred functions this thread has run.
pub(super) fn collected() -> usize {
    imp::add_collected(0)
}

/// Counts a deferred function as it is dropped, since crossbeam-epoch does not say how many it has run.
pub(crate) struct Tally;

impl Drop for Tally {
    fn drop(&mut self) {
        imp::add_collected(1);
    }
}

impl Guard {
    /// For a skiplist that was built on [`collector`].
    #[cfg(not(crossbeam_loom))]
    #[inline]
    pub(crate) fn raw(&self) -> &crossbeam_epoch::Guard {
        &self.0
    }

    /// Runs `work` inside some thread's `pin`, once every thread that is now pinned has unpinned. Until a
    /// [`flush`](Self::flush), it waits for this thread's bag of such work to fill.
    pub(super) fn defer(&self, work: impl FnOnce() + Send + 'static) {
        let work = || {
            work();
            drop(Tally);
        };
        self.0.defer(work);
    }

    /// Moves the epoch on, unless a thread is pinned in an earlier one, and runs some deferred functions.
    pub(crate) fn flush(&self) {
        let before = collected();
        self.0.flush();
        // crossbeam-epoch defers the freeing of the bags that it has emptied, which are 2 kB each.
        if collected() - before >= BUSY_FLUSH {
            self.count_bag();
        }
    }

    /// Makes this thread's bag count in [`collected`] when it is run, even if it holds only crossbeam-epoch's own work.
    fn count_bag(&self) {
        self.defer(|| {});
    }
}
