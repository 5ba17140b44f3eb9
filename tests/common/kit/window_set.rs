//! `WindowSet` in the kit.

use std::time::Duration;

use transom::{Timestamp, WindowSet, WindowSetBuilder};

use super::{Entry, Hasher, Kind, Setup, Subject};
use crate::common::Hashing;

pub const KIND: Kind = Kind::WindowSet;

/// The type that the contract tests.
pub type Tested<E> = WindowSet<E, Hashing>;

pub fn builder<E: Entry, S: Hasher>(setup: Setup<E, S>) -> WindowSetBuilder<E, S> {
    let mut builder = WindowSet::builder()
        .max_age(setup.interval)
        .hasher(setup.hasher);
    if let Some(capacity) = setup.capacity {
        builder = builder.max_len(capacity);
    }
    if let Some(listener) = setup.listener {
        builder = builder.on_remove(move |notice| listener(notice.value(), notice.cause()));
    }
    builder.clock(setup.clock).delivery(setup.delivery)
}

impl<E: Entry, S: Hasher> Subject<E> for WindowSet<E, S> {
    fn write(&self, entry: E) -> bool {
        self.insert(entry)
    }

    fn write_until(&self, entry: E, deadline: Timestamp, _: Duration) -> Option<Timestamp> {
        self.insert_until(entry, deadline).then_some(deadline)
    }

    fn has(&self, key: &E::Key) -> bool {
        self.contains(key)
    }

    fn forget(&self, key: &E::Key) -> bool {
        self.remove(key)
    }

    fn keys(&self) -> usize {
        self.len()
    }
}
