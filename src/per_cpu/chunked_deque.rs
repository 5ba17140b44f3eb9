//! A first-in, first-out list that never copies more than one chunk.

use std::collections::{LinkedList, VecDeque};

use crate::base::sizes::ENTRIES_PER_STEP;
use crate::base::sync::sized;

/// Large enough that allocating is rare, and small enough that growing one chunk is no stall.
const CHUNK: usize = sized(ENTRIES_PER_STEP, 4);
/// An emptied deque keeps a chunk of up to this capacity, so that sparse use does not allocate.
const KEPT: usize = CHUNK / 8;

/// Unlike a `VecDeque`, it grows without a stall, and gives memory back as it drains.
pub(crate) struct ChunkedDeque<T> {
    /// Only the first may be empty, and only if it is the only one.
    chunks: LinkedList<VecDeque<T>>,
    len: usize,
}

impl<T> Default for ChunkedDeque<T> {
    fn default() -> Self {
        Self {
            chunks: LinkedList::new(),
            len: 0,
        }
    }
}

impl<T> ChunkedDeque<T> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(crate) fn push(&mut self, item: T) {
        match self.chunks.back_mut() {
            Some(chunk) if chunk.len() < CHUNK => chunk.push_back(item),
            _ => self.push_in_new_chunk(item),
        }
        self.len += 1;
    }

    #[cold]
    fn push_in_new_chunk(&mut self, item: T) {
        let mut chunk = VecDeque::with_capacity(self.len.min(CHUNK));
        chunk.push_back(item);
        self.chunks.push_back(chunk);
    }

    /// Undoes a [`pop`](Self::pop).
    pub(crate) fn put_back(&mut self, item: T) {
        match self.chunks.front_mut() {
            Some(chunk) if chunk.len() < CHUNK => chunk.push_front(item),
            _ => self.chunks.push_front(VecDeque::from([item])),
        }
        self.len += 1;
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<T> {
        let chunk = self.chunks.front_mut()?;
        let item = chunk.pop_front()?;
        self.len -= 1;
        if chunk.is_empty() && (self.len > 0 || chunk.capacity() > KEPT) {
            self.chunks.pop_front();
        }
        Some(item)
    }

    #[inline]
    pub(crate) fn front(&self) -> Option<&T> {
        self.chunks.front()?.front()
    }

    #[inline]
    pub(crate) fn front_mut(&mut self) -> Option<&mut T> {
        self.chunks.front_mut()?.front_mut()
    }

    /// The item with `n` ahead of it. It takes time in proportion to `n`.
    #[inline]
    pub(crate) fn nth(&self, mut n: usize) -> Option<&T> {
        for chunk in &self.chunks {
            match n.checked_sub(chunk.len()) {
                Some(beyond) => n = beyond,
                None => return chunk.get(n),
            }
        }
        None
    }

    /// Moves all of `behind` to the back, in constant time.
    pub(crate) fn append(&mut self, mut behind: Self) {
        if self.is_empty() {
            *self = behind;
        } else if !behind.is_empty() {
            self.chunks.append(&mut behind.chunks);
            self.len += behind.len;
        }
    }
}
