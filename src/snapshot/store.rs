//! A store as a stream of records. How they become bytes is left to [`stream`](super::stream).
//!
//! Each store's file gives it these methods, which the public ones call:
//!
//! * `save_records` streams every entry of the keys to `keep` that is in the store now, and has not been reported
//!   when it returns.
//! * `load_records` adds the entries of some records. A restore runs no listener. A merge gets records that have
//!   passed `check_records`, and fails only before it has changed anything.
//! * `check_records` fails on records that no store saves, and changes nothing.

use std::io::{Read, Write};
use std::iter;

use super::error::Result;
use super::portable::Portable;
use super::records::StoreKind;
use super::step::{Step, Timed};
use super::stream::{RecordReader, RecordWriter};
use crate::base::time::StoreClock;
use crate::per_cpu::engine::Engine;
use crate::stores::Store;

/// Says which keys to save. It is the user's, so its caller is not pinned.
pub(super) type Keep<'a, K> = &'a mut dyn FnMut(&K) -> bool;

pub(super) fn clock_of(store: &impl Store) -> &StoreClock {
    &store.engine().context().clock
}

pub(super) fn save<W: Write, T: Portable>(
    store: &impl Store,
    kind: StoreKind,
    writer: W,
    save_records: impl FnOnce(&mut RecordWriter<W, T>) -> Result<()>,
) -> Result<()> {
    let step = clock_of(store).system_step().unwrap_or(0);
    let mut sink = RecordWriter::new(writer, kind, Step(step));
    save_records(&mut sink)?;
    // What expired during the save may be missing, so a restored store must not start before this.
    sink.finish(store.now())
}

/// The records for a new store. Its `clock` is then at least at the start of the save and, once they have ended, at
/// its end.
pub(super) fn restored<T: Portable + Timed>(
    mut source: RecordReader<impl Read, T>,
    clock: &StoreClock,
) -> Result<impl Iterator<Item = Result<T>>> {
    source.start(clock)?;
    Ok(iter::from_fn(move || {
        let record = source.next();
        if record.is_none() {
            clock.start_no_earlier(source.time());
        }
        record
    }))
}
