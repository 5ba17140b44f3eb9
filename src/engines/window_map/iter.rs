//! Reading one key's values in order, from either end. In a large block that takes one search for each run.

use std::fmt;
use std::iter::FusedIterator;
use std::ops::Range;
use std::slice;

use super::unsorted::Unsorted;
use super::values::Values;
use crate::base::time::Timestamp;
use crate::series::run::partition_point;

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
    values: Values<'a, V>,
    /// The timestamps and links of the unsorted values, in order. It is filled only for a value that is neither
    /// the oldest nor the newest.
    order: Vec<(Timestamp, usize)>,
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
        WindowMapIter {
            values: self,
            order: Vec::new(),
            ranks,
            front: &[],
            back: &[],
        }
    }
}

impl<'a, V> WindowMapIter<'a, V> {
    /// Whether `order` has a value at index `unsorted`, and it comes before any sorted one at index `sorted`.
    fn precedes(&self, unsorted: usize, sorted: usize) -> bool {
        let is_before = |late| (self.values.nth_sorted(sorted)).is_none_or(|other| late < other.0);
        (self.order.get(unsorted)).is_some_and(|&(late, _)| is_before(late))
    }

    /// How many of the oldest `len` values are unsorted. It fills `order`.
    fn unsorted_among(&mut self, len: usize) -> usize {
        if self.order.is_empty() {
            let unsorted = self.values.each_unsorted();
            self.order.reserve(self.values.unsorted.len());
            (self.order).extend(unsorted.map(|(link, entry)| (entry.0, link)));
            self.order.sort_unstable();
        }
        partition_point(self.order.len().min(len), |index| {
            self.precedes(index, len - 1 - index)
        })
    }

    /// Which of the oldest `len` values are unsorted.
    pub(super) fn unsorted_before(mut self, len: usize) -> Unsorted {
        let count = self.unsorted_among(len);
        self.order[..count].iter().map(|&(_, link)| link).collect()
    }

    /// Values with consecutive ranks that are neighbours in memory, and which of them has `rank`. They may reach
    /// past either end of `self.values`.
    fn stretch(&mut self, rank: usize) -> Option<(&'a [(Timestamp, V)], usize)> {
        let (block, unsorted) = (self.values.block?, self.unsorted_among(rank));
        if self.precedes(unsorted, rank - unsorted) {
            return Some((slice::from_ref(block.linked(self.order[unsorted].1)), 0));
        }
        let sorted = &self.values.sorted;
        let position = sorted.clone().nth(rank - unsorted)?;
        let (stretch, index) = block.stretch(position);
        let (mut start, mut end) = (0, stretch.len());
        let up_to = |late| stretch.partition_point(|entry| entry.0 <= late);
        if let Some(&(before, _)) = self.order[..unsorted].last() {
            start = up_to(before).max(index.saturating_sub(position - sorted.start));
        }
        if let Some(&(after, _)) = self.order.get(unsorted) {
            end = up_to(after).min(index + sorted.end - position);
        }
        Some((&stretch[start..end], index - start))
    }
}

impl<V> Clone for WindowMapIter<'_, V> {
    fn clone(&self) -> Self {
        Self {
            values: self.values.clone(),
            order: self.order.clone(),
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
            if let Some(entry) = self.values.get(rank) {
                return Some(entry);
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
        if let Some(block) = self.values.small() {
            let first = self.values.sorted.start;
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
            if let Some(entry) = self.values.get(rank) {
                return Some(entry);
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
