//! One bucket of a leaf.
//!
//! ```text
//!  63           48 47                     3   2    1        0
//! | tag           | address of the item     | 0 | tombstone | frozen |
//! ```
//!
//! With the tag in the bucket, a rebuild reads no item unless it splits the leaf.

use std::ptr::NonNull;

use crate::base::sync::{AtomicUsize, Ordering};
use crate::keyed::trie::{pack, target};

const FROZEN: usize = 1;
const TOMBSTONE: usize = 2;

/// Stops a bucket from changing. A load after this gives its last value.
#[inline]
pub(super) fn freeze(bucket: &AtomicUsize) {
    bucket.fetch_or(FROZEN, Ordering::Relaxed);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Bucket(pub(super) usize);

impl Bucket {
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
        !target::<()>(self.0).is_null()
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
        (self.0 >> (usize::BITS - u16::BITS)) as u16
    }

    #[inline]
    pub(super) fn item<T>(self) -> NonNull<T> {
        NonNull::new(target(self.0)).expect("the bucket is filled")
    }
}
