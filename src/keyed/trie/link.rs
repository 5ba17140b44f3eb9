//! The word that leads from a branch to its child.
//!
//! ```text
//!  63           48 47                     3   2   1       0
//! | leaf size     | address of the child    | 0 | 0 | frozen |
//! ```
//!
//! With the size in the link, a look-up reads no header. A size of zero marks a branch.

use std::ptr::{self, NonNull};

use crate::base::sync::{AtomicUsize, Ordering};

const FROZEN: usize = 1;
const HIGH_SHIFT: u32 = 48;
const ADDRESS: usize = (1 << HIGH_SHIFT) - 8;

/// A word with `high` above an address, and three bits to spare below it.
pub(crate) fn pack<T>(high: u16, target: NonNull<T>) -> usize {
    let address = target.as_ptr().expose_provenance();
    assert!(
        address & !ADDRESS == 0,
        "transom needs heap addresses that fit in 48 bits"
    );
    usize::from(high) << HIGH_SHIFT | address
}

#[inline]
pub(crate) fn target<T>(word: usize) -> *mut T {
    ptr::with_exposed_provenance_mut(word & ADDRESS)
}

/// Stops a link from changing. A load after this gives its last value.
#[inline]
pub(super) fn freeze(word: &AtomicUsize) {
    word.fetch_or(FROZEN, Ordering::Relaxed);
}

/// A leaf's size, in a unit that its format chooses: a number in the low byte, and a shift in the high.
#[derive(Clone, Copy)]
pub(crate) struct LeafSize(u16);

impl LeafSize {
    const NUMBER_BITS: u32 = 8;

    /// Rounded to the nearest of a few sizes, so that an old leaf is likely to fit a new one.
    pub(crate) fn about(size: usize) -> Self {
        let shift = size.ilog2().saturating_sub(3);
        Self((shift << Self::NUMBER_BITS) as u16 | ((size + (1 << shift) / 2) >> shift) as u16)
    }

    #[inline]
    pub(crate) fn get(self) -> usize {
        usize::from(self.0 % (1 << Self::NUMBER_BITS)) << (self.0 >> Self::NUMBER_BITS)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Link(pub(super) usize);

impl Link {
    /// `size` is `None` for a branch.
    pub(super) fn new<T>(size: Option<LeafSize>, child: NonNull<T>) -> Self {
        Self(pack(size.map_or(0, |size| size.0), child))
    }

    pub(super) fn is_frozen(self) -> bool {
        self.0 & FROZEN != 0
    }

    pub(super) fn thawed(self) -> Self {
        Self(self.0 & !FROZEN)
    }

    /// `None` for a branch.
    #[inline]
    pub(super) fn leaf_size(self) -> Option<usize> {
        let size = (self.0 >> HIGH_SHIFT) as u16;
        (size != 0).then(|| LeafSize(size).get())
    }

    #[inline]
    pub(super) fn target<T>(self) -> *mut T {
        target(self.0)
    }
}
