//! Several sorted lanes, read as one sequence.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::iter::FusedIterator;
use std::ops::Range;

use super::key::{Key, Place};
use super::lane::Lane;
use super::run::Run;
use super::{Snapshot, Value};
use crate::base::time::Timestamp;

/// A lane and its shard. A list of strands is kept in the order of the shards, so that an index into
/// it breaks ties as the shard would.
pub(super) type Strand<'a, V> = (usize, &'a Lane<V>);

/// How many of the oldest `rank` entries are in each strand.
pub(super) fn split<V>(strands: &[Strand<'_, V>], rank: usize) -> Vec<usize> {
    let lens = strands.iter().map(|(_, lane)| lane.len());
    if rank >= lens.clone().sum() {
        return lens.collect();
    }
    if strands.len() == 1 {
        return vec![rank];
    }
    let mut counts = vec![0; strands.len()];
    let mut probes = BinaryHeap::with_capacity(strands.len());
    let mut left = rank;
    while left > 0 {
        // Probe each strand `step` entries on. Below the least probe no strand has `step` entries
        // left, so while enough are wanted, that probe's `step` entries are all among them.
        let step = left.div_ceil(2 * strands.len());
        let probe = |strand: usize, count: usize| {
            let lane = strands[strand].1;
            (count + step <= lane.len()).then(|| Reverse((lane.place(count + step - 1), strand)))
        };
        probes.clear();
        probes.extend(
            counts
                .iter()
                .enumerate()
                .filter_map(|(strand, &count)| probe(strand, count)),
        );
        while left > strands.len() * (step - 1) {
            let Reverse((_, strand)) = probes.pop().expect("more entries remain than are wanted");
            counts[strand] += step;
            left -= step;
            probes.extend(probe(strand, counts[strand]));
        }
    }
    counts
}

/// One strand's next entry.
struct Cursor<'a, V> {
    lane: &'a Lane<V>,
    shard: usize,
    /// The entry's index in the lane.
    index: usize,
    run: &'a Run<V>,
    in_run: usize,
    value: &'a V,
}

impl<V> Clone for Cursor<'_, V> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<V> Cursor<'_, V> {
    /// Moves to the next entry and returns its place, unless the strand has ended.
    #[inline]
    fn step<const BACK: bool>(&mut self) -> Option<Place> {
        let step = |index: usize| {
            if BACK {
                index.wrapping_sub(1)
            } else {
                index + 1
            }
        };
        (self.index, self.in_run) = (step(self.index), step(self.in_run));
        if self.index >= self.lane.len() {
            return None;
        }
        if self.in_run >= self.run.len() {
            (self.run, self.in_run) = self.lane.locate(self.index);
        }
        let place;
        (place, self.value) = self.run.entry(self.in_run);
        Some(place)
    }
}

/// An entry, as a walk finds it.
pub(super) struct Found<'a, V> {
    pub(super) key: Key,
    pub(super) value: &'a V,
    /// Counts only the strands that had an entry for the walk.
    pub(super) strand: usize,
}

/// The entries of some strands in order, or in reverse order if `BACK`.
pub(super) struct Walk<'a, V, const BACK: bool> {
    cursors: Vec<Cursor<'a, V>>,
    /// Each cursor's place and index, turned by `facing` so that the greatest comes next.
    heads: BinaryHeap<(Place, usize)>,
}

impl<V, const BACK: bool> Clone for Walk<'_, V, BACK> {
    fn clone(&self) -> Self {
        Self {
            cursors: self.cursors.clone(),
            heads: self.heads.clone(),
        }
    }
}

impl<'a, V, const BACK: bool> Walk<'a, V, BACK> {
    /// Starts at the cut that has `rank` entries below it.
    pub(super) fn new(strands: &[Strand<'a, V>], rank: usize) -> Self {
        let mut cursors = Vec::with_capacity(strands.len());
        let mut heads = BinaryHeap::with_capacity(strands.len());
        for (&(shard, lane), below) in strands.iter().zip(split(strands, rank)) {
            let index = below.wrapping_sub(usize::from(BACK));
            if index < lane.len() {
                let (run, in_run) = lane.locate(index);
                let (place, value) = run.entry(in_run);
                heads.push(Self::facing((place, cursors.len())));
                cursors.push(Cursor {
                    lane,
                    shard,
                    index,
                    run,
                    in_run,
                    value,
                });
            }
        }
        Self { cursors, heads }
    }

    /// Its own inverse.
    #[inline]
    fn facing((place, cursor): (Place, usize)) -> (Place, usize) {
        if BACK {
            (place, cursor)
        } else {
            (place.mirrored(), !cursor)
        }
    }
}

impl<'a, V, const BACK: bool> Iterator for Walk<'a, V, BACK> {
    type Item = Found<'a, V>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let mut head = self.heads.peek_mut()?;
        let (place, strand) = Self::facing(*head);
        let cursor = &mut self.cursors[strand];
        let found = Found {
            key: Key {
                place,
                shard: cursor.shard,
            },
            value: cursor.value,
            strand,
        };
        match cursor.step::<BACK>() {
            Some(next) => *head = Self::facing((next, strand)),
            None => drop(PeekMut::pop(head)),
        }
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
        Some((found.key.timestamp(), found.value))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.ranks.size_hint()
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
        Some((found.key.timestamp(), found.value))
    }
}

impl<V: Value> ExactSizeIterator for Entries<'_, V> {}

impl<V: Value> FusedIterator for Entries<'_, V> {}
