//! A record as one call found it, and how it leaves.
//!
//! If reads extend a value's deadline, that is a second word to settle.
//!
//! * Whoever finds it passed, or has replaced the value, **seals** it at [`Deadline::PAST`] by CAS. An
//!   extension that read the clock earlier then loses.
//! * A write may stall between reading the clock and replacing such a value, while reads go on. So the new
//!   value's deadline starts as [`UNSETTLED`]. Whoever first sees it so counts it from the present time,
//!   which is no earlier than those reads, and still within the write's call.

use super::held::{HeldKey, LimitedValue, RemovedValue};
use super::leaf::{Lost, Occupied};
use super::rebuild::ExpiredRecords;
use super::version::Version;
use super::{Editor, Kind, Limits, RecordTable};
use crate::base::report::{Cause, Removal, panics};
use crate::base::sync::Ordering;
use crate::base::time::{Deadline, Timestamp};
use crate::per_cpu::Amount;
use crate::reclaim::RetireList;

/// In place of a sliding deadline that has yet to be counted. One that really is never stays so when it
/// is counted again.
pub(super) const UNSETTLED: Deadline = Deadline::NEVER;

/// A key's value, as one call found it.
pub(crate) struct Seen<'g, K: Kind> {
    pub(super) entry: Occupied<'g, K>,
    pub(crate) deadline: Deadline,
}

impl<'g, K: Kind> Seen<'g, K> {
    #[inline]
    pub(crate) fn key(&self) -> &'g K::Key {
        self.entry.record.key()
    }

    #[inline]
    pub(crate) fn value(&self) -> &'g K::Value {
        self.entry.record.value()
    }

    #[inline]
    pub(crate) fn timestamp(&self) -> Timestamp {
        self.entry.record.timestamp().expect("the kind has values")
    }

    #[inline]
    pub(crate) fn version(&self) -> Version {
        self.entry.version()
    }

    #[inline]
    pub(crate) fn limits(&self) -> Limits {
        (self.entry.record.limited()).map_or(Limits::only(self.deadline), |limited| limited.limits)
    }
}

pub(super) struct State<'g, K: Kind> {
    pub(super) entry: Occupied<'g, K>,
    pub(super) deadline: Deadline,
}

impl<V> LimitedValue<V> {
    /// Counts a read at `now`, unless the deadline is no longer `seen`.
    #[inline(always)]
    pub(super) fn extend(&self, seen: Deadline, now: Timestamp) -> bool {
        let later = self.limits.extended(now);
        later <= seen || self.move_deadline(seen, later)
    }

    #[inline(always)]
    pub(super) fn deadline(&self) -> Deadline {
        // Acquire pairs with `move_deadline`: a clock read after seeing it sealed is later.
        Deadline::from_nanos(self.deadline.load(Ordering::Acquire))
    }

    #[inline]
    pub(super) fn move_deadline(&self, from: Deadline, to: Deadline) -> bool {
        let (from, to) = (from.as_nanos(), to.as_nanos());
        // Release pairs with `deadline`.
        (self.deadline)
            .compare_exchange(from, to, Ordering::Release, Ordering::Relaxed)
            .is_ok()
    }
}

impl<'g, K: Kind> State<'g, K> {
    #[inline(always)]
    pub(super) fn seen(&self) -> Seen<'g, K> {
        Seen {
            entry: self.entry,
            deadline: self.deadline,
        }
    }

    /// The permits that it holds.
    #[inline]
    pub(super) fn room(&self) -> Amount {
        Amount::new(1, self.entry.record.weight())
    }

    /// Counts a read at `now`, unless the deadline has changed.
    #[inline(always)]
    pub(super) fn touch(&self, now: Timestamp) -> bool {
        (self.entry.record.sliding()).is_none_or(|sliding| sliding.extend(self.deadline, now))
    }
}

/// A departure that waits in an outbox.
pub(crate) struct Parcel<K: Kind> {
    pub(super) key: HeldKey<K::Key>,
    pub(super) value: RemovedValue<K::Value>,
    pub(super) removal: Removal,
}

impl<K: Kind> RecordTable<K> {
    #[inline(always)]
    pub(super) fn state<'g>(&self, entry: Occupied<'g, K>) -> State<'g, K> {
        let record = entry.record;
        let mut deadline = record.due();
        if let Some(sliding) = record.sliding() {
            deadline = sliding.deadline();
            if deadline == UNSETTLED {
                deadline = self.settle_deadline(sliding, record.due());
            }
        }
        State { entry, deadline }
    }

    /// Counts an [`UNSETTLED`] deadline from now, unless another call has, and returns the deadline.
    /// `due` is the one that its write worked out.
    #[cold]
    pub(super) fn settle_deadline(
        &self,
        sliding: &LimitedValue<K::Value>,
        due: Deadline,
    ) -> Deadline {
        let now = panics::contain(|| self.context().clock.stamp_now());
        let extended = now.map_or(due, |now| due.max(sliding.limits.extended(now)));
        sliding.move_deadline(UNSETTLED, extended);
        sliding.deadline()
    }

    #[inline(always)]
    pub(super) fn retire(&self, value: RemovedValue<K::Value>, retired: &mut RetireList) {
        value.retire(retired, || self.locals.garbage_allowance());
    }
}

impl<K: Kind> Editor<'_, '_, K> {
    /// Takes the value out by `exchange`. It leaves for `cause`, or with `None` does not count as leaving.
    /// Returns whether a read may have used a sliding value since its `state` was loaded.
    ///
    /// # Safety
    ///
    /// `exchange` changes the state's slot if that is as seen, to anything but a copy of its record.
    #[inline(always)]
    pub(super) unsafe fn swap(
        &mut self,
        state: &State<'_, K>,
        cause: Option<Cause>,
        exchange: impl FnOnce() -> Result<(), Lost>,
    ) -> Result<bool, Lost> {
        let (table, now) = (self.table, self.now);
        let (record, deadline) = (state.entry.record, state.deadline);
        let timestamp = record
            .timestamp()
            .unwrap_or_else(|| table.kind.timestamp(deadline));
        let mut removal =
            Removal::judge(cause.unwrap_or(Cause::Replaced), timestamp, deadline, now);
        if let Some(sliding) = record.sliding().filter(|_| removal.cause == Cause::Expired) {
            if deadline == Deadline::PAST && record.due() != Deadline::PAST {
                // Another call sealed it, perhaps after this one read the clock.
                removal.removed_at = panics::contain(|| table.context().now()).unwrap_or(now);
                removal.deadline = Deadline::at(removal.removed_at);
            } else if !sliding.move_deadline(deadline, Deadline::PAST) {
                return Err(Lost::Changed);
            }
        }
        table.kind.before_swap(record.value(), cause.is_some());
        let outcome = exchange();
        table
            .kind
            .after_swap(record.value(), cause.is_some(), outcome.is_ok());
        outcome?;
        state.entry.slot.leaf.count_ended();
        let may_have_been_read = record.sliding().is_some_and(|sliding| {
            // Release pairs with `LimitedValue::deadline`. Acquire pairs with a read's `move_deadline`:
            // a clock read after this is no earlier than that read's.
            let last = sliding
                .deadline
                .swap(Deadline::PAST.as_nanos(), Ordering::AcqRel);
            // A read leaves no trace on a deadline that has reached its ceiling.
            last != deadline.as_nanos() || deadline == sliding.limits.ceiling
        });
        // SAFETY: by the contract, and the exchange won.
        let value = unsafe { record.take_value() };
        match cause {
            Some(_) => self.depart(|| record.hold_key(), value, removal),
            None => table.retire(value, self.local.retired()),
        }
        Ok(may_have_been_read)
    }

    /// Hands on a value that has left, or just counts it if nobody is watching.
    #[inline(always)]
    pub(super) fn depart(
        &mut self,
        key: impl FnOnce() -> HeldKey<K::Key>,
        value: RemovedValue<K::Value>,
        removal: Removal,
    ) {
        if self.table.reporter.is_watched(removal.cause) {
            self.local.post(
                removal.due().1,
                Parcel {
                    key: key(),
                    value,
                    removal,
                },
            );
        } else {
            self.local.count_gone(removal.cause, 1);
            self.table.retire(value, self.local.retired());
        }
    }

    /// Removes a key for `cause`, or as expired if it is, and leaves its permits to the caller.
    #[inline(never)]
    pub(super) fn unlink(&mut self, state: &State<'_, K>, cause: Cause) -> Result<Amount, Lost> {
        let room = state.room();
        // SAFETY: the exchange leaves a tombstone.
        unsafe {
            self.swap(state, Some(cause), || state.entry.slot.clear())?;
            state.entry.record.retire_key(self.local.retired());
        }
        self.local.add_len(-1);
        Ok(room)
    }

    /// Like [`unlink`](Self::unlink), and then shrinks the leaf or finishes its rebuild, if it needs that.
    #[inline(never)]
    pub(super) fn take_out(&mut self, state: &State<'_, K>, cause: Cause) -> Option<Amount> {
        let (leaf, hash) = (state.entry.slot.leaf, state.entry.record.hash());
        let outcome = self.unlink(state, cause);
        match outcome {
            Ok(_) => self.shrink_if_sparse(leaf, hash),
            Err(Lost::Closed) => _ = self.rebuild(leaf, hash, ExpiredRecords::Kept),
            Err(Lost::Changed) => {}
        }
        outcome.ok()
    }

    /// Removes a key and gives its permits back, if its record is still as seen.
    #[inline]
    pub(super) fn end(&mut self, state: &State<'_, K>, cause: Cause) -> bool {
        let freed = self.take_out(state, cause);
        freed.map(|freed| self.local.release(freed)).is_some()
    }
}
