//! Some of one key's values, in timestamp order.

use std::ops::Range;

use super::block::{LogBlock, SharedBlock};
use super::bounds::Trim;
use super::unsorted::Unsorted;
use crate::base::summary::Summary;
use crate::base::time::Timestamp;
use crate::series::run::partition_point;
use crate::series::summaries::Summarizer;

/// Values of one block, lent while a call is pinned or a [`SharedValues`] holds the block. They are its
/// sorted values at some positions, merged with some of its unsorted ones, which come second in a tie.
pub(crate) struct Values<'a, V> {
    pub(super) block: Option<LogBlock<'a, V>>,
    pub(super) sorted: Range<usize>,
    pub(super) unsorted: Unsorted,
}

impl<V> Clone for Values<'_, V> {
    #[inline]
    fn clone(&self) -> Self {
        Self {
            sorted: self.sorted.clone(),
            ..*self
        }
    }
}

impl<'a, V> Values<'a, V> {
    pub(super) const NONE: Self = Self {
        block: None,
        sorted: 0..0,
        unsorted: Unsorted::NONE,
    };

    #[inline]
    pub(super) fn new(block: LogBlock<'a, V>, sorted: Range<usize>, unsorted: Unsorted) -> Self {
        let block = Some(block);
        Self {
            block,
            sorted,
            unsorted,
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.sorted.len() + self.unsorted.len()
    }

    #[inline]
    pub(super) fn nth_sorted(&self, index: usize) -> Option<&'a (Timestamp, V)> {
        Some(self.block?.get(self.sorted.clone().nth(index)?))
    }

    /// The unsorted values with their links, in link order.
    #[inline]
    pub(super) fn each_unsorted(&self) -> impl Iterator<Item = (usize, &'a (Timestamp, V))> {
        let block = self.block;
        self.unsorted
            .links()
            .map_while(move |link| Some((link, block?.linked(link))))
    }

    /// The link of the oldest unsorted value, if it is the oldest of all.
    fn oldest_if_unsorted(&self) -> Option<usize> {
        let (link, oldest) = self.each_unsorted().min_by_key(|(_, entry)| entry.0)?;
        self.nth_sorted(0)
            .is_none_or(|first| oldest.0 < first.0)
            .then_some(link)
    }

    /// Its block, if that is small. Then nothing is unsorted, and each position is a link.
    #[inline(always)]
    pub(super) fn small(&self) -> Option<LogBlock<'a, V>> {
        self.block.filter(|block| block.sealed() == 0)
    }

    /// The value that has `index` older ones. In a large block it finds only the oldest and the newest, since
    /// any other takes an iterator.
    #[inline(always)]
    pub(super) fn get(&self, index: usize) -> Option<(Timestamp, &'a V)> {
        let (timestamp, value) = match self.small() {
            Some(block) => block.linked(self.sorted.clone().nth(index)?),
            None => self.clone().get_in_large(index)?,
        };
        Some((*timestamp, value))
    }

    #[cold]
    fn get_in_large(self, index: usize) -> Option<&'a (Timestamp, V)> {
        let unsorted = self.each_unsorted().map(|(_, entry)| entry);
        let beside = |sorted| self.nth_sorted(sorted).into_iter().chain(unsorted);
        if index == 0 {
            beside(0).min_by_key(|entry| entry.0)
        } else if index + 1 == self.len() {
            beside(self.sorted.len().saturating_sub(1)).max_by_key(|entry| entry.0)
        } else {
            None
        }
    }

    #[inline(always)]
    pub(crate) fn last(&self) -> Option<(Timestamp, &'a V)> {
        self.get(self.len().checked_sub(1)?)
    }

    /// The values that are not older than `timestamp`.
    #[inline(always)]
    pub(crate) fn since(&self, timestamp: Timestamp) -> Self {
        match self.small() {
            Some(block) => {
                let Range { start, end } = self.sorted;
                let is_older = |link| link < end && block.linked(link).0 < timestamp;
                self.without_sorted(gallop(|index| is_older(start + index)))
            }
            None => self.clone().since_in_large(timestamp),
        }
    }

    #[cold]
    fn since_in_large(mut self, timestamp: Timestamp) -> Self {
        if let Some(large) = self.block.and_then(LogBlock::large)
            && self.nth_sorted(0).is_some_and(|first| first.0 < timestamp)
        {
            let sealed = large.tree.count_before(timestamp);
            self.sorted.start = sealed.clamp(self.sorted.start, self.sorted.end);
        }
        let is_older = |entry: &(Timestamp, V)| entry.0 < timestamp;
        let later = self.each_unsorted().filter(|(_, entry)| !is_older(entry));
        Self {
            unsorted: later.map(|(link, _)| link).collect(),
            ..self.without_sorted(gallop(|index| self.nth_sorted(index).is_some_and(is_older)))
        }
    }

    #[inline]
    fn without_sorted(&self, len: usize) -> Self {
        Self {
            sorted: self.sorted.start + len..self.sorted.end,
            ..*self
        }
    }

    /// The newest `len` values, or all if there are fewer.
    #[inline(always)]
    pub(super) fn newest(&self, len: usize) -> Self {
        let older = self.len().saturating_sub(len);
        if self.unsorted.is_empty() || older == 0 {
            self.without_sorted(older)
        } else {
            self.clone().without_merged(older)
        }
    }

    #[cold]
    fn without_merged(self, older: usize) -> Self {
        let unsorted = match older {
            1 => self.oldest_if_unsorted().into_iter().collect(),
            _ => self.iter().unsorted_before(older),
        };
        Self {
            unsorted: self.unsorted.without(unsorted),
            ..self.without_sorted(older - unsorted.len())
        }
    }

    /// The values that `trim` keeps.
    pub(super) fn after(&self, trim: Trim) -> Self {
        match trim {
            Trim::Before(timestamp) => self.since(timestamp),
            Trim::ToLen(len) => self.newest(len),
        }
    }

    /// Those that are older than `rest`, and the others. `rest` is the newest values of the same block.
    #[inline]
    pub(super) fn split(&self, rest: &Self) -> [Self; 2] {
        let Range { start, end } = self.sorted;
        let middle = rest.sorted.start.clamp(start, end);
        let older = self.unsorted.without(rest.unsorted);
        let part = |sorted, unsorted| Self {
            block: self.block,
            sorted,
            unsorted,
        };
        [
            part(start..middle, older),
            part(middle..end, self.unsorted.without(older)),
        ]
    }

    /// The summary of the values from one time up to another, or to the end.
    pub(crate) fn summarize<S: Summary<V>>(&self, from: Timestamp, to: Option<Timestamp>) -> S {
        let (mut wanted, mut summarizer) = (self.since(from), Summarizer::new());
        if let Some(to) = to {
            [wanted, _] = wanted.split(&wanted.since(to));
        }
        if let Some(block) = self.block {
            let (Range { start, end }, sealed) = (wanted.sorted.clone(), block.sealed());
            if let Some(large) = block.large() {
                large
                    .tree
                    .summarize(start..end.min(sealed), &mut summarizer);
            }
            let sorted = start.saturating_sub(sealed)..end.saturating_sub(sealed);
            summarizer.add(
                sorted
                    .chain(wanted.unsorted.links())
                    .map(|link| block.linked(link)),
            );
        }
        summarizer.finish()
    }

    /// Counts a reference to the block, so that the values outlive the pin.
    #[inline]
    pub(crate) fn share(&self) -> SharedValues<V> {
        let block = self.block.filter(|_| self.len() > 0);
        SharedValues {
            block: block.map(|block| block.0.share()),
            sorted: self.sorted.clone(),
            unsorted: self.unsorted,
        }
    }
}

/// The first index for which `is_before` is false. It must be true for a prefix, and a short one is
/// found in the first cache line.
#[inline(always)]
fn gallop(is_before: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, 0);
    while is_before(high) {
        (low, high) = (high + 1, 2 * high + 1);
    }
    low + partition_point(high - low, |index| is_before(low + index))
}

/// [`Values`] that hold their block, and need no pin.
pub(crate) struct SharedValues<V> {
    block: Option<SharedBlock<V>>,
    sorted: Range<usize>,
    unsorted: Unsorted,
}

impl<V> SharedValues<V> {
    #[inline]
    pub(crate) fn get(&self) -> Values<'_, V> {
        Values {
            block: self.block.as_ref().map(|block| LogBlock(block.get())),
            sorted: self.sorted.clone(),
            unsorted: self.unsorted,
        }
    }

    /// Lets go, unless it is the last holder of its block, which comes back for the caller to drop.
    #[must_use]
    pub(crate) fn release(&mut self) -> Option<SharedBlock<V>> {
        self.block.take()?.release()
    }
}
