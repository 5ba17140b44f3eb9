//! A sorted sequence of runs that is copied, not changed.
//!
//! It is a B+ tree. A change copies one path and shares the rest. Each node knows the count and the
//! key at which it ends, so finding an entry by either takes logarithmic time. A shard's trees grow
//! only at the back and shrink only at the front. A large key's tree also takes entries anywhere, in
//! [`insert`].

mod dead_tree;
mod insert;

use std::ops::{Deref, Range};

pub(crate) use self::dead_tree::DeadTree;
use super::key::ShardKey;
use super::run::Run;
use super::summaries::{Summarizer, SummaryCache};
use crate::base::summary::Summary;
use crate::base::sync::{Arc, sized};
use crate::base::time::Timestamp;

const FANOUT: usize = sized(16, 2);

/// How finely entries are counted against a cut.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Grain {
    Entry,
    /// Only runs that are wholly below it count. That reads no entry, and old ones are seldom cached.
    Run,
}

pub(crate) struct RunTree<V> {
    /// `None` if the tree is empty.
    root: Option<Node<V>>,
    /// Less than the root holds only in a [`front`](Self::front).
    len: usize,
    taken: usize,
}

struct Node<V> {
    /// The entries in it, and in the siblings before it if it is in a branch.
    end: usize,
    last: ShardKey,
    content: Content<V>,
}

enum Content<V> {
    Leaf(Run<V>),
    Branch(Arc<Branch<V>>),
}

struct Branch<V> {
    /// Never empty, and all of one height.
    children: Vec<Node<V>>,
    summaries: SummaryCache,
}

impl<V> Deref for Branch<V> {
    type Target = [Node<V>];

    #[inline]
    fn deref(&self) -> &[Node<V>] {
        &self.children
    }
}

/// What adding a leaf does to a node.
enum Grown<V> {
    Into(Node<V>),
    /// The node is full, so this one, of the same height, goes after it.
    Beside(Node<V>),
}

impl<V> Clone for Node<V> {
    fn clone(&self) -> Self {
        let content = match &self.content {
            Content::Leaf(run) => Content::Leaf(run.clone()),
            Content::Branch(children) => Content::Branch(Arc::clone(children)),
        };
        Self { content, ..*self }
    }
}

/// How many entries are in the children before `child`.
#[inline]
fn start_of<V>(children: &[Node<V>], child: usize) -> usize {
    children[..child].last().map_or(0, |before| before.end)
}

/// Copies of some of a branch's children, each as it would be outside a branch.
fn detach<V>(children: &[Node<V>], range: Range<usize>) -> impl Iterator<Item = Node<V>> {
    range.map(|child| Node {
        end: children[child].end - start_of(children, child),
        ..children[child].clone()
    })
}

impl<V> Node<V> {
    fn leaf(run: Run<V>) -> Self {
        Self {
            end: run.len(),
            last: run.last(),
            content: Content::Leaf(run),
        }
    }

    fn branch(children: impl IntoIterator<Item = Self>) -> Self {
        let mut end = 0;
        let attach = |child: Self| {
            end += child.end;
            Self { end, ..child }
        };
        let children: Vec<_> = children.into_iter().map(attach).collect();
        Self {
            end,
            last: children[children.len() - 1].last,
            content: Content::Branch(Arc::new(Branch {
                children,
                summaries: SummaryCache::new(),
            })),
        }
    }

    fn with(&self, leaf: Self) -> Grown<V> {
        let Content::Branch(children) = &self.content else {
            return Grown::Beside(leaf);
        };
        let newest = children.len() - 1;
        let (kept, new) = match children[newest].with(leaf) {
            Grown::Into(new) => (newest, new),
            Grown::Beside(new) if children.len() < FANOUT => (children.len(), new),
            Grown::Beside(new) => return Grown::Beside(Self::branch([new])),
        };
        Grown::Into(Self::branch(detach(children, 0..kept).chain([new])))
    }

    /// A copy without its first `len` entries, which are not all of them.
    fn without_front(&self, len: usize) -> Self {
        let children = match &self.content {
            Content::Leaf(run) => {
                return Self {
                    end: run.len() - len,
                    last: self.last,
                    content: Content::Leaf(run.slice(len..run.len())),
                };
            }
            Content::Branch(children) => children,
        };
        let first = children.partition_point(|child| child.end <= len);
        let within = len - start_of(children, first);
        let head = (within > 0).then(|| children[first].without_front(within));
        let rest = first + usize::from(within > 0)..children.len();
        Self::branch(head.into_iter().chain(detach(children, rest)))
    }

    /// `range` is not empty, and is within its `len` entries.
    fn summarize<S: Summary<V>>(&self, len: usize, range: Range<usize>, into: &mut Summarizer<S>) {
        let branch = match &self.content {
            Content::Leaf(run) => return run.summarize(range, into),
            Content::Branch(branch) => branch,
        };
        let gather = |into: &mut Summarizer<S>| {
            for (index, child) in branch.iter().enumerate() {
                let start = start_of(branch, index);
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

    fn only_child(&self) -> Option<Self> {
        match &self.content {
            Content::Branch(children) if children.len() == 1 => Some(children[0].clone()),
            _ => None,
        }
    }

    /// The first run that `is_passed` rejects, the index at which it starts, and its last key. There
    /// must be one. `is_passed` is given the index and the key at which a node ends.
    #[inline]
    fn find(&self, is_passed: impl Fn(usize, ShardKey) -> bool) -> (&Run<V>, usize, ShardKey) {
        let (mut node, mut start) = (self, 0);
        loop {
            let children = match &node.content {
                Content::Leaf(run) => return (run, start, node.last),
                Content::Branch(children) => children,
            };
            let is_passed = |child: &Self| is_passed(start + child.end, child.last);
            // Most searches are for the oldest entries.
            let child = match is_passed(&children[0]) {
                true => children.partition_point(is_passed),
                false => 0,
            };
            (node, start) = (&children[child], start + start_of(children, child));
        }
    }
}

impl<V> Default for RunTree<V> {
    fn default() -> Self {
        Self {
            root: None,
            len: 0,
            taken: 0,
        }
    }
}

impl<V> Clone for RunTree<V> {
    fn clone(&self) -> Self {
        Self {
            root: self.root.clone(),
            ..*self
        }
    }
}

impl<V> RunTree<V> {
    pub(super) fn of(run: Run<V>) -> Self {
        let mut tree = Self::default();
        tree.push(run);
        tree
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.root.is_none()
    }

    /// How many entries have been taken off the front.
    pub(super) fn taken(&self) -> usize {
        self.taken
    }

    /// The run that holds the entry with `index` before it, and that entry's index in the run.
    #[inline]
    pub(super) fn locate(&self, index: usize) -> (&Run<V>, usize) {
        let root = self.root.as_ref().expect("the index is below the length");
        let (run, start, _) = root.find(|end, _| end <= index);
        (run, index - start)
    }

    /// Neighbouring entries that lie in order in memory, and which of them has `index` before it.
    pub(crate) fn stretch(&self, index: usize) -> (&[(Timestamp, V)], usize) {
        let (run, index) = self.locate(index);
        run.stretch(index)
    }

    #[inline]
    pub(super) fn key(&self, index: usize) -> ShardKey {
        let (run, index) = self.locate(index);
        run.key(index)
    }

    /// Adds the entries with these indices to a summary. A range that runs backwards has none.
    pub(crate) fn summarize<S: Summary<V>>(&self, range: Range<usize>, into: &mut Summarizer<S>) {
        if let Some(root) = self.root.as_ref().filter(|_| !range.is_empty()) {
            root.summarize(root.end, range, into);
        }
    }

    /// The timestamp of the last entry. It reads no entry.
    pub(crate) fn latest(&self) -> Option<Timestamp> {
        self.root.as_ref().map(|root| root.last.timestamp())
    }

    /// How many entries are older than `timestamp`.
    pub(crate) fn count_before(&self, timestamp: Timestamp) -> usize {
        self.rank(ShardKey::new(timestamp, 0))
    }

    /// How many entries are below `cut`.
    pub(super) fn rank(&self, cut: ShardKey) -> usize {
        self.rank_by(Grain::Entry, cut)
    }

    #[inline]
    pub(super) fn rank_by(&self, grain: Grain, cut: ShardKey) -> usize {
        let Some(root) = self.root.as_ref().filter(|root| root.last >= cut) else {
            return self.len;
        };
        let (run, start, _) = root.find(|_, last| last < cut);
        match grain {
            Grain::Entry => start + run.rank(cut),
            Grain::Run => start,
        }
        .min(self.len)
    }

    /// The index after the run that holds entry `index`, and that run's last key.
    pub(super) fn run_end(&self, index: usize) -> Option<(usize, ShardKey)> {
        let root = self.root.as_ref().filter(|_| index < self.len)?;
        let (run, start, last) = root.find(|end, _| end <= index);
        Some((start + run.len(), last))
    }

    /// Of `trees`, the one that `run` continues most closely.
    pub(super) fn best_for<'a>(
        trees: impl Iterator<Item = &'a mut Self>,
        run: &Run<V>,
    ) -> Option<&'a mut Self> {
        let first = run.key(0);
        let last = |tree: &Self| tree.root.as_ref().map(|root| root.last);
        trees
            .filter(|tree| last(tree) < Some(first))
            .max_by_key(|tree| last(tree))
    }

    /// Adds a run whose entries all come after the tree's.
    pub(super) fn push(&mut self, run: Run<V>) {
        self.len += run.len();
        let leaf = Node::leaf(run);
        self.root = Some(match self.root.take() {
            None => leaf,
            Some(root) => match root.with(leaf) {
                Grown::Into(root) => root,
                Grown::Beside(sibling) => Node::branch([root, sibling]),
            },
        });
    }

    /// The first `len` entries, to be read and not added to. They keep the whole tree alive.
    pub(super) fn front(&self, len: usize) -> Self {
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
        let root = self.root.take().filter(|_| self.len > 0);
        self.root = root.map(|root| {
            let mut root = root.without_front(len);
            while let Some(child) = root.only_child() {
                root = child;
            }
            root
        });
    }
}
