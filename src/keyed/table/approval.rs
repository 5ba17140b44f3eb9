//! A write that goes ahead only if a user's condition holds for its key, and the key has not changed since.

use std::ptr;

use super::entry::{Entry, EntryRef};
use super::owner::{Body, Table};
use crate::base::error::{Rejected, Rejection};
use crate::keyed::Shareable;
use crate::keyed::loan::Loan;

/// A key with something live, as one attempt found it: its entry, and how many writes that has had.
pub(crate) type Seen<'g, K, B> = (EntryRef<'g, K, B>, u64);

/// The same, for a later pin. The entry is held, so that no later one for the key can have its address. `None`
/// stands for a key that was empty.
type Version<'t, K, B> = Option<(Loan<'t, Entry<K, B>, Table<K, B>>, u64)>;

/// What the condition has agreed to. `W` is the view of a key that it is shown.
pub(crate) struct Approval<'t, K: Shareable, B: Body<K>, W> {
    table: &'t Table<K, B>,
    approved: Option<Version<'t, K, B>>,
    /// What the condition is to be asked about next.
    changed: Option<(W, Version<'t, K, B>)>,
}

impl<K: Shareable, B: Body<K>, W> Approval<'_, K, B, W> {
    /// Declines the write unless the condition has held for the key as it is `seen`. It then takes a `view`.
    #[inline]
    pub(crate) fn check(
        &mut self,
        seen: Option<Seen<'_, K, B>>,
        view: impl FnOnce() -> W,
    ) -> Result<(), Rejection> {
        let is_approved = match (&self.approved, seen) {
            (Some(Some(held)), Some((entry, writes))) => {
                ptr::eq(&*held.0, entry.get()) && held.1 == writes
            }
            (approved, seen) => matches!((approved, seen), (Some(None), None)),
        };
        if !is_approved {
            let locals = &self.table.locals;
            let version = seen.map(|(entry, writes)| (Loan::new(entry.counted(), locals), writes));
            self.changed = Some((view(), version));
        }
        is_approved.then_some(()).ok_or(Rejection::Declined)
    }
}

impl<K: Shareable, B: Body<K>> Table<K, B> {
    /// Runs `write` until it succeeds, or is refused for good. Each time that it declines for want of approval,
    /// `condition` is asked, unpinned.
    #[inline]
    pub(crate) fn write_if<V, W, R>(
        &self,
        mut value: V,
        mut condition: impl FnMut(&W) -> bool,
        mut write: impl FnMut(V, &mut Approval<'_, K, B, W>) -> Result<R, Rejected<V>>,
    ) -> Result<R, Rejected<V>> {
        let mut approval = Approval {
            table: self,
            approved: None,
            changed: None,
        };
        loop {
            let outcome = write(value, &mut approval);
            let changed = approval.changed.take();
            approval.approved =
                changed.and_then(|(view, version)| condition(&view).then_some(version));
            match outcome {
                Err(declined) if approval.approved.is_some() => value = declined.into_inner(),
                outcome => return outcome,
            }
        }
    }
}
