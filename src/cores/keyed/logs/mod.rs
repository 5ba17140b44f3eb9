//! Keys with a window of entries each.
//!
//! An entry points to a [`block`] of values in timestamp order. A value that arrives in order is
//! appended in place. Anything else, a full block, a late timestamp or an explicit trim, copies the
//! live values into a new block with room to grow, freezes the old one, and swaps the pointer. Ending
//! the entry freezes the block and swaps in null. The copy comes first, so that a `Clone` that panics
//! leaves the block as it was.
//!
//! What is live follows from the bounds and the time alone. The block's head only records what has
//! been reported, and never reaches the end: a key whose window empties is ended instead.

mod block;
mod calls;
mod run;
#[cfg(feature = "serde")]
mod saving;
mod state;

use std::marker::PhantomData;
use std::ptr::NonNull;

use self::block::{Block, Header, SharedBlock};
pub(crate) use self::calls::Decision;
pub(crate) use self::run::{Records, Run};
#[cfg(feature = "serde")]
pub(crate) use self::saving::SavedLog;
use self::state::State;
use super::entry::{Appointment, Entry, EntryRef, LatestTimer};
use super::{Kind, Shareable, Table};
use crate::base::report::{Cause, Count, Passing, Reporter};
use crate::base::sync::{AtomicPtr, Ordering};
use crate::base::time::{Deadline, Span, Timestamp};
use crate::cores::index::Hint;
use crate::cores::lanes::{Lane, LaneId};
use crate::cores::support::Bin;

/// The bounds on each key's window. One that is not set is as large as it can be.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub(crate) max_age: Span,
    pub(crate) max_len: usize,
    pub(crate) max_idle: Span,
    pub(crate) pace: Pace,
}

impl Bounds {
    /// When a value expires, if its key was last written at `last_write`.
    #[inline]
    fn deadline(&self, timestamp: Timestamp, last_write: Timestamp) -> Deadline {
        let by_age = self.max_age.after(timestamp);
        by_age.min(self.max_idle.after(last_write))
    }
}

/// How closely the values of a key that nobody writes are followed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pace {
    /// Each is reported when it expires.
    EachValue,
    /// They are running totals that nobody listens for. The key has one timer, for when they have all
    /// expired, and keeps the last to have left, as [`Records::previous`].
    Totals,
}

pub(crate) struct Logs<K, V> {
    bounds: Bounds,
    _types: PhantomData<fn() -> (K, V)>,
}

impl<K, V> Logs<K, V> {
    pub(crate) fn new(bounds: Bounds) -> Self {
        Self {
            bounds,
            _types: PhantomData,
        }
    }
}

pub(crate) struct Log<V> {
    /// A counted reference, dropped through a bin, or null once the entry has ended.
    block: AtomicPtr<Header>,
    timer: LatestTimer,
    _owns: PhantomData<SharedBlock<V>>,
}

impl<V: Shareable + Clone> Log<V> {
    /// The log of a new entry, which takes over a reference to `block`, and its first timer's filing.
    fn new(block: *mut Header, lane: LaneId, due: Deadline) -> (Self, Appointment) {
        let (timer, filing) = LatestTimer::new(lane, due);
        let log = Self {
            block: AtomicPtr::new(block),
            timer,
            _owns: PhantomData,
        };
        (log, filing)
    }

    /// The entry's block, unless the entry has ended.
    #[inline]
    fn block<K: Shareable>(entry: EntryRef<'_, Logs<K, V>>) -> Option<Block<'_, V>> {
        // Acquire pairs with `swap`.
        let header = NonNull::new(entry.body.block.load(Ordering::Acquire))?;
        // SAFETY: the entry's reference is dropped with it, or through a bin after the swap.
        Some(unsafe { Block::from_raw(header) })
    }
}

impl<V> Drop for Log<V> {
    fn drop(&mut self) {
        // SAFETY: the pointer is a reference of the entry's.
        drop(
            NonNull::new(self.block.load(Ordering::Relaxed))
                .map(|block| unsafe { SharedBlock::<V>::from_raw(block) }),
        );
    }
}

/// Values that left one key together.
pub(crate) struct Departed<V> {
    values: Run<V>,
    verdict: Verdict,
}

/// Why values left, unless they had expired.
#[derive(Clone, Copy)]
struct Verdict {
    cause: Cause,
    last_write: Timestamp,
    now: Timestamp,
}

impl Verdict {
    #[inline]
    fn on(self, timestamp: Timestamp, bounds: &Bounds) -> Passing {
        let deadline = bounds.deadline(timestamp, self.last_write);
        Passing::judge(self.cause, timestamp, deadline, self.now)
    }
}

type LogLane<'t, K, V> = Lane<'t, Table<Logs<K, V>>>;

impl<K: Shareable, V: Shareable + Clone> Table<Logs<K, V>> {
    /// Hands on values that have left, or just counts them if nobody is watching.
    #[inline]
    fn dismiss(
        &self,
        lane: &mut LogLane<'_, K, V>,
        entry: EntryRef<'_, Logs<K, V>>,
        values: Records<'_, V>,
        verdict: Verdict,
    ) {
        let Some((oldest, _)) = values.get(0) else {
            return;
        };
        if self.is_watched(verdict.cause) {
            let due = verdict.on(oldest, &self.kind.bounds).due();
            self.depart(
                lane,
                entry,
                due,
                Departed {
                    values: values.to_run(),
                    verdict,
                },
            );
        } else {
            self.kind.count(&values, verdict, self.reporter());
        }
    }
}

impl<K, V> Logs<K, V> {
    #[inline]
    fn count(&self, values: &Records<'_, V>, verdict: Verdict, reporter: &Reporter<K, V>) {
        let expired = values.count_while(|timestamp, _| {
            verdict.on(timestamp, &self.bounds).cause == Cause::Expired
        });
        for (cause, n) in [
            (Cause::Expired, expired),
            (verdict.cause, values.len() - expired),
        ] {
            if n > 0 {
                reporter.context.count(Count::Gone(cause), n as u64);
            }
        }
    }
}

impl<K: Shareable, V: Shareable + Clone> Kind for Logs<K, V> {
    type Key = K;
    type Value = V;
    type Body = Log<V>;
    type Filing = Appointment;
    type Remains = Departed<V>;

    const POINTS_ON: bool = true;

    #[inline]
    fn due(_: &Log<V>, filing: Appointment) -> Deadline {
        filing.due
    }

    fn lane(entry: &Entry<Self>) -> LaneId {
        entry.body.timer.lane()
    }

    #[inline]
    fn is_wanted(entry: &Entry<Self>, filing: Appointment) -> bool {
        entry.body.timer.is_latest(filing) && !entry.body.block.load(Ordering::Relaxed).is_null()
    }

    fn refile(&self, entry: EntryRef<'_, Self>, filing: Appointment) -> Option<Appointment> {
        Some(filing.moved_to(State::load(entry, &self.bounds)?.next_due()))
    }

    fn standing(&self, entry: EntryRef<'_, Self>) -> Option<(Deadline, Timestamp)> {
        State::load(entry, &self.bounds).map(|state| (state.deadline(), state.last_write))
    }

    fn expire(
        table: &Table<Self>,
        lane: &mut LogLane<'_, K, V>,
        entry: EntryRef<'_, Self>,
        now: Timestamp,
    ) -> bool {
        let Some(state) = State::load(entry, &table.kind.bounds) else {
            return false;
        };
        if state.deadline().has_passed(now) {
            return state.end((table, lane), Cause::Expired, now);
        }
        state.tidy((table, lane), now);
        false
    }

    fn end(
        table: &Table<Self>,
        lane: &mut LogLane<'_, K, V>,
        entry: EntryRef<'_, Self>,
        cause: Cause,
        now: Timestamp,
    ) -> bool {
        while let Some(state) = State::load(entry, &table.kind.bounds) {
            if state.end((table, lane), cause, now) {
                return true;
            }
        }
        false
    }

    fn report(
        &self,
        Departed { values, verdict }: Departed<V>,
        key: Option<&K>,
        reporter: &Reporter<K, V>,
        bin: &mut Bin,
    ) {
        let records = values.records();
        match key {
            Some(key) => {
                for (timestamp, value) in records.iter() {
                    reporter.report(key, value, verdict.on(timestamp, &self.bounds));
                }
            }
            None => self.count(&records, verdict, reporter),
        }
        values.release(bin);
    }

    #[inline]
    fn address(log: &Log<V>) -> Hint {
        Hint(log.block.load(Ordering::Relaxed).addr())
    }

    #[inline]
    fn hint(entry: EntryRef<'_, Self>) -> Hint {
        Log::block(entry).map_or(Hint::default(), Block::hint)
    }

    #[inline]
    fn prefetch(hint: Hint) {
        block::prefetch_ends(hint);
    }
}
