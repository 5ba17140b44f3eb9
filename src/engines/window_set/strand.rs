//! Entries that one CPU filed in rising order, a block to a skiplist node.
//!
//! * Only the holder of the strand's [`Tail`] appends. It fills a cell, and then raises the block's
//!   `len`. A cell is never written again.
//! * Any thread strikes an entry out, by setting its bit in `struck`. Whoever sets the last bit takes
//!   the block out of the skiplist.
//!
//! So most moves touch no skiplist. A block lasts as long as its last entry: at worst a member keeps
//! one block alive, and under random moves about a fifth of one.

use std::array;
use std::ops::ControlFlow;
use std::sync::Arc;

use super::entry::{Direction, Locator, OrderEntry, OrderKey, Sequence};
use super::skiplist::Ordered;
use crate::base::sync::{AtomicU32, AtomicU64, Ordering, sized};
use crate::base::time::Timestamp;
use crate::reclaim::Guard;

/// With a skiplist node for each entry, `window-set/rescore` takes nearly three times as long. Larger blocks
/// would let one member keep more memory alive.
const CELLS: usize = sized(16, 2);
const ALL_STRUCK: u32 = (1 << CELLS) - 1;

#[repr(C)] // a strike then touches the cache line that has the reference count, and no other
struct StrandBlock {
    struck: AtomicU32,
    len: AtomicU32,
    strand: usize,
    cells: [[AtomicU64; 3]; CELLS],
}

impl StrandBlock {
    #[inline]
    fn write(&self, cell: usize, OrderEntry { key, locator }: OrderEntry) {
        let words = [key.time.as_nanos(), key.sequence.0, locator.0];
        for (atomic, word) in self.cells[cell].iter().zip(words) {
            atomic.store(word, Ordering::Relaxed);
        }
        // Release pairs with `standing`.
        self.len.store(cell as u32 + 1, Ordering::Release);
    }

    #[inline]
    fn read(&self, cell: usize) -> OrderEntry {
        let [time, sequence, locator] = self.cells[cell]
            .each_ref()
            .map(|atomic| atomic.load(Ordering::Relaxed));
        let (time, sequence) = (Timestamp::from_nanos(time), Sequence(sequence));
        OrderEntry {
            key: OrderKey { time, sequence },
            locator: Locator(locator),
        }
    }

    /// The entries that have not been struck out.
    fn standing(&self) -> impl DoubleEndedIterator<Item = OrderEntry> {
        // Acquire pairs with `strike`: whoever misses an entry sees why it went.
        let struck = self.struck.load(Ordering::Acquire);
        // Acquire pairs with `write`.
        let cells = 0..self.len.load(Ordering::Acquire) as usize;
        cells
            .filter(move |cell| struck & 1 << cell == 0)
            .map(|cell| self.read(cell))
    }
}

/// Where an entry is in a strand.
#[derive(Clone)]
pub(super) struct EntryRef {
    block: Arc<StrandBlock>,
    index: usize,
}

impl EntryRef {
    /// The number of its strand.
    #[inline]
    pub(super) fn strand(&self) -> usize {
        self.block.strand
    }

    /// Strikes the entry out, and says whether its block must now go.
    #[inline]
    pub(super) fn strike(&self) -> bool {
        let bit = 1 << self.index;
        // Release pairs with `standing`, and Acquire passes the other strikes on to the removal.
        self.block.struck.fetch_or(bit, Ordering::AcqRel) | bit == ALL_STRUCK
    }
}

/// The last entry appended to a strand.
#[derive(Default)]
pub(super) struct Tail(Option<(OrderKey, EntryRef)>);

impl Tail {
    #[inline]
    pub(super) fn is_before(&self, key: OrderKey) -> bool {
        self.0.as_ref().is_none_or(|(last, _)| *last < key)
    }
}

pub(super) struct Strand {
    number: usize,
    /// By the key of their first entries.
    blocks: Ordered<Arc<StrandBlock>>,
}

impl Strand {
    pub(super) fn new(number: usize) -> Self {
        Self {
            number,
            blocks: Ordered::new(),
        }
    }

    /// Adds an entry that `tail` is before.
    #[inline]
    pub(super) fn append(&self, tail: &mut Tail, entry: OrderEntry) -> EntryRef {
        if let Some((last, at)) = &mut tail.0
            && at.index + 1 < CELLS
        {
            (*last, at.index) = (entry.key, at.index + 1);
            at.block.write(at.index, entry);
            return at.clone();
        }
        let block = Arc::new(StrandBlock {
            struck: AtomicU32::new(0),
            len: AtomicU32::new(0),
            strand: self.number,
            cells: array::from_fn(|_| array::from_fn(|_| AtomicU64::new(0))),
        });
        block.write(0, entry);
        self.blocks.insert(entry.key, Arc::clone(&block));
        let at = EntryRef { block, index: 0 };
        tail.0 = Some((entry.key, at.clone()));
        at
    }

    /// Takes out a block whose entries have all been struck.
    pub(super) fn remove(&self, at: &EntryRef) {
        self.blocks.remove(at.block.read(0).key);
    }

    /// As [`Ordered::scan`].
    pub(super) fn scan(
        &self,
        start: OrderKey,
        direction: Direction,
        guard: &Guard,
        mut each: impl FnMut(OrderEntry) -> ControlFlow<()>,
    ) {
        let mut first_block = start;
        if direction == Direction::Ascending && start != OrderKey::FIRST {
            // The block that has the start begins before it.
            self.blocks
                .scan(start, Direction::Descending, guard, |first, _| {
                    first_block = first;
                    ControlFlow::Break(())
                });
        }
        self.blocks.scan(first_block, direction, guard, |_, block| {
            let entries = block.standing();
            match direction {
                Direction::Ascending => {
                    (entries.filter(|entry| entry.key >= start)).try_for_each(&mut each)
                }
                Direction::Descending => {
                    (entries.rev().filter(|entry| entry.key <= start)).try_for_each(&mut each)
                }
            }
        });
    }
}
