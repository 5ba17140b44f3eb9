//! What the holder of a slot does with it.

use super::alarm::Alarm;
use super::capacity::Capacity;
use super::locals::{Local, Locals, Owner, Refresh, SlotId, SlotState};
use super::pool::Claim;
use super::status::{SetIfChanged, Status};
use super::wheel::Timer;
use crate::base::sync::{AtomicU64, Ordering, fence};
use crate::base::time::{Deadline, Timestamp};
use crate::reclaim::{self, RetireList};

/// Timers inspected for each one cancelled. At most about one in this many is then dead.
const PURGE_RATE: usize = 3;

impl<'a, O: Owner> Local<'a, O> {
    #[inline]
    pub(super) fn new(locals: &'a Locals<O>, state: Claim<'a, Status, SlotState<O>>) -> Self {
        Self { state, locals }
    }

    pub(crate) fn id(&self) -> SlotId {
        SlotId(self.state.index() as u8)
    }

    #[inline]
    pub(super) fn status(&self) -> &'a Status {
        self.state.shared()
    }

    #[inline]
    pub(crate) fn retired(&mut self) -> &mut RetireList {
        &mut self.state.retired
    }

    /// Whether it has nothing to report, and at `now` nothing to fire or free.
    #[inline(always)]
    pub(crate) fn is_idle(&self, now: Timestamp) -> bool {
        self.state.outbox.is_empty()
            && !self.state.retired.has_sealed()
            && !self.status().next_timer().has_passed(now)
    }

    #[inline]
    pub(crate) fn scratch(&mut self) -> &mut O::Scratch {
        &mut self.state.scratch
    }

    /// Files a timer in this slot, and adds one to its debt.
    #[inline]
    pub(crate) fn schedule(&mut self, timer: O::Timer, now: Timestamp) {
        let (status, due) = (self.status(), timer.due());
        self.owe(1);
        let SlotState { wheel, firing, .. } = &mut *self.state;
        match firing.partition_point(|later| later.due() > due) {
            0 => wheel.insert(timer, now),
            // The wheel's cursor has gone past it, so it would lose its turn there.
            place => firing.insert(place, timer),
        }
        self.bring_forward(&status.next_timer, due);
    }

    /// Lowers the slot's `next_timer` or `next_parcel` to `due`, and wakes a sweeper that would miss it.
    #[inline]
    pub(super) fn bring_forward(&self, published: &AtomicU64, due: Deadline) {
        if due.as_nanos() < published.load(Ordering::Relaxed) {
            published.store(due.as_nanos(), Ordering::Relaxed);
            announce(due, &self.locals.capacity, &self.locals.alarm);
        }
    }

    /// Brings the slot's status up to date after timers have left it.
    pub(crate) fn publish(&self) {
        let (status, wheel) = (self.status(), &self.state.wheel);
        status.next_timer.set(wheel.next_due().as_nanos());
    }

    /// Inspects timers on behalf of up to `limit` cancelled ones, and returns for how many.
    pub(super) fn purge(&mut self, owner: &O, limit: usize) -> usize {
        let cancelled = &self.status().cancelled;
        let owed = cancelled.load(Ordering::Relaxed);
        if owed == 0 {
            return 0;
        }
        let SlotState { wheel, retired, .. } = &mut *self.state;
        // No more can be waiting than there are timers: the others came due.
        let waiting = owed.min(wheel.len());
        let paid = waiting.min(limit);
        cancelled.fetch_sub(owed - waiting + paid, Ordering::Relaxed);
        let guard = reclaim::pin();
        let mut keep = |timer| owner.refresh(timer, Refresh::Cancellation, retired, &guard);
        let elsewhere = paid - wheel.purge_front(paid, &mut keep);
        wheel.purge((elsewhere * PURGE_RATE).min(wheel.len()), keep);
        paid
    }
}

/// Tells evicting writes and sleeping sweepers of an earlier deadline, which the caller has just published.
fn announce(due: Deadline, capacity: &Capacity, alarm: &Alarm) {
    // Pairs with the fences in `Alarm::set` and `note_full`.
    fence(Ordering::SeqCst);
    capacity.clear_full_note_for(due);
    alarm.ring_if_before(due);
}

impl<O: Owner> Drop for Local<'_, O> {
    #[inline]
    fn drop(&mut self) {
        self.postpone();
        let (status, state) = (self.status(), &*self.state);
        let (published, unfreed) = (status.unfreed.load(Ordering::Relaxed), state.retired.len());
        status.unfreed.store(unfreed, Ordering::Relaxed);
        if unfreed == 0 {
            let is_tidy = state.pacer.debt == 0 && state.retired.spares.is_empty();
            status.is_untidy.set(!is_tidy);
        } else if published == 0 {
            self.locals.alarm.ring_for_garbage();
        }
    }
}
