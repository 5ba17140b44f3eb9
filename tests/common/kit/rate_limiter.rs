//! `RateLimiter` in the kit.

use std::time::Duration;

use transom::{RateLimiter, RateLimiterBuilder, Timestamp};

use super::{Entry, Hasher, Kind, Setup, Subject};
use crate::common::Hashing;

pub const KIND: Kind = Kind::RateLimiter;

/// The type that the contract tests.
pub type Tested<E> = RateLimiter<E, Hashing>;

pub fn builder<E: Entry, S: Hasher>(setup: Setup<E, S>) -> RateLimiterBuilder<E, S> {
    let mut builder = RateLimiter::builder(setup.limit, setup.interval).hasher(setup.hasher);
    if let Some(capacity) = setup.capacity {
        builder = builder.max_keys(capacity);
    }
    builder.clock(setup.clock).delivery(setup.delivery)
}

impl<E: Entry, S: Hasher> Subject<E> for RateLimiter<E, S> {
    fn write(&self, entry: E) -> bool {
        self.check::<E>(&entry).is_allowed()
    }

    /// A call always counts from now.
    fn write_until(&self, entry: E, _: Timestamp, interval: Duration) -> Option<Timestamp> {
        self.write(entry).then(|| self.now() + interval)
    }

    fn has(&self, key: &E::Key) -> bool {
        self.peek(key).remaining() < self.limit()
    }

    fn forget(&self, key: &E::Key) -> bool {
        self.remove(key)
    }

    fn keys(&self) -> usize {
        self.key_count()
    }
}
