//! The few values of a large block that came late, or after one that did.

use std::iter;

use crate::base::sync::sized;

/// Some of a block's unsorted values, as a bit for each one's link.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Unsorted(pub(super) u64);

impl Unsorted {
    /// Only a block's first links can be unsorted. A word has a bit for each, and one to freeze it.
    pub(super) const LINKS: usize = sized(63, 3);

    pub(super) const NONE: Self = Self(0);

    #[inline]
    pub(super) fn is_empty(self) -> bool {
        self == Self::NONE
    }

    #[inline]
    pub(super) fn len(self) -> usize {
        if self.is_empty() { 0 } else { self.count() }
    }

    /// Out of line, or every call would count the bits. That takes 20 instructions on a baseline x86-64.
    #[cold]
    #[inline(never)]
    fn count(self) -> usize {
        self.0.count_ones() as usize
    }

    #[inline]
    pub(super) fn with(self, link: usize) -> Self {
        Self(self.0 | 1 << link)
    }

    #[inline]
    pub(super) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    #[inline]
    pub(super) fn links(self) -> impl Iterator<Item = usize> {
        let sets = iter::successors(Some(self.0), |bits| Some(bits & bits.wrapping_sub(1)));
        sets.map_while(|bits| (bits != 0).then(|| bits.trailing_zeros() as usize))
    }
}

impl FromIterator<usize> for Unsorted {
    #[inline]
    fn from_iter<I: IntoIterator<Item = usize>>(links: I) -> Self {
        links.into_iter().fold(Self::NONE, Self::with)
    }
}
