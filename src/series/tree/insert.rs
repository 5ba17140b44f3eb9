//! Adding entries anywhere in a tree, by copying the runs that they fall in.
//!
//! An entry goes after those with its timestamp. Sequence numbers play no part, so only a tree that is
//! built this way throughout may be added to, and it is searched by timestamp alone.

use std::{iter, vec};

use super::{Edit, Fate, RunTree, even_parts};
use crate::base::time::Timestamp;
use crate::reclaim::Spares;
use crate::series::Value;
use crate::series::chunk::{Buffer, ChunkWriter, Queue};
use crate::series::key::ShardKey;
use crate::series::run::Run;
use crate::series::sizes::MIN_CHUNK;

/// The most entries in a run that is made here, which bounds what a late entry copies. A run that is cut in
/// two leaves two of the shortest chunks.
const RUN: usize = 2 * MIN_CHUNK;

/// Chunks come in few sizes, so that a spare is likely to fit.
const SIZE_STEP: usize = RUN.div_ceil(4);

struct Insertion<'a, V> {
    /// What is left to add, in order.
    entries: vec::IntoIter<(Timestamp, V)>,
    spares: &'a mut Spares,
    copied: usize,
}

/// Puts the next `len` of `entries` in new runs.
fn runs<V>(
    mut entries: impl Iterator<Item = (Timestamp, V)>,
    len: usize,
    spares: &mut Spares,
) -> impl Iterator<Item = Run<V>> {
    even_parts(len, RUN).map(move |len| {
        let buffer = Buffer::new(len.next_multiple_of(SIZE_STEP), spares);
        let keyed = |(timestamp, value)| (ShardKey::new(timestamp, 0), value);
        let writer = ChunkWriter::new(buffer, Some(0), Queue::new());
        Run::collect(writer, entries.by_ref().take(len).map(keyed))
    })
}

impl<V: Value> Edit<Run<V>> for Insertion<'_, V> {
    fn fate(&mut self, _: usize, last: ShardKey, is_last: bool) -> Fate {
        match self.entries.as_slice().first() {
            Some(next) if is_last || next.0 < last.timestamp() => Fate::Change,
            _ => Fate::Keep,
        }
    }

    fn replace(&mut self, run: Option<&Run<V>>, is_last: bool, mut add: impl FnMut(Run<V>)) {
        let entries = self.entries.as_slice();
        // The last run takes all that are left, and any other those that come before its last entry.
        let len = match run.filter(|_| !is_last).map(|run| run.last().timestamp()) {
            Some(last) => entries.partition_point(|entry| entry.0 < last),
            None => entries.len(),
        };
        // A run that is half full is not copied for entries that only follow it.
        let is_kept = |run: &Run<V>| entries[0].0 >= run.last().timestamp() && 2 * run.len() >= RUN;
        let Some(run) = run.filter(|run| !is_kept(run)) else {
            run.cloned().into_iter().for_each(&mut add);
            return runs(&mut self.entries, len, self.spares).for_each(add);
        };
        self.copied += run.len();
        let mut old = run.pairs(0..run.len()).peekable();
        let mut new = self.entries.by_ref().take(len).peekable();
        let merged = iter::from_fn(|| {
            let next = new.peek().map_or(Timestamp::MAX, |entry| entry.0);
            match old.next_if(|entry| entry.0 <= next) {
                Some(entry) => Some(entry.clone()),
                None => new.next(),
            }
        });
        runs(merged, run.len() + len, self.spares).for_each(add);
    }
}

impl<V: Value> RunTree<V> {
    /// Adds `entries`, which are in order, and returns how many others it copied: at most a run
    /// for each. If a clone panics, the tree is as it was.
    pub(crate) fn insert(&mut self, entries: Vec<(Timestamp, V)>, spares: &mut Spares) -> usize {
        let len = entries.len();
        let mut insertion = Insertion {
            entries: entries.into_iter(),
            spares,
            copied: 0,
        };
        self.runs = self.runs.edited(&mut insertion);
        self.len += len;
        insertion.copied
    }
}

#[cfg(all(test, not(crossbeam_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_tree_matches_a_sorted_list_and_stays_low() {
        let mut rng = fastrand::Rng::with_seed(0);
        let (mut tree, mut list) = (RunTree::default(), Vec::new());
        for round in 0..1_500_u64 {
            let lateness = [0, 3, 5_000][rng.usize(..3)];
            let mut stamp =
                || Timestamp::from_nanos((3 * round).saturating_sub(rng.u64(..=lateness)));
            let mut added: Vec<_> = (0..round % 150).map(|n| (stamp(), (round, n))).collect();
            added.sort_by_key(|entry| entry.0);
            let most = RUN * added.len();
            list.extend_from_slice(&added);
            assert!(tree.insert(added, &mut Spares::default()) <= most);
            if round % 100 == 99 {
                list.sort_by_key(|entry| entry.0);
                let dropped = rng.usize(..list.len() / 4);
                list.drain(..dropped);
                tree.drop_front(dropped);
                let entries = (0..tree.len()).map(|index| tree.stretch(index));
                assert!(entries.map(|(run, index)| &run[index]).eq(&list));
                let cut = list[list.len() / 2].0;
                assert_eq!(
                    tree.count_before(cut),
                    list.partition_point(|entry| entry.0 < cut)
                );
            }
        }
        assert!(list.len() > 30_000 && tree.runs.height() <= 5);
    }

    #[test]
    fn a_tree_that_grows_at_the_back_fills_its_branches() {
        let mut tree = RunTree::default();
        for n in 0..super::super::FANOUT.pow(3) as u64 {
            tree.push(Run::of(iter::once((ShardKey::new(Timestamp::MIN, n), ()))));
        }
        assert_eq!(tree.runs.height(), 4);
    }
}
