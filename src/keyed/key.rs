//! The key of a write, owned or borrowed.

use std::borrow::Borrow;

use super::trie::KeyHash;

/// What a key or a value must be, for any thread to read and drop it.
pub(crate) trait Shareable: Send + Sync + 'static {}

impl<T: Send + Sync + 'static> Shareable for T {}

/// The key of a write. A borrowed one is copied only if a new entry needs it.
pub(crate) struct Key<'q, K, Q: ?Sized> {
    pub(crate) hash: KeyHash,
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
    pub(crate) fn get(&self) -> &Q {
        self.borrowed
            .or(self.owned.as_ref().map(K::borrow))
            .expect("the write has not used its key up")
    }

    #[inline]
    pub(crate) fn take(&mut self) -> K {
        self.owned
            .take()
            .or_else(|| (self.copy)(self.borrowed?))
            .expect("the write may add an entry")
    }

    /// Undoes a [`take`](Self::take).
    #[inline]
    pub(crate) fn put_back(&mut self, key: K) {
        self.owned = Some(key);
    }

    /// The key as it would be stored.
    pub(crate) fn as_owned(&mut self) -> &K {
        let key = self.take();
        self.owned.insert(key)
    }
}
