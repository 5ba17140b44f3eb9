//! Taking dead entries out of shards and reporting them, and the sweep that does so for all.

use std::convert::Infallible;

use super::Series;
use super::bounds::Causes;
use super::compactor::{Batch, Compactor, SealScope};
use super::survey::SAMPLED_DEPTH;
use crate::base::report::{Cause, Context};
use crate::per_cpu::{Local, MAX_DEAD_PER_TRIMMED, Owner, SweepLimit, nesting};
use crate::reclaim;
use crate::series::Value;
use crate::series::chunk::drop_queued;
use crate::series::key::Key;
use crate::series::tree::Grain;

/// One trim, of one shard or several.
pub(super) struct Trim<V> {
    /// All below it is dead.
    cut: Key,
    causes: Causes,
    /// How many more entries it may take.
    left: usize,
    /// How many unsealed chunks of a shard it looks at. It seals a shard that has as many.
    depth: usize,
    batch: Batch<V>,
}

/// One shard's entries, counted against a trim's cut.
#[derive(Clone, Copy, Default)]
pub(super) struct ShardCounts {
    /// Its entries below the cut, and how many of those are not sealed. By [`Grain::Run`], only sealed ones count.
    pub(super) below: usize,
    unsealed_below: usize,
    /// How many chunks hold its unsealed entries.
    pub(super) unsealed_chunks: usize,
    /// How many entries it has ever taken.
    pub(super) accepted: u64,
}

/// A series needs no timers, since its entries are in the order of their deadlines, and no parcels, since
/// each trim reports what it takes.
impl<V: Value> Owner for Series<V> {
    type Timer = Infallible;
    type Parcel = Infallible;
    type Scratch = ();

    fn context(&self) -> &Context {
        &self.reporter.context
    }

    fn drop_queued(&self, local: &mut Local<'_, Self>, mut limit: usize) -> bool {
        (0..self.shards.drop_queues()).any(|queue| self.empty_queue(queue, local, &mut limit))
    }
}

impl<V: Value> Series<V> {
    /// Drops about `limit` values from a shard's drop queue, and says whether it stopped at that.
    pub(super) fn empty_queue(
        &self,
        shard: usize,
        local: &mut Local<'_, Self>,
        limit: &mut usize,
    ) -> bool {
        let queue = &self.shards.get(shard).drop_queue;
        drop_queued(queue, &mut local.retired().spares, self.context(), limit)
    }

    /// Reports dead entries, up to `limit`, and says whether work remains.
    pub(super) fn sweep(&self, limit: SweepLimit) -> bool {
        // A listener's sweep would only get ahead of the trim that called it.
        if nesting::depth(self.context()) > 0 {
            return false;
        }
        nesting::enter(self.context(), || {
            let mut compactor = Compactor::new(self, 0);
            let unreported = self.trim_in_steps(&mut compactor, limit);
            if limit == SweepLimit::NONE && self.reporter.is_watched(Cause::Overflow) {
                // A listener's own writes and trims may have pushed more out. One that always does
                // must not keep the sweep going.
                const MORE_PASSES: usize = 3;
                (0..MORE_PASSES).for_each(|_| _ = self.trim_all(&mut compactor, usize::MAX));
            }
            if !unreported {
                let listed = self.shards.listed(&reclaim::pin()).to_vec();
                compactor.unlist_empty(listed);
            }
            let mut local = compactor.local;
            local.retired().flush(usize::MAX, self.context());
            self.locals.flush(self);
            // Each merge leaves a copy of a late entry to drop, and an entry is merged a logarithmic
            // number of times. At one drop for each report, a busy sweeper would fall ever further behind.
            const DROPS_PER_ENTRY: usize = 16;
            let drops = limit.entries.saturating_mul(DROPS_PER_ENTRY);
            let is_queued = self.drop_queued(&mut local, drops);
            local.retired().shrink_if_empty();
            is_queued || unreported
        })
    }

    /// Trims until the sweep's limit is reached, and says whether dead entries remain. A trim reports all that it
    /// takes, so if listeners could use up the time, the first is small.
    fn trim_in_steps(&self, compactor: &mut Compactor<'_, V>, mut left: SweepLimit) -> bool {
        /// The first step, and the factor by which steps grow. A sweep can overrun its time by as much.
        const GROWTH: usize = 4;
        let mut step = match left.until.is_some() && self.is_watched() {
            true => GROWTH.min(left.entries),
            false => left.entries,
        };
        while self.trim_all(compactor, step) {
            left.spend(step);
            step = step.saturating_mul(GROWTH).min(left.entries);
            if step == 0 {
                return true;
            }
        }
        false
    }

    /// Trims the oldest `limit` dead entries, whichever shards have them. Says whether it left any.
    fn trim_all(&self, compactor: &mut Compactor<'_, V>, limit: usize) -> bool {
        let (moment, causes) = self.survey_exactly(usize::MAX);
        let shards: Vec<_> = moment.read_set.shards().collect();
        if moment.dead == 0 {
            return false;
        }
        let first_left = (moment.dead > limit).then(|| moment.read_set.key_at(limit));
        let cut = first_left.flatten().unwrap_or_else(|| moment.cut());
        let mut trim = self.begin_trim((cut, causes), limit, usize::MAX);
        drop(moment);
        let trim_shard = |shard| self.trim_shard(compactor, &mut trim, shard, Grain::Entry);
        let unfinished = shards
            .into_iter()
            .map(trim_shard)
            .filter(|&remains| remains)
            .count();
        self.report(compactor, trim);
        unfinished > 0 || first_left.is_some()
    }

    /// Whether a listener or the audit trail hears of the entries that leave.
    pub(super) fn is_watched(&self) -> bool {
        let causes = [Cause::Expired, Cause::Overflow, Cause::Removed];
        causes
            .into_iter()
            .any(|cause| self.reporter.is_watched(cause))
    }

    pub(super) fn begin_trim(
        &self,
        (cut, causes): (Key, Causes),
        limit: usize,
        depth: usize,
    ) -> Trim<V> {
        Trim {
            cut,
            causes,
            left: limit,
            depth,
            batch: Batch::new(self.is_watched()),
        }
    }

    pub(super) fn count_shard(&self, trim: &Trim<V>, shard: usize, grain: Grain) -> ShardCounts {
        let (guard, cut) = (reclaim::pin(), trim.cut.on(shard));
        let current = self.shards.get(shard).chain.load(&guard);
        let mut counts = ShardCounts {
            below: current.trees().map(|tree| tree.rank_by(grain, cut)).sum(),
            accepted: current.sealed(),
            ..ShardCounts::default()
        };
        for (piece, _) in current.unsealed().take(trim.depth) {
            counts.unsealed_below += if grain == Grain::Entry {
                piece.rank(cut)
            } else {
                0
            };
            counts.unsealed_chunks += usize::from(piece.len() > 0);
            counts.accepted += piece.len() as u64;
        }
        counts.below += counts.unsealed_below;
        counts
    }

    /// Takes a shard's dead entries into `trim`, and says whether it stopped short of them all.
    pub(super) fn trim_shard(
        &self,
        compactor: &mut Compactor<'_, V>,
        trim: &mut Trim<V>,
        shard: usize,
        grain: Grain,
    ) -> bool {
        let counts = self.count_shard(trim, shard, grain);
        if trim.depth == SAMPLED_DEPTH {
            trim.left = trim.left.max(counts.below / MAX_DEAD_PER_TRIMMED);
        }
        let must_seal = counts.unsealed_below > 0 || counts.unsealed_chunks >= trim.depth;
        let is_unsealed = must_seal
            && (trim.left == 0 || Self::seal_counted(compactor, shard, counts, trim.left));
        let mut taken = 0;
        if trim.left > 0 && (counts.below > 0 || must_seal) {
            taken = compactor.take(shard, (trim.cut, grain), trim.left, &mut trim.batch);
            trim.left -= taken;
        }
        is_unsealed || (trim.left == 0 && taken < counts.below)
    }

    /// Ends a trim: reports its entries one by one if they are watched, and otherwise only counts them.
    pub(super) fn report(
        &self,
        compactor: &mut Compactor<'_, V>,
        Trim { batch, causes, .. }: Trim<V>,
    ) {
        if batch.is_watched() {
            compactor.report(batch, |key| causes.removal(key));
        } else if batch.len() > 0 {
            Self::count_gone(&mut compactor.local, &batch, &causes);
        }
    }

    /// Seals the entries that a shard had when `counts` was taken. Says whether it stopped at `limit`.
    fn seal_counted(
        compactor: &mut Compactor<'_, V>,
        shard: usize,
        counts: ShardCounts,
        limit: usize,
    ) -> bool {
        let mut sealed = 0;
        while let Some((entries, total)) = compactor.seal(shard, SealScope::All) {
            compactor.merge(shard, entries);
            sealed += entries;
            if total >= counts.accepted || sealed >= limit {
                return total < counts.accepted;
            }
        }
        false
    }

    /// Counts a batch by cause, without visiting its entries.
    fn count_gone(local: &mut Local<'_, Self>, batch: &Batch<V>, causes: &Causes) {
        let (mut start, mut counted) = (Key::MIN, 0);
        for edge in causes.edges().into_iter().map(Some).chain([None]) {
            let below = edge.map_or(batch.len(), |edge| batch.rank(edge));
            if below > counted {
                local.count_gone(causes.removal(start).cause, below - counted);
            }
            (start, counted) = (edge.unwrap_or(start), below);
        }
    }
}
