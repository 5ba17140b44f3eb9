//! How a slot's holder reports the departures in its [outbox](super::outbox).

use super::locals::{Local, Owner};
use super::outbox::NOTICES_PER_STEP;
use super::status::SetIfChanged;
use super::sweep_limit::SweepLimit;
use crate::base::time::Deadline;

impl<O: Owner> Local<'_, O> {
    /// Queues a departure that was due to be reported at `since`.
    pub(crate) fn post(&mut self, since: Deadline, parcel: O::Parcel) {
        self.state.outbox.own.push((since, parcel));
    }

    /// How many entries of a large departure to report at once.
    #[inline]
    pub(crate) fn notices_per_step(&self) -> usize {
        self.state.outbox.step
    }

    /// Puts the expiries that this call has found behind any backlog, whose deadlines are earlier.
    #[inline]
    pub(super) fn keep_deadline_order(&mut self) {
        if !self.state.outbox.backlog.is_empty() {
            self.postpone();
        }
    }

    /// Moves this call's departures to the backlog.
    #[inline]
    pub(crate) fn postpone(&mut self) {
        if !self.state.outbox.own.is_empty() {
            self.move_to_backlog();
        }
    }

    #[inline(never)]
    fn move_to_backlog(&mut self) {
        let outbox = &mut self.state.outbox;
        while let Some((since, parcel)) = outbox.own.pop() {
            outbox.add_to_backlog(since, parcel);
        }
        self.publish_backlog();
    }

    /// Reports this call's departures. Of a large one, all but the first step joins the backlog.
    pub(super) fn deliver_own(&mut self, owner: &O) {
        while let Some((since, parcel)) = self.state.outbox.own.pop() {
            if let Some(rest) = owner.deliver(parcel, self) {
                self.state.outbox.add_to_backlog(since, rest);
                self.publish_backlog();
            }
        }
    }

    /// Reports the oldest of the backlog, up to `limit`, and returns for how many entries.
    pub(super) fn deliver_backlog(&mut self, owner: &O, mut limit: SweepLimit) -> usize {
        let mut work = 0;
        while limit.entries > 0
            && let Some((since, parcel)) = self.state.outbox.backlog.pop()
        {
            if limit.until.is_some() {
                // The time is checked between steps, so they start small, in case the listener is slow.
                self.state.outbox.step = (work + 1).min(NOTICES_PER_STEP);
            }
            let before = self.status().all_gone();
            if let Some(rest) = owner.deliver(parcel, self) {
                self.state.outbox.backlog.put_back((since, rest));
            }
            // A queue's prompt is for an entry that has not gone.
            let entries = ((self.status().all_gone() - before) as usize).max(1);
            limit.spend(entries);
            work += entries;
        }
        if work > 0 {
            self.state.outbox.step = NOTICES_PER_STEP;
            self.publish_backlog();
        }
        work
    }

    fn publish_backlog(&self) {
        let first = self.state.outbox.backlog.front();
        let next = first.map_or(Deadline::NEVER, |&(since, _)| since);
        // A sweeper may be asleep, and should take what is left.
        self.bring_forward(&self.status().next_parcel, next);
        self.status().next_parcel.set(next.as_nanos());
    }
}
