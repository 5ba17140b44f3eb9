//! A lock-free ordered map: crossbeam-skiplist, kept away from the faults of its release 0.1.3.
//!
//! * Its `range` leaks the nodes that it visits, and is `Send` when it should not be. A scan here
//!   starts from a bound and steps, and no iterator gets out.
//! * Replacing a key hides it for a moment. Nothing here replaces, and callers never reuse a key.
//! * Two racing removals can both claim the node. A removal here returns nothing to decide by.
//!
//! Nodes are dropped inside any thread's `pin`, so keys and values must hold nothing of the user's.
//!
//! The skiplist cannot run under loom. There a stand-in makes each step atomic, so the models cover
//! its callers and not its insides.

use std::ops::{Bound, ControlFlow};

use crate::reclaim::Guard;

pub(crate) use imp::Ordered;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Ascending,
    Descending,
}

#[cfg(not(crossbeam_loom))]
mod imp {
    use crossbeam_skiplist::SkipList;

    use super::{Bound, ControlFlow, Direction, Guard};

    pub(crate) struct Ordered<K, V>(SkipList<K, V>);

    impl<K: Ord + Copy + Send + 'static, V: Clone + Send + 'static> Ordered<K, V> {
        pub(crate) fn new() -> Self {
            Self(SkipList::new(crate::reclaim::collector().clone()))
        }

        /// Adds a key that has never been in the map.
        pub(crate) fn insert(&self, key: K, value: V, guard: &Guard) {
            let guard = guard.raw();
            self.0.get_or_insert(key, value, guard).release(guard);
        }

        pub(crate) fn remove(&self, key: K, guard: &Guard) {
            if let Some(node) = self.0.remove(&key, guard.raw()) {
                node.release(guard.raw());
            }
        }

        /// Shows `each` the entries from `start` on, until it breaks. That includes every one that is
        /// there throughout. A descending step costs a search.
        pub(crate) fn scan(
            &self,
            start: Bound<K>,
            direction: Direction,
            guard: &Guard,
            mut each: impl FnMut(K, &V) -> ControlFlow<()>,
        ) {
            let guard = guard.raw();
            let mut next = match (direction, start) {
                (Direction::Ascending, Bound::Unbounded) => self.0.front(guard),
                (Direction::Ascending, _) => self.0.lower_bound(start.as_ref(), guard),
                (Direction::Descending, _) => self.0.upper_bound(start.as_ref(), guard),
            };
            while let Some(node) = next.filter(|node| each(*node.key(), node.value()).is_continue())
            {
                next = match direction {
                    Direction::Ascending => node.next(),
                    Direction::Descending => node.prev(),
                };
            }
        }
    }
}

#[cfg(crossbeam_loom)]
#[allow(clippy::disallowed_types)] // loom runs one thread at a time, and never switches in the lock
mod imp {
    use std::collections::BTreeMap;
    use std::sync::{Mutex, MutexGuard};

    use super::{Bound, ControlFlow, Direction, Guard};
    use crate::base::sync::{AtomicUsize, Ordering};

    pub(crate) struct Ordered<K, V> {
        map: Mutex<BTreeMap<K, V>>,
        /// Shows loom that the steps conflict, and orders them.
        steps: AtomicUsize,
    }

    impl<K: Ord + Copy + Send + 'static, V: Clone + Send + 'static> Ordered<K, V> {
        pub(crate) fn new() -> Self {
            Self {
                map: Mutex::default(),
                steps: AtomicUsize::new(0),
            }
        }

        fn step(&self) -> MutexGuard<'_, BTreeMap<K, V>> {
            self.steps.fetch_add(1, Ordering::AcqRel);
            self.map.lock().expect("no step panics")
        }

        pub(crate) fn insert(&self, key: K, value: V, _guard: &Guard) {
            let is_new = self.step().insert(key, value).is_none();
            assert!(is_new, "a key was used twice");
        }

        pub(crate) fn remove(&self, key: K, _guard: &Guard) {
            self.step().remove(&key);
        }

        pub(crate) fn scan(
            &self,
            mut start: Bound<K>,
            direction: Direction,
            _guard: &Guard,
            mut each: impl FnMut(K, &V) -> ControlFlow<()>,
        ) {
            let first = |start| {
                let map = self.step();
                let entry = match direction {
                    Direction::Ascending => map.range((start, Bound::Unbounded)).next(),
                    Direction::Descending => map.range((Bound::Unbounded, start)).next_back(),
                };
                entry.map(|(&key, value)| (key, value.clone()))
            };
            while let Some((key, value)) = first(start)
                && each(key, &value).is_continue()
            {
                start = Bound::Excluded(key);
            }
        }
    }
}
