//! The iterator behind a view.

use std::iter::FusedIterator;
use std::ops::Range;

use super::ReadSet;
use super::walk::Walk;
use crate::base::time::Timestamp;
use crate::series::Value;

/// A read set's entries between two ranks. Each end is found when it is first asked for.
pub(crate) struct Entries<'a, V> {
    read_set: &'a ReadSet<V>,
    ranks: Range<usize>,
    front: Option<Walk<'a, V, false>>,
    back: Option<Walk<'a, V, true>>,
}

impl<'a, V> Entries<'a, V> {
    pub(super) fn new(read_set: &'a ReadSet<V>, ranks: Range<usize>) -> Self {
        Self {
            read_set,
            ranks,
            front: None,
            back: None,
        }
    }
}

impl<V> Clone for Entries<'_, V> {
    fn clone(&self) -> Self {
        Self {
            read_set: self.read_set,
            ranks: self.ranks.clone(),
            front: self.front.clone(),
            back: self.back.clone(),
        }
    }
}

impl<'a, V: Value> Iterator for Entries<'a, V> {
    type Item = (Timestamp, &'a V);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let rank = self.ranks.next()?;
        self.front
            .get_or_insert_with(|| self.read_set.walk(rank))
            .next_entry()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.ranks.size_hint()
    }

    #[inline]
    fn fold<B, F: FnMut(B, Self::Item) -> B>(self, state: B, step: F) -> B {
        self.front
            .unwrap_or_else(|| self.read_set.walk(self.ranks.start))
            .fold_entries(self.ranks.len(), state, step)
    }

    fn count(self) -> usize {
        self.ranks.len()
    }

    fn nth(&mut self, n: usize) -> Option<Self::Item> {
        if n < FAR {
            (0..n).try_for_each(|_| self.next().map(drop))?;
        } else {
            self.ranks.nth(n - 1);
            self.front = None;
        }
        self.next()
    }

    fn last(mut self) -> Option<Self::Item> {
        self.next_back()
    }
}

/// From this many entries on, it is quicker to search than to step.
const FAR: usize = 64;

impl<V: Value> DoubleEndedIterator for Entries<'_, V> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        let rank = self.ranks.next_back()?;
        self.back
            .get_or_insert_with(|| self.read_set.walk(rank + 1))
            .next_entry()
    }

    #[inline]
    fn rfold<B, F: FnMut(B, Self::Item) -> B>(self, state: B, step: F) -> B {
        self.back
            .unwrap_or_else(|| self.read_set.walk(self.ranks.end))
            .fold_entries(self.ranks.len(), state, step)
    }
}

impl<V: Value> ExactSizeIterator for Entries<'_, V> {}

impl<V: Value> FusedIterator for Entries<'_, V> {}
