//! Upkeep: sealing, merging and trimming, by any thread on any shard.

use std::sync::Arc as StdArc;

use super::Series;
use super::chain::Current;
use super::manifest::{Leaving, Manifest};
use super::merge::MergeStep;
use super::walk::Walk;
use crate::base::report::Removal;
use crate::base::sync::Arc;
use crate::base::time::Timestamp;
use crate::per_cpu::Local;
use crate::reclaim::{self, Weight};
use crate::series::Value;
use crate::series::chunk::FULL_CHUNK;
use crate::series::key::Key;
use crate::series::tree::{Grain, RunTree};

/// The most chunks that one swap seals, which bounds a write's sorting. Only reserved writes leave more than one.
const CHUNKS_PER_SEAL: usize = 4;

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
    series: &'a Series<V>,
    pub(super) local: Local<'a, Series<V>>,
    /// The manifests and links that it has retired.
    pub(super) retired: usize,
    /// The entries that it has taken out or copied, whose chunks will need freeing.
    pub(super) released: usize,
}

/// A shard's next manifest.
struct Revision<V> {
    manifest: Manifest<V>,
    /// How many chunks its cursor has moved on by.
    passed: usize,
    /// How many entries the old manifest is the last to hold.
    released: usize,
}

impl<V> Revision<V> {
    fn of(current: &Current<'_, V>) -> Self {
        Self {
            manifest: Manifest::clone(current),
            passed: 0,
            released: 0,
        }
    }
}

/// Entries that one trim has taken out, for it alone to report.
pub(super) struct Batch<V> {
    /// With their shards. None is empty.
    parts: Vec<(usize, Arc<Leaving<V>>)>,
    /// Whether reporting runs the user's code. The parts then stay in `Manifest::leaving` until they are
    /// reported, so that other threads can see how far that has got.
    is_watched: bool,
}

impl<V> Batch<V> {
    pub(super) fn new(is_watched: bool) -> Self {
        Self {
            parts: Vec::new(),
            is_watched,
        }
    }

    pub(super) fn is_watched(&self) -> bool {
        self.is_watched
    }

    pub(super) fn len(&self) -> usize {
        self.parts.iter().map(|(_, part)| part.tree.len()).sum()
    }

    /// How many entries are below `cut`.
    pub(super) fn rank(&self, cut: Key) -> usize {
        if cut == Key::MIN {
            return 0;
        }
        self.parts
            .iter()
            .map(|(shard, part)| part.tree.rank(cut.on(*shard)))
            .sum()
    }
}

impl<'a, V: Value> Compactor<'a, V> {
    /// Threads that start from different shards keep out of each other's way.
    pub(super) fn new(series: &'a Series<V>, shard: usize) -> Self {
        Self {
            series,
            local: series.locals.claim_for(shard),
            retired: 0,
            released: 0,
        }
    }

    /// Swaps in `change` of a shard's manifest, unless it declines. It runs pinned, and again if
    /// another thread gets in first.
    fn update<R>(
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
                self.retired += 1 + new.passed;
                self.released += new.released;
                return Some(outcome);
            }
        }
    }

    /// Seals a few chunks. Returns how many entries that was, and how many the shard has ever
    /// sealed, or `None` if there was nothing to seal.
    pub(super) fn seal(&mut self, shard: usize, scope: SealScope) -> Option<(usize, u64)> {
        self.update(shard, |seen| {
            let mut new = None;
            for (piece, has_ended) in seen.unsealed().take(CHUNKS_PER_SEAL) {
                if has_ended || (scope == SealScope::All && piece.len() > 0) {
                    let new = new.get_or_insert_with(|| Revision::of(seen));
                    new.manifest.seal(&piece, has_ended);
                    new.passed += usize::from(has_ended);
                }
            }
            let sealed = new.as_ref()?.manifest.sealed();
            Some((new?, ((sealed - seen.sealed()) as usize, sealed)))
        })
    }

    /// Does the share of a shard's merges that `sealed` newly sealed entries pay for.
    pub(super) fn merge(&mut self, shard: usize, sealed: usize) {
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

    /// Moves a shard's oldest sealed entries below `cut`, up to `limit`, into `batch`, and returns
    /// how many.
    pub(super) fn take(
        &mut self,
        shard: usize,
        (cut, grain): (Key, Grain),
        limit: usize,
        batch: &mut Batch<V>,
    ) -> usize {
        let taken = self.update(shard, |seen| {
            let mut new = Revision::of(seen);
            let trees = new.manifest.take_below(cut.on(shard), grain, limit);
            let count = trees.iter().map(RunTree::len).sum();
            let leaving = |tree| Arc::new(Leaving::new(tree));
            let parts: Vec<_> = trees.into_iter().map(leaving).collect();
            if batch.is_watched {
                new.manifest.leaving.extend(parts.iter().cloned());
            }
            new.released = count;
            (count > 0).then_some((new, (parts, count)))
        });
        let (parts, count) = taken.unwrap_or_default();
        batch
            .parts
            .extend(parts.into_iter().map(|part| (shard, part)));
        count
    }

    /// Counts and reports each entry of `batch`, oldest first. The thread is not pinned meanwhile.
    pub(super) fn report(&mut self, mut batch: Batch<V>, removal: impl Fn(Key) -> Removal) {
        batch.parts.sort_by_key(|&(shard, _)| shard);
        let inputs = batch.parts.iter().map(|(shard, part)| (*shard, &part.tree));
        for found in Walk::<V, false>::new(&inputs.collect::<Vec<_>>(), 0) {
            let removal = removal(found.key);
            self.local.count_gone(removal.cause, 1);
            self.series.reporter.report(&(), found.value, removal);
            batch.parts[found.input].1.note_one_reported();
        }
        for parts in batch.parts.chunk_by(|a, b| a.0 == b.0) {
            self.update(parts[0].0, |seen| {
                let mut new = Revision::of(seen);
                let is_ours = |listed: &_| parts.iter().any(|(_, part)| Arc::ptr_eq(part, listed));
                new.manifest.leaving.retain(|listed| !is_ours(listed));
                Some((new, ()))
            });
        }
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
                && let Some(mut tail) = all.try_claim(shard)
                // It may have been written, or unlisted, before the claim.
                && *tail.is_listed()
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
