//! Published parts of a chunk: a [`Piece`] as it was written, and a [`Run`] in order.

use std::ops::Range;
use std::sync::Arc as StdArc;

use super::chunk::{Buffer, Chunk, ChunkWriter, Prefix};
use super::key::ShardKey;
use super::sizes::MAX_CHUNK;
use super::summaries::Summarizer;
use crate::base::prefetch::{CACHE_LINE, prefetch};
use crate::base::summary::Summary;
use crate::base::sync::Arc;
use crate::base::time::Timestamp;

/// Enough bits for an index in a chunk.
const INDEX_BITS: u32 = MAX_CHUNK.ilog2();

/// The first index in `0..len` for which `is_below` is false. It must be true for a prefix.
#[inline]
pub(crate) fn partition_point(len: usize, is_below: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high) = (0, len);
    while low < high {
        let middle = (low + high) / 2;
        if is_below(middle) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    low
}

/// The entries of a chunk from some index to the last that was published. It may be empty.
pub(crate) struct Piece<V> {
    prefix: Prefix<V>,
    start: usize,
}

impl<V> Piece<V> {
    pub(crate) fn new(chunk: &Arc<Chunk<V>>, start: usize) -> Self {
        let prefix = Prefix::of(chunk);
        Self { prefix, start }
    }

    pub(crate) fn indices(&self) -> Range<usize> {
        self.start..self.prefix.len()
    }

    pub(crate) fn len(&self) -> usize {
        self.indices().len()
    }

    #[inline]
    fn keys(&self) -> impl Iterator<Item = ShardKey> {
        self.indices().map(|index| self.prefix.entry(index).0)
    }

    /// How many entries are below `cut`.
    pub(crate) fn rank(&self, cut: ShardKey) -> usize {
        if self.prefix.is_sorted() {
            partition_point(self.len(), |index| {
                self.prefix.entry(self.start + index).0 < cut
            })
        } else {
            self.keys().filter(|&key| key < cut).count()
        }
    }

    /// The same entries in order, unless there are none. No value is moved. `has_ended` says that the
    /// chunk is known to take no more.
    pub(crate) fn to_run(&self, has_ended: bool) -> Option<Run<V>> {
        let (order, span) = match self.len() {
            0 => return None,
            _ if self.prefix.is_sorted() => (None, self.indices()),
            len => (Some(self.sorted_indices()), 0..len),
        };
        Some(Run {
            prefix: self.prefix.clone(),
            order,
            start: span.start as u16,
            end: span.end as u16,
            is_whole: self.start == 0 && (has_ended || self.len() == self.prefix.capacity()),
        })
    }

    /// Sequence numbers rise with the index, so the index can break ties.
    fn sorted_indices(&self) -> StdArc<[u16]> {
        let mut nanos: Vec<u64> = self.keys().map(|key| key.timestamp().as_nanos()).collect();
        let (least, most) = nanos.iter().fold((u64::MAX, 0), |(least, most), &n| {
            (least.min(n), most.max(n))
        });
        if (most - least).leading_zeros() < INDEX_BITS {
            let mut indices: Vec<u16> = self.indices().map(|index| index as u16).collect();
            indices.sort_by_key(|&index| nanos[usize::from(index) - self.start]);
            return indices.into();
        }
        // Within 50 days of each other, a timestamp and an index fit one word, which sorts much faster.
        for (word, index) in nanos.iter_mut().zip(self.indices()) {
            *word = (*word - least) << INDEX_BITS | index as u64;
        }
        nanos.sort_unstable();
        nanos
            .iter()
            .map(|word| (word % (1 << INDEX_BITS)) as u16)
            .collect()
    }
}

/// One or more entries of a chunk, sorted.
pub(crate) struct Run<V> {
    prefix: Prefix<V>,
    /// The chunk's indices in order, where they were not written so. `start..end` then indexes this.
    order: Option<StdArc<[u16]>>,
    start: u16,
    end: u16,
    /// Whether it has all that its chunk ever will.
    is_whole: bool,
}

impl<V> Clone for Run<V> {
    fn clone(&self) -> Self {
        self.slice(0..self.len())
    }
}

impl<V> Run<V> {
    /// Fills an empty chunk with the next of some sorted `entries`. Their sequence numbers are kept
    /// only if it lists them.
    pub(crate) fn collect(
        mut writer: ChunkWriter<V>,
        entries: impl Iterator<Item = (ShardKey, V)>,
    ) -> Self {
        for (key, value) in entries.take(writer.capacity()) {
            writer.push(key.timestamp(), key.sequence(), value);
        }
        Self {
            prefix: Prefix::of(writer.chunk()),
            order: None,
            start: 0,
            end: writer.len() as u16,
            is_whole: true,
        }
    }

    #[cfg(all(test, not(crossbeam_loom)))]
    pub(crate) fn of(entries: impl ExactSizeIterator<Item = (ShardKey, V)>) -> Self {
        let buffer = Buffer::new(entries.len(), &mut Default::default());
        Self::collect(ChunkWriter::new(buffer, None, Default::default()), entries)
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        usize::from(self.end - self.start)
    }

    /// Whether it uses enough of its chunk to be worth keeping the chunk for.
    pub(crate) fn is_dense(&self) -> bool {
        2 * self.len() >= self.prefix.capacity()
    }

    #[inline(always)]
    pub(crate) fn entry(&self, index: usize) -> (ShardKey, &V) {
        assert!(index < self.len());
        let index = usize::from(self.start) + index;
        let index = self
            .order
            .as_ref()
            .map_or(index, |order| order[index].into());
        self.prefix.entry(index)
    }

    /// Some of its entries, without their sequence numbers.
    #[inline]
    pub(crate) fn pairs(
        &self,
        range: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = &(Timestamp, V)> {
        assert!(range.end <= self.len());
        let (pair, order) = (self.prefix.pairs(), self.order.as_deref());
        let start = usize::from(self.start);
        (start + range.start..start + range.end)
            .map(move |index| pair(order.map_or(index, |order| order[index].into())))
    }

    /// Adds some of its entries to a summary.
    pub(super) fn summarize<S: Summary<V>>(&self, range: Range<usize>, into: &mut Summarizer<S>) {
        let gather = |into: &mut Summarizer<S>| {
            if self.order.is_some() {
                return into.add(self.pairs(range.clone()));
            }
            let walk = |into: &mut Summarizer<S>, indices| into.add(self.prefix.walk(indices));
            let (start, kept) = (usize::from(self.start), self.prefix.summaries());
            let indices = start + range.start..start + range.end;
            into.add_range(kept, 0..self.prefix.capacity(), &indices, &walk);
        };
        if self.is_whole && range.len() == self.len() {
            into.add_whole(self.prefix.summaries(), self.len(), gather);
        } else {
            gather(into);
        }
    }

    /// As many neighbours of entry `index` as lie in order in memory, and its index among them.
    #[inline]
    pub(super) fn stretch(&self, index: usize) -> (&[(Timestamp, V)], usize) {
        #[cfg(not(crossbeam_loom))]
        if self.order.is_none() {
            let span = usize::from(self.start)..usize::from(self.end);
            return (&self.prefix.as_slice()[span], index);
        }
        let pair = self.pairs(index..index + 1).next();
        (pair.map_or(&[], std::slice::from_ref), 0)
    }

    /// The chunk's buffer, if nothing else holds the chunk.
    pub(super) fn into_buffer(self) -> Option<Buffer<V>> {
        self.prefix.into_buffer()
    }

    /// Starts to load some of its entries. If they were not written in order, it may miss a few.
    #[inline]
    pub(crate) fn prefetch(&self, range: Range<usize>) {
        let per_line = (CACHE_LINE / size_of::<(Timestamp, V)>()).max(1);
        for index in range.step_by(per_line) {
            self.pairs(index..index + 1).for_each(|pair| prefetch(pair));
        }
    }

    #[inline]
    pub(crate) fn key(&self, index: usize) -> ShardKey {
        self.entry(index).0
    }

    pub(crate) fn last(&self) -> ShardKey {
        self.key(self.len() - 1)
    }

    /// How many entries are below `cut`.
    pub(super) fn rank(&self, cut: ShardKey) -> usize {
        partition_point(self.len(), |index| self.key(index) < cut)
    }

    pub(crate) fn slice(&self, range: Range<usize>) -> Self {
        assert!(range.start < range.end && range.end <= self.len());
        Self {
            prefix: self.prefix.clone(),
            order: self.order.clone(),
            start: self.start + range.start as u16,
            end: self.start + range.end as u16,
            is_whole: self.is_whole && range.len() == self.len(),
        }
    }
}
