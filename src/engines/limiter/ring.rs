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
    fn offset(self, time: Timestamp) -> u64 {
        (time.as_nanos().saturating_sub(self.base.as_nanos())).saturating_add(1)
    }

    #[inline]
    fn last_offset(self) -> u64 {
        u64::MAX >> self.shift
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
        self.offset(call.time) << self.shift | total << FLAG_BITS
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
    tail: usize,
    seen: u64,
    newest: u64,
}

/// A ring's calls from some time on.
#[derive(Clone, Copy)]
pub(super) struct Suffix {
    /// The rank of the first, or the ring's capacity.
    pub(super) head: usize,
    /// The cell before that.
    before: u64,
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
            let newest =
                cells[tail.checked_sub(1).unwrap_or(cells.len() - 1)].load(Ordering::Acquire);
            if ((seen ^ newest) & LAP != 0) == (tail > 0) {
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
    pub(super) fn index(&self, rank: usize) -> usize {
        let index = self.tail + rank;
        index.checked_sub(self.capacity()).unwrap_or(index)
    }

    /// The rank of the cell at `index`, but 1 for the tail.
    #[inline]
    pub(super) fn rank(&self, index: usize) -> usize {
        let rank = index.checked_sub(self.tail);
        rank.unwrap_or(index + self.capacity() - self.tail).max(1)
    }

    #[inline(always)]
    fn cell(&self, rank: usize) -> u64 {
        // Acquire pairs with `append`: after a cell of a later lap, `is_unchanged` sees that it is not.
        self.cells[self.index(rank)].load(Ordering::Acquire)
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

    /// The first rank from `start` on whose cell is not `before`. A steady key's head has moved by about
    /// one, so this tries a cache line's worth of cells in turn before it bisects.
    #[inline(always)]
    fn skip_while(&self, start: usize, before: impl Fn(u64) -> bool) -> usize {
        let mut rank = start;
        while rank < self.capacity() && before(self.cell(rank)) {
            rank += 1;
            if rank - start == CELLS_PER_LINE {
                return self.bisect(rank, before);
            }
        }
        rank
    }

    #[cold]
    fn bisect(self, start: usize, before: impl Fn(u64) -> bool) -> usize {
        start
            + partition_point(self.capacity() - start, |step| {
                before(self.cell(start + step))
            })
    }

    /// The rank of the first call from `time` on, which is probably `guess` or soon after.
    #[inline(always)]
    pub(super) fn head(&self, time: Timestamp, guess: usize) -> usize {
        let (offset, shift) = (self.format.offset(time), self.format.shift);
        let is_before = move |cell: u64| cell >> shift < offset;
        if guess > 1 && !is_before(self.cell(guess - 1)) {
            return self.bisect(1, is_before);
        }
        self.skip_while(guess, is_before)
    }

    /// The calls from the rank `head` on.
    #[inline(always)]
    pub(super) fn suffix(&self, head: usize) -> Suffix {
        let before = self.cell(head - 1);
        let cost = self.format.cost_between(before, self.newest);
        Suffix { head, before, cost }
    }

    /// The time of the call that brings the cost of `suffix` to `cost`.
    #[inline(always)]
    pub(super) fn time_of(&self, suffix: Suffix, cost: u64) -> Timestamp {
        if suffix.head < self.capacity() {
            let first = self.cell(suffix.head);
            if self.format.cost_between(suffix.before, first) >= cost {
                return self.format.time(first);
            }
        }
        self.time_by_search(suffix.head, suffix.before, cost)
    }

    /// The time of the first call from the rank `start` on that has `cost` or more since the cell `before`.
    #[cold]
    fn time_by_search(self, start: usize, before: u64, cost: u64) -> Timestamp {
        let is_short = |cell| self.format.cost_between(before, cell) < cost;
        self.time(self.bisect(start, is_short))
    }

    /// Starts to load every cell, ahead of a copy.
    pub(super) fn prefetch(&self) {
        let lines = self.cells.iter().step_by(CELLS_PER_LINE);
        lines.for_each(|cell| prefetch(cell));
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
        live.head > 1
            && !self.is_frozen()
            && call.cost <= format.most_cost() - live.cost
            && format.offset(call.time) <= format.last_offset()
    }

    /// Commits a call that it has room for, unless another call or a freeze came first.
    #[inline]
    pub(super) fn append(&self, call: Charge) -> bool {
        self.replace_tail(self.format.cell(self.newest, call) | !self.seen & LAP)
    }

    /// Makes the ring final. Returns `false` if its tail has changed since it was loaded.
    pub(super) fn freeze(&self) -> bool {
        self.is_frozen() || self.replace_tail(self.seen | FROZEN)
    }

    /// As [`freeze`](Self::freeze), for a caller that goes on to use the ring.
    pub(super) fn frozen(self) -> Option<Self> {
        let seen = self.seen | FROZEN;
        self.freeze().then_some(Self { seen, ..self })
    }

    #[inline]
    fn replace_tail(&self, new: u64) -> bool {
        // Release pairs with `load` and `cell`.
        (self.cells[self.tail])
            .compare_exchange(self.seen, new, Ordering::Release, Ordering::Relaxed)
            .is_ok()
    }
}
