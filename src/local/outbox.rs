//! The departures that a slot has yet to report.

use std::collections::VecDeque;

use super::status::SetIfChanged;
use super::{ChunkedDeque, Local, Owner};
use crate::base::sync::sized;
use crate::base::time::Deadline;

/// A departure of more entries than this is reported in steps of this many.
pub(crate) const NOTICES_PER_STEP: usize = sized(256, 2);

/// Parcels, each with the time at which it was due to be reported.
pub(super) struct Outbox<P> {
    new: ChunkedDeque<(Deadline, P)>,
    /// Those that have had a step, and need more. They hold up no new one.
    begun: VecDeque<(Deadline, P)>,
}

impl<P> Outbox<P> {
    pub(super) fn new() -> Self {
        Self {
            new: ChunkedDeque::default(),
            begun: VecDeque::new(),
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.new.is_empty() && self.begun.is_empty()
    }

    /// When the first parcel was due.
    #[inline]
    pub(super) fn since(&self) -> Option<Deadline> {
        let firsts = self.new.front().into_iter().chain(self.begun.front());
        firsts.map(|first| first.0).min()
    }

    pub(super) fn pop_any(&mut self) -> Option<P> {
        Some(self.new.pop().or_else(|| self.begun.pop_front())?.1)
    }
}

impl<O: Owner> Local<'_, O> {
    /// Queues a departure that was due to be reported at `since`.
    #[inline]
    pub(crate) fn post(&mut self, since: Deadline, parcel: O::Parcel) {
        let new = &mut self.state.outbox.new;
        // The first parcel's time is the one published, so it stands for them all.
        if let Some((first, _)) = new.front_mut() {
            *first = since.min(*first);
        }
        new.push((since, parcel));
    }

    /// Gives a step to the oldest parcel that has had one, and then to each new one, until it has done
    /// `limit`. Returns the work, in which a parcel counts as one and a step as its entries.
    pub(super) fn deliver(&mut self, owner: &O, limit: usize) -> usize {
        let mut work = 0;
        if limit > 0
            && let Some((since, parcel)) = self.state.outbox.begun.pop_front()
        {
            let rest = owner.deliver(parcel, self);
            rest.into_iter()
                .for_each(|rest| self.state.outbox.begun.push_front((since, rest)));
            work += NOTICES_PER_STEP;
        }
        while work < limit
            && let Some((since, parcel)) = self.state.outbox.new.pop()
        {
            let rest = owner.deliver(parcel, self);
            work += if rest.is_some() { NOTICES_PER_STEP } else { 1 };
            let begun = &mut self.state.outbox.begun;
            begun.extend(rest.map(|rest| (since, rest)));
        }
        let next = self.state.outbox.since().unwrap_or(Deadline::NEVER);
        // A sweeper may be asleep, and should take the steps that are left.
        self.bring_forward(&self.status().next_parcel, next);
        self.status().next_parcel.set(next.as_nanos());
        work
    }

    /// Delivers until the outbox is empty or it has done `limit`, and returns what is left of that.
    pub(super) fn deliver_up_to(&mut self, owner: &O, mut limit: usize) -> usize {
        loop {
            limit = limit.saturating_sub(self.deliver(owner, limit));
            if limit == 0 || self.state.outbox.is_empty() {
                return limit;
            }
        }
    }
}
