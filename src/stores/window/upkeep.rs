//! Trimming: by sampled writes, by `reserve` and by sweeps.

use std::cell::Cell;

#[cfg(crossbeam_loom)]
use loom::thread_local;

use super::bounds::{Judge, Moment};
use super::engine::WindowEngine;
use super::pace::{Chore, Rota};
use crate::base::report::{Cause, Count, Delivery};
use crate::base::time::Deadline;
use crate::cores::shard::{self, Batch, Grain, Key, MAX_CHUNK, Reach, Share, Value};

type Keeper<'a, V> = shard::Keeper<'a, V, Rota>;

/// How many unsealed chunks of each shard a sampled trim looks at. Only reserved writes leave more.
const SAMPLED_DEPTH: usize = 4;

/// More lanes than a shard usually has. A skim falls short by up to a run in each.
const SKIMMED_LANES: usize = 32;

/// How many windows one thread can be trimming at once, each from a listener of the last.
const MAX_NESTING: usize = 8;

thread_local! {
    /// The addresses of the windows that this thread is trimming, then zeros.
    #[allow(clippy::missing_const_for_thread_local)] // loom's macro has no `const` form
    static TRIMMING: Cell<[usize; MAX_NESTING]> = Cell::new([0; MAX_NESTING]);
}

/// Marks a window as being trimmed by this thread, so that the user's code cannot start another trim
/// of it and recurse without end. A window that is written only by another's listener is still trimmed.
struct Trimming {
    outer: [usize; MAX_NESTING],
}

impl Trimming {
    fn begin<T>(window: &T) -> Option<Self> {
        let address = std::ptr::from_ref(window).addr();
        let outer = TRIMMING
            .try_with(Cell::get)
            .ok()
            .filter(|outer| !outer.contains(&address))?;
        let mut marked = outer;
        *marked.iter_mut().find(|slot| **slot == 0)? = address;
        TRIMMING.with(|trimming| trimming.set(marked));
        Some(Self { outer })
    }
}

impl Drop for Trimming {
    fn drop(&mut self) {
        TRIMMING.with(|trimming| trimming.set(self.outer));
    }
}

/// How much one trim takes on.
#[derive(Clone, Copy)]
struct Scope {
    /// The shard to start with.
    own: usize,
    /// The most entries to report.
    limit: usize,
    /// Another shard with fewer dead entries than this is left to its own writer.
    neglected: usize,
    /// How many unsealed chunks of each shard to look at.
    depth: usize,
}

impl Scope {
    fn whole(limit: usize) -> Self {
        Self {
            own: 0,
            limit,
            neglected: 0,
            depth: usize::MAX,
        }
    }
}

impl<V: Value> WindowEngine<V> {
    fn is_inline(&self) -> bool {
        self.reporter.context.delivery == Delivery::Inline
    }

    /// Does a write's share of the upkeep.
    #[inline(never)]
    pub(super) fn do_chore(&self, shard: usize, chore: Chore) {
        let mut keeper = self.shards.keeper(shard, &self.reporter.context);
        let sealed = keeper.seal(shard, Reach::Ended);
        let Some(_trimming) = Trimming::begin(self) else {
            return keeper.release_some();
        };
        if let Some((entries, _)) = sealed {
            keeper.merge(shard, entries);
        }
        let limit = self.pace.budget();
        if let Chore::Trim { round, thorough } = chore {
            if self.is_inline() && self.pace.is_large() && !thorough {
                self.skim(&mut keeper, shard, limit);
            } else if self.is_inline() {
                let neglected = if thorough { 0 } else { limit };
                self.trim(
                    &mut keeper,
                    Scope {
                        own: shard,
                        limit,
                        neglected,
                        depth: SAMPLED_DEPTH,
                    },
                );
            } else {
                self.call_sweeper();
            }
            if thorough {
                keeper.release_another(round);
            }
        }
        if matches!(chore, Chore::Trim { .. }) || keeper.has_copied() {
            keeper.release_some();
        } else {
            keeper.release_ripe();
        }
        if self.is_inline() {
            keeper.destroy(shard, limit);
        }
    }

    /// Wakes a sweeper if anything is dead. An overflow has no deadline that would.
    fn call_sweeper(&self) {
        let moment = self.observe(SAMPLED_DEPTH);
        self.pace.adapt(moment.live(), self.shards.len());
        if moment.dead > 0 {
            self.alarm.ring_if_before(Deadline::PAST);
        }
    }

    /// Does all the upkeep that reserved writes have left undone, and would leave.
    pub(super) fn catch_up(&self, shard: usize) {
        let mut keeper = self.shards.keeper(shard, &self.reporter.context);
        let trimming = Trimming::begin(self);
        while let Some((entries, _)) = keeper.seal(shard, Reach::Ended) {
            if trimming.is_some() {
                keeper.merge(shard, entries);
            }
        }
        let reports = self.is_inline() && trimming.is_some();
        if reports {
            self.trim(&mut keeper, Scope::whole(usize::MAX));
        } else {
            self.call_sweeper();
        }
        keeper.release_some();
        if reports {
            keeper.destroy(shard, usize::MAX);
        }
    }

    /// Reports up to `limit` dead entries, and says whether work remains.
    pub(super) fn sweep(&self, limit: usize) -> bool {
        // A listener's sweep would only get ahead of the trim that called it.
        let Some(_trimming) = Trimming::begin(self) else {
            return false;
        };
        let mut keeper = self.shards.keeper(0, &self.reporter.context);
        let unreported = self.trim(&mut keeper, Scope::whole(limit));
        if limit == usize::MAX && self.reporter.is_watched(Cause::Overflow) {
            // A listener's own writes and trims may have pushed more out. One that always does must
            // not keep the sweep going.
            const MORE_PASSES: usize = 3;
            (0..MORE_PASSES).for_each(|_| _ = self.trim(&mut keeper, Scope::whole(limit)));
        }
        if !unreported {
            keeper.end_spent_chunks();
        }
        keeper.release_all();
        keeper.destroy(0, limit) || unreported
    }

    /// Takes dead entries out and reports them. Says whether it stopped at the limit.
    fn trim(&self, keeper: &mut Keeper<'_, V>, scope: Scope) -> bool {
        let (sight, judge) = self.observe_and_judge(scope.depth);
        let moment = Moment::new(sight);
        self.pace.adapt(moment.live(), self.shards.len());
        if moment.dead == 0 && moment.snapshot.unsealed_chunks() < scope.depth {
            return false;
        }
        let (cut, dead) = (moment.cut(), moment.dead);
        let shares = moment.snapshot.shares(cut);
        drop(moment);

        let mut batch = self.new_batch();
        let (mut left, mut cut_short) = (scope.limit, false);
        for shard in (0..shares.len()).map(|step| (scope.own + step) % shares.len()) {
            let share = shares[shard];
            let is_due = share.below > 0 && (shard == scope.own || share.below >= scope.neglected);
            if left > 0
                && ((is_due && share.unsealed_below > 0) || share.unsealed_chunks >= scope.depth)
            {
                cut_short |= Self::seal_share(keeper, shard, share, left);
            }
            if left > 0 && is_due {
                left -= keeper.take(shard, (cut, Grain::Entry), left, &mut batch);
            }
        }
        let remains = (left == 0 || cut_short) && batch.len() < dead;
        self.report(keeper, batch, &judge);
        remains
    }

    /// A cheap trim, which takes only sealed runs that are wholly dead, and reads no entry to find them.
    fn skim(&self, keeper: &mut Keeper<'_, V>, own: usize, limit: usize) {
        let (sight, judge) = self.observe_and_judge(0);
        let overflow = sight.snapshot.len().saturating_sub(sight.limits.max_len);
        // The search takes a step for each run, so it must not cover the whole of a great backlog.
        let wanted = overflow.min((limit + SKIMMED_LANES * MAX_CHUNK) * self.shards.len());
        let cut = sight
            .limits
            .floor_at(sight.now)
            .max(sight.snapshot.cut_within(wanted));
        let dead = sight.snapshot.runs_below(cut);
        self.pace.adapt(
            sight.snapshot.len() - dead.iter().sum::<usize>(),
            dead.len(),
        );
        drop(sight);

        let (mut batch, mut left) = (self.new_batch(), limit);
        for shard in (0..dead.len()).map(|step| (own + step) % dead.len()) {
            if left > 0 && dead[shard] > if shard == own { 0 } else { limit } {
                left -= keeper.take(shard, (cut, Grain::Run), left, &mut batch);
            }
        }
        self.report(keeper, batch, &judge);
    }

    fn new_batch(&self) -> Batch<V> {
        let causes = [Cause::Expired, Cause::Overflow, Cause::Removed];
        Batch::new(
            causes
                .into_iter()
                .any(|cause| self.reporter.is_watched(cause)),
        )
    }

    fn report(&self, keeper: &mut Keeper<'_, V>, batch: Batch<V>, judge: &Judge) {
        if batch.is_slow() {
            keeper.report(batch, |key, value| {
                self.reporter.report(&(), value, judge.passing(key))
            });
        } else {
            self.count_gone(&batch, judge);
        }
    }

    /// Seals the entries that a shard had when `share` was taken. Says whether it stopped at `limit`.
    fn seal_share(keeper: &mut Keeper<'_, V>, shard: usize, share: Share, limit: usize) -> bool {
        let mut sealed = 0;
        while let Some((entries, total)) = keeper.seal(shard, Reach::All) {
            keeper.merge(shard, entries);
            sealed += entries;
            if total >= share.accepted || sealed >= limit {
                return total < share.accepted;
            }
        }
        false
    }

    /// Counts a batch by cause, without visiting its entries.
    fn count_gone(&self, batch: &Batch<V>, judge: &Judge) {
        let (mut start, mut counted) = (Key::MIN, 0);
        for edge in judge.edges().into_iter().map(Some).chain([None]) {
            let below = edge.map_or(batch.len(), |edge| batch.rank(edge));
            if below > counted {
                let cause = judge.passing(start).cause;
                self.reporter
                    .context
                    .count(Count::Gone(cause), (below - counted) as u64);
            }
            (start, counted) = (edge.unwrap_or(start), below);
        }
    }
}
