//! The writing end of a shard: its open chunk, and which writes may skip upkeep.
//!
//! A shard's writes are numbered from one. A *plain* write only publishes its entry. Any other takes the slow
//! path of [`Sharded`](super::writer::Sharded), which may begin a chunk and owe upkeep.

use std::mem;
use std::ops::Range;

use super::chunk::ChunkWriter;
use crate::base::time::Timestamp;

/// The part of a shard that belongs to whoever has claimed it. Its chunks hold `T`s.
pub(crate) struct Tail<T, X> {
    chunk: ChunkWriter<T>,
    /// The length at which the chunk ends.
    end: usize,
    /// Writes are plain while the chunk is shorter than this. Zero sends the next one down the slow path.
    plain_until: usize,
    /// The entries in earlier chunks.
    written_before: u64,
    /// The write that owes upkeep even if it begins no chunk.
    due: u64,
    /// The writes after number `start`, up to and including number `end`, are reserved, and have woken no sweeper.
    reserved: Range<u64>,
    /// What else the engine keeps for the shard's writer.
    pub(crate) own: X,
}

impl<T, X> Tail<T, X> {
    /// The first write finds that the chunk has ended, so `placeholder` needs no room.
    pub(crate) fn new(placeholder: ChunkWriter<T>, own: X) -> Self {
        Self {
            chunk: placeholder,
            end: 0,
            plain_until: 0,
            written_before: 0,
            due: u64::MAX,
            reserved: 0..0,
            own,
        }
    }

    #[inline]
    pub(crate) fn chunk(&self) -> &ChunkWriter<T> {
        &self.chunk
    }

    /// How many more entries the open chunk takes.
    #[inline]
    pub(crate) fn room(&self) -> usize {
        self.end - self.chunk.len()
    }

    /// How many entries the shard has ever taken.
    #[inline]
    pub(crate) fn written(&self) -> u64 {
        self.written_before + self.chunk.len() as u64
    }

    /// Whether the next write is plain.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.chunk.len() < self.plain_until
    }

    /// Publishes an entry in the open chunk, which has room.
    #[inline(always)]
    pub(crate) fn push(&mut self, timestamp: Timestamp, sequence: u64, value: T) {
        self.chunk.push(timestamp, sequence, value);
    }

    /// Takes away the open chunk's room, so that the next write begins another.
    #[inline]
    pub(crate) fn end_early(&mut self) {
        (self.end, self.plain_until) = (self.chunk.len(), 0);
    }

    /// Makes an empty chunk the open one, and returns the one before.
    pub(crate) fn open(&mut self, chunk: ChunkWriter<T>) -> ChunkWriter<T> {
        self.written_before = self.written();
        (self.end, self.plain_until) = (chunk.capacity(), 0);
        mem::replace(&mut self.chunk, chunk)
    }

    /// Whether the next write owes upkeep even if it begins no chunk, unless it is reserved.
    pub(crate) fn is_due(&self) -> bool {
        self.written() + 1 >= self.due
    }

    pub(crate) fn set_due(&mut self, write: u64) {
        (self.due, self.plain_until) = (write, 0);
    }

    /// Makes upkeep due within this many `writes`.
    pub(super) fn hurry(&mut self, writes: usize) {
        self.set_due(self.due.min(self.written().saturating_add(writes as u64)));
    }

    /// Lets the next `most` writes be plain, or those before the first that needs a new chunk or owes upkeep.
    /// A slow write calls this before it publishes, and so is itself the first of them.
    pub(crate) fn allow_plain_writes(&mut self, most: u64) {
        let last = (self.due - 1).max(self.reserved.end);
        let writes = last.saturating_sub(self.written()).min(most);
        self.plain_until = self.chunk.len() + writes.min(self.room() as u64) as usize;
    }

    /// Whether the write with this number is reserved, and so does nothing but publish.
    #[inline]
    pub(crate) fn is_reserved(&self, write: u64) -> bool {
        write <= self.reserved.end
    }

    /// Reserves the next `n` writes, for which the engine has made room.
    pub(super) fn reserve(&mut self, n: usize) {
        let last = self.written().saturating_add(n as u64);
        self.reserved.end = self.reserved.end.max(last);
    }

    pub(super) fn end_reservation(&mut self) {
        (self.reserved.end, self.plain_until) = (0, 0);
    }

    /// Whether any write since this was last asked was reserved.
    pub(super) fn take_reserved_writes(&mut self) -> bool {
        let written = self.written();
        mem::replace(&mut self.reserved.start, written) < written.min(self.reserved.end)
    }
}
