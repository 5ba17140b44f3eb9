//! How often a shard's writes stop to trim, and how long its chunks are. Neither affects any answer.

use crate::base::sync::{Ordering, RelaxedU64, sized};
use crate::series::sizes::{FULL_CHUNK, MAX_CHUNK, MIN_CHUNK, longest_chunk};

/// The fewest writes between trims, unless the user asks for fewer. A trim costs hundreds of plain writes.
const MIN_PERIOD: usize = sized(MIN_CHUNK, 2);

/// The most writes between trims. Each trim reads old, uncached memory, so rare ones are cheaper, but this bounds
/// the work of one. It is half as many if each entry that leaves needs a notice or a destructor.
const MAX_PERIOD: usize = 2 * MAX_CHUNK;

/// A shard trims this many times while its live entries turn over, so its dead ones stay a small part of them.
/// `memory_is_bounded_in_order` checks the bound that follows.
pub(super) const TRIMS_PER_TURNOVER: usize = 8;

/// A small window of plain data trims once a chunk, without which an insert takes 733 instructions. It earns that
/// memory slowly, by one entry of its period for this many that a shard has taken, so that a quiet window stays small.
const WRITES_PER_LAZY_ENTRY: u64 = 512;

/// The store's period: a shard's writes between trims. It follows the store's size.
pub(super) struct Pace {
    /// A power of two, so that it seldom changes.
    adapted: RelaxedU64,
    /// The period, if the user chose it. It ends at any write, and an adapted one only at one that begins a chunk.
    pub(super) trim_every: Option<usize>,
    longest_chunk: usize,
}

impl Pace {
    pub(super) fn new<V>(trim_every: Option<usize>) -> Self {
        Self {
            adapted: RelaxedU64::new(MIN_PERIOD as u64),
            trim_every,
            longest_chunk: longest_chunk::<V>(),
        }
    }

    /// Fits the period to a store that has `live` entries in `shards`, and has taken `accepted` in all.
    /// `can_wait` says that no notice or destructor depends on a trim.
    pub(super) fn adapt(&self, live: usize, accepted: u64, shards: usize, can_wait: bool) {
        let shards = shards.max(1);
        // Every trim reads the published cut, so with many shards they come less often. The simulation's
        // `window/small-listener` row shows it.
        let mut shortest = (2 * shards).clamp(MIN_PERIOD, sized(4, 1) * MIN_PERIOD);
        if can_wait && self.trim_every.is_none() {
            let earned = (accepted / shards as u64 / WRITES_PER_LAZY_ENTRY).min(FULL_CHUNK as u64);
            shortest = shortest.max(self.longest_chunk.min(earned as usize));
        }
        let longest = if can_wait { MAX_PERIOD } else { MAX_PERIOD / 2 };
        let period = (live / (TRIMS_PER_TURNOVER * shards)).clamp(shortest, longest);
        let period = 1 << period.ilog2();
        // An unchanged period is not stored, which would take its cache line from every shard.
        if self.adapted() != period {
            self.adapted.store(period as u64, Ordering::Relaxed);
        }
    }

    fn adapted(&self) -> usize {
        self.adapted.load(Ordering::Relaxed) as usize
    }

    pub(super) fn period(&self) -> usize {
        self.trim_every.unwrap_or_else(|| self.adapted())
    }

    /// The number of the write that must trim, after the one that has.
    pub(super) fn due_after(&self, write: u64) -> u64 {
        (self.trim_every).map_or(u64::MAX, |n| write.saturating_add(n as u64))
    }

    /// Whether the store chose a period of a full chunk or more.
    pub(super) fn is_long(&self) -> bool {
        self.trim_every.is_none() && self.adapted() >= FULL_CHUNK
    }

    /// The capacity of a new chunk. `is_regular` says that the last came in order, with no gap in its sequence
    /// numbers. Only then does a large window get the longest chunks: they are fewer to seal, but slower to sort,
    /// and a gap wastes the rest of one.
    pub(super) fn chunk(&self, is_regular: bool) -> usize {
        match is_regular && self.adapted() == MAX_PERIOD {
            true => self.longest_chunk,
            false => self.chunk_for(1),
        }
    }

    /// The capacity of the chunks that make room for `n` entries. Beginning a chunk is upkeep too, so a user
    /// who wants few trims gets long chunks.
    pub(super) fn chunk_for(&self, n: usize) -> usize {
        let wanted = n.max(self.adapted()).max(self.period());
        wanted.min(FULL_CHUNK).min(self.longest_chunk)
    }
}
