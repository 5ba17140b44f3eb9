//! The upkeep that a window's writes pay for. What one write does follows neither the size of the window nor
//! the number of its shards, except that a [`survey`](super::survey) reads each.
//!
//! A write that begins a chunk seals the one before. Once a period it also trims: its own shard, and one
//! other whose turn it is, if that has gone quiet or fallen behind. With `s` shards, one trim in `s / 2`
//! surveys, so a trim reads two shards on average.

use std::mem;

use super::Series;
use super::compactor::{Compactor, SealScope};
use super::schedule::Task;
use super::survey::SAMPLED_DEPTH;
use super::trim::Trim;
use crate::base::sync::{Ordering, RelaxedU64, sized};
use crate::base::time::Deadline;
use crate::per_cpu::{Owner, nesting};
use crate::reclaim;
use crate::series::Value;
use crate::series::garbage::{free_in_turn, give_way};
use crate::series::tree::Grain;

/// There is one survey for each this many shards that trim. Fewer would let the published cut fall behind.
const SHARDS_PER_SURVEY: usize = sized(2, 1);

/// Where whole runs would do, one survey in this many is exact all the same. Otherwise one entry that is
/// stamped far ahead would hold back the notices of all the others in its run.
const EXACT_EVERY: usize = 16;

/// Each upkeep frees twice the items that it retired, and this many more, so that a backlog shrinks.
const SPARE_ITEMS: usize = 32;

/// Whose turn it is, in each thing that one shard's trims take in turn. Trims of one shard seldom overlap,
/// and if they do they only repeat or skip a turn.
#[derive(Default)]
pub(super) struct Turns {
    /// How many trims the shard has made.
    trims: Counter,
    /// The trims since the last that surveyed.
    unsurveyed: Counter,
    /// The index in the roster of the shard to visit.
    visit: Counter,
    /// One more than the entries which that shard had taken at the last look, or zero before the first.
    seen: RelaxedU64,
    /// The other drop queue to empty.
    queue: Counter,
}

#[derive(Default)]
struct Counter(RelaxedU64);

impl Counter {
    fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed) as usize
    }

    fn set(&self, count: usize) {
        self.0.store(count as u64, Ordering::Relaxed);
    }

    fn move_on(&self) {
        self.set(self.get().wrapping_add(1));
    }
}

impl<V: Value> Series<V> {
    /// Does a write's share of the upkeep, and says whether it left dead entries, so the next trim should be soon.
    pub(super) fn run_task(&self, shard: usize, task: Task) -> bool {
        self.upkeep(shard, task, self.pace.budget())
    }

    /// Does all the upkeep that a shard's reserved writes have left undone, and would leave.
    pub(super) fn catch_up(&self, shard: usize) {
        self.upkeep(shard, Task::Trim, usize::MAX);
        if nesting::depth(self.context()) > 0 {
            // A nested call trims nothing, so a sweeper must.
            self.locals.alarm().ring_if_before(Deadline::PAST);
        }
    }

    /// Seals, trims about `limit` entries if `task` says so, and frees. Says whether it left dead entries.
    /// With no limit, which is `usize::MAX`, it seals every chunk that has ended and trims every shard.
    fn upkeep(&self, shard: usize, task: Task, limit: usize) -> bool {
        let (mut compactor, depth) = (Compactor::new(self, shard), nesting::depth(self.context()));
        let remains = nesting::enter(self.context(), || {
            while let Some((entries, _)) = compactor.seal(shard, SealScope::Ended) {
                // A merge runs the user's `Clone`.
                if depth < nesting::MAX_DEPTH {
                    compactor.merge(shard, entries);
                }
                if limit < usize::MAX {
                    break;
                }
            }
            let trims = task == Task::Trim && depth == 0;
            let remains = trims && self.trim_in_turn(&mut compactor, shard, limit);
            let has_released = task == Task::Trim || compactor.released > 0;
            self.free(&mut compactor, shard, has_released, depth, limit);
            remains
        });
        if depth == 0 {
            let released = compactor.released.min(self.pace.budget());
            give_way(compactor.local, released);
        }
        remains
    }

    /// Trims about `limit` entries from shard `own` and one other, and says whether it knows of more that are dead.
    fn trim_in_turn(&self, compactor: &mut Compactor<'_, V>, own: usize, limit: usize) -> bool {
        let turns = &self.shards.get(own).turns;
        let stride = (self.shards.listed_len() / SHARDS_PER_SURVEY).max(1);
        // Adding `own` staggers shards that write at one rate. The stride may have changed since the last survey.
        let (turn, is_unlimited) = (turns.trims.get() + own, limit == usize::MAX);
        let surveys =
            turn.is_multiple_of(stride) || turns.unsurveyed.get() >= stride || is_unlimited;
        // With a long period, a run more or less in each tree does not matter.
        let is_exact =
            !self.pace.is_long() || turn.is_multiple_of(EXACT_EVERY * stride) || is_unlimited;
        let grain = if is_exact { Grain::Entry } else { Grain::Run };
        turns.trims.move_on();
        match surveys {
            true => turns.unsurveyed.set(0),
            false => turns.unsurveyed.move_on(),
        }
        if !self.context().is_inline() {
            // An overflow has no deadline that would wake a sweeper.
            if surveys && self.survey_exactly(SAMPLED_DEPTH).0.dead > 0 {
                self.locals.alarm().ring_if_before(Deadline::PAST);
            }
            return false;
        }
        let (cut, causes) = match grain {
            _ if !surveys => self.known_cut(own),
            Grain::Run => self.survey_by_runs(limit),
            Grain::Entry => {
                let (moment, causes) = self.survey_exactly(SAMPLED_DEPTH);
                (moment.cut(), causes)
            }
        };
        if surveys && stride > 1 {
            self.publish(compactor, cut);
        }
        let mut trim = self.begin_trim((cut, causes), limit, SAMPLED_DEPTH);
        let mut remains = self.trim_shard(compactor, &mut trim, own, grain);
        // A user who chose the period, or reserved, expects every shard to be trimmed then.
        if surveys && (self.pace.is_fixed() || is_unlimited) {
            let others = self.shards.listed(&reclaim::pin()).to_vec();
            for &other in others.iter().filter(|&&other| other != own) {
                remains |= self.trim_shard(compactor, &mut trim, other, Grain::Entry);
            }
        }
        let (other, other_remains) = self.visit(compactor, &mut trim, own);
        self.report(compactor, trim);
        compactor.unlist_empty(other);
        remains || other_remains
    }

    /// Looks at the shard whose turn it is, and trims it unless its own writer will. Returns the shard
    /// if it is quiet and has been dealt with, and whether it has more that is dead.
    fn visit(
        &self,
        compactor: &mut Compactor<'_, V>,
        trim: &mut Trim<V>,
        own: usize,
    ) -> (Option<usize>, bool) {
        let turns = &self.shards.get(own).turns;
        let other = {
            let guard = reclaim::pin();
            let listed = self.shards.listed(&guard);
            let at_turn = || {
                listed
                    .get(turns.visit.get().checked_rem(listed.len())?)
                    .copied()
            };
            if at_turn() == Some(own) {
                turns.visit.move_on();
            }
            at_turn().filter(|&other| other != own)
        };
        let Some(other) = other else {
            return (None, false);
        };
        let counts = self.count_shard(trim, other, Grain::Run);
        let seen = turns.seen.load(Ordering::Relaxed);
        let is_quiet = seen == counts.accepted + 1;
        let is_behind =
            counts.below >= self.pace.budget() || counts.unsealed_chunks >= SAMPLED_DEPTH;
        let remains =
            (is_quiet || is_behind) && self.trim_shard(compactor, trim, other, Grain::Entry);
        // It takes two looks to tell that a shard is quiet.
        let stays = remains || seen == 0;
        if !stays {
            turns.visit.move_on();
        }
        (turns.seen).store(
            if stays { counts.accepted + 1 } else { 0 },
            Ordering::Relaxed,
        );
        ((is_quiet && !remains).then_some(other), remains)
    }

    /// Frees a little more than `compactor` has retired, and drops up to about `limit` values. Freeing a manifest
    /// drops no value, so only the drop queues depend on the `Delivery`. A grace period costs a write to the
    /// shared collector, so one starts only if the upkeep `has_released` entries, or was a trim.
    fn free(
        &self,
        compactor: &mut Compactor<'_, V>,
        shard: usize,
        has_released: bool,
        depth: usize,
        limit: usize,
    ) {
        let (local, items) = (&mut compactor.local, 2 * compactor.retired + SPARE_ITEMS);
        if has_released && depth == 0 {
            free_in_turn(&self.locals, local, items, self.context());
        } else {
            if has_released {
                local.retired().seal();
            }
            local.retired().free(items, self.context());
        }
        if mem::needs_drop::<V>() && !(self.context().is_inline() && depth == 0) {
            return;
        }
        let mut limit = limit.saturating_add(compactor.released);
        let turn = &self.shards.get(shard).turns.queue;
        let other = turn.get() % self.shards.drop_queues();
        if !self.empty_queue(shard, local, &mut limit)
            && has_released
            && !self.empty_queue(other, local, &mut limit)
        {
            turn.move_on();
        }
    }
}
