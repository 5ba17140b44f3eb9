//! What a look-up prefetches: the block that an item points to, and the two places in it that a call reads.

use std::ptr;

use crate::base::prefetch::{CACHE_LINE, prefetch};
use crate::base::sync::{AtomicUsize, Ordering};

/// Where each of the two places is kept, as a byte that counts cache lines from the block's first.
/// An address has no bits this high.
const PLACE_SHIFTS: [u32; 2] = [48, 56];

/// The last byte of the largest header of a block, which may be on the block's second cache line.
const END_OF_HEADER: usize = 39;

/// Where a block was, and two places in it. It is a hint: a stale one costs time and nothing else. An
/// address alone is one too, with both places at its start.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Prefetch(pub(crate) usize);

impl Prefetch {
    /// The places are `offsets` bytes into the block. Beyond 16 KiB it names the wrong lines.
    #[inline]
    pub(crate) fn new(address: usize, offsets: [usize; 2]) -> Self {
        let line = |offset| usize::from(((address % CACHE_LINE + offset) / CACHE_LINE) as u8);
        Self(address | line(offsets[0]) << PLACE_SHIFTS[0] | line(offsets[1]) << PLACE_SHIFTS[1])
    }

    /// Starts to load the block's header, and two cache lines at each place, all at once.
    #[inline]
    pub(crate) fn start(self) {
        let block = ptr::without_provenance::<u8>(self.0 % (1 << PLACE_SHIFTS[0]));
        prefetch(block);
        prefetch(block.wrapping_add(END_OF_HEADER));
        for shift in PLACE_SHIFTS {
            let line = block.wrapping_add(usize::from((self.0 >> shift) as u8) * CACHE_LINE);
            prefetch(line);
            prefetch(line.wrapping_add(CACHE_LINE));
        }
    }
}

/// The word beside a bucket that holds its item's [`Prefetch`]. Under loom there is none.
#[derive(Clone, Copy)]
pub(crate) struct PrefetchCell<'g>(pub(super) Option<&'g AtomicUsize>);

impl PrefetchCell<'_> {
    #[inline]
    pub(super) fn get(self) -> Prefetch {
        Prefetch(self.0.map_or(0, |word| word.load(Ordering::Relaxed)))
    }

    /// Writes only if that changes it, since other cores read its cache line.
    #[inline(always)]
    pub(crate) fn refresh(self, current: impl FnOnce() -> Prefetch) {
        if let Some((word, Prefetch(new))) = self.0.map(|word| (word, current()))
            && word.load(Ordering::Relaxed) != new
        {
            word.store(new, Ordering::Relaxed);
        }
    }
}
