//! The lock-free hash trie under every keyed store.
//!
//! It is shallow, goes by the top bits of the hash, and ends in small open-addressed tables. What those
//! hold is up to a [`Format`]: pointers in the [`index`](super::index), or [`records`](super::records).
//!
//! * A **leaf** that is crowded or sparse is rebuilt: it is frozen, its contents are copied into a leaf of
//!   the right size or a branch of new leaves, and its link is swapped.
//! * A **branch** whose leaves have become small is merged in the same way, by freezing its links.
//!
//! A frozen word never changes, so any thread that meets one can finish the job, and the CAS on the
//! parent's link picks whose copy stands. Readers ignore freezing: a frozen leaf holds what was true
//! at some moment of their call. No step touches more than one leaf's worth of keys, unless more
//! than that share 21 bits of hash, and none calls the user's `Hash` or `Eq`.

mod link;
mod node;
mod resize;

use std::alloc::Layout;
use std::array;
use std::marker::PhantomData;

use self::link::Link;
pub(crate) use self::link::{LeafSize, pack, target};
use self::node::Child;
pub(crate) use self::node::{NewLeaf, RawLeaf};
pub(crate) use self::resize::{Copier, Successor};
use crate::base::sync::{AtomicUsize, Ordering, sized};
use crate::reclaim::{Guard, Spares};

/// The bits of hash that one branch consumes.
const DIGIT_BITS: u32 = sized(4, 1) as u32;
pub(crate) const FAN_OUT: usize = 1 << DIGIT_BITS;
/// A leaf that is reached by this many bits is not split. The rest place keys within it.
const TRIE_BITS: u32 = sized(21, 2) as u32;

/// A key's hash, well mixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KeyHash(u32);

impl KeyHash {
    /// Where a scan of a whole trie starts.
    pub(crate) const FIRST: Self = Self(0);

    /// Mixes once more, since a user's hasher may leave some of its bits constant.
    #[inline]
    pub(crate) fn new(hash: u64) -> Self {
        Self(((hash ^ hash >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as u32)
    }

    /// For keeping it in an atomic.
    #[inline]
    pub(crate) fn to_bits(self) -> u32 {
        self.0
    }

    #[inline]
    pub(crate) fn from_bits(bits: u32) -> Self {
        Self(bits)
    }

    /// The first hash that comes after this one and differs in the top `bits`.
    #[inline]
    pub(crate) fn after_prefix(self, bits: u32) -> Option<Self> {
        (self.0 | u32::MAX >> bits).checked_add(1).map(Self)
    }

    /// The child to follow, in a branch that is reached by `bits` bits.
    #[inline]
    pub(crate) fn digit(self, bits: u32) -> usize {
        (self.0 << bits >> (u32::BITS - DIGIT_BITS)) as usize
    }

    /// Places a key within its leaf. Its top byte is unused by the trie.
    #[inline]
    pub(crate) fn tag(self) -> u16 {
        (self.0 as u16).swap_bytes()
    }
}

/// A kind of leaf.
///
/// # Safety
///
/// `layout` gives the layout that the leaf was allocated with. Its memory needs no dropping.
pub(crate) unsafe trait Format: Sized + 'static {
    /// A branch becomes a leaf when the sizes of its leaves add up to no more than this.
    const MERGE_UP_TO: usize;

    fn layout(leaf: RawLeaf<'_, Self>) -> Layout;
}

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
    const ROOT_BITS: u32 = ROOTS.ilog2();

    pub(crate) fn new(empty: impl Fn() -> NewLeaf<F>) -> Self {
        Self {
            roots: array::from_fn(|_| AtomicUsize::new(empty().link().0)),
            _format: PhantomData,
        }
    }

    #[inline]
    fn root(&self, hash: KeyHash) -> &AtomicUsize {
        &self.roots[hash.0.unbounded_shr(u32::BITS - Self::ROOT_BITS) as usize]
    }

    #[inline]
    pub(crate) fn descend<'g>(&'g self, hash: KeyHash, guard: &'g Guard) -> Descent<'g, F> {
        let (mut link, mut bits) = (self.root(hash), Self::ROOT_BITS);
        loop {
            match Self::follow(link, guard).1 {
                Child::Leaf(leaf) => return Descent { leaf, bits },
                Child::Branch(branch) => link = &branch.links[hash.digit(bits)],
            }
            bits += DIGIT_BITS;
        }
    }

    #[inline]
    fn follow<'g>(link: &'g AtomicUsize, _guard: &'g Guard) -> (Link, Child<'g, F>) {
        // Acquire pairs with `replace`.
        let link = Link(link.load(Ordering::Acquire));
        // SAFETY: it was reached from the root under the guard, and nodes are retired.
        (link, unsafe { link.child() })
    }

    /// Shows `each` every leaf, for an owner that is being dropped.
    pub(crate) fn for_each_leaf(&mut self, mut each: impl FnMut(RawLeaf<'_, F>)) {
        for root in &self.roots {
            // SAFETY: the borrow keeps every node in the trie.
            unsafe { Link(root.load(Ordering::Relaxed)).for_each_leaf(&mut each) };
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
