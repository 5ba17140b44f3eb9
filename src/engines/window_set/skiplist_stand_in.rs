//! Takes the place of `skiplist.rs` under loom. Each step is atomic, so the models cover the skiplist's
//! callers and not its insides. Values are leaked, so that a scan can lend them.
#![allow(clippy::disallowed_types)] // loom runs one thread at a time, and never switches in the lock

use std::collections::BTreeMap;
use std::iter;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard};

use super::entry::{Direction, OrderKey};
use crate::base::sync::{AtomicUsize, Ordering};
use crate::reclaim::Guard;

pub(super) struct Ordered<V: 'static> {
    map: Mutex<BTreeMap<OrderKey, &'static V>>,
    /// Shows loom that the steps conflict, and orders them.
    steps: AtomicUsize,
}

impl<V: Send + 'static> Ordered<V> {
    pub(super) fn new() -> Self {
        Self {
            map: Mutex::default(),
            steps: AtomicUsize::new(0),
        }
    }

    fn step(&self) -> MutexGuard<'_, BTreeMap<OrderKey, &'static V>> {
        self.steps.fetch_add(1, Ordering::AcqRel);
        self.map.lock().expect("no step panics")
    }

    pub(super) fn insert(&self, key: OrderKey, value: V, _guard: &Guard) -> NonNull<V> {
        let value = &*Box::leak(Box::new(value));
        let is_new = self.step().insert(key, value).is_none();
        assert!(is_new, "a key was used twice");
        value.into()
    }

    pub(super) fn remove(&self, key: OrderKey, _guard: &Guard) {
        self.step().remove(&key);
    }

    pub(super) fn scan<'g>(
        &'g self,
        mut start: OrderKey,
        direction: Direction,
        _guard: &'g Guard,
    ) -> impl Iterator<Item = (OrderKey, &'g V)> {
        iter::from_fn(move || {
            let map = self.step();
            let (&key, &value) = match direction {
                Direction::Ascending => map.range(start..).next(),
                Direction::Descending => map.range(..=start).next_back(),
            }?;
            start = key.next(direction);
            Some((key, value))
        })
    }
}

/// No node waits in the collector.
pub(super) fn collect() {}
