//! The writing end of a shard.

use super::chain::{Chain, End, Link};
use super::schedule::{Pace, Schedule, Task};
use crate::base::time::Timestamp;
use crate::per_cpu::Claimed;
use crate::series::chunk::{Buffer, ChunkWriter, Queue};
use crate::series::key::Sequencer;

/// An empty chunk with its link, so that beginning it allocates nothing.
struct PreparedChunk<V>(ChunkWriter<V>, Box<Link<V>>);

impl<V> PreparedChunk<V> {
    fn new(writer: ChunkWriter<V>) -> Self {
        let link = Link::new(writer.chunk());
        Self(writer, link)
    }
}

/// What belongs to a shard's one writer.
pub(crate) struct Tail<V> {
    writer: ChunkWriter<V>,
    /// The length at which the writer's chunk ends.
    end: usize,
    /// While the chunk is shorter than this, a write neither ends it nor owes a task.
    plain_until: usize,
    last: End<V>,
    /// The next sequence number, less the length of the chunk.
    sequence_base: u64,
    /// The entries in earlier chunks.
    written_before: u64,
    /// Whether a sequence number was skipped inside the chunk. The next one then lists them.
    skipped: bool,
    sequencer: Sequencer,
    /// The chunks that `reserve` has made. Each lists its sequence numbers.
    reserved: Vec<PreparedChunk<V>>,
    queue: Queue<V>,
    schedule: Schedule,
    /// Whether the shard is on the roster.
    is_listed: bool,
}

impl<V> Tail<V> {
    /// A new shard's tail, and its chain.
    ///
    /// # Safety
    ///
    /// The chain is not dropped while the tail is used.
    pub(super) unsafe fn new(queue: Queue<V>, sequencer: Sequencer) -> (Self, Chain<V>) {
        let PreparedChunk(writer, first) = PreparedChunk::new(ChunkWriter::placeholder());
        // SAFETY: by the contract.
        let (chain, last) = unsafe { Chain::new(first) };
        let tail = Self {
            writer,
            end: 0,
            plain_until: 0,
            last,
            sequence_base: 0,
            written_before: 0,
            skipped: false,
            sequencer,
            reserved: Vec::new(),
            queue,
            schedule: Schedule::default(),
            is_listed: false,
        };
        (tail, chain)
    }

    #[inline]
    fn next_sequence(&self) -> u64 {
        self.sequence_base + self.writer.len() as u64
    }

    /// Makes the next sequence number no earlier than `earliest`, or than this thread's next.
    #[inline(always)]
    fn advance_sequence(&mut self, earliest: u64) {
        let earliest = earliest.max(self.sequencer.earliest());
        if earliest > self.next_sequence() {
            self.skip_to(earliest);
        }
    }

    #[inline]
    fn skip_to(&mut self, sequence: u64) {
        self.sequence_base += sequence - self.next_sequence();
        self.skipped |= self.writer.len() < self.end;
        if !self.writer.lists_sequence() {
            (self.end, self.plain_until) = (self.writer.len(), 0);
        }
    }

    /// Adds an entry to the open chunk, which has room, under the next sequence number.
    #[inline(always)]
    fn publish(&mut self, timestamp: Timestamp, value: V) {
        let sequence = self.next_sequence();
        self.sequencer.take(sequence);
        self.writer.push(timestamp, sequence, value);
    }

    #[cold]
    fn open_next(&mut self, buffer: impl FnOnce(bool) -> Buffer<V>) {
        let next = self.reserved.pop().unwrap_or_else(|| {
            let first = (!self.skipped).then(|| self.next_sequence());
            let buffer = buffer(!self.skipped && self.writer.is_sorted());
            PreparedChunk::new(ChunkWriter::new(buffer, first, self.queue.clone()))
        });
        self.move_to(next);
    }

    fn move_to(&mut self, PreparedChunk(writer, link): PreparedChunk<V>) {
        self.sequence_base = self.next_sequence();
        self.written_before += self.writer.len() as u64;
        (self.end, self.plain_until, self.skipped) = (writer.capacity(), 0, false);
        self.writer = writer;
        self.last.append(link);
    }
}

/// A claim on a tail. It gives out no `&mut Tail`, with which a tail could be parted from its chain.
pub(super) struct TailClaim<P, S, V>(Claimed<P, S, Tail<V>>);

impl<P, S, V> TailClaim<P, S, V> {
    #[inline]
    pub(super) fn new(claim: Claimed<P, S, Tail<V>>) -> Self {
        Self(claim)
    }

    /// The number of its shard.
    #[inline]
    pub(super) fn index(&self) -> usize {
        self.0.index()
    }

    /// The schedule, to change it. The next write then takes the slow path, which reads it.
    #[inline]
    pub(super) fn schedule(&mut self) -> &mut Schedule {
        self.0.plain_until = 0;
        &mut self.0.schedule
    }

    /// Whether the last write was a reserved one.
    #[inline]
    pub(super) fn is_reserved(&self) -> bool {
        self.0.schedule.is_reserved(self.written())
    }

    /// What the last write owes, which `began` a chunk or did not.
    pub(super) fn task(&mut self, began: bool, pace: &Pace) -> Option<Task> {
        let (written, tail) = (self.written(), &mut *self.0);
        let task = tail.schedule.task(written, began, pace);
        let plain = tail
            .schedule
            .plain_through(pace)
            .saturating_sub(tail.written_before);
        tail.plain_until = plain.min(tail.end as u64) as usize;
        task
    }

    /// Makes [`try_push`](Self::try_push) refuse after at most `writes` more, so that the slow path runs then.
    pub(super) fn limit_plain_writes(&mut self, writes: u64) {
        let tail = &mut *self.0;
        let until = writes.saturating_add(tail.writer.len() as u64);
        tail.plain_until = until.min(tail.plain_until as u64) as usize;
    }

    /// The timestamp of the last entry in the open chunk.
    pub(super) fn last_timestamp(&self) -> Timestamp {
        self.0.writer.latest()
    }

    /// Like [`push`](Self::push), if the write needs nothing else. Otherwise it hands the value back.
    #[inline(always)]
    pub(super) fn try_push(
        &mut self,
        timestamp: Timestamp,
        value: V,
        earliest: u64,
    ) -> Result<(), V> {
        let tail = &mut *self.0;
        tail.advance_sequence(earliest);
        if tail.writer.len() >= tail.plain_until {
            return Err(value);
        }
        tail.publish(timestamp, value);
        Ok(())
    }

    #[inline]
    pub(super) fn is_listed(&mut self) -> &mut bool {
        &mut self.0.is_listed
    }

    /// Later than the sequence number of every entry in the shard, and no later than that of the next.
    pub(super) fn next_sequence(&self) -> u64 {
        self.0.next_sequence()
    }

    /// How many entries the shard has ever taken.
    #[inline]
    pub(super) fn written(&self) -> u64 {
        self.0.written_before + self.0.writer.len() as u64
    }

    /// Publishes an entry, with a sequence number of at least `earliest`, in a bounded number of steps.
    ///
    /// Returns whether it began a new chunk. That is a reserved one, or else is made over the `buffer`,
    /// which is told whether the last chunk was in order and skipped no sequence number.
    pub(super) fn push(
        &mut self,
        timestamp: Timestamp,
        value: V,
        earliest: u64,
        buffer: impl FnOnce(bool) -> Buffer<V>,
    ) -> bool {
        let tail = &mut *self.0;
        tail.advance_sequence(earliest);
        let began = tail.writer.len() == tail.end;
        if began {
            tail.open_next(buffer);
        }
        tail.publish(timestamp, value);
        began
    }

    /// Makes chunks over `buffer()`, each of `capacity`, until `n` more entries fit.
    pub(super) fn reserve(
        &mut self,
        n: usize,
        capacity: usize,
        mut buffer: impl FnMut() -> Buffer<V>,
    ) {
        let tail = &mut *self.0;
        let open = usize::from(tail.writer.lists_sequence()) * (tail.end - tail.writer.len());
        let reserved: usize = tail.reserved.iter().map(|chunk| chunk.0.capacity()).sum();
        let chunks = n.saturating_sub(open + reserved).div_ceil(capacity);
        let fits = tail.reserved.try_reserve(chunks);
        fits.expect("the reservation fits in memory");
        let make = |_| PreparedChunk::new(ChunkWriter::new(buffer(), None, tail.queue.clone()));
        tail.reserved.extend((0..chunks).map(make));
    }

    /// Frees the chunks that were reserved and not begun.
    pub(super) fn end_reservation(&mut self) {
        self.0.reserved = Vec::new();
        self.schedule().end_reservation();
    }

    /// Ends the open chunk, so that it can be freed once its entries have left.
    pub(super) fn end_chunk(&mut self) {
        if self.0.writer.capacity() > 0 {
            self.0
                .move_to(PreparedChunk::new(ChunkWriter::placeholder()));
        }
    }
}
