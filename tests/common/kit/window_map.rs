//! `WindowMap` in the kit.

use std::time::Duration;

use transom::{Timestamp, WindowMap, WindowMapBuilder};

use super::{Entry, Hasher, Kind, Setup, Subject};
use crate::common::Hashing;

pub const KIND: Kind = Kind::WindowMap;

/// The type that the contract tests.
pub type Tested<E> = WindowMap<<E as Entry>::Key, E, Hashing>;

pub fn builder<E: Entry, S: Hasher>(setup: Setup<E, S>) -> WindowMapBuilder<E::Key, E, S> {
    let mut builder = WindowMap::builder()
        .max_age(setup.interval)
        .hasher(setup.hasher);
    if let Some(entries) = setup.per_key {
        builder = builder.max_len(entries);
    }
    if let Some(capacity) = setup.capacity {
        builder = builder.max_keys(capacity);
    }
    if let Some(listener) = setup.listener {
        builder = builder.on_remove(move |notice| listener(notice.value(), notice.cause()));
    }
    builder.clock(setup.clock).delivery(setup.delivery)
}

impl<E: Entry, S: Hasher> Subject<E> for WindowMap<E::Key, E, S> {
    fn write(&self, entry: E) -> bool {
        self.write_under(&entry.key().clone(), entry)
    }

    fn write_under(&self, key: &E::Key, entry: E) -> bool {
        self.insert(key, entry);
        true
    }

    fn write_until(&self, entry: E, deadline: Timestamp, interval: Duration) -> Option<Timestamp> {
        let inserted = self.insert_at(&entry.key().clone(), deadline - interval, entry);
        inserted.is_ok().then_some(deadline)
    }

    fn has(&self, key: &E::Key) -> bool {
        !self.read(key).is_empty()
    }

    fn forget(&self, key: &E::Key) -> bool {
        self.remove(key)
    }

    fn keys(&self) -> usize {
        self.key_count()
    }
}
