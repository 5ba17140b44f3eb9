//! Arrays of words that are kept for reuse.
//!
//! Under churn the index replaces one leaf after another by one of much the same size, and it is
//! seldom the thread that made a leaf that frees it. Common allocators take the maker's lock for
//! that, which was most of the tail latency of a write.

use std::collections::VecDeque;

use crate::base::sync::AtomicUsize;

/// The most words, and the most arrays, that are kept.
const MAX_WORDS: usize = 8 << 10;
const MAX_ARRAYS: usize = 48;

#[derive(Default)]
pub(super) struct Spares {
    /// Oldest first.
    arrays: VecDeque<Box<[AtomicUsize]>>,
    words: usize,
}

impl Spares {
    pub(super) fn put(&mut self, array: Box<[AtomicUsize]>) {
        self.words += array.len();
        self.arrays.push_back(array);
        while (self.words > MAX_WORDS || self.arrays.len() > MAX_ARRAYS)
            && let Some(oldest) = self.arrays.pop_front()
        {
            self.words -= oldest.len();
        }
    }

    /// An array of `len` words, which may hold anything.
    pub(super) fn take(&mut self, len: usize) -> Option<Box<[AtomicUsize]>> {
        let found = self.arrays.iter().rposition(|array| array.len() == len)?;
        self.words -= len;
        self.arrays.remove(found)
    }
}
