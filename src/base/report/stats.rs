//! Counts of what came and went.

use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::Cause;
use crate::base::sync::{self, Ordering, RelaxedU64};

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
#[derive(Clone, Copy, Debug, Default, Eq)]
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
    /// Allocations that have left the store and await freeing: keys, values, and blocks of them. It grows
    /// while nothing sweeps a store on [`Delivery::OnSweep`](crate::Delivery::OnSweep), and while a thread is
    /// stopped inside any store's call. As it depends on other threads, `==` ignores it.
    pub unfreed: u64,
    /// Panics caught in listeners, in destructors and in a rollup's summaries.
    pub panics: u64,
    /// How long the oldest expired entry has waited to be reported, or a rollup's expired slots to be freed, or
    /// zero. It grows while nothing trims the store, and while a thread is stopped in the middle of trimming it.
    pub overdue: Duration,
}

impl PartialEq for Stats {
    fn eq(&self, other: &Self) -> bool {
        let compared = |stats: &Self| {
            let Self {
                accepted,
                refused,
                resident,
                expired,
                overflowed,
                evicted,
                replaced,
                removed,
                unfreed: _,
                panics,
                overdue,
            } = *stats;
            let gone = [expired, overflowed, evicted, replaced, removed];
            (accepted, refused, resident, gone, panics, overdue)
        };
        compared(self) == compared(other)
    }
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

/// Numbers threads in the order in which they first count, so that a pool's threads differ.
#[inline]
pub(crate) fn stripe_number() -> usize {
    static NEXT: RelaxedU64 = RelaxedU64::new(0);
    thread_local!(static NUMBER: usize = NEXT.fetch_add(1, Ordering::Relaxed) as usize);
    NUMBER.with(|number| *number)
}

/// A count for calls that claim no slot, striped so that threads rarely share a cache line. The number
/// of stripes is a power of two.
pub(super) struct StripedCount(Box<[CachePadded<RelaxedU64>]>);

impl StripedCount {
    pub(super) fn new() -> Self {
        let stripes = 0..2 * sync::cores().next_power_of_two();
        Self(stripes.map(|_| CachePadded::default()).collect())
    }

    #[inline]
    pub(super) fn add_one(&self) {
        self.0[stripe_number() & (self.0.len() - 1)].fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn sum(&self) -> u64 {
        self.0.iter().map(|n| n.load(Ordering::Relaxed)).sum()
    }
}
