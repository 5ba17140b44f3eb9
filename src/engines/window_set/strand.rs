//! Entries that one CPU filed in rising order, a block to a skiplist node.
//!
//! # Rules
//!
//! * Only the holder of the strand's [`Tail`] appends. It fills a cell, and then sets the cell's bit in the
//!   block's `standing`. A cell is never written again.
//! * Each bit in `standing` has one [`EntryRef`], which is used up to clear it. The tail has that of the `OPEN`
//!   bit. Whoever clears the last bit takes the block out of the skiplist, so a block outlasts its references.
//! * An `EntryRef` is used only through the order that holds its strand, so the strand is alive.
//! * A block that is not open *shrinks* as its entries go: their cells are copied, and the copy is swapped in.
//!   The block stays where it is, and each entry keeps its bit.
//!
//! So most moves touch no skiplist, and an entry that outlasts its neighbours keeps at most four cells alive.

use std::iter;

use super::entry::{Direction, Locator, OrderEntry, OrderKey, Sequence};
use super::skiplist::Ordered;
use crate::base::sync::{AtomicU64, Ordering, sized};
use crate::base::time::Timestamp;
use crate::reclaim::{self, Address, Atomic, Guard, Header, NewThin, Ref, Shared, Spares, Thin};

/// A block has a cell for each bit of a word, but for the `OPEN` one.
const CELLS: u8 = sized(63, 2) as u8;
/// In `standing`: the block is its strand's last.
const OPEN: u64 = 1 << CELLS;

#[derive(Default)]
struct Cell([AtomicU64; 3]);

impl Cell {
    #[inline]
    fn write(&self, OrderEntry { key, locator }: OrderEntry) {
        let words = [key.time.as_nanos(), key.sequence.0, locator.0];
        for (atomic, word) in self.0.iter().zip(words) {
            atomic.store(word, Ordering::Relaxed);
        }
    }

    #[inline]
    fn read(&self) -> OrderEntry {
        let [time, sequence, locator] = self.0.each_ref().map(|word| word.load(Ordering::Relaxed));
        let (time, sequence) = (Timestamp::from_nanos(time), Sequence(sequence));
        OrderEntry {
            key: OrderKey { time, sequence },
            locator: Locator(locator),
        }
    }
}

/// The header of a block's cells. There is one cell for each of these bits, in their order.
struct CellBits {
    bits: u64,
}

type Cells = Shared<Thin<CellBits>>;

// SAFETY: a cell is only atomics, so any thread may have it, and it has no lifetime.
unsafe impl Header for CellBits {
    type Cell = Cell;
    type Part = ();
    type Trailer = ();

    fn dispose(_: &mut [Cell], _: impl Iterator<Item = ()>, _: Option<&mut Spares>) {}
}

fn new_cells(bits: u64) -> Cells {
    let (len, parts) = (bits.count_ones() as usize, iter::empty());
    let spares = &mut Spares::default();
    NewThin::new(
        CellBits { bits },
        0,
        len,
        Cell::default,
        parts,
        None,
        spares,
    )
    .share()
}

/// The entries of those `wanted` bits that have cells.
fn entries(
    cells: Ref<'_, Cells>,
    wanted: u64,
    direction: Direction,
) -> impl Iterator<Item = OrderEntry> {
    let mut left = cells.bits & wanted;
    iter::from_fn(move || {
        let highest = left.checked_ilog2()?;
        let bit = match direction {
            Direction::Ascending => 1 << left.trailing_zeros(),
            Direction::Descending => 1 << highest,
        };
        left -= bit;
        Some(cells.cells()[(cells.bits & (bit - 1)).count_ones() as usize].read())
    })
}

struct StrandBlock {
    /// A bit for each entry that has been appended and not struck out, and `OPEN`.
    standing: AtomicU64,
    /// Its key in the skiplist, which is that of its first entry.
    key: OrderKey,
    cells: Atomic<Cells>,
}

impl StrandBlock {
    /// Keeps only the cells of `standing`, unless a racing call has kept fewer.
    #[cold]
    fn shrink(&self, standing: u64, guard: &Guard) {
        while let Some(seen) = self.cells.load(guard)
            && seen.bits & !standing != 0
        {
            let fewer = new_cells(standing);
            let entries = entries(seen, standing, Direction::Ascending);
            iter::zip(fewer.get().cells(), entries).for_each(|(cell, entry)| cell.write(entry));
            if let Ok(replaced) = self.cells.replace(Some(seen), Some(fewer), guard) {
                return replaced.old.into_iter().for_each(|old| old.defer(guard));
            }
        }
    }
}

/// The right to clear one bit of a block, which keeps the block alive.
pub(super) struct EntryRef {
    block: Address<StrandBlock>,
    /// The number of its strand.
    strand: u32,
    index: u8,
}

impl EntryRef {
    #[inline]
    fn block(&self) -> &StrandBlock {
        // SAFETY: its strand is alive, and keeps the block at this address while the bit is set. Only `strike`
        // clears that, under a guard that outlasts `self`.
        unsafe { self.block.0.as_ref() }
    }

    /// Clears its bit, and shrinks or removes its block if that is due. `strand` finds a strand by its number.
    #[inline(always)]
    pub(super) fn strike<'s>(self, strand: impl FnOnce(usize) -> &'s Strand, guard: &Guard) {
        let (block, bit) = (self.block(), 1 << self.index);
        // Release pairs with `scan`. Acquire passes the other strikes on to a removal, and the cells to a copy.
        let standing = block.standing.fetch_sub(bit, Ordering::AcqRel) - bit;
        match standing.count_ones() {
            _ if standing & OPEN != 0 => {}
            0 => strand(self.strand as usize).blocks.remove(block.key, guard),
            // Each time that a quarter is left, so all the copies of a block add up to a third of it.
            1 | 4 | 16 => block.shrink(standing, guard),
            ..16 if bit == OPEN => block.shrink(standing, guard),
            _ => {}
        }
    }
}

/// A strand's last block.
pub(super) struct Tail {
    /// For the `OPEN` bit.
    open: EntryRef,
    cells: Cells,
    /// The cells that are used.
    len: u8,
    last: OrderKey,
}

pub(super) struct Strand {
    number: u32,
    blocks: Ordered<StrandBlock>,
}

impl Strand {
    pub(super) fn new(number: usize) -> Self {
        Self {
            number: number.try_into().expect("there are few strands"),
            blocks: Ordered::new(),
        }
    }

    /// Adds an entry, unless it would be out of order.
    #[inline]
    pub(super) fn append(&self, tail: &mut Option<Tail>, entry: OrderEntry) -> Option<EntryRef> {
        let tail = match tail {
            Some(tail) if entry.key < tail.last => return None,
            Some(tail) if tail.len < CELLS => tail,
            _ => self.add_block(tail, entry.key),
        };
        let index = tail.len;
        (tail.last, tail.len) = (entry.key, index + 1);
        tail.cells.get().cells()[usize::from(index)].write(entry);
        // Release pairs with `scan` and `strike`.
        (tail.open.block().standing).fetch_add(1 << index, Ordering::Release);
        Some(EntryRef { index, ..tail.open })
    }

    /// Closes the last block, and adds an empty one for entries from `key` on.
    #[cold]
    fn add_block<'t>(&self, tail: &'t mut Option<Tail>, key: OrderKey) -> &'t mut Tail {
        let guard = &reclaim::pin();
        if let Some(full) = tail.take() {
            full.open.strike(|_| self, guard);
        }
        let cells = new_cells(OPEN - 1);
        let block = StrandBlock {
            standing: AtomicU64::new(OPEN),
            key,
            cells: Atomic::new(Some(cells.get().share())),
        };
        let open = EntryRef {
            block: Address(self.blocks.insert(key, block, guard)),
            strand: self.number,
            index: CELLS,
        };
        tail.insert(Tail {
            open,
            cells,
            len: 0,
            last: key,
        })
    }

    /// As [`Ordered::scan`].
    pub(super) fn scan<'g>(
        &'g self,
        start: OrderKey,
        direction: Direction,
        guard: &'g Guard,
    ) -> impl Iterator<Item = OrderEntry> {
        let mut first = start;
        if direction == Direction::Ascending && start != OrderKey::FIRST {
            // The block that has the start begins before it.
            let before = self.blocks.scan(start, Direction::Descending, guard).next();
            first = before.map_or(start, |(key, _)| key);
        }
        let blocks = self.blocks.scan(first, direction, guard);
        let standing = blocks.flat_map(move |(_, block)| {
            // Acquire pairs with `append`, and with `strike`: whoever misses an entry sees why it went.
            let standing = block.standing.load(Ordering::Acquire);
            let cells = block.cells.load(guard).expect("a block has cells");
            entries(cells, standing, direction)
        });
        standing.skip_while(move |entry| direction.compare(entry.key, start).is_lt())
    }
}
