//! A [`trie`](super::trie) whose leaves hold one counted reference to each item.
//!
//! A **bucket** goes from empty to filled to tombstone, each by one CAS, and is never reused. So two
//! inserts of one key race for the same bucket, and an insert that found its key absent fails if the
//! key has come and gone since. A rebuild freezes the buckets one by one.
//!
//! A bucket has a [`Prefetch`] beside it, with which a look-up loads what an item points to at the same
//! time as the item.

mod bucket;
mod leaf;
mod prefetch;

use std::marker::PhantomData;
use std::{iter, ptr};

use self::bucket::Bucket;
pub(crate) use self::leaf::Item;
use self::leaf::{EmptyBucket, Leaf, Pointers};
pub(crate) use self::prefetch::{Prefetch, PrefetchCell};
use super::trie::{KeyHash, Trie};
use crate::base::report::panics;
use crate::base::sync::sized;
use crate::reclaim::{Guard, Pointer, Ref, RetireList, Shared, Spares, Unlinked};

/// A second root puts off each further level of branches until there are twice the items. At the 100,000 keys of
/// `rate-limiter/uniform`, that spares many look-ups a level.
const ROOTS: usize = sized(2, 1);

pub(crate) struct Index<T: Item> {
    trie: Trie<Pointers<T>, ROOTS>,
    _owns: PhantomData<Shared<T>>,
}

/// Where an absent key would go.
pub(crate) struct Vacancy<'g, T: Item> {
    index: &'g Index<T>,
    pub(crate) guard: &'g Guard,
    hash: KeyHash,
    leaf: Leaf<'g, T>,
    /// `None` if the leaf is full or frozen.
    bucket: Option<EmptyBucket>,
}

impl<T: Item> Index<T> {
    pub(crate) fn new() -> Self {
        Self {
            trie: Trie::new(|| Leaf::build(0, iter::empty(), &mut Spares::default())),
            _owns: PhantomData,
        }
    }

    /// Starts to load the buckets that a look-up of `hash` reads first.
    #[inline]
    pub(crate) fn prefetch(&self, hash: KeyHash, guard: &Guard) {
        Leaf(self.trie.descend(hash, guard).leaf).prefetch(hash.tag());
    }

    /// Looks for the item with `hash` that `matches`.
    #[inline(always)]
    pub(crate) fn find<'g>(
        &'g self,
        hash: KeyHash,
        guard: &'g Guard,
        mut matches: impl FnMut(Ref<'g, Shared<T>>) -> bool,
    ) -> Result<(Ref<'g, Shared<T>>, PrefetchCell<'g>), Vacancy<'g, T>> {
        let leaf = Leaf(self.trie.descend(hash, guard).leaf);
        leaf.prefetch(hash.tag());
        let is_wanted = |position, bucket| {
            leaf.prefetch_cell(position).get().start();
            matches(leaf.item(bucket))
        };
        match leaf.probe(hash.tag(), is_wanted) {
            Ok((position, bucket)) => Ok((leaf.item(bucket), leaf.prefetch_cell(position))),
            Err(bucket) => Err(Vacancy {
                index: self,
                guard,
                hash,
                leaf,
                bucket,
            }),
        }
    }

    /// Makes sure that `item` is not in the index, and returns its reference if this call took it out.
    pub(crate) fn remove(
        &self,
        item: &T,
        retired: &mut RetireList,
        guard: &Guard,
    ) -> Option<Unlinked<Shared<T>>> {
        let hash = item.hash();
        loop {
            let leaf = Leaf(self.trie.descend(hash, guard).leaf);
            let is_it = |_, bucket: Bucket| ptr::eq(bucket.item().as_ptr(), item);
            let (position, bucket) = leaf.probe(hash.tag(), is_it).ok()?;
            if bucket.is_frozen() {
                self.trie.rebuild(hash, leaf.0, retired, guard);
            } else if leaf.set_tombstone(position, bucket) {
                if leaf.is_sparse_from(position) {
                    self.trie.rebuild(hash, leaf.0, retired, guard);
                    self.trie.merge_upwards(hash, retired, guard);
                }
                // SAFETY: `fill` gave the index this reference, and this call took it out.
                return Some(unsafe { Unlinked::new(bucket.item()) });
            }
        }
    }

    /// The items of one leaf whose hashes are at least `from`, and where the next leaf starts. Such
    /// calls in turn find exactly once each item that stays throughout.
    pub(crate) fn scan<'g>(
        &'g self,
        from: KeyHash,
        guard: &'g Guard,
    ) -> (Vec<Ref<'g, Shared<T>>>, Option<KeyHash>) {
        let descent = self.trie.descend(from, guard);
        let leaf = Leaf(descent.leaf);
        // Only after a merge does `from` fall inside a leaf.
        let whole = from.to_bits().trailing_zeros() >= u32::BITS - descent.bits;
        let items = leaf.filled().map(|(bucket, _)| leaf.item(bucket));
        let items = items.filter(|item| whole || item.hash() >= from).collect();
        (items, from.after_prefix(descent.bits))
    }
}

/// An item whose destructor panics stops no other.
impl<T: Item> Drop for Index<T> {
    fn drop(&mut self) {
        self.trie.for_each_leaf(|leaf| {
            for (bucket, _) in Leaf(leaf).filled() {
                // SAFETY: nothing can read the trie any more, and each filled bucket has a reference.
                panics::contain(|| drop(unsafe { Shared::<T>::from_raw(bucket.item()) }));
            }
        });
    }
}

impl<T: Item> Vacancy<'_, T> {
    /// Whether the leaf has room. If not, this rebuilds it, and the caller looks the key up again.
    #[inline]
    pub(crate) fn has_room(&self, retired: &mut RetireList) -> bool {
        let has_room = self.bucket.is_some_and(|it| self.leaf.has_room_at(it));
        if !has_room {
            (self.index.trie).rebuild(self.hash, self.leaf.0, retired, self.guard);
        }
        has_room
    }

    /// Inserts `item`, or hands it back if anything has taken the bucket since the look-up.
    #[inline]
    pub(crate) fn fill(&self, item: Shared<T>, hint: Prefetch) -> Result<(), Shared<T>> {
        let word = Bucket::filled(self.hash.tag(), item.get().as_raw());
        if !self.bucket.is_some_and(|it| self.leaf.fill(it, word, hint)) {
            return Err(item);
        }
        item.into_raw();
        Ok(())
    }
}
