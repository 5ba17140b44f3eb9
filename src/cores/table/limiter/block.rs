//! One key's calls, in one allocation.
//!
//! ```text
//!  | header | the ring's cells | a ledger for each lifetime, or none |
//! ```
//!
//! Only the cells and the hints change.

use std::alloc::Layout;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::{iter, slice};

use super::ledger::Ledger;
use super::ring::{Charge, Format, Ring};
use crate::base::prefetch::{CACHE_LINE, prefetch};
use crate::base::sync::{AtomicU64, Ordering, Witness};
use crate::base::time::Timestamp;
use crate::cores::index::Hint;
use crate::reclaim::{Address, Memory, Pointer, Ref, Spares};

/// Only [`OwnedBlock::new`] makes one, with the rest after it.
pub(super) struct Header {
    base: Timestamp,
    /// When it was made.
    as_of: Timestamp,
    hints: AtomicU64,
    ledgers: u32,
    capacity: u16,
    shift: u8,
    witness: Witness,
}

const _: () =
    assert!(align_of::<Header>() == 8 && align_of::<AtomicU64>() == 8 && align_of::<Ledger>() == 8);

const fn cell_offset(index: usize) -> usize {
    size_of::<Header>() + index * size_of::<AtomicU64>()
}

/// Each part is aligned, since all have one alignment.
fn layout(capacity: usize, ledgers: usize) -> Layout {
    let size = cell_offset(capacity) + ledgers * size_of::<Ledger>();
    Layout::from_size_align(size, align_of::<Header>()).expect("a block fits in memory")
}

/// The indices at which the ring's searches start: the tail, and the heads of the first three limits.
/// A limit's *head* is the oldest call in the ring that counts against it.
/// Later limits share the third's.
#[derive(Clone, Copy)]
pub(super) struct Hints(u64);

impl Hints {
    const BITS: usize = u16::BITS as usize;

    #[inline]
    pub(super) fn at_tail(index: usize) -> Self {
        Self(index as u64)
    }

    #[inline]
    fn tail(self) -> usize {
        usize::from(self.0 as u16)
    }

    #[inline]
    pub(super) fn head(self, limit: usize) -> usize {
        usize::from((self.0 >> (Self::BITS * (1 + limit.min(2)))) as u16)
    }

    /// Sets a head that is not yet set.
    #[inline]
    pub(super) fn with_head(self, limit: usize, index: usize) -> Self {
        match limit {
            0..3 => Self(self.0 | (index as u64) << (Self::BITS * (1 + limit))),
            _ => self,
        }
    }
}

/// The index's [`Hint`] is a block's address, below the cache lines of its tail and of its first limit's
/// head, a byte each.
const TAIL_SHIFT: u32 = 48;
const HEAD_SHIFT: u32 = 56;

/// Starts to load a block's header and both ends of its calls, all at once.
#[inline]
pub(super) fn prefetch_ends(Hint(hint): Hint) {
    let header = ptr::without_provenance::<u8>(hint % (1 << TAIL_SHIFT));
    prefetch(header);
    prefetch(header.wrapping_add(size_of::<Header>() - 1));
    for shift in [TAIL_SHIFT, HEAD_SHIFT] {
        let line = header.wrapping_add(usize::from((hint >> shift) as u8) * CACHE_LINE);
        prefetch(line);
        prefetch(line.wrapping_add(CACHE_LINE));
    }
}

/// A block, borrowed.
#[derive(Clone, Copy)]
pub(super) struct Block<'a>(pub(super) Ref<'a, OwnedBlock>);

impl<'a> Block<'a> {
    #[inline]
    fn cells(self) -> &'a [AtomicU64] {
        // SAFETY: `OwnedBlock::new` wrote that many cells there, in the header's allocation.
        unsafe {
            let first = self.0.as_raw().byte_add(cell_offset(0));
            slice::from_raw_parts(first.cast().as_ptr(), self.0.capacity.into())
        }
    }

    /// Empty if the ring has every call.
    #[inline]
    pub(super) fn ledgers(self) -> &'a [Ledger] {
        // SAFETY: `OwnedBlock::new` wrote that many ledgers there, in the header's allocation.
        unsafe {
            let first = self
                .0
                .as_raw()
                .byte_add(cell_offset(self.0.capacity.into()));
            slice::from_raw_parts(first.cast().as_ptr(), self.0.ledgers as usize)
        }
    }

    #[inline]
    pub(super) fn as_of(self) -> Timestamp {
        self.0.as_of
    }

    pub(super) fn bytes(self) -> usize {
        layout(self.cells().len(), self.ledgers().len()).size()
    }

    #[inline]
    pub(super) fn hints(self) -> Hints {
        Hints(self.0.hints.load(Ordering::Relaxed))
    }

    #[inline]
    pub(super) fn set_hints(self, hints: Hints) {
        self.0.hints.store(hints.0, Ordering::Relaxed);
    }

    #[inline(always)]
    pub(super) fn ring(self, hints: Hints) -> Ring<'a> {
        let Header { base, shift, .. } = *self.0;
        self.0.witness.read();
        Ring::load(self.cells(), Format { base, shift }, hints.tail())
    }

    /// For [`prefetch_ends`].
    #[inline]
    pub(super) fn hint(self) -> Hint {
        let (hints, address) = (self.hints(), self.0.as_raw().addr().get());
        let line = |index: usize| {
            (address % CACHE_LINE + cell_offset(index.saturating_sub(1))) / CACHE_LINE
        };
        Hint(address | line(hints.tail()) << TAIL_SHIFT | line(hints.head(0)) << HEAD_SHIFT)
    }
}

pub(super) struct OwnedBlock(Address<Header>);

impl OwnedBlock {
    /// A block of `calls`, which fit `format` and are fewer than `capacity`. It takes all of `ledgers`.
    pub(super) fn new(
        (format, capacity): (Format, usize),
        calls: &[Charge],
        ledgers: &mut Vec<Ledger>,
        as_of: Timestamp,
        spares: &mut Spares,
    ) -> Self {
        assert!(calls.len().max(1) < capacity);
        let header = Header {
            base: format.base,
            as_of,
            hints: AtomicU64::new(Hints::at_tail(calls.len()).0),
            ledgers: ledgers.len().try_into().expect("a limiter has few limits"),
            capacity: capacity.try_into().expect("a ring is small"),
            shift: format.shift,
            witness: Witness::new(),
        };
        let start = spares.take(layout(capacity, ledgers.len())).into_raw();
        let values = format
            .cells(calls)
            .chain(iter::repeat_n(0, capacity - calls.len()));
        // SAFETY: the layout is a header, `capacity` cells and that many ledgers, at these offsets.
        unsafe {
            start.cast().write(header);
            let cells = start.add(cell_offset(0)).cast::<AtomicU64>();
            (values.enumerate())
                .for_each(|(index, value)| cells.add(index).write(AtomicU64::new(value)));
            let first = start.add(cell_offset(capacity)).cast::<Ledger>();
            (ledgers.drain(..).enumerate())
                .for_each(|(index, ledger)| first.add(index).write(ledger));
        }
        Self(Address(start.cast()))
    }

    /// `self` is not used again.
    fn free(&mut self, mut spares: Option<&mut Spares>) {
        // SAFETY: it is freed only below, after its last use.
        let block = Block(unsafe { Ref::new(self.0.0) });
        let layout = layout(block.cells().len(), block.ledgers().len());
        for ledger in block.ledgers() {
            // SAFETY: `self` owns it, and nothing reads it again.
            let ledger = unsafe { ptr::read(ledger) };
            if let Some(spares) = &mut spares {
                ledger.recycle(spares);
            }
        }
        // SAFETY: `self` owns the header, `new` allocated it with this layout, and cells need no dropping.
        let memory = unsafe {
            self.0.0.drop_in_place();
            Memory::from_raw(self.0.0.cast(), layout)
        };
        if let Some(spares) = spares {
            spares.put(memory);
        }
    }
}

// SAFETY: the allocation stays until the pointer is taken back and dropped.
unsafe impl Pointer for OwnedBlock {
    type Target = Header;

    #[inline]
    fn into_raw(self) -> NonNull<Header> {
        ManuallyDrop::new(self).0.0
    }

    #[inline]
    unsafe fn from_raw(raw: NonNull<Header>) -> Self {
        Self(Address(raw))
    }

    fn recycle(self, spares: &mut Spares) {
        ManuallyDrop::new(self).free(Some(spares));
    }
}

impl Drop for OwnedBlock {
    fn drop(&mut self) {
        self.free(None);
    }
}
