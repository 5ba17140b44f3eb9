//! A record table with its types: the [`RawTable`], and what look-ups and writes need besides.

use std::sync::Arc;

use super::contents::Contents;
use super::kind::{Budget, Kind};
use super::leaf::Leaf;
use super::loads::Loads;
use super::raw::RawTable;
use super::shape::{Inlining, Shape, Shaped};
use crate::base::report::{Context, Reporter, panics};
use crate::keyed::HasTable;
use crate::keyed::trie::KeyHash;
use crate::per_cpu::{Amount, Locals};
use crate::reclaim::{DropQueue, Guard};

pub(crate) struct Settings<K: Kind> {
    pub(crate) max_len: Option<usize>,
    pub(crate) budget: Option<Budget<K::Key, K::Value>>,
    pub(crate) inlining: Inlining<K::Key, K::Value>,
}

pub(crate) struct RecordTable<K: Kind> {
    pub(super) raw: RawTable,
    /// A copy of that of `contents`, which spares a look-up a load.
    shape: Shape<K>,
    pub(super) budget: Option<Budget<K::Key, K::Value>>,
    pub(super) loads: Loads<K::Key>,
    /// The raw table has the same ones.
    pub(super) contents: Arc<Contents<K>>,
}

impl<K: Kind> RecordTable<K> {
    pub(crate) fn new(kind: K, reporter: Reporter<K::Key, K::Lent>, settings: Settings<K>) -> Self {
        let Settings {
            max_len,
            budget,
            inlining,
        } = settings;
        let shape = Shape::new(inlining);
        let entries = Amount::for_entries(max_len);
        let limit =
            (budget.as_ref()).map_or(entries, |budget| entries.and_weight(budget.permits()));
        let Reporter { context, watchers } = reporter;
        let drop_queue = DropQueue::new();
        let contents = Arc::new(Contents {
            shape,
            drop_queue,
            kind,
            watchers,
        });
        let has_plain_values =
            !std::mem::needs_drop::<K::Value>() && budget.is_none() && !K::IS_ORDERED;
        Self {
            raw: RawTable::new(
                contents.clone(),
                shape.offsets(),
                has_plain_values,
                limit,
                context,
            ),
            shape,
            budget,
            loads: Loads::new(),
            contents,
        }
    }

    #[inline]
    pub(crate) fn context(&self) -> &Context {
        &self.raw.context
    }

    #[inline]
    pub(crate) fn locals(&self) -> &Locals<RawTable> {
        &self.raw.locals
    }

    #[inline]
    pub(crate) fn kind(&self) -> &K {
        &self.contents.kind
    }

    /// The records that have not left. Exact after a sweep.
    pub(crate) fn len(&self) -> usize {
        self.locals().len()
    }

    /// As [`RawTable::seek`], for a leaf whose keys and values can be read.
    #[inline(always)]
    pub(super) fn seek<'g>(&'g self, hash: KeyHash, guard: &'g Guard) -> Leaf<'g, Shape<K>> {
        let leaf = self.raw.seek(hash, guard);
        // SAFETY: it is this table's.
        unsafe { Leaf::new(leaf.raw(), self.shape, leaf.depth()) }
    }
}

impl<K: Kind> HasTable for RecordTable<K> {
    type Table = RawTable;

    fn table(&self) -> &RawTable {
        &self.raw
    }
}

/// A destructor that panics stops no other.
impl<K: Kind> Drop for RecordTable<K> {
    fn drop(&mut self) {
        self.raw.trie.for_each_leaf(|leaf| {
            // SAFETY: the table's leaves all have its shape. A record that a bucket names owns its value and a
            // count of its key, and nothing reads it any more.
            unsafe {
                for entry in Leaf::new(leaf, self.shape, 0).all_occupied() {
                    panics::contain(|| drop(entry.record.withdraw_value()));
                    panics::contain(|| drop(entry.record.withdraw_key()));
                }
            }
        });
    }
}
