//! The two kinds of packed word in the trie.
//!
//! ```text
//!         63           48 47                     3   2    1        0
//! slot   | tag           | address of the item     | 0 | tombstone | frozen |
//! link   | leaf capacity | address of the child    | 0 | 0         | frozen |
//! ```
//!
//! With the capacity in the link and the tag in the slot, a look-up reads no header, and a rebuild
//! reads no item. A capacity of zero marks a branch.

use std::ptr::{self, NonNull};
use std::{array, slice};

use super::leaf::Leaf;
use super::{FAN_OUT, Item};
use crate::base::sync::{AtomicUsize, Ordering};
use crate::cores::support::{Bin, Retired};

const FROZEN: usize = 1;
const TOMBSTONE: usize = 2;
const HIGH_SHIFT: u32 = 48;
const ADDRESS: usize = (1 << HIGH_SHIFT) - 8;

fn pack<T>(high: u16, target: NonNull<T>) -> usize {
    let address = target.as_ptr().expose_provenance();
    assert!(
        address & !ADDRESS == 0,
        "transom needs heap addresses that fit in 48 bits"
    );
    usize::from(high) << HIGH_SHIFT | address
}

#[inline]
fn target<T>(word: usize) -> *mut T {
    ptr::with_exposed_provenance_mut(word & ADDRESS)
}

/// Stops a slot or a link from changing. A load after this gives its last value.
#[inline]
pub(super) fn freeze(word: &AtomicUsize) {
    word.fetch_or(FROZEN, Ordering::Relaxed);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Slot(pub(super) usize);

impl Slot {
    pub(super) const EMPTY: Self = Self(0);
    pub(super) const TOMBSTONE: Self = Self(TOMBSTONE);

    #[inline]
    pub(super) fn filled<T>(tag: u16, item: NonNull<T>) -> Self {
        Self(pack(tag, item))
    }

    /// Whether it has never been filled. It may be frozen.
    #[inline]
    pub(super) fn is_empty(self) -> bool {
        self.0 & !FROZEN == 0
    }

    #[inline]
    pub(super) fn is_filled(self) -> bool {
        self.0 & ADDRESS != 0
    }

    #[inline]
    pub(super) fn is_frozen(self) -> bool {
        self.0 & FROZEN != 0
    }

    #[inline]
    pub(super) fn thawed(self) -> Self {
        Self(self.0 & !FROZEN)
    }

    #[inline]
    pub(super) fn tag(self) -> u16 {
        (self.0 >> HIGH_SHIFT) as u16
    }

    #[inline]
    pub(super) fn item<T>(self) -> NonNull<T> {
        NonNull::new(target(self.0)).expect("the slot is filled")
    }
}

/// A leaf's number of words in 16 bits: a small number, and a shift.
#[derive(Clone, Copy)]
pub(super) struct Capacity(u16);

impl Capacity {
    const NUMBER_BITS: u32 = 8;

    /// Rounded to the nearest of a few sizes, so that an old leaf is likely to fit a new one.
    pub(super) fn about(words: usize) -> Self {
        let shift = words.ilog2().saturating_sub(3);
        Self((shift << Self::NUMBER_BITS) as u16 | ((words + (1 << shift) / 2) >> shift) as u16)
    }

    #[inline]
    pub(super) fn words(self) -> usize {
        usize::from(self.0 % (1 << Self::NUMBER_BITS)) << (self.0 >> Self::NUMBER_BITS)
    }
}

pub(super) struct Branch {
    pub(super) links: [AtomicUsize; FAN_OUT],
}

pub(super) enum Child<'g, T> {
    Leaf(Leaf<'g, T>),
    Branch(&'g Branch),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Link(pub(super) usize);

impl Link {
    pub(super) fn new_leaf(capacity: Capacity, words: Box<[AtomicUsize]>) -> Self {
        assert_eq!(capacity.words(), words.len());
        Self(pack(
            capacity.0,
            NonNull::from(Box::leak(words)).cast::<AtomicUsize>(),
        ))
    }

    pub(super) fn new_branch(children: [Self; FAN_OUT]) -> Self {
        let links = array::from_fn(|digit| AtomicUsize::new(children[digit].0));
        Self(pack(
            0,
            NonNull::from(Box::leak(Box::new(Branch { links }))),
        ))
    }

    pub(super) fn is_frozen(self) -> bool {
        self.0 & FROZEN != 0
    }

    pub(super) fn thawed(self) -> Self {
        Self(self.0 & !FROZEN)
    }

    /// `None` for a branch.
    #[inline]
    pub(super) fn leaf_words(self) -> Option<usize> {
        let capacity = (self.0 >> HIGH_SHIFT) as u16;
        (capacity != 0).then(|| Capacity(capacity).words())
    }

    /// # Safety
    ///
    /// The child must not be freed during `'g`.
    #[inline]
    pub(super) unsafe fn child<'g, T: Item>(self) -> Child<'g, T> {
        // SAFETY: a link is made only by `new_leaf` and `new_branch`, from just such allocations.
        unsafe {
            match self.leaf_words() {
                Some(len) => Child::Leaf(Leaf::new(slice::from_raw_parts(target(self.0), len))),
                None => Child::Branch(&*target(self.0)),
            }
        }
    }

    /// Frees the child alone.
    ///
    /// # Safety
    ///
    /// Nothing may use the child again.
    pub(super) unsafe fn free(self) {
        // SAFETY: as in `child`, and both constructors leaked a box.
        unsafe {
            match self.leaf_words() {
                Some(len) => drop(Box::<[AtomicUsize]>::from_raw(
                    ptr::slice_from_raw_parts_mut(target(self.0), len),
                )),
                None => drop(Box::<Branch>::from_raw(target(self.0))),
            }
        }
    }

    /// Frees the child and every node below it, showing `each` the items.
    ///
    /// # Safety
    ///
    /// Nothing may use any of those nodes again.
    pub(super) unsafe fn free_tree<T: Item>(self, each: &mut impl FnMut(NonNull<T>)) {
        // SAFETY: by the contract; each node is freed after its last use here.
        unsafe {
            match self.child::<T>() {
                Child::Leaf(leaf) => leaf.filled().for_each(|(slot, _)| each(slot.item())),
                Child::Branch(branch) => {
                    for link in &branch.links {
                        Self(link.load(Ordering::Relaxed)).free_tree(each);
                    }
                }
            }
            self.free();
        }
    }

    /// Frees the child alone, once its readers have finished.
    ///
    /// # Safety
    ///
    /// The caller must be the one who unlinked it.
    pub(super) unsafe fn retire(self, bin: &mut Bin) {
        // SAFETY: both constructors leaked a box, of words alone, and a node is unlinked once.
        unsafe {
            match self.leaf_words() {
                Some(len) => bin.retire_words(NonNull::slice_from_raw_parts(
                    NonNull::new_unchecked(target(self.0)),
                    len,
                )),
                None => bin.retire(
                    Retired::boxed::<Branch>(NonNull::new_unchecked(target(self.0))),
                    size_of::<Branch>(),
                ),
            }
        }
    }
}
