//! A write's attempt: looking its key up, and adding an entry if it has none.

use std::borrow::Borrow;

use super::entry::{Entry, EntryRef, SharedBlock, Timer};
use super::latest_timer::LatestTimer;
use super::owner::{Body, Table};
use crate::base::report::Cause;
use crate::base::time::{Deadline, Timestamp};
use crate::keyed::index::{Prefetch, PrefetchCell, Vacancy};
use crate::keyed::trie::KeyHash;
use crate::keyed::{Call, Key, RoomSearch, Shareable, WhenFull};
use crate::per_cpu::Amount;
use crate::reclaim::Guard;

/// Whether a key was written so recently that it is likely to be in some core's cache. Its prefetch is then not
/// refreshed, which would write a cache line that it shares with other keys'. Without this, cores that each write
/// a key of their own move that line once in eight inserts, and the simulation fails. The clock may be event time,
/// but a wrong guess costs only time.
#[inline]
pub(crate) fn is_hot(last_write: Timestamp, now: Timestamp) -> bool {
    /// A busy core makes a few thousand calls in this time, whose keys about fill its own cache.
    const HOT_NANOS: u64 = 1_000_000;
    // A clock that stands still says nothing of how recently.
    (1..HOT_NANOS).contains(&now.as_nanos().wrapping_sub(last_write.as_nanos()))
}

/// A key's entry, which may have ended, and where its prefetch is kept. Or else where an entry would go.
type Lookup<'g, K, B> = Result<(EntryRef<'g, K, B>, PrefetchCell<'g>), Vacancy<'g, Entry<K, B>>>;

impl<K: Shareable, B: Body<K>> Table<K, B> {
    #[inline(always)]
    pub(crate) fn look_up<'g, Q: Eq + ?Sized>(
        &'g self,
        hash: KeyHash,
        key: &Q,
        guard: &'g Guard,
    ) -> Lookup<'g, K, B>
    where
        K: Borrow<Q>,
    {
        let (entry, cell) = self.index.find(hash, guard, |it| it.key.borrow() == key)?;
        Ok((EntryRef::new(entry, guard), cell))
    }
}

/// Whether a new entry can go in.
pub(crate) enum Admission {
    Granted,
    /// Look the key up again.
    Retry,
    Full,
}

impl<K: Shareable, B: Body<K>> Call<'_, Table<K, B>> {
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

    /// Adds the entry that was admitted, or hands its block back if another write got in first. Its
    /// timer is for `due`. `prepare` sees the entry before any other thread can.
    #[inline]
    pub(crate) fn add<Q: ?Sized, R>(
        &mut self,
        key: &mut Key<'_, K, Q>,
        vacancy: &Vacancy<'_, Entry<K, B>>,
        block: SharedBlock<B>,
        due: Deadline,
        prepare: impl FnOnce(EntryRef<'_, K, B>) -> R,
    ) -> Result<R, SharedBlock<B>>
    where
        K: Borrow<Q>,
    {
        let (now, guard) = (self.now, vacancy.guard);
        let hint = Prefetch(block.get().as_raw().addr().get());
        let (timer, filing) = LatestTimer::new(self.local().id(), due);
        let [indexed, entry] = Entry::allocate(key.hash, timer, key.take(), block);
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
            let mut unused = entry.into_inner().expect("it was never shared");
            key.put_back(unused.key);
            return Err(unused.block.take().expect("it has not ended"));
        }
        self.keep_permit();
        let local = self.local();
        local.add_len(1);
        local.schedule(Timer { entry, filing }, now);
        Ok(prepared)
    }
}
