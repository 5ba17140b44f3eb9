//! The departures that a slot has yet to report.
//!
//! A call reports its own departures before it returns. What it leaves joins the slot's *backlog*, of which
//! each later write reports a share. So a backlog of any size holds up no call, and no call's own notices.

use std::convert::Infallible;

use super::chunked_deque::ChunkedDeque;
use crate::base::sizes::ENTRIES_PER_STEP;
use crate::base::sync::sized;
use crate::base::time::Deadline;
use crate::reclaim::RetireList;

/// A write's share of the backlog. A departure of more entries than this is reported in steps of this many.
pub(crate) const NOTICES_PER_STEP: usize = sized(ENTRIES_PER_STEP, 2);

/// A *parcel*: one or more entries that have left their store, and have yet to be reported.
pub(crate) trait Departure: Sized {
    /// Retires what it holds, with no notice, as the store is dropped.
    fn abandon(self, _retired: &mut RetireList) {}
}

impl Departure for Infallible {}

/// Parcels, each with the time at which it was due to be reported.
type Parcels<P> = ChunkedDeque<(Deadline, P)>;

pub(super) struct Outbox<P> {
    /// The parcels of the call that holds the slot.
    pub(super) own: Parcels<P>,
    pub(super) backlog: Parcels<P>,
    /// How many entries of a large departure to report at once.
    pub(super) step: usize,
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

    pub(super) fn add_to_backlog(&mut self, since: Deadline, parcel: P) {
        // The first parcel's time is the one published, so it stands for them all.
        if let Some((first, _)) = self.backlog.front_mut() {
            *first = since.min(*first);
        }
        self.backlog.push((since, parcel));
    }
}
