//! How often writes stop for upkeep. It decides no answer.

use std::mem;
use std::ops::RangeInclusive;

use super::chunk::{FULL_CHUNK, MAX_CHUNK};
use super::tree::Grain;
use crate::base::sync::{Ordering, Statistic, sized};

/// The fewest writes between trims, unless the user asks for fewer.
const MIN_PERIOD: usize = sized(32, 2);

/// The most, if a notice or a destructor depends on them, and if none does.
const MAX_PERIOD: usize = 4 * FULL_CHUNK;
const MAX_LAZY_PERIOD: usize = 8 * FULL_CHUNK;

/// A shard with a long period gets the longest chunks after this many regular entries. They are fewer
/// to seal, but slower to sort, and a gap in the sequence numbers wastes the rest of one.
const LONG_AFTER: u64 = 16 * MAX_CHUNK as u64;

/// A chunk of large values is cut down to about this size.
const CHUNK_BYTES: usize = 64 << 10;

/// A shard of plain data that nobody watches may hold this fraction of all that it has ever taken
/// beyond its share, up to a chunk. So only a busy window pays in memory for trimming seldom.
const LAZINESS: u64 = 512;

/// While dead entries remain, a shard trims again after one write for each this many in its budget.
const CATCH_UP_PER_WRITE: usize = 4 * MIN_PERIOD;

/// The store's pace, which follows its size.
pub(super) struct Pace {
    /// A shard's writes between trims. A power of two, so that it seldom changes.
    period: Statistic,
    /// The period that a busy shard may stretch that to.
    lazy_period: Statistic,
    trim_every: Option<usize>,
    largest_chunk: usize,
}

/// Stores a setting, unless that would only take its cache line from its readers.
fn set(setting: &Statistic, value: usize) {
    if setting.load(Ordering::Relaxed) != value as u64 {
        setting.store(value as u64, Ordering::Relaxed);
    }
}

impl Pace {
    pub(super) fn new(trim_every: Option<usize>, value_size: usize) -> Self {
        Self {
            period: Statistic::new(MIN_PERIOD as u64),
            lazy_period: Statistic::new(1),
            trim_every,
            largest_chunk: (CHUNK_BYTES / value_size.max(1)).clamp(1, MAX_CHUNK),
        }
    }

    /// Adapts to `live` entries, so that what awaits trimming stays a small part of them, unless it
    /// `can_wait`: no notice or destructor depends on it.
    pub(super) fn adapt(&self, live: usize, shards: usize, can_wait: bool) {
        // Every trim reads the published cut, so with many shards they come less often.
        let shortest = (2 * shards).clamp(MIN_PERIOD, sized(4, 1) * MIN_PERIOD);
        let longest = if can_wait {
            MAX_LAZY_PERIOD
        } else {
            MAX_PERIOD
        };
        let period = (live / (8 * shards.max(1))).clamp(shortest, longest);
        set(&self.period, 1 << period.ilog2());
        let is_lazy = can_wait && self.trim_every.is_none();
        set(
            &self.lazy_period,
            if is_lazy {
                self.largest_chunk.min(FULL_CHUNK)
            } else {
                1
            },
        );
    }

    #[inline]
    fn usual_period(&self, written: u64) -> usize {
        let lazy = (written / LAZINESS).clamp(1, self.lazy_period.load(Ordering::Relaxed));
        self.period.load(Ordering::Relaxed).max(1 << lazy.ilog2()) as usize
    }

    /// The writes between the trims of a shard that has taken `written` entries.
    fn period(&self, written: u64) -> usize {
        self.trim_every
            .unwrap_or_else(|| self.usual_period(written))
    }

    /// The most entries that one sampled trim reports. It outruns the writes, so a backlog shrinks.
    pub(super) fn budget(&self, written: u64) -> usize {
        self.period(written).max(2 * MIN_PERIOD).saturating_mul(2)
    }

    /// Whether the user chose the period.
    pub(super) fn is_fixed(&self) -> bool {
        self.trim_every.is_some()
    }

    /// How finely a shard that has taken `written` entries is usually trimmed. With a long period, a
    /// run more or less in each tree does not matter.
    pub(super) fn grain(&self, written: u64) -> Grain {
        match !self.is_fixed() && self.usual_period(written) >= FULL_CHUNK {
            true => Grain::Run,
            false => Grain::Entry,
        }
    }

    /// The capacity of a new chunk. Ending one is a task too, so a user who wants few trims gets few.
    pub(super) fn chunk(&self, History { written, regular }: History) -> usize {
        let period = self.usual_period(written);
        let most = if regular >= LONG_AFTER && period > MAX_PERIOD {
            MAX_CHUNK
        } else {
            FULL_CHUNK
        };
        period
            .max(self.trim_every.unwrap_or(0))
            .min(most)
            .min(self.largest_chunk)
    }

    /// The capacity of the chunks that make room for `n` entries.
    pub(super) fn chunk_for(&self, n: usize, written: u64) -> usize {
        let usual = self.chunk(History {
            written,
            regular: 0,
        });
        usual.max(n.min(FULL_CHUNK).min(self.largest_chunk))
    }
}

/// What a shard has taken so far.
#[derive(Clone, Copy)]
pub(super) struct History {
    pub(super) written: u64,
    /// How many of the last came in order, with no gap in their sequence numbers.
    pub(super) regular: u64,
}

/// The parts of upkeep, in order. With a long period they fall to consecutive writes, one each.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    Seal,
    Survey,
    Trim,
    Free,
}

/// The upkeep that a shard's write number `written` owes.
pub(super) struct Task {
    pub(super) written: u64,
    /// Whether it began a chunk, and so must seal one and free a little.
    pub(super) began: bool,
    /// Its part of a round.
    pub(super) steps: Option<RangeInclusive<Step>>,
}

impl Task {
    pub(super) fn has(&self, step: Step) -> bool {
        self.steps
            .as_ref()
            .is_some_and(|steps| steps.contains(&step))
    }
}

/// Where a shard's trims have got to in their rounds. Trims of one shard seldom overlap, and if they do
/// they only repeat or skip a turn.
#[derive(Default)]
pub(super) struct UpkeepCounters {
    pub(super) trims: Counter,
    /// The trims since the last that surveyed.
    pub(super) unsurveyed: Counter,
    /// The index in the roster of the shard to visit.
    pub(super) visit: Counter,
    /// One more than the entries which that shard had taken at the last look, or zero before the first.
    pub(super) seen: Statistic,
    /// The other drop queue to empty.
    pub(super) queue: Counter,
}

#[derive(Default)]
pub(super) struct Counter(Statistic);

impl Counter {
    pub(super) fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed) as usize
    }

    pub(super) fn start_again(&self) {
        self.0.store(0, Ordering::Relaxed);
    }

    pub(super) fn move_on(&self) {
        self.0.store(self.get() as u64 + 1, Ordering::Relaxed);
    }
}

/// When one shard trims, kept by whoever holds the shard. Its writes are numbered from one.
#[derive(Default)]
pub(super) struct Schedule {
    /// From this write on, each asks whether it owes a trim. Otherwise only one that begins a chunk does.
    ask_from: u64,
    trimmed_at: u64,
    /// Writes up to this one were reserved, and do nothing but publish.
    reserved_through: u64,
    /// The last write that `take_reserved_writes` covered.
    asked_at: u64,
    /// Whether the next trim comes at write number `soonest`, whatever the period.
    is_hurried: bool,
    soonest: u64,
    /// What is left of a round that is spread over writes.
    next_step: Option<Step>,
}

impl Schedule {
    /// The last write that owes nothing, unless it begins a chunk.
    pub(super) fn plain_through(&self) -> u64 {
        self.ask_from.saturating_sub(1)
    }

    /// What a write owes, which `began` a chunk or did not.
    pub(super) fn task(&mut self, write: u64, began: bool, pace: &Pace) -> Option<Task> {
        if self.is_reserved(write) || !began && write < self.ask_from {
            return None;
        }
        let writes = (write - self.trimmed_at) as usize;
        if self.next_step.is_none()
            && (self.is_hurried && write >= self.soonest || writes >= pace.period(write))
        {
            (self.trimmed_at, self.is_hurried) = (write, false);
            self.soonest = write + (pace.budget(write) / CATCH_UP_PER_WRITE) as u64;
            self.next_step = Some(Step::Seal);
        }
        let is_spread = pace.grain(write) == Grain::Run;
        let steps = self
            .next_step
            .map(|first| first..=if is_spread { first } else { Step::Free });
        self.next_step = steps.as_ref().and_then(|steps| match steps.end() {
            Step::Seal => Some(Step::Survey),
            Step::Survey => Some(Step::Trim),
            Step::Trim => Some(Step::Free),
            Step::Free => None,
        });
        self.ask_from = match pace.trim_every {
            _ if self.next_step.is_some() => 0,
            _ if self.is_hurried => self.soonest,
            Some(n) => self.trimmed_at.saturating_add(n as u64),
            None => u64::MAX,
        };
        (began || steps.is_some()).then_some(Task {
            written: write,
            began,
            steps,
        })
    }

    /// Brings the next trim forward, since the last one left dead entries.
    pub(super) fn hurry(&mut self) {
        (self.is_hurried, self.ask_from) = (true, 0);
    }

    #[inline]
    pub(super) fn is_reserved(&self, write: u64) -> bool {
        write <= self.reserved_through
    }

    pub(super) fn reserve_through(&mut self, write: u64) {
        self.reserved_through = self.reserved_through.max(write);
        self.ask_from = self.reserved_through.saturating_add(1);
    }

    pub(super) fn end_reservation(&mut self) {
        (self.reserved_through, self.ask_from) = (0, 0);
    }

    /// Whether any write since this was last asked, up to `written`, was reserved.
    pub(super) fn take_reserved_writes(&mut self, written: u64) -> bool {
        mem::replace(&mut self.asked_at, written) < written.min(self.reserved_through)
    }
}
