//! The upkeep that a window's writes pay for. What one write does follows neither the size of the window nor
//! the number of its shards, except that a [`survey`](super::survey) reads each, and so does a backlog of drops.
//!
//! A write that begins a chunk seals the one before. Once a period it also trims: its own shard, and one
//! other whose turn it is, if that one's own writes do not keep it trimmed. With `s` shards, one trim in
//! `s / 2` surveys, so a trim reads two shards on average. The [`pacer`] sets the budget of a trim, and how
//! soon the next follows one that leaves a backlog.
//!
//! A nested write may not trim, so it hands its trim on to the shard's next write, and adds one to the debt. Each
//! entry that leaves pays one. While a trim's worth is owed, a backlog is trimmed by every write, so that no listener
//! adds entries faster than they leave.

use std::convert::Infallible;

use super::compactor::{CHUNKS_PER_STEP, Compactor, SealScope};
use super::engine::Series;
use super::pace::TRIMS_PER_TURNOVER;
use super::trim::{Caller, Trim};
use crate::base::report::{Context, Removal, panics};
use crate::base::sync::{Ordering, sized};
use crate::base::time::Deadline;
use crate::per_cpu::pacer::{self, Round};
use crate::per_cpu::{Departure, Local, Owner, nesting};
use crate::reclaim::{self, RetireList};
use crate::series::Value;
use crate::series::chunk::drop_queued;
use crate::series::garbage::free_share;
use crate::series::tree::Grain;

/// There is one survey for each this many shards that trim. Fewer would let the published cut fall behind, and
/// more would fail `the_cost_of_a_write_does_not_follow_the_number_of_shards`.
const SHARDS_PER_SURVEY: usize = sized(2, 1);

/// The upkeep that a write owes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Task {
    /// It began a chunk, so it seals the one before.
    Seal,
    /// It ends a period, so it seals and trims.
    Trim,
}

/// Whose turn it is to be helped by the writes that use one slot of `Series::locals`.
#[derive(Default)]
pub(crate) struct Turns {
    shards: Round,
    drop_queues: Round,
}

/// An entry that had left another window, and whose notice a merge has taken over.
#[cfg_attr(not(feature = "serde"), allow(dead_code))]
pub(crate) struct Departed<V> {
    pub(super) value: V,
    pub(super) removal: Removal,
}

impl<V> Departure for Departed<V> {
    fn abandon(self, _: &mut RetireList) {
        panics::contain(|| drop(self));
    }
}

/// A series needs no timers, since its entries are in the order of their deadlines. Only a merge leaves parcels,
/// since each trim reports what it takes.
impl<V: Value> Owner for Series<V> {
    type Timer = Infallible;
    type Parcel = Departed<V>;
    type Scratch = Turns;

    fn context(&self) -> &Context {
        &self.reporter.context
    }

    fn deliver(&self, parcel: Departed<V>, local: &mut Local<'_, Self>) -> Option<Departed<V>> {
        local.count_gone(parcel.removal.cause, 1);
        self.reporter.report(&(), &parcel.value, parcel.removal);
        self.context().contain(|| drop(parcel));
        None
    }

    fn drop_queued(&self, local: &mut Local<'_, Self>, mut limit: usize) -> bool {
        (0..self.shards.drop_queues()).any(|queue| self.empty_queue(queue, local, &mut limit))
    }
}

impl<V: Value> Series<V> {
    /// Does a write's share of the upkeep. If work remains, it returns the writes until the next.
    pub(super) fn run_task(&self, shard: usize, task: Task) -> Option<usize> {
        let (mut compactor, period) = (Compactor::new(self, shard), self.pace.period());
        let trims = task == Task::Trim && nesting::depth(self.context()) == 0;
        let hands_on = task == Task::Trim && !trims && self.context().is_inline();
        if hands_on {
            compactor.local.owe(1);
            compactor.local.share_debt();
        }
        let usual = pacer::batch_budget(period);
        let budget = pacer::with_extra_for(self.locals.shared_debt(), usual);
        let has_dead = nesting::enter(self.context(), || {
            compactor.seal(shard, SealScope::Ended);
            trims && self.trim_in_turn(&mut compactor, shard, budget)
        });
        let has_garbage = self.free(compactor, shard, period, task);
        if hands_on || (has_dead && self.locals.shared_debt() >= usual) {
            return Some(0);
        }
        (has_garbage || has_dead).then(|| pacer::pause_when_behind(usual))
    }

    /// Does all the upkeep that a shard's reserved writes have left undone, and would leave.
    pub(super) fn catch_up(&self, shard: usize) {
        let mut compactor = Compactor::new(self, shard);
        let trims = self.context().is_inline() && nesting::depth(self.context()) == 0;
        nesting::enter(self.context(), || {
            while compactor.seal(shard, SealScope::Ended).is_some() {}
            if trims {
                self.trim_all(&mut compactor, usize::MAX);
                compactor.unlist_empty(self.shards.listed_now());
            }
        });
        self.free(compactor, shard, usize::MAX, Task::Trim);
    }

    /// Trims about `budget` entries from shard `own` and one other, and says whether it knows of more that are dead.
    fn trim_in_turn(&self, compactor: &mut Compactor<'_, V>, own: usize, budget: usize) -> bool {
        let stride = (self.shards.listed(&reclaim::pin()).len() / SHARDS_PER_SURVEY).max(1);
        // Adding `own` staggers the surveys of shards that write at one rate.
        let shard = self.shards.get(own);
        let turn = shard.trims.fetch_add(1, Ordering::Relaxed) as usize + own;
        let surveys = turn.is_multiple_of(stride);
        if !self.context().is_inline() {
            // An overflow has no deadline that would wake a sweeper.
            if surveys && self.survey_exactly(CHUNKS_PER_STEP).0.dead > 0 {
                self.locals.alarm().ring_if_before(Deadline::PAST);
            }
            return false;
        }
        // With a long period, a run more or less in each tree does not matter. A survey is exact now and then all the
        // same, or one entry that is stamped far ahead would hold back the notices of all the others in its run.
        let is_exact = !self.pace.is_long() || turn.is_multiple_of(TRIMS_PER_TURNOVER * stride);
        let grain = if is_exact { Grain::Entry } else { Grain::Run };
        let cut = match grain {
            _ if !surveys => self.known_cut(own),
            Grain::Run => self.survey_by_runs(budget),
            Grain::Entry => self.survey_exactly(CHUNKS_PER_STEP).1,
        };
        if surveys && stride > 1 {
            self.publish_cut(cut.below, compactor.local.retired());
        }
        let mut trim = Trim::new(compactor, cut, budget, Caller::Write);
        let mut remains = trim.take_from(own, grain);
        if !remains {
            shard.full_trims.fetch_add(1, Ordering::Relaxed);
        }
        // A user who chose the period expects every shard to be trimmed then.
        if surveys && self.pace.trim_every.is_some() {
            for other in self.shards.listed_now().filter(|&other| other != own) {
                remains |= trim.take_from(other, Grain::Entry);
            }
        }
        let other = self.shard_to_help(&mut trim.compactor.local.scratch().shards, own);
        let stays = other.is_some_and(|other| trim.take_from(other, Grain::Entry));
        trim.report();
        if !stays {
            compactor.local.scratch().shards.move_on();
            compactor.unlist_empty(other);
        }
        remains || stays
    }

    /// The shard whose turn it is, if its own writes have not trimmed it in full since the last look. Those may be
    /// too few, or be reserved or nested, and so never trim.
    fn shard_to_help(&self, round: &mut Round, own: usize) -> Option<usize> {
        let guard = reclaim::pin();
        let listed = self.shards.listed(&guard);
        let shard = *listed.get(round.turn(listed.len()))?;
        let trims = self.shards.get(shard).full_trims.load(Ordering::Relaxed);
        (shard != own && !round.has_changed(shard, trims as usize)).then_some(shard)
    }

    /// Ends the upkeep of this many `writes`, and says whether it left garbage that it could have freed.
    fn free(&self, compactor: Compactor<'_, V>, shard: usize, writes: usize, task: Task) -> bool {
        let ends_period = task == Task::Trim;
        let drop_values = |local: &mut Local<'_, Self>, mut limit| {
            let other = local.scratch().drop_queues.turn(self.shards.drop_queues());
            let remains = self.empty_queue(shard, local, &mut limit)
                || (ends_period && self.empty_queue(other, local, &mut limit));
            if ends_period && !remains {
                local.scratch().drop_queues.move_on();
            }
            remains
        };
        let queues = (0..self.shards.drop_queues()).map(|n| &*self.shards.get(n).drop_queue);
        free_share(
            self,
            &self.locals,
            compactor.local,
            writes,
            ends_period,
            queues,
            drop_values,
        )
    }

    /// Drops about `limit` values from a shard's drop queue, and says whether it stopped at that.
    fn empty_queue(&self, shard: usize, local: &mut Local<'_, Self>, limit: &mut usize) -> bool {
        let queue = &self.shards.get(shard).drop_queue;
        drop_queued(queue, &mut local.retired().spares, self.context(), limit)
    }
}
