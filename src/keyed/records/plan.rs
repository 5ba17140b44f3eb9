//! Where the parts of a leaf lie, and how its buckets are packed.
//!
//! ```text
//!          63       62      42 41      21 20       0
//! word   | frozen | bucket 2 | bucket 1 | bucket 0 |         bucket: | tag | number of the record, plus one |
//! ```
//!
//! A bucket of zero is empty, and any other with no number is a tombstone. The buckets of a word fill in order.

use std::alloc::Layout;

use super::shape::{MAX_ALIGN, Shaped};
use crate::base::prefetch::CACHE_LINE;
use crate::base::sync::{AtomicU32, AtomicU64, RelaxedU64};
use crate::keyed::trie::KeyHash;

pub(super) const BUCKET_BITS: u32 = 21;
pub(super) const BUCKET: u64 = (1 << BUCKET_BITS) - 1;
/// Also the top bit of a bucket, which no number reaches.
pub(super) const TOMBSTONE: u64 = 1 << (BUCKET_BITS - 1);
pub(super) const FROZEN: u64 = 1 << 63;
/// The lowest bit of each bucket.
pub(super) const EACH: u64 = 1 | 1 << BUCKET_BITS | 1 << (2 * BUCKET_BITS);
/// The bits of a bucket that number its record, enough for any leaf that can split. A larger leaf, of keys that
/// hash alike, takes more from the tag.
const USUAL_NUMBER_BITS: u32 = 10;

/// The top bit of each bucket that is zero.
#[inline(always)]
pub(super) fn zeros(word: u64) -> u64 {
    let low = (TOMBSTONE - 1) * EACH;
    !(((word & low) + low) | word) & (TOMBSTONE * EACH)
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
        self.0 * 15 / 32 + 1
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

    #[inline(always)]
    fn number_bits(self) -> u32 {
        (self.0 | 1 << (USUAL_NUMBER_BITS - 1)).ilog2() + 1
    }

    #[inline(always)]
    pub(super) fn number_mask(self) -> u64 {
        (1 << self.number_bits()) - 1
    }

    /// The hash's low byte picks the home word, and the bits above it are the tag.
    #[inline(always)]
    pub(super) fn tag(self, hash: KeyHash) -> u64 {
        u64::from(hash.to_bits() >> u8::BITS) << self.number_bits() & BUCKET
    }
}
