//! A walk through the members in a range of timestamps, from either end, a batch at a time.

use std::ops::{Bound, ControlFlow, RangeBounds};

use super::entry::{Direction, OrderEntry, OrderKey, Sequence};
use super::order::{List, Memberships, Order};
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
    /// Members that expire by `max_age` are left out below this.
    first_live: OrderKey,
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
        range: impl RangeBounds<Timestamp>,
    ) -> Self {
        let low = match range.start_bound() {
            Bound::Included(&time) => OrderKey::before(time),
            Bound::Excluded(&time) => OrderKey::after(time),
            Bound::Unbounded => OrderKey::FIRST,
        };
        let high = match range.end_bound() {
            Bound::Included(&time) => OrderKey::after(time),
            Bound::Excluded(&time) => OrderKey::before(time),
            Bound::Unbounded => OrderKey::LAST,
        };
        Self {
            order,
            ahead: Some((low, high)),
            batch: 1,
            newcomers,
            first_live: OrderKey::FIRST,
            entries_left: None,
            cutoff: None,
        }
    }

    /// Spares it the members that have expired by `max_age` at `now`, however many those are.
    pub(super) fn live_at(mut self, now: Timestamp) -> Self {
        self.first_live = OrderKey::before(self.order.max_age.oldest_live(now));
        self
    }

    pub(super) fn is_over(&self) -> bool {
        self.ahead.is_none()
    }

    /// Shows `each` the next few members from one end, in that direction. They may have expired.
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
            Direction::Ascending => (last.key.next(direction), high),
            Direction::Descending => (low, last.key.next(direction)),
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
        for OrderEntry { key, locator } in entries {
            let found = pinned.find(locator.hash(), |version| version.sequence == key.sequence);
            if let Some(found) = found.filter(|found| found.value().joined < self.newcomers) {
                each(pinned, found);
            }
        }
    }

    /// Up to a batch of the entries from `low` to `high`, from one end.
    fn nearest(
        &self,
        (mut low, mut high): Keys,
        direction: Direction,
        guard: &Guard,
    ) -> Vec<OrderEntry> {
        let keep_nearest = |entries: &mut Vec<OrderEntry>| {
            // They come in sorted runs, which a stable sort merges.
            entries.sort_by(|a, b| match direction {
                Direction::Ascending => a.key.cmp(&b.key),
                Direction::Descending => b.key.cmp(&a.key),
            });
            entries.truncate(self.batch);
        };
        let mut entries = Vec::with_capacity(2 * self.batch);
        let (order, mut full_at) = (self.order, self.batch);
        for (list, floor) in [
            (List::Regular, self.first_live),
            (List::Exceptions, OrderKey::FIRST),
        ] {
            let start = match direction {
                Direction::Ascending => low.max(floor),
                Direction::Descending => high,
            };
            order.scan(list, start, direction, guard, |entry| {
                if !(low.max(floor)..=high).contains(&entry.key) {
                    return ControlFlow::Break(());
                }
                if self.cutoff.is_none_or(|cutoff| entry.key.sequence < cutoff) {
                    entries.push(entry);
                }
                if entries.len() == full_at {
                    // Nothing beyond the last of these can be in the batch.
                    keep_nearest(&mut entries);
                    let last = entries[self.batch - 1].key;
                    match direction {
                        Direction::Ascending => high = last,
                        Direction::Descending => low = last,
                    }
                    full_at = 2 * self.batch;
                }
                ControlFlow::Continue(())
            });
        }
        keep_nearest(&mut entries);
        entries
    }
}
