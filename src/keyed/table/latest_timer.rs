//! Which of an entry's timers is still wanted.

use crate::base::sync::{AtomicU32, Ordering};
use crate::base::time::Deadline;
use crate::per_cpu::SlotId;

/// When a timer fires, and which of its entry's timers it is.
#[derive(Clone, Copy)]
pub(crate) struct Filing {
    pub(super) due: Deadline,
    pub(super) number: u32,
}

/// Names an entry's latest timer: a sequence number, and its slot in the low byte.
///
/// A later deadline needs no new timer, since the old one is refiled when it fires. A write that
/// brings the deadline forward files another, and the older ones are then unwanted.
pub(super) struct LatestTimer(AtomicU32);

impl LatestTimer {
    pub(super) fn new(slot: SlotId, due: Deadline) -> (Self, Filing) {
        let number = u32::from(slot.0);
        (Self(AtomicU32::new(number)), Filing { due, number })
    }

    pub(super) fn slot(&self) -> SlotId {
        SlotId(self.0.load(Ordering::Relaxed) as u8)
    }

    #[inline]
    pub(super) fn is_latest(&self, filing: Filing) -> bool {
        self.0.load(Ordering::Relaxed) == filing.number
    }

    /// Makes a new timer in `slot` the latest. Returns its filing, and the slot of the previous timer.
    ///
    /// The filing's time must be read from the entry after this call: of two writes that race here,
    /// the later one then sees both deadlines.
    pub(super) fn supersede(&self, slot: SlotId) -> (Filing, SlotId) {
        let next = |number: u32| (number | 0xFF).wrapping_add(1) | u32::from(slot.0);
        // AcqRel pairs with itself, in the other write.
        let (Ok(old) | Err(old)) =
            self.0
                .fetch_update(Ordering::AcqRel, Ordering::Relaxed, |old| Some(next(old)));
        let (due, number) = (Deadline::PAST, next(old));
        (Filing { due, number }, SlotId(old as u8))
    }
}
