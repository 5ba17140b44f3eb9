//! Finding a permit for a new entry in a table that is at its capacity.

use super::entry::EntryRef;
use super::{Body, Table};
use crate::base::report::Cause;
use crate::base::sync::Ordering;
use crate::base::time::Timestamp;
use crate::cores::index::{Hint, Item};
use crate::cores::keyed::{Shareable, WhenFull};
use crate::cores::trie::KeyHash;
use crate::local::{Expiry, Local, Permit};
use crate::reclaim::{self, Guard};

/// How many entries an eviction chooses among.
const SAMPLE: usize = 24;

impl<K: Shareable, B: Body> Table<K, B> {
    /// Takes a permit by expiry, or failing that by eviction if the table evicts. The caller is
    /// unpinned, and holds no slot.
    #[cold]
    pub(super) fn free_a_permit(&self) -> Option<Permit<'_>> {
        loop {
            let (now, mut permit) = (self.context().now(), None);
            let can_evict = self.when_full == WhenFull::Evict;
            let expiry = self.locals.expire_for_room(self, (now, can_evict), || {
                permit = self.locals.try_permit();
                permit.is_some()
            });
            let permit = permit.or_else(|| self.locals.try_permit());
            // What is due in a slot that another call holds may still be found through the index.
            if permit.is_some() || !can_evict && expiry != Expiry::Busy {
                return permit;
            }
            let Some(mut local) = self.end_one_of_a_sample(now, None) else {
                return self.locals.try_permit();
            };
            // Taken before the listener runs, since that may write.
            let permit = self.locals.try_permit();
            local.settle(self);
            if permit.is_some() {
                return permit;
            }
        }
    }

    /// Brings the table back within its limit, by expiry if it can, after an entry under `hash` has
    /// overdrawn it. Returns a slot for the rest of that call.
    #[cold]
    pub(super) fn repay(&self, hash: KeyHash, now: Timestamp) -> Local<'_, Self> {
        let is_repaid = || !self.locals.is_overdrawn();
        self.locals.expire_for_room(self, (now, true), is_repaid);
        while !is_repaid()
            && let Some(mut local) = self.end_one_of_a_sample(now, Some(hash))
        {
            local.settle(self);
        }
        self.locals.claim()
    }

    /// Ends an expired entry or, if the table evicts, the lowest in rank, from a sample of the index.
    /// A live entry whose hash is `spared` is chosen last. Returns the slot that holds the notice, or
    /// `None` if no entry would do.
    pub(super) fn end_one_of_a_sample(
        &self,
        now: Timestamp,
        spared: Option<KeyHash>,
    ) -> Option<Local<'_, Self>> {
        let guard = reclaim::pin();
        let sample = self.sample(self.samples.fetch_add(1, Ordering::Relaxed), &guard);
        let candidates = sample.into_iter().filter_map(|entry| {
            let (deadline, rank) = B::deadline_and_rank(&self.settings, entry)?;
            Some((
                (
                    !deadline.has_passed(now),
                    spared == Some(entry.hash()),
                    rank,
                ),
                entry,
            ))
        });
        let ((live, ..), entry) = candidates.min_by_key(|(order, _)| *order)?;
        if live && self.when_full == WhenFull::Refuse {
            return None;
        }
        let mut local = self.locals.claim();
        let ended = if live {
            B::end((self, &mut local), entry, Cause::Evicted, now)
        } else {
            B::expire((self, &mut local), entry, now)
        };
        if ended {
            self.close_early(&mut local, entry);
        }
        Some(local)
    }

    /// Up to [`SAMPLE`] entries, from a place in the index that depends on `round`.
    fn sample<'g>(&'g self, round: u64, guard: &'g Guard) -> Vec<EntryRef<'g, K, B>> {
        let start = KeyHash::new(round);
        let (mut sample, mut from, mut wrapped) = (Vec::with_capacity(SAMPLE), start, false);
        while sample.len() < SAMPLE && !(wrapped && from >= start) {
            let (entries, next) = self.scan(from, guard);
            let (skipped, wanted) = (round as usize % entries.len().max(1), SAMPLE - sample.len());
            sample.extend(
                entries
                    .clone()
                    .skip(skipped)
                    .chain(entries.take(skipped))
                    .take(wanted),
            );
            if wrapped && next.is_none() {
                break;
            }
            wrapped |= next.is_none();
            from = next.unwrap_or(KeyHash::FIRST);
        }
        sample
            .iter()
            .for_each(|entry| B::prefetch(Hint(entry.body.address())));
        sample
    }
}
