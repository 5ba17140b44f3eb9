//! A store as a stream of records. How they become bytes is left to [`stream`](super::stream).

use std::io::{Read, Write};
use std::iter;

use super::error::Result;
use super::portable::Portable;
use super::records::StoreKind;
use super::step::Timed;
use super::stream::{RecordReader, RecordWriter};
use crate::base::time::Timestamp;
use crate::per_cpu::engine::Engine;
use crate::stores::Store;

/// A store that can be saved.
pub(super) trait Save: Store {
    const KIND: StoreKind;
    type Record: Portable + Timed;

    /// Streams every entry that is in the store now and has not been reported when this returns.
    fn save_records(&self, sink: &mut RecordWriter<impl Write, Self::Record>) -> Result<()>;
}

/// A store that is built as usual, and then filled from its records.
pub(super) trait Load: Save {
    /// Fills a new store from a save that began at `started_at`. It runs no listener.
    ///
    /// The store's time is at least `started_at` and, once `records` has ended, the end of the save.
    fn load_records(
        &self,
        started_at: Timestamp,
        records: impl Iterator<Item = Result<Self::Record>>,
    ) -> Result<()>;
}

/// Fills a new store from `source`.
pub(super) fn load<S: Load>(
    store: S,
    source: &mut RecordReader<impl Read, S::Record>,
) -> Result<S> {
    let clock = &store.engine().context().clock;
    source.start(clock)?;
    let started_at = source.time();
    let records = iter::from_fn(|| {
        let record = source.next();
        if record.is_none() {
            clock.start_no_earlier(source.time());
        }
        record
    });
    store.load_records(started_at, records)?;
    Ok(store)
}
