//! Saving cells to a snapshot, and loading them from one.

use std::ptr;

use super::{Cell, Cells, Contents, Draft, Seen, State};
use crate::base::sync::Ordering;
use crate::base::time::Deadline;
use crate::cores::index::KeyHash;
use crate::cores::keyed::{Key, Loader, Shareable, Table};

impl<K: Shareable, C: Contents<K>> Table<Cells<K, C>> {
    /// Like [`visit`](Self::visit), with the expired versions too, and it changes nothing.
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
}

impl<K: Shareable + Eq, C: Contents<K>> Loader<'_, Cells<K, C>> {
    /// Adds a key with its version, unless it has been added already.
    pub(crate) fn cell(&mut self, key: Key<'_, K, K>, draft: Draft<C>) -> bool {
        self.add(key, |lane| {
            let (cell, filing) = Cell::new(draft, lane);
            ((0, cell), filing)
        })
    }
}
