//! Takes the place of `skiplist.rs` under loom. Each step is atomic, so the models cover the skiplist's
//! callers and not its insides.
#![allow(clippy::disallowed_types)] // loom runs one thread at a time, and never switches in the lock

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::{Mutex, MutexGuard};

use super::entry::{Direction, OrderKey};
use crate::base::sync::{AtomicUsize, Ordering};
use crate::reclaim::{self, Guard};

pub(super) struct Ordered<V> {
    map: Mutex<BTreeMap<OrderKey, V>>,
    /// Shows loom that the steps conflict, and orders them.
    steps: AtomicUsize,
}

impl<V: Clone + Send + 'static> Ordered<V> {
    pub(super) fn new() -> Self {
        Self {
            map: Mutex::default(),
            steps: AtomicUsize::new(0),
        }
    }

    fn step(&self) -> MutexGuard<'_, BTreeMap<OrderKey, V>> {
        self.steps.fetch_add(1, Ordering::AcqRel);
        self.map.lock().expect("no step panics")
    }

    pub(super) fn insert(&self, key: OrderKey, value: V) {
        let _guard = reclaim::pin();
        let is_new = self.step().insert(key, value).is_none();
        assert!(is_new, "a key was used twice");
    }

    pub(super) fn remove(&self, key: OrderKey) {
        let _guard = reclaim::pin();
        self.step().remove(&key);
    }

    pub(super) fn scan(
        &self,
        mut start: OrderKey,
        direction: Direction,
        _guard: &Guard,
        mut each: impl FnMut(OrderKey, &V) -> ControlFlow<()>,
    ) {
        let first = |start| {
            let map = self.step();
            let entry = match direction {
                Direction::Ascending => map.range(start..).next(),
                Direction::Descending => map.range(..=start).next_back(),
            };
            entry.map(|(&key, value)| (key, value.clone()))
        };
        while let Some((key, value)) = first(start)
            && each(key, &value).is_continue()
        {
            start = key.next(direction);
        }
    }
}
