//! `RollupMap` in the kit. It has one tier, and each entry is a value under its own key.

use std::time::Duration;

use transom::{RollupMap, RollupMapBuilder, Summary, Timestamp};

use super::{Entry, Hasher, Kind, Setup, Subject};
use crate::common::Hashing;

pub const KIND: Kind = Kind::RollupMap;

/// The type that the contract tests.
pub type Tested<E> = RollupMap<<E as Entry>::Key, E, Entries<E>, Hashing>;

type Builder<E, S> = RollupMapBuilder<<E as Entry>::Key, E, Entries<E>, S>;

/// A summary that keeps its entries, so that a listener can account for each.
#[derive(Clone)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Entries<E>(pub Vec<E>);

impl<E> Default for Entries<E> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<E: Entry> Summary<E> for Entries<E> {
    fn add(&mut self, _: Timestamp, entry: &E) {
        self.0.push(entry.clone());
    }

    fn merge(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }

    fn heap_bytes(&self) -> usize {
        self.0.capacity() * size_of::<E>()
    }
}

pub fn builder<E: Entry, S: Hasher>(setup: Setup<E, S>) -> Builder<E, S> {
    configure(RollupMap::builder(setup.interval, setup.resolution), setup)
}

/// A builder whose last tier has a finer one before it.
pub fn tiered<E: Entry, S: Hasher>(setup: Setup<E, S>) -> Builder<E, S> {
    let fine = RollupMap::builder(setup.interval / 4, setup.resolution / 2);
    configure(fine.and(setup.interval, setup.resolution), setup)
}

fn configure<E: Entry, S: Hasher>(
    builder: Builder<E, transom::DefaultHashBuilder>,
    setup: Setup<E, S>,
) -> Builder<E, S> {
    let mut builder = builder.hasher(setup.hasher);
    if let Some(capacity) = setup.capacity {
        builder = builder.max_keys(capacity);
    }
    if let Some(listener) = setup.listener {
        builder = builder.on_remove(move |notice| {
            let entries = notice.value().0.iter();
            entries.for_each(|entry| listener(entry, notice.cause()));
        });
    }
    builder.clock(setup.clock).delivery(setup.delivery)
}

impl<E: Entry, S: Hasher> Subject<E> for RollupMap<E::Key, E, Entries<E>, S> {
    fn write(&self, entry: E) -> bool {
        self.insert(&entry.key().clone(), entry);
        true
    }

    fn write_until(&self, entry: E, deadline: Timestamp, interval: Duration) -> Option<Timestamp> {
        let (timestamp, slot) = (
            deadline - interval,
            self.tiers().last()?.1.as_nanos() as u64,
        );
        let last_of_slot = Timestamp::from_nanos((timestamp.as_nanos() / slot + 1) * slot - 1);
        let inserted = self.insert_at(&entry.key().clone(), timestamp, entry);
        inserted.is_ok().then_some(last_of_slot + interval)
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
