//! A [`trie`](super::trie) whose leaves hold one counted reference to each item.
//!
//! A **slot** goes from empty to filled to tombstone, each by one CAS, and is never reused. So two
//! inserts of one key race for the same slot, and an insert that found its key absent fails if the
//! key has come and gone since. A rebuild freezes the slots one by one.
//!
//! A slot has a [`Hint`] beside it, with which a look-up loads what an item points to at the same
//! time as the item. A hint is only ever prefetched, so a stale one costs time and nothing else.

mod hint;
mod leaf;
mod slot;

use std::marker::PhantomData;
use std::{iter, ptr};

pub(crate) use self::hint::{Hint, HintCell};
use self::leaf::{Leaf, Pointers, Probe};
use self::slot::SlotWord;
use super::trie::{KeyHash, Trie};
use crate::base::report::panics;
use crate::base::sync::sized;
use crate::reclaim::{Counted, Guard, Pointer, Ref, RetireList, Shared, Spares, Unlinked};

const ROOTS: usize = sized(2, 1);

pub(crate) trait Item: Counted + 'static {
    /// The hash that it was inserted under.
    fn hash(&self) -> KeyHash;
}

pub(crate) struct Index<T: Item> {
    trie: Trie<Pointers<T>, ROOTS>,
    _owns: PhantomData<Shared<T>>,
}

pub(crate) enum Lookup<'g, T: Item> {
    Found(Ref<'g, Shared<T>>, HintCell<'g>),
    Absent(Vacancy<'g, T>),
}

/// A look-up that has reached its leaf.
pub(crate) struct Search<'g, T: Item> {
    index: &'g Index<T>,
    pub(crate) guard: &'g Guard,
    hash: KeyHash,
    leaf: Leaf<'g, T>,
}

/// Where an absent key would go.
pub(crate) struct Vacancy<'g, T: Item> {
    search: Search<'g, T>,
    end: Probe,
}

impl<T: Item> Index<T> {
    pub(crate) fn new() -> Self {
        Self {
            trie: Trie::new(|| Leaf::build(0, iter::empty(), &mut Spares::default())),
            _owns: PhantomData,
        }
    }

    /// Walks to the leaf for `hash`, and starts to load the slots that a look-up reads first.
    #[inline]
    pub(crate) fn seek<'g>(&'g self, hash: KeyHash, guard: &'g Guard) -> Search<'g, T> {
        let leaf = Leaf::new(self.trie.descend(hash, guard).leaf);
        leaf.prefetch(hash.tag());
        Search {
            index: self,
            guard,
            hash,
            leaf,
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
            let leaf = Leaf::new(self.trie.descend(hash, guard).leaf);
            let is_it = |_, slot: SlotWord| ptr::eq(slot.item().as_ptr(), item);
            let (position, slot) = leaf.probe(hash.tag(), is_it).ok()?;
            if slot.is_frozen() {
                self.trie.rebuild(hash, leaf.raw(), retired, guard);
            } else if leaf.set_tombstone(position, slot) {
                if leaf.is_sparse_around(position) {
                    self.trie.rebuild(hash, leaf.raw(), retired, guard);
                    self.trie.merge_upwards(hash, retired, guard);
                }
                // SAFETY: `fill` gave the index this reference, and this call took it out.
                return Some(unsafe { Unlinked::new(slot.item()) });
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
        let leaf = Leaf::new(descent.leaf);
        // Only after a merge does `from` fall inside a leaf.
        let whole = from.to_bits().trailing_zeros() >= u32::BITS - descent.bits;
        let items = leaf.filled().map(|(slot, _)| leaf.item(slot));
        let items = items.filter(|item| whole || item.hash() >= from).collect();
        (items, from.after_prefix(descent.bits))
    }
}

/// An item whose destructor panics stops no other.
impl<T: Item> Drop for Index<T> {
    fn drop(&mut self) {
        self.trie.for_each_leaf(|leaf| {
            for (slot, _) in Leaf::new(leaf).filled() {
                // SAFETY: nothing can read the trie any more, and each filled slot has a reference.
                panics::contain(|| drop(unsafe { Shared::<T>::from_raw(slot.item()) }));
            }
        });
    }
}

impl<'g, T: Item> Search<'g, T> {
    /// Looks for the item that `matches`.
    #[inline]
    pub(crate) fn find(self, mut matches: impl FnMut(Ref<'g, Shared<T>>) -> bool) -> Lookup<'g, T> {
        let leaf = self.leaf;
        let is_wanted = |position, slot: SlotWord| {
            leaf.hint(position).get().prefetch();
            matches(leaf.item(slot))
        };
        match leaf.probe(self.hash.tag(), is_wanted) {
            Ok((position, slot)) => Lookup::Found(leaf.item(slot), leaf.hint(position)),
            Err(end) => Lookup::Absent(Vacancy { search: self, end }),
        }
    }
}

impl<T: Item> Vacancy<'_, T> {
    pub(crate) fn hash(&self) -> KeyHash {
        self.search.hash
    }

    /// Whether the leaf has room. If not, this rebuilds it, and the caller looks the key up again.
    #[inline]
    pub(crate) fn has_room(&self, retired: &mut RetireList) -> bool {
        let Search {
            index,
            guard,
            hash,
            leaf,
        } = self.search;
        let room = leaf.has_room_at(self.end);
        if !room {
            index.trie.rebuild(hash, leaf.raw(), retired, guard);
        }
        room
    }

    /// Inserts `item`, or hands it back if anything has taken the slot since the look-up.
    #[inline]
    pub(crate) fn fill(&self, item: Shared<T>, hint: Hint) -> Result<(), Shared<T>> {
        let slot = SlotWord::filled(self.hash().tag(), item.get().as_raw());
        if !self.search.leaf.fill(self.end, slot, hint) {
            return Err(item);
        }
        item.into_raw();
        Ok(())
    }
}
