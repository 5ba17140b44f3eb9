//! Reaching a table's values by hash, for a store that keeps an order beside them.
//!
//! Nothing here calls the user's `Hash`, `Eq` or `Clone`.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::ptr;

use super::held::SharedBox;
use super::kind::Kind;
use super::observed::Seen;
use super::raw::Call;
use super::table::RecordTable;
use crate::base::number_hasher::NumberHashBuilder;
use crate::base::report::Cause;
use crate::base::sync::{AtomicPtr, Ordering};
use crate::base::time::Timestamp;
use crate::keyed::trie::KeyHash;
use crate::keyed::{Shareable, WhenFull};
use crate::reclaim::{self, Guard};

/// A call on a table, while it is pinned.
pub(crate) struct Pinned<'g, 't, K: Kind> {
    pub(super) table: &'t RecordTable<K>,
    pub(super) call: &'g mut Call<'t>,
    pub(crate) guard: &'g Guard,
}

impl<K: Kind> RecordTable<K> {
    /// Runs `work` pinned. If that removes keys, this then does a write's share of the upkeep.
    pub(crate) fn pinned<R>(&self, work: impl FnOnce(&mut Pinned<'_, '_, K>) -> R) -> R {
        let mut call = Call::new(&self.raw, WhenFull::Refuse);
        let result = work(&mut Pinned {
            table: self,
            call: &mut call,
            guard: &reclaim::pin(),
        });
        call.finish(1);
        result
    }

    /// Lets go of what a view held, and leaves any destructors to the table's upkeep.
    pub(crate) fn release(&self, keys: &mut RetainedKeys<K::Key>) {
        let keys = keys
            .swap(None)
            .into_iter()
            .flat_map(|keys| keys.into_values());
        keys.filter_map(SharedBox::release)
            .for_each(|last| self.contents.drop_queue.push(last));
    }
}

impl<'g, K: Kind> Pinned<'g, '_, K> {
    pub(crate) fn len(&self) -> usize {
        self.table.len()
    }

    /// Starts to load what a [`find`](Self::find) of `hash` will touch.
    #[inline]
    pub(crate) fn prefetch(&self, hash: KeyHash) {
        self.table.seek(hash, self.guard);
    }

    /// The current value that `matches`, among the keys with this hash. It may have expired.
    #[inline]
    pub(crate) fn find(
        &self,
        hash: KeyHash,
        matches: impl Fn(&K::Value) -> bool,
    ) -> Option<Seen<'g, K>> {
        let found =
            (self.table.seek(hash, self.guard)).probe(hash, |entry| matches(entry.record.value()));
        found.ok().map(|entry| self.table.raw.observe(entry))
    }

    /// The current values of one leaf, and where the next leaf starts, as [`RecordTable::scan`] finds them.
    pub(crate) fn scan(&self, from: KeyHash) -> (Vec<Seen<'g, K>>, Option<KeyHash>) {
        self.table.scan(from, self.guard)
    }

    /// Removes the key for `cause`, or as expired if it is at `now`, unless its value has changed. No two writes
    /// may have equal values.
    pub(crate) fn end(&mut self, found: &Seen<'g, K>, cause: Cause, now: Timestamp) -> bool
    where
        K::Value: PartialEq,
    {
        let (mut entry, record) = (found.entry, found.entry.record);
        let (table, guard) = (self.table, self.guard);
        self.call.now = now;
        while !self
            .call
            .editor(guard)
            .end(&table.raw.observe(entry), cause)
        {
            // A rebuild may only have moved it.
            let leaf = table.seek(record.hash(), guard);
            match leaf.probe(record.hash(), |other| {
                other.record.value() == record.value()
            }) {
                Ok(moved) => entry = moved,
                Err(_) => return false,
            }
        }
        true
    }
}

/// Counted keys, by their addresses.
type Keys<K> = HashMap<usize, SharedBox<K>, NumberHashBuilder>;

/// Keeps alive the keys that a view has lent out, so that the view needs no guard.
///
/// A caller takes the map out while it adds to it. One who finds it gone starts another, and the
/// two are merged afterwards, so threads that share a view never wait.
pub(crate) struct RetainedKeys<K: Shareable> {
    /// A box, or null.
    keys: AtomicPtr<Keys<K>>,
    _lends: PhantomData<K>,
}

impl<K: Shareable> RetainedKeys<K> {
    pub(crate) fn new() -> Self {
        Self {
            keys: AtomicPtr::new(ptr::null_mut()),
            _lends: PhantomData,
        }
    }

    fn swap(&self, keys: Option<Box<Keys<K>>>) -> Option<Box<Keys<K>>> {
        let new = keys.map_or(ptr::null_mut(), Box::into_raw);
        // AcqRel pairs with itself, and hands the map over.
        // Beyond loom: it orders the two threads' uses of a plain `HashMap`, which loom does not watch.
        let old = self.keys.swap(new, Ordering::AcqRel);
        // SAFETY: it is a box, and the swap gave it to this call alone.
        (!old.is_null()).then(|| unsafe { Box::from_raw(old) })
    }

    /// The key of `found`, for as long as `self` is borrowed.
    pub(crate) fn retain<T: Kind<Key = K>>(&self, found: &Seen<'_, T>) -> &K {
        let key = found
            .entry
            .record
            .counted_key()
            .expect("the kind lends its keys");
        let mut keys = self.swap(None).unwrap_or_default();
        keys.entry(key.as_raw().addr().get())
            .or_insert_with(|| key.share());
        while let Some(displaced) = self.swap(Some(keys)) {
            keys = displaced;
            // A reference that this drops has a twin in the map, so it is never the last.
            keys.extend(self.swap(None).into_iter().flat_map(|other| *other));
        }
        // SAFETY: the key now has a reference in a map. Maps are only merged, until `self` is
        // dropped or borrowed mutably.
        unsafe { &*ptr::from_ref(&key.get().inner) }
    }
}

impl<K: Shareable> Drop for RetainedKeys<K> {
    fn drop(&mut self) {
        self.swap(None);
    }
}
