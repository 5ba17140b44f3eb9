//! Hints that one core filed in rising order, a block to a skiplist node.
//!
//! * Only the holder of the strand's [`Tail`] appends. It fills a slot, and then raises the block's
//!   `len`. A slot is never written again.
//! * Any thread strikes a hint out, by setting its bit in `struck`. Whoever sets the last bit takes
//!   the block out of the skiplist.
//!
//! So most moves touch no skiplist. A block lasts as long as its last hint: at worst a member keeps
//! one block alive, and under random moves about a fifth of one.

use std::array;
use std::ops::{Bound, ControlFlow, RangeBounds};
use std::sync::Arc;

use super::hint::{Hint, Locator, OrderKey, Sequence};
use super::skiplist::{Direction, Ordered};
use crate::base::sync::{AtomicU32, AtomicU64, Ordering, sized};
use crate::base::time::Timestamp;
use crate::reclaim::{self, Guard};

const SLOTS: usize = sized(16, 2);
const ALL_STRUCK: u32 = (1 << SLOTS) - 1;

#[repr(C)] // a strike then touches the cache line that has the reference count, and no other
struct Block {
    struck: AtomicU32,
    len: AtomicU32,
    strand: usize,
    slots: [[AtomicU64; 3]; SLOTS],
}

impl Block {
    #[inline]
    fn write(&self, slot: usize, Hint { key, locator }: Hint) {
        let words = [key.time.as_nanos(), key.sequence.0, locator.0];
        for (cell, word) in self.slots[slot].iter().zip(words) {
            cell.store(word, Ordering::Relaxed);
        }
        // Release pairs with `standing`.
        self.len.store(slot as u32 + 1, Ordering::Release);
    }

    #[inline]
    fn read(&self, slot: usize) -> Hint {
        let [time, sequence, locator] = self.slots[slot]
            .each_ref()
            .map(|cell| cell.load(Ordering::Relaxed));
        let (time, sequence) = (Timestamp::from_nanos(time), Sequence(sequence));
        Hint {
            key: OrderKey { time, sequence },
            locator: Locator(locator),
        }
    }

    /// The hints that have not been struck out.
    fn standing(&self) -> impl DoubleEndedIterator<Item = Hint> {
        // Acquire pairs with `strike`: whoever misses a hint sees why it went.
        let struck = self.struck.load(Ordering::Acquire);
        // Acquire pairs with `write`.
        let slots = 0..self.len.load(Ordering::Acquire) as usize;
        slots
            .filter(move |slot| struck & 1 << slot == 0)
            .map(|slot| self.read(slot))
    }
}

/// Where a hint is in a strand.
#[derive(Clone)]
pub(super) struct HintRef {
    block: Arc<Block>,
    index: usize,
}

impl HintRef {
    #[inline]
    pub(super) fn strand(&self) -> usize {
        self.block.strand
    }

    /// Strikes the hint out, and says whether its block must now go.
    #[inline]
    pub(super) fn strike(&self) -> bool {
        let bit = 1 << self.index;
        // Release pairs with `standing`, and Acquire passes the other strikes on to the removal.
        self.block.struck.fetch_or(bit, Ordering::AcqRel) | bit == ALL_STRUCK
    }
}

/// The last hint appended to a strand.
#[derive(Default)]
pub(super) struct Tail(Option<(OrderKey, HintRef)>);

impl Tail {
    #[inline]
    pub(super) fn is_before(&self, key: OrderKey) -> bool {
        self.0.as_ref().is_none_or(|(last, _)| *last < key)
    }
}

pub(super) struct Strand {
    number: usize,
    /// By the key of their first hints.
    blocks: Ordered<OrderKey, Arc<Block>>,
}

impl Strand {
    pub(super) fn new(number: usize) -> Self {
        Self {
            number,
            blocks: Ordered::new(),
        }
    }

    /// Adds a hint that `tail` is before.
    #[inline]
    pub(super) fn append(&self, tail: &mut Tail, hint: Hint) -> HintRef {
        if let Some((last, slot)) = &mut tail.0
            && slot.index + 1 < SLOTS
        {
            (*last, slot.index) = (hint.key, slot.index + 1);
            slot.block.write(slot.index, hint);
            return slot.clone();
        }
        let block = Arc::new(Block {
            struck: AtomicU32::new(0),
            len: AtomicU32::new(0),
            strand: self.number,
            slots: array::from_fn(|_| array::from_fn(|_| AtomicU64::new(0))),
        });
        block.write(0, hint);
        self.blocks
            .insert(hint.key, Arc::clone(&block), &reclaim::pin());
        tail.0
            .insert((hint.key, HintRef { block, index: 0 }))
            .1
            .clone()
    }

    /// Takes out a block whose hints have all been struck.
    pub(super) fn remove(&self, slot: &HintRef) {
        self.blocks.remove(slot.block.read(0).key, &reclaim::pin());
    }

    /// As [`Ordered::scan`].
    pub(super) fn scan(
        &self,
        start: Bound<OrderKey>,
        direction: Direction,
        guard: &Guard,
        mut each: impl FnMut(Hint) -> ControlFlow<()>,
    ) {
        let (mut first_block, ahead) = match direction {
            Direction::Ascending => (Bound::Unbounded, (start, Bound::Unbounded)),
            Direction::Descending => (start, (Bound::Unbounded, start)),
        };
        if direction == Direction::Ascending && start != Bound::Unbounded {
            // The block that has the start begins before it.
            self.blocks
                .scan(start, Direction::Descending, guard, |first, _| {
                    first_block = Bound::Included(first);
                    ControlFlow::Break(())
                });
        }
        self.blocks.scan(first_block, direction, guard, |_, block| {
            let mut hints = block.standing().filter(|hint| ahead.contains(&hint.key));
            match direction {
                Direction::Ascending => hints.try_for_each(&mut each),
                Direction::Descending => hints.rev().try_for_each(&mut each),
            }
        });
    }
}
