//! Upkeep: sealing, merging, trimming and freeing, by any thread on any shard.

use std::mem;
use std::ptr::NonNull;
use std::sync::Arc as StdArc;

use super::chunk::{Chunk, MAX_CHUNK};
use super::key::Key;
use super::lane::{Grain, Lane};
use super::manifest::{Current, Leaving, Manifest};
use super::merge::Step;
use super::walk::Walk;
use super::{Pen, Shards, Value};
use crate::base::report::Context;
use crate::base::sync::Arc;
use crate::cores::support::{Bin, Claim, Retired};

/// The most chunks that one swap seals.
const CHUNKS_PER_SEAL: usize = 4;

/// Each merge under way moves on by this many entries for each one sealed, so it ends well before
/// two more lanes of its size have formed.
const MERGE_PACE: usize = 4;

/// Which of a shard's unsealed entries to seal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    /// Those in chunks that have ended.
    Ended,
    /// Those in the open chunk too. Its writer carries on undisturbed.
    All,
}

/// One thread's spell of upkeep. It holds a bin of its own, and nothing that others need.
pub(crate) struct Keeper<'a, V: Value, P> {
    shards: &'a Shards<V, P>,
    context: &'a Context,
    bin: Claim<'a, (), Bin>,
    retired: usize,
    /// Entries that merges have copied, whose originals will need dropping.
    copied: usize,
}

/// Entries that one trim has taken out, for it alone to report.
pub(crate) struct Batch<V> {
    /// With their shards. None is empty.
    parts: Vec<(usize, Arc<Leaving<V>>)>,
    /// Whether manifests list the parts until they are reported.
    listed: bool,
}

impl<V> Batch<V> {
    /// `slow` says that reporting will run the user's code, so others must see how far it has got.
    pub(crate) fn new(slow: bool) -> Self {
        Self {
            parts: Vec::new(),
            listed: slow,
        }
    }

    pub(crate) fn is_slow(&self) -> bool {
        self.listed
    }

    pub(crate) fn len(&self) -> usize {
        self.parts.iter().map(|(_, part)| part.lane.len()).sum()
    }

    /// How many entries are below `cut`.
    pub(crate) fn rank(&self, cut: Key) -> usize {
        if cut == Key::MIN {
            return 0;
        }
        self.parts
            .iter()
            .map(|(shard, part)| part.lane.rank(cut.on(*shard)))
            .sum()
    }
}

impl<V: Value, P: Default + 'static> Shards<V, P> {
    /// Starts a spell of upkeep. Threads that pass different hints keep out of each other's way.
    pub(crate) fn keeper<'a>(&'a self, hint: usize, context: &'a Context) -> Keeper<'a, V, P> {
        let bin = self.bins.claim_from(hint, |_| ((), Bin::default()));
        Keeper {
            shards: self,
            context,
            bin,
            retired: 0,
            copied: 0,
        }
    }
}

impl<V: Value, P: Default + 'static> Keeper<'_, V, P> {
    /// Swaps in `change` of a shard's manifest, unless it declines. It runs pinned, and again if
    /// another thread gets in first.
    fn update<R>(
        &mut self,
        shard: usize,
        mut change: impl FnMut(&Manifest<V>) -> Option<(Manifest<V>, R)>,
    ) -> Option<R> {
        let published = &self.shards.shard(shard).manifest;
        let guard = crossbeam_epoch::pin();
        loop {
            let seen = published.load(&guard);
            let (mut new, outcome) = change(seen)?;
            new.tidy();
            let cursor = NonNull::from(&**new.cursor());
            if let Ok(old) = published.replace(seen, Current::new(new)) {
                let first = NonNull::from(&**old.cursor());
                // SAFETY: this swap moved the cursor from `first` to `cursor`, under `guard`.
                let links = unsafe { links_between(first, cursor) };
                // SAFETY: the bins belong to the shards, which every reader borrows.
                self.retire(unsafe { old.into_retired() });
                links.into_iter().for_each(|link| self.retire(link));
                return Some(outcome);
            }
        }
    }

    fn retire(&mut self, item: Retired) {
        // The size does not matter, since every trim ends by sealing its bin.
        self.bin.retire(item, 0);
        self.retired += 1;
    }

    /// Seals a few chunks. Returns how many entries that was, and how many the shard has ever
    /// sealed, or `None` if there was nothing to seal.
    pub(crate) fn seal(&mut self, shard: usize, reach: Reach) -> Option<(usize, u64)> {
        self.update(shard, |seen| {
            let mut new = None;
            let mut piece = seen.unsealed();
            for _ in 0..CHUNKS_PER_SEAL {
                // SAFETY: `update` loaded the manifest under a pin that it still holds.
                let next = unsafe { piece.following() };
                if next.is_some() || (reach == Reach::All && piece.len() > 0) {
                    new.get_or_insert_with(|| seen.clone())
                        .seal(&piece, next.as_ref());
                }
                let Some(next) = next else { break };
                piece = next;
            }
            let new = new?;
            let outcome = ((new.sealed() - seen.sealed()) as usize, new.sealed());
            Some((new, outcome))
        })
    }

    /// Does the share of a shard's merges that `sealed` newly sealed entries pay for.
    pub(crate) fn merge(&mut self, shard: usize, sealed: usize) {
        let home = self.shards.shard(shard);
        let manifest = {
            let guard = crossbeam_epoch::pin();
            let manifest = home.manifest.load(&guard);
            if manifest.merges.is_empty() {
                return;
            }
            Arc::clone(manifest)
        };
        let graveyard = StdArc::downgrade(&home.graveyard);
        let budget = (MERGE_PACE * sealed).max(MAX_CHUNK);
        let mut steps = Vec::with_capacity(manifest.merges.len());
        for merge in &manifest.merges {
            self.context
                .contain(|| steps.push(Step::work_out(merge, budget, &graveyard)));
        }
        self.copied += steps.iter().map(Step::len).sum::<usize>();
        self.update(shard, |seen| {
            let mut new = seen.clone();
            steps.iter().for_each(|step| step.apply(&mut new));
            Some((new, ()))
        });
    }

    /// Moves a shard's oldest sealed entries below `cut`, up to `limit`, into `batch`, and returns
    /// how many.
    pub(crate) fn take(
        &mut self,
        shard: usize,
        (cut, grain): (Key, Grain),
        limit: usize,
        batch: &mut Batch<V>,
    ) -> usize {
        let taken = self.update(shard, |seen| {
            let mut new = seen.clone();
            let leaving = |lane: Lane<V>| Arc::new(Leaving::new(lane));
            let parts: Vec<_> = new
                .take_below(cut.on(shard), grain, limit)
                .into_iter()
                .map(leaving)
                .collect();
            if batch.listed {
                new.leaving.extend(parts.iter().cloned());
            }
            (!parts.is_empty()).then_some((new, parts))
        });
        let parts = taken.unwrap_or_default();
        let count = parts.iter().map(|part| part.lane.len()).sum();
        batch
            .parts
            .extend(parts.into_iter().map(|part| (shard, part)));
        count
    }

    /// Shows `report` each entry of `batch`, oldest first. The thread is not pinned meanwhile.
    pub(crate) fn report(&mut self, mut batch: Batch<V>, mut report: impl FnMut(Key, &V)) {
        batch.parts.sort_by_key(|&(shard, _)| shard);
        let strands: Vec<_> = batch
            .parts
            .iter()
            .map(|(shard, part)| (*shard, &part.lane))
            .collect();
        for found in Walk::<V, false>::new(&strands, 0) {
            report(found.key, found.value);
            batch.parts[found.strand].1.note_one_reported();
        }
        for parts in batch.parts.chunk_by(|a, b| a.0 == b.0) {
            self.update(parts[0].0, |seen| {
                let mut new = seen.clone();
                new.leaving
                    .retain(|listed| !parts.iter().any(|(_, part)| Arc::ptr_eq(part, listed)));
                Some((new, ()))
            });
        }
    }

    /// Lets go of each open chunk whose entries have all left, so that their destructors can run.
    /// A chunk whose shard is claimed stays until it is full.
    pub(crate) fn end_spent_chunks(&mut self) {
        if !mem::needs_drop::<V>() {
            return;
        }
        for shard in 0..self.shards.len() {
            let is_spent = {
                let guard = crossbeam_epoch::pin();
                let manifest = self.shards.shard(shard).manifest.load(&guard);
                let unsealed = manifest.unsealed().slots();
                unsealed.is_empty() && unsealed.start > 0 && manifest.lanes().next().is_none()
            };
            if is_spent && let Some(claim) = self.shards.pool.try_claim(shard) {
                Pen::new(claim).end_chunk();
                self.seal(shard, Reach::Ended);
            }
        }
    }

    pub(crate) fn has_copied(&self) -> bool {
        self.copied > 0
    }

    /// Starts the wait for this bin's new garbage, which writes to the shared epoch, and gives up
    /// some that is ripe.
    pub(crate) fn release_some(&mut self) {
        self.bin.seal();
        self.release_ripe();
    }

    /// Gives up a little more of this bin's garbage than the spell has made.
    pub(crate) fn release_ripe(&mut self) {
        self.bin
            .free(2 * mem::take(&mut self.retired) + 8, self.context);
    }

    /// Gives up what is ripe in one other bin, which may have had no user for a long time.
    pub(crate) fn release_another(&mut self, round: usize) {
        if let Some(mut bin) = self.shards.bins.try_claim(round % self.shards.bins.len()) {
            bin.seal();
            bin.free(64, self.context);
        }
    }

    /// Gives up all garbage that no other thread is reading or holding.
    pub(crate) fn release_all(&mut self) {
        self.bin.flush(usize::MAX, self.context);
        for mut bin in (0..self.shards.bins.len()).filter_map(|bin| self.shards.bins.try_claim(bin))
        {
            bin.flush(usize::MAX, self.context);
        }
    }

    /// Runs the destructors of about `limit` values, and of twice as many as merges have copied,
    /// beginning with one shard's. Returns whether it stopped at the limit.
    pub(crate) fn destroy(&mut self, first: usize, limit: usize) -> bool {
        if !mem::needs_drop::<V>() {
            return false;
        }
        let mut left = limit.saturating_add(2 * mem::take(&mut self.copied));
        let shards = self.shards.len();
        for shard in (0..shards).map(|step| self.shards.shard((first + step) % shards)) {
            while left > 0
                && let Some(remains) = shard.graveyard.exhume()
            {
                for value in remains {
                    self.context.contain(|| drop(value));
                    left = left.saturating_sub(1);
                }
            }
            if left == 0 && !shard.graveyard.is_empty() {
                return true;
            }
        }
        false
    }
}

/// The counts held by the links from `chunk` up to `end`.
///
/// # Safety
///
/// The caller has just moved a shard's cursor from `chunk` to `end`, and has been pinned since before
/// it did. The results must go into one of the shards' bins.
unsafe fn links_between<V: Value>(
    mut chunk: NonNull<Chunk<V>>,
    end: NonNull<Chunk<V>>,
) -> Vec<Retired> {
    unsafe fn release<V>(chunk: NonNull<()>) {
        // SAFETY: it is a link's count, which only the swap that passed the link gives up.
        drop(unsafe { Arc::from_raw(chunk.cast::<Chunk<V>>().as_ptr()) });
    }
    let mut links = Vec::new();
    while chunk != end {
        // SAFETY: the old manifest keeps the first chunk alive, and each link the next.
        chunk = unsafe { chunk.as_ref() }
            .next()
            .expect("the cursor passes only chunks that have ended");
        // SAFETY: the bin outwaits the threads that may still follow the link.
        links.push(unsafe { Retired::new(chunk.cast(), release::<V>) });
    }
    links
}
