//! Following a link to its node, and freeing nodes.

use std::alloc::Layout;
use std::marker::PhantomData;
use std::num::NonZero;
use std::ptr::NonNull;

use super::hash::FAN_OUT;
use super::link::{LeafSize, Link};
use crate::base::sync::{AtomicUsize, Ordering};
use crate::reclaim::{Memory, Pointer, RetireList, Spares, Unlinked, Weight};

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

pub(super) struct Branch {
    pub(super) links: [AtomicUsize; FAN_OUT],
}

impl Branch {
    pub(super) fn build(children: [Link; FAN_OUT]) -> Link {
        let links = children.map(|child| AtomicUsize::new(child.0));
        Link::new(None, Pointer::into_raw(Box::new(Self { links })))
    }
}

/// A leaf that was in a trie under a guard which lasts for `'g`.
pub(crate) struct RawLeaf<'g, F> {
    start: NonNull<u8>,
    size: usize,
    _format: PhantomData<&'g fn(F) -> F>,
}

impl<F> Clone for RawLeaf<'_, F> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<F> Copy for RawLeaf<'_, F> {}

impl<F> RawLeaf<'_, F> {
    #[inline]
    pub(crate) fn start(self) -> NonNull<u8> {
        self.start
    }

    #[inline]
    pub(crate) fn size(self) -> usize {
        self.size
    }
}

/// A leaf that is not in a trie yet. It leaks unless it is given to one.
pub(crate) struct NewLeaf<F>(Link, PhantomData<fn(F) -> F>);

impl<F: Format> NewLeaf<F> {
    /// # Safety
    ///
    /// `memory` holds a whole leaf of this format and size.
    pub(crate) unsafe fn new(memory: Memory, size: LeafSize) -> Self {
        Self(Link::new(Some(size), memory.into_raw()), PhantomData)
    }

    pub(super) fn link(self) -> Link {
        self.0
    }
}

pub(super) enum Child<'g, F> {
    Leaf(RawLeaf<'g, F>),
    Branch(&'g Branch),
}

/// Owns a link's node, and nothing below it. It leaks unless it is recycled.
struct Node<F>(Link, PhantomData<fn(F) -> F>);

// SAFETY: the link travels as an address, and any address but null is valid for `()`.
unsafe impl<F: Format> Pointer for Node<F> {
    type Target = ();

    fn into_raw(self) -> NonNull<()> {
        NonNull::without_provenance(NonZero::new(self.0.0).expect("a link has an address"))
    }

    unsafe fn from_raw(raw: NonNull<()>) -> Self {
        Self(Link(raw.addr().get()), PhantomData)
    }

    fn recycle(self, spares: &mut Spares) {
        // SAFETY: `self` owns the node, which `NewLeaf::new` or `Branch::build` leaked.
        unsafe {
            match self.0.child::<F>() {
                Child::Leaf(leaf) => spares.put(Memory::from_raw(leaf.start, F::layout(leaf))),
                Child::Branch(_) => drop(Box::<Branch>::from_raw(self.0.target())),
            }
        }
    }
}

impl Link {
    /// # Safety
    ///
    /// It was made for a trie of format `F`, and its node is not freed during `'g`.
    #[inline]
    pub(super) unsafe fn child<'g, F>(self) -> Child<'g, F> {
        // SAFETY: a link is made only by `NewLeaf::new` and `Branch::build`, from such allocations.
        unsafe {
            match self.leaf_size() {
                Some(size) => Child::Leaf(RawLeaf {
                    start: NonNull::new_unchecked(self.target()),
                    size,
                    _format: PhantomData,
                }),
                None => Child::Branch(&*self.target()),
            }
        }
    }

    /// Frees the node and every node below it.
    ///
    /// # Safety
    ///
    /// They were made for a trie of format `F`, and nothing uses them again.
    pub(super) unsafe fn free_tree<F: Format>(self, spares: &mut Spares) {
        // SAFETY: by the contract; each node is freed after its last use here.
        unsafe {
            if let Child::<F>::Branch(branch) = self.child() {
                (branch.links.iter())
                    .for_each(|link| Self(link.load(Ordering::Relaxed)).free_tree::<F>(spares));
            }
        }
        Node::<F>(self, PhantomData).recycle(spares);
    }

    /// Frees the node alone, once its readers have finished.
    ///
    /// # Safety
    ///
    /// The caller unlinked it from a trie of format `F`, or else made it for one and never shared it.
    pub(super) unsafe fn retire<F: Format>(self, retired: &mut RetireList) {
        // SAFETY: by the contract.
        let (node, child) = unsafe {
            let node = Node::<F>(self, PhantomData).into_raw();
            (Unlinked::<Node<F>>::new(node), self.child())
        };
        let bytes = match child {
            Child::Leaf(leaf) => F::layout(leaf).size(),
            Child::Branch(_) => size_of::<Branch>(),
        };
        retired.retire(node, Weight::trie_node(bytes));
    }
}
