//! The iterator of a window's view.

use std::fmt;
use std::iter::FusedIterator;
use std::ops::Range;

use crate::base::time::Timestamp;
use crate::engines::window::{MAX_REACH, ReadSet, Walk};

/// Entries of a [`WindowView`](crate::WindowView), oldest first.
///
/// ```edition2021
/// use transom::{Window, WindowIter};
///
/// fn newest(window: &Window<u32>) -> Option<u32> {
///     let view = window.read();
///     view.iter().next_back().map(|(_, value)| *value)
/// }
///
/// let window = Window::<u32>::builder().max_len(2).build()?;
/// (1..=3).for_each(|value| window.insert(value));
/// let view = window.read();
/// let entries: WindowIter<'_, u32> = view.iter();
/// assert_eq!((entries.len(), newest(&window)), (2, Some(3)));
/// for (timestamp, _) in &view {
///     assert!(timestamp <= view.now());
/// }
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[must_use = "an iterator does nothing until it is consumed"]
pub struct WindowIter<'a, V> {
    read_set: &'a ReadSet<V>,
    /// The ranks of the entries that are left.
    ranks: Range<usize>,
    /// Each end is found when it is first asked for.
    front: Option<Walk<'a, V, false>>,
    back: Option<Walk<'a, V, true>>,
}

impl<'a, V> WindowIter<'a, V> {
    pub(super) fn new(read_set: &'a ReadSet<V>, ranks: Range<usize>) -> Self {
        Self {
            read_set,
            ranks,
            front: None,
            back: None,
        }
    }
}

impl<'a, V: Clone + Send + Sync + 'static> Iterator for WindowIter<'a, V> {
    type Item = (Timestamp, &'a V);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let rank = self.ranks.next()?;
        self.front
            .get_or_insert_with(|| self.read_set.walk(rank))
            .next_entry()
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.ranks.size_hint()
    }

    #[inline]
    fn count(self) -> usize {
        self.ranks.len()
    }

    #[inline]
    fn last(mut self) -> Option<Self::Item> {
        self.next_back()
    }

    #[inline]
    fn nth(&mut self, n: usize) -> Option<Self::Item> {
        // Beyond the reach of a walk's block, it is quicker to search than to step.
        if n < MAX_REACH {
            (0..n).try_for_each(|_| self.next().map(drop))?;
        } else {
            self.ranks.nth(n - 1);
            self.front = None;
        }
        self.next()
    }

    #[inline]
    fn fold<B, F: FnMut(B, Self::Item) -> B>(self, start: B, step: F) -> B {
        self.front
            .unwrap_or_else(|| self.read_set.walk(self.ranks.start))
            .fold_entries(self.ranks.len(), start, step)
    }
}

impl<V: Clone + Send + Sync + 'static> DoubleEndedIterator for WindowIter<'_, V> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        let rank = self.ranks.next_back()?;
        self.back
            .get_or_insert_with(|| self.read_set.walk(rank + 1))
            .next_entry()
    }

    #[inline]
    fn nth_back(&mut self, n: usize) -> Option<Self::Item> {
        if n < MAX_REACH {
            (0..n).try_for_each(|_| self.next_back().map(drop))?;
        } else {
            self.ranks.nth_back(n - 1);
            self.back = None;
        }
        self.next_back()
    }

    #[inline]
    fn rfold<B, F: FnMut(B, Self::Item) -> B>(self, start: B, step: F) -> B {
        self.back
            .unwrap_or_else(|| self.read_set.walk(self.ranks.end))
            .fold_entries(self.ranks.len(), start, step)
    }
}

impl<V: Clone + Send + Sync + 'static> ExactSizeIterator for WindowIter<'_, V> {}

impl<V: Clone + Send + Sync + 'static> FusedIterator for WindowIter<'_, V> {}

impl<V> Clone for WindowIter<'_, V> {
    fn clone(&self) -> Self {
        Self {
            read_set: self.read_set,
            ranks: self.ranks.clone(),
            front: self.front.clone(),
            back: self.back.clone(),
        }
    }
}

impl<V> fmt::Debug for WindowIter<'_, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WindowIter").finish_non_exhaustive()
    }
}
