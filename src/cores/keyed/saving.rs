//! Filling a new table from a snapshot.
//!
//! Nothing here settles a lane, so no listener runs. What leaves meanwhile waits in an outbox, and is
//! dropped unreported if the restore fails.

use super::call::Found;
use super::room::WhenFull;
use super::{Key, Kind, Table};
use crate::base::report::Count;
use crate::base::time::Timestamp;
use crate::cores::index::KeyHash;
use crate::cores::lanes::LaneId;

/// The leaves that the index has outgrown are freed once in this many entries.
const FREE_EVERY: usize = 256;

/// Fills a table that no other thread has seen.
pub(crate) struct Loader<'t, K: Kind> {
    pub(super) table: &'t Table<K>,
    pub(super) now: Timestamp,
    loaded: usize,
}

impl<K: Kind> Table<K> {
    /// The most entries, if there is a limit.
    pub(crate) fn capacity(&self) -> Option<usize> {
        self.limit.as_ref().map(|limit| limit.capacity.limit())
    }
}

impl<'t, K: Kind<Key: Eq>> Loader<'t, K> {
    pub(crate) fn new(table: &'t Table<K>) -> Self {
        Self {
            table,
            now: table.context().now(),
            loaded: 0,
        }
    }

    /// Adds the entry that `make` gives, live or not, unless the key has been added already.
    pub(super) fn add(
        &mut self,
        mut key: Key<'_, K::Key, K::Key>,
        make: impl FnOnce(LaneId) -> ((u32, K::Body), K::Filing),
    ) -> bool {
        let (table, mut make) = (self.table, Some(make));
        let added = table.write(&mut key, |call, found, guard| {
            let Found::Nothing(vacancy) = found else {
                return Some(false);
            };
            let make = |lane| make.take().expect("only the last attempt makes the entry")(lane);
            call.load(&vacancy, make, self.now, guard).map(|()| true)
        });
        table.context().count(Count::Accepted, u64::from(added));
        self.loaded += 1;
        if self.loaded.is_multiple_of(FREE_EVERY) {
            table.lanes.claim().bin().free(usize::MAX, table.context());
        }
        added
    }

    /// Brings the table within its capacity, by expiry and then, if it evicts, by eviction. Returns
    /// whether that was enough.
    pub(crate) fn finish(self) -> bool {
        let table = self.table;
        let Some(limit) = &table.limit else {
            return true;
        };
        let fits = || table.len() <= limit.capacity.limit();
        let now = table.context().now();
        let mut next = Some(KeyHash::FIRST);
        while let Some(from) = next.filter(|_| !fits()) {
            let (mut lane, guard) = (table.lanes.claim(), crossbeam_epoch::pin());
            let entries;
            (entries, next) = table.scan(from, &guard);
            for entry in entries {
                if K::expire(table, &mut lane, entry, now) {
                    table.close_early(&mut lane, entry);
                }
            }
        }
        while !fits() && limit.when_full == WhenFull::Evict {
            if !K::EVICTS_BY_TIMER || table.evict_earliest(now).is_none() {
                table.end_one_of_a_sample(limit, now);
            }
        }
        fits()
    }
}
