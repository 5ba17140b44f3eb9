//! Rebuilding, splitting and merging, in steps that any thread can finish.

use std::array;

use super::hash::{DIGIT_BITS, FAN_OUT, KeyHash, TRIE_BITS};
use super::link::{Link, freeze};
use super::node::{Branch, Child, Format, NewLeaf, RawLeaf};
use super::root::Trie;
use crate::base::sync::{AtomicUsize, Ordering};
use crate::reclaim::{Guard, RetireList};

/// What takes the place of some leaves.
pub(crate) enum Successor<F> {
    Leaf(NewLeaf<F>),
    /// By [`KeyHash::digit`].
    Branch([NewLeaf<F>; FAN_OUT]),
}

/// Does a format's part of one call's rebuilds. No method may unwind.
pub(crate) trait Copier<F> {
    fn retired(&mut self) -> &mut RetireList;

    /// Freezes `leaves`, and copies them. If `depth` is given there is one leaf, which that many bits of
    /// hash lead to, and it may be split.
    fn copy(&mut self, leaves: &[RawLeaf<'_, F>], depth: Option<u32>) -> Successor<F>;

    /// Is called after each `copy`, and told whether the copy has taken the place of `leaves`.
    fn conclude(&mut self, _leaves: &[RawLeaf<'_, F>], _is_installed: bool) {}
}

impl<F: Format> Successor<F> {
    fn link(self) -> Link {
        match self {
            Self::Leaf(leaf) => leaf.link(),
            Self::Branch(leaves) => Branch::build(leaves.map(NewLeaf::link)),
        }
    }
}

/// A node, and the link through which it was reached.
#[derive(Clone, Copy)]
struct Reached<'g, N> {
    node: N,
    through: &'g AtomicUsize,
    link: Link,
}

/// A leaf whose path from the root had no frozen link.
struct Path<'g, F> {
    leaf: Reached<'g, RawLeaf<'g, F>>,
    parent: Option<Reached<'g, &'g Branch>>,
    bits: u32,
}

impl<N> Reached<'_, N> {
    /// Puts `new` in the node's place and retires the node, unless its link has changed.
    fn replace<F: Format>(&self, new: Link, retired: &mut RetireList) -> bool {
        // Release pairs with `follow`.
        let swapped =
            self.through
                .compare_exchange(self.link.0, new.0, Ordering::Release, Ordering::Relaxed);
        if swapped.is_ok() {
            // SAFETY: a branch is unlinked only when all its links are frozen, and this one was not.
            // So the node was in the trie, and this CAS took it out.
            unsafe { self.link.retire::<F>(retired) };
        }
        swapped.is_ok()
    }
}

impl<F: Format, const ROOTS: usize> Trie<F, ROOTS> {
    /// Walks to the leaf for `hash`, first finishing any merge that is in the way.
    fn clear_path<'g>(
        &'g self,
        hash: KeyHash,
        copier: &mut dyn Copier<F>,
        guard: &'g Guard,
    ) -> Path<'g, F> {
        let (mut through, mut parent, mut bits) = (self.root(hash), None, Self::ROOT_BITS);
        loop {
            let (link, child) = Self::follow(through, guard);
            if let Some(merging) = parent.filter(|_| link.is_frozen()) {
                Self::merge(merging, copier, guard);
                (through, parent, bits) = (self.root(hash), None, Self::ROOT_BITS);
                continue;
            }
            match child {
                Child::Leaf(node) => {
                    return Path {
                        leaf: Reached {
                            node,
                            through,
                            link,
                        },
                        parent,
                        bits,
                    };
                }
                Child::Branch(node) => {
                    parent = Some(Reached {
                        node,
                        through,
                        link,
                    });
                    through = &node.links[hash.digit(bits)];
                    bits += DIGIT_BITS;
                }
            }
        }
    }

    /// Tries once to replace `stale` with a copy of the right size, if `hash` still leads to it.
    #[cold]
    #[inline(never)]
    pub(crate) fn rebuild(
        &self,
        hash: KeyHash,
        stale: RawLeaf<'_, F>,
        copier: &mut dyn Copier<F>,
        guard: &Guard,
    ) {
        let Path { leaf, bits, .. } = self.clear_path(hash, copier, guard);
        if leaf.node.start() == stale.start() {
            Self::supersede(
                &leaf,
                &[leaf.node],
                (bits < TRIE_BITS).then_some(bits),
                copier,
            );
        }
    }

    /// Tries once to put a copy of `leaves` in the place of `node`: the one leaf, or the leaves' branch.
    fn supersede<N>(
        node: &Reached<'_, N>,
        leaves: &[RawLeaf<'_, F>],
        depth: Option<u32>,
        copier: &mut dyn Copier<F>,
    ) -> bool {
        let new = copier.copy(leaves, depth).link();
        let is_installed = node.replace::<F>(new, copier.retired());
        if !is_installed {
            // SAFETY: every node of it was made just now, and never shared.
            unsafe { new.free_tree::<F>(&mut copier.retired().spares) };
        }
        copier.conclude(leaves, is_installed);
        is_installed
    }

    /// Merges the branches above the leaf for `hash`, for as long as they are small.
    #[cold]
    #[inline(never)]
    pub(crate) fn merge_upwards(&self, hash: KeyHash, copier: &mut dyn Copier<F>, guard: &Guard) {
        let is_small = |branch: &Reached<'_, &Branch>| {
            let size = |link: &AtomicUsize| Link(link.load(Ordering::Relaxed)).leaf_size();
            let total: Option<usize> = branch.node.links.iter().map(size).sum();
            total.is_some_and(|total| total <= F::MERGE_UP_TO)
        };
        while let Some(parent) = self.clear_path(hash, copier, guard).parent.filter(is_small) {
            Self::merge(parent, copier, guard);
        }
    }

    /// Freezes a branch, and tries once to replace it with one leaf.
    fn merge(branch: Reached<'_, &Branch>, copier: &mut dyn Copier<F>, guard: &Guard) {
        branch.node.links.iter().for_each(freeze);
        let follow = |digit: usize| Self::follow(&branch.node.links[digit], guard);
        let children: [Link; FAN_OUT] = array::from_fn(|digit| follow(digit).0.thawed());
        let leaves = (0..FAN_OUT).map(|digit| match follow(digit).1 {
            Child::Leaf(leaf) => Some(leaf),
            Child::Branch(_) => None,
        });
        let Some(leaves) = leaves.collect::<Option<Vec<_>>>() else {
            // A child split before its link froze, so the merge is off, and a copy thaws the branch.
            let copy = Branch::build(children);
            if !branch.replace::<F>(copy, copier.retired()) {
                // SAFETY: the copy was never shared. Its children are not retired with it.
                unsafe { copy.retire::<F>(copier.retired()) };
            }
            return;
        };
        if Self::supersede(&branch, &leaves, None, copier) {
            for leaf in children {
                // SAFETY: its only link was in the branch that this call unlinked.
                unsafe { leaf.retire::<F>(copier.retired()) };
            }
        }
    }
}
