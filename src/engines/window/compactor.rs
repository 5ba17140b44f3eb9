//! Replacing a shard's manifest to seal and merge, by any thread on any shard.

use std::sync::Arc as StdArc;

use super::chain::Current;
use super::engine::Series;
use super::manifest::Manifest;
use super::merge::MergeStep;
use crate::base::sync::Arc;
use crate::base::time::Timestamp;
use crate::per_cpu::{Local, nesting};
use crate::reclaim::{self, Weight};
use crate::series::Value;
use crate::series::sizes::FULL_CHUNK;

/// The most unsealed chunks of a shard that a write seals or looks at, which bounds its sorting. Only reserved
/// writes leave more than one that has ended.
pub(super) const CHUNKS_PER_STEP: usize = 4;

/// Each merge under way moves on by this many entries for each one sealed, so it ends well before
/// two more trees of its size have formed.
const MERGE_PACE: usize = 4;

/// Which of a shard's unsealed entries to seal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SealScope {
    /// Those in chunks that have ended.
    Ended,
    /// Those in the open chunk too. Its writer carries on undisturbed.
    All,
}

/// One call's upkeep. It holds a slot of `Series::locals`, and nothing that other threads need.
pub(super) struct Compactor<'a, V: Value> {
    pub(super) series: &'a Series<V>,
    pub(super) local: Local<'a, Series<V>>,
}

/// A shard's next manifest.
pub(super) struct Revision<V> {
    pub(super) manifest: Manifest<V>,
    /// How many chunks its cursor has moved on by.
    passed: usize,
    /// How many entries the old manifest is the last to hold.
    pub(super) released: usize,
}

impl<V: Value> Revision<V> {
    pub(super) fn of(current: &Current<'_, V>) -> Self {
        Self {
            manifest: Manifest::clone(current),
            passed: 0,
            released: 0,
        }
    }
}

impl<'a, V: Value> Compactor<'a, V> {
    /// Threads that start from different shards keep out of each other's way.
    pub(super) fn new(series: &'a Series<V>, shard: usize) -> Self {
        Self {
            series,
            local: series.locals.claim_for(shard),
        }
    }

    /// Swaps in `change` of a shard's manifest, unless it declines. It runs pinned, and again if
    /// another thread gets in first.
    pub(super) fn update<R>(
        &mut self,
        shard: usize,
        mut change: impl FnMut(&Current<'_, V>) -> Option<(Revision<V>, R)>,
    ) -> Option<R> {
        let (chain, guard) = (&self.series.shards.get(shard).chain, reclaim::pin());
        loop {
            let seen = chain.load(&guard);
            let (mut new, outcome) = change(&seen)?;
            new.manifest.tidy();
            let bytes = size_of::<Manifest<V>>() + new.released * size_of::<(Timestamp, V)>();
            let weight = Weight::holding::<V>(new.released, bytes);
            if seen.replace(new.manifest, new.passed, weight, self.local.retired()) {
                return Some(outcome);
            }
        }
    }

    /// Seals a few chunks, and moves the shard's merges on to match. Returns how many entries that was, and how many
    /// the shard has ever sealed, or `None` if there was nothing to seal.
    pub(super) fn seal(&mut self, shard: usize, scope: SealScope) -> Option<(usize, u64)> {
        let (entries, total) = self.update(shard, |seen| {
            let mut new = None;
            for (piece, has_ended) in seen.unsealed().take(CHUNKS_PER_STEP) {
                if has_ended || (scope == SealScope::All && piece.len() > 0) {
                    let new = new.get_or_insert_with(|| Revision::of(seen));
                    new.manifest.seal(&piece, has_ended);
                    new.passed += usize::from(has_ended);
                }
            }
            let sealed = new.as_ref()?.manifest.sealed();
            Some((new?, ((sealed - seen.sealed()) as usize, sealed)))
        })?;
        // A merge runs the user's `Clone`, which may write in turn.
        if nesting::depth(&self.series.reporter.context) <= nesting::MAX_DEPTH {
            self.merge(shard, entries);
        }
        Some((entries, total))
    }

    /// Does the share of a shard's merges that `sealed` newly sealed entries pay for.
    fn merge(&mut self, shard: usize, sealed: usize) {
        let home = self.series.shards.get(shard);
        let manifest = {
            let guard = reclaim::pin();
            let current = home.chain.load(&guard);
            if current.merges.is_empty() {
                return;
            }
            Arc::clone(&current)
        };
        let queue = StdArc::downgrade(&home.drop_queue);
        let budget = (MERGE_PACE * sealed).max(FULL_CHUNK);
        let mut steps = Vec::with_capacity(manifest.merges.len());
        for merge in &manifest.merges {
            let spares = &mut self.local.retired().spares;
            let work = || steps.push(MergeStep::work_out(merge, budget, &queue, spares));
            self.series.reporter.context.contain(work);
        }
        self.update(shard, |seen| {
            let mut new = Revision::of(seen);
            steps.iter().for_each(|step| step.apply(&mut new.manifest));
            new.released = steps.iter().map(MergeStep::len).sum();
            Some((new, ()))
        });
    }

    /// Unlists those of `shards`, which are in order, that are empty and not claimed, and lets go of their
    /// open chunks. A window keeps one shard listed, so that a quiet one does not change its roster at each write.
    pub(super) fn unlist_empty(&mut self, shards: impl IntoIterator<Item = usize>) {
        let all = &self.series.shards;
        let is_empty = |shard| {
            let guard = reclaim::pin();
            let current = all.get(shard).chain.load(&guard);
            current.is_empty() && current.unsealed().all(|(piece, _)| piece.len() == 0)
        };
        let kept = all.listed(&reclaim::pin()).first().copied();
        let mut tails = Vec::new();
        for shard in shards {
            if is_empty(shard)
                && let Some(mut tail) = all.pool.try_claim(shard)
                // It may have been written, or unlisted, before the claim.
                && tail.own.is_listed
                && is_empty(shard)
            {
                tail.end_chunk();
                self.seal(shard, SealScope::Ended);
                tails.extend((Some(shard) != kept).then_some(tail));
            }
        }
        all.unlist(tails);
    }
}
