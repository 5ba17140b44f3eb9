//! Reaching a table's cells by hash and contents, for a store that keeps an order beside them.
//!
//! Nothing here calls the user's `Hash`, `Eq` or `Clone`.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::ptr;

use crossbeam_epoch::Guard;
use foldhash::fast::FixedState;

use super::cells::State;
use super::entry::{Entry, EntryRef, Held};
use super::{Cells, Contents, Seen, Shareable, Table};
use crate::base::report::Cause;
use crate::base::sync::{AtomicPtr, Ordering};
use crate::base::time::Timestamp;
use crate::cores::index::{KeyHash, Lookup};
use crate::cores::lanes::Lane;

/// A version that was its entry's current one. It may have expired.
pub(crate) struct Pick<'g, K: Shareable, C: Contents<K>>(State<'g, K, C>);

impl<'g, K: Shareable, C: Contents<K>> Pick<'g, K, C> {
    #[inline]
    pub(crate) fn seen(&self) -> Seen<'g, K, C> {
        self.0.seen()
    }
}

type End<'a, K, C> = dyn FnMut(&State<'_, K, C>, Cause, Timestamp) -> bool + 'a;

/// A table, as a pinned call has it.
pub(crate) struct Picker<'g, K: Shareable, C: Contents<K>> {
    table: &'g Table<Cells<K, C>>,
    guard: &'g Guard,
    /// Ends an entry, in a lane that outlives the guard.
    end: &'g mut End<'g, K, C>,
}

impl<K: Shareable, C: Contents<K>> Table<Cells<K, C>> {
    #[inline]
    pub(crate) fn beside(&self) -> &C::Beside {
        &self.kind.0
    }

    /// Runs `work` pinned. If that ends entries, this then does a write's share of the trimming.
    pub(crate) fn pick<R>(&self, work: impl FnOnce(&mut Picker<'_, K, C>) -> R) -> R {
        let (result, wrote) = self.pick_unsettled(work);
        if let Some((lane, now)) = wrote {
            self.lanes.after_write(self, lane, now);
        }
        result
    }

    /// Like [`pick`](Self::pick), but it runs no listener, and returns the lane that has the notices.
    pub(crate) fn pick_unsettled<R>(
        &self,
        work: impl FnOnce(&mut Picker<'_, K, C>) -> R,
    ) -> (R, Option<(Lane<'_, Self>, Timestamp)>) {
        let mut wrote: Option<(Lane<'_, Self>, Timestamp)> = None;
        let mut end = |state: &State<'_, K, C>, cause, now| {
            let (lane, _) = wrote.get_or_insert_with(|| (self.lanes.claim(), now));
            let ended = state.end((self, lane), cause, now);
            if ended {
                self.close_early(lane, state.entry);
            }
            ended
        };
        let result = work(&mut Picker {
            table: self,
            guard: &crossbeam_epoch::pin(),
            end: &mut end,
        });
        (result, wrote)
    }

    /// Lets go of what a view held. Destructors run where the table's delivery says.
    pub(crate) fn take_back(&self, loans: &mut Loans<K, C>) {
        if let Some(shelf) = loans.swap(None) {
            let mut lane = self.lanes.claim();
            shelf
                .into_values()
                .for_each(|held| held.release(lane.bin()));
            lane.settle(self);
            lane.publish();
        }
    }
}

impl<'g, K: Shareable, C: Contents<K>> Picker<'g, K, C> {
    pub(crate) fn guard(&self) -> &'g Guard {
        self.guard
    }

    /// Starts to load what a [`find`](Self::find) of `hash` will touch.
    #[inline]
    pub(crate) fn prefetch(&self, hash: KeyHash) {
        self.table.index.seek(hash, self.guard);
    }

    /// The current version that `matches`, among the entries with this hash.
    #[inline]
    pub(crate) fn find(
        &self,
        hash: KeyHash,
        matches: impl Fn(&C) -> bool,
    ) -> Option<Pick<'g, K, C>> {
        let load = |entry| {
            // SAFETY: the index's reference is dropped only after the epoch, or with the table.
            State::load(unsafe { EntryRef::new(entry, self.guard) })
                .filter(|state| matches(state.seen().contents))
        };
        let is_wanted = |entry: &Entry<Cells<K, C>>| load(entry.into()).is_some();
        match self.table.index.seek(hash, self.guard).find(is_wanted) {
            Lookup::Found(entry, _) => load(entry).map(Pick),
            Lookup::Absent(_) => None,
        }
    }

    /// Ends the entry for `cause`, or as expired if it is at `now`, unless its version has changed.
    pub(crate) fn end(&mut self, pick: &Pick<'_, K, C>, cause: Cause, now: Timestamp) -> bool {
        (self.end)(&pick.0, cause, now)
    }
}

/// Entries by address.
type Shelf<K, C> = HashMap<usize, Held<Cells<K, C>>, FixedState>;

/// Keeps alive the keys that a view has lent out, so that the view needs no guard.
///
/// A caller takes the shelf out while it adds to it. One who finds it gone starts another, and the
/// two are merged afterwards, so threads that share a view never wait.
pub(crate) struct Loans<K: Shareable, C: Contents<K>> {
    /// A box, or null.
    shelf: AtomicPtr<Shelf<K, C>>,
    _lends: PhantomData<K>,
}

impl<K: Shareable, C: Contents<K>> Loans<K, C> {
    pub(crate) fn new() -> Self {
        Self {
            shelf: AtomicPtr::new(ptr::null_mut()),
            _lends: PhantomData,
        }
    }

    fn swap(&self, shelf: Option<Box<Shelf<K, C>>>) -> Option<Box<Shelf<K, C>>> {
        let new = shelf.map_or(ptr::null_mut(), Box::into_raw);
        // AcqRel pairs with itself, and hands the shelf over.
        // Beyond loom: it orders the two threads' uses of a plain `HashMap`, which loom does not watch.
        let old = self.shelf.swap(new, Ordering::AcqRel);
        // SAFETY: it is a box, and the swap gave it to this call alone.
        (!old.is_null()).then(|| unsafe { Box::from_raw(old) })
    }

    /// The key of `pick`, for as long as `self` is borrowed.
    pub(crate) fn lend(&self, pick: &Pick<'_, K, C>) -> &K {
        let entry = pick.0.entry;
        let mut shelf = self.swap(None).unwrap_or_default();
        shelf
            .entry(ptr::from_ref(entry.get()).addr())
            .or_insert_with(|| entry.hold());
        while let Some(displaced) = self.swap(Some(shelf)) {
            shelf = displaced;
            // A reference that this drops has a twin on the shelf, so it is never the last.
            shelf.extend(self.swap(None).into_iter().flat_map(|other| *other));
        }
        // SAFETY: the entry now has a reference on a shelf. Shelves are only merged, until `self` is
        // dropped or borrowed mutably.
        unsafe { &*ptr::from_ref(&entry.get().key) }
    }
}

impl<K: Shareable, C: Contents<K>> Drop for Loans<K, C> {
    fn drop(&mut self) {
        self.swap(None);
    }
}
