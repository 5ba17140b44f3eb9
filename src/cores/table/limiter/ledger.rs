//! The calls that a key's ring has no place for: a B+ tree of running sums, which never changes.
//!
//! A leaf has one *record* for each time, with the sum of the calls of that time. A branch has a row
//! for each child, with the child's last time. An edit makes a new ledger that shares all but the paths
//! to what it changed. Nodes that shrink are not merged.

use std::mem;
use std::sync::{Arc, Weak};

use super::rows::{Row, Rows, Sum};
use crate::base::sync::sized;
use crate::base::time::Timestamp;
use crate::cores::series::partition_point;
use crate::reclaim::{DropQueue, Spares};

/// The most rows of a node.
const FANOUT: usize = sized(64, 3);

/// A tree, or a node of one.
#[derive(Clone, Default)]
pub(crate) struct Ledger {
    rows: Rows,
    children: Option<Arc<Children>>,
}

struct Children {
    nodes: Vec<Arc<Ledger>>,
    /// If they are branches: where the rest waits when they are too much to free at one go.
    queue: Weak<DropQueue<Ledger>>,
}

/// The most nodes that one drop frees. That is more than an edit replaces, so only a bulk expiry queues any.
pub(super) const FREED_AT_ONCE: usize = sized(128, 2);

impl Drop for Children {
    fn drop(&mut self) {
        let Some(queue) = self.queue.upgrade() else {
            return;
        };
        let mut freed = 0;
        while freed < FREED_AT_ONCE
            && let Some(node) = self.nodes.pop()
        {
            if let Some(node) = Arc::into_inner(node) {
                freed += 1;
                if let Some(mut below) = node.children.and_then(Arc::into_inner) {
                    self.nodes.append(&mut below.nodes);
                }
            }
        }
        if !self.nodes.is_empty() {
            let (nodes, rows) = (mem::take(&mut self.nodes), Rows::default());
            let children = Some(Arc::new(Self {
                nodes,
                queue: Arc::downgrade(&queue),
            }));
            queue.push(Ledger { rows, children });
        }
    }
}

/// The buffers of an edit, kept so that one of a single leaf allocates nothing.
#[derive(Default)]
pub(super) struct Buffers {
    rows: Vec<Row>,
    nodes: Vec<Ledger>,
}

pub(super) struct Editor<'a> {
    pub(super) buffers: &'a mut Buffers,
    pub(super) spares: &'a mut Spares,
    pub(super) queue: &'a Arc<DropQueue<Ledger>>,
}

impl Ledger {
    pub(super) fn is_empty(&self) -> bool {
        self.rows.len() == 0
    }

    #[inline]
    fn children(&self) -> &[Arc<Self>] {
        self.children.as_ref().map_or(&[], |it| &it.nodes)
    }

    #[inline]
    pub(super) fn total(&self) -> Sum {
        self.rows.sum(self.rows.len())
    }

    #[inline]
    pub(super) fn last(&self) -> Option<Timestamp> {
        Some(self.rows.time(self.rows.len().checked_sub(1)?))
    }

    /// The sum of the records before `time`.
    pub(super) fn before(&self, time: Timestamp) -> Sum {
        let row = self.rows.count_before(time);
        let below = self.children().get(row).map(|child| child.before(time));
        self.rows.sum(row) + below.unwrap_or_default()
    }

    /// The first record that brings the running sum to where it `is_enough`, with that running sum.
    pub(super) fn find(&self, is_enough: impl Fn(Sum) -> bool) -> Option<Row> {
        let (mut node, mut before) = (self, Sum::default());
        loop {
            let rows = &node.rows;
            let row = partition_point(rows.len(), |row| !is_enough(before + rows.sum(row + 1)));
            let Some(child) = node.children().get(row) else {
                return (row < rows.len()).then(|| Row {
                    time: rows.time(row),
                    sum: before + rows.sum(row + 1),
                });
            };
            (node, before) = (child, before + rows.sum(row));
        }
    }

    /// Whether most of its calls, or of its cost, are before `time`.
    pub(super) fn is_mostly_before(&self, time: Timestamp) -> bool {
        let (before, total) = (self.before(time), self.total());
        before.calls > total.calls / 2 || before.cost > total.cost / 2
    }

    /// About how many bytes it would be the last to hold, if an edit dropped what is before `time`.
    pub(super) fn weight(&self, time: Timestamp) -> usize {
        let (children, dropped) = (self.children(), self.rows.count_before(time));
        let first = children.first().map_or(0, |it| it.weight(Timestamp::MAX));
        self.rows.bytes() + children.len().min(dropped + 2) * first
    }

    /// Like `clone`, in a spare.
    pub(super) fn copy(&self, spares: &mut Spares) -> Self {
        Self {
            rows: self.rows.copy(spares),
            children: self.children.clone(),
        }
    }

    pub(super) fn recycle(self, spares: &mut Spares) {
        self.rows.recycle(spares);
    }
}

impl Editor<'_> {
    /// `ledger` without its records before `from`, and with `changes` added to the records of their
    /// times. They are in order, and none is before `from`. A record that has nothing left goes.
    pub(super) fn edit(&mut self, ledger: &Ledger, from: Timestamp, changes: &[Row]) -> Ledger {
        let mut level = mem::take(&mut self.buffers.nodes);
        self.edit_node(ledger, from, changes, &mut level);
        while level.len() > 1 {
            let children: Vec<_> = level.drain(..).map(Arc::new).collect();
            self.branches(children, &mut level);
        }
        let mut root = level.pop().unwrap_or_default();
        self.buffers.nodes = level;
        while let [only] = root.children() {
            root = only.copy(self.spares);
        }
        root
    }

    /// Adds to `out` the nodes that take the place of `node`, at its height.
    fn edit_node(
        &mut self,
        node: &Ledger,
        from: Timestamp,
        mut changes: &[Row],
        out: &mut Vec<Ledger>,
    ) {
        let (children, dropped) = (node.children(), node.rows.count_before(from));
        if children.is_empty() {
            return self.leaves(node.rows.unpack(dropped), changes, out);
        }
        let (mut kept, mut made) = (Vec::with_capacity(children.len()), Vec::new());
        // The last child takes the later changes, even if all that it has goes.
        let first = dropped.min(children.len() - 1);
        for (row, child) in children.iter().enumerate().skip(first) {
            let is_own =
                |change: &Row| row + 1 == children.len() || change.time <= node.rows.time(row);
            let own;
            (own, changes) = changes.split_at(changes.partition_point(is_own));
            if own.is_empty() && (row > first || child.before(from).is_zero()) {
                kept.push(Arc::clone(child));
            } else {
                self.edit_node(child, from, own, &mut made);
                kept.extend(made.drain(..).map(Arc::new));
            }
        }
        self.branches(kept, out);
    }

    fn leaves(
        &mut self,
        records: impl Iterator<Item = Row>,
        changes: &[Row],
        out: &mut Vec<Ledger>,
    ) {
        let (rows, mut records) = (&mut self.buffers.rows, records.peekable());
        rows.clear();
        rows.reserve_exact(FANOUT + changes.len());
        for change in changes {
            while let Some(record) = records.next_if(|record| record.time <= change.time) {
                rows.push(record);
            }
            match rows.last_mut().filter(|last| last.time == change.time) {
                Some(last) => last.sum = last.sum + change.sum,
                None => rows.push(*change),
            }
            rows.pop_if(|last| last.sum.is_zero());
        }
        rows.extend(records);
        out.extend(rows.chunks(even_share(rows.len())).map(|rows| Ledger {
            rows: Rows::pack(rows, self.spares),
            children: None,
        }));
    }

    fn branches(&mut self, children: Vec<Arc<Ledger>>, out: &mut Vec<Ledger>) {
        let (share, mut children) = (even_share(children.len()), children.into_iter());
        while children.len() > 0 {
            let (nodes, rows): (Vec<_>, _) = (
                children.by_ref().take(share).collect(),
                &mut self.buffers.rows,
            );
            rows.clear();
            rows.extend(nodes.iter().map(|child| Row {
                time: child.last().expect("only a root is empty"),
                sum: child.total(),
            }));
            let queue = match nodes[0].children {
                Some(_) => Arc::downgrade(self.queue),
                None => Weak::new(),
            };
            out.push(Ledger {
                rows: Rows::pack(rows, self.spares),
                children: Some(Arc::new(Children { nodes, queue })),
            });
        }
    }
}

/// The rows for each of the fewest nodes that hold `len`. A full node that split off a single row would
/// split again at once.
fn even_share(len: usize) -> usize {
    len.max(1).div_ceil(len.max(1).div_ceil(FANOUT))
}
