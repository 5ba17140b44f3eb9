//! One call on a keyed table, across its attempts.
//!
//! An **attempt** is pinned. It looks its key up, reads the clock, decides, and does one CAS. If that fails
//! the call unpins and tries again. If the table was full, it first makes room, with no pin and no slot,
//! since that runs listeners. A call that changed anything ends with its share of the upkeep.

use std::mem;

use super::Shareable;
use crate::base::time::Timestamp;
use crate::keyed::trie::KeyHash;
use crate::per_cpu::{Amount, Expiry, Local, Locals, Owner, Permit};
use crate::reclaim::{self, Guard};

/// A record table or an index table, as a [`Call`] sees it.
pub(crate) trait KeyedTable: Owner + Shareable {
    fn locals(&self) -> &Locals<Self>;

    /// Tries to make the call's permit up to `wanted`, for the key with this hash. The call is unpinned,
    /// and holds no slot.
    fn make_room(call: &mut Call<'_, Self>, wanted: Amount, hash: KeyHash);
}

/// What a full table does about a new entry, once nothing expired is left in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WhenFull {
    Refuse,
    Evict,
}

/// How far a call has got in making room, in a table that it found full.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RoomSearch {
    Unneeded,
    /// It runs before the next attempt.
    Wanted(Amount),
    /// It ran for this much room, and the call's permit has what it found.
    Done(Amount),
}

/// Each kind of table adds the methods that put an entry in.
pub(crate) struct Call<'t, T: KeyedTable> {
    pub(crate) table: &'t T,
    /// Claimed on first use, so that a call which changes nothing writes nothing.
    pub(crate) local: Option<Local<'t, T>>,
    pub(crate) permit: Permit<'t>,
    pub(crate) search: RoomSearch,
    pub(crate) when_full: WhenFull,
    /// The latest reading of the clock.
    pub(crate) now: Timestamp,
}

impl<'t, T: KeyedTable> Call<'t, T> {
    #[inline(always)]
    pub(crate) fn new(table: &'t T, when_full: WhenFull) -> Self {
        Self {
            table,
            local: None,
            permit: table.locals().empty_permit(),
            search: RoomSearch::Unneeded,
            when_full,
            now: Timestamp::MIN,
        }
    }

    /// A whole call on the key with this hash, which evicts nothing: its attempts, and then its upkeep.
    #[inline(always)]
    pub(crate) fn run<R>(
        table: &'t T,
        hash: KeyHash,
        attempt: impl FnMut(&mut Self, &Guard) -> Option<R>,
    ) -> R {
        let mut call = Self::new(table, WhenFull::Refuse);
        let result = call.retry(hash, attempt);
        call.finish(1);
        result
    }

    /// Runs `attempt` until it gives a result.
    #[inline(always)]
    pub(crate) fn retry<R>(
        &mut self,
        hash: KeyHash,
        mut attempt: impl FnMut(&mut Self, &Guard) -> Option<R>,
    ) -> R {
        loop {
            let guard = reclaim::pin();
            if let Some(result) = attempt(self, &guard) {
                return result;
            }
            drop(guard);
            self.recover(hash);
        }
    }

    /// An attempt does this after it has loaded what it will change.
    #[inline(always)]
    pub(crate) fn read_clock(&mut self) -> Timestamp {
        self.now = self.table.context().now();
        self.now
    }

    #[inline(always)]
    pub(crate) fn local(&mut self) -> &mut Local<'t, T> {
        if self.local.is_none() {
            self.claim();
        }
        self.local.as_mut().expect("it has been claimed")
    }

    /// Apart from `local`, so that each use of that inlines only its test.
    #[inline]
    fn claim(&mut self) {
        self.local
            .get_or_insert_with(|| self.table.locals().claim());
    }

    #[inline(always)]
    pub(crate) fn editor<'g>(&'g mut self, guard: &'g Guard) -> Editor<'g, 't, T> {
        let (table, now) = (self.table, self.now);
        Editor::new(table, self.local(), now, guard)
    }

    /// Comes after an attempt that failed, unpinned. If that found the table full, this makes room.
    #[inline]
    pub(crate) fn recover(&mut self, hash: KeyHash) {
        if let RoomSearch::Wanted(wanted) = self.search {
            if let Some(mut local) = self.local.take() {
                local.deliver_and_free(self.table);
            }
            T::make_room(self, wanted, hash);
            self.search = RoomSearch::Done(wanted);
        }
    }

    /// Makes its permit up to `wanted` from those that are free, and says whether it could.
    #[inline]
    pub(crate) fn gather(&mut self, wanted: Amount) -> bool {
        let locals = self.table.locals();
        match self.when_full {
            WhenFull::Evict => locals.gather(&mut self.permit, wanted, None).is_ok(),
            WhenFull::Refuse => locals.gather_whole(&mut self.permit, wanted).is_ok(),
        }
    }

    /// Leaves the permit to the entry that was admitted.
    #[inline]
    pub(crate) fn keep_permit(&mut self) {
        mem::replace(&mut self.permit, self.table.locals().empty_permit()).keep();
    }

    /// Fires the timers that are due at `now`, until its permit covers `wanted`.
    pub(crate) fn expire_for(&mut self, wanted: Amount, now: Timestamp) -> Expiry {
        let (table, can_evict) = (self.table, self.when_full == WhenFull::Evict);
        (table.locals()).expire_for_room(table, now, can_evict, || self.gather(wanted))
    }

    /// Does the upkeep of `writes`, if any changed anything. The caller is unpinned.
    #[inline(always)]
    pub(crate) fn finish(self, writes: usize) {
        // Taken apart first, so that the call is not copied.
        let Self {
            table,
            local,
            permit,
            now,
            ..
        } = self;
        // A permit that was not needed after all goes back before any listener runs.
        drop(permit);
        if let Some(local) = local {
            table.locals().after_writes(table, local, now, writes);
        }
    }
}

/// What any change to a table or a queue needs: a claimed slot, a reading of the clock, and a pin. An attempt has
/// one, and so does a timer that fires. Each kind of table adds the methods that change it.
pub(crate) struct Editor<'g, 't, T: Owner> {
    pub(crate) table: &'g T,
    pub(crate) local: &'g mut Local<'t, T>,
    pub(crate) now: Timestamp,
    pub(crate) guard: &'g Guard,
}

impl<'g, 't, T: Owner> Editor<'g, 't, T> {
    #[inline(always)]
    pub(crate) fn new(
        table: &'g T,
        local: &'g mut Local<'t, T>,
        now: Timestamp,
        guard: &'g Guard,
    ) -> Self {
        Self {
            table,
            local,
            now,
            guard,
        }
    }

    /// The same, for a change that is made as of another time.
    #[inline(always)]
    pub(crate) fn at(&mut self, now: Timestamp) -> Editor<'_, 't, T> {
        Editor::new(self.table, self.local, now, self.guard)
    }
}
