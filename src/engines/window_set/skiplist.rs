//! A lock-free ordered map: crossbeam-skiplist, kept away from the faults of its release 0.1.3.
//!
//! * Its `range` leaks the nodes that it visits, and is `Send` when it should not be. A scan here
//!   starts from a bound and steps, and no iterator gets out.
//! * Replacing a key hides it for a moment. Nothing here replaces, and callers never reuse a key.
//! * Two racing removals can both claim the node. A removal here returns nothing to decide by.
//!
//! Nodes are dropped inside any thread's `pin`, so keys and values must hold nothing of the user's.
//!
//! The skiplist cannot run under loom, where `skiplist_stand_in.rs` takes the place of this file.

use std::ops::{Bound, ControlFlow};

use crossbeam_skiplist::SkipList;

use super::entry::{Direction, OrderKey};
use crate::reclaim::{self, Guard};

pub(super) struct Ordered<V>(SkipList<OrderKey, V>);

impl<V: Clone + Send + 'static> Ordered<V> {
    pub(super) fn new() -> Self {
        Self(SkipList::new(reclaim::collector().clone()))
    }

    /// Adds a key that has never been in the map.
    pub(super) fn insert(&self, key: OrderKey, value: V) {
        let guard = reclaim::pin();
        (self.0.get_or_insert(key, value, guard.raw())).release(guard.raw());
    }

    pub(super) fn remove(&self, key: OrderKey) {
        let guard = reclaim::pin();
        if let Some(node) = self.0.remove(&key, guard.raw()) {
            node.release(guard.raw());
        }
    }

    /// Shows `each` the entries at `start` and beyond, until it breaks. That includes every one that is
    /// there throughout. A descending step costs a search.
    pub(super) fn scan(
        &self,
        start: OrderKey,
        direction: Direction,
        guard: &Guard,
        mut each: impl FnMut(OrderKey, &V) -> ControlFlow<()>,
    ) {
        let (bound, guard) = (Bound::Included(&start), guard.raw());
        let mut next = match direction {
            Direction::Ascending if start == OrderKey::FIRST => self.0.front(guard),
            Direction::Ascending => self.0.lower_bound(bound, guard),
            Direction::Descending => self.0.upper_bound(bound, guard),
        };
        while let Some(node) = next.filter(|node| each(*node.key(), node.value()).is_continue()) {
            next = match direction {
                Direction::Ascending => node.next(),
                Direction::Descending => node.prev(),
            };
        }
    }
}
