//! Keys that are remembered until a fixed deadline.
//!
//! The deadline never changes, so reading it needs no protocol, and a timer is just a pointer. An
//! entry ends when its `ENDED` flag is set. With a `u64` key it takes 24 bytes.

use std::borrow::Borrow;
use std::marker::PhantomData;

use super::call::{Admission, Found};
use super::entry::{Entry, EntryRef};
use super::{Key, Kind, Shareable, Table};
use crate::base::error::Rejection;
use crate::base::report::{Cause, Count, Passing, Reporter};
use crate::base::sync::Ordering;
use crate::base::time::{AtomicSpan, Deadline, Span, Timestamp};
use crate::cores::index::KeyHash;
use crate::cores::lanes::{Lane, LaneId};
use crate::cores::support::Bin;

/// An entry's state is `ENDED`, then the lane of its timer in a byte, then the count. The index, the
/// timer and one notice are the only references.
const LANE_SHIFT: u32 = 16;
const ENDED: u32 = 1 << 31;

pub(crate) struct Marks<K> {
    /// An entry has no room for its timestamp, so audit events count back from its deadline by this.
    horizon: AtomicSpan,
    _keys: PhantomData<fn() -> K>,
}

/// What marking a key came to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mark {
    First,
    Repeat,
}

impl<K> Marks<K> {
    pub(crate) fn new(horizon: Span) -> Self {
        Self {
            horizon: AtomicSpan::new(horizon),
            _keys: PhantomData,
        }
    }
}

#[inline]
fn live_deadline<K: Shareable>(entry: &Entry<Marks<K>>) -> Option<Deadline> {
    // Acquire pairs with `end`: whoever finds the key gone reads a later time.
    (entry.state.load(Ordering::Acquire) & ENDED == 0).then_some(entry.body)
}

impl<K: Shareable> Kind for Marks<K> {
    type Key = K;
    type Value = ();
    type Body = Deadline;
    type Filing = ();
    type Remains = Passing;

    const COUNT_BITS: u32 = LANE_SHIFT;

    #[inline]
    fn due(deadline: &Deadline, (): ()) -> Deadline {
        *deadline
    }

    fn lane(entry: &Entry<Self>) -> LaneId {
        LaneId((entry.state.load(Ordering::Relaxed) >> LANE_SHIFT) as u8)
    }

    #[inline]
    fn is_wanted(entry: &Entry<Self>, (): ()) -> bool {
        live_deadline(entry).is_some()
    }

    fn refile(&self, entry: EntryRef<'_, Self>, (): ()) -> Option<()> {
        live_deadline(&entry).map(drop)
    }

    fn standing(&self, entry: EntryRef<'_, Self>) -> Option<(Deadline, Timestamp)> {
        live_deadline(&entry).map(|deadline| (deadline, deadline.timestamp()))
    }

    #[inline]
    fn expire(
        table: &Table<Self>,
        lane: &mut Lane<'_, Table<Self>>,
        entry: EntryRef<'_, Self>,
        now: Timestamp,
    ) -> bool {
        entry.body.has_passed(now) && Self::end(table, lane, entry, Cause::Expired, now)
    }

    #[inline]
    fn end(
        table: &Table<Self>,
        lane: &mut Lane<'_, Table<Self>>,
        entry: EntryRef<'_, Self>,
        cause: Cause,
        now: Timestamp,
    ) -> bool {
        // Release pairs with `live_deadline`.
        if entry.state.fetch_or(ENDED, Ordering::Release) & ENDED != 0 {
            return false;
        }
        let timestamp = entry.body.timestamp() - table.kind.horizon.get().into();
        let passing = Passing::judge(cause, timestamp, entry.body, now);
        table.depart(lane, entry, passing.due(), passing);
        true
    }

    #[inline]
    fn report(
        &self,
        passing: Passing,
        key: Option<&K>,
        reporter: &Reporter<K, ()>,
        _bin: &mut Bin,
    ) {
        match key {
            Some(key) => reporter.report(key, &(), passing),
            None => reporter.context.count(Count::Gone(passing.cause), 1),
        }
    }
}

impl<K: Shareable> Table<Marks<K>> {
    #[inline]
    pub(crate) fn horizon(&self) -> &AtomicSpan {
        &self.kind.horizon
    }

    /// Remembers `key`, unless it is remembered already. `judge` takes the time of the call, and gives
    /// the deadline or refuses.
    #[inline]
    pub(crate) fn mark<Q>(
        &self,
        mut key: Key<'_, K, Q>,
        mut judge: impl FnMut(Timestamp) -> Result<Deadline, Rejection>,
    ) -> Result<Mark, Rejection>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        self.write(&mut key, |call, found, guard| {
            if let Found::Entry(entry) = found
                && live_deadline(&entry).is_none()
            {
                return call.step_over(entry);
            }
            let now = call.now();
            let deadline = match judge(now) {
                Ok(deadline) => deadline,
                Err(reason) => return Some(Err(reason)),
            };
            match found {
                Found::Entry(entry) if !entry.body.has_passed(now) => Some(Ok(Mark::Repeat)),
                Found::Entry(entry) => {
                    if Marks::expire(self, call.lane(), entry, now) {
                        self.close_early(call.lane(), entry);
                    }
                    None
                }
                Found::Nothing(vacancy) => match call.admit(&vacancy) {
                    Admission::Retry => None,
                    Admission::Full => Some(Err(Rejection::Full)),
                    Admission::Granted => {
                        let flags = u32::from(call.lane().id().0) << LANE_SHIFT;
                        call.add(&vacancy, (flags, deadline), (), guard).ok()?;
                        self.context().count(Count::Accepted, 1);
                        Some(Ok(Mark::First))
                    }
                },
            }
        })
    }

    /// Whether `key` is remembered.
    pub(crate) fn contains<Q>(&self, hash: KeyHash, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let guard = crossbeam_epoch::pin();
        let deadline = self
            .find(hash, key, &guard)
            .and_then(|entry| live_deadline(&entry));
        deadline.is_some_and(|deadline| !deadline.has_passed(self.context().now()))
    }

    /// Forgets `key`, and says whether it was remembered.
    pub(crate) fn unmark<Q>(&self, hash: KeyHash, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        self.write(&mut Key::existing(hash, key), |call, found, _| {
            let Found::Entry(entry) = found else {
                return Some(false);
            };
            let now = call.now();
            let ended = Marks::end(self, call.lane(), entry, Cause::Removed, now);
            if ended {
                self.close_early(call.lane(), entry);
            }
            Some(ended && !entry.body.has_passed(now))
        })
    }

    /// Copies of one leaf's unreported keys with their deadlines, and where the next leaf starts.
    #[cfg(feature = "serde")]
    pub(crate) fn unreported(&self, from: KeyHash) -> (Vec<(K, Deadline)>, Option<KeyHash>)
    where
        K: Clone,
    {
        let guard = crossbeam_epoch::pin();
        let (entries, next) = self.scan(from, &guard);
        let copy = |entry: EntryRef<'_, Marks<K>>| {
            live_deadline(&entry).map(|deadline| (entry.key.clone(), deadline))
        };
        (entries.filter_map(copy).collect(), next)
    }
}

#[cfg(feature = "serde")]
impl<K: Shareable + Eq> super::Loader<'_, Marks<K>> {
    /// Adds a key with its deadline, unless it has been added already.
    pub(crate) fn mark(&mut self, key: Key<'_, K, K>, deadline: Deadline) -> bool {
        self.add(key, |lane| {
            ((u32::from(lane.0) << LANE_SHIFT, deadline), ())
        })
    }
}
