//! `Dedup` in the kit.

use std::time::Duration;

use transom::{Dedup, DedupBuilder, Timestamp};

use super::{Entry, Hasher, Kind, Setup, Subject};
use crate::common::Hashing;

pub const KIND: Kind = Kind::Dedup;

/// The type that the contract tests.
pub type Tested<E> = Dedup<E, Hashing>;

pub fn builder<E: Entry, S: Hasher>(setup: Setup<E, S>) -> DedupBuilder<E, S> {
    let mut builder = Dedup::builder(setup.interval).hasher(setup.hasher);
    if let Some(capacity) = setup.capacity {
        builder = builder.max_len(capacity);
    }
    builder.clock(setup.clock).delivery(setup.delivery)
}

impl<E: Entry, S: Hasher> Subject<E> for Dedup<E, S> {
    fn write(&self, entry: E) -> bool {
        self.insert::<E>(&entry) == Ok(true)
    }

    fn write_until(&self, entry: E, deadline: Timestamp, interval: Duration) -> Option<Timestamp> {
        (self.insert_at::<E>(&entry, deadline - interval) == Ok(true)).then_some(deadline)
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
