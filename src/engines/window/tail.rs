//! What a window keeps in each shard's tail: sequence numbers, and the links that show readers each new chunk.

use std::sync::Arc;

use super::chain::{Chain, End, Link};
use crate::base::time::Timestamp;
use crate::series::chunk::{Buffer, ChunkWriter, Queue};
use crate::series::key::Sequencer;
use crate::series::tail::Tail;

/// An empty chunk with its link, so that beginning it allocates nothing.
struct PreparedChunk<V>(ChunkWriter<V>, Box<Link<V>>);

impl<V> PreparedChunk<V> {
    fn new(writer: ChunkWriter<V>) -> Self {
        let link = Link::new(writer.chunk());
        Self(writer, link)
    }
}

pub(super) type WindowTail<V> = Tail<V, WriterState<V>>;

pub(crate) struct WriterState<V> {
    last: End<V>,
    /// The next sequence number, less the length of the chunk.
    sequence_base: u64,
    /// Whether a sequence number was skipped inside the chunk. The next one then lists them.
    skipped: bool,
    sequencer: Sequencer,
    /// The chunks that `reserve_chunks` has made. Each lists its sequence numbers.
    reserved: Vec<PreparedChunk<V>>,
    queue: Queue<V>,
    /// The number of the write that last trimmed.
    pub(super) trimmed_at: u64,
    /// Whether the shard is on the roster. If not its chunk has ended, so that no write is plain.
    pub(super) is_listed: bool,
}

impl<V> WindowTail<V> {
    /// A new shard's tail, and its chain.
    pub(super) fn with_chain(queue: Queue<V>, sequencer: Sequencer) -> (Self, Arc<Chain<V>>) {
        let PreparedChunk(placeholder, first) = PreparedChunk::new(ChunkWriter::placeholder());
        let (chain, last) = Chain::new(first);
        let own = WriterState {
            last,
            sequence_base: 0,
            skipped: false,
            sequencer,
            reserved: Vec::new(),
            queue,
            trimmed_at: 0,
            is_listed: false,
        };
        (Self::new(placeholder, own), chain)
    }

    /// Later than the sequence number of every entry in the shard, and no later than that of the next.
    #[inline]
    pub(super) fn next_sequence(&self) -> u64 {
        self.own.sequence_base + self.chunk().len() as u64
    }

    /// Makes the next sequence number no earlier than `earliest`, or than this thread's next.
    #[inline(always)]
    pub(super) fn advance_sequence(&mut self, earliest: u64) {
        let earliest = earliest.max(self.own.sequencer.earliest());
        if earliest > self.next_sequence() {
            self.own.sequence_base += earliest - self.next_sequence();
            self.own.skipped |= self.room() > 0;
            if !self.chunk().lists_sequence() {
                self.end_early();
            }
        }
    }

    /// Adds an entry to the open chunk, which has room, under the next sequence number.
    #[inline(always)]
    pub(super) fn push_next(&mut self, timestamp: Timestamp, value: V) {
        let sequence = self.next_sequence();
        self.own.sequencer.take(sequence);
        self.push(timestamp, sequence, value);
    }

    /// Whether the open chunk is in order, and skips no sequence number.
    pub(super) fn is_regular(&self) -> bool {
        !self.own.skipped && self.chunk().is_sorted()
    }

    /// Begins a reserved chunk, or else one over `buffer`.
    pub(super) fn open_next(&mut self, buffer: impl FnOnce() -> Buffer<V>) {
        let next = self.own.reserved.pop().unwrap_or_else(|| {
            let first = (!self.own.skipped).then(|| self.next_sequence());
            PreparedChunk::new(ChunkWriter::new(buffer(), first, self.own.queue.clone()))
        });
        self.move_to(next);
    }

    /// Ends the open chunk, so that it can be freed once its entries have left.
    pub(super) fn end_chunk(&mut self) {
        if self.chunk().capacity() > 0 {
            self.move_to(PreparedChunk::new(ChunkWriter::placeholder()));
        }
    }

    fn move_to(&mut self, PreparedChunk(writer, link): PreparedChunk<V>) {
        (self.own.sequence_base, self.own.skipped) = (self.next_sequence(), false);
        // The old chunk's link holds it until the append, so a reserved write frees nothing here.
        drop(self.open(writer));
        self.own.last.append(link);
    }

    /// Makes chunks over `buffer()`, each of `capacity`, until `n` more entries fit.
    pub(super) fn reserve_chunks(
        &mut self,
        n: usize,
        capacity: usize,
        buffer: impl Fn() -> Buffer<V>,
    ) {
        let open = usize::from(self.chunk().lists_sequence()) * self.room();
        let own = &mut self.own;
        let reserved: usize = own.reserved.iter().map(|chunk| chunk.0.capacity()).sum();
        let chunks = n.saturating_sub(open + reserved).div_ceil(capacity);
        let fits = own.reserved.try_reserve(chunks);
        fits.expect("the reservation fits in memory");
        let make = |_| PreparedChunk::new(ChunkWriter::new(buffer(), None, own.queue.clone()));
        own.reserved.extend((0..chunks).map(make));
    }

    /// Frees the chunks that were reserved and not begun.
    pub(super) fn free_reserved_chunks(&mut self) {
        self.own.reserved = Vec::new();
    }
}
