//! How a record's key and value leave: to a notice if anyone watches, and then to the retire list.

use std::any::Any;
use std::iter;

use super::held::{HeldKey, RemovedValue, SharedBox};
use super::kind::Kind;
use super::leaf::{Frozen, Lost};
use super::observed::Observed;
use super::raw::{AnyContents, AnyParcel, Editor, Local, RawTable};
use super::record::Record;
use super::shape::Shape;
use crate::base::report::{Cause, Context, Removal, Watchers, panics};
use crate::base::time::Deadline;
use crate::reclaim::{DropQueue, RetireList};

/// What a table needs, besides its [`RawTable`], to let go of its keys and values.
pub(super) struct Contents<K: Kind> {
    pub(super) shape: Shape<K>,
    /// The keys that a view was the last to hold.
    pub(super) drop_queue: DropQueue<SharedBox<K::Key>>,
    pub(super) kind: K,
    pub(super) watchers: Watchers<K::Key, K::Lent>,
}

/// An entry that has left, and has yet to be reported.
struct Parcel<K: Kind> {
    key: HeldKey<K::Key>,
    value: RemovedValue<K::Value>,
    removal: Removal,
}

/// An option, so that the parcel can be taken and its box used again.
impl<K: Kind> AnyParcel for Option<Parcel<K>> {
    fn retire(&mut self, retired: &mut RetireList) {
        if let Some(Parcel { key, value, .. }) = self.take() {
            value.retire(retired, &|| u64::MAX);
            key.retire(retired);
        }
    }
}

impl<K: Kind> Contents<K> {
    /// Takes the value of `record` out by `exchange`. It leaves for `cause`, or with `None` does not count as
    /// leaving. Returns whether a read may have used a sliding value since its `deadline` was loaded.
    ///
    /// # Safety
    ///
    /// `exchange` changes the record's bucket if that is as seen, to anything but a copy of the record.
    #[inline(always)]
    pub(super) unsafe fn swap(
        &self,
        editor: &mut Editor<'_, '_>,
        record: Record<'_, Shape<K>>,
        deadline: Deadline,
        cause: Option<Cause>,
        exchange: impl FnOnce() -> Result<(), Lost>,
    ) -> Result<bool, Lost> {
        let (table, now) = (editor.table, editor.now);
        let timestamp = record
            .timestamp()
            .unwrap_or_else(|| self.kind.timestamp(deadline));
        let mut removal =
            Removal::judge(cause.unwrap_or(Cause::Replaced), timestamp, deadline, now);
        if let Some(sliding) = record.sliding().filter(|_| removal.cause == Cause::Expired) {
            if deadline == Deadline::PAST && record.due() != Deadline::PAST {
                // Another call sealed it, perhaps after this one read the clock.
                removal.removed_at = panics::contain(|| table.context.now()).unwrap_or(now);
                removal.deadline = Deadline::at(removal.removed_at);
            } else if !sliding.move_deadline(deadline, Deadline::PAST) {
                return Err(Lost::Changed);
            }
        }
        self.kind.before_swap(record.value(), cause.is_some());
        let outcome = exchange();
        self.kind
            .after_swap(record.value(), cause.is_some(), outcome.is_ok());
        outcome?;
        let may_have_been_read = record
            .sliding()
            .is_some_and(|sliding| sliding.seal(deadline));
        // SAFETY: by the contract, and the exchange won.
        let mut value = unsafe { record.take_value() };
        if let RemovedValue::Inline(value) = &mut value {
            self.kind.withdraw(value, timestamp, deadline, editor.guard);
        }
        if cause.is_some() && self.watchers.is_watched(removal.cause) {
            Self::post(editor.local, record.hold_key(), value, removal);
        } else {
            editor
                .local
                .count_gone(removal.cause, cause.is_some().into());
            value.retire(editor.local.retired(), &|| table.locals.garbage_allowance());
        }
        Ok(may_have_been_read)
    }

    /// Leaves an entry in the slot's outbox, where it is counted and reported.
    #[inline(never)]
    pub(super) fn post(
        local: &mut Local<'_>,
        key: HeldKey<K::Key>,
        value: RemovedValue<K::Value>,
        removal: Removal,
    ) {
        let parcel = Some(Parcel::<K> {
            key,
            value,
            removal,
        });
        let parcel = local.retired().spares.boxed(parcel);
        local.post(removal.due().1, parcel);
    }
}

impl<K: Kind> AnyContents for Contents<K> {
    fn is_expiry_watched(&self) -> bool {
        self.watchers.is_watched(Cause::Expired)
    }

    fn remove(
        &self,
        editor: &mut Editor<'_, '_>,
        seen: &Observed<'_>,
        cause: Cause,
    ) -> Result<(), Lost> {
        // SAFETY: only the raw table that has these contents calls this. The exchange leaves a tombstone.
        unsafe {
            let (record, clear) = (Record::new(seen.entry.record.start(), self.shape), || {
                seen.entry.bucket.clear()
            });
            self.swap(editor, record, seen.deadline, Some(cause), clear)?;
            record.retire_key(editor.local.retired());
        }
        Ok(())
    }

    unsafe fn retire(&self, records: &[Frozen], retired: &mut RetireList) {
        for frozen in records {
            // SAFETY: by the contract.
            unsafe {
                let record = frozen.record(self.shape);
                // Only a table without weights drops records unreported.
                record.take_value().retire(retired, &|| u64::MAX);
                record.retire_key(retired);
            }
        }
    }

    fn deliver(&self, table: &RawTable, parcel: Box<dyn AnyParcel>, local: &mut Local<'_>) {
        let mut boxed = (parcel as Box<dyn Any>)
            .downcast::<Option<Parcel<K>>>()
            .expect("a table has only its own parcels");
        let Parcel {
            key,
            value,
            removal,
        } = boxed.take().expect("a parcel is delivered once");
        local.retired().spares.put_box(boxed);
        local.count_gone(removal.cause, 1);
        let lent = K::lent(key.get(), value.get());
        self.watchers
            .report(&table.context, key.get(), lent, removal);
        value.retire(local.retired(), &|| table.locals.garbage_allowance());
        key.retire(local.retired());
    }

    fn drop_queued(&self, context: &Context, limit: usize) -> bool {
        if !K::IS_ORDERED {
            return false;
        }
        let keys = iter::from_fn(|| self.drop_queue.pop()).take(limit);
        let dropped = keys.fold(0, |dropped, key| {
            context.contain(|| drop(key));
            dropped + 1
        });
        dropped == limit && self.drop_queue.len() > 0
    }
}
