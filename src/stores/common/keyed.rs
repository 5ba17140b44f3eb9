//! The engine of every store that is a table and a hasher.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};

use super::Engine;
use crate::base::report::{Context, Stats};
use crate::base::time::Deadline;
use crate::cores::index::KeyHash;
use crate::cores::keyed::{Key, Kind, Shareable, Table};
use crate::cores::support::Alarm;

/// `P` is whatever else the store's policy needs.
pub(crate) struct Keyed<K: Kind, S, P> {
    pub(crate) table: Table<K>,
    pub(crate) policy: P,
    hasher: S,
}

impl<K: Kind, S: BuildHasher, P> Keyed<K, S, P> {
    pub(crate) fn new(table: Table<K>, hasher: S, policy: P) -> Self {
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
    pub(crate) fn borrowed<'q, Q>(&self, key: &'q Q) -> Key<'q, K::Key, Q>
    where
        K::Key: Borrow<Q> + From<Q::Owned>,
        Q: Hash + ToOwned + ?Sized,
    {
        Key::borrowed(self.hash(key), key)
    }

    #[inline]
    pub(crate) fn owned(&self, key: K::Key) -> Key<'static, K::Key, K::Key>
    where
        K::Key: Hash,
    {
        Key::owned(self.hash(&key), key)
    }
}

impl<K: Kind, S: Shareable, P: Shareable> Engine for Keyed<K, S, P> {
    fn context(&self) -> &Context {
        self.table.context()
    }

    fn alarm(&self) -> &Alarm {
        self.table.lanes().alarm()
    }

    fn sweep_at_most(&self, limit: usize) -> bool {
        self.table.lanes().sweep(&self.table, limit)
    }

    fn next_deadline(&self) -> Deadline {
        self.table.lanes().next_deadline()
    }

    fn stats(&self) -> Stats {
        self.table.stats()
    }
}

/// `hasher` and `Debug`, for `struct Name<.., S> { settings, options, hasher: S }`.
macro_rules! keyed_builder {
    ($builder:ident<$($param:ident),*>) => {
        impl<$($param,)* S> $builder<$($param,)* S> {
            /// Hashes keys with `hasher`, in place of the randomly seeded
            /// [`DefaultHashBuilder`](crate::DefaultHashBuilder).
            pub fn hasher<H: std::hash::BuildHasher>(self, hasher: H) -> $builder<$($param,)* H> {
                $builder { settings: self.settings, options: self.options, hasher }
            }
        }

        impl<$($param,)* S> std::fmt::Debug for $builder<$($param,)* S> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple(stringify!($builder)).field(&self.settings).field(&self.options).finish()
            }
        }
    };
}

pub(crate) use keyed_builder;
