//! The sweep, which trims every shard and frees the garbage of every slot.

use super::compactor::Compactor;
use super::engine::Series;
use super::trim::{Caller, Trim};
use crate::base::report::Cause;
use crate::per_cpu::{Owner, SweepLimit, nesting};
use crate::series::Value;
use crate::series::tree::Grain;

impl<V: Value> Series<V> {
    /// Reports dead entries, up to `limit`, and says whether work remains.
    pub(super) fn sweep(&self, limit: SweepLimit) -> bool {
        // A listener's sweep would only get ahead of the trim that called it.
        if nesting::depth(self.context()) > 0 {
            return false;
        }
        nesting::enter(self.context(), || {
            let mut left = limit;
            let has_parcels = self.locals.deliver_at_most(self, &mut left);
            let mut compactor = Compactor::new(self, self.locals.emptiest());
            let unreported = self.trim_in_steps(&mut compactor, left) || has_parcels;
            if limit == SweepLimit::NONE && self.reporter.is_watched(Cause::Overflow) {
                // A listener's own writes and trims may have pushed more out. One that always does
                // must not keep the sweep going, so it is followed only as far as nested calls are.
                (1..nesting::MAX_DEPTH).for_each(|_| _ = self.trim_all(&mut compactor, usize::MAX));
            }
            if !unreported {
                compactor.unlist_empty(self.shards.listed_now());
            }
            let mut local = compactor.local;
            let has_garbage =
                local.flush(self, limit.entries) | self.locals.flush(self, limit.entries);
            // Each merge leaves a copy of a late entry to drop, and an entry is merged a logarithmic
            // number of times. At one drop for each report, a busy sweeper would fall ever further behind.
            const DROPS_PER_ENTRY: usize = 16;
            let drops = limit.entries.saturating_mul(DROPS_PER_ENTRY);
            let is_queued = self.drop_queued(&mut local, drops);
            local.retired().shrink_if_empty();
            has_garbage || is_queued || unreported
        })
    }

    /// Trims until the sweep's limit is reached, and says whether dead entries remain. A trim reports all that it
    /// takes, so if listeners could use up the time, steps start at one entry and double.
    fn trim_in_steps(&self, compactor: &mut Compactor<'_, V>, mut left: SweepLimit) -> bool {
        let mut step = match left.until.is_some() && self.is_watched() {
            true => left.entries.min(1),
            false => left.entries,
        };
        while self.trim_all(compactor, step) {
            left.spend(step);
            step = step.saturating_mul(2).min(left.entries);
            if step == 0 {
                return true;
            }
        }
        false
    }

    /// Trims the oldest `limit` dead entries, whichever shards have them. Says whether it left any.
    pub(super) fn trim_all(&self, compactor: &mut Compactor<'_, V>, limit: usize) -> bool {
        let (moment, mut cut) = self.survey_exactly(usize::MAX);
        if moment.dead == 0 {
            return false;
        }
        let shards: Vec<_> = moment.read_set.shards().collect();
        let first_left = (moment.dead > limit).then(|| moment.read_set.key_at(limit));
        cut.below = first_left.flatten().unwrap_or(cut.below);
        drop(moment);
        let mut trim = Trim::new(compactor, cut, limit, Caller::Sweep);
        let mut remains = first_left.is_some();
        for shard in shards {
            remains |= trim.take_from(shard, Grain::Entry);
        }
        trim.report();
        remains
    }
}
