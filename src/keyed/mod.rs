//! What the two kinds of keyed table have in common: a [`call`] and its key, the cursor and the
//! loader, and the engine that adds a hasher.

mod call;
mod cursor;
pub(crate) mod index;
#[cfg(feature = "serde")]
mod loader;
pub(crate) mod loan;
pub(crate) mod records;
pub(crate) mod table;
pub(crate) mod trie;

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

pub(crate) use self::call::{Call, Editor, RoomSearch};
pub(crate) use self::cursor::Cursor;
#[cfg(feature = "serde")]
pub(crate) use self::loader::{Loadable, Loader};
use self::trie::KeyHash;
use crate::base::report::{Context, Stats};
use crate::base::time::Deadline;
use crate::per_cpu::engine::Engine;
use crate::per_cpu::{Alarm, Amount, Locals, Owner, SweepLimit};

/// What a key or a value must be, for any thread to read and drop it.
pub(crate) trait Shareable: Send + Sync + 'static {}

impl<T: Send + Sync + 'static> Shareable for T {}

/// What a full table does about a new entry, once nothing expired is left in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WhenFull {
    Refuse,
    Evict,
}

/// The key of a write. A borrowed one is copied only if a new entry needs it.
pub(crate) struct Key<'q, K, Q: ?Sized> {
    pub(super) hash: KeyHash,
    borrowed: Option<&'q Q>,
    copy: fn(&Q) -> Option<K>,
    owned: Option<K>,
}

impl<'q, K: Borrow<Q>, Q: ?Sized> Key<'q, K, Q> {
    /// For a write that never adds an entry.
    #[inline]
    pub(crate) fn existing(hash: KeyHash, key: &'q Q) -> Self {
        Self {
            hash,
            borrowed: Some(key),
            copy: |_| None,
            owned: None,
        }
    }

    #[inline]
    pub(crate) fn borrowed(hash: KeyHash, key: &'q Q) -> Self
    where
        Q: ToOwned,
        K: From<Q::Owned>,
    {
        Self {
            copy: |key| Some(key.to_owned().into()),
            ..Self::existing(hash, key)
        }
    }

    #[inline]
    pub(crate) fn owned(hash: KeyHash, key: K) -> Self {
        Self {
            hash,
            borrowed: None,
            copy: |_| None,
            owned: Some(key),
        }
    }

    /// The owned key, unless it went into an entry.
    pub(crate) fn into_owned(self) -> Option<K> {
        self.owned
    }

    #[inline]
    pub(super) fn get(&self) -> &Q {
        self.borrowed
            .or(self.owned.as_ref().map(K::borrow))
            .expect("the write has not used its key up")
    }

    #[inline]
    pub(super) fn take(&mut self) -> K {
        self.owned
            .take()
            .or_else(|| (self.copy)(self.borrowed?))
            .expect("the write may add an entry")
    }

    /// Undoes a [`take`](Self::take).
    #[inline]
    pub(super) fn put_back(&mut self, key: K) {
        self.owned = Some(key);
    }

    /// The key as it would be stored.
    pub(super) fn as_owned(&mut self) -> &K {
        let key = self.take();
        self.owned.insert(key)
    }
}

/// A record table or an index table, as [`Keyed`] and a [`Call`] see it.
pub(crate) trait KeyedTable: Owner + Shareable {
    type Key;

    fn locals(&self) -> &Locals<Self>;

    /// Tries to make the call's permit up to `wanted`, for the key with this hash. The call is unpinned,
    /// and holds no slot.
    fn make_room(call: &mut Call<'_, Self>, wanted: Amount, hash: KeyHash);
}

/// A table, or a pointer to one that others may keep alive.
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

type KeyOf<T> = <<T as HasTable>::Table as KeyedTable>::Key;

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
    pub(crate) fn borrowed<'q, Q>(&self, key: &'q Q) -> Key<'q, KeyOf<T>, Q>
    where
        KeyOf<T>: Borrow<Q> + From<Q::Owned>,
        Q: Hash + ToOwned + ?Sized,
    {
        Key::borrowed(self.hash(key), key)
    }

    #[inline]
    pub(crate) fn owned(&self, key: KeyOf<T>) -> Key<'static, KeyOf<T>, KeyOf<T>>
    where
        KeyOf<T>: Hash,
    {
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
