//! What a look-up prefetches: the block that an item points to, and the two places in it that a call reads.

use std::ptr;

use crate::base::prefetch::{CACHE_LINE, prefetch};
use crate::base::sync::{AtomicUsize, Ordering};

/// Where each of a hint's two places is, as a byte that counts cache lines from the block's first.
/// An address has no bits this high.
const PLACE_SHIFTS: [u32; 2] = [48, 56];

/// The last byte of a block's header, which may be on its second cache line.
const END_OF_HEADER: usize = 39;

/// Where a block was, and two places in it. An address alone is a hint too, with both at its start.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Hint(pub(crate) usize);

impl Hint {
    /// The places are `offsets` bytes into the block. Beyond 16 KiB it names the wrong lines.
    #[inline]
    pub(crate) fn new(address: usize, offsets: [usize; 2]) -> Self {
        let line = |offset| usize::from(((address % CACHE_LINE + offset) / CACHE_LINE) as u8);
        Self(address | line(offsets[0]) << PLACE_SHIFTS[0] | line(offsets[1]) << PLACE_SHIFTS[1])
    }

    /// Starts to load the block's header, and two cache lines at each place, all at once.
    #[inline]
    pub(crate) fn prefetch(self) {
        let header = ptr::without_provenance::<u8>(self.0 % (1 << PLACE_SHIFTS[0]));
        prefetch(header);
        prefetch(header.wrapping_add(END_OF_HEADER));
        for shift in PLACE_SHIFTS {
            let line = header.wrapping_add(usize::from((self.0 >> shift) as u8) * CACHE_LINE);
            prefetch(line);
            prefetch(line.wrapping_add(CACHE_LINE));
        }
    }
}

/// The word that holds one slot's hint, if the slot has one.
#[derive(Clone, Copy)]
pub(crate) struct HintCell<'g>(pub(super) Option<&'g AtomicUsize>);

impl HintCell<'_> {
    pub(crate) const NONE: Self = Self(None);

    #[inline]
    pub(super) fn get(self) -> Hint {
        Hint(self.0.map_or(0, |word| word.load(Ordering::Relaxed)))
    }

    #[inline]
    pub(super) fn set(self, hint: Hint) {
        self.0.inspect(|word| word.store(hint.0, Ordering::Relaxed));
    }

    /// Writes only if that changes it, since other cores read its cache line.
    #[inline]
    pub(crate) fn refresh(self, current: impl FnOnce() -> Hint) {
        if let Some(hint) = self.0.map(|_| current()).filter(|&hint| hint != self.get()) {
            self.set(hint);
        }
    }
}
