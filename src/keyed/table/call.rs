//! A write's attempt: looking its key up, and adding an entry if it has none.

use std::borrow::Borrow;

use super::entry::{Entry, EntryRef, Timer};
use super::latest_timer::LatestTimer;
use super::{Body, Table};
use crate::base::report::Cause;
use crate::base::time::{Deadline, Timestamp};
use crate::keyed::index::{Hint, HintCell, Lookup, Vacancy};
use crate::keyed::trie::KeyHash;
use crate::keyed::{Call, Key, RoomSearch, Shareable, WhenFull};
use crate::per_cpu::Amount;
use crate::reclaim::Guard;

/// Whether a key was written so recently that it is likely to be in some core's cache. Its hint is then not
/// refreshed, which would write a cache line that it shares with other keys' hints. Without this, cores that
/// each write a key of their own move that line once in eight inserts. A wrong guess costs only time.
#[inline]
pub(crate) fn is_hot(last_write: Timestamp, now: Timestamp) -> bool {
    /// A busy core makes a few thousand calls in this time, whose keys about fill its own cache.
    const HOT_NANOS: u64 = 1_000_000;
    // A clock that stands still says nothing of how recently.
    (1..HOT_NANOS).contains(&now.as_nanos().wrapping_sub(last_write.as_nanos()))
}

/// What one look-up found.
pub(crate) enum Found<'g, K: Shareable, B: Body> {
    /// It may have ended.
    Entry(EntryRef<'g, K, B>),
    Nothing(Vacancy<'g, Entry<K, B>>),
}

impl<K: Shareable, B: Body> Table<K, B> {
    /// What the index has for `key`, and where it keeps that entry's hint.
    #[inline]
    pub(crate) fn look_up<'g, Q>(
        &'g self,
        hash: KeyHash,
        key: &Q,
        guard: &'g Guard,
    ) -> (Found<'g, K, B>, HintCell<'g>)
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let search = self.index.seek(hash, guard);
        match search.find(|entry| entry.get().key.borrow() == key) {
            Lookup::Found(entry, hint) => (Found::Entry(EntryRef::new(entry, guard)), hint),
            Lookup::Absent(vacancy) => (Found::Nothing(vacancy), HintCell::NONE),
        }
    }

    /// The entry for `key`. It may have ended.
    #[inline]
    pub(crate) fn find<'g, Q>(
        &'g self,
        hash: KeyHash,
        key: &Q,
        guard: &'g Guard,
    ) -> Option<EntryRef<'g, K, B>>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        match self.look_up(hash, key, guard).0 {
            Found::Entry(entry) => Some(entry),
            Found::Nothing(_) => None,
        }
    }
}

/// Whether a new entry can go in.
pub(crate) enum Admission {
    Granted,
    /// Look the key up again.
    Retry,
    Full,
}

impl<K: Shareable, B: Body> Call<'_, Table<K, B>> {
    /// Takes an ended entry out of the index, and returns `None` so that the write tries again.
    pub(crate) fn unlink_and_retry<R>(&mut self, ended: EntryRef<'_, K, B>) -> Option<R> {
        self.table.unlink(self.local(), ended);
        None
    }

    /// Gets a permit for an entry, and makes sure that the leaf of a new one has room.
    #[inline]
    pub(crate) fn admit(&mut self, vacancy: Option<&Vacancy<'_, Entry<K, B>>>) -> Admission {
        if self.search == RoomSearch::Unneeded && !self.gather(Amount::ONE_ENTRY) {
            self.search = RoomSearch::Wanted(Amount::ONE_ENTRY);
            return Admission::Retry;
        }
        if !self.permit.covers(Amount::ONE_ENTRY) && self.when_full == WhenFull::Refuse {
            return Admission::Full;
        }
        if vacancy.is_none_or(|vacancy| vacancy.has_room(self.local().retired())) {
            Admission::Granted
        } else {
            Admission::Retry
        }
    }

    /// Adds the entry that was admitted, or hands its body back if another write got in first. Its
    /// timer is for `due`. `prepare` sees the entry before any other thread can.
    #[inline]
    pub(crate) fn add<Q: ?Sized, R>(
        &mut self,
        key: &mut Key<'_, K, Q>,
        vacancy: &Vacancy<'_, Entry<K, B>>,
        body: B,
        due: Deadline,
        guard: &Guard,
        prepare: impl FnOnce(EntryRef<'_, K, B>) -> R,
    ) -> Result<R, B>
    where
        K: Borrow<Q>,
    {
        let now = self.now;
        let hint = Hint(body.address());
        let (timer, filing) = LatestTimer::new(self.local().id(), due);
        let [indexed, entry] = Entry::allocate(vacancy.hash(), timer, key.take(), body);
        let prepared = prepare(EntryRef::new(entry.get(), guard));
        if !self.permit.covers(Amount::ONE_ENTRY) {
            // Calls in flight hold every permit, and may be stopped. So the new entry is evicted at
            // once, without going into the index.
            let new = EntryRef::new(entry.get(), guard);
            B::end(&mut self.editor(guard), new, Cause::Evicted);
            drop(indexed);
            self.local().retired().discard(entry.release());
            return Ok(prepared);
        }
        if let Err(indexed) = vacancy.fill(indexed, hint) {
            drop((indexed, prepared));
            let unused = entry.into_inner().expect("it was never shared");
            key.put_back(unused.key);
            return Err(unused.body);
        }
        self.keep_permit();
        let local = self.local();
        local.add_len(1);
        local.schedule(Timer { entry, filing }, now);
        Ok(prepared)
    }
}
