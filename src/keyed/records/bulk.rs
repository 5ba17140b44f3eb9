//! Reading a running table for a snapshot, and filling a new one from it.

use super::eviction::{Newcomer, Rank};
use super::state::{Seen, State};
use super::write::Over;
use super::{Call, Draft, Editor, Kind, RecordTable, TOO_HEAVY};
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
        let is_current = |State { entry, deadline }: &State<'_, K>| {
            *deadline != Deadline::PAST
                || self.seek(from, &guard).raw().start() == entry.slot.leaf.raw().start()
                    && (entry.slot.reload())
                        .is_some_and(|now| now.slot.number() == entry.slot.number())
        };
        loop {
            let (states, next) = self.scan(from, &guard);
            if states.iter().all(is_current) {
                states.iter().map(State::seen).for_each(each);
                return next;
            }
        }
    }
}

impl<K: Kind> Loadable for RecordTable<K> {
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
    /// Adds a key, live or not and whatever the capacity, unless it has been added already.
    pub(crate) fn insert(
        &mut self,
        mut key: Key<'_, K::Key, K::Key>,
        draft: Draft<K::Value>,
    ) -> bool {
        // Its time stays at the epoch, so that nothing has expired yet.
        let (table, mut call) = (self.table, Call::new(self.table, WhenFull::Evict));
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
            let (over, draft) = (Over::Nothing(vacancy.slot), Draft { value, ..draft });
            unused = call
                .put(&mut key, over, draft, guard)
                .err()
                .map(|(value, _)| value);
            unused.is_none().then_some(true)
        });
        self.after_key(call.local());
        is_added
    }
}
