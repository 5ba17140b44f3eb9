//! `WindowMap`, through its public API.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/keyed/mod.rs"]
mod keyed;
#[path = "../common/keyed/listeners.rs"]
mod listeners;

mod api;
mod conditions;
mod large;
mod memory;
mod model;
mod scenarios;
mod threads;

use std::ops::Deref;

use keyed::{Hashing, Key, Setup, Value};
use transom::WindowMap;

type Plain = WindowMap<u64, u64, Hashing>;

/// The store, as the tests for all keyed stores see it.
struct Subject<K: Key, V: Value>(WindowMap<K, V, Hashing>);

impl<K: Key, V: Value> Subject<K, V> {
    fn new(setup: Setup<K, V>) -> Self {
        let mut builder = WindowMap::builder()
            .max_age(setup.interval)
            .max_len(4)
            .clock(setup.clock)
            .delivery(setup.delivery)
            .hasher(setup.hashing);
        if let Some(keys) = setup.max_keys {
            builder = builder.max_keys(keys);
        }
        if let Some(listener) = setup.listener {
            builder = builder.on_remove(listener);
        }
        Self(builder.build().unwrap())
    }

    fn write(&self, key: &K, value: V) {
        self.insert(key, value);
    }

    fn has(&self, key: &K) -> bool {
        !self.read(key).is_empty()
    }

    fn forget(&self, key: &K) -> bool {
        self.remove(key)
    }

    fn keys(&self) -> usize {
        self.key_count()
    }
}

impl<K: Key, V: Value> Deref for Subject<K, V> {
    type Target = WindowMap<K, V, Hashing>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
