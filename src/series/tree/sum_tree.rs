//! A B+ tree of running sums that is copied, not changed. It is generic in its leaves.
//!
//! Each node knows the sum and the key at which it ends, so a search by either takes logarithmic time.
//! An [`Edit`] makes a new tree, which shares all but the paths to the leaves that it changed. Nodes that
//! shrink are not merged.

use std::mem;
use std::ops::{Add, Sub};

use crate::base::sync::{Arc, into_inner, sized};
use crate::series::summaries::SummaryCache;

/// The most children of a branch. An edit counts a reference to each child on its path, and a search
/// takes a cache miss for each level, so it balances the two.
pub(crate) const FANOUT: usize = sized(16, 2);

/// One or more items, in order of key. A clone shares them.
pub(crate) trait Leaf: Clone {
    type Key: Copy + Ord;
    type Sum: Copy + Default + Add<Output = Self::Sum> + Sub<Output = Self::Sum>;

    fn total(&self) -> Self::Sum;

    fn last_key(&self) -> Self::Key;
}

/// A change to a tree. It is shown nodes in order of key, a branch before its children.
pub(crate) trait Edit<L: Leaf> {
    /// What becomes of a node with this total and last key. `is_last` says that it ends the tree.
    fn fate(&mut self, total: L::Sum, last: L::Key, is_last: bool) -> Fate;

    /// Gives `add` the leaves that take the place of one that is to change, or of `None` in an empty tree.
    fn replace(&mut self, leaf: Option<&L>, is_last: bool, add: impl FnMut(L));
}

pub(crate) enum Fate {
    Keep,
    Drop,
    /// A leaf is replaced. Each child of a branch has a fate of its own.
    Change,
}

#[derive(Clone)]
pub(crate) struct SumTree<L: Leaf> {
    /// `None` if the tree is empty.
    pub(super) root: Option<Node<L>>,
}

#[derive(Clone)]
pub(super) struct Node<L: Leaf> {
    /// The sum of its items, and of the siblings before it if it is in a branch.
    pub(super) end: L::Sum,
    last: L::Key,
    pub(super) content: Content<L>,
}

#[derive(Clone)]
pub(super) enum Content<L: Leaf> {
    Leaf(L),
    Branch(Arc<Branch<L>>),
}

pub(super) struct Branch<L: Leaf> {
    /// Never empty, and all of one height.
    pub(super) children: Vec<Node<L>>,
    pub(super) summaries: SummaryCache,
}

impl<L: Leaf> Branch<L> {
    /// The sum of the children before the one at `index`.
    #[inline]
    pub(super) fn start_of(&self, index: usize) -> L::Sum {
        let before = self.children[..index].last();
        before.map_or_else(L::Sum::default, |before| before.end)
    }

    /// Pushes on `out` the branches that take the place of this one, once its children are edited.
    fn edit(&self, is_last: bool, edit: &mut impl Edit<L>, out: &mut Vec<Node<L>>) {
        let len = self.children.len();
        let mut new = Vec::with_capacity(len + 1);
        for (index, child) in self.children.iter().enumerate() {
            let total = child.end - self.start_of(index);
            child.edit(total, is_last && index + 1 == len, edit, &mut new);
        }
        group(new, is_last, out);
    }
}

/// Puts `nodes` under as few branches as will hold them, and adds those to `out`. Where they end the tree,
/// which is where it usually grows, all but the last are full.
fn group<L: Leaf>(nodes: Vec<Node<L>>, is_last: bool, out: &mut Vec<Node<L>>) {
    if (1..=FANOUT).contains(&nodes.len()) {
        return out.push(Node::branch(nodes));
    }
    let (lens, mut nodes) = (even_parts(nodes.len(), FANOUT), nodes.into_iter());
    let lens = lens.map(|even| if is_last { FANOUT } else { even });
    out.extend(lens.map(|len| Node::branch(nodes.by_ref().take(len).collect())));
}

/// Cuts `len` items into as few even parts as have at most `most` each, and gives their lengths, longest
/// first. A full node that split off a single item would split again at the next insert.
pub(crate) fn even_parts(len: usize, most: usize) -> impl Iterator<Item = usize> {
    let parts = len.div_ceil(most);
    (0..parts).rev().map(move |part| (len + part) / parts)
}

impl<L: Leaf> Node<L> {
    fn leaf(leaf: L) -> Self {
        Self {
            end: leaf.total(),
            last: leaf.last_key(),
            content: Content::Leaf(leaf),
        }
    }

    fn branch(mut children: Vec<Self>) -> Self {
        let mut end = L::Sum::default();
        for child in &mut children {
            end = end + child.end;
            child.end = end;
        }
        Self {
            end,
            last: children[children.len() - 1].last,
            content: Content::Branch(Arc::new(Branch {
                children,
                summaries: SummaryCache::new(),
            })),
        }
    }

    /// Empty for a leaf.
    fn children(&self) -> &[Self] {
        match &self.content {
            Content::Leaf(_) => &[],
            Content::Branch(branch) => &branch.children,
        }
    }

    /// Pushes on `out` the nodes that take the place of this one, whose own items sum to `total`.
    #[inline(always)]
    fn edit(&self, total: L::Sum, is_last: bool, edit: &mut impl Edit<L>, out: &mut Vec<Self>) {
        match (edit.fate(total, self.last, is_last), &self.content) {
            (Fate::Drop, _) => {}
            (Fate::Keep, _) => out.push(Self {
                end: total,
                ..self.clone()
            }),
            (Fate::Change, Content::Leaf(leaf)) => {
                edit.replace(Some(leaf), is_last, |leaf| out.push(Self::leaf(leaf)));
            }
            (Fate::Change, Content::Branch(branch)) => branch.edit(is_last, edit, out),
        }
    }

    /// About how many of its leaves have an item before `key`, or are on the two paths of an edit.
    fn leaves_before(&self, key: Option<L::Key>) -> usize {
        let children = self.children();
        let before = children.partition_point(|child| key.is_none_or(|key| child.last < key));
        let each = |first: &Self| children.len().min(before + 2) * first.leaves_before(None);
        children.first().map_or(1, each)
    }
}

impl<L: Leaf> Default for SumTree<L> {
    fn default() -> Self {
        Self { root: None }
    }
}

impl<L: Leaf> SumTree<L> {
    /// A tree of one leaf.
    pub(crate) fn of(leaf: L) -> Self {
        let root = Some(Node::leaf(leaf));
        Self { root }
    }

    /// `None` if it has no leaf, or several.
    pub(crate) fn into_only_leaf(self) -> Option<L> {
        match self.root?.content {
            Content::Leaf(leaf) => Some(leaf),
            Content::Branch(_) => None,
        }
    }

    #[inline]
    pub(crate) fn total(&self) -> L::Sum {
        (self.root.as_ref()).map_or_else(L::Sum::default, |root| root.end)
    }

    /// `None` if the tree is empty. It reads no leaf.
    #[inline]
    pub(crate) fn last_key(&self) -> Option<L::Key> {
        self.root.as_ref().map(|root| root.last)
    }

    /// The levels of nodes, leaves included.
    pub(crate) fn height(&self) -> usize {
        std::iter::successors(self.root.as_ref(), |node| node.children().first()).count()
    }

    /// About how many leaves an edit lets go of, if it drops the items before `key`.
    pub(crate) fn leaves_before(&self, key: L::Key) -> usize {
        (self.root.as_ref()).map_or(0, |root| root.leaves_before(Some(key)))
    }

    /// The first leaf that `is_passed` rejects, the sum of the items before it, and its last key.
    /// `is_passed` is given the running sum and the key at which a node ends.
    #[inline]
    pub(crate) fn find(
        &self,
        is_passed: impl Fn(L::Sum, L::Key) -> bool,
    ) -> Option<(&L, L::Sum, L::Key)> {
        let root = self.root.as_ref().filter(|it| !is_passed(it.end, it.last));
        let (mut node, mut start) = (root?, L::Sum::default());
        loop {
            let branch = match &node.content {
                Content::Leaf(leaf) => return Some((leaf, start, node.last)),
                Content::Branch(branch) => branch,
            };
            let is_passed = |child: &Node<L>| is_passed(start + child.end, child.last);
            // Most searches are for the oldest items.
            let index = match is_passed(&branch.children[0]) {
                true => branch.children.partition_point(is_passed),
                false => 0,
            };
            (node, start) = (&branch.children[index], start + branch.start_of(index));
        }
    }

    /// A copy of the tree with `edit` made.
    #[must_use]
    pub(crate) fn edited(&self, edit: &mut impl Edit<L>) -> Self {
        let mut level = Vec::new();
        match &self.root {
            Some(root) => root.edit(root.end, true, edit, &mut level),
            None => edit.replace(None, true, |leaf| level.push(Node::leaf(leaf))),
        }
        while level.len() > 1 {
            group(mem::take(&mut level), true, &mut level);
        }
        let mut root = level.pop();
        while let Some([only]) = root.as_ref().map(Node::children) {
            root = Some(only.clone());
        }
        Self { root }
    }
}

/// What is left of a tree that nobody reads any more, to be freed a few leaves at a time. Dropping it
/// frees the rest at once.
pub(crate) struct DeadTree<L: Leaf>(Vec<Node<L>>);

impl<L: Leaf> From<SumTree<L>> for DeadTree<L> {
    fn from(tree: SumTree<L>) -> Self {
        Self(tree.root.into_iter().collect())
    }
}

impl<L: Leaf> DeadTree<L> {
    /// Lets go of nodes until it has freed `leaves` leaves, and returns what is then left, if anything.
    /// `free` says whether it was the last holder of a leaf. A branch that another tree shares costs one
    /// decrement.
    #[must_use]
    pub(crate) fn free(
        mut self,
        mut leaves: usize,
        mut free: impl FnMut(L) -> bool,
    ) -> Option<Self> {
        while leaves > 0 {
            match self.0.pop()?.content {
                Content::Branch(branch) => {
                    let children = into_inner(branch).map(|branch| branch.children);
                    self.0.extend(children.unwrap_or_default());
                }
                Content::Leaf(leaf) => leaves -= usize::from(free(leaf)),
            }
        }
        Some(self).filter(|rest| !rest.0.is_empty())
    }
}
