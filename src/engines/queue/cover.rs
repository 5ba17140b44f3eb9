//! What a leaf knows of its timer.
//!
//! `due` is the deadline of a timer that is filed, and that *covers* every item of the leaf which is due no
//! earlier. A timer with any other deadline is dead.
//!
//! - **A call that gives an item a deadline** then reads `due`. If that is later, it files a timer, and only
//!   then lowers `due`. So a call that stops leaves no other's item without a timer.
//! - **A timer that fires** takes `due` away, and then reads the items. So it sees the new deadline, or the call
//!   sees no cover.
//!
//! A timer dies when an earlier one is filed, or when its leaf is emptied. Each that is filed is cancelled in its
//! own slot: by the call that replaces it in `slot`, by one that empties the leaf, or else by its filer. In a race
//! that may come before its death, and then pays for purging another. No answer depends on it.

use crate::base::sync::{AtomicU64, Ordering, RelaxedU64, fence};
use crate::base::time::Deadline;
use crate::per_cpu::SlotId;

/// A leaf has a cover for each.
#[derive(Clone, Copy)]
pub(super) enum TimerKind {
    Expiry,
    Prompt,
}

pub(super) struct Cover {
    due: AtomicU64,
    /// The slot that last filed the earliest timer. At first it is one that few stores have.
    slot: RelaxedU64,
}

impl Cover {
    pub(super) fn new() -> Self {
        Self {
            due: AtomicU64::new(Deadline::NEVER.as_nanos()),
            slot: RelaxedU64::new(u8::MAX.into()),
        }
    }

    #[inline]
    pub(super) fn due(&self) -> Deadline {
        // SeqCst pairs with the fence in `take`.
        Deadline::from_nanos(self.due.load(Ordering::SeqCst))
    }

    #[inline]
    pub(super) fn slot(&self) -> SlotId {
        SlotId(self.slot.load(Ordering::Relaxed) as u8)
    }

    /// Notes a timer that the caller holds, and says whether it is the earliest.
    pub(super) fn lower(&self, due: Deadline) -> bool {
        // Release pairs with the fence in `take`: an earlier timer that stays sees the caller's item.
        due.as_nanos() < self.due.fetch_min(due.as_nanos(), Ordering::Release)
    }

    /// As `lower`, for a timer that `slot` has just filed. It returns the slot to cancel one in.
    pub(super) fn file(&self, due: Deadline, slot: SlotId) -> SlotId {
        match self.lower(due) {
            true => SlotId(self.slot.swap(slot.0.into(), Ordering::Relaxed) as u8),
            false => slot,
        }
    }

    /// Leaves the leaf with no cover, unless the timer for `due` is dead.
    pub(super) fn take(&self, due: Deadline) -> bool {
        let (due, never) = (due.as_nanos(), Deadline::NEVER.as_nanos());
        let taken = (self.due).compare_exchange(due, never, Ordering::Relaxed, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        taken.is_ok()
    }
}
