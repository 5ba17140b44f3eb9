//! A trie's roots, and the walk from them to a leaf.

use std::array;
use std::marker::PhantomData;

use super::hash::{DIGIT_BITS, KeyHash};
use super::link::Link;
use super::node::{Child, Format, NewLeaf, RawLeaf};
use crate::base::sync::{AtomicUsize, Ordering};
use crate::reclaim::{Guard, Spares};

/// Owns its branches and its leaves' memory, and nothing that they point to. `ROOTS` is a power of two.
pub(crate) struct Trie<F: Format, const ROOTS: usize> {
    roots: [AtomicUsize; ROOTS],
    _format: PhantomData<fn(F) -> F>,
}

/// The leaf that a hash leads to.
pub(crate) struct Descent<'g, F> {
    pub(crate) leaf: RawLeaf<'g, F>,
    /// How many bits of the hash led here.
    pub(crate) bits: u32,
}

impl<F: Format, const ROOTS: usize> Trie<F, ROOTS> {
    pub(super) const ROOT_BITS: u32 = ROOTS.ilog2();

    pub(crate) fn new(empty: impl Fn() -> NewLeaf<F>) -> Self {
        Self {
            roots: array::from_fn(|_| AtomicUsize::new(empty().link().0)),
            _format: PhantomData,
        }
    }

    #[inline]
    pub(super) fn root(&self, hash: KeyHash) -> &AtomicUsize {
        &self.roots[hash.to_bits().unbounded_shr(u32::BITS - Self::ROOT_BITS) as usize]
    }

    #[inline]
    pub(crate) fn descend<'g>(&'g self, hash: KeyHash, guard: &'g Guard) -> Descent<'g, F> {
        let (mut link, mut bits) = (self.root(hash), Self::ROOT_BITS);
        let mut rest = hash.without_first(bits);
        loop {
            match Self::follow(link, guard).1 {
                Child::Leaf(leaf) => return Descent { leaf, bits },
                Child::Branch(branch) => link = &branch.links[rest.digit(0)],
            }
            (bits, rest) = (bits + DIGIT_BITS, rest.without_first(DIGIT_BITS));
        }
    }

    #[inline]
    pub(super) fn follow<'g>(link: &'g AtomicUsize, _guard: &'g Guard) -> (Link, Child<'g, F>) {
        // Acquire pairs with `replace`.
        let link = Link(link.load(Ordering::Acquire));
        // SAFETY: it was reached from the root under the guard, and nodes are retired.
        (link, unsafe { link.child() })
    }

    /// Shows `each` every leaf, for an owner that is being dropped.
    pub(crate) fn for_each_leaf(&mut self, mut each: impl FnMut(RawLeaf<'_, F>)) {
        let mut links: Vec<_> = self.roots.iter().rev().collect();
        while let Some(link) = links.pop() {
            // SAFETY: the borrow keeps every node in the trie.
            match unsafe { Link(link.load(Ordering::Relaxed)).child() } {
                Child::Leaf(leaf) => each(leaf),
                Child::Branch(branch) => links.extend(branch.links.iter().rev()),
            }
        }
    }
}

impl<F: Format, const ROOTS: usize> Drop for Trie<F, ROOTS> {
    fn drop(&mut self) {
        for root in &self.roots {
            // SAFETY: nothing can read the trie any more.
            unsafe { Link(root.load(Ordering::Relaxed)).free_tree::<F>(&mut Spares::default()) };
        }
    }
}
