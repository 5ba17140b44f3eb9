//! The immutable record of what one shard holds.

use std::mem;

use super::order;
use crate::base::sync::{Arc, AtomicUsize, Ordering, sized};
use crate::series::key::ShardKey;
use crate::series::run::{Piece, Run};
use crate::series::tree::{Grain, RunTree};

/// Up to this many trees are left as they are, so mild disorder costs no merging and no clones.
const UNMERGED_TREES: usize = sized(6, 1);

/// Two trees on their way to being one. All of `merged` comes before what is left in `sources`.
#[derive(Clone)]
pub(super) struct Merge<V> {
    /// Unique in the shard.
    pub(super) id: u64,
    pub(super) merged: RunTree<V>,
    pub(super) sources: [RunTree<V>; 2],
}

/// Entries that a trim has taken out, and is reporting in order.
pub(super) struct Leaving<V> {
    pub(super) tree: RunTree<V>,
    /// How many have been reported. Only the trim writes it, and it guards no other memory.
    reported: AtomicUsize,
}

impl<V> Leaving<V> {
    pub(super) fn new(tree: RunTree<V>) -> Self {
        Self {
            tree,
            reported: AtomicUsize::new(0),
        }
    }

    pub(super) fn unreported(&self) -> RunTree<V> {
        let mut tree = self.tree.clone();
        tree.drop_front(self.reported.load(Ordering::Relaxed));
        tree
    }

    pub(super) fn note_one_reported(&self) {
        let reported = self.reported.load(Ordering::Relaxed);
        self.reported.store(reported + 1, Ordering::Relaxed);
    }
}

#[derive(Clone)]
pub(super) struct Manifest<V> {
    /// The index of the first entry that is not sealed, in the first chunk of its chain.
    cursor: usize,
    /// How many entries have ever been sealed.
    sealed: u64,
    trees: Vec<RunTree<V>>,
    pub(super) merges: Vec<Merge<V>>,
    merges_begun: u64,
    /// Entries that trims are reporting. They are no longer in the shard, but statistics and saves must find them.
    pub(super) leaving: Vec<Arc<Leaving<V>>>,
}

impl<V> Default for Manifest<V> {
    fn default() -> Self {
        Self {
            cursor: 0,
            sealed: 0,
            trees: Vec::new(),
            merges: Vec::new(),
            merges_begun: 0,
            leaving: Vec::new(),
        }
    }
}

impl<V> Manifest<V> {
    pub(super) fn cursor(&self) -> usize {
        self.cursor
    }

    pub(super) fn sealed(&self) -> u64 {
        self.sealed
    }

    /// Whether it has no sealed entry, and none that is being reported.
    pub(super) fn is_empty(&self) -> bool {
        self.trees().next().is_none() && self.leaving.is_empty()
    }

    /// The trees that hold anything.
    pub(super) fn trees(&self) -> impl Iterator<Item = &RunTree<V>> {
        let merging = self
            .merges
            .iter()
            .flat_map(|merge| merge.sources.iter().chain([&merge.merged]));
        self.trees
            .iter()
            .chain(merging)
            .filter(|tree| !tree.is_empty())
    }

    /// In the order of [`trees`](Self::trees).
    fn trees_mut(&mut self) -> impl Iterator<Item = &mut RunTree<V>> {
        let merging = self
            .merges
            .iter_mut()
            .flat_map(|merge| merge.sources.iter_mut().chain([&mut merge.merged]));
        self.trees
            .iter_mut()
            .chain(merging)
            .filter(|tree| !tree.is_empty())
    }

    /// Seals `piece`, which starts at the cursor. If it `ends` its chunk, the cursor goes to the next.
    pub(super) fn seal(&mut self, piece: &Piece<V>, ends: bool) {
        self.sealed += piece.len() as u64;
        self.cursor = if ends { 0 } else { piece.indices().end };
        if let Some(run) = piece.to_run(ends) {
            self.file(run);
        }
    }

    fn file(&mut self, run: Run<V>) {
        // A sparse run in the middle of a tree would keep its chunk for as long as it lives. At the
        // front of its own it is soon trimmed, or copied by a merge.
        match RunTree::best_for(self.trees.iter_mut(), &run).filter(|_| run.is_dense()) {
            Some(tree) => tree.push(run),
            None => self.trees.push(RunTree::of(run)),
        }
    }

    /// Takes out the oldest sealed entries below `cut`, up to `limit` of them.
    pub(super) fn take_below(
        &mut self,
        cut: ShardKey,
        grain: Grain,
        limit: usize,
    ) -> Vec<RunTree<V>> {
        // Whole runs are not the oldest entries of two trees that overlap, which a merge relies on.
        let grain = if self.merges.is_empty() {
            grain
        } else {
            Grain::Entry
        };
        let mut counts: Vec<_> = self.trees().map(|tree| tree.rank_by(grain, cut)).collect();
        if counts.iter().sum::<usize>() > limit {
            let inputs: Vec<_> = self.trees().map(|tree| (0, tree)).collect();
            counts = order::split(&inputs, limit);
        }
        let due = self.trees_mut().zip(counts).filter(|&(_, count)| count > 0);
        let take = |(tree, count): (&mut RunTree<V>, usize)| {
            let front = tree.front(count);
            tree.drop_front(count);
            front
        };
        due.map(take).collect()
    }

    /// Drops what is finished. If there are many trees, it pairs those of about one length, which
    /// leaves a number that is logarithmic in the shard's size.
    pub(super) fn tidy(&mut self) {
        let finished = self
            .merges
            .extract_if(.., |merge| merge.sources.iter().all(RunTree::is_empty));
        self.trees.extend(finished.map(|merge| merge.merged));
        self.trees.retain(|tree| !tree.is_empty());
        if self.trees.len() <= UNMERGED_TREES {
            return;
        }
        self.trees.sort_by_key(RunTree::len);
        for tree in mem::take(&mut self.trees) {
            match self.trees.pop_if(|shorter| 2 * shorter.len() > tree.len()) {
                None => self.trees.push(tree),
                Some(shorter) => {
                    self.merges_begun += 1;
                    self.merges.push(Merge {
                        id: self.merges_begun,
                        merged: RunTree::default(),
                        sources: [shorter, tree],
                    });
                }
            }
        }
    }
}
