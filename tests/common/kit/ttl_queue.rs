//! `TtlQueue` in the kit.

use std::time::Duration;

use transom::{Cause, Timestamp, TtlQueue, TtlQueueBuilder};

use super::{Entry, Kind, Setup, Subject};

pub const KIND: Kind = Kind::TtlQueue;

/// The type that the contract tests.
pub type Tested<E> = TtlQueue<E>;

pub fn builder<E: Entry, S>(setup: Setup<E, S>) -> TtlQueueBuilder<E> {
    let mut builder = TtlQueue::builder(setup.interval);
    if let Some(capacity) = setup.capacity {
        builder = builder.max_len(capacity);
    }
    if let Some(listener) = setup.listener {
        builder = builder.on_expire(move |expired| listener(expired.value(), Cause::Expired));
    }
    builder.clock(setup.clock).delivery(setup.delivery)
}

impl<E: Entry> Subject<E> for TtlQueue<E> {
    fn write(&self, entry: E) -> bool {
        self.push(entry).is_ok()
    }

    fn write_until(&self, entry: E, deadline: Timestamp, _: Duration) -> Option<Timestamp> {
        let ttl = deadline.duration_since(self.now());
        self.push_with_ttl(entry, ttl).is_ok().then_some(deadline)
    }

    fn has(&self, _: &E::Key) -> bool {
        !self.is_empty()
    }

    /// The item goes to the caller, so the listener does not hear of it.
    fn forget(&self, _: &E::Key) -> bool {
        self.pop().is_some()
    }

    fn keys(&self) -> usize {
        self.len()
    }
}
