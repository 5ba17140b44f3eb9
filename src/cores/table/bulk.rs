//! Filling a new table from a snapshot.

use super::call::Found;
use super::{Body, Table};
use crate::base::time::{Deadline, Timestamp};
use crate::cores::keyed::{Key, Loadable, Loader, Shareable};

impl<K: Shareable, B: Body> Loadable for Table<K, B> {
    fn evict_any(&self, _round: u64, now: Timestamp) {
        self.end_one_of_a_sample(now, None);
    }
}

impl<K: Shareable + Eq, B: Body> Loader<'_, Table<K, B>> {
    /// Adds an entry with this body and deadline, live or not, unless the key has been added already.
    pub(super) fn add(&mut self, mut key: Key<'_, K, K>, new: (B, Deadline)) -> bool {
        let mut new = Some((new, self.admit(0)));
        self.table.write(&mut key, |call, found, guard| {
            let Found::Nothing(vacancy) = found else {
                return Some(false);
            };
            vacancy.has_room(call.local().retired()).then_some(())?;
            let (new, permit) = new.take().expect("only the last attempt adds the entry");
            let mut local = call.load(&vacancy, new, permit, self.now, guard);
            self.after_key(&mut local);
            Some(true)
        })
    }

    /// Brings the table within its capacity, as [`fit`](Self::fit) does.
    pub(crate) fn finish(self) -> bool {
        self.fit(self.table.when_full)
    }
}
