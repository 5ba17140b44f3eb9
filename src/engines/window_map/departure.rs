//! Counting the values that have left a key, and telling its listener.

use super::block::Log;
use super::bounds::Bounds;
use super::values::{SharedValues, Values};
use crate::base::report::{Cause, Removal};
use crate::base::time::Timestamp;
use crate::keyed::table::{EntryRef, Table};
use crate::keyed::{self, Shareable};
use crate::per_cpu::Local;

pub(crate) type Logs<K, V> = Table<K, Log<V>>;

pub(super) type Editor<'g, 't, K, V> = keyed::Editor<'g, 't, Logs<K, V>>;

/// Values that left one key together.
pub(crate) struct Departed<V> {
    pub(super) values: SharedValues<V>,
    departure: Departure,
}

/// Why and when values left a key. One that had expired by `now` is reported as expired instead.
#[derive(Clone, Copy)]
struct Departure {
    cause: Cause,
    last_write: Timestamp,
    now: Timestamp,
}

impl Departure {
    #[inline]
    fn removal(self, timestamp: Timestamp, bounds: &Bounds) -> Removal {
        let deadline = bounds.deadline(timestamp, self.last_write);
        Removal::judge(self.cause, timestamp, deadline, self.now)
    }
}

impl<K: Shareable, V: Shareable + Clone> Editor<'_, '_, K, V> {
    /// Puts `values` in the slot's outbox, or just counts them if nobody is watching. They have left for
    /// `cause` a key that was last written at `last_write`.
    #[inline(always)]
    pub(super) fn dismiss(
        &mut self,
        entry: EntryRef<'_, K, Log<V>>,
        values: &Values<'_, V>,
        cause: Cause,
        last_write: Timestamp,
    ) {
        let (bounds, reporter, now) = (self.table.bounds(), &self.table.reporter, self.now);
        let departure = Departure {
            cause,
            last_write,
            now,
        };
        if (reporter.is_watched(cause) || reporter.is_watched(Cause::Expired))
            && let Some((oldest, _)) = values.get(0)
        {
            let (_, since) = departure.removal(oldest, bounds).due();
            let values = values.share();
            self.depart(entry, since, Departed { values, departure });
        } else if cause == Cause::Expired {
            self.local.count_gone(cause, values.len());
        } else {
            let is_expired = |time| departure.removal(time, bounds).cause == Cause::Expired;
            let expired = values.count_while(is_expired);
            self.local.count_gone(Cause::Expired, expired);
            self.local.count_gone(cause, values.len() - expired);
        }
    }
}

impl<V: Shareable + Clone> Departed<V> {
    /// Counts and reports some of the values, and hands back the rest.
    pub(super) fn report<K: Shareable>(
        mut self,
        table: &Logs<K, V>,
        local: &mut Local<'_, Logs<K, V>>,
        key: &K,
    ) -> Option<Self> {
        let len = self.values.get().len();
        // A call that removes or evicts entries reports them all before it returns.
        let step = match self.departure.cause {
            Cause::Removed | Cause::Evicted => len,
            _ => len.min(local.notices_per_step()),
        };
        for (timestamp, value) in self.values.get().range(0..step) {
            let removal = self.departure.removal(timestamp, table.bounds());
            local.count_gone(removal.cause, 1);
            table.reporter.report(key, value, removal);
        }
        if step < len {
            self.values.skip(step);
            return Some(self);
        }
        local.retired().discard(self.values.into_block());
        None
    }
}
