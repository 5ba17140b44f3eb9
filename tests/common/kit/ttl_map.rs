//! `TtlMap` in the kit.

use std::time::Duration;

use transom::{Timestamp, TtlMap, TtlMapBuilder};

use super::{Entry, Hasher, Kind, Setup, Subject};
use crate::common::Hashing;

pub const KIND: Kind = Kind::TtlMap;

/// The type that the contract tests.
pub type Tested<E> = TtlMap<<E as Entry>::Key, E, Hashing>;

pub fn builder<E: Entry, S: Hasher>(setup: Setup<E, S>) -> TtlMapBuilder<E::Key, E, S> {
    let builder = TtlMap::builder().hasher(setup.hasher);
    let mut builder = match setup.is_sliding {
        true => builder.expire_after_access(setup.interval),
        false => builder.expire_after_write(setup.interval),
    };
    if let Some(capacity) = setup.capacity {
        builder = builder.max_len(capacity);
    }
    if let Some(listener) = setup.listener {
        builder = builder.on_remove(move |notice| listener(notice.value(), notice.cause()));
    }
    builder.clock(setup.clock).delivery(setup.delivery)
}

impl<E: Entry, S: Hasher> Subject<E> for TtlMap<E::Key, E, S> {
    fn write(&self, entry: E) -> bool {
        self.insert(entry.key().clone(), entry);
        true
    }

    fn write_under(&self, key: &E::Key, entry: E) -> bool {
        self.insert(key.clone(), entry);
        true
    }

    fn write_until(&self, entry: E, deadline: Timestamp, _: Duration) -> Option<Timestamp> {
        self.insert_until(entry.key().clone(), entry, deadline);
        Some(deadline)
    }

    fn has(&self, key: &E::Key) -> bool {
        self.get_with(key, |_| ()).is_some()
    }

    fn forget(&self, key: &E::Key) -> bool {
        self.remove(key).is_some()
    }

    fn keys(&self) -> usize {
        self.len()
    }
}
