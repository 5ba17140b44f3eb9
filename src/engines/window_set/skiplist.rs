//! A lock-free ordered map: crossbeam-skiplist, kept away from the faults of its release 0.1.3.
//!
//! * Its `range` leaks the nodes that it visits, and is `Send` when it should not be. A scan here
//!   starts from a bound and steps, under a guard.
//! * Replacing a key hides it for a moment. Nothing here replaces, and callers never reuse a key.
//! * Two racing removals can both claim the node. A removal here returns nothing to decide by.
//!
//! Nodes are dropped inside any thread's `pin`, so keys and values must hold nothing of the user's.
//!
//! The skiplist cannot run under loom, where `skiplist_stand_in.rs` takes the place of this file.

use std::iter;
use std::ops::Bound::Included;
use std::ptr::NonNull;

use crossbeam_skiplist::base::{Entry, SkipList};

use super::entry::{Direction, OrderKey};
use crate::reclaim::{self, Guard, Tally};

/// Frees some removed nodes. They wait in the collector, which otherwise runs only while calls are being made.
pub(super) fn collect() {
    reclaim::pin().flush();
}

pub(super) struct Ordered<V>(SkipList<OrderKey, (V, Tally)>);

impl<V: Send + 'static> Ordered<V> {
    pub(super) fn new() -> Self {
        Self(SkipList::new(reclaim::collector().clone()))
    }

    /// Adds a key that has never been in the map. Its value stays at the address returned until the key is
    /// removed, and is freed only after every guard that was taken before that has gone.
    pub(super) fn insert(&self, key: OrderKey, value: V, guard: &Guard) -> NonNull<V> {
        let node = self.0.get_or_insert(key, (value, Tally), guard.raw());
        let address = NonNull::from(&node.value().0);
        node.release(guard.raw());
        address
    }

    #[cold]
    pub(super) fn remove(&self, key: OrderKey, guard: &Guard) {
        if let Some(node) = self.0.remove(&key, guard.raw()) {
            node.release(guard.raw());
        }
    }

    /// The entries at `start` and beyond. That includes every one that is there throughout. A descending
    /// step costs a search.
    pub(super) fn scan<'g>(
        &'g self,
        start: OrderKey,
        direction: Direction,
        guard: &'g Guard,
    ) -> impl Iterator<Item = (OrderKey, &'g V)> {
        let (guard, mut last) = (guard.raw(), None::<Entry<'_, '_, _, _>>);
        let step = move || {
            last = match (&last, direction) {
                (None, Direction::Ascending) if start == OrderKey::FIRST => self.0.front(guard),
                (None, Direction::Ascending) => self.0.lower_bound(Included(&start), guard),
                (None, Direction::Descending) => self.0.upper_bound(Included(&start), guard),
                (Some(node), Direction::Ascending) => node.next(),
                (Some(node), Direction::Descending) => node.prev(),
            };
            last.as_ref().map(|node| (*node.key(), &node.value().0))
        };
        iter::from_fn(step).fuse()
    }
}
