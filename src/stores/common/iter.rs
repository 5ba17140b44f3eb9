//! The iterator of every store that has keys in no order.

use std::collections::VecDeque;
use std::iter::FusedIterator;
use std::{fmt, mem};

use crate::keyed::trie::KeyHash;

/// Appends the items of a store's leaf at a hash, and returns where the next leaf starts.
type CopyLeaf<S, T> = fn(&S, KeyHash, &mut VecDeque<T>) -> Option<KeyHash>;

/// A `T` for each live key of the store `S`, in no order. Each store has a name for its own, such as
/// [`TtlMapIter`](crate::TtlMapIter).
///
/// It copies up to a few hundred items at a time, and holds nothing up in between.
///
/// ```
/// use transom::{StoreIter, TtlMap};
///
/// let stock = TtlMap::<&str, u32>::builder().max_len(10).build()?;
/// stock.insert("tea", 3);
/// let entries: StoreIter<'_, _, (&str, u32)> = stock.iter();
/// assert!(entries.eq([("tea", 3)]));
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[must_use = "an iterator does nothing until it is consumed"]
pub struct StoreIter<'a, S, T> {
    store: &'a S,
    copy_leaf: CopyLeaf<S, T>,
    /// What is left of the last leaf.
    copies: VecDeque<T>,
    /// Where the next leaf starts.
    from: Option<KeyHash>,
}

impl<'a, S, T> StoreIter<'a, S, T> {
    pub(crate) fn new(store: &'a S, copy_leaf: CopyLeaf<S, T>) -> Self {
        Self {
            store,
            copy_leaf,
            copies: VecDeque::new(),
            from: Some(KeyHash::FIRST),
        }
    }
}

impl<S, T> Iterator for StoreIter<'_, S, T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        while self.copies.is_empty() {
            // Kept only once it is whole, so that a panic in `clone` repeats no key.
            let mut copies = mem::take(&mut self.copies);
            self.from = (self.copy_leaf)(self.store, self.from?, &mut copies);
            self.copies = copies;
        }
        self.copies.pop_front()
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = self.copies.len();
        (len, self.from.is_none().then_some(len))
    }
}

impl<S, T> FusedIterator for StoreIter<'_, S, T> {}

impl<S, T> fmt::Debug for StoreIter<'_, S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreIter").finish_non_exhaustive()
    }
}
