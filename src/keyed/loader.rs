//! Putting a snapshot's keys in a table: a new one for a restore, or one that is in use for a merge.
//!
//! A restore delivers no notice, so no listener runs. What leaves meanwhile waits in an outbox, and is
//! dropped unreported if the restore fails. In a merge each key is an ordinary write, but for one thing: a
//! table that would refuse it goes over its capacity.

use super::{Call, HasTable, KeyedTable, WhenFull};
use crate::base::time::Timestamp;
use crate::per_cpu::{Amount, Owner};

/// Which store a snapshot goes into.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LoadMode {
    /// One that no other thread has seen.
    Restore,
    /// One that is in use.
    Merge,
}

/// A table that a [`Loader`] can fill.
pub(crate) trait Loadable: KeyedTable {
    /// Evicts an entry, and runs no listener. Each `round` looks somewhere else.
    fn evict_any(&self, round: u64, now: Timestamp);
}

/// Each kind of table adds the method that puts a key in.
pub(crate) struct Loader<'t, T> {
    pub(crate) table: &'t T,
    pub(crate) mode: LoadMode,
    when_full: WhenFull,
    /// When the load began.
    pub(crate) now: Timestamp,
    /// The weight added since the table was last within its capacity.
    weight: u64,
}

impl<'t, T: HasTable<Table: Loadable>> Loader<'t, T> {
    pub(crate) fn new(table: &'t T, mode: LoadMode, when_full: WhenFull) -> Self {
        Self {
            table,
            mode,
            when_full,
            now: table.table().context().now(),
            weight: 0,
        }
    }

    /// The call that puts in one key. It has its permit whatever the capacity, unless it will evict for that.
    pub(super) fn begin_key(&mut self, weight: u64) -> Call<'t, T::Table> {
        let mut call = Call::new(self.table.table(), self.when_full);
        if self.mode == LoadMode::Restore || self.when_full == WhenFull::Refuse {
            // Before the overdraft can overflow. A table with weights is one that evicts.
            if self.weight >= Amount::MAX {
                self.fit();
                self.weight = 0;
            }
            self.weight += weight;
            call.permit = call.table.locals().overdraw(Amount::new(1, weight));
        }
        call
    }

    /// Does a write's upkeep in a merge, and in a restore only frees garbage.
    pub(super) fn end_key(&self, mut call: Call<'_, T::Table>) {
        if self.mode == LoadMode::Merge {
            return call.finish(1);
        }
        // So that the leaves which the table has outgrown do not pile up.
        let (context, local) = (self.table.table().context(), call.local());
        local.retired().free(usize::MAX, context);
        local.write_off_debt();
    }

    /// Brings a restored table within its capacity, by expiry and then maybe by eviction. Returns `false` if that
    /// was not enough. A merge has evicted as it went, and may leave a table that refuses over its capacity.
    pub(crate) fn fit(&self) -> bool {
        let (table, now) = (self.table.table(), self.table.table().context().now());
        let fits = || self.mode == LoadMode::Merge || !table.locals().is_overdrawn();
        table.locals().expire_unreported(table, now, fits);
        let mut round = 0;
        while !fits() && self.when_full == WhenFull::Evict {
            round += 1;
            table.evict_any(round, now);
        }
        fits()
    }
}
