//! The departures that a slot has yet to report.
//!
//! A call reports its own departures before it returns. What it leaves joins the slot's *backlog*, of which
//! each later write reports a share. So a backlog of any size holds up no call, and no call's own notices.

use super::status::SetIfChanged;
use super::{ChunkedDeque, Local, Owner, SweepLimit};
use crate::base::sync::sized;
use crate::base::time::Deadline;

/// A write's share of the backlog. A departure of more entries than this is reported in steps of this many.
pub(crate) const NOTICES_PER_STEP: usize = sized(256, 2);

/// Parcels, each with the time at which it was due to be reported.
type Parcels<P> = ChunkedDeque<(Deadline, P)>;

pub(super) struct Outbox<P> {
    /// The parcels of the call that holds the slot.
    own: Parcels<P>,
    backlog: Parcels<P>,
    /// As [`Local::notices_per_step`].
    step: usize,
}

impl<P> Outbox<P> {
    pub(super) fn new() -> Self {
        Self {
            own: ChunkedDeque::default(),
            backlog: ChunkedDeque::default(),
            step: NOTICES_PER_STEP,
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.own.is_empty() && self.backlog.is_empty()
    }

    pub(super) fn pop_any(&mut self) -> Option<P> {
        Some(self.own.pop().or_else(|| self.backlog.pop())?.1)
    }

    fn add_to_backlog(&mut self, since: Deadline, parcel: P) {
        // The first parcel's time is the one published, so it stands for them all.
        if let Some((first, _)) = self.backlog.front_mut() {
            *first = since.min(*first);
        }
        self.backlog.push((since, parcel));
    }
}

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
