//! `Rollup` in the kit.

use std::time::Duration;

use transom::{Rollup, RollupBuilder, Summary, Timestamp};

use super::{Entry, Kind, Setup, Subject};

pub const KIND: Kind = Kind::Rollup;

/// The type that the contract tests.
pub type Tested<E> = Rollup<E, Count>;

/// A summary of values of any type.
#[derive(Clone, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Count(pub u64);

impl<V> Summary<V> for Count {
    fn add(&mut self, _: Timestamp, _: &V) {
        self.0 += 1;
    }

    fn merge(&mut self, other: &Self) {
        self.0 += other.0;
    }
}

pub fn builder<E: Entry, S>(setup: Setup<E, S>) -> RollupBuilder<E, Count> {
    summarizing(setup)
}

/// A builder with a summary of the test's own.
pub fn summarizing<E: Entry, S, A: Summary<E>>(setup: Setup<E, S>) -> RollupBuilder<E, A> {
    let builder = Rollup::builder(setup.interval, setup.resolution);
    builder.clock(setup.clock).delivery(setup.delivery)
}

impl<E: Entry> Subject<E> for Rollup<E, Count> {
    fn write(&self, entry: E) -> bool {
        self.insert(entry);
        true
    }

    fn write_until(&self, entry: E, deadline: Timestamp, interval: Duration) -> Option<Timestamp> {
        let (timestamp, slot) = (deadline - interval, self.resolution().as_nanos() as u64);
        let last_of_slot = Timestamp::from_nanos((timestamp.as_nanos() / slot + 1) * slot - 1);
        self.insert_at(timestamp, entry)
            .is_ok()
            .then_some(last_of_slot + interval)
    }

    fn has(&self, _: &E::Key) -> bool {
        self.summarize(..).0 > 0
    }

    /// Entries leave a rollup only by age.
    fn forget(&self, _: &E::Key) -> bool {
        false
    }

    fn keys(&self) -> usize {
        self.summarize(..).0 as usize
    }
}
