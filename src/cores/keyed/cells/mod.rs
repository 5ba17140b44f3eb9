//! Keys with one value each, which a write replaces whole.
//!
//! An entry points to its current [`Version`]. One CAS on that pointer replaces the version, or ends
//! the entry by leaving null. The winner owns the old version until it has reported and retired it.
//!
//! A version is immutable, unless reads extend its deadline. Then the deadline is a second word to
//! settle: whoever finds it passed, or replaces the version, **seals** it at [`Deadline::PAST`] by
//! CAS, and an extension that read the clock earlier loses to that.

mod calls;
#[cfg(feature = "serde")]
mod saving;

use std::marker::PhantomData;
use std::mem::{ManuallyDrop, offset_of};
use std::ops::Deref;
use std::ptr::{self, NonNull};

use super::entry::{Appointment, Entry, EntryRef, LatestTimer};
use super::{Kind, Shareable, Table};
use crate::base::report::{Cause, Count, Passing, Reporter, panics};
use crate::base::sync::{AtomicBool, AtomicPtr, AtomicU64, Ordering};
use crate::base::time::{Deadline, Timestamp};
use crate::cores::index::Hint;
use crate::cores::lanes::{Lane, LaneId};
use crate::cores::support::{Bin, Retired, prefetch};

/// What a store keeps in each version. None of these may unwind.
pub(crate) trait Contents<K>: Shareable {
    /// What notices lend.
    type Value: Shareable;
    /// What the store keeps in step with the versions, beside the table.
    type Beside: Shareable;

    fn value<'a>(&'a self, key: &'a K) -> &'a Self::Value;

    /// The deadline after a read at `now`. It is `None`, at every time, if reads do not extend it.
    fn extended(&self, now: Timestamp) -> Option<Deadline>;

    /// Runs `swap`, which tries to take this version out of its entry. `leaves` is false for an
    /// amendment.
    #[inline]
    fn displace<R>(
        &self,
        _beside: &Self::Beside,
        _leaves: bool,
        swap: impl FnOnce() -> Option<R>,
    ) -> Option<R> {
        swap()
    }
}

/// A version that has not been published.
pub(crate) struct Draft<C> {
    pub(crate) contents: C,
    pub(crate) timestamp: Timestamp,
    pub(crate) deadline: Deadline,
}

/// A version, as one call found it.
pub(crate) struct Seen<'g, K, C> {
    pub(crate) key: &'g K,
    pub(crate) contents: &'g C,
    pub(crate) timestamp: Timestamp,
    pub(crate) deadline: Deadline,
}

/// What a write does to the version that it saw, or to its absence.
pub(crate) enum Change<C> {
    Keep,
    /// Keeps it, and counts as a read that may extend its deadline.
    Touch,
    /// A new entry, in the counts. One that it takes the place of leaves as `Replaced`.
    Write(Draft<C>),
    /// The same entry with new contents: nothing leaves, and nothing more is accepted.
    Amend(Draft<C>),
    Remove(Cause),
}

#[repr(C)] // what a read needs comes first
struct Version<C> {
    deadline: AtomicU64,
    /// A read has loaded it, then read the clock, and found it live. It publishes nothing but itself.
    was_live: AtomicBool,
    contents: C,
    timestamp: Timestamp,
}

pub(crate) struct Cell<C> {
    /// A box, or null once the entry has ended.
    version: AtomicPtr<Version<C>>,
    timer: LatestTimer,
    _owns: PhantomData<Box<Version<C>>>,
}

impl<C> Cell<C> {
    /// The cell of a new entry, and the filing of its first timer, in `lane`.
    #[inline]
    fn new(draft: Draft<C>, lane: LaneId) -> (Self, Appointment) {
        let (timer, filing) = LatestTimer::new(lane, draft.deadline);
        let cell = Self {
            version: AtomicPtr::new(Box::into_raw(draft.into())),
            timer,
            _owns: PhantomData,
        };
        (cell, filing)
    }

    fn take(&mut self) -> Option<Box<Version<C>>> {
        let version = self.version.swap(ptr::null_mut(), Ordering::Relaxed);
        // SAFETY: it is a box, and `&mut self` means that nothing refers to the entry any more.
        (!version.is_null()).then(|| unsafe { Box::from_raw(version) })
    }
}

impl<C> Drop for Cell<C> {
    fn drop(&mut self) {
        self.take();
    }
}

impl<C> From<Draft<C>> for Box<Version<C>> {
    #[inline]
    fn from(
        Draft {
            contents,
            timestamp,
            deadline,
        }: Draft<C>,
    ) -> Self {
        Self::new(Version {
            deadline: AtomicU64::new(deadline.as_nanos()),
            was_live: AtomicBool::new(false),
            timestamp,
            contents,
        })
    }
}

/// A version that was swapped out, and that pinned threads may still be reading.
///
/// It lives in a call or in the table's outboxes, and is dropped only with the table.
pub(crate) struct Displaced<C: Send>(NonNull<Version<C>>);

// SAFETY: it owns the version, which others only read.
unsafe impl<C: Send + Sync> Send for Displaced<C> {}

impl<C: Send> Displaced<C> {
    #[inline]
    fn retire(self, bin: &mut Bin) {
        // SAFETY: it is a box that no entry points to, and the bin outwaits its readers.
        bin.retire(
            unsafe { Retired::boxed(ManuallyDrop::new(self).0) },
            size_of::<Version<C>>(),
        );
    }
}

impl<C: Send> Deref for Displaced<C> {
    type Target = C;

    fn deref(&self) -> &C {
        // SAFETY: only `self` can free the version.
        &unsafe { self.0.as_ref() }.contents
    }
}

impl<C: Send> Drop for Displaced<C> {
    fn drop(&mut self) {
        // SAFETY: it is a box, and its readers borrowed the table, which is being dropped. Nothing
        // between the swap and the outbox or the bin unwinds.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

pub(crate) struct Cells<K, C: Contents<K>>(pub(super) C::Beside, PhantomData<fn() -> K>);

impl<K, C: Contents<K>> Cells<K, C> {
    pub(crate) fn new(beside: C::Beside) -> Self {
        Self(beside, PhantomData)
    }
}

/// An entry's version and its deadline, as one call found them.
pub(super) struct State<'g, K: Shareable, C: Contents<K>> {
    pub(super) entry: EntryRef<'g, Cells<K, C>>,
    version: &'g Version<C>,
    deadline: Deadline,
}

type CellLane<'t, K, C> = Lane<'t, Table<Cells<K, C>>>;

impl<'g, K: Shareable, C: Contents<K>> State<'g, K, C> {
    /// `None` if the entry has ended.
    #[inline]
    pub(super) fn load(entry: EntryRef<'g, Cells<K, C>>) -> Option<Self> {
        // SAFETY: a version is freed with its entry, or through a bin after it was swapped out.
        // Acquire pairs with `swap`.
        let version = unsafe { entry.body.version.load(Ordering::Acquire).as_ref() }?;
        // Acquire pairs with `move_deadline`: a clock read after seeing it sealed is later.
        let deadline = Deadline::from_nanos(version.deadline.load(Ordering::Acquire));
        Some(Self {
            entry,
            version,
            deadline,
        })
    }

    #[inline]
    pub(super) fn seen(&self) -> Seen<'g, K, C> {
        let Version {
            contents,
            timestamp,
            ..
        } = self.version;
        Seen {
            key: &self.entry.get().key,
            contents,
            timestamp: *timestamp,
            deadline: self.deadline,
        }
    }

    #[inline]
    fn slides(&self) -> bool {
        self.version.contents.extended(Timestamp::MIN).is_some()
    }

    #[inline]
    fn move_deadline(&self, to: Deadline) -> bool {
        let (from, to) = (self.deadline.as_nanos(), to.as_nanos());
        // Release pairs with `load`.
        self.version
            .deadline
            .compare_exchange(from, to, Ordering::Release, Ordering::Relaxed)
            .is_ok()
    }

    /// Counts a read at `now`. Like each change below, it fails if the state has changed.
    #[inline]
    fn touch(&self, now: Timestamp) -> bool {
        self.version
            .contents
            .extended(now)
            .is_none_or(|later| later <= self.deadline || self.move_deadline(later))
    }

    /// Puts `new` in the version's place, or with null ends the entry. The old version leaves for
    /// `cause`, or with `None` does not count as leaving. Returns its last deadline.
    #[inline]
    fn swap(
        &self,
        (table, lane): (&Table<Cells<K, C>>, &mut CellLane<'_, K, C>),
        new: *mut Version<C>,
        cause: Option<Cause>,
        now: Timestamp,
    ) -> Option<Deadline> {
        let slides = self.slides();
        let mut passing = Passing::judge(
            cause.unwrap_or(Cause::Replaced),
            self.version.timestamp,
            self.deadline,
            now,
        );
        if slides && passing.cause == Cause::Expired {
            let was_written_past = || self.version.contents.extended(now) == Some(Deadline::PAST);
            if self.deadline == Deadline::PAST && !was_written_past() {
                // Another call sealed it, perhaps after this one read the clock.
                passing.removed_at = panics::contain(|| table.context().now()).unwrap_or(now);
                passing.deadline = Deadline::at(passing.removed_at);
            } else if !self.move_deadline(Deadline::PAST) {
                return None;
            }
        }
        let old = ptr::from_ref(self.version).cast_mut();
        let (link, contents) = (&self.entry.body.version, &self.version.contents);
        let old = contents.displace(&table.kind.0, cause.is_some(), || {
            // Release pairs with `load`.
            link.compare_exchange(old, new, Ordering::Release, Ordering::Relaxed)
                .ok()
        })?;
        let old = Displaced(NonNull::new(old)?);
        let mut last = self.deadline;
        if slides {
            // Reads may have extended it up to now, and the timer with it. Release pairs with `load`.
            let sealed = Deadline::PAST.as_nanos();
            let extended = self.version.deadline.swap(sealed, Ordering::Release);
            last = last.max(Deadline::from_nanos(extended));
        }
        match cause {
            Some(_) => table.depart(lane, self.entry, passing.due(), (old, passing)),
            None => old.retire(lane.bin()),
        }
        Some(last)
    }

    #[inline]
    pub(super) fn end(
        &self,
        at: (&Table<Cells<K, C>>, &mut CellLane<'_, K, C>),
        cause: Cause,
        now: Timestamp,
    ) -> bool {
        self.swap(at, ptr::null_mut(), Some(cause), now).is_some()
    }

    #[inline]
    fn replace(
        &self,
        (table, lane): (&Table<Cells<K, C>>, &mut CellLane<'_, K, C>),
        draft: Draft<C>,
        cause: Option<Cause>,
        now: Timestamp,
    ) -> Result<(), C> {
        let deadline = draft.deadline;
        let new = Box::into_raw(draft.into());
        let Some(old_deadline) = self.swap((table, lane), new, cause, now) else {
            // SAFETY: it was boxed above, and never shared.
            return Err(unsafe { Box::from_raw(new) }.contents);
        };
        if deadline < old_deadline {
            table.hasten(lane, self.entry, &self.entry.body.timer, now);
        }
        Ok(())
    }
}

impl<K: Shareable, C: Contents<K>> Kind for Cells<K, C> {
    type Key = K;
    type Value = C::Value;
    type Body = Cell<C>;
    type Filing = Appointment;
    type Remains = (Displaced<C>, Passing);

    const EVICTS_BY_TIMER: bool = true;
    const POINTS_ON: bool = true;

    #[inline]
    fn due(_: &Cell<C>, filing: Appointment) -> Deadline {
        filing.due
    }

    fn lane(entry: &Entry<Self>) -> LaneId {
        entry.body.timer.lane()
    }

    #[inline]
    fn is_wanted(entry: &Entry<Self>, filing: Appointment) -> bool {
        entry.body.timer.is_latest(filing) && !entry.body.version.load(Ordering::Relaxed).is_null()
    }

    fn refile(&self, entry: EntryRef<'_, Self>, filing: Appointment) -> Option<Appointment> {
        Some(filing.moved_to(State::load(entry)?.deadline))
    }

    fn standing(&self, entry: EntryRef<'_, Self>) -> Option<(Deadline, Timestamp)> {
        let state = State::load(entry)?;
        // Among those that never expire, the one written longest ago.
        Some((
            state.deadline,
            state.deadline.arrival().unwrap_or(state.version.timestamp),
        ))
    }

    #[inline]
    fn expire(
        table: &Table<Self>,
        lane: &mut CellLane<'_, K, C>,
        entry: EntryRef<'_, Self>,
        now: Timestamp,
    ) -> bool {
        State::load(entry).is_some_and(|state| {
            state.deadline.has_passed(now) && state.end((table, lane), Cause::Expired, now)
        })
    }

    fn end(
        table: &Table<Self>,
        lane: &mut CellLane<'_, K, C>,
        entry: EntryRef<'_, Self>,
        cause: Cause,
        now: Timestamp,
    ) -> bool {
        while let Some(state) = State::load(entry) {
            if state.end((table, lane), cause, now) {
                return true;
            }
        }
        false
    }

    #[inline]
    fn report(
        &self,
        (old, passing): Self::Remains,
        key: Option<&K>,
        reporter: &Reporter<K, C::Value>,
        bin: &mut Bin,
    ) {
        match key {
            Some(key) => reporter.report(key, old.value(key), passing),
            None => reporter.context.count(Count::Gone(passing.cause), 1),
        }
        old.retire(bin);
    }

    #[inline]
    fn address(cell: &Cell<C>) -> Hint {
        Hint(cell.version.load(Ordering::Relaxed).addr())
    }

    #[inline]
    fn prefetch(Hint(address): Hint) {
        let version = ptr::without_provenance::<Version<C>>(address);
        prefetch(version);
        prefetch(version.wrapping_byte_add(offset_of!(Version<C>, timestamp) - 1));
    }
}
