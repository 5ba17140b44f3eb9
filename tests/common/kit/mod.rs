//! Every store behind one interface.
//!
//! A store joins with a file here, a [`Kind`], and an arm of [`with_builder`]. Every test that loops over the kinds
//! then runs on it, and its own test binary includes the parts of `common/contract` that apply.
//!
//! | A test of | Uses |
//! |---|---|
//! | one store | its file's `builder`, and [`Subject`] |
//! | each store in turn | [`Kind::build`] |
//! | all stores at once | [`Stores`] |
//! | each store, by a method that needs its type | [`with_builder`] |

pub mod dedup;
pub mod rate_limiter;
pub mod rollup;
pub mod rollup_map;
pub mod ttl_map;
pub mod ttl_queue;
pub mod window;
pub mod window_map;
pub mod window_set;

mod any;
mod setup;

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use transom::Timestamp;

use super::{Opaque, Tracked};

pub use any::{AnyStore, Stores, Swept};
pub use setup::Setup;

pub trait Data: Clone + Hash + Eq + Send + Sync + 'static {}
impl<T: Clone + Hash + Eq + Send + Sync + 'static> Data for T {}

pub trait Hasher: BuildHasher + Send + Sync + 'static {}
impl<T: BuildHasher + Send + Sync + 'static> Hasher for T {}

/// What a write adds. A map keeps it as the value of its key. Any other store keeps just the entry, as its value,
/// member, item, id or key.
pub trait Entry: Data + Borrow<Self::Key> {
    type Key: Data;

    fn key(&self) -> &Self::Key {
        self.borrow()
    }
}

impl Entry for u32 {
    type Key = Self;
}

impl Entry for u64 {
    type Key = Self;
}

impl Entry for Opaque {
    type Key = Self;
}

impl Entry for Tracked {
    type Key = Self;
}

impl Entry for Box<u64> {
    type Key = u64;
}

/// The calls that all stores have, under one name or another. To a store without keys, all keys are the same.
pub trait Subject<E: Entry> {
    /// Whether the store has accepted it as a new entry.
    fn write(&self, entry: E) -> bool;

    /// As `write`, but a map takes `key` for the entry's own.
    fn write_under(&self, _key: &E::Key, entry: E) -> bool {
        self.write(entry)
    }

    /// Adds an entry that lives until `deadline`, as nearly as the store allows, and gives its exact deadline if it
    /// is accepted. `interval` is the store's own.
    fn write_until(&self, entry: E, deadline: Timestamp, interval: Duration) -> Option<Timestamp>;

    /// Whether `key` has a live entry.
    fn has(&self, key: &E::Key) -> bool;

    /// Removes `key`, or the oldest entry of a store without keys. Returns whether a live one was removed.
    fn forget(&self, key: &E::Key) -> bool;

    /// The keys that the store holds, or the live entries of a store without keys.
    fn keys(&self) -> usize;
}

/// Each is named as its store is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Window,
    Rollup,
    WindowMap,
    RollupMap,
    WindowSet,
    TtlMap,
    TtlQueue,
    Dedup,
    RateLimiter,
}

impl Kind {
    pub const ALL: [Self; 9] = [
        Self::Window,
        Self::Rollup,
        Self::WindowMap,
        Self::RollupMap,
        Self::WindowSet,
        Self::TtlMap,
        Self::TtlQueue,
        Self::Dedup,
        Self::RateLimiter,
    ];

    pub fn has_keys(self) -> bool {
        !matches!(self, Self::Window | Self::Rollup | Self::TtlQueue)
    }

    /// Whether [`Subject::write_under`] takes its key, so that each write to one key is a new entry.
    pub fn is_map(self) -> bool {
        matches!(self, Self::WindowMap | Self::TtlMap)
    }

    pub fn has_listener(self) -> bool {
        !matches!(self, Self::Rollup | Self::Dedup | Self::RateLimiter)
    }

    pub fn build<E: Entry>(self, setup: Setup<E>) -> Box<dyn AnyStore<E>> {
        with_builder!(self, setup, |builder| Box::new(builder.build().unwrap()))
    }
}

/// Evaluates `$body`, with `$builder` as the builder of a store of `$kind` that has the settings of `$setup`.
macro_rules! with_builder {
    ($kind:expr, $setup:expr, |$builder:ident| $body:expr) => {
        $crate::common::kit::with_builder!(
            $kind, $setup, $builder, $body;
            Window window,
            Rollup rollup,
            WindowMap window_map,
            RollupMap rollup_map,
            WindowSet window_set,
            TtlMap ttl_map,
            TtlQueue ttl_queue,
            Dedup dedup,
            RateLimiter rate_limiter
        )
    };
    ($kind:expr, $setup:expr, $builder:ident, $body:expr; $($variant:ident $file:ident),*) => {
        match $kind {
            $($crate::common::kit::Kind::$variant => {
                let $builder = $crate::common::kit::$file::builder($setup);
                $body
            })*
        }
    };
}

pub(crate) use with_builder;
