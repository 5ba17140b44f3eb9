//! `TtlMap`, through its public API.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/keyed/mod.rs"]
mod keyed;
#[path = "../common/keyed/listeners.rs"]
mod listeners;

mod api;
mod closures;
mod eviction;
mod inline;
mod memory;
mod model;
mod scenarios;
mod threads;
mod weight;

use std::ops::Deref;

use keyed::{Hashing, Key, Setup, Value};
use transom::TtlMap;

/// The store, as the tests for all keyed stores see it.
struct Subject<K: Key, V: Value>(TtlMap<K, V, Hashing>);

impl<K: Key, V: Value> Subject<K, V> {
    fn new(setup: Setup<K, V>) -> Self {
        let mut builder = TtlMap::builder()
            .expire_after_write(setup.interval)
            .clock(setup.clock)
            .delivery(setup.delivery)
            .hasher(setup.hashing);
        if let Some(keys) = setup.max_keys {
            builder = builder.max_len(keys);
        }
        if let Some(listener) = setup.listener {
            builder = builder.on_remove(listener);
        }
        Self(builder.build().unwrap())
    }

    fn write(&self, key: &K, value: V) {
        self.insert(key.clone(), value);
    }

    fn has(&self, key: &K) -> bool {
        self.get_with(key, |_| ()).is_some()
    }

    fn forget(&self, key: &K) -> bool {
        self.remove(key).is_some()
    }

    fn keys(&self) -> usize {
        self.len()
    }
}

impl<K: Key, V: Value> Deref for Subject<K, V> {
    type Target = TtlMap<K, V, Hashing>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
