//! The calls that a key's ring has no place for, in a tree of running sums that never changes.
//!
//! A leaf has one *record* for each time, with the sum of the calls of that time. An edit makes a new
//! ledger, which shares the leaves that it did not change.

use std::mem;
use std::sync::{Arc, Weak};

use super::rows::{Row, Rows, Sum};
use crate::base::sync::sized;
use crate::base::time::Timestamp;
use crate::keyed::table::FREED_AT_ONCE;
use crate::reclaim::DropQueue;
use crate::series::run::partition_point;
use crate::series::tree::{DeadTree, Edit, Fate, Leaf, SumTree, even_parts};

/// The most records in a leaf, which bounds what an edit copies. The time slots of a limit with a resolution of
/// a sixtieth of its span fit in one.
const LEAF_RECORDS: usize = sized(64, 3);

/// What waits in a limiter's drop queue: the rest of a ledger that was too large to free at one go.
pub(crate) type DeadLedger = DeadTree<Rows>;

/// Every block with ledgers has one for each lifetime, and most have one leaf or none. So it is two words,
/// and only a larger one pays for a tree.
#[derive(Clone)]
pub(crate) enum Ledger {
    Leaf(Rows),
    /// `None` if it is empty.
    Tree(Option<Arc<Tree>>),
}

pub(crate) struct Tree {
    leaves: SumTree<Rows>,
    /// Set only if the tree may be too large to free at one go, since all keys share the queue's count.
    queue: Weak<DropQueue<DeadLedger>>,
}

impl Drop for Tree {
    fn drop(&mut self) {
        if let Some(rest) = free_some(mem::take(&mut self.leaves).into())
            && let Some(queue) = self.queue.upgrade()
        {
            queue.push(rest);
        }
    }
}

impl Leaf for Rows {
    type Key = Timestamp;
    type Sum = Sum;

    fn total(&self) -> Sum {
        self.sum(self.len())
    }

    fn last_key(&self) -> Timestamp {
        self.time(self.len() - 1)
    }
}

impl Ledger {
    pub(super) const EMPTY: Self = Self::Tree(None);

    pub(super) fn is_empty(&self) -> bool {
        matches!(self, Self::Tree(None))
    }

    #[inline]
    pub(super) fn total(&self) -> Sum {
        match self {
            Self::Leaf(rows) => rows.total(),
            Self::Tree(Some(tree)) => tree.leaves.total(),
            Self::Tree(None) => Sum::default(),
        }
    }

    #[inline]
    pub(super) fn last(&self) -> Option<Timestamp> {
        match self {
            Self::Leaf(rows) => Some(rows.last_key()),
            Self::Tree(tree) => tree.as_ref()?.leaves.last_key(),
        }
    }

    /// Its only leaf, or else the first that `is_passed` rejects, with the sum of the leaves before that.
    #[inline]
    fn leaf(&self, is_passed: impl Fn(Sum, Timestamp) -> bool) -> Option<(&Rows, Sum)> {
        match self {
            Self::Leaf(rows) => Some((rows, Sum::default())),
            Self::Tree(tree) => {
                let (rows, before, _) = tree.as_ref()?.leaves.find(is_passed)?;
                Some((rows, before))
            }
        }
    }

    /// The sum of the records before `time`.
    pub(super) fn before(&self, time: Timestamp) -> Sum {
        match self.leaf(|_, last| last < time) {
            Some((rows, before)) => before + rows.sum(rows.count_before(time)),
            None => self.total(),
        }
    }

    /// The first record that brings the running sum to where it `is_enough`, with that running sum.
    pub(super) fn find(&self, is_enough: impl Fn(Sum) -> bool) -> Option<Row> {
        let (rows, before) = self.leaf(|sum, _| !is_enough(sum))?;
        let row = partition_point(rows.len(), |row| !is_enough(before + rows.sum(row + 1)));
        (row < rows.len()).then(|| Row {
            time: rows.time(row),
            sum: before + rows.sum(row + 1),
        })
    }

    /// Whether most of its calls, or of its cost, are before `time`.
    pub(super) fn is_mostly_before(&self, time: Timestamp) -> bool {
        let (before, total) = (self.before(time), self.total());
        before.calls > total.calls / 2 || before.cost > total.cost / 2
    }

    /// About how many bytes it would be the last to hold, if an edit dropped what is before `time`.
    pub(super) fn weight(&self, time: Timestamp) -> usize {
        let leaves = match self {
            Self::Tree(Some(tree)) => tree.leaves.leaves_before(time),
            _ => 1,
        };
        let first = self.leaf(|_, _| false);
        first.map_or(0, |(rows, _)| rows.bytes() * leaves)
    }

    /// A copy with no record before `from`, and with `changes` added. If it is large, it will leave most of its
    /// freeing to `queue`.
    pub(super) fn revised(
        &self,
        mut from: Timestamp,
        changes: &[Row],
        queue: &Arc<DropQueue<DeadLedger>>,
    ) -> Self {
        if self.before(from).is_zero() {
            from = Timestamp::MIN;
        }
        let mut revision = Revision { from, changes };
        let leaves = match self {
            Self::Leaf(rows) => SumTree::of(rows.clone()).edited(&mut revision),
            Self::Tree(Some(tree)) => tree.leaves.edited(&mut revision),
            Self::Tree(None) => SumTree::default().edited(&mut revision),
        };
        let queue = match leaves.height() {
            0 | 1 => return leaves.into_only_leaf().map_or(Self::EMPTY, Self::Leaf),
            2 => Weak::new(),
            _ => Arc::downgrade(queue),
        };
        Self::Tree(Some(Arc::new(Tree { leaves, queue })))
    }
}

/// Frees up to [`FREED_AT_ONCE`] leaves, and returns what is left, if anything.
pub(super) fn free_some(dead: DeadLedger) -> Option<DeadLedger> {
    dead.free(FREED_AT_ONCE, |rows| !rows.is_shared())
}

/// Drops a ledger's expired records, and adds changes to the records of their times. A record that has
/// nothing left goes.
struct Revision<'a> {
    /// The records before this time are dropped. It is `MIN` once no more are left to drop.
    from: Timestamp,
    /// What is left to add, in order of time. None is before `from`.
    changes: &'a [Row],
}

impl Edit<Rows> for Revision<'_> {
    fn fate(&mut self, _: Sum, last: Timestamp, is_last: bool) -> Fate {
        match self.changes.first() {
            Some(next) if is_last || next.time <= last => Fate::Change,
            _ if last < self.from => Fate::Drop,
            // The first leaf that stays may start with expired records.
            _ if self.from > Timestamp::MIN => Fate::Change,
            _ => Fate::Keep,
        }
    }

    fn replace(&mut self, leaf: Option<&Rows>, is_last: bool, mut add: impl FnMut(Rows)) {
        let last = leaf
            .filter(|_| !is_last)
            .map_or(Timestamp::MAX, Leaf::last_key);
        let (changes, later) =
            (self.changes).split_at(self.changes.partition_point(|it| it.time <= last));
        let from = mem::replace(&mut self.from, Timestamp::MIN);
        let records = leaf.map(|rows| rows.unpack(rows.count_before(from)));
        let mut records = records.into_iter().flatten().peekable();
        let mut merged = Vec::with_capacity(leaf.map_or(0, Rows::len) + changes.len());
        for change in changes {
            while let Some(record) = records.next_if(|record| record.time <= change.time) {
                merged.push(record);
            }
            match merged.last_mut().filter(|last| last.time == change.time) {
                Some(last) => last.sum = last.sum + change.sum,
                None => merged.push(*change),
            }
            merged.pop_if(|last| last.sum.is_zero());
        }
        merged.extend(records);
        let mut start = 0;
        for len in even_parts(merged.len(), LEAF_RECORDS) {
            add(Rows::pack(&merged[start..][..len]));
            start += len;
        }
        self.changes = later;
    }
}
