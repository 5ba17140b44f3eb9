//! A store's statistics. Each slot counts for itself, and a reader adds them up.

use std::time::Duration;

use super::locals::{Local, Locals, Owner};
use super::status::{Slots, Status};
use crate::base::report::{Cause, Context, Stats};
use crate::base::sync::{Ordering, RelaxedU64};

/// Only the holder writes a count, so this needs no read-modify-write.
#[inline]
fn add(count: &RelaxedU64, n: usize) {
    count.store(count.load(Ordering::Relaxed) + n as u64, Ordering::Relaxed);
}

impl<O: Owner> Local<'_, O> {
    #[inline]
    pub(crate) fn count_accepted(&mut self, entries: usize) {
        add(&self.status().accepted, entries);
    }

    #[inline]
    pub(crate) fn count_gone(&mut self, cause: Cause, entries: usize) {
        add(&self.status().gone[cause as usize], entries);
    }

    /// Adds to [`Locals::len`].
    #[inline]
    pub(crate) fn add_len(&mut self, entries: isize) {
        let balance = &self.status().balance;
        let sum = balance.load(Ordering::Relaxed).wrapping_add_signed(entries);
        balance.store(sum, Ordering::Relaxed);
    }
}

impl dyn Slots + '_ {
    fn resident(&self) -> usize {
        let held = |status: &Status| {
            let accepted = status.accepted.load(Ordering::Relaxed);
            accepted.cast_signed() - status.all_gone().cast_signed()
        };
        self.iter().map(held).sum::<i64>().max(0) as usize
    }

    fn unfreed(&self) -> usize {
        let unfreed = |status: &Status| status.unfreed.load(Ordering::Relaxed);
        self.iter().map(unfreed).sum()
    }

    fn stats(&self, context: &Context, accepted_elsewhere: u64, overdue: Duration) -> Stats {
        let sum = |count: &dyn Fn(&Status) -> &RelaxedU64| {
            let counts = self.iter().map(count);
            counts.map(|n| n.load(Ordering::Relaxed)).sum::<u64>()
        };
        let gone = |cause: Cause| sum(&|status| &status.gone[cause as usize]);
        let mut stats = Stats {
            expired: gone(Cause::Expired),
            overflowed: gone(Cause::Overflow),
            evicted: gone(Cause::Evicted),
            replaced: gone(Cause::Replaced),
            removed: gone(Cause::Removed),
            accepted: sum(&|status| &status.accepted) + accepted_elsewhere,
            unfreed: self.unfreed() as u64,
            overdue,
            ..context.stats()
        };
        stats.resident = stats.accepted.saturating_sub(stats.gone());
        stats
    }
}

impl<O: Owner> Locals<O> {
    /// The entries that were accepted through these slots, and have not left. It reads every slot.
    pub(crate) fn resident(&self) -> usize {
        self.slots().resident()
    }

    fn slots(&self) -> &dyn Slots {
        &self.pool
    }

    /// The sum of every [`Local::add_len`]. Exact at rest.
    pub(crate) fn len(&self) -> usize {
        let balance = |status: &Status| status.balance.load(Ordering::Relaxed);
        let sum = self.pool.iter().map(balance).fold(0, usize::wrapping_add);
        sum.cast_signed().max(0).cast_unsigned()
    }

    /// Lets the pool grow with the entries that are resident.
    pub(super) fn fit(&self) {
        self.pool.fit(|| self.resident());
    }

    /// As [`Pool::spread`], for the store's other pools to follow.
    #[inline]
    pub(crate) fn spread(&self) -> usize {
        self.pool.spread()
    }

    /// The items in all the retire lists.
    pub(crate) fn unfreed(&self) -> usize {
        self.slots().unfreed()
    }

    /// `accepted_elsewhere` are entries that the store counted itself, to keep a write cheap.
    pub(crate) fn stats(
        &self,
        context: &Context,
        accepted_elsewhere: u64,
        overdue: Duration,
    ) -> Stats {
        self.slots().stats(context, accepted_elsewhere, overdue)
    }
}
