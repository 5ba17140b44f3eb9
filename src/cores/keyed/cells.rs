//! Keys with one value each, which a write replaces whole.
//!
//! An entry points to its current [`Version`]. One CAS on that pointer replaces the version, or ends
//! the entry by leaving null. The winner owns the old version until it has reported and retired it.
//!
//! A version is immutable, unless reads extend its deadline. Then the deadline is a second word to
//! settle: whoever finds it passed, or replaces the version, **seals** it at [`Deadline::PAST`] by
//! CAS, and an extension that read the clock earlier loses to that.

use std::borrow::Borrow;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::{self, NonNull};

use crossbeam_epoch::Guard;

use super::call::{Admission, Found};
use super::entry::{Appointment, Entry, EntryRef, LatestTimer};
use super::{Key, Kind, Shareable, Table};
use crate::base::report::{Cause, Count, Passing, Reporter, panics};
use crate::base::sync::{AtomicPtr, AtomicU64, Ordering};
use crate::base::time::{Deadline, Timestamp};
use crate::cores::index::KeyHash;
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

struct Version<C> {
    deadline: AtomicU64,
    timestamp: Timestamp,
    contents: C,
}

pub(crate) struct Cell<C> {
    /// A box, or null once the entry has ended.
    version: AtomicPtr<Version<C>>,
    timer: LatestTimer,
    _owns: PhantomData<Box<Version<C>>>,
}

impl<C> Cell<C> {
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

/// An entry's version and its deadline, loaded before the clock is read.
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
        Self::load_around(entry, || ()).map(|(state, ())| state)
    }

    /// Like `load`, and runs `meanwhile` once the version is chosen, while its cache miss lasts.
    #[inline]
    fn load_around<R>(
        entry: EntryRef<'g, Cells<K, C>>,
        meanwhile: impl FnOnce() -> R,
    ) -> Option<(Self, R)> {
        // SAFETY: a version is freed with its entry, or through a bin after it was swapped out.
        // Acquire pairs with `swap`.
        let version = unsafe { entry.body.version.load(Ordering::Acquire).as_ref() }?;
        prefetch(&raw const version.deadline);
        prefetch(&raw const version.contents);
        let result = meanwhile();
        // Acquire pairs with `move_deadline`: whoever sees it sealed reads a later time.
        let deadline = Deadline::from_nanos(version.deadline.load(Ordering::Acquire));
        Some((
            Self {
                entry,
                version,
                deadline,
            },
            result,
        ))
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
    fn prefetch(cell: &Cell<C>, _guard: &Guard) {
        prefetch(cell.version.load(Ordering::Relaxed));
    }
}

impl<K: Shareable, C: Contents<K>> Table<Cells<K, C>> {
    /// Shows `read` the live version for `key`, while pinned. With `touch` that counts as an access.
    #[inline]
    pub(crate) fn read<Q, R>(
        &self,
        hash: KeyHash,
        key: &Q,
        touch: bool,
        read: impl FnOnce(Seen<'_, K, C>) -> R,
    ) -> Option<R>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let guard = crossbeam_epoch::pin();
        let entry = self.find(hash, key, &guard)?;
        let mut lane = None;
        if let Some(seen) = self.live(entry, touch, &mut lane) {
            return Some(read(seen));
        }
        drop(guard);
        lane?.settle(self);
        None
    }

    /// The entry's live version. If that has expired this ends the entry, in `lane`, so that a write
    /// which read the clock earlier cannot build on it.
    #[inline]
    fn live<'t, 'g>(
        &'t self,
        entry: EntryRef<'g, Cells<K, C>>,
        touch: bool,
        lane: &mut Option<CellLane<'t, K, C>>,
    ) -> Option<Seen<'g, K, C>> {
        loop {
            let (state, now) = State::load_around(entry, || self.context().now())?;
            if state.deadline.has_passed(now) {
                let lane = lane.get_or_insert_with(|| self.lanes.claim());
                if state.end((self, lane), Cause::Expired, now) {
                    self.close_early(lane, entry);
                }
            } else if !touch || state.touch(now) {
                return Some(state.seen());
            }
        }
    }

    /// Shows `each` the live versions of one leaf, while pinned, and returns where the next starts.
    pub(crate) fn visit(&self, from: KeyHash, each: impl FnMut(Seen<'_, K, C>)) -> Option<KeyHash> {
        let guard = crossbeam_epoch::pin();
        let (entries, next) = self.scan(from, &guard);
        let mut lane = None;
        entries
            .filter_map(|entry| self.live(entry, false, &mut lane))
            .for_each(each);
        drop(guard);
        lane.iter_mut().for_each(|lane| lane.settle(self));
        next
    }

    /// Like [`visit`](Self::visit), with the expired versions too, and it changes nothing.
    #[cfg(feature = "serde")]
    pub(crate) fn visit_unreported(
        &self,
        from: KeyHash,
        each: impl FnMut(Seen<'_, K, C>),
    ) -> Option<KeyHash> {
        let guard = crossbeam_epoch::pin();
        let (entries, next) = self.scan(from, &guard);
        entries
            .filter_map(|entry| {
                loop {
                    let state = State::load(entry)?;
                    // A version that was replaced just now is sealed, but its key has not expired.
                    if state.deadline != Deadline::PAST
                        || ptr::eq(state.version, entry.body.version.load(Ordering::Relaxed))
                    {
                        return Some(state);
                    }
                }
            })
            .map(|state| state.seen())
            .for_each(each);
        next
    }

    /// Changes `key` atomically.
    ///
    /// `decide` gets the live version, the time of the call, and the contents that it offered last
    /// time if that attempt failed. It runs pinned, and again until an attempt succeeds. A table of
    /// cells evicts when it is full, so there is no refusal.
    #[inline]
    pub(crate) fn change<Q, R>(
        &self,
        key: &mut Key<'_, K, Q>,
        mut decide: impl FnMut(Option<Seen<'_, K, C>>, Timestamp, Option<C>) -> (Change<C>, R),
    ) -> R
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let mut unused = None;
        self.write(key, |call, found, guard| {
            let state = match found {
                Found::Entry(entry) => match State::load(entry) {
                    None => return call.step_over(entry),
                    Some(state) => Ok(state),
                },
                Found::Nothing(vacancy) => Err(vacancy),
            };
            let now = call.now();
            let live = state
                .as_ref()
                .ok()
                .filter(|state| !state.deadline.has_passed(now));
            let is_live = live.is_some();
            let (change, result) = decide(live.map(State::seen), now, unused.take());
            let amends = is_live && matches!(change, Change::Amend(_));
            let written = match (state, change) {
                (Ok(state), Change::Write(draft) | Change::Amend(draft)) => state.replace(
                    (self, call.lane()),
                    draft,
                    (!amends).then_some(Cause::Replaced),
                    now,
                ),
                (Err(vacancy), Change::Write(draft) | Change::Amend(draft)) => match call
                    .admit(&vacancy)
                {
                    Admission::Granted => {
                        let (timer, filing) = LatestTimer::new(call.lane().id(), draft.deadline);
                        let version = AtomicPtr::new(Box::into_raw(draft.into()));
                        let cell = Cell {
                            version,
                            timer,
                            _owns: PhantomData,
                        };
                        let added = call.add(&vacancy, (0, cell), filing, guard);
                        added.map_err(|mut cell| cell.take().expect("it was never shared").contents)
                    }
                    Admission::Retry | Admission::Full => {
                        if draft.deadline.has_passed(now) {
                            call.forgo_room();
                        }
                        Err(draft.contents)
                    }
                },
                (Err(_), _) => return Some(result),
                (Ok(_), Change::Keep) if is_live => return Some(result),
                (Ok(state), Change::Touch) if is_live => return state.touch(now).then_some(result),
                (Ok(state), change) => {
                    let cause = if let Change::Remove(cause) = change {
                        cause
                    } else {
                        Cause::Expired
                    };
                    let ended = state.end((self, call.lane()), cause, now);
                    return ended
                        .then(|| self.close_early(call.lane(), state.entry))
                        .map(|()| result);
                }
            };
            unused = written.err();
            if unused.is_none() && !amends {
                self.context().count(Count::Accepted, 1);
            }
            unused.is_none().then_some(result)
        })
    }
}

#[cfg(feature = "serde")]
impl<K: Shareable + Eq, C: Contents<K>> super::Loader<'_, Cells<K, C>> {
    /// Adds a key with its version, unless it has been added already.
    pub(crate) fn cell(&mut self, key: Key<'_, K, K>, draft: Draft<C>) -> bool {
        self.add(key, |lane| {
            let (timer, filing) = LatestTimer::new(lane, draft.deadline);
            let version = AtomicPtr::new(Box::into_raw(draft.into()));
            (
                (
                    0,
                    Cell {
                        version,
                        timer,
                        _owns: PhantomData,
                    },
                ),
                filing,
            )
        })
    }
}
