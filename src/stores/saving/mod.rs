//! A store as a stream of records. Each store's `saved` module says which; how they become bytes is
//! left to `ops::snapshot`.

mod error;
pub(crate) mod keyed;
pub(crate) mod records;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::error::SnapshotError;
use self::records::StoreKind;
use super::Store;
use crate::base::time::Timestamp;

pub(crate) type Result<T> = std::result::Result<T, SnapshotError>;

/// What a snapshot can hold. Saving reads each record back, and restoring checks its shape, so both
/// need both directions.
pub(crate) trait Portable: Serialize + DeserializeOwned {}

impl<T: Serialize + DeserializeOwned> Portable for T {}

/// Takes records that will be restored as `R`.
pub(crate) trait Sink<R> {
    /// Comes first, with a time no earlier than the store's when the records were chosen.
    fn start(&mut self, now: Timestamp) -> Result<()>;

    /// `record` is an `R`, or one that borrows its keys and values. The caller is not pinned.
    fn put(&mut self, record: &impl Serialize) -> Result<()>;
}

/// A store that can be saved.
pub(crate) trait Save: Store {
    const KIND: StoreKind;
    type Record: Portable;

    /// Streams every entry that is in the store now and has not been reported when this returns.
    fn save_records(&self, sink: &mut impl Sink<Self::Record>) -> Result<()>;
}

/// The builder of such a store.
pub(crate) trait Restore {
    type Store: Save;

    /// Builds a store whose time is at least `started_at`, and fills it. It runs no listener.
    ///
    /// Once `records` has ended, its [`Source::ended_at`] is the least that the store's time may be.
    fn restore_records(
        self,
        started_at: Timestamp,
        records: &mut impl Source<<Self::Store as Save>::Record>,
    ) -> Result<Self::Store>;
}

/// Gives back what a [`Sink`] took.
pub(crate) trait Source<R>: Iterator<Item = Result<R>> {
    /// The store's time when the save ended. It is known after the last record.
    fn ended_at(&self) -> Timestamp;
}
