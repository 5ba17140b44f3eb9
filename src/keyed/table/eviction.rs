//! Finding a permit for a new entry in a table that is at its capacity.

use super::entry::EntryRef;
use super::owner::{Body, Table};
use crate::base::report::Cause;
use crate::base::sync::Ordering;
use crate::base::time::Timestamp;
use crate::keyed::index::{Item, Prefetch};
use crate::keyed::trie::KeyHash;
use crate::keyed::{Call, Editor, Shareable, WhenFull};
use crate::per_cpu::{Amount, Expiry, Local};
use crate::reclaim::{self, Guard};

/// How many entries an eviction chooses among. On average the victim is then among the 4% that rank lowest.
const SAMPLE: usize = 24;

impl<K: Shareable, B: Body<K>> Call<'_, Table<K, B>> {
    /// Takes a permit by expiry, or failing that by eviction if the table evicts.
    #[cold]
    pub(super) fn free_a_permit(&mut self) {
        let (table, can_evict) = (self.table, self.when_full == WhenFull::Evict);
        loop {
            let now = table.context().now();
            let expiry = self.expire_for(Amount::ONE_ENTRY, now);
            // What is due in a slot that another call holds may still be found through the index.
            if self.gather(Amount::ONE_ENTRY) || !can_evict && expiry != Expiry::Busy {
                return;
            }
            let ended = table.end_one_of_a_sample(now, None);
            // Taken before the listener runs, since that may write.
            let has_permit = self.gather(Amount::ONE_ENTRY);
            let Some(mut local) = ended else {
                return;
            };
            local.deliver_and_free(table);
            if has_permit {
                return;
            }
        }
    }

    /// Brings the table back within its limit, by expiry if it can, after the call's entry under `hash`
    /// has overdrawn it.
    #[cold]
    pub(crate) fn repay(&mut self, hash: KeyHash) {
        let (table, now) = (self.table, self.now);
        let is_repaid = || !table.locals.is_overdrawn();
        self.local = None;
        table.locals.expire_for_room(table, now, true, is_repaid);
        while !is_repaid()
            && let Some(mut local) = table.end_one_of_a_sample(now, Some(hash))
        {
            local.deliver_and_free(table);
        }
        self.local = Some(table.locals.claim());
    }
}

impl<K: Shareable, B: Body<K>> Table<K, B> {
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
            let (is_live, is_spared) = (!deadline.has_passed(now), spared == Some(entry.hash()));
            Some(((is_live, is_spared, rank), entry))
        });
        let ((live, ..), entry) = candidates.min_by_key(|(order, _)| *order)?;
        if live && self.when_full == WhenFull::Refuse {
            return None;
        }
        let mut local = self.locals.claim();
        let mut editor = Editor::new(self, &mut local, now, &guard);
        let ended = if live {
            B::end(&mut editor, entry, Cause::Evicted)
        } else {
            B::expire(&mut editor, entry)
        };
        if ended {
            editor.close(entry);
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
            let (later, earlier) = (entries.clone().skip(skipped), entries.take(skipped));
            sample.extend(later.chain(earlier).take(wanted));
            if wrapped && next.is_none() {
                break;
            }
            wrapped |= next.is_none();
            from = next.unwrap_or(KeyHash::FIRST);
        }
        for entry in &sample {
            Prefetch(entry.block_address()).start();
        }
        sample
    }
}
