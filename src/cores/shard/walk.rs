//! Several sorted lanes, read as one sequence.
//!
//! Choosing among the lanes for each entry would mispredict a branch each time. So a walk gathers a
//! block from every lane, up to one bound, and merges the blocks without branching.

use std::hint::select_unpredictable;
use std::iter::FusedIterator;
use std::mem;
use std::ops::Range;

use super::key::{Key, Place};
use super::lane::Lane;
use super::order::{Strand, split};
use super::run::{Run, partition_point};
use super::{Snapshot, Value};
use crate::base::time::Timestamp;

/// The most entries gathered from one lane at a time. A walk starts with one, in case it is short.
const MAX_BLOCK: usize = 256;

/// How far apart the entries are that are compared with the bound.
const STRIDE: usize = 8;

/// An entry, as a walk finds it.
pub(super) struct Found<'a, V> {
    place: Place,
    pub(super) value: &'a V,
    /// An index into the walk's strands.
    pub(super) strand: u32,
    shard: u32,
}

impl<V> Found<'_, V> {
    #[inline]
    pub(super) fn key(&self) -> Key {
        Key {
            place: self.place,
            shard: self.shard as usize,
        }
    }
}

impl<V> Clone for Found<'_, V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V> Copy for Found<'_, V> {}

/// What is left of one strand.
struct Cursor<'a, V> {
    lane: &'a Lane<V>,
    strand: u32,
    shard: u32,
    /// The index in the lane of the next entry.
    index: usize,
    run: &'a Run<V>,
    in_run: usize,
}

impl<V> Clone for Cursor<'_, V> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

/// The entries of some strands in order, or in reverse order if `BACK`.
pub(super) struct Walk<'a, V, const BACK: bool> {
    /// In the order in which they win ties.
    cursors: Vec<Cursor<'a, V>>,
    block: usize,
    ready: Vec<Found<'a, V>>,
    next: usize,
    /// Where each sorted stretch of `ready` ends, while they are merged.
    ends: Vec<usize>,
    spare: Vec<Found<'a, V>>,
}

impl<V, const BACK: bool> Clone for Walk<'_, V, BACK> {
    fn clone(&self) -> Self {
        Self {
            cursors: self.cursors.clone(),
            ready: self.ready.clone(),
            ends: Vec::new(),
            spare: Vec::new(),
            ..*self
        }
    }
}

impl<'a, V, const BACK: bool> Walk<'a, V, BACK> {
    /// Starts at the cut that has `rank` entries below it.
    pub(super) fn new(strands: &[Strand<'a, V>], rank: usize) -> Self {
        let mut cursors = Vec::with_capacity(strands.len());
        for ((&(shard, lane), below), strand) in strands.iter().zip(split(strands, rank)).zip(0..) {
            let index = below.wrapping_sub(usize::from(BACK));
            if index < lane.len() {
                let (run, in_run) = lane.locate(index);
                cursors.push(Cursor {
                    lane,
                    strand,
                    shard: shard as u32,
                    index,
                    run,
                    in_run,
                });
            }
        }
        if BACK {
            cursors.reverse();
        }
        Self {
            cursors,
            block: 1,
            ready: Vec::new(),
            next: 0,
            ends: Vec::new(),
            spare: Vec::new(),
        }
    }

    /// The index `n` entries further on. Past the front it wraps.
    #[inline]
    fn ahead(index: usize, n: usize) -> usize {
        if BACK {
            index.wrapping_sub(n)
        } else {
            index + n
        }
    }

    /// Turns a place so that the walk meets the least first.
    #[inline]
    fn facing(place: Place) -> Place {
        if BACK { place.mirrored() } else { place }
    }

    /// How many entries a cursor can give to this block.
    fn reach(cursor: &Cursor<'a, V>, block: usize) -> usize {
        let left = if BACK {
            cursor.in_run.min(cursor.index) + 1
        } else {
            (cursor.run.len() - cursor.in_run).min(cursor.lane.len() - cursor.index)
        };
        left.min(block)
    }

    /// Fills `ready` with the next entries, a sorted stretch for each cursor that has any.
    fn gather(&mut self) {
        let block = self.block;
        let key = |cursor: &Cursor<'a, V>, order: usize, n: usize| {
            (
                Self::facing(cursor.run.place(Self::ahead(cursor.in_run, n))),
                order,
            )
        };
        let furthest = |(order, cursor)| key(cursor, order, Self::reach(cursor, block) - 1);
        let Some(bound) = self.cursors.iter().enumerate().map(furthest).min() else {
            return;
        };
        for (order, cursor) in self.cursors.iter_mut().enumerate() {
            if key(cursor, order, 0) > bound {
                continue;
            }
            // Entries are seldom cached, and a scan lets the processor fetch ahead as a bisection would not.
            let (reach, is_in) = (Self::reach(cursor, block), |n| {
                key(cursor, order, n) <= bound
            });
            let known = (0..reach)
                .step_by(STRIDE)
                .take_while(|&n| is_in(n))
                .last()
                .unwrap_or(0);
            let len = known + partition_point(STRIDE.min(reach - known), |n| is_in(known + n));
            let (strand, shard) = (cursor.strand, cursor.shard);
            let found = |(place, value)| Found {
                place,
                value,
                strand,
                shard,
            };
            if BACK {
                self.ready.extend(
                    cursor
                        .run
                        .entries(cursor.in_run + 1 - len..cursor.in_run + 1)
                        .rev()
                        .map(found),
                );
            } else {
                self.ready.extend(
                    cursor
                        .run
                        .entries(cursor.in_run..cursor.in_run + len)
                        .map(found),
                );
            }
            self.ends.push(self.ready.len());
            (cursor.index, cursor.in_run) = (
                Self::ahead(cursor.index, len),
                Self::ahead(cursor.in_run, len),
            );
            if cursor.in_run >= cursor.run.len() && cursor.index < cursor.lane.len() {
                (cursor.run, cursor.in_run) = cursor.lane.locate(cursor.index);
            }
        }
        self.cursors
            .retain(|cursor| cursor.index < cursor.lane.len());
    }

    #[inline(never)]
    fn refill(&mut self) {
        self.ready.clear();
        self.ends.clear();
        self.next = 0;
        self.gather();
        self.block = (4 * self.block).min(MAX_BLOCK);
        while self.ends.len() > 1 {
            self.spare.resize(self.ready.len(), self.ready[0]);
            let mut start = 0;
            for pair in 0..self.ends.len().div_ceil(2) {
                let middle = self.ends[2 * pair];
                let end = *self.ends.get(2 * pair + 1).unwrap_or(&middle);
                Self::merge(
                    &self.ready[start..middle],
                    &self.ready[middle..end],
                    &mut self.spare[start..end],
                );
                (self.ends[pair], start) = (end, end);
            }
            self.ends.truncate(self.ends.len().div_ceil(2));
            mem::swap(&mut self.ready, &mut self.spare);
        }
    }

    /// Merges from both ends at once, since each end alone would wait for its own loads. `a` wins ties.
    fn merge<'s>(
        mut a: &'s [Found<'a, V>],
        mut b: &'s [Found<'a, V>],
        mut out: &mut [Found<'a, V>],
    ) {
        let is_before =
            |x: &Found<'a, V>, y: &Found<'a, V>| Self::facing(x.place) < Self::facing(y.place);
        while let ([a_first, .., a_last], [b_first, .., b_last]) = (a, b) {
            let [first, middle @ .., last] = mem::take(&mut out) else {
                unreachable!()
            };
            let (b_is_first, a_is_last) = (is_before(b_first, a_first), is_before(b_last, a_last));
            *first = *select_unpredictable(b_is_first, b_first, a_first);
            *last = *select_unpredictable(a_is_last, a_last, b_last);
            a = &a[usize::from(!b_is_first)..a.len() - usize::from(a_is_last)];
            b = &b[usize::from(b_is_first)..b.len() - usize::from(!a_is_last)];
            out = middle;
        }
        for slot in out {
            let b_is_first = a
                .first()
                .is_none_or(|x| b.first().is_some_and(|y| is_before(y, x)));
            let side = if b_is_first { &mut b } else { &mut a };
            (*slot, *side) = (side[0], &side[1..]);
        }
    }
}

impl<'a, V, const BACK: bool> Iterator for Walk<'a, V, BACK> {
    type Item = Found<'a, V>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.next >= self.ready.len() {
            self.refill();
        }
        let found = *self.ready.get(self.next)?;
        self.next += 1;
        Some(found)
    }
}

/// A snapshot's entries between two ranks. Each end is found when it is first asked for.
pub(crate) struct Entries<'a, V> {
    snapshot: &'a Snapshot<V>,
    ranks: Range<usize>,
    front: Option<Walk<'a, V, false>>,
    back: Option<Walk<'a, V, true>>,
}

impl<'a, V> Entries<'a, V> {
    pub(super) fn new(snapshot: &'a Snapshot<V>, ranks: Range<usize>) -> Self {
        Self {
            snapshot,
            ranks,
            front: None,
            back: None,
        }
    }
}

impl<V> Clone for Entries<'_, V> {
    fn clone(&self) -> Self {
        Self {
            snapshot: self.snapshot,
            ranks: self.ranks.clone(),
            front: self.front.clone(),
            back: self.back.clone(),
        }
    }
}

impl<'a, V: Value> Iterator for Entries<'a, V> {
    type Item = (Timestamp, &'a V);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let rank = self.ranks.next()?;
        let found = self
            .front
            .get_or_insert_with(|| self.snapshot.walk(rank))
            .next()?;
        Some((found.place.timestamp(), found.value))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.ranks.size_hint()
    }

    #[inline]
    fn fold<B, F: FnMut(B, Self::Item) -> B>(self, mut state: B, mut step: F) -> B {
        let mut left = self.ranks.len();
        let mut walk = self
            .front
            .unwrap_or_else(|| self.snapshot.walk(self.ranks.start));
        loop {
            let ready = walk.ready[walk.next..].iter().take(left);
            left -= ready.len();
            state = ready.fold(state, |state, found| {
                step(state, (found.place.timestamp(), found.value))
            });
            if left == 0 {
                return state;
            }
            walk.refill();
        }
    }

    fn count(self) -> usize {
        self.ranks.len()
    }

    fn nth(&mut self, n: usize) -> Option<Self::Item> {
        if n < FAR {
            (0..n).try_for_each(|_| self.next().map(drop))?;
        } else {
            self.ranks.nth(n - 1);
            self.front = None;
        }
        self.next()
    }

    fn last(mut self) -> Option<Self::Item> {
        self.next_back()
    }
}

/// From this many entries on, it is quicker to search than to step.
const FAR: usize = 64;

impl<V: Value> DoubleEndedIterator for Entries<'_, V> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        let rank = self.ranks.next_back()?;
        let found = self
            .back
            .get_or_insert_with(|| self.snapshot.walk(rank + 1))
            .next()?;
        Some((found.place.timestamp(), found.value))
    }
}

impl<V: Value> ExactSizeIterator for Entries<'_, V> {}

impl<V: Value> FusedIterator for Entries<'_, V> {}
