//! Reading a running table for a snapshot, and filling a new one from it.
//!
//! Loading settles no slot, so no listener runs. What leaves meanwhile waits in an outbox, and is
//! dropped unreported if the restore fails.

use super::eviction::{Newcomer, Rank};
use super::state::{Seen, State};
use super::write::{Call, Over};
use super::{Draft, Kind, RecordTable, TOO_HEAVY};
use crate::base::report::Cause;
use crate::base::time::Deadline;
use crate::cores::keyed::{Key, WhenFull};
use crate::cores::trie::KeyHash;
use crate::local::Amount;
use crate::reclaim;

/// The leaves that the table has outgrown are freed once in this many entries.
const FREE_EVERY: usize = 256;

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

/// Fills a table that no other thread has seen.
pub(crate) struct Loader<'t, K: Kind> {
    table: &'t RecordTable<K>,
    loaded: usize,
    /// The weight added since the table was last within its capacity.
    weight: u64,
}

impl<'t, K: Kind<Key: Eq>> Loader<'t, K> {
    pub(crate) fn new(table: &'t RecordTable<K>) -> Self {
        Self {
            table,
            loaded: 0,
            weight: 0,
        }
    }

    /// Adds a key, live or not and whatever the capacity, unless it has been added already.
    pub(crate) fn insert(
        &mut self,
        mut key: Key<'_, K::Key, K::Key>,
        mut draft: Draft<K::Value>,
    ) -> bool {
        // Before the overdraft can overflow. A table with weights is one that evicts.
        if self.weight >= Amount::MAX {
            self.fit(WhenFull::Evict);
            self.weight = 0;
        }
        // Its time stays at the epoch, so that nothing has expired yet.
        let (table, mut call) = (self.table, Call::new(self.table, WhenFull::Evict));
        match (table.budget.as_ref())
            .map_or(0, |budget| budget.permits_for(key.get(), &draft.value))
        {
            TOO_HEAVY => _ = call.read_clock(),
            weight => {
                self.weight += weight;
                call.overdraw(Amount::new(1, weight));
            }
        }
        loop {
            let guard = reclaim::pin();
            let Err(vacancy) = table.seek(key.hash, &guard).find(key.hash, key.get()) else {
                return false;
            };
            let Draft {
                timestamp,
                deadline,
                limits,
                ..
            } = draft;
            match call.put(&mut key, Over::Nothing(vacancy.slot), draft, &guard) {
                Ok(()) => break,
                Err((value, _)) => {
                    draft = Draft {
                        value,
                        timestamp,
                        deadline,
                        limits,
                    }
                }
            }
            drop(guard);
            call.recover(key.hash);
        }
        self.loaded += 1;
        if self.loaded.is_multiple_of(FREE_EVERY) {
            call.local().retired().free(usize::MAX, table.context());
        }
        call.local().pay(0, false);
        true
    }

    /// Brings the table within its capacity, by expiry and then maybe by eviction. Returns whether that
    /// was enough.
    pub(crate) fn fit(&self, when_full: WhenFull) -> bool {
        let (table, now) = (self.table, self.table.context().now());
        let (mut local, fits) = (table.locals.claim(), || !table.locals.is_overdrawn());
        let mut next = Some(KeyHash::FIRST);
        while let Some(from) = next.filter(|_| !fits()) {
            let guard = reclaim::pin();
            let (states, after) = table.scan(from, &guard);
            let mut expired = states.iter().filter(|state| state.deadline.has_passed(now));
            if expired.all(|state| table.end(&mut local, state, (Cause::Expired, now), &guard)) {
                next = after;
            }
        }
        let mut round = 0;
        while !fits() && when_full == WhenFull::Evict {
            round += 1;
            let nobody = Newcomer {
                hash: KeyHash::new(round),
                rank: Rank::default(),
                replaces: None,
            };
            let freed = table.evict(&mut local, &nobody, now, &reclaim::pin());
            local.release(freed.expect("a table that is over its capacity has an entry"));
        }
        fits()
    }
}
