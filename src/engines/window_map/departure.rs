//! A table of logs, and the values that wait in its outboxes.

use super::block::Log;
use super::values::SharedValues;
use crate::base::report::Cause;
use crate::base::time::Timestamp;
use crate::keyed;
use crate::keyed::table::Table;

pub(crate) type Logs<K, V> = Table<K, Log<V>>;

pub(super) type Editor<'g, 't, K, V> = keyed::Editor<'g, 't, Logs<K, V>>;

/// Values that left one key together.
pub(crate) struct Departed<V> {
    pub(super) values: SharedValues<V>,
    /// How many of the oldest have been reported.
    pub(super) reported: usize,
    /// One that had expired by `now` is reported as expired instead.
    pub(super) cause: Cause,
    pub(super) last_write: Timestamp,
    pub(super) now: Timestamp,
}
