//! Merges two trees a bounded step at a time.
//!
//! A step is worked out from one manifest, unpinned, because it clones values. It may be applied to
//! a later one: trims and other steps also take only the oldest entries of the two sources, so what
//! they took meanwhile is the front of this step's output, and is skipped.

use std::iter;

use super::manifest::{Manifest, Merge};
use crate::reclaim::Spares;
use crate::series::Value;
use crate::series::chunk::{Buffer, ChunkWriter, Queue};
use crate::series::key::ShardKey;
use crate::series::run::Run;
use crate::series::sizes::FULL_CHUNK;
use crate::series::tree::RunTree;

/// Moving a run whole costs about as much as copying this many entries.
const COST_OF_A_MOVE: usize = FULL_CHUNK.div_ceil(8);

/// Reads a tree from the front.
struct Source<'a, V> {
    tree: &'a RunTree<V>,
    read: usize,
    /// The run of the next entry, and its index there.
    at: Option<(&'a Run<V>, usize)>,
}

impl<'a, V> Source<'a, V> {
    fn new(tree: &'a RunTree<V>) -> Self {
        let mut source = Self {
            tree,
            read: 0,
            at: None,
        };
        source.skip(0);
        source
    }

    fn left(&self) -> usize {
        self.tree.len() - self.read
    }

    /// An ended source comes after every entry.
    #[inline]
    fn key(&self) -> ShardKey {
        self.at
            .map_or(ShardKey::MIN.mirrored(), |(run, index)| run.key(index))
    }

    #[inline]
    fn skip(&mut self, n: usize) {
        self.read += n;
        self.at = match self.at {
            Some((run, index)) if index + n < run.len() => Some((run, index + n)),
            _ => (self.left() > 0).then(|| self.tree.locate(self.read)),
        };
    }

    /// Takes the rest of the current run without cloning, if it is worth keeping and below `cut`.
    fn whole_run_below(&mut self, cut: ShardKey) -> Option<Run<V>> {
        let (run, index) = self.at.filter(|(run, _)| run.last() < cut)?;
        let rest = run.slice(index..run.len());
        (rest.is_dense() && rest.len() >= COST_OF_A_MOVE).then(|| {
            self.skip(rest.len());
            rest
        })
    }
}

/// The next stretch of one merge's output.
pub(super) struct MergeStep<V> {
    merge: u64,
    /// What each source has had taken, before and after the step.
    from: [usize; 2],
    to: [usize; 2],
    runs: Vec<Run<V>>,
}

impl<V: Value> MergeStep<V> {
    /// Does about `budget` entries' worth of `merge`. If a clone panics, nothing has changed.
    pub(super) fn work_out(
        merge: &Merge<V>,
        mut budget: usize,
        queue: &Queue<V>,
        spares: &mut Spares,
    ) -> Self {
        let [mut a, mut b] = merge.sources.each_ref().map(Source::new);
        let mut runs = Vec::new();
        while budget > 0 && a.left() + b.left() > 0 {
            if let Some(run) = a
                .whole_run_below(b.key())
                .or_else(|| b.whole_run_below(a.key()))
            {
                runs.push(run);
                budget = budget.saturating_sub(COST_OF_A_MOVE);
                continue;
            }
            let len = (a.left() + b.left()).min(FULL_CHUNK);
            let entries = iter::from_fn(|| {
                let source = if a.key() < b.key() { &mut a } else { &mut b };
                let (run, index) = source.at?;
                source.skip(1);
                let (in_shard, value) = run.entry(index);
                Some((in_shard, value.clone()))
            });
            let chunk = ChunkWriter::new(Buffer::new(len, spares), None, queue.clone());
            runs.push(Run::collect(chunk, entries));
            budget = budget.saturating_sub(len);
        }
        let from = merge.sources.each_ref().map(RunTree::taken);
        Self {
            merge: merge.id,
            from,
            to: [from[0] + a.read, from[1] + b.read],
            runs,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.runs.iter().map(Run::len).sum()
    }

    pub(super) fn apply(&self, manifest: &mut Manifest<V>) {
        let Some(merge) = manifest
            .merges
            .iter_mut()
            .find(|merge| merge.id == self.merge)
        else {
            return;
        };
        let mut stale = 0;
        for ((source, from), to) in merge.sources.iter_mut().zip(self.from).zip(self.to) {
            let taken = source.taken().min(to);
            stale += taken - from;
            source.drop_front(to - taken);
        }
        for run in &self.runs {
            if stale < run.len() {
                merge.merged.push(run.slice(stale..run.len()));
            }
            stale = stale.saturating_sub(run.len());
        }
    }
}

#[cfg(all(test, not(crossbeam_loom)))]
mod tests {
    use super::*;
    use crate::base::time::Timestamp;
    use crate::series::tree::Grain;

    fn key(n: u64) -> ShardKey {
        ShardKey::new(Timestamp::from_nanos(n), n)
    }

    fn tree(runs: &[&[u64]]) -> RunTree<u64> {
        let mut tree = RunTree::default();
        for run in runs {
            let entries = run.iter().map(|&n| (key(n), n));
            tree.push(Run::of(entries));
        }
        tree
    }

    fn values(tree: &RunTree<u64>) -> impl Iterator<Item = u64> {
        (0..tree.len()).map(|index| {
            let (run, index) = tree.locate(index);
            *run.entry(index).1
        })
    }

    #[test]
    fn a_step_that_any_trim_overtakes_loses_and_repeats_nothing() {
        for grain in [Grain::Entry, Grain::Run] {
            for (cut, limit) in (0..=10).flat_map(|cut| (1..=10).map(move |limit| (cut, limit))) {
                let mut manifest = Manifest::default();
                manifest.merges.push(Merge {
                    id: 1,
                    merged: RunTree::default(),
                    sources: [tree(&[&[1, 3], &[5, 7, 8]]), tree(&[&[0, 2, 4, 6], &[9]])],
                });
                let step = MergeStep::work_out(
                    &manifest.merges[0],
                    usize::MAX,
                    &Queue::new(),
                    &mut Spares::default(),
                );
                let taken = manifest.take_below(key(cut), grain, limit);
                step.apply(&mut manifest);

                let trees = taken.iter().chain(manifest.trees());
                let mut all: Vec<_> = trees.flat_map(values).collect();
                all.sort_unstable();
                assert_eq!(all, Vec::from_iter(0..10), "cut {cut}, limit {limit}");
            }
        }
    }
}
