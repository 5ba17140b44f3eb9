//! A value that a closure reads while its thread is not pinned.

use std::mem::MaybeUninit;
use std::ops::Deref;
use std::ptr;

use super::held::{CountedBox, LimitedValue};
use super::kind::Kind;
use super::observed::Seen;
use super::raw::RawTable;
use super::record::StoredValue;
use super::shape::InlineRoom;
use super::table::RecordTable;
use crate::keyed::loan::Loan;

/// A copy of an inline value, or a counted reference to a boxed one.
pub(crate) struct LentValue<'t, K: Kind>(Holding<'t, K>);

enum Holding<'t, K: Kind> {
    /// Not a `K::Value`, which would make every move of a large value's loan as dear as a copy of it.
    Inline(MaybeUninit<InlineRoom>),
    Boxed(Loan<'t, CountedBox<K::Value>, RawTable>),
    Limited(Loan<'t, CountedBox<LimitedValue<K::Value>>, RawTable>),
}

impl<K: Kind> RecordTable<K> {
    /// Makes a value of this table outlast the pin under which it was seen.
    #[inline]
    pub(crate) fn lend(&self, seen: &Seen<'_, K>) -> LentValue<'_, K> {
        LentValue(match seen.entry.record.stored_value() {
            StoredValue::Inline(value) => {
                let mut room = MaybeUninit::<InlineRoom>::uninit();
                // SAFETY: an inline value is `Copy`, and fits the room in size and alignment.
                unsafe { ptr::copy_nonoverlapping(value, room.as_mut_ptr().cast(), 1) };
                Holding::Inline(room)
            }
            StoredValue::Boxed(boxed) => Holding::Boxed(Loan::new(boxed, self.locals())),
            StoredValue::Limited(boxed) => Holding::Limited(Loan::new(boxed, self.locals())),
        })
    }
}

impl<K: Kind> Deref for LentValue<'_, K> {
    type Target = K::Value;

    #[inline]
    fn deref(&self) -> &K::Value {
        match &self.0 {
            // SAFETY: `lend` copied one there.
            Holding::Inline(room) => unsafe { &*room.as_ptr().cast() },
            Holding::Boxed(boxed) => &boxed.inner,
            Holding::Limited(limited) => &limited.inner.value,
        }
    }
}
