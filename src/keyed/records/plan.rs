//! Where the parts of a leaf lie, and how its buckets are packed.
//!
//! ```text
//!          63       62      42 41      21 20       0
//! word   | frozen | bucket 2 | bucket 1 | bucket 0 |     bucket: | tombstone | tag | number of the record, plus one |
//! ```
//!
//! A bucket of zero is empty. The buckets of a word fill in order.

use std::alloc::Layout;

use super::shape::{MAX_ALIGN, Shaped};
use crate::base::prefetch::CACHE_LINE;
use crate::base::sync::{AtomicU32, AtomicU64, RelaxedU64};
use crate::keyed::trie::KeyHash;

pub(super) const BUCKET_BITS: u32 = 21;
pub(super) const BUCKET: u64 = (1 << BUCKET_BITS) - 1;
/// The top bit of a bucket, which neither a tag nor a number reaches.
pub(super) const TOMBSTONE: u64 = 1 << (BUCKET_BITS - 1);
pub(super) const FROZEN: u64 = 1 << 63;
/// The lowest bit of each bucket.
pub(super) const EACH: u64 = 1 | 1 << BUCKET_BITS | 1 << (2 * BUCKET_BITS);

/// The top bit of each bucket that is zero, in a word that has no top bit set.
#[inline(always)]
pub(super) fn zeros(word: u64) -> u64 {
    !(word + (TOMBSTONE - 1) * EACH) & (TOMBSTONE * EACH)
}

/// Whether the word has no empty bucket.
#[inline(always)]
pub(super) fn is_full(word: u64) -> bool {
    word & BUCKET << (2 * BUCKET_BITS) != 0
}

/// Where the first empty bucket starts, in a word that has one.
#[inline(always)]
pub(super) fn first_empty(word: u64) -> u32 {
    BUCKET_BITS * (u32::from(word & BUCKET != 0) + u32::from(word & BUCKET << BUCKET_BITS != 0))
}

/// Where the first bucket starts, of those whose top bits are set in `buckets`.
#[inline(always)]
pub(super) fn first(buckets: u64) -> u32 {
    buckets.trailing_zeros() + 1 - BUCKET_BITS
}

pub(super) fn layout(bytes: usize) -> Layout {
    Layout::from_size_align(bytes, CACHE_LINE).expect("a leaf fits in memory")
}

/// On one cache line. A look-up does not read it.
pub(super) struct Header {
    /// The records that have been handed out. It may pass their number.
    pub(super) reserved: AtomicU32,
    /// The records that came with the leaf, in deadline order. The rest are its *tail*.
    pub(super) sorted: u32,
    /// One more than that of any leaf that it replaced.
    pub(super) generation: u32,
    pub(super) bytes: u32,
    /// The [`Version`](super::version::Version) of a record in the tail is this plus its number.
    pub(super) first_version: u64,
    /// No later than any record that has been published in the tail.
    pub(super) earliest_in_tail: AtomicU64,
    /// The deadline of the leaf's timer.
    pub(super) armed: AtomicU64,
    /// The slot that holds that timer. This and the next two are hints.
    pub(super) timer_slot: RelaxedU64,
    /// Every record before this one has left.
    pub(super) cursor: RelaxedU64,
    /// About how many records have left.
    pub(super) ended: RelaxedU64,
}

/// The layout of a leaf that has this many records.
#[derive(Clone, Copy)]
pub(super) struct Plan(pub(super) usize);

impl Plan {
    /// A full leaf has seven buckets in ten filled, so a probe always ends.
    #[inline(always)]
    pub(super) fn words(self) -> usize {
        (self.0 as u32 * 15 / 32) as usize + 1
    }

    #[inline(always)]
    pub(super) fn word_offset(self, word: usize) -> usize {
        size_of::<Header>() + word * size_of::<AtomicU64>()
    }

    #[inline(always)]
    pub(super) fn record_offset(self, number: usize, shape: impl Shaped) -> usize {
        // A mask, since `next_multiple_of` would cost a look-up three more instructions.
        let first = (self.word_offset(self.words()) + MAX_ALIGN - 1) & !(MAX_ALIGN - 1);
        first + number * usize::from(shape.offsets().next)
    }

    /// The word at which a probe starts.
    #[inline(always)]
    pub(super) fn home(self, hash: KeyHash) -> usize {
        (usize::from(hash.tag()) * self.words()) >> u16::BITS
    }

    #[inline(always)]
    pub(super) fn after(self, word: usize) -> usize {
        if word + 1 == self.words() {
            0
        } else {
            word + 1
        }
    }

    /// The bits of a bucket that number its record. The larger the leaf, the more they take from the tag.
    #[inline(always)]
    pub(super) fn number_mask(self) -> u64 {
        u64::MAX >> (self.0 as u64 | 1).leading_zeros()
    }

    #[inline(always)]
    pub(super) fn tag_mask(self) -> u64 {
        self.number_mask() ^ (TOMBSTONE - 1)
    }

    /// Its bits are among the hash's low ones, which the trie reaches last.
    #[inline(always)]
    pub(super) fn tag(self, hash: KeyHash) -> u64 {
        u64::from(hash.to_bits()) & self.tag_mask()
    }
}
