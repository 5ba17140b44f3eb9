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

use crossbeam_epoch::Guard;

use super::hint::{Hint, Lead, Place, Serial};
use crate::base::sync::{AtomicU32, AtomicU64, Ordering, sized};
use crate::base::time::Timestamp;
use crate::cores::support::{Direction, Ordered};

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
    fn write(&self, slot: usize, Hint { place, lead }: Hint) {
        let words = [place.time.as_nanos(), place.serial.0, lead.0];
        for (cell, word) in self.slots[slot].iter().zip(words) {
            cell.store(word, Ordering::Relaxed);
        }
        // Release pairs with `standing`.
        self.len.store(slot as u32 + 1, Ordering::Release);
    }

    #[inline]
    fn read(&self, slot: usize) -> Hint {
        let [time, serial, lead] = self.slots[slot]
            .each_ref()
            .map(|cell| cell.load(Ordering::Relaxed));
        let (time, serial) = (Timestamp::from_nanos(time), Serial(serial));
        Hint {
            place: Place { time, serial },
            lead: Lead(lead),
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
pub(super) struct Slot {
    block: Arc<Block>,
    index: usize,
}

impl Slot {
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
pub(super) struct Tail(Option<(Place, Slot)>);

impl Tail {
    #[inline]
    pub(super) fn is_before(&self, place: Place) -> bool {
        self.0.as_ref().is_none_or(|(last, _)| *last < place)
    }
}

pub(super) struct Strand {
    number: usize,
    /// By the place of their first hints.
    blocks: Ordered<Place, Arc<Block>>,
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
    pub(super) fn append(&self, tail: &mut Tail, hint: Hint) -> Slot {
        if let Some((last, slot)) = &mut tail.0
            && slot.index + 1 < SLOTS
        {
            (*last, slot.index) = (hint.place, slot.index + 1);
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
            .insert(hint.place, Arc::clone(&block), &crossbeam_epoch::pin());
        tail.0
            .insert((hint.place, Slot { block, index: 0 }))
            .1
            .clone()
    }

    /// Takes out a block whose hints have all been struck.
    pub(super) fn remove(&self, slot: &Slot) {
        self.blocks
            .remove(slot.block.read(0).place, &crossbeam_epoch::pin());
    }

    /// As [`Ordered::scan`].
    pub(super) fn scan(
        &self,
        start: Bound<Place>,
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
            let mut hints = block.standing().filter(|hint| ahead.contains(&hint.place));
            match direction {
                Direction::Ascending => hints.try_for_each(&mut each),
                Direction::Descending => hints.rev().try_for_each(&mut each),
            }
        });
    }
}
