//! An immutable map of time slots, whose versions share their nodes.
//!
//! It is a binary radix tree on each slot's last timestamp, with no node of one child. Slots are evenly
//! spaced, so it needs no balancing. Readers leave a branch's summary on it, as on a run tree's.

use std::ops::RangeInclusive;

use super::time_slot::{Part, TimeSlot};
use crate::base::report::Context;
use crate::base::summary::Summary;
use crate::base::sync::Arc;
use crate::base::time::Timestamp;
use crate::reclaim::OnceBox;
use crate::series::summaries::LEAST_SAVING;
use crate::series::tree::FANOUT;

struct Node<S> {
    /// The `last` of its first time slot, and of its last.
    first: Timestamp,
    last: Timestamp,
    len: usize,
    entries: u64,
    bytes: usize,
    content: Content<S>,
}

enum Content<S> {
    Leaf(TimeSlot<S>),
    /// The summary is `None` once a read has found it too large to keep.
    Branch([SlotTree<S>; 2], OnceBox<Option<Part<S>>>),
}

pub(crate) struct SlotTree<S>(Option<Arc<Node<S>>>);

impl<S> Default for SlotTree<S> {
    fn default() -> Self {
        Self(None)
    }
}

impl<S> Clone for SlotTree<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S> From<TimeSlot<S>> for SlotTree<S> {
    fn from(slot: TimeSlot<S>) -> Self {
        Self(Some(Arc::new(Node {
            first: slot.last,
            last: slot.last,
            len: 1,
            entries: slot.entries(),
            bytes: size_of::<Node<S>>() + slot.bytes(),
            content: Content::Leaf(slot),
        })))
    }
}

impl<S> SlotTree<S> {
    /// The number of time slots.
    pub(super) fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |node| node.len)
    }

    pub(super) fn entries(&self) -> u64 {
        self.0.as_ref().map_or(0, |node| node.entries)
    }

    /// About the memory of its time slots.
    pub(super) fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |node| node.bytes)
    }

    /// From the `last` of its first time slot to that of its last.
    pub(super) fn span(&self) -> Option<RangeInclusive<Timestamp>> {
        self.0.as_ref().map(|node| node.first..=node.last)
    }

    /// The highest bit in which their timestamps differ is clear in all of `low`, and set in all of `high`.
    fn branch(low: Self, high: Self) -> Self {
        let (Some(a), Some(b)) = (&low.0, &high.0) else {
            return Self(low.0.or(high.0));
        };
        Self(Some(Arc::new(Node {
            first: a.first,
            last: b.last,
            len: a.len + b.len,
            entries: a.entries + b.entries,
            bytes: a.bytes + b.bytes,
            content: Content::Branch([low, high], OnceBox::new()),
        })))
    }

    /// Splits it by `bit`, above which all its timestamps agree.
    fn halves(&self, bit: u64) -> [Self; 2] {
        let is_high = |time: Timestamp| time.as_nanos() & bit != 0;
        match self.0.as_deref() {
            Some(node) if is_high(node.first) => [Self(None), self.clone()],
            Some(Node {
                last,
                content: Content::Branch(halves, _),
                ..
            }) if is_high(*last) => halves.clone(),
            _ => [self.clone(), Self(None)],
        }
    }

    /// The entries of both. Its work follows the smaller, and a panic in the user's code is counted.
    pub(super) fn with<V>(&self, newer: &Self, context: &Context) -> Self
    where
        S: Summary<V>,
    {
        let (Some(a), Some(b)) = (&self.0, &newer.0) else {
            return Self(self.0.clone().or_else(|| newer.0.clone()));
        };
        if let (Content::Leaf(a), Content::Leaf(b)) = (&a.content, &b.content)
            && a.last == b.last
        {
            return a.with(b, &|| context.count_panic()).into();
        }
        let bit = 1 << (a.first.min(b.first).as_nanos() ^ a.last.max(b.last).as_nanos()).ilog2();
        let ([low, high], [newer_low, newer_high]) = (self.halves(bit), newer.halves(bit));
        Self::branch(
            low.with(&newer_low, context),
            high.with(&newer_high, context),
        )
    }

    /// The time slots whose `last` is in `range`.
    pub(super) fn inside(&self, range: &RangeInclusive<Timestamp>) -> Self {
        self.select(range, true)
    }

    /// The other time slots.
    pub(super) fn outside(&self, range: &RangeInclusive<Timestamp>) -> Self {
        self.select(range, false)
    }

    fn select(&self, range: &RangeInclusive<Timestamp>, inside: bool) -> Self {
        let Some(node) = &self.0 else {
            return Self(None);
        };
        let is_covered = range.contains(&node.first) && range.contains(&node.last);
        let is_apart = node.last < *range.start() || node.first > *range.end();
        match &node.content {
            Content::Branch([low, high], _) if !is_covered && !is_apart => {
                Self::branch(low.select(range, inside), high.select(range, inside))
            }
            _ if is_covered == inside => self.clone(),
            _ => Self(None),
        }
    }

    /// The time slot that has `rank` before it.
    pub(super) fn get(&self, rank: usize) -> Option<&TimeSlot<S>> {
        match &self.0.as_ref()?.content {
            Content::Leaf(slot) => (rank == 0).then_some(slot),
            Content::Branch([low, _], _) if rank < low.len() => low.get(rank),
            Content::Branch([low, high], _) => high.get(rank - low.len()),
        }
    }

    /// Merges into `total` the time slots whose `last` is in `range`.
    pub(super) fn summarize<V>(&self, range: &RangeInclusive<Timestamp>, total: &mut S)
    where
        S: Summary<V>,
    {
        let overlaps = |node: &&Node<S>| node.last >= *range.start() && node.first <= *range.end();
        let Some(node) = self.0.as_deref().filter(overlaps) else {
            return;
        };
        let (halves, kept) = match &node.content {
            Content::Leaf(slot) => return slot.summaries().for_each(|part| total.merge(part)),
            Content::Branch(halves, kept) => (halves, kept),
        };
        let gather = |into: &mut S| halves.iter().for_each(|half| half.summarize(range, into));
        // Merging as few time slots as a run tree's branch has runs is quick, so no summary of them is kept.
        if node.len < FANOUT || !range.contains(&node.first) || !range.contains(&node.last) {
            return gather(total);
        }
        match kept.get() {
            Some(Some(part)) => total.merge(part.summary()),
            Some(None) => gather(total),
            None => {
                let mut summary = S::default();
                gather(&mut summary);
                total.merge(&summary);
                let is_worth = |part: &Part<S>| part.bytes() * LEAST_SAVING <= node.bytes;
                kept.set(Some(Part::new(summary)).filter(is_worth));
            }
        }
    }
}
