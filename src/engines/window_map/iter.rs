//! Reading one key's values in order, from either end. In a large block that takes one search for each run.

use std::fmt;
use std::iter::FusedIterator;
use std::ops::Range;

use super::unsorted::Order;
use super::values::{Merged, Values};
use crate::base::time::Timestamp;

/// Entries of a [`WindowMapView`](crate::WindowMapView), oldest first.
///
/// ```edition2021
/// use transom::WindowMap;
///
/// fn newest(payments: &WindowMap<u32, u64>) -> Option<u64> {
///     let view = payments.read(&7);
///     view.iter().next_back().map(|(_, amount)| *amount)
/// }
///
/// let payments = WindowMap::<u32, u64>::builder().max_len(10).build()?;
/// payments.insert(&7, 40);
/// let mut total = 0;
/// for (_, amount) in &payments.insert_and_read(&7, 75) {
///     total += amount;
/// }
/// assert_eq!((total, newest(&payments)), (115, Some(75)));
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[must_use = "an iterator does nothing until it is consumed"]
pub struct WindowMapIter<'a, V> {
    /// It is put in order only for a value that is neither the oldest nor the newest.
    merged: Merged<'a, V>,
    ranks: Range<usize>,
    /// The values from the first rank on, and up to the last, as far as they have been found.
    front: &'a [(Timestamp, V)],
    back: &'a [(Timestamp, V)],
}

impl<'a, V> Values<'a, V> {
    pub(crate) fn iter(&self) -> WindowMapIter<'a, V> {
        self.clone().range(0..self.len())
    }

    /// The values with these ranks.
    #[inline]
    pub(crate) fn range(self, ranks: Range<usize>) -> WindowMapIter<'a, V> {
        let (values, order) = (self, Order::NONE);
        WindowMapIter {
            merged: Merged { values, order },
            ranks,
            front: &[],
            back: &[],
        }
    }
}

impl<'a, V> WindowMapIter<'a, V> {
    /// Whether the value with this rank is found quickest by itself.
    #[inline]
    fn is_direct(&self, rank: usize) -> bool {
        let values = &self.merged.values;
        values.small().is_some() || rank == 0 || rank + 1 == values.len()
    }

    fn stretch(&mut self, rank: usize) -> Option<(&'a [(Timestamp, V)], usize)> {
        if self.merged.order.links().len() < self.merged.values.unsorted.len() {
            self.merged = Merged::new(self.merged.values.clone());
        }
        self.merged.stretch(rank)
    }
}

impl<V> Clone for WindowMapIter<'_, V> {
    fn clone(&self) -> Self {
        Self {
            merged: Merged {
                values: self.merged.values.clone(),
                order: self.merged.order,
            },
            ranks: self.ranks.clone(),
            ..*self
        }
    }
}

impl<'a, V> Iterator for WindowMapIter<'a, V> {
    type Item = (Timestamp, &'a V);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let rank = self.ranks.next()?;
        if self.front.is_empty() {
            if self.is_direct(rank) {
                return self.merged.values.get(rank);
            }
            let (stretch, index) = self.stretch(rank)?;
            self.front = &stretch[index..];
        }
        let (timestamp, value) = self.front.split_off_first()?;
        Some((*timestamp, value))
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.ranks.size_hint()
    }

    #[inline]
    fn count(self) -> usize {
        self.len()
    }

    #[inline]
    fn last(mut self) -> Option<Self::Item> {
        self.next_back()
    }

    #[inline]
    fn fold<B, F: FnMut(B, Self::Item) -> B>(mut self, mut state: B, mut step: F) -> B {
        let mut step =
            |state, (timestamp, value): &'a (Timestamp, V)| step(state, (*timestamp, value));
        if let Some(block) = self.merged.values.small() {
            let first = self.merged.values.sorted.start;
            return self
                .ranks
                .map(|rank| block.linked(first + rank))
                .fold(state, step);
        }
        while !self.ranks.is_empty()
            && let Some((stretch, index)) = self.stretch(self.ranks.start)
        {
            let entries = stretch[index..].iter().take(self.ranks.len());
            self.ranks.start += entries.len();
            state = entries.fold(state, &mut step);
        }
        state
    }

    #[inline]
    fn nth(&mut self, n: usize) -> Option<Self::Item> {
        self.ranks.start += n.min(self.ranks.len());
        self.front = self.front.get(n..).unwrap_or_default();
        self.next()
    }
}

impl<V> DoubleEndedIterator for WindowMapIter<'_, V> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        let rank = self.ranks.next_back()?;
        if self.back.is_empty() {
            if self.is_direct(rank) {
                return self.merged.values.get(rank);
            }
            let (stretch, index) = self.stretch(rank)?;
            self.back = &stretch[..=index];
        }
        let (timestamp, value) = self.back.split_off_last()?;
        Some((*timestamp, value))
    }

    #[inline]
    fn nth_back(&mut self, n: usize) -> Option<Self::Item> {
        self.ranks.end -= n.min(self.ranks.len());
        self.back = &self.back[..self.back.len().saturating_sub(n)];
        self.next_back()
    }
}

impl<V> ExactSizeIterator for WindowMapIter<'_, V> {}

impl<V> FusedIterator for WindowMapIter<'_, V> {}

impl<V> fmt::Debug for WindowMapIter<'_, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WindowMapIter").finish_non_exhaustive()
    }
}
