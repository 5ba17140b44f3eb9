//! A walk through the members in a range of timestamps, from either end, a batch at a time.

use std::ops::{Bound, ControlFlow, RangeBounds};

use super::hint::{Hint, OrderKey, Sequence};
use super::order::{List, Memberships, Order};
use super::skiplist::Direction;
use crate::base::time::Timestamp;
use crate::keyed::Shareable;
use crate::keyed::records::{Pinned, VersionRef};

/// Batches double from one hint up to this many, so that the first few members come cheaply.
const MAX_BATCH: usize = 128;

/// It holds nothing up between steps. It meets every member that stays where it is. One that moves
/// meanwhile may be met twice, or not at all.
#[derive(Clone)]
pub(super) struct Walk<'o> {
    order: &'o Order,
    /// The keys that it has yet to cover.
    ahead: Option<(Bound<OrderKey>, Bound<OrderKey>)>,
    batch: usize,
    /// Members that joined with this sequence number or a later one are left out.
    newcomers: Sequence,
    /// Members that expire by `max_age` are left out below this.
    first_live: OrderKey,
    /// For how many more hints the walk follows members that move ahead of it. It is set once batches are full.
    hints_left: Option<usize>,
    /// Set when `hints_left` runs out. Writes from this one on are ignored, so that the walk ends however
    /// fast they come.
    cutoff: Option<Sequence>,
}

impl<'o> Walk<'o> {
    pub(super) fn new(
        order: &'o Order,
        newcomers: Sequence,
        range: impl RangeBounds<Timestamp>,
    ) -> Self {
        let outside = |bound: Bound<&Timestamp>,
                       [included, excluded]: [fn(Timestamp) -> OrderKey; 2]| {
            match bound {
                Bound::Included(&time) => Bound::Excluded(included(time)),
                Bound::Excluded(&time) => Bound::Excluded(excluded(time)),
                Bound::Unbounded => Bound::Unbounded,
            }
        };
        Self {
            order,
            ahead: Some((
                outside(range.start_bound(), [OrderKey::before, OrderKey::after]),
                outside(range.end_bound(), [OrderKey::after, OrderKey::before]),
            )),
            batch: 1,
            newcomers,
            first_live: OrderKey::before(Timestamp::MIN),
            hints_left: None,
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
        mut each: impl FnMut(&mut Pinned<'g, '_, Memberships<M>>, VersionRef<'g, Memberships<M>>),
    ) {
        let Some((low, high)) = self.ahead else {
            return;
        };
        let hints = self.nearest((low, high), direction, pinned);
        self.ahead = hints.last().map(|last| match direction {
            Direction::Ascending => (Bound::Excluded(last.key), high),
            Direction::Descending => (low, Bound::Excluded(last.key)),
        });
        self.batch = MAX_BATCH.min(2 * self.batch);
        if self.batch == MAX_BATCH && self.cutoff.is_none() {
            let hints_left = self
                .hints_left
                .get_or_insert_with(|| 2 * pinned.len() + MAX_BATCH);
            *hints_left = hints_left.saturating_sub(hints.len());
            self.cutoff = (*hints_left == 0).then(|| self.order.sequences.cutoff());
        }
        hints
            .iter()
            .for_each(|hint| pinned.prefetch(hint.locator.hash()));
        for Hint { key, locator } in hints {
            let found = pinned.find(locator.hash(), |version| version.sequence == key.sequence);
            if let Some(found) = found.filter(|found| found.seen().value().joined < self.newcomers)
            {
                each(pinned, found);
            }
        }
    }

    /// Up to a batch of the hints in `range`, from one end.
    fn nearest<M: Shareable>(
        &self,
        mut range: (Bound<OrderKey>, Bound<OrderKey>),
        direction: Direction,
        pinned: &Pinned<'_, '_, Memberships<M>>,
    ) -> Vec<Hint> {
        let keep_nearest = |hints: &mut Vec<Hint>| {
            // They come in sorted runs, which a stable sort merges.
            hints.sort_by(|a, b| match direction {
                Direction::Ascending => a.key.cmp(&b.key),
                Direction::Descending => b.key.cmp(&a.key),
            });
            hints.truncate(self.batch);
        };
        let mut hints = Vec::with_capacity(2 * self.batch);
        let mut full_at = self.batch;
        for (list, floor) in [
            (List::Regular, self.first_live),
            (List::Exceptions, OrderKey::before(Timestamp::MIN)),
        ] {
            let start = match (direction, range.0) {
                (Direction::Ascending, Bound::Excluded(key)) => Bound::Excluded(key.max(floor)),
                (Direction::Ascending, _) => Bound::Excluded(floor),
                (Direction::Descending, _) => range.1,
            };
            self.order
                .scan(list, (start, direction), pinned.guard, |hint| {
                    if !range.contains(&hint.key) || hint.key < floor {
                        return ControlFlow::Break(());
                    }
                    if self.cutoff.is_none_or(|cutoff| hint.key.sequence < cutoff) {
                        hints.push(hint);
                    }
                    if hints.len() == full_at {
                        // Nothing beyond the last of these can be in the batch.
                        keep_nearest(&mut hints);
                        let last = Bound::Excluded(hints[self.batch - 1].key);
                        match direction {
                            Direction::Ascending => range.1 = last,
                            Direction::Descending => range.0 = last,
                        }
                        full_at = 2 * self.batch;
                    }
                    ControlFlow::Continue(())
                });
        }
        keep_nearest(&mut hints);
        hints
    }
}
