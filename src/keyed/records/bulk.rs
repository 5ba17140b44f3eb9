//! Reading a running table for a snapshot, and putting a snapshot's keys in one.

use super::eviction::{Newcomer, Rank};
use super::held::{HeldKey, RemovedValue};
use super::kind::{Draft, Kind, TOO_HEAVY};
use super::observed::Seen;
use super::pinned::Pinned;
use super::raw::{Call, Editor, RawTable};
use super::table::RecordTable;
use super::terms::Terms;
use super::write::Over;
use crate::base::report::{Cause, Removal};
use crate::base::time::{Deadline, Timestamp};
use crate::keyed::trie::KeyHash;
use crate::keyed::{Key, LoadMode, Loadable, Loader, WhenFull};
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

    /// Adds a key, live or not. A restore returns `false` if the key has been added already. In a merge, a live
    /// record stays unless `draft` is live too, and is later: by its timestamp, and then by its deadline. A
    /// value that gives way is reported, whichever side had it.
    pub(crate) fn insert(
        &mut self,
        mut key: Key<'_, K::Key, K::Key>,
        draft: Draft<K::Value>,
    ) -> bool {
        let (table, is_merge) = (self.table, self.mode == LoadMode::Merge);
        let weight =
            (table.budget.as_ref()).map_or(0, |it| it.permits_for(key.get(), &draft.value));
        let mut call = match weight {
            TOO_HEAVY => Call::new(&table.raw, WhenFull::Evict),
            _ => self.begin_key(weight),
        };
        let (mut unused, deadline) = (Some(draft.value), draft.deadline);
        let order = (K::HAS_VALUES.then_some(draft.timestamp), deadline);
        let is_loaded = call.retry(key.hash, |call, guard| {
            let found = table.seek(key.hash, guard).find(key.hash, key.get());
            let found = found.map(|entry| table.raw.observe(entry));
            // A restore's time stays at the epoch, so that its records share their leaves' timers even if they have expired.
            if is_merge || weight == TOO_HEAVY {
                call.read_clock();
            }
            let over = match found {
                Err(vacancy) => Over::Nothing(vacancy.bucket),
                Ok(_) if !is_merge => return Some(false),
                Ok(old) if old.deadline.has_passed(call.now) => {
                    Over::Record(old, Some(Cause::Expired))
                }
                Ok(_) if deadline.has_passed(call.now) => return Some(true),
                Ok(old) if order <= (old.entry.record.timestamp(), old.deadline) => {
                    return Some(true);
                }
                // An id that only gets a later deadline does not leave.
                Ok(old) => Over::Record(old, K::HAS_VALUES.then_some(Cause::Replaced)),
            };
            let value = unused.take().expect("a failed attempt hands it back");
            let outcome = table.put(call, &mut key, over, Draft { value, ..draft }, false, guard);
            unused = outcome.err().map(|(value, _)| value);
            unused.is_none().then_some(true)
        });
        self.end_key(call);
        if let Some(value) = unused.filter(|_| is_merge && K::HAS_VALUES) {
            self.discard(key, Draft { value, ..draft });
        }
        is_loaded
    }

    /// Accepts a value that no call may see, and has it leave as expired, or else as replaced.
    pub(crate) fn discard(&self, mut key: Key<'_, K::Key, K::Key>, draft: Draft<K::Value>) {
        let mut call = Call::new(&self.table.raw, WhenFull::Refuse);
        let now = call.read_clock();
        let removal = Removal::judge(Cause::Replaced, draft.timestamp, draft.deadline, now);
        let terms = Terms::new(draft.deadline, draft.limits, None);
        let value = RemovedValue::unpublished(draft.value, terms);
        let key = HeldKey::unpublished(key.take());
        self.table.leave_at_once(&mut call, key, value, removal);
        self.end_key(call);
    }
}
