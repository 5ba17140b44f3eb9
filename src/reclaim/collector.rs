//! One crossbeam-epoch collector that no other crate can reach.
//!
//! With the default collector, another crate's destructors would run, and could panic, inside our
//! `pin`, and its guards would hold up our garbage.

use crossbeam_epoch::Collector;

/// A flush runs at most eight bags of deferred functions. If it runs this many functions, more are likely to wait.
const BUSY_FLUSH: usize = 4;
/// It takes this many busy flushes in a row to show a backlog, and not just other threads at work.
const BACKLOG_FLUSHES: usize = 16;

/// Proof that this thread is pinned in the crate's collector.
pub(crate) struct Guard(crossbeam_epoch::Guard);

#[cfg(not(crossbeam_loom))]
mod imp {
    use std::cell::Cell;
    use std::sync::LazyLock;

    use crossbeam_epoch::{Collector, LocalHandle};

    use crate::base::sync::{Ordering, RelaxedU64};

    static COLLECTOR: LazyLock<Collector> = LazyLock::new(Collector::new);
    static THREADS: RelaxedU64 = RelaxedU64::new(0);

    /// A thread's place in the collector, which counts in `THREADS`.
    struct Handle(LocalHandle);

    impl Drop for Handle {
        fn drop(&mut self) {
            THREADS.fetch_sub(1, Ordering::Relaxed);
            // The thread's last bag is queued even if it is empty, so it must be counted.
            super::Guard(self.0.pin()).defer(|| {});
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
        COLLECTOR.register().pin()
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

/// Works off the deferred functions that a stall has left, and says whether it stopped at about `limit` of them.
///
/// Grace periods queue behind those, and a quiet process makes no calls that would run them.
pub(super) fn catch_up(limit: usize) -> bool {
    let (mut flushes, mut functions) = (0, 0);
    // A model's collector counts nothing, and has no backlog.
    while !cfg!(crossbeam_loom)
        && let ran @ BUSY_FLUSH.. = pin().counted_flush()
    {
        (flushes, functions) = (flushes + 1, functions + ran);
        if flushes >= BACKLOG_FLUSHES && functions >= limit {
            return true;
        }
    }
    false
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
        self.counted_flush();
    }

    /// Flushes, and returns how many deferred functions that ran.
    fn counted_flush(&self) -> usize {
        let before = imp::add_collected(0);
        self.0.flush();
        let ran = imp::add_collected(0) - before;
        if ran >= BUSY_FLUSH {
            // crossbeam-epoch has deferred the freeing of the bags that it emptied, which are 2 kB each. This
            // makes the bag that holds that work count as part of the backlog.
            self.defer(|| {});
        }
        ran
    }
}
