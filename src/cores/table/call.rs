//! The loop that every keyed write runs: look up, decide, one CAS, and again if that fails.

use std::borrow::Borrow;
use std::mem;

use super::entry::{Entry, EntryRef, Timer};
use super::latest_timer::LatestTimer;
use super::{Body, Table};
use crate::base::report::Cause;
use crate::base::time::{Deadline, Timestamp};
use crate::cores::index::{Hint, HintCell, Lookup, Search, Vacancy};
use crate::cores::keyed::{Key, Shareable, WhenFull};
use crate::local::{Amount, Local, Permit};
use crate::reclaim::{self, Guard};

/// Whether a key was written so recently that it is still in some core's cache. Its hint is then not
/// refreshed, which would write a cache line that it shares with other keys' hints.
#[inline]
pub(super) fn is_hot(last_write: Timestamp, now: Timestamp) -> bool {
    const HOT_NANOS: u64 = 1_000_000;
    // A clock that stands still says nothing of how recently.
    (1..HOT_NANOS).contains(&now.as_nanos().wrapping_sub(last_write.as_nanos()))
}

/// What one look-up found.
pub(super) enum Found<'g, K: Shareable, B: Body> {
    /// It may have ended.
    Entry(EntryRef<'g, K, B>),
    Nothing(Vacancy<'g, Entry<K, B>>),
}

impl<'g, K: Shareable, B: Body> Found<'g, K, B> {
    /// Ends a search of a table's index.
    #[inline]
    pub(super) fn by<Q>(search: Search<'g, Entry<K, B>>, key: &Q) -> (Self, HintCell<'g>)
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let guard = search.guard;
        match search.find(|entry| entry.get().key.borrow() == key) {
            Lookup::Found(entry, hint) => (Self::Entry(EntryRef::new(entry, guard)), hint),
            Lookup::Absent(vacancy) => (Self::Nothing(vacancy), HintCell::NONE),
        }
    }

    #[inline]
    pub(super) fn entry(&self) -> Option<EntryRef<'g, K, B>> {
        if let Self::Entry(entry) = *self {
            Some(entry)
        } else {
            None
        }
    }
}

/// Whether a new entry can go in.
pub(super) enum Admission {
    Granted,
    /// Look the key up again.
    Retry,
    Full,
}

/// How far a write has got in finding a permit.
enum Permission<'t> {
    Unasked,
    /// The table was full, and the write has yet to expire or evict an entry.
    Wanted,
    Granted(Permit<'t>),
    Refused,
    Used,
}

/// One write, across its attempts.
pub(super) struct Call<'t, 'k, 'q, K: Shareable, B: Body, Q: ?Sized> {
    table: &'t Table<K, B>,
    key: &'k mut Key<'q, K, Q>,
    /// Claimed on first use, so that a call which changes nothing writes nothing.
    local: Option<Local<'t, Table<K, B>>>,
    permission: Permission<'t>,
    now: Timestamp,
    /// Whether the key [`is_hot`].
    pub(super) is_hot: bool,
    /// Whether a new entry goes into a full table first, and evicts afterwards. A write that may still
    /// be declined when it tries again must not evict beforehand.
    pub(super) evicts_afterwards: bool,
}

impl<K: Shareable, B: Body> Table<K, B> {
    /// Runs `attempt` on what is found for `key` until it gives a result, and then does the write's
    /// share of the trimming.
    #[inline]
    pub(super) fn write<'t, 'q, Q, R>(
        &'t self,
        key: &mut Key<'q, K, Q>,
        mut attempt: impl for<'g> FnMut(
            &mut Call<'t, '_, 'q, K, B, Q>,
            Found<'g, K, B>,
            &'g Guard,
        ) -> Option<R>,
    ) -> R
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let mut call = Call {
            table: self,
            key,
            local: None,
            permission: Permission::Unasked,
            now: Timestamp::MIN,
            is_hot: false,
            evicts_afterwards: false,
        };
        let result = loop {
            let guard = reclaim::pin();
            let search = self.index.seek(call.key.hash, &guard);
            let (found, hint) = Found::by(search, call.key.get());
            let entry = found.entry();
            if let Some(result) = attempt(&mut call, found, &guard) {
                if let Some(entry) = entry.filter(|_| call.local.is_some() && !call.is_hot) {
                    hint.refresh(|| B::hint(entry));
                }
                break result;
            }
            drop(guard);
            if let Permission::Wanted = call.permission {
                if let Some(mut local) = call.local.take() {
                    local.settle(self);
                }
                call.permission = self
                    .free_a_permit()
                    .map_or(Permission::Refused, Permission::Granted);
            }
        };
        // A permit that was not needed after all goes back before any listener runs.
        let has_added = matches!(call.permission, Permission::Used);
        drop(call.permission);
        if call.evicts_afterwards && has_added && self.locals.is_overdrawn() {
            call.local = None;
            call.local = Some(self.repay(call.key.hash, call.now));
        }
        if let Some(local) = call.local {
            self.locals.after_write(self, local, call.now);
        }
        result
    }
}

impl<'t, K: Shareable, B: Body, Q: ?Sized> Call<'t, '_, '_, K, B, Q>
where
    K: Borrow<Q>,
{
    /// Reads the clock. Each attempt does so once, after it has loaded the state.
    #[inline]
    pub(super) fn now(&mut self) -> Timestamp {
        self.now = self.table.context().now();
        self.now
    }

    #[inline]
    pub(super) fn local(&mut self) -> &mut Local<'t, Table<K, B>> {
        self.local.get_or_insert_with(|| self.table.locals.claim())
    }

    /// Takes an ended entry out of the index, and returns `None` so that the write tries again.
    pub(super) fn unlink_and_retry<R>(&mut self, ended: EntryRef<'_, K, B>) -> Option<R> {
        self.table.unlink(self.local(), ended);
        None
    }

    /// Adds an entry to a table that only this thread has, and takes the slot, so that the call does no upkeep.
    #[cfg(feature = "serde")]
    pub(super) fn load(
        &mut self,
        vacancy: &Vacancy<'_, Entry<K, B>>,
        new: (B, Deadline),
        permit: Permit<'t>,
        now: Timestamp,
        guard: &Guard,
    ) -> Local<'t, Table<K, B>> {
        self.permission = Permission::Granted(permit);
        self.now = now;
        assert!(
            self.add(vacancy, new, guard, |_| ()).is_ok(),
            "no other write can come first"
        );
        self.local.take().expect("adding the entry claimed a slot")
    }

    /// Gets a permit for an entry, and makes sure that the leaf of a new one has room.
    #[inline]
    pub(super) fn admit(&mut self, vacancy: Option<&Vacancy<'_, Entry<K, B>>>) -> Admission {
        if let Permission::Unasked = self.permission {
            let locals = &self.table.locals;
            let permit = match self.evicts_afterwards {
                true => Some(locals.overdraw(Amount::ONE_ENTRY)),
                false => locals.try_permit(),
            };
            self.permission = permit.map_or(Permission::Wanted, Permission::Granted);
        }
        match self.permission {
            Permission::Wanted => return Admission::Retry,
            Permission::Refused if self.table.when_full == WhenFull::Refuse => {
                return Admission::Full;
            }
            _ => {}
        }
        if vacancy.is_none_or(|vacancy| vacancy.has_room(self.local().retired())) {
            Admission::Granted
        } else {
            Admission::Retry
        }
    }

    /// Leaves the permit to the entry that was admitted.
    #[inline]
    pub(super) fn keep_permit(&mut self) {
        if let Permission::Granted(permit) = mem::replace(&mut self.permission, Permission::Used) {
            permit.keep();
        }
    }

    /// Adds the entry that was admitted, or hands its body back if another write got in first. Its
    /// timer is for `due`. `prepare` sees the entry before any other thread can.
    #[inline]
    pub(super) fn add<R>(
        &mut self,
        vacancy: &Vacancy<'_, Entry<K, B>>,
        (body, due): (B, Deadline),
        guard: &Guard,
        prepare: impl FnOnce(EntryRef<'_, K, B>) -> R,
    ) -> Result<R, B> {
        let (table, now) = (self.table, self.now);
        let hint = Hint(body.address());
        let (timer, filing) = LatestTimer::new(self.local().id(), due);
        let [indexed, entry] = Entry::allocate(vacancy.hash(), timer, self.key.take(), body);
        let prepared = prepare(EntryRef::new(entry.get(), guard));
        if let Permission::Refused = self.permission {
            // Calls in flight hold every permit, and may be stopped. So the new entry is evicted at
            // once, without going into the index.
            let local = self.local();
            B::end(
                (table, local),
                EntryRef::new(entry.get(), guard),
                Cause::Evicted,
                now,
            );
            drop(indexed);
            local.retired().discard(entry.release());
            return Ok(prepared);
        }
        if let Err(indexed) = vacancy.fill(indexed, hint) {
            drop((indexed, prepared));
            let Entry { key, body, .. } = entry.into_inner().expect("it was never shared");
            self.key.put_back(key);
            return Err(body);
        }
        self.keep_permit();
        let local = self.local();
        local.add_len(1);
        local.schedule(Timer { entry, filing }, now);
        Ok(prepared)
    }
}
