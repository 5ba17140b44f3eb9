//! One key's calls, in one allocation.
//!
//! ```text
//!  | header | the ring's cells | a ledger for each lifetime, or none | the line, if tasks wait |
//! ```
//!
//! Only the cells and the hints change.

use std::alloc::Layout;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;

use super::ledger::Ledger;
use super::line::Line;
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
    /// How often the key has been removed while a line kept its entry. That ends a reservation too.
    removals: u32,
    capacity: u16,
    shift: u8,
    /// Twice the number of ledgers, and one more for a line.
    parts: u8,
    witness: Witness,
}

const _: () = {
    assert!(align_of::<Header>() == 8 && align_of::<AtomicU64>() == 8);
    assert!(align_of::<Ledger>() == 8 && align_of::<Arc<Line>>() <= 8);
};

const fn cell_offset(index: usize) -> usize {
    size_of::<Header>() + index * size_of::<AtomicU64>()
}

impl Header {
    #[inline]
    fn line_offset(&self) -> usize {
        cell_offset(self.capacity.into()) + usize::from(self.parts / 2) * size_of::<Ledger>()
    }

    /// Each part is aligned, since the parts before it are whole words.
    fn layout(&self) -> Layout {
        let size = self.line_offset() + usize::from(self.parts % 2) * size_of::<Arc<Line>>();
        Layout::from_size_align(size, align_of::<Self>()).expect("a block fits in memory")
    }
}

/// The indices at which the ring's searches start: the tail, and the heads of the first three limits.
/// A limit's *head* is the oldest call in the ring that counts against it.
/// Later limits share the third's.
#[derive(Clone, Copy)]
pub(super) struct Hints(u64);

impl Hints {
    pub(super) const HEADS: usize = 3;
    const BITS: usize = u16::BITS as usize;
    /// The top bit of the third head, which no index needs.
    const URGENT: u64 = 1 << 63;

    /// From the tail, and up to [`HEADS`](Self::HEADS) heads.
    #[inline]
    pub(super) fn new(tail: usize, heads: impl IntoIterator<Item = usize>) -> Self {
        let fields = heads.into_iter().zip(1..);
        let fields = fields.map(|(index, field)| (index as u64) << (Self::BITS * field));
        Self(fields.fold(tail as u64, |hints, head| hints | head))
    }

    #[inline]
    fn tail(self) -> usize {
        usize::from(self.0 as u16)
    }

    #[inline]
    pub(super) fn head(self, limit: usize) -> usize {
        let field = Self::HEADS.min(1 + limit);
        usize::from(((self.0 & !Self::URGENT) >> (Self::BITS * field)) as u16)
    }

    /// Whether a correction has frozen the ring, after it had lost to another change.
    pub(super) fn is_urgent(self) -> bool {
        self.0 & Self::URGENT != 0
    }

    pub(super) fn urgent(self) -> Self {
        Self(self.0 | Self::URGENT)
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
            slice::from_raw_parts(first.cast().as_ptr(), usize::from(self.0.parts / 2))
        }
    }

    #[inline]
    pub(super) fn line(self) -> Option<&'a Arc<Line>> {
        // SAFETY: if `parts` is odd, `OwnedBlock::new` wrote one there, in the header's allocation.
        (self.0.parts % 2 == 1).then(|| unsafe {
            self.0
                .as_raw()
                .byte_add(self.0.line_offset())
                .cast()
                .as_ref()
        })
    }

    /// Whether it has neither ledgers nor a line.
    #[inline]
    pub(super) fn is_only_a_ring(self) -> bool {
        self.0.parts == 0
    }

    #[inline]
    pub(super) fn removals(self) -> u32 {
        self.0.removals
    }

    #[inline]
    pub(super) fn as_of(self) -> Timestamp {
        self.0.as_of
    }

    pub(super) fn bytes(self) -> usize {
        self.0.layout().size()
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
        (ledgers, line): (&mut Vec<Ledger>, Option<&Arc<Line>>),
        (as_of, removals): (Timestamp, u32),
        spares: &mut Spares,
    ) -> Self {
        assert!(calls.len().max(1) < capacity);
        let parts = 2 * ledgers.len() + usize::from(line.is_some());
        let header = Header {
            base: format.base,
            as_of,
            hints: AtomicU64::new(Hints::new(calls.len(), []).0),
            removals,
            capacity: capacity.try_into().expect("a ring is small"),
            shift: format.shift,
            parts: parts.try_into().expect("a limiter has few limits"),
            witness: Witness::new(),
        };
        let start = spares.take(header.layout()).into_raw();
        // A block with no call is born frozen, since its first call may need a permit or an earlier timer.
        let values = format.cells(calls, capacity, calls.is_empty() && ledgers.is_empty());
        // SAFETY: the layout is a header, `capacity` cells, that many ledgers and any line, at these offsets.
        unsafe {
            if let Some(line) = line {
                (start.add(header.line_offset()).cast()).write(Arc::clone(line));
            }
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
        let layout = block.0.layout();
        // SAFETY: `self` owns it, and nothing reads it again.
        drop(block.line().map(|line| unsafe { ptr::read(line) }));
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
