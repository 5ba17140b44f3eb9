//! Putting a snapshot's keys in a table.

use super::call::Admission;
use super::entry::{Entry, EntryRef, SharedBlock};
use super::latest_timer::LatestTimer;
use super::owner::{Body, Table};
use crate::base::report::Cause;
use crate::base::time::{Deadline, Timestamp};
use crate::keyed::{Call, Key, LoadMode, Loadable, Loader, Shareable};
use crate::reclaim;

impl<K: Shareable, B: Body<K>> Loadable for Table<K, B> {
    fn evict_any(&self, _round: u64, now: Timestamp) {
        self.end_one_of_a_sample(now, None);
    }
}

impl<K: Shareable + Eq, B: Body<K>> Loader<'_, Table<K, B>> {
    /// Adds an entry with this block and deadline, live or not, and counts its `entries` as accepted. A restore
    /// returns `false` if the key has been added already.
    ///
    /// If the key has an entry in a merge, `merge` adds the block's contents to that and counts them. It runs
    /// unpinned, and returns `false` if the entry has gone.
    pub(crate) fn add(
        &mut self,
        mut key: Key<'_, K, K>,
        block: SharedBlock<B>,
        due: Deadline,
        entries: usize,
        mut merge: impl FnMut(&Key<'_, K, K>, &SharedBlock<B>) -> bool,
    ) -> bool {
        let (table, mut unused) = (self.table, Some(block));
        loop {
            let mut call = self.begin_key(0);
            call.retry(key.hash, |call, guard| {
                let vacancy = match table.look_up(key.hash, key.get(), guard) {
                    Ok((entry, _)) if entry.block().is_some() => return Some(()),
                    Ok((ended, _)) => return call.unlink_and_retry(ended),
                    Err(vacancy) => vacancy,
                };
                call.read_clock();
                matches!(call.admit(Some(&vacancy)), Admission::Granted).then_some(())?;
                let block = unused.take().expect("a failed attempt hands it back");
                unused = call.add(&mut key, &vacancy, block, due, |_| ()).err();
                unused
                    .is_none()
                    .then(|| call.local().count_accepted(entries))
            });
            self.end_key(call);
            match &unused {
                Some(_) if self.mode == LoadMode::Restore => return false,
                Some(block) if !merge(&key, block) => {}
                _ => return true,
            }
        }
    }

    /// Accepts the `entries` of a block that no call may see, and has them leave for `cause`.
    pub(crate) fn discard(
        &self,
        mut key: Key<'_, K, K>,
        block: SharedBlock<B>,
        entries: usize,
        cause: Cause,
    ) {
        let mut call = Call::new(self.table, self.table.when_full);
        call.read_clock();
        // The notices need an entry for their key. It goes in neither the index nor a wheel.
        let (timer, _) = LatestTimer::new(call.local().id(), Deadline::NEVER);
        let [entry, _] = Entry::allocate(key.hash, timer, key.take(), block);
        call.local().count_accepted(entries);
        let guard = reclaim::pin();
        B::end(
            &mut call.editor(&guard),
            EntryRef::new(entry.get(), &guard),
            cause,
        );
        drop(guard);
        call.local().retired().discard(entry.release());
        self.end_key(call);
    }
}
