//! The upkeep that writes pay for. What one write does follows neither the size of the window nor the
//! number of its shards, except that a [`survey`](super::survey) reads each.
//!
//! A write that begins a chunk seals the one before. Once a period it also trims: its own shard, and one
//! other whose turn it is, if that has gone quiet or fallen behind. With `s` shards, one trim in `s / 2`
//! surveys, so a trim reads two shards on average.

use std::mem;

use super::compactor::{Compactor, SealScope};
use super::schedule::{Step, Task};
use super::survey::{SAMPLED_DEPTH, Survey};
use super::tree::Grain;
use super::trim::Trim;
use super::{Series, Value};
use crate::base::sync::{Ordering, sized};
use crate::base::time::{Deadline, Timestamp};
use crate::local::{Owner, nesting};
use crate::reclaim;

/// There is one survey for each this many shards that trim.
const SHARDS_PER_SURVEY: usize = sized(2, 1);

/// One survey in this many is exact, even where whole runs would do.
const EXACT_EVERY: usize = 16;

/// A trim whose slot is over its budget of garbage gives way once for this many entries that it let go.
const ENTRIES_PER_YIELD: usize = 32;

/// One shard's survey and trim.
#[derive(Clone, Copy)]
struct Round {
    own: usize,
    /// About the most entries to trim.
    limit: usize,
    grain: Grain,
    surveys: bool,
    /// Whether some rounds do not survey, and rely on the published cut.
    is_shared: bool,
}

impl<V: Value> Series<V> {
    /// Does a write's share of the upkeep, and says whether it left dead entries, so the next trim should be soon.
    pub(super) fn run_task(&self, shard: usize, task: &Task) -> bool {
        let mut compactor = Compactor::new(self, shard);
        let (depth, limit) = (
            nesting::depth(self.context()),
            self.pace.budget(task.written),
        );
        let mut remains = false;
        nesting::enter(self.context(), || {
            if task.began || task.has(Step::Seal) {
                self.seal_ended(&mut compactor, shard, depth);
            }
            let round = || self.round(shard, self.pace.grain(task.written), limit);
            let mut survey = None;
            if task.has(Step::Survey) && depth == 0 {
                survey = self.survey_in_turn(&mut compactor, round(), task.has(Step::Trim));
            }
            if task.has(Step::Trim) && depth == 0 {
                remains = self.sampled_trim(&mut compactor, round(), survey);
            }
            if task.has(Step::Free) || task.steps.is_none() {
                let seals = task.has(Step::Free) || compactor.released > 0;
                self.free(&mut compactor, shard, seals, depth, limit);
            }
        });
        if depth == 0 {
            Self::give_way(compactor, limit);
        }
        remains
    }

    /// Does all the upkeep that a shard's reserved writes have left undone, and would leave.
    pub(super) fn catch_up(&self, shard: usize, written: u64) {
        let (mut compactor, depth) = (Compactor::new(self, shard), nesting::depth(self.context()));
        nesting::enter(self.context(), || {
            while self.seal_ended(&mut compactor, shard, depth) {}
            if depth == 0 {
                let round = Round {
                    surveys: true,
                    ..self.round(shard, Grain::Entry, usize::MAX)
                };
                let survey = self.survey_in_turn(&mut compactor, round, true);
                self.sampled_trim(&mut compactor, round, survey);
            } else {
                self.locals.alarm().ring_if_before(Deadline::PAST);
            }
            self.free(&mut compactor, shard, true, depth, usize::MAX);
        });
        if depth == 0 {
            Self::give_way(compactor, self.pace.budget(written));
        }
    }

    fn give_way(compactor: Compactor<'_, V>, limit: usize) {
        let times = 1 + compactor.released.min(limit) / ENTRIES_PER_YIELD;
        compactor.local.give_way(times);
    }

    /// Seals a few of a shard's chunks, and says whether it had any that had ended.
    fn seal_ended(&self, compactor: &mut Compactor<'_, V>, shard: usize, depth: usize) -> bool {
        let sealed = compactor.seal(shard, SealScope::Ended);
        // A merge runs the user's `Clone`.
        if let Some((entries, _)) = sealed.filter(|_| depth < nesting::MAX_DEPTH) {
            compactor.merge(shard, entries);
        }
        sealed.is_some()
    }

    fn round(&self, own: usize, grain: Grain, limit: usize) -> Round {
        // Shards that write at one rate take their turns at different times.
        let counters = &self.shards.get(own).counters;
        let turn = counters.trims.get() + own;
        let stride = (self.shards.listed_len() / SHARDS_PER_SURVEY).max(1);
        let is_exact = turn.is_multiple_of(EXACT_EVERY * stride);
        Round {
            own,
            limit,
            grain: if is_exact { Grain::Entry } else { grain },
            // The stride may have changed since the last survey.
            surveys: turn.is_multiple_of(stride) || counters.unsurveyed.get() >= stride,
            is_shared: stride > 1,
        }
    }

    /// Surveys if it is this round's turn. It publishes the cut unless only the caller `trims` by it.
    fn survey_in_turn(
        &self,
        compactor: &mut Compactor<'_, V>,
        round: Round,
        trims: bool,
    ) -> Option<Survey> {
        if !round.surveys {
            return None;
        } else if !self.context().is_inline() {
            // An overflow has no deadline that would wake a sweeper.
            if self.survey(Grain::Entry, round.limit).has_dead {
                self.locals.alarm().ring_if_before(Deadline::PAST);
            }
            return None;
        }
        let survey = self.survey(round.grain, round.limit);
        if round.is_shared || !trims {
            self.publish(compactor, survey.cut);
        }
        Some(survey)
    }

    /// Ends a round by trimming, and says whether it knows of more entries that are dead.
    fn sampled_trim(
        &self,
        compactor: &mut Compactor<'_, V>,
        round: Round,
        survey: Option<Survey>,
    ) -> bool {
        let Round {
            own, limit, grain, ..
        } = round;
        let counters = &self.shards.get(own).counters;
        counters.trims.move_on();
        match round.surveys {
            true => counters.unsurveyed.start_again(),
            false => counters.unsurveyed.move_on(),
        }
        compactor.local.note_writes(1);
        self.locals
            .visit(&mut compactor.local, Timestamp::MIN, 0, |quiet| {
                quiet.retired().seal();
                quiet.retired().free(64, self.context());
                quiet.retired().has_reclaimable()
            });
        if !self.context().is_inline() {
            return false;
        }
        let unsealed = if grain == Grain::Entry { limit } else { 0 };
        let cut = survey.map_or_else(
            || self.known_cut(own, unsealed),
            |survey| (survey.cut, survey.causes),
        );
        let mut trim = self.begin_trim(cut, limit, SAMPLED_DEPTH);
        let mut remains = self.trim_shard(compactor, &mut trim, own, grain);
        // A user who chose the period, or reserved, expects every shard to be trimmed then.
        if round.surveys && (self.pace.is_fixed() || limit == usize::MAX) {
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
        let counters = &self.shards.get(own).counters;
        let other = {
            let guard = reclaim::pin();
            let listed = self.shards.listed(&guard);
            let at_turn = || {
                listed
                    .get(counters.visit.get().checked_rem(listed.len())?)
                    .copied()
            };
            if at_turn() == Some(own) {
                counters.visit.move_on();
            }
            at_turn().filter(|&other| other != own)
        };
        let Some(other) = other else {
            return (None, false);
        };
        let counts = self.count_shard(trim, other, Grain::Run);
        let seen = counters.seen.load(Ordering::Relaxed);
        let is_quiet = seen == counts.accepted + 1;
        let is_behind = counts.below >= self.pace.budget(counts.accepted)
            || counts.unsealed_chunks >= SAMPLED_DEPTH;
        let remains =
            (is_quiet || is_behind) && self.trim_shard(compactor, trim, other, Grain::Entry);
        let stays = remains || seen == 0;
        if !stays {
            counters.visit.move_on();
        }
        (counters.seen).store(
            if stays { counts.accepted + 1 } else { 0 },
            Ordering::Relaxed,
        );
        ((is_quiet && !remains).then_some(other), remains)
    }

    /// Frees a little more than `compactor` has retired. Freeing a manifest drops no value, so only
    /// the drop queues depend on the `Delivery`. `seals` seals the retire list's open batch, which
    /// writes to the shared collector.
    fn free(
        &self,
        compactor: &mut Compactor<'_, V>,
        shard: usize,
        seals: bool,
        depth: usize,
        limit: usize,
    ) {
        let retired = compactor.local.retired();
        if seals {
            retired.seal();
        }
        retired.free(2 * compactor.retired + 16, self.context());
        if mem::needs_drop::<V>() && !(self.context().is_inline() && depth == 0) {
            return;
        }
        let (local, mut limit) = (
            &mut compactor.local,
            limit.saturating_add(compactor.released),
        );
        let turn = &self.shards.get(shard).counters.queue;
        let other = turn.get() % self.shards.drop_queues();
        if !self.empty_queue(shard, local, &mut limit)
            && seals
            && !self.empty_queue(other, local, &mut limit)
        {
            turn.move_on();
        }
    }
}
