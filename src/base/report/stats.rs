//! Counts of what came and went, kept per core.

use std::array;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::Cause;
use crate::base::sync::{self, Ordering};

// The counts guard no memory and decide nothing, so loom has no need to explore them.
#[allow(clippy::disallowed_types)]
type Counter = std::sync::atomic::AtomicU64;

/// A store's counts since it was built or restored.
///
/// They are exact at rest, where `accepted == resident + gone()`. While calls are in flight, each
/// may be off by those calls.
///
/// ```
/// use std::time::Duration;
/// use transom::{Dedup, ManualClock};
///
/// let clock = ManualClock::default();
/// let dedup = Dedup::<u64>::builder(Duration::from_secs(10)).clock(clock.clone()).build()?;
/// dedup.insert(&1)?;
/// clock.advance(Duration::from_secs(13));
/// assert_eq!(dedup.stats().overdue, Duration::from_secs(3));
///
/// dedup.sweep();
/// let stats = dedup.stats();
/// assert_eq!((stats.accepted, stats.resident, stats.expired), (1, 0, 1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Entries that the store took in.
    pub accepted: u64,
    /// Entries that it turned away.
    pub refused: u64,
    /// Entries not yet reported as gone: the live ones, and those that await trimming.
    pub resident: u64,
    /// Entries gone as [`Cause::Expired`].
    pub expired: u64,
    /// Entries gone as [`Cause::Overflow`].
    pub overflowed: u64,
    /// Entries gone as [`Cause::Evicted`].
    pub evicted: u64,
    /// Entries gone as [`Cause::Replaced`].
    pub replaced: u64,
    /// Entries gone as [`Cause::Removed`].
    pub removed: u64,
    /// Panics caught in listeners and destructors.
    pub panics: u64,
    /// How long the oldest expired entry has waited to be reported, or zero. It grows while nothing
    /// trims the store, and while a thread is stopped in the middle of trimming it.
    pub overdue: Duration,
}

impl Stats {
    /// Entries gone by any cause.
    pub fn gone(&self) -> u64 {
        self.expired + self.overflowed + self.evicted + self.replaced + self.removed
    }

    /// Entries gone by one cause.
    pub fn gone_by(&self, cause: Cause) -> u64 {
        match cause {
            Cause::Expired => self.expired,
            Cause::Overflow => self.overflowed,
            Cause::Evicted => self.evicted,
            Cause::Replaced => self.replaced,
            Cause::Removed => self.removed,
        }
    }
}

/// One of the things counted.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Count {
    Accepted,
    Refused,
    Panics,
    Gone(Cause),
}

impl Count {
    const KINDS: usize = 8;

    const fn index(self) -> usize {
        match self {
            Self::Accepted => 0,
            Self::Refused => 1,
            Self::Panics => 2,
            Self::Gone(cause) => 3 + cause as usize,
        }
    }
}

/// Numbers threads in the order in which they first count, so that a pool's threads differ.
#[inline]
fn stripe_number() -> usize {
    static NEXT: Counter = Counter::new(0);
    thread_local!(static NUMBER: usize = NEXT.fetch_add(1, Ordering::Relaxed) as usize);
    NUMBER.with(|number| *number)
}

/// The counters, striped so that threads rarely share a cache line.
pub(super) struct Tally {
    /// Their number is a power of two.
    stripes: Box<[CachePadded<[Counter; Count::KINDS]>]>,
}

impl Tally {
    pub(super) fn new() -> Self {
        let stripe = |_| CachePadded::new(array::from_fn(|_| Counter::new(0)));
        Self {
            stripes: (0..2 * sync::cores().next_power_of_two())
                .map(stripe)
                .collect(),
        }
    }

    #[inline]
    pub(super) fn add(&self, count: Count, n: u64) {
        let stripe = &self.stripes[stripe_number() & (self.stripes.len() - 1)];
        stripe[count.index()].fetch_add(n, Ordering::Relaxed);
    }

    pub(super) fn sum(&self, count: Count) -> u64 {
        self.stripes
            .iter()
            .map(|stripe| stripe[count.index()].load(Ordering::Relaxed))
            .sum()
    }

    pub(super) fn stats(&self, accepted_elsewhere: u64, overdue: Duration) -> Stats {
        let gone = |cause| self.sum(Count::Gone(cause));
        let mut stats = Stats {
            expired: gone(Cause::Expired),
            overflowed: gone(Cause::Overflow),
            evicted: gone(Cause::Evicted),
            replaced: gone(Cause::Replaced),
            removed: gone(Cause::Removed),
            accepted: self.sum(Count::Accepted) + accepted_elsewhere,
            refused: self.sum(Count::Refused),
            panics: self.sum(Count::Panics),
            resident: 0,
            overdue,
        };
        stats.resident = stats.accepted.saturating_sub(stats.gone());
        stats
    }
}
