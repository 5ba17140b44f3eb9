//! A key's latest calls, in cells of one word that are reused in place.
//!
//! ```text
//!  cell:  | time - base + 1, or 0 if empty | running total of costs, wrapping | lap | frozen |
//!
//!  index:   0   1   2   3   4   5
//!  lap:     1   1   1   0   0   0       The tail is where the lap changes: index 3.
//!  rank:    3   4   5   0   1   2       Times never fall as the rank rises.
//! ```
//!
//! The tail has rank 0. Its call has expired, and it is kept for its total. A call **commits** with one
//! CAS on the tail, which makes that the newest cell, and the next one the tail.
//!
//! # Rules
//!
//! * Only the tail is ever written. So while it has the value that a call saw, every cell that the call
//!   has read since is current. A write learns that from its CAS, and a read by loading the tail again.
//!   Until then the cells may be of different laps, so nothing here trusts their order.
//! * A cell is reused only once its call has expired, and so for a later time. It never has the same
//!   value twice, and a stalled CAS fails however many laps it has missed.
//! * A frozen tail stays so. The block is then final, and whoever would write replaces it.
//! * A hint only says where a search starts, so any index in the ring will do.

use crate::base::prefetch::{CACHE_LINE, prefetch};
use crate::base::sync::{AtomicU64, Ordering};
use crate::base::time::Timestamp;
use crate::series::run::partition_point;

const FROZEN: u64 = 1;
const LAP: u64 = 2;
const FLAG_BITS: u32 = 2;

const CELLS_PER_LINE: usize = CACHE_LINE / size_of::<u64>();

/// A total has at least these bits if it can, which leaves a ring 13 days before its times need a new base.
const FEWEST_TOTAL_BITS: u32 = 12;
/// With the flags, that leaves a time two bits.
const MOST_TOTAL_BITS: u32 = 60;

/// One call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Charge {
    pub(crate) time: Timestamp,
    pub(crate) cost: u64,
}

/// How one ring's cells are divided.
#[derive(Clone, Copy)]
pub(super) struct Format {
    pub(super) base: Timestamp,
    /// The bits below the time.
    pub(super) shift: u8,
}

impl Format {
    /// For an empty ring that starts at `base`, and holds a total of `cost` if it can.
    pub(super) fn new(base: Timestamp, cost: u64) -> Self {
        let bits = u64::BITS - cost.leading_zeros();
        let shift = (FLAG_BITS + bits.clamp(FEWEST_TOTAL_BITS, MOST_TOTAL_BITS)) as u8;
        Self { base, shift }
    }

    /// A format for `calls`, none of which is after `now`, with room for times an eighth further on. Up to
    /// half of the bits that are left go to the total. `None` if a time and a total do not fit in one word.
    pub(super) fn fitting(calls: &[Charge], now: Timestamp) -> Option<Self> {
        let bits = |number: u128| u128::BITS - number.leading_zeros();
        let base = calls.first().map_or(now, |first| first.time);
        let cost_bits = bits(calls.iter().map(|call| u128::from(call.cost)).sum());
        let time_bits = bits(now.duration_since(base).as_nanos() * 9 / 8 + 2);
        let spare = (u64::BITS - FLAG_BITS).checked_sub(cost_bits + time_bits)?;
        let wanted = FEWEST_TOTAL_BITS.saturating_sub(cost_bits).max(2);
        let shift = (FLAG_BITS + cost_bits + wanted.min(spare.div_ceil(2))) as u8;
        Some(Self { base, shift })
    }

    #[inline]
    fn since_base(self, time: Timestamp) -> u64 {
        time.as_nanos().saturating_sub(self.base.as_nanos())
    }

    /// Whether `cell` is empty, or has a call from before `time`.
    #[inline]
    fn is_before(self, cell: u64, time: Timestamp) -> bool {
        cell >> self.shift <= self.since_base(time)
    }

    #[inline]
    fn most_cost(self) -> u64 {
        ((1 << self.shift) - 1) >> FLAG_BITS
    }

    /// The time of the call in `cell`, or the base if the cell is empty.
    #[inline]
    fn time(self, cell: u64) -> Timestamp {
        Timestamp::from_nanos(self.base.as_nanos() + (cell >> self.shift).saturating_sub(1))
    }

    /// The cost of the calls after `earlier`, up to and including `later`.
    #[inline]
    fn cost_between(self, earlier: u64, later: u64) -> u64 {
        (later >> FLAG_BITS).wrapping_sub(earlier >> FLAG_BITS) & self.most_cost()
    }

    /// The cell for `call`, after the cell `previous`, with no flags.
    #[inline]
    fn cell(self, previous: u64, call: Charge) -> u64 {
        let total = (previous >> FLAG_BITS).wrapping_add(call.cost) & self.most_cost();
        (self.since_base(call.time) + 1) << self.shift | total << FLAG_BITS
    }

    /// A cell that has never had a call.
    #[inline]
    pub(super) fn empty_cell(is_frozen: bool) -> AtomicU64 {
        AtomicU64::new(if is_frozen { FROZEN } else { 0 })
    }

    /// Writes `calls` to the empty cells of a new ring, as its first lap.
    pub(super) fn fill(self, cells: &mut [AtomicU64], calls: &[Charge]) {
        let mut previous = 0;
        for (cell, &call) in cells.iter_mut().zip(calls) {
            previous = self.cell(previous, call);
            *cell = AtomicU64::new(previous | LAP);
        }
    }
}

/// A ring as one call found it.
#[derive(Clone, Copy)]
pub(super) struct Ring<'a> {
    cells: &'a [AtomicU64],
    format: Format,
    /// The tail's index, and its value.
    pub(super) tail: usize,
    seen: u64,
    newest: u64,
}

/// A ring's calls from some time on.
#[derive(Clone, Copy)]
pub(super) struct Suffix {
    /// The rank of the first, or the ring's capacity.
    pub(super) head: usize,
    /// The cell before that, and its index.
    before: u64,
    pub(super) hint: usize,
    /// The first, or else the cell before.
    first: u64,
    pub(super) cost: u64,
}

impl<'a> Ring<'a> {
    /// Finds the tail of two or more cells, from the index `hint` on.
    #[inline(always)]
    pub(super) fn load(cells: &'a [AtomicU64], format: Format, hint: usize) -> Self {
        let mut tail = hint;
        loop {
            // Acquire pairs with `append`. It keeps the cells that are read next from being older than
            // this one, and is first so that the tail vouches for its neighbour.
            let seen = cells[tail].load(Ordering::Acquire);
            // The first cell is the tail if all are of one lap.
            let (newest, lap_change) = match tail.checked_sub(1) {
                Some(before) => (cells[before].load(Ordering::Acquire), LAP),
                None => (cells[cells.len() - 1].load(Ordering::Acquire), 0),
            };
            if (seen ^ newest) & LAP == lap_change {
                return Self {
                    cells,
                    format,
                    tail,
                    seen,
                    newest,
                };
            }
            tail = if tail + 1 < cells.len() { tail + 1 } else { 0 };
        }
    }

    #[inline]
    pub(super) fn capacity(&self) -> usize {
        self.cells.len()
    }

    /// The index of the cell with `rank`, which is no more than the capacity.
    #[inline]
    fn index(&self, rank: usize) -> usize {
        let index = self.tail + rank;
        index.checked_sub(self.capacity()).unwrap_or(index)
    }

    /// The index that follows `index`.
    #[inline]
    pub(super) fn after(&self, index: usize) -> usize {
        let next = index + 1;
        if next < self.capacity() { next } else { 0 }
    }

    #[inline(always)]
    fn at(&self, index: usize) -> u64 {
        // Acquire pairs with `append`: after a cell of a later lap, `is_unchanged` sees that it is not.
        self.cells[index].load(Ordering::Acquire)
    }

    #[inline(always)]
    fn cell(&self, rank: usize) -> u64 {
        self.at(self.index(rank))
    }

    #[inline(always)]
    pub(super) fn time(&self, rank: usize) -> Timestamp {
        self.format.time(self.cell(rank))
    }

    /// The time of the newest call, or else the base.
    #[inline]
    pub(super) fn latest(&self) -> Timestamp {
        self.format.time(self.newest)
    }

    pub(super) fn last(&self) -> Option<Timestamp> {
        (self.newest >> self.format.shift > 0).then(|| self.latest())
    }

    /// The first rank from `start` on whose cell is not `before`.
    #[cold]
    fn bisect(self, start: usize, before: impl Fn(u64) -> bool) -> usize {
        let is_before = |step| before(self.cell(start + step));
        start + partition_point(self.capacity() - start, is_before)
    }

    /// The calls from `time` on, which probably follow the cell at the index `hint`, or one soon after. A steady
    /// key's head has moved by about one, so this tries a cache line's worth of cells in turn before it bisects.
    #[inline(always)]
    pub(super) fn suffix(&self, time: Timestamp, mut hint: usize) -> Suffix {
        let (format, mut before) = (self.format, self.at(hint));
        let first = 'found: {
            if format.is_before(before, time) || hint == self.tail {
                for _ in 0..CELLS_PER_LINE {
                    let next = self.after(hint);
                    if next == self.tail {
                        break 'found before;
                    }
                    let cell = self.at(next);
                    if !format.is_before(cell, time) {
                        break 'found cell;
                    }
                    (hint, before) = (next, cell);
                }
            }
            let head = self.bisect(1, move |cell| format.is_before(cell, time));
            (hint, before) = (self.index(head - 1), self.cell(head - 1));
            self.cell(head.min(self.capacity() - 1))
        };
        let wrap = if hint < self.tail { self.capacity() } else { 0 };
        Suffix {
            head: hint + wrap + 1 - self.tail,
            before,
            hint,
            first,
            cost: format.cost_between(before, self.newest),
        }
    }

    /// How many of the calls before `suffix` are from `time` on. It reads each.
    #[inline(always)]
    pub(super) fn count_before(&self, suffix: &Suffix, time: Timestamp) -> usize {
        let (mut index, mut cell, mut count) = (suffix.hint, suffix.before, 0);
        while !self.format.is_before(cell, time) && index != self.tail {
            index = index.checked_sub(1).unwrap_or(self.capacity() - 1);
            (cell, count) = (self.at(index), count + 1);
        }
        count
    }

    /// The time of the call that brings the cost of `suffix` to `cost`, which is not zero.
    #[inline(always)]
    pub(super) fn time_of(&self, suffix: Suffix, cost: u64) -> Timestamp {
        if self.format.cost_between(suffix.before, suffix.first) >= cost {
            return self.format.time(suffix.first);
        }
        self.time_by_search(suffix.head, suffix.before, cost)
    }

    /// The time of the first call from the rank `start` on that has `cost` or more since the cell `before`.
    #[cold]
    fn time_by_search(self, start: usize, before: u64, cost: u64) -> Timestamp {
        let is_short = |cell| self.format.cost_between(before, cell) < cost;
        self.time(self.bisect(start, is_short))
    }

    /// Adds the calls from the rank `head` on to `calls`.
    pub(super) fn copy_into(&self, head: usize, calls: &mut Vec<Charge>) {
        let (format, mut previous) = (self.format, self.cell(head - 1));
        let (newer, older) = self.cells.split_at(self.tail);
        calls.reserve(self.capacity() + 1 - head);
        let skipped = head.min(older.len());
        for cells in [&older[skipped..], &newer[head - skipped..]] {
            calls.extend(cells.iter().map(|cell| {
                // Acquire as in `cell`.
                let cell = cell.load(Ordering::Acquire);
                Charge {
                    time: format.time(cell),
                    cost: format.cost_between(std::mem::replace(&mut previous, cell), cell),
                }
            }));
        }
    }

    #[inline]
    pub(super) fn is_frozen(&self) -> bool {
        self.seen & FROZEN != 0
    }

    /// Whether all that has been read from it was there at once, and still is.
    #[inline]
    pub(super) fn is_unchanged(&self) -> bool {
        self.cells[self.tail].load(Ordering::Relaxed) == self.seen
    }

    /// Whether `call` can follow the calls that still count, which are `live`.
    #[inline]
    pub(super) fn has_room(&self, live: &Suffix, call: Charge) -> bool {
        let format = self.format;
        live.hint != self.tail
            && !self.is_frozen()
            && call.cost <= format.most_cost() - live.cost
            && format.since_base(call.time) < u64::MAX >> format.shift
    }

    /// Commits a call that it has room for, unless another call or a freeze came first.
    #[inline(always)]
    pub(super) fn append(&self, call: Charge) -> bool {
        self.replace_tail(self.format.cell(self.newest, call) | !self.seen & LAP)
    }

    /// Makes the ring final. Returns `false` if its tail has changed since it was loaded.
    pub(super) fn freeze(&self) -> bool {
        self.is_frozen() || self.replace_tail(self.seen | FROZEN)
    }

    /// As [`freeze`](Self::freeze), for a caller that goes on to copy the ring. It starts to load every cell.
    pub(super) fn frozen(self) -> Option<Self> {
        self.freeze().then_some(())?;
        let lines = self.cells.iter().step_by(CELLS_PER_LINE);
        lines.for_each(|cell| prefetch(cell));
        let seen = self.seen | FROZEN;
        Some(Self { seen, ..self })
    }

    #[inline]
    fn replace_tail(&self, new: u64) -> bool {
        // Release pairs with `load` and `cell`.
        (self.cells[self.tail])
            .compare_exchange(self.seen, new, Ordering::Release, Ordering::Relaxed)
            .is_ok()
    }
}
