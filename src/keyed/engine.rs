//! The engine of every keyed store: a table, a hasher and the store's policy.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use super::trie::KeyHash;
use super::{Key, KeyedTable, Shareable};
use crate::base::report::{Context, Stats};
use crate::base::time::Deadline;
use crate::per_cpu::engine::Engine;
use crate::per_cpu::{Alarm, Owner, SweepLimit};

/// A table, or what holds one: a pointer that others may share, or a wrapper that knows its types.
pub(crate) trait HasTable: Shareable {
    type Table: KeyedTable;

    fn table(&self) -> &Self::Table;
}

impl<T: KeyedTable> HasTable for T {
    type Table = T;

    fn table(&self) -> &T {
        self
    }
}

impl<T: KeyedTable> HasTable for Arc<T> {
    type Table = T;

    fn table(&self) -> &T {
        self
    }
}

/// A keyed store's engine: a table and its hasher. `P` is whatever else the store's policy needs.
pub(crate) struct Keyed<T, S, P> {
    pub(crate) table: T,
    pub(crate) policy: P,
    hasher: S,
}

impl<T: HasTable, S: BuildHasher, P> Keyed<T, S, P> {
    pub(crate) fn new(table: T, hasher: S, policy: P) -> Self {
        Self {
            table,
            policy,
            hasher,
        }
    }

    #[inline]
    pub(crate) fn hash<Q: Hash + ?Sized>(&self, key: &Q) -> KeyHash {
        KeyHash::new(self.hasher.hash_one(key))
    }

    #[inline]
    pub(crate) fn borrowed<'q, K, Q>(&self, key: &'q Q) -> Key<'q, K, Q>
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + ToOwned + ?Sized,
    {
        Key::borrowed(self.hash(key), key)
    }

    #[inline]
    pub(crate) fn owned<K: Hash>(&self, key: K) -> Key<'static, K, K> {
        Key::owned(self.hash(&key), key)
    }
}

impl<T: HasTable, S: Shareable, P: Shareable> Engine for Keyed<T, S, P> {
    fn context(&self) -> &Context {
        self.table.table().context()
    }

    fn alarm(&self) -> &Alarm {
        self.table.table().locals().alarm()
    }

    fn sweep_at_most(&self, limit: SweepLimit) -> bool {
        self.table.table().locals().sweep(self.table.table(), limit)
    }

    fn next_deadline(&self) -> Deadline {
        self.table.table().locals().next_deadline()
    }

    fn unfreed(&self) -> usize {
        self.table.table().locals().unfreed()
    }

    fn stats(&self) -> Stats {
        let locals = self.table.table().locals();
        locals.stats(self.context(), 0, locals.overdue(self.table.table()))
    }
}
