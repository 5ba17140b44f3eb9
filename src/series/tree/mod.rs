//! A sorted sequence of runs that is copied, not changed: a [`SumTree`] that counts entries.
//!
//! Finding an entry by its index or its key takes logarithmic time. A shard's trees grow only at the back
//! and shrink only at the front. A large key's tree also takes entries anywhere, in [`insert`].

mod insert;
mod sum_tree;

use std::ops::Range;

use self::sum_tree::{Content, Node};
pub(crate) use self::sum_tree::{DeadTree, Edit, FANOUT, Fate, Leaf, SumTree, even_parts};
use super::key::ShardKey;
use super::run::Run;
use super::summaries::Summarizer;
use crate::base::summary::Summary;
use crate::base::time::Timestamp;
use crate::reclaim::Spares;

/// How finely entries are counted against a cut.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Grain {
    Entry,
    /// Only runs that are wholly below it count. That reads no entry, and old ones are seldom cached.
    Run,
}

pub(crate) struct RunTree<V> {
    runs: SumTree<Run<V>>,
    /// Less than `runs` holds only in a [`front`](Self::front).
    len: usize,
    taken: usize,
}

impl<V> Leaf for Run<V> {
    type Key = ShardKey;
    type Sum = usize;

    fn total(&self) -> usize {
        self.len()
    }

    fn last_key(&self) -> ShardKey {
        self.last()
    }
}

/// Adds a run after the tree's last.
struct Push<V>(Option<Run<V>>);

impl<V> Edit<Run<V>> for Push<V> {
    fn fate(&mut self, _: usize, _: ShardKey, is_last: bool) -> Fate {
        if is_last { Fate::Change } else { Fate::Keep }
    }

    fn replace(&mut self, last: Option<&Run<V>>, _: bool, add: impl FnMut(Run<V>)) {
        last.cloned().into_iter().chain(self.0.take()).for_each(add);
    }
}

/// Drops this many more entries from the front.
struct DropFront(usize);

impl<V> Edit<Run<V>> for DropFront {
    fn fate(&mut self, len: usize, _: ShardKey, _: bool) -> Fate {
        if self.0 >= len {
            self.0 -= len;
            return Fate::Drop;
        }
        if self.0 > 0 { Fate::Change } else { Fate::Keep }
    }

    fn replace(&mut self, run: Option<&Run<V>>, _: bool, mut add: impl FnMut(Run<V>)) {
        run.inspect(|run| add(run.slice(self.0..run.len())));
        self.0 = 0;
    }
}

/// What is left of a [`RunTree`] that nobody reads any more.
pub(crate) type DeadRuns<V> = DeadTree<Run<V>>;

impl<V> DeadRuns<V> {
    /// Frees up to `runs` runs that no other tree has, and returns what is then left, if anything.
    #[must_use]
    pub(crate) fn free_runs(
        self,
        runs: usize,
        spares: &mut Spares,
        mut drop_value: impl FnMut(V),
    ) -> Option<Self> {
        self.free(runs, |run| {
            let buffer = run.into_buffer();
            buffer
                .map(|it| it.recycle(spares, &mut drop_value))
                .is_some()
        })
    }
}

impl<V> Node<Run<V>> {
    /// `range` is not empty, and is within its `len` entries.
    fn summarize<S: Summary<V>>(&self, len: usize, range: Range<usize>, into: &mut Summarizer<S>) {
        let branch = match &self.content {
            Content::Leaf(run) => return run.summarize(range, into),
            Content::Branch(branch) => branch,
        };
        let gather = |into: &mut Summarizer<S>| {
            for (index, child) in branch.children.iter().enumerate() {
                let start = branch.start_of(index);
                let (from, to) = (range.start.max(start), range.end.min(child.end));
                if from < to {
                    child.summarize(child.end - start, from - start..to - start, into);
                }
            }
        };
        if range.len() == len {
            into.add_whole(&branch.summaries, len, gather);
        } else {
            gather(into);
        }
    }
}

impl<V> Default for RunTree<V> {
    fn default() -> Self {
        Self {
            runs: SumTree::default(),
            len: 0,
            taken: 0,
        }
    }
}

impl<V> Clone for RunTree<V> {
    fn clone(&self) -> Self {
        Self {
            runs: self.runs.clone(),
            ..*self
        }
    }
}

impl<V> RunTree<V> {
    pub(crate) fn of(run: Run<V>) -> Self {
        let mut tree = Self::default();
        tree.push(run);
        tree
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.runs.root.is_none()
    }

    /// How many entries have been taken off the front.
    pub(crate) fn taken(&self) -> usize {
        self.taken
    }

    /// The run that holds the entry with `index` before it, and that entry's index in the run.
    #[inline]
    pub(crate) fn locate(&self, index: usize) -> (&Run<V>, usize) {
        let found = self.runs.find(|end, _| end <= index);
        let (run, start, _) = found.expect("the index is below the length");
        (run, index - start)
    }

    /// Neighbouring entries that lie in order in memory, and which of them has `index` before it.
    pub(crate) fn stretch(&self, index: usize) -> (&[(Timestamp, V)], usize) {
        let (run, index) = self.locate(index);
        run.stretch(index)
    }

    #[inline]
    pub(crate) fn key(&self, index: usize) -> ShardKey {
        let (run, index) = self.locate(index);
        run.key(index)
    }

    /// Adds the entries with these indices to a summary. A range that runs backwards has none.
    pub(crate) fn summarize<S: Summary<V>>(&self, range: Range<usize>, into: &mut Summarizer<S>) {
        if let Some(root) = self.runs.root.as_ref().filter(|_| !range.is_empty()) {
            root.summarize(root.end, range, into);
        }
    }

    /// The timestamp of the last entry. It reads no entry.
    pub(crate) fn latest(&self) -> Option<Timestamp> {
        self.runs.last_key().map(ShardKey::timestamp)
    }

    /// How many entries are older than `timestamp`.
    pub(crate) fn count_before(&self, timestamp: Timestamp) -> usize {
        self.rank(ShardKey::new(timestamp, 0))
    }

    /// How many entries are below `cut`.
    pub(crate) fn rank(&self, cut: ShardKey) -> usize {
        self.rank_by(Grain::Entry, cut)
    }

    #[inline]
    pub(crate) fn rank_by(&self, grain: Grain, cut: ShardKey) -> usize {
        let Some((run, start, _)) = self.runs.find(|_, last| last < cut) else {
            return self.len;
        };
        match grain {
            Grain::Entry => start + run.rank(cut),
            Grain::Run => start,
        }
        .min(self.len)
    }

    /// The index after the run that holds entry `index`, and that run's last key.
    pub(crate) fn run_end(&self, index: usize) -> Option<(usize, ShardKey)> {
        (index < self.len).then_some(())?;
        let (run, start, last) = self.runs.find(|end, _| end <= index)?;
        Some((start + run.len(), last))
    }

    /// Of `trees`, the one that `run` continues most closely.
    pub(crate) fn best_for<'a>(
        trees: impl Iterator<Item = &'a mut Self>,
        run: &Run<V>,
    ) -> Option<&'a mut Self> {
        let first = run.key(0);
        let last = |tree: &Self| tree.runs.last_key();
        trees
            .filter(|tree| last(tree) < Some(first))
            .max_by_key(|tree| last(tree))
    }

    /// Adds a run whose entries all come after the tree's.
    pub(crate) fn push(&mut self, run: Run<V>) {
        self.len += run.len();
        self.runs = self.runs.edited(&mut Push(Some(run)));
    }

    /// The first `len` entries, to be read and not added to. They keep the whole tree alive.
    pub(crate) fn front(&self, len: usize) -> Self {
        Self {
            len,
            ..self.clone()
        }
    }

    pub(crate) fn drop_front(&mut self, len: usize) {
        if len == 0 {
            return;
        }
        self.len -= len;
        self.taken += len;
        self.runs = match self.len {
            0 => SumTree::default(),
            _ => self.runs.edited(&mut DropFront(len)),
        };
    }

    pub(crate) fn into_dead(self) -> DeadRuns<V> {
        self.runs.into()
    }
}
