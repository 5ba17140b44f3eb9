//! Filling a new table from a snapshot.
//!
//! Loading delivers no notice, so no listener runs. What leaves meanwhile waits in an outbox, and is
//! dropped unreported if the restore fails.

use super::{HasTable, KeyedTable, WhenFull};
use crate::base::time::Timestamp;
use crate::per_cpu::{Amount, Local, Owner, Permit};

/// A table that a [`Loader`] can fill.
pub(crate) trait Loadable: KeyedTable {
    /// Evicts an entry, and runs no listener. Each `round` looks somewhere else.
    fn evict_any(&self, round: u64, now: Timestamp);
}

/// Fills a table that no other thread has seen. Each kind of table adds the method that puts a key in.
pub(crate) struct Loader<'t, T> {
    pub(crate) table: &'t T,
    /// When the load began.
    pub(crate) now: Timestamp,
    /// The weight added since the table was last within its capacity.
    weight: u64,
}

impl<'t, T: HasTable<Table: Loadable>> Loader<'t, T> {
    pub(crate) fn new(table: &'t T) -> Self {
        Self {
            table,
            now: table.table().context().now(),
            weight: 0,
        }
    }

    /// The permit for one more entry, whatever the table's capacity.
    pub(crate) fn admit(&mut self, weight: u64) -> Permit<'t> {
        // Before the overdraft can overflow. A table with weights is one that evicts.
        if self.weight >= Amount::MAX {
            self.fit(WhenFull::Evict);
            self.weight = 0;
        }
        self.weight += weight;
        self.table.table().locals().overdraw(Amount::new(1, weight))
    }

    /// Comes after each key, in place of a write's upkeep.
    pub(crate) fn after_key(&self, local: &mut Local<'_, T::Table>) {
        // So that the leaves which the table has outgrown do not pile up.
        local
            .retired()
            .free(usize::MAX, self.table.table().context());
        local.write_off_debt();
    }

    /// Brings the table within its capacity, by expiry and then maybe by eviction. Returns whether that
    /// was enough.
    pub(crate) fn fit(&self, when_full: WhenFull) -> bool {
        let (table, now) = (self.table.table(), self.table.table().context().now());
        let fits = || !table.locals().is_overdrawn();
        table.locals().expire_unreported(table, now, fits);
        let mut round = 0;
        while !fits() && when_full == WhenFull::Evict {
            round += 1;
            table.evict_any(round, now);
        }
        fits()
    }
}
