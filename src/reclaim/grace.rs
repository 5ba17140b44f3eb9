//! Grace periods: how a retire list learns that the readers of its garbage have finished.
//!
//! A grace period is one deferred function. It ends when the collector runs that, so every thread
//! that was pinned as it began has unpinned by then. At most one is under way in the process, and all
//! lists share it. However long a thread stays pinned and however much is retired meanwhile, all of
//! that is free two grace periods after it unpins.
//!
//! One shared count rises as each period begins, and again as it ends, so it is odd during one. Each change costs
//! every core a cache miss, so a list begins a period only for a batch that no other list's has covered.

use super::collector::{BUSY_FLUSH, collected};
use super::pin;
use crate::base::sync::{AtomicU64, Ordering, fence};

#[cfg(not(crossbeam_loom))]
static COUNT: crossbeam_utils::CachePadded<AtomicU64> =
    crossbeam_utils::CachePadded::new(AtomicU64::new(0));
#[cfg(crossbeam_loom)]
loom::lazy_static!(static ref COUNT: std::sync::Arc<AtomicU64> = Default::default(););

/// A grace period, as the value that the count reaches at its end.
#[derive(Clone, Copy)]
pub(super) struct GracePeriod(u64);

impl GracePeriod {
    /// The first period that begins after this call. It outlasts the readers of all that the caller
    /// has unlinked. The one that is under way may not, since a reader may have pinned after it began.
    pub(super) fn next() -> Self {
        // Pairs with the fence by which the collector takes the deferred function in `begin`: a period
        // whose beginning this load misses also waits for the readers that missed the unlinking.
        fence(Ordering::SeqCst);
        Self(COUNT.load(Ordering::Relaxed).next_multiple_of(2) + 2)
    }

    #[inline]
    pub(super) fn is_over(self) -> bool {
        // Acquire pairs with the end that `begin` defers.
        COUNT.load(Ordering::Acquire) >= self.0
    }
}

/// Begins a period unless one is under way, and moves the epoch on unless a thread is pinned in an
/// earlier one. It visits every thread that has ever pinned. A period takes two of these steps.
pub(super) fn step() {
    match COUNT.load(Ordering::Relaxed) {
        count if count.is_multiple_of(2) => begin(count),
        _ => pin().flush(),
    }
}

/// Works off the deferred functions that a stall has left, and says whether it stopped at about `limit` of them.
///
/// Grace periods queue behind those, and a quiet process makes no calls that would run them.
pub(super) fn catch_up(limit: usize) -> bool {
    /// It takes this many busy steps to show a backlog, and not just other threads at work.
    const BACKLOG_STEPS: usize = 16;
    let (start, mut busy, mut quiet) = (collected(), 0, 0);
    // A stall's functions may need the epoch to move twice before any can run. A model's collector counts none.
    while quiet <= 2 && !cfg!(crossbeam_loom) {
        let before = collected();
        step();
        if collected() - before < BUSY_FLUSH {
            quiet += 1;
        } else {
            busy += 1;
        }
        if busy >= BACKLOG_STEPS && collected() - start >= limit {
            return true;
        }
    }
    false
}

/// Begins the period that follows the even `count`, unless another thread has.
#[cold]
fn begin(count: u64) {
    // Pinned first, so that a thread which stops between the two steps holds up no more than any
    // pinned thread does.
    let guard = pin();
    let begun = COUNT.compare_exchange(count, count + 1, Ordering::Relaxed, Ordering::Relaxed);
    if begun.is_ok() {
        #[cfg(not(crossbeam_loom))]
        let shared = &COUNT;
        // A model's collector runs what is left as it ends, when the model's statics have gone.
        #[cfg(crossbeam_loom)]
        let shared = COUNT.clone();
        // Release pairs with `is_over`, and passes on the collector's sight of the readers' exits.
        // Beyond loom: it matters only when the collector is a third thread, and that model is too
        // large. A reader that collects has released its own exit, by the fence in its next pin.
        guard.defer(move || _ = shared.fetch_add(1, Ordering::Release));
        guard.flush();
    }
}
