//! Reading a running table for a snapshot, and filling a new one from it.

use super::eviction::{Newcomer, Rank};
use super::kind::{Draft, Kind, TOO_HEAVY};
use super::observed::Seen;
use super::pinned::Pinned;
use super::raw::{Call, Editor, RawTable};
use super::table::RecordTable;
use super::write::Over;
use crate::base::time::{Deadline, Timestamp};
use crate::keyed::trie::KeyHash;
use crate::keyed::{Key, Loadable, Loader, WhenFull};
use crate::reclaim;

impl<K: Kind> RecordTable<K> {
    /// Like [`visit`](Self::visit), with the expired values too, and it changes nothing.
    pub(crate) fn visit_unreported(
        &self,
        from: KeyHash,
        each: impl FnMut(Seen<'_, K>),
    ) -> Option<KeyHash> {
        let guard = reclaim::pin();
        // A value that was replaced just now is sealed, but its key has not expired.
        let is_current = |Seen { entry, deadline }: &Seen<'_, K>| {
            *deadline != Deadline::PAST
                || self.seek(from, &guard).raw().start() == entry.bucket.leaf.raw().start()
                    && (entry.bucket.reload())
                        .is_some_and(|now| now.bucket.number() == entry.bucket.number())
        };
        loop {
            let (records, next) = self.scan(from, &guard);
            if records.iter().all(is_current) {
                records.into_iter().for_each(each);
                return next;
            }
        }
    }
}

impl Loadable for RawTable {
    fn evict_any(&self, round: u64, now: Timestamp) {
        let nobody = Newcomer {
            hash: KeyHash::new(round),
            rank: Rank::default(),
            replaces: None,
        };
        let mut local = self.locals.claim();
        let freed = Editor::new(self, &mut local, now, &reclaim::pin()).evict(&nobody);
        local.release(freed.expect("a table that is over its capacity has an entry"));
    }
}

impl<K: Kind<Key: Eq>> Loader<'_, RecordTable<K>> {
    /// As [`RecordTable::pinned`], but the notices of what `work` removes stay in the outbox.
    pub(crate) fn pinned(&self, work: impl FnOnce(&mut Pinned<'_, '_, K>)) {
        let (table, guard) = (self.table, &reclaim::pin());
        let call = &mut Call::new(&table.raw, WhenFull::Refuse);
        work(&mut Pinned { table, call, guard });
    }

    /// Adds a key, live or not and whatever the capacity, unless it has been added already.
    pub(crate) fn insert(
        &mut self,
        mut key: Key<'_, K::Key, K::Key>,
        draft: Draft<K::Value>,
    ) -> bool {
        // Its time stays at the epoch, so that nothing has expired yet.
        let (table, mut call) = (self.table, Call::new(&self.table.raw, WhenFull::Evict));
        match (table.budget.as_ref())
            .map_or(0, |budget| budget.permits_for(key.get(), &draft.value))
        {
            TOO_HEAVY => _ = call.read_clock(),
            weight => call.permit = self.admit(weight),
        }
        let mut unused = Some(draft.value);
        let is_added = call.retry(key.hash, |call, guard| {
            let Err(vacancy) = table.seek(key.hash, guard).find(key.hash, key.get()) else {
                return Some(false);
            };
            let value = unused.take().expect("a failed attempt hands it back");
            let (over, draft) = (Over::Nothing(vacancy.bucket), Draft { value, ..draft });
            unused = table
                .put(call, &mut key, over, draft, guard)
                .err()
                .map(|(value, _)| value);
            unused.is_none().then_some(true)
        });
        self.after_key(call.local());
        is_added
    }
}
