//! How often a shard's writes stop for upkeep, and how long its chunks are. Neither affects any answer.

use std::mem;

use crate::base::sync::{Ordering, RelaxedU64, sized};
use crate::series::chunk::{FULL_CHUNK, MAX_CHUNK};

/// The fewest writes between trims, unless the user asks for fewer. A trim costs hundreds of plain writes.
const MIN_PERIOD: usize = sized(32, 2);

/// The most writes between trims. Each trim reads old, uncached memory, so rare ones are cheaper, but this bounds
/// the work of one. It is half as many if each entry that leaves needs a notice or a destructor.
const MAX_PERIOD: usize = 8 * FULL_CHUNK;

/// A shard trims this many times while its live entries turn over, so its dead ones stay a small part of them.
const TRIMS_PER_TURNOVER: usize = 8;

/// A chunk of large values is cut down to about this size, so that a nearly empty one wastes little.
const CHUNK_BYTES: usize = 64 << 10;

/// A small window of plain data trims once a chunk, which makes it several times faster. It earns that memory
/// slowly, by one entry of its period for this many that a shard has taken, so that a quiet window stays small.
const WRITES_PER_LAZY_ENTRY: u64 = 512;

/// While dead entries remain, trims take about this many for each write: the smallest budget. So a backlog goes
/// quickly, and a large trim is still followed by a pause.
const CATCH_UP_PER_WRITE: usize = 4 * MIN_PERIOD;

/// The store's period: a shard's writes between trims. It follows the store's size.
pub(super) struct Pace {
    /// A power of two, so that it seldom changes.
    period: RelaxedU64,
    trim_every: Option<usize>,
    largest_chunk: usize,
}

impl Pace {
    pub(super) fn new(trim_every: Option<usize>, value_size: usize) -> Self {
        Self {
            period: RelaxedU64::new(MIN_PERIOD as u64),
            trim_every,
            largest_chunk: (CHUNK_BYTES / value_size.max(1)).clamp(1, MAX_CHUNK),
        }
    }

    /// Fits the period to a store that has `live` entries in `shards`, and has taken `accepted` in all.
    /// `can_wait` says that no notice or destructor depends on a trim.
    pub(super) fn adapt(&self, live: usize, accepted: u64, shards: usize, can_wait: bool) {
        let shards = shards.max(1);
        // Every trim reads the published cut, so with many shards they come less often.
        let mut shortest = (2 * shards).clamp(MIN_PERIOD, sized(4, 1) * MIN_PERIOD);
        if can_wait && !self.is_fixed() {
            let earned = (accepted / shards as u64 / WRITES_PER_LAZY_ENTRY).min(FULL_CHUNK as u64);
            shortest = shortest.max(self.largest_chunk.min(earned as usize));
        }
        let longest = if can_wait { MAX_PERIOD } else { MAX_PERIOD / 2 };
        let period = (live / (TRIMS_PER_TURNOVER * shards)).clamp(shortest, longest);
        let period = 1 << period.ilog2();
        // An unchanged period is not stored, which would take its cache line from every shard.
        if self.period.load(Ordering::Relaxed) != period {
            self.period.store(period, Ordering::Relaxed);
        }
    }

    fn adapted_period(&self) -> usize {
        self.period.load(Ordering::Relaxed) as usize
    }

    fn period(&self) -> usize {
        self.trim_every.unwrap_or_else(|| self.adapted_period())
    }

    /// The most entries that a write's trim reports. It outruns the writes, so a backlog shrinks.
    pub(super) fn budget(&self) -> usize {
        self.period().max(2 * MIN_PERIOD).saturating_mul(2)
    }

    /// Whether the user chose the period.
    pub(super) fn is_fixed(&self) -> bool {
        self.trim_every.is_some()
    }

    /// Whether the store chose a period of a full chunk or more.
    pub(super) fn is_long(&self) -> bool {
        !self.is_fixed() && self.adapted_period() >= FULL_CHUNK
    }

    /// The capacity of a new chunk. `is_regular` says that the last came in order, with no gap in its sequence
    /// numbers. Only then does a large window get the longest chunks: they are fewer to seal, but slower to sort,
    /// and a gap wastes the rest of one.
    pub(super) fn chunk(&self, is_regular: bool) -> usize {
        match is_regular && self.adapted_period() == MAX_PERIOD {
            true => self.largest_chunk,
            false => self.chunk_for(1),
        }
    }

    /// The capacity of the chunks that make room for `n` entries. Beginning a chunk is upkeep too, so a user
    /// who wants few trims gets long chunks.
    pub(super) fn chunk_for(&self, n: usize) -> usize {
        let wanted = n.max(self.adapted_period()).max(self.period());
        wanted.min(FULL_CHUNK).min(self.largest_chunk)
    }
}

/// The upkeep that a write owes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Task {
    /// It began a chunk, so it seals the one before.
    Seal,
    /// It ends a period, so it seals and trims.
    Trim,
}

/// When one shard trims, kept by whoever holds the shard. Its writes are numbered from one.
#[derive(Default)]
pub(super) struct Schedule {
    /// The write that last trimmed.
    trimmed_at: u64,
    /// Whether that trim left dead entries. The next then comes at write `soonest`, whatever the period.
    is_hurried: bool,
    soonest: u64,
    /// Writes up to this one were reserved, and do nothing but publish.
    reserved_through: u64,
    /// The last write that `take_reserved_writes` covered.
    asked_at: u64,
}

impl Schedule {
    /// The write that trims even if it begins no chunk. A period that the store chose ends only at one that does.
    fn next_trim(&self, pace: &Pace) -> u64 {
        let period = pace.trim_every.map_or(u64::MAX, |n| n as u64);
        let fixed = self.trimmed_at.saturating_add(period);
        fixed.min(if self.is_hurried {
            self.soonest
        } else {
            u64::MAX
        })
    }

    /// The last write that owes nothing, unless it begins a chunk.
    pub(super) fn plain_through(&self, pace: &Pace) -> u64 {
        (self.next_trim(pace) - 1).max(self.reserved_through)
    }

    /// What a write owes, which `began` a chunk or did not.
    pub(super) fn task(&mut self, write: u64, began: bool, pace: &Pace) -> Option<Task> {
        let ends_period = began && write - self.trimmed_at >= pace.period() as u64;
        if self.is_reserved(write) {
            None
        } else if ends_period || write >= self.next_trim(pace) {
            (self.trimmed_at, self.is_hurried) = (write, false);
            self.soonest = write + (pace.budget() / CATCH_UP_PER_WRITE) as u64;
            Some(Task::Trim)
        } else {
            began.then_some(Task::Seal)
        }
    }

    /// Brings the next trim forward, since the last one left dead entries.
    pub(super) fn hurry(&mut self) {
        self.is_hurried = true;
    }

    #[inline]
    pub(super) fn is_reserved(&self, write: u64) -> bool {
        write <= self.reserved_through
    }

    pub(super) fn reserve_through(&mut self, write: u64) {
        self.reserved_through = self.reserved_through.max(write);
    }

    pub(super) fn end_reservation(&mut self) {
        self.reserved_through = 0;
    }

    /// Whether any write since this was last asked, up to `written`, was reserved.
    pub(super) fn take_reserved_writes(&mut self, written: u64) -> bool {
        mem::replace(&mut self.asked_at, written) < written.min(self.reserved_through)
    }
}
