//! Adding a key with its first value, to a `WindowMap` or a `RollupMap`.

use std::borrow::Borrow;

use super::block::{Log, LogBlock, NewBlock, into_value};
use super::stamps::Stamps;
use crate::base::time::Deadline;
use crate::keyed::index::Vacancy;
use crate::keyed::table::{Admission, Body, Entry, Table};
use crate::keyed::{Call, Key, Shareable};
use crate::per_cpu::Amount;

/// When a new key makes room for itself in a full table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Eviction {
    Beforehand,
    /// The table is over its limit until the call has repaid that.
    Afterwards,
}

impl<K: Shareable, V: Shareable, X: Shareable> Call<'_, Table<K, Log<V, X>>>
where
    Log<V, X>: Body<K>,
{
    /// Adds a key with its first value, or hands that back. Its block has `extra`, and its timer is for `due`.
    /// `read` sees the block before any other thread can.
    pub(crate) fn start<Q: ?Sized, R>(
        &mut self,
        key: &mut Key<'_, K, Q>,
        vacancy: &Vacancy<'_, Entry<K, Log<V, X>>>,
        eviction: Eviction,
        (stamps, value): (Stamps, V),
        (extra, due): (X, Deadline),
        read: impl FnOnce(LogBlock<'_, V, X>) -> R,
    ) -> Result<R, V>
    where
        K: Borrow<Q>,
    {
        if eviction == Eviction::Afterwards && !self.permit.covers(Amount::ONE_ENTRY) {
            self.permit = self.table.locals.overdraw(Amount::ONE_ENTRY);
        }
        // The table evicts, so it is never full for good.
        if !matches!(self.admit(Some(vacancy)), Admission::Granted) {
            return Err(value);
        }
        // It has room for a second value, since a `RollupMap`'s fold would make the key far larger.
        let spares = &mut self.local().retired().spares;
        let mut new = NewBlock::new(2, None, extra, stamps.written, spares);
        new.push((stamps.timestamp, value));
        let block = new.finish(0);
        let result = read(LogBlock(block.get()));
        let Err(block) = self.add(key, vacancy, block, due, |_| ()) else {
            self.local().count_accepted(1);
            return Ok(result);
        };
        // It may hold the block.
        drop(result);
        Err(into_value(block, 0))
    }
}
