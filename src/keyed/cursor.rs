//! Going through a table's keys a leaf at a time, with no pin in between.

use std::collections::VecDeque;
use std::mem;

use crate::keyed::trie::KeyHash;

/// A place in a table, and the copies that were made of the last leaf's keys.
pub(crate) struct Cursor<T> {
    /// What is left of the last leaf.
    copies: VecDeque<T>,
    /// Where the next leaf starts.
    from: Option<KeyHash>,
}

impl<T> Cursor<T> {
    pub(crate) fn new() -> Self {
        Self {
            copies: VecDeque::new(),
            from: Some(KeyHash::FIRST),
        }
    }

    /// The next copy. `copy_leaf` appends those of the leaf at a hash, and returns where the next leaf starts.
    #[inline]
    pub(crate) fn next(
        &mut self,
        mut copy_leaf: impl FnMut(KeyHash, &mut VecDeque<T>) -> Option<KeyHash>,
    ) -> Option<T> {
        while self.copies.is_empty() {
            // Kept only once it is whole, so that a panic in `clone` repeats no key.
            let mut copies = mem::take(&mut self.copies);
            self.from = copy_leaf(self.from?, &mut copies);
            self.copies = copies;
        }
        self.copies.pop_front()
    }

    #[inline]
    pub(crate) fn size_hint(&self) -> (usize, Option<usize>) {
        let len = self.copies.len();
        (len, self.from.is_none().then_some(len))
    }
}
