//! What the keyed stores' snapshots have in common.

use std::collections::HashSet;
use std::hash::Hash;
use std::io::Write;
use std::time::Duration;
use std::vec::Drain;

use super::error::{Result, SnapshotError};
use super::portable::Portable;
use super::records::LogRecord;
use super::stream::RecordWriter;
use crate::base::error::ConfigError;
use crate::base::time::Timestamp;
use crate::engines::window_map::SavedLog;
use crate::keyed::records::{Kind, RecordTable, Seen};
use crate::keyed::table::{Body, Table};
use crate::keyed::trie::KeyHash;
use crate::keyed::{HasTable, KeyedTable, LoadMode, Loader, Shareable};

/// How long a save waits for other calls to let go of the notices that it has to deliver.
pub(super) const DELIVERY_TIMEOUT: Duration = Duration::from_secs(1);

/// Saves a table one leaf at a time: `copy` runs pinned, and `put` does not.
pub(super) fn save_leaves<T>(
    table: &impl HasTable,
    mut copy: impl FnMut(KeyHash, &mut Vec<T>) -> Option<KeyHash>,
    mut put: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let (mut next, mut copies) = (Some(KeyHash::FIRST), Vec::new());
    while let Some(from) = next {
        next = copy(from, &mut copies);
        copies.drain(..).try_for_each(&mut put)?;
    }
    // Entries whose notices are waiting have left the table, so they would otherwise be neither saved nor reported.
    table
        .table()
        .locals()
        .deliver(table.table(), DELIVERY_TIMEOUT);
    Ok(())
}

/// Starts the snapshot of a record table, and saves the `record` of each entry, if `keep` accepts that.
pub(super) fn save_record_table<K: Kind, T: Portable>(
    table: &RecordTable<K>,
    sink: &mut RecordWriter<impl Write, T>,
    record: impl Fn(Seen<'_, K>) -> T,
    mut keep: impl FnMut(&T) -> bool,
) -> Result<()> {
    sink.start(table.context().now())?;
    save_leaves(
        table,
        |from, records| table.visit_unreported(from, |seen| records.push(record(seen))),
        |record| match keep(&record) {
            true => sink.put(&record),
            false => Ok(()),
        },
    )
}

/// Fails if two of a snapshot's keys are equal, which a merge would take for one that both sides have.
pub(super) fn check_distinct(mut keys: impl Iterator<Item: Hash + Eq>) -> Result<()> {
    let mut seen = HashSet::with_capacity(keys.size_hint().1.unwrap_or(0));
    check_added(keys.all(|key| seen.insert(key)))
}

/// Fails if a restore did not add a key, because it had one that is equal.
pub(super) fn check_added(added: bool) -> Result<()> {
    added
        .then_some(())
        .ok_or(SnapshotError::Malformed("it has two keys that are equal"))
}

/// Ends the load of a table, which `fits` its capacity or not, and was saved with `saved_capacity`.
///
/// A save that ran beside removals and inserts may hold more keys than the table ever held at once.
/// A table that never evicts keeps them all, unless its capacity has been lowered.
pub(super) fn check_capacity(
    fits: bool,
    table: &impl HasTable,
    (setting, saved_capacity): (&'static str, Option<u64>),
) -> Result<()> {
    let locals = table.table().locals();
    let as_large = locals
        .limit()
        .zip(saved_capacity)
        .is_some_and(|(new, old)| new as u64 >= old);
    if fits || as_large {
        return Ok(());
    }
    let problem = format!(
        "is less than the {} live keys in the snapshot",
        locals.len()
    );
    Err(ConfigError::new(setting, problem).into())
}

/// Starts the snapshot of a table whose records are `LogRecord`s.
pub(super) fn start_logs<K: Portable, V: Portable>(
    table: &impl KeyedTable,
    sink: &mut RecordWriter<impl Write, LogRecord<K, V>>,
) -> Result<()> {
    sink.start(table.context().now())?;
    let max_keys = table.locals().limit().map(|keys| keys as u64);
    sink.put(&LogRecord::<K, V>::Settings { max_keys })
}

/// Loads such a table. `add` gives one key's log to the loader, and returns what that does.
pub(super) fn load_logs<K: Shareable + Eq, V, B: Body<K>>(
    table: &Table<K, B>,
    mode: LoadMode,
    records: impl Iterator<Item = Result<LogRecord<K, V>>>,
    add: impl Fn(&mut Loader<'_, Table<K, B>>, SavedLog<K, Drain<'_, (Timestamp, V)>>) -> bool,
) -> Result<()> {
    let mut loader = Loader::new(table, mode, table.when_full);
    let capacity = for_each_log(records, |log| check_added(add(&mut loader, log)))?;
    check_capacity(loader.fit(), table, ("max_keys", capacity))
}

/// Fails if [`load_logs`] would find `records` malformed.
pub(super) fn check_logs<K: Hash + Eq, V>(records: &[LogRecord<K, V>]) -> Result<()> {
    let bare = records.iter().map(|record| match *record {
        LogRecord::Settings { max_keys } => LogRecord::Settings { max_keys },
        LogRecord::Key {
            ref key,
            last_write,
            expired,
        } => LogRecord::Key {
            key,
            last_write,
            expired,
        },
        LogRecord::Entry { timestamp, .. } => LogRecord::Entry {
            timestamp,
            value: (),
        },
    });
    let mut seen = HashSet::new();
    for_each_log(bare.map(Ok), |log| check_added(seen.insert(log.key))).map(drop)
}

/// Gives `each` one key's log at a time, and returns the `max_keys` that was saved.
fn for_each_log<K, V>(
    records: impl Iterator<Item = Result<LogRecord<K, V>>>,
    mut each: impl FnMut(SavedLog<K, Drain<'_, (Timestamp, V)>>) -> Result<()>,
) -> Result<Option<u64>> {
    let (mut open_key, mut values, mut capacity) = (None, Vec::<(Timestamp, V)>::new(), None);
    let mut close = |open_key: Option<(K, u64, u64)>, values: &mut Vec<_>| {
        let Some((key, last_write, expired)) = open_key else {
            return Ok(());
        };
        if values.len() < (expired as usize).max(1) {
            return Err(SnapshotError::Malformed("a key lacks its entries"));
        }
        each(SavedLog {
            key,
            last_write: Timestamp::from_nanos(last_write),
            expired: expired as usize,
            values: values.drain(..),
        })
    };
    for record in records {
        match record? {
            LogRecord::Settings { max_keys } => capacity = max_keys,
            LogRecord::Key {
                key,
                last_write,
                expired,
            } => close(open_key.replace((key, last_write, expired)), &mut values)?,
            LogRecord::Entry { timestamp, value } => {
                let (timestamp, last) = (Timestamp::from_nanos(timestamp), values.last());
                if open_key.is_none() || last.is_some_and(|(last, _)| *last > timestamp) {
                    return Err(SnapshotError::Malformed("a key's entries are out of order"));
                }
                values.push((timestamp, value));
            }
        }
    }
    close(open_key, &mut values).map(|()| capacity)
}
