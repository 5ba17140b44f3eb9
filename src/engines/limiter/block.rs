//! One key's calls, in one allocation.
//!
//! ```text
//!  | header | the ring's cells | a ledger for each lifetime, or none | a trailer, if tasks have waited |
//! ```
//!
//! Only the cells and the [`SearchStarts`] change.

use std::sync::Arc;

use super::ledger::Ledger;
use super::line::Line;
use super::ring::{Charge, Format};
use crate::base::sync::{AtomicU64, Ordering, Witness};
use crate::base::time::Timestamp;
use crate::keyed::table::{self, SharedBlock};
use crate::reclaim::{self, NewThin, Spares};

/// The header of a block.
pub(crate) struct Calls {
    /// Of the ring's [`Format`], whose shift is the allocation's tag.
    pub(super) base: Timestamp,
    /// When the block was made.
    pub(super) as_of: Timestamp,
    hints: AtomicU64,
    pub(super) witness: Witness,
}

// Every key pays for this, so whatever few keys need belongs in the trailer.
#[cfg(not(crossbeam_loom))]
const _: () = assert!(reclaim::Thin::<Calls>::cell_offset(0) == 32);

/// What only a key that tasks have waited for needs.
#[derive(Clone, Default)]
pub(crate) struct Trailer {
    pub(super) line: Option<Arc<Line>>,
    /// How often the key has been removed while a line kept its entry. That ends a reservation too.
    pub(super) removals: u32,
}

// SAFETY: atomics, ledgers and a line are all `Send` and `Sync`.
unsafe impl reclaim::Header for Calls {
    type Cell = AtomicU64;
    type Part = Ledger;
    type Trailer = Trailer;

    fn dispose(_: &mut [AtomicU64], ledgers: impl Iterator<Item = Ledger>, _: Option<&mut Spares>) {
        ledgers.for_each(drop);
    }
}

impl table::Header for Calls {
    /// The ring's tail, and its first limit's head.
    #[inline(always)]
    fn ends(&self) -> [usize; 2] {
        let hints = self.hints();
        [hints.tail(), hints.head(0) + 1]
    }
}

/// The indices at which the ring's searches start: the tail, and the heads of the first three limits.
/// A limit's *head* is the oldest call in the ring that counts against it, and its search starts one cell before.
/// Later limits share the third's.
#[derive(Clone, Copy)]
pub(super) struct SearchStarts(u64);

impl SearchStarts {
    pub(super) const HEADS: usize = 3;
    const BITS: usize = u16::BITS as usize;
    /// The top bit of the third head, which no index needs.
    const URGENT: u64 = 1 << 63;

    #[inline(always)]
    pub(super) fn new(tail: usize, [first, second, third]: [usize; Self::HEADS]) -> Self {
        Self((((third << Self::BITS | second) << Self::BITS | first) << Self::BITS | tail) as u64)
    }

    #[inline]
    pub(super) fn tail(self) -> usize {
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

impl Calls {
    #[inline]
    pub(super) fn hints(&self) -> SearchStarts {
        SearchStarts(self.hints.load(Ordering::Relaxed))
    }

    #[inline]
    pub(super) fn set_hints(&self, hints: SearchStarts) {
        self.hints.store(hints.0, Ordering::Relaxed);
    }

    /// A block whose ring has `capacity` cells. The `calls` fit `format`, and are fewer than that.
    pub(super) fn allocate(
        format: Format,
        capacity: usize,
        calls: &[Charge],
        ledgers: Vec<Ledger>,
        trailer: Trailer,
        as_of: Timestamp,
        spares: &mut Spares,
    ) -> SharedBlock<Self> {
        assert!(calls.len().max(1) < capacity);
        // The calls start at index 0, which follows the last cell.
        let hints = SearchStarts::new(calls.len(), [capacity - 1; SearchStarts::HEADS]);
        let header = Self {
            base: format.base,
            as_of,
            hints: AtomicU64::new(hints.0),
            witness: Witness::new(),
        };
        // A block with no call is born frozen, since its first call may need a permit or an earlier timer.
        let is_frozen = calls.is_empty() && ledgers.is_empty();
        let empty = || Format::empty_cell(is_frozen);
        let trailer = Some(trailer).filter(|it| it.line.is_some() || it.removals > 0);
        let mut block = NewThin::new(
            header,
            format.shift,
            capacity,
            empty,
            ledgers.into_iter(),
            trailer,
            spares,
        );
        format.fill(block.get_mut().1, calls);
        block.share()
    }
}
