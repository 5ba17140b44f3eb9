//! A fixed array of entries, filled once from the front.
//!
//! A chunk has one [`ChunkWriter`]. `fill` says how many entries are published, and a published entry
//! never changes. A [`Prefix`] holds a chunk with the length that it saw, and can read no further.

use std::mem::{self, MaybeUninit};
use std::ops::Range;
use std::sync::Weak;

use super::key::ShardKey;
use super::sizes::{FULL_CHUNK, MAX_CHUNK};
use super::summaries::SummaryCache;
use crate::base::prefetch::{CACHE_LINE, prefetch};
use crate::base::report::{Context, panics};
use crate::base::sync::{Arc, AtomicUsize, Ordering, UnsafeCell, into_inner};
use crate::base::time::Timestamp;
use crate::reclaim::{DropQueue, Spares};

/// How far ahead of a write its chunk is loaded, in bytes. A new chunk is seldom cached, and without this the
/// `window/64-writers-100k` row loses over 10%.
const WRITE_AHEAD: usize = 1_024;

/// A chunk of plain data is queued for reuse only while fewer than this many are, since nothing need empty
/// the queue soon. It is as many as one trim of a large window lets go.
const QUEUED_FOR_REUSE: usize = 2 * MAX_CHUNK / FULL_CHUNK;

type Element<V> = UnsafeCell<MaybeUninit<(Timestamp, V)>>;

/// Where a chunk's last holder leaves its values and its memory.
pub(crate) type Queue<V> = Weak<DropQueue<Buffer<V>>>;

/// The memory of a chunk, and the values in it.
pub(crate) struct Buffer<V> {
    elements: Box<[Element<V>]>,
    /// The elements below this are initialized. It is zero while a chunk has the buffer.
    len: usize,
}

// SAFETY: it is a `Vec` of values, whose elements only a `ChunkWriter` writes through `&self`.
unsafe impl<V: Send + Sync> Sync for Buffer<V> {}

impl<V> Buffer<V> {
    fn empty() -> Self {
        Self {
            elements: Box::default(),
            len: 0,
        }
    }

    pub(crate) fn new(capacity: usize, spares: &mut Spares) -> Self {
        let elements = spares.take_slice(capacity, || UnsafeCell::new(MaybeUninit::uninit()));
        Self { elements, len: 0 }
    }

    fn pop(&mut self) -> Option<V> {
        self.len = self.len.checked_sub(1).filter(|_| mem::needs_drop::<V>())?;
        // SAFETY: the element is initialized, and `len` no longer covers it.
        Some(self.elements[self.len].with_mut(|element| unsafe { (*element).assume_init_read().1 }))
    }

    /// Gives its memory to `spares`, and its values to `drop_value` if they have destructors. Returns
    /// how many values it gave.
    pub(super) fn recycle(mut self, spares: &mut Spares, drop_value: impl FnMut(V)) -> usize {
        let dropped = std::iter::from_fn(|| self.pop()).map(drop_value).count();
        spares.put_slice(mem::take(&mut self.elements));
        dropped
    }
}

impl<V> Drop for Buffer<V> {
    fn drop(&mut self) {
        // The store is going, so there is nowhere to count a panic.
        while let Some(value) = self.pop() {
            panics::contain(|| drop(value));
        }
    }
}

/// Drops about `limit` values from `queue`, and subtracts them from `limit`. Says whether it stopped
/// with buffers still queued.
pub(crate) fn drop_queued<V>(
    queue: &DropQueue<Buffer<V>>,
    spares: &mut Spares,
    context: &Context,
    limit: &mut usize,
) -> bool {
    while *limit > 0
        && let Some(buffer) = queue.pop()
    {
        let dropped = buffer.recycle(spares, |value| context.contain(|| drop(value)));
        *limit = limit.saturating_sub(dropped);
    }
    *limit == 0 && queue.len() > 0
}

/// How much of a chunk is published: the length, above one bit that is set if the timestamps so far
/// are out of order.
#[derive(Clone, Copy, Default)]
struct Fill(usize);

impl Fill {
    #[inline]
    fn len(self) -> usize {
        self.0 >> 1
    }

    fn is_sorted(self) -> bool {
        self.0 & 1 == 0
    }

    #[inline]
    fn plus_one(self, out_of_order: bool) -> Self {
        Self((self.0 + 2) | usize::from(out_of_order))
    }
}

/// Where a chunk keeps its entries' sequence numbers.
enum Numbering {
    /// Nowhere: they count up from this one.
    From(u64),
    Listed(Box<[UnsafeCell<u64>]>),
}

// SAFETY: as for the elements, with which the numbers are published.
unsafe impl Sync for Numbering {}

/// Each write stores to `fill`. It lies most of a cache line from both ends of the allocation, so it
/// shares none with the `Arc`'s reference count or with the allocator's other blocks.
#[repr(C)]
pub(crate) struct Chunk<V> {
    buffer: Buffer<V>,
    numbering: Numbering,
    queue: Queue<V>,
    fill: AtomicUsize,
    /// The summaries of its quarters as they fill, and of all its entries once it has ended.
    summaries: SummaryCache,
    _padding: [usize; CACHE_LINE / size_of::<usize>() - 2],
}

impl<V> Chunk<V> {
    /// Takes out the buffer with its values. The chunk is then only dropped.
    fn take_buffer(&mut self) -> Buffer<V> {
        let mut buffer = mem::replace(&mut self.buffer, Buffer::empty());
        // Under loom a free is a write, so that a reader who is still here is noticed.
        #[cfg(crossbeam_loom)]
        buffer
            .elements
            .iter()
            .for_each(|element| element.with_mut(|_| ()));
        let len = Fill(self.fill.load(Ordering::Relaxed)).len();
        buffer.len = len.min(buffer.elements.len());
        buffer
    }
}

impl<V> Drop for Chunk<V> {
    fn drop(&mut self) {
        let buffer = self.take_buffer();
        // With no queue, the store has gone, or the chunk is a key's and is freed with its block.
        if buffer.len > 0
            && let Some(queue) = self.queue.upgrade()
            && (mem::needs_drop::<V>() || queue.len() < QUEUED_FOR_REUSE)
        {
            queue.push(buffer);
        }
    }
}

/// The sole right to add to a chunk.
pub(crate) struct ChunkWriter<V> {
    chunk: Arc<Chunk<V>>,
    fill: Fill,
    /// The timestamp of the last entry.
    latest: Timestamp,
}

impl<V> ChunkWriter<V> {
    /// The entries' sequence numbers count up from `first_sequence`, or with `None` are listed.
    pub(crate) fn new(buffer: Buffer<V>, first_sequence: Option<u64>, queue: Queue<V>) -> Self {
        let listed =
            || Numbering::Listed(buffer.elements.iter().map(|_| UnsafeCell::new(0)).collect());
        let chunk = Chunk {
            fill: AtomicUsize::new(0),
            numbering: first_sequence.map_or_else(listed, Numbering::From),
            buffer,
            queue,
            summaries: SummaryCache::new(),
            _padding: Default::default(),
        };
        Self {
            chunk: Arc::new(chunk),
            fill: Fill::default(),
            latest: Timestamp::MIN,
        }
    }

    /// A chunk with no room, for a shard that has nothing to write yet.
    pub(crate) fn placeholder() -> Self {
        Self::new(Buffer::empty(), Some(0), Weak::new())
    }

    pub(crate) fn chunk(&self) -> &Arc<Chunk<V>> {
        &self.chunk
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.fill.len()
    }

    pub(crate) fn capacity(&self) -> usize {
        self.chunk.buffer.elements.len()
    }

    pub(crate) fn is_sorted(&self) -> bool {
        self.fill.is_sorted()
    }

    pub(crate) fn latest(&self) -> Timestamp {
        self.latest
    }

    #[inline]
    pub(crate) fn lists_sequence(&self) -> bool {
        matches!(self.chunk.numbering, Numbering::Listed(_))
    }

    /// Publishes one more entry.
    #[inline]
    pub(crate) fn push(&mut self, timestamp: Timestamp, sequence: u64, value: V) {
        let (chunk, index) = (&*self.chunk, self.fill.len());
        let element = &chunk.buffer.elements[index];
        prefetch(std::ptr::from_ref(element).wrapping_byte_add(WRITE_AHEAD));
        // SAFETY: the element and its number are not published yet, so only this writer touches them.
        unsafe {
            element.with_mut(|element| element.write(MaybeUninit::new((timestamp, value))));
            if let Numbering::Listed(numbers) = &chunk.numbering {
                prefetch(
                    numbers
                        .as_ptr()
                        .wrapping_add(index)
                        .wrapping_byte_add(WRITE_AHEAD / 2),
                );
                numbers[index].with_mut(|number| number.write(sequence));
            }
        }
        self.fill = self.fill.plus_one(timestamp < self.latest);
        self.latest = timestamp;
        // Release pairs with `Prefix::of`.
        chunk.fill.store(self.fill.0, Ordering::Release);
    }
}

/// The entries that a chunk had published at one time.
pub(crate) struct Prefix<V> {
    chunk: Arc<Chunk<V>>,
    fill: Fill,
}

impl<V> Clone for Prefix<V> {
    fn clone(&self) -> Self {
        let (chunk, fill) = (Arc::clone(&self.chunk), self.fill);
        Self { chunk, fill }
    }
}

impl<V> Prefix<V> {
    pub(crate) fn of(chunk: &Arc<Chunk<V>>) -> Self {
        // Acquire pairs with `push`.
        let fill = Fill(chunk.fill.load(Ordering::Acquire));
        let chunk = Arc::clone(chunk);
        Self { chunk, fill }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.fill.len()
    }

    pub(crate) fn capacity(&self) -> usize {
        self.chunk.buffer.elements.len()
    }

    pub(crate) fn is_sorted(&self) -> bool {
        self.fill.is_sorted()
    }

    pub(super) fn summaries(&self) -> &SummaryCache {
        &self.chunk.summaries
    }

    /// The chunk's buffer, if nothing else holds the chunk.
    pub(super) fn into_buffer(self) -> Option<Buffer<V>> {
        Some(into_inner(self.chunk)?.take_buffer())
    }

    /// The published entries, in the order written. Loom's cells are larger than what they hold.
    #[cfg(not(crossbeam_loom))]
    #[inline]
    pub(super) fn as_slice(&self) -> &[(Timestamp, V)] {
        let published = &self.chunk.buffer.elements[..self.len()];
        // SAFETY: as in `pairs`, and an element has the layout of what it holds.
        unsafe { std::slice::from_raw_parts(published.as_ptr().cast(), published.len()) }
    }

    /// Some of the published entries, in the order written.
    #[inline]
    pub(crate) fn walk(&self, indices: Range<usize>) -> impl Iterator<Item = &(Timestamp, V)> {
        #[cfg(not(crossbeam_loom))]
        return self.as_slice()[indices].iter();
        #[cfg(crossbeam_loom)]
        indices.map(self.pairs())
    }

    /// Finds entries by index, for a loop that should not load their address each time.
    #[inline]
    pub(super) fn pairs<'a>(&'a self) -> impl Fn(usize) -> &'a (Timestamp, V) {
        let published = &self.chunk.buffer.elements[..self.len()];
        // SAFETY: a published element is initialized, and is not written while the chunk lives.
        |index| published[index].with(|element| unsafe { (*element).assume_init_ref() })
    }

    #[inline(always)]
    pub(super) fn entry(&self, index: usize) -> (ShardKey, &V) {
        let (timestamp, value) = self.pairs()(index);
        let sequence = match &self.chunk.numbering {
            Numbering::From(first) => first + index as u64,
            // SAFETY: it was published with the element, and is not written again.
            Numbering::Listed(numbers) => numbers[index].with(|number| unsafe { *number }),
        };
        (ShardKey::new(*timestamp, sequence), value)
    }
}
