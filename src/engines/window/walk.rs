//! Several sorted trees, read as one sequence.
//!
//! Choosing among the trees for each entry would mispredict a branch each time. So a walk gathers a
//! block of entries from all trees, up to one bound, and sorts one word for each without branching:
//!
//! ```text
//! | how far its timestamp is from the block's first | its index among those gathered |
//! ```
//!
//! Merging the words by hand, and loading the next block early, together take 40% off the `window/scan` row.
//! The words leave ties between trees, which are rare enough to be put right afterwards.

use std::mem;
use std::ops::Range;

use super::order::{ShardTree, merge_sorted, split};
use crate::base::sizes::ENTRIES_PER_STEP;
use crate::base::time::Timestamp;
use crate::series::key::{Key, ShardKey};
use crate::series::run::{Run, partition_point};
use crate::series::tree::RunTree;

/// The most entries gathered from one tree at a time, so that a block stays in the cache. A walk starts with one,
/// in case it is short.
pub(crate) const MAX_REACH: usize = ENTRIES_PER_STEP;

/// An entry, as a walk finds it.
pub(crate) struct WalkEntry<'a, V> {
    pub(super) key: Key,
    pub(super) value: &'a V,
    /// An index into the walk's inputs.
    pub(super) input: usize,
}

/// A position in one input.
struct Cursor<'a, V> {
    tree: &'a RunTree<V>,
    input: u32,
    shard: u32,
    /// The index in the tree of the next entry.
    index: usize,
    run: &'a Run<V>,
    in_run: usize,
}

impl<V> Clone for Cursor<'_, V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V> Copy for Cursor<'_, V> {}

/// Which entries go into a block. Its times and keys are mirrored as in [`Walk::key`].
struct Extent {
    first: u64,
    last: u64,
    /// If those are one time, the last key to go in, and which cursor has it.
    tie: Option<(ShardKey, usize)>,
}

/// The entries of some inputs in order, or in reverse order if `BACK`.
pub(crate) struct Walk<'a, V, const BACK: bool> {
    /// In the order in which they win ties.
    cursors: Vec<Cursor<'a, V>>,
    reach: usize,
    /// The block's entries, a sorted stretch from each cursor that had any.
    gathered: Vec<&'a (Timestamp, V)>,
    /// Where each stretch is in `gathered`, and where its cursor was.
    stretches: Vec<(Range<usize>, Cursor<'a, V>)>,
    /// The block's words, in order.
    words: Vec<u64>,
    /// How many of a word's low bits are an index.
    index_bits: u32,
    /// How many of the words have been given out.
    next: usize,
    spare: Vec<u64>,
}

impl<V, const BACK: bool> Clone for Walk<'_, V, BACK> {
    fn clone(&self) -> Self {
        Self {
            cursors: self.cursors.clone(),
            gathered: self.gathered.clone(),
            stretches: self.stretches.clone(),
            words: self.words.clone(),
            spare: Vec::new(),
            ..*self
        }
    }
}

impl<'a, V, const BACK: bool> Walk<'a, V, BACK> {
    /// Starts at the cut that has `rank` entries below it.
    pub(super) fn new(inputs: &[ShardTree<'a, V>], rank: usize) -> Self {
        let mut cursors = Vec::with_capacity(inputs.len());
        for ((&(shard, tree), below), input) in inputs.iter().zip(split(inputs, rank)).zip(0..) {
            let index = below.wrapping_sub(usize::from(BACK));
            if index < tree.len() {
                let (run, in_run) = tree.locate(index);
                cursors.push(Cursor {
                    tree,
                    input,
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
            index_bits: (cursors.len() * MAX_REACH).next_power_of_two().ilog2(),
            cursors,
            reach: 1,
            gathered: Vec::new(),
            stretches: Vec::new(),
            words: Vec::new(),
            next: 0,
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

    /// The `len` indices that the walk meets from `index` on.
    #[inline]
    fn span(index: usize, len: usize) -> Range<usize> {
        if BACK {
            index + 1 - len..index + 1
        } else {
            index..index + len
        }
    }

    /// The key of the entry `n` beyond a cursor, mirrored if `BACK`, so that the least comes first.
    #[inline]
    fn key(cursor: &Cursor<'a, V>, n: usize) -> ShardKey {
        let in_shard = cursor.run.key(Self::ahead(cursor.in_run, n));
        if BACK { in_shard.mirrored() } else { in_shard }
    }

    /// The timestamp half of that key. It spares the load of a listed sequence number.
    #[inline]
    fn time(cursor: &Cursor<'a, V>, n: usize) -> u64 {
        Self::key(cursor, n).timestamp().as_nanos()
    }

    /// How many entries a cursor can give to this block.
    fn reach(cursor: &Cursor<'a, V>, most: usize) -> usize {
        let left = if BACK {
            cursor.in_run.min(cursor.index) + 1
        } else {
            (cursor.run.len() - cursor.in_run).min(cursor.tree.len() - cursor.index)
        };
        left.min(most)
    }

    fn extent(&self) -> Option<Extent> {
        let furthest = |cursor| Self::reach(cursor, self.reach) - 1;
        let cursors = self.cursors.iter();
        let first = cursors.clone().map(|cursor| Self::time(cursor, 0)).min()?;
        let last = cursors
            .clone()
            .map(|cursor| Self::time(cursor, furthest(cursor)))
            .fold(first.saturating_add(u64::MAX >> self.index_bits), u64::min);
        // More entries at `last` may lie beyond a cursor's reach, so that time is left for a later block.
        let (last, tie) = if first < last {
            (last - 1, None)
        } else {
            let keys = cursors.map(|cursor| Self::key(cursor, furthest(cursor)));
            (last, keys.zip(0..).min())
        };
        Some(Extent { first, last, tie })
    }

    /// Takes the next block's entries, and makes their words, a sorted stretch at a time.
    fn gather(&mut self) {
        let Some(Extent { first, last, tie }) = self.extent() else {
            return;
        };
        for (order, cursor) in self.cursors.iter_mut().enumerate() {
            if Self::time(cursor, 0) > last {
                continue;
            }
            let reach = Self::reach(cursor, self.reach);
            let len = match tie {
                None => partition_point(reach, |n| Self::time(cursor, n) <= last),
                Some(bound) => partition_point(reach, |n| (Self::key(cursor, n), order) <= bound),
            };
            if len == 0 {
                continue;
            }
            let (start, at) = (self.gathered.len(), cursor.in_run);
            let pairs = cursor.run.pairs(Self::span(at, len));
            if BACK {
                self.gathered.extend(pairs.rev());
            } else {
                self.gathered.extend(pairs);
            }
            self.stretches.push((start..start + len, *cursor));
            (cursor.index, cursor.in_run) = (Self::ahead(cursor.index, len), Self::ahead(at, len));
            if cursor.in_run >= cursor.run.len() && cursor.index < cursor.tree.len() {
                (cursor.run, cursor.in_run) = cursor.tree.locate(cursor.index);
            }
            // Old entries are seldom cached. The next block's arrive while this one is sorted and read.
            if self.reach == MAX_REACH && cursor.index < cursor.tree.len() {
                let next = Self::span(cursor.in_run, Self::reach(cursor, MAX_REACH));
                cursor.run.prefetch(next);
            }
        }
        self.cursors
            .retain(|cursor| cursor.index < cursor.tree.len());
        let index_bits = self.index_bits;
        let word = |(index, (timestamp, _)): (usize, &&(Timestamp, V))| {
            let nanos = timestamp.as_nanos();
            ((if BACK { !nanos } else { nanos }) - first) << index_bits | index as u64
        };
        self.words
            .extend(self.gathered.iter().enumerate().map(word));
    }

    /// Merges the stretches in pairs, until they are one.
    fn merge(&mut self) {
        self.spare.resize(self.words.len(), 0);
        let mut width = 1;
        while width < self.stretches.len() {
            for pair in self.stretches.chunks(2 * width) {
                let (start, end) = (pair[0].0.start, pair[pair.len() - 1].0.end);
                let middle = pair.get(width).map_or(end, |(second, _)| second.start);
                let (a, b) = self.words[start..end].split_at(middle - start);
                merge_sorted(a, b, &mut self.spare[start..end]);
            }
            mem::swap(&mut self.words, &mut self.spare);
            width *= 2;
        }
    }

    /// Puts entries with equal timestamps in the order of their sequence numbers.
    fn break_ties(&mut self) {
        let indices = 1 << self.index_bits;
        // Without a branch: the subtraction sets the top bit only if the two differ in index alone.
        let pairs = self.words.iter().zip(&self.words[1..]);
        let ties = pairs.fold(0, |ties, (a, b)| {
            ties | ((a ^ b) >> 1).wrapping_sub(indices / 2)
        });
        if ties.leading_zeros() > 0 {
            return;
        }
        self.spare.clear();
        for (stretch, cursor) in &self.stretches {
            let sequences = (0..stretch.len()).map(|n| Self::key(cursor, n).sequence());
            self.spare.extend(sequences);
        }
        for tied in self.words.chunk_by_mut(|a, b| a ^ b < indices) {
            tied.sort_by_key(|word| self.spare[(word & (indices - 1)) as usize]);
        }
    }

    #[inline(never)]
    fn refill(&mut self) {
        self.gathered.clear();
        self.stretches.clear();
        self.words.clear();
        self.next = 0;
        self.gather();
        self.reach = (4 * self.reach).min(MAX_REACH);
        if self.stretches.len() > 1 {
            self.merge();
            self.break_ties();
        }
    }

    /// The index in `gathered` of the entry with this word.
    #[inline]
    fn index(&self, word: u64) -> usize {
        (word & ((1 << self.index_bits) - 1)) as usize
    }

    #[inline]
    fn next_index(&mut self) -> Option<usize> {
        if self.next >= self.words.len() {
            self.refill();
        }
        let word = *self.words.get(self.next)?;
        self.next += 1;
        Some(self.index(word))
    }

    /// Like `next`, without the work of finding the entry's key.
    #[inline]
    pub(crate) fn next_entry(&mut self) -> Option<(Timestamp, &'a V)> {
        let index = self.next_index()?;
        let (timestamp, value) = self.gathered[index];
        Some((*timestamp, value))
    }

    /// Folds the next `left` entries. There must be that many.
    #[inline]
    pub(crate) fn fold_entries<B>(
        mut self,
        mut left: usize,
        mut state: B,
        mut step: impl FnMut(B, (Timestamp, &'a V)) -> B,
    ) -> B {
        loop {
            let ready = &self.words[self.next..self.words.len().min(self.next + left)];
            left -= ready.len();
            for &word in ready {
                let (timestamp, value) = self.gathered[self.index(word)];
                state = step(state, (*timestamp, value));
            }
            if left == 0 {
                return state;
            }
            self.refill();
        }
    }
}

impl<'a, V, const BACK: bool> Iterator for Walk<'a, V, BACK> {
    type Item = WalkEntry<'a, V>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let index = self.next_index()?;
        let found = self
            .stretches
            .partition_point(|(stretch, _)| stretch.end <= index);
        let (stretch, cursor) = &self.stretches[found];
        let (in_shard, value) = cursor
            .run
            .entry(Self::ahead(cursor.in_run, index - stretch.start));
        Some(WalkEntry {
            key: Key {
                in_shard,
                shard: cursor.shard as usize,
            },
            value,
            input: cursor.input as usize,
        })
    }
}

#[cfg(all(test, not(crossbeam_loom)))]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// A sorted tree in runs of any length, whose values are its entries' keys.
    fn tree(rng: &mut Rng, shard: usize, mut time: impl FnMut(&mut Rng) -> u64) -> RunTree<Key> {
        let len = rng.usize(..4 * MAX_REACH) >> rng.u32(..8);
        let mut keys: Vec<_> = (0..len)
            .map(|_| ShardKey::new(Timestamp::from_nanos(time(rng)), rng.u64(..2_000)))
            .collect();
        keys.sort_unstable();
        keys.dedup();
        let mut tree = RunTree::default();
        for run in keys.chunks(rng.usize(1..2 * MAX_REACH)) {
            let entries = run
                .iter()
                .map(|&in_shard| (in_shard, Key { in_shard, shard }));
            tree.push(Run::of(entries));
        }
        tree
    }

    fn check<const BACK: bool>(inputs: &[ShardTree<'_, Key>], rank: usize, expected: &[Key]) {
        let walk = Walk::<Key, BACK>::new(inputs, rank);
        let folded = walk
            .clone()
            .fold_entries(expected.len(), Vec::new(), |mut keys, entry| {
                assert_eq!(entry.0, entry.1.timestamp());
                keys.push(*entry.1);
                keys
            });
        assert_eq!(folded, expected);
        let stepped = walk.map(|entry| (entry.key, *entry.value, entry.input));
        assert!(stepped.eq(expected.iter().map(|&key| (key, key, key.shard))));
    }

    #[test]
    fn a_walk_is_in_order_whether_times_are_tied_close_or_far_apart() {
        let times: [fn(&mut Rng) -> u64; 6] = [
            |_| 7,
            |rng| rng.u64(..4),
            |rng| rng.u64(..1_000),
            |rng| rng.u64(..),
            |rng| rng.u64(..) >> rng.u32(..64),
            |rng| [0, 1, u64::MAX - 1, u64::MAX][rng.usize(..4)],
        ];
        for (seed, time) in (0..240).zip(times.into_iter().cycle()) {
            let mut rng = Rng::with_seed(seed);
            let shards = 0..rng.usize(1..8);
            let trees: Vec<_> = shards.map(|shard| tree(&mut rng, shard, time)).collect();
            let inputs: Vec<_> = trees.iter().enumerate().collect();
            let keys = |&(shard, tree): &ShardTree<'_, Key>| {
                Vec::from_iter((0..tree.len()).map(|index| Key {
                    in_shard: tree.key(index),
                    shard,
                }))
            };
            let mut sorted: Vec<_> = inputs.iter().flat_map(keys).collect();
            sorted.sort_unstable();
            let rank = rng.usize(..=sorted.len());
            check::<false>(&inputs, rank, &sorted[rank..]);
            sorted[..rank].reverse();
            check::<true>(&inputs, rank, &sorted[..rank]);
        }
    }
}
