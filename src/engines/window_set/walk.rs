//! A walk through the members in a range of timestamps, from either end, a batch at a time.
//!
//! A walk of the live members starts above those that are too old to be live. That leaves expired members that had
//! deadlines of their own, which can lie anywhere. So each step that meets one also lists some of the live
//! exceptions, by their deadlines, and once it has them all the walk reads that list instead. Its cost then follows
//! the expired exceptions or the live ones, whichever are fewer.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::entry::Direction::{self, Ascending, Descending};
use super::entry::{Locator, OrderEntry, OrderKey, Sequence};
use super::order::{List, Memberships, Order, find_version, key_of};
use crate::base::report::Cause;
use crate::base::sizes::ENTRIES_PER_STEP;
use crate::base::time::Timestamp;
use crate::keyed::Shareable;
use crate::keyed::records::{Pinned, Seen};
use crate::reclaim::Guard;

/// The least and the greatest of some keys.
type Keys = (OrderKey, OrderKey);

/// A walk holds nothing up between steps. It meets every member that stays where it is. One that moves
/// meanwhile may be met twice, or not at all.
#[derive(Clone)]
pub(super) struct Walk<'o> {
    order: &'o Order,
    /// The keys that it has yet to cover.
    ahead: Option<Keys>,
    /// It doubles from one entry, so that the first few members come cheaply.
    batch: usize,
    /// Members that joined with this sequence number or a later one are left out.
    newcomers: Sequence,
    /// If set, members that have expired at this time are left out.
    live_at: Option<Timestamp>,
    live_exceptions: BTreeMap<OrderKey, Locator>,
    /// Where in the deadlines `live_exceptions` goes on, until it is complete.
    unlisted: Option<OrderKey>,
    /// For how many more entries the walk follows members that move ahead of it. It is set once batches are full.
    entries_left: Option<usize>,
    /// Set when `entries_left` runs out. Writes from this one on are ignored, so that the walk ends however
    /// fast they come.
    cutoff: Option<Sequence>,
}

impl<'o> Walk<'o> {
    pub(super) fn new(
        order: &'o Order,
        newcomers: Sequence,
        range: &RangeInclusive<Timestamp>,
        live_at: Option<Timestamp>,
    ) -> Self {
        Self {
            order,
            ahead: Some((
                OrderKey::before(*range.start()),
                OrderKey::after(*range.end()),
            )),
            batch: 1,
            newcomers,
            live_at,
            live_exceptions: BTreeMap::new(),
            unlisted: Some(OrderKey::FIRST),
            entries_left: None,
            cutoff: None,
        }
    }

    pub(super) fn is_over(&self) -> bool {
        self.ahead.is_none()
    }

    /// Shows `each` the next few members from one end, in that direction.
    pub(super) fn step<'g, M: Shareable>(
        &mut self,
        direction: Direction,
        pinned: &mut Pinned<'g, '_, Memberships<M>>,
        mut each: impl FnMut(&mut Pinned<'g, '_, Memberships<M>>, Seen<'g, Memberships<M>>),
    ) {
        let Some((low, high)) = self.ahead else {
            return;
        };
        let entries = self.nearest((low, high), direction, pinned.guard);
        self.ahead = entries.last().map(|last| match direction {
            Ascending => (last.key.next(direction), high),
            Descending => (low, last.key.next(direction)),
        });
        self.batch = ENTRIES_PER_STEP.min(2 * self.batch);
        if self.batch == ENTRIES_PER_STEP && self.cutoff.is_none() {
            let entries_left = self
                .entries_left
                .get_or_insert_with(|| 2 * pinned.len() + ENTRIES_PER_STEP);
            *entries_left = entries_left.saturating_sub(entries.len());
            self.cutoff = (*entries_left == 0).then(|| self.order.sequences.cutoff());
        }
        entries
            .iter()
            .for_each(|entry| pinned.prefetch(entry.locator.hash()));
        let mut has_met_expired = false;
        for entry in entries {
            match (find_version(pinned, entry), self.live_at) {
                (Some(found), Some(now)) if found.deadline.has_passed(now) => {
                    // So that a write which read the clock earlier cannot bring it back.
                    pinned.end(&found, Cause::Expired, now);
                    has_met_expired = true;
                }
                (Some(found), _) if found.value().joined < self.newcomers => each(pinned, found),
                _ => {}
            }
        }
        if has_met_expired {
            self.list_live_exceptions(pinned);
        }
    }

    /// Every entry of `list` that is below this key is left out.
    fn floor(&self, list: List) -> OrderKey {
        (self.live_at).map_or(OrderKey::FIRST, |now| self.order.first_live(list, now))
    }

    /// Adds one step's worth to `live_exceptions`.
    fn list_live_exceptions<M: Shareable>(&mut self, pinned: &Pinned<'_, '_, Memberships<M>>) {
        let (order, list) = (self.order, List::Deadlines);
        let Some(start) = self.unlisted.map(|key| key.max(self.floor(list))) else {
            return;
        };
        order.scan(list, start, Ascending, pinned.guard, |run| {
            for entry in run.take(ENTRIES_PER_STEP) {
                if let Some(found) = find_version(pinned, entry) {
                    self.live_exceptions.insert(key_of(&found), entry.locator);
                }
            }
            self.unlisted = run.next().map(|entry| entry.key);
        });
    }

    /// Up to a batch of the entries from `low` to `high`, from one end.
    fn nearest(&self, (low, high): Keys, direction: Direction, guard: &Guard) -> Vec<OrderEntry> {
        let mut entries = Vec::<OrderEntry>::with_capacity(2 * self.batch);
        for list in [List::Regular, List::Exceptions] {
            let low = low.max(self.floor(list));
            let mut merge = |run: &mut dyn Iterator<Item = OrderEntry>| {
                // Nothing beyond the last of a full batch can be in it.
                let last = entries.get(self.batch - 1).map(|entry| entry.key);
                let is_near = |key| last.is_none_or(|last| direction.compare(key, last).is_lt());
                let near = run.take_while(|e| (low..=high).contains(&e.key) && is_near(e.key));
                let wanted = near.filter(|e| self.cutoff.is_none_or(|end| e.key.sequence < end));
                entries.extend(wanted.take(self.batch));
                // A stable sort merges the two runs.
                entries.sort_by(|a, b| direction.compare(a.key, b.key));
                entries.truncate(self.batch);
            };
            let live = &self.live_exceptions;
            let entry = |(&key, &locator)| OrderEntry { key, locator };
            match (list, self.unlisted, direction) {
                (List::Exceptions, None, Ascending) => merge(&mut live.range(low..).map(entry)),
                (List::Exceptions, None, _) => merge(&mut live.range(..=high).rev().map(entry)),
                (.., Ascending) => self.order.scan(list, low, direction, guard, merge),
                (.., Descending) => self.order.scan(list, high, direction, guard, merge),
            }
        }
        entries
    }
}
