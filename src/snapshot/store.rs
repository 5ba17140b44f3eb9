//! A store as a stream of records. How they become bytes is left to [`stream`](super::stream).

use std::io::{Read, Write};
use std::iter;

use super::error::Result;
use super::portable::Portable;
use super::records::StoreKind;
use super::step::{Step, Timed};
use super::stream::{RecordReader, RecordWriter};
use crate::keyed::LoadMode;
use crate::per_cpu::engine::Engine;
use crate::stores::Store;

/// Says which keys to save. It is the user's, so its caller is not pinned.
pub(super) type Keep<'a, K> = &'a mut dyn FnMut(&K) -> bool;

/// A store that can be saved.
pub(super) trait Save: Store {
    const KIND: StoreKind;
    type Record: Portable + Timed;
    /// `()` in a store without keys.
    type Key;

    /// Streams every entry of the keys to `keep` that is in the store now and has not been reported when this returns.
    fn save_records(
        &self,
        sink: &mut RecordWriter<impl Write, Self::Record>,
        keep: Keep<'_, Self::Key>,
    ) -> Result<()>;
}

/// A store that takes its records once it has been built.
pub(super) trait Load: Save {
    /// Adds the entries of `records`.
    ///
    /// A restore runs no listener. The store's time is then at least the start of the save and, once `records`
    /// has ended, its end. A merge gets records that have passed [`check`](Self::check), and fails only before
    /// it has changed anything.
    fn load_records(
        &self,
        mode: LoadMode,
        records: impl Iterator<Item = Result<Self::Record>>,
    ) -> Result<()>;

    /// Fails on records that no store saves, and changes nothing.
    fn check(&self, _records: &[Self::Record]) -> Result<()> {
        Ok(())
    }
}

pub(super) fn save<S: Save>(store: &S, writer: impl Write, keep: Keep<'_, S::Key>) -> Result<()> {
    let step = store.engine().context().clock.system_step().unwrap_or(0);
    let mut sink = RecordWriter::new(writer, S::KIND, Step(step));
    store.save_records(&mut sink, keep)?;
    // What expired during the save may be missing, so a restored store must not start before this.
    sink.finish(store.now())
}

/// Fills a new store from `source`.
pub(super) fn load<S: Load>(
    store: S,
    source: &mut RecordReader<impl Read, S::Record>,
) -> Result<S> {
    let clock = &store.engine().context().clock;
    source.start(clock)?;
    let records = iter::from_fn(|| {
        let record = source.next();
        if record.is_none() {
            clock.start_no_earlier(source.time());
        }
        record
    });
    store.load_records(LoadMode::Restore, records)?;
    Ok(store)
}

pub(super) fn merge<S: Load>(store: &S, reader: impl Read) -> Result<()> {
    let records = RecordReader::open(reader, S::KIND)?.read_all(&store.engine().context().clock)?;
    store.check(&records)?;
    store.load_records(LoadMode::Merge, records.into_iter().map(Ok))
}
