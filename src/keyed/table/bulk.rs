//! Filling a new table from a snapshot.

use super::entry::SharedBlock;
use super::owner::{Body, Table};
use crate::base::time::{Deadline, Timestamp};
use crate::keyed::{Call, Key, Loadable, Loader, Shareable};

impl<K: Shareable, B: Body<K>> Loadable for Table<K, B> {
    fn evict_any(&self, _round: u64, now: Timestamp) {
        self.end_one_of_a_sample(now, None);
    }
}

impl<K: Shareable + Eq, B: Body<K>> Loader<'_, Table<K, B>> {
    /// Adds an entry with this block and deadline, live or not, unless the key has been added already.
    pub(crate) fn add(
        &mut self,
        mut key: Key<'_, K, K>,
        block: SharedBlock<B>,
        due: Deadline,
    ) -> bool {
        let (table, mut block) = (self.table, Some(block));
        let mut call = Call::new(table, table.when_full);
        (call.permit, call.now) = (self.admit(0), self.now);
        let is_added = call.retry(key.hash, |call, guard| {
            let Err(vacancy) = table.look_up(key.hash, key.get(), guard) else {
                return Some(false);
            };
            vacancy.has_room(call.local().retired()).then_some(())?;
            let block = block.take().expect("only the last attempt adds the entry");
            let outcome = call.add(&mut key, &vacancy, block, due, |_| ());
            assert!(outcome.is_ok(), "no other write can come first");
            Some(true)
        });
        self.after_key(call.local());
        is_added
    }

    /// Brings the table within its capacity, as [`fit`](Self::fit) does.
    pub(crate) fn finish(self) -> bool {
        self.fit(self.table.when_full)
    }
}
