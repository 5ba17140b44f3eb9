//! The time slots that no shard is writing, and how they get there.
//!
//! A shard's holder first publishes a manifest that has them as [`Leaving`], then replaces the archive
//! with one that has them too, and then publishes a manifest without them.
//!
//! A read must count them once. An archive names the last receipt that it took, and whoever replaces it
//! first signs that receipt. So an archive has a `Leaving` if it names the receipt, or if the receipt was
//! signed while that archive was still current. The read therefore loads the archive, then the manifests
//! and their receipts, and then checks that the archive has not changed.

use super::RollupSeries;
use super::tree::SlotTree;
#[cfg(feature = "serde")]
use super::tree::{Part, TimeSlot};
use crate::base::summary::Summary;
use crate::base::sync::{Arc, AtomicBool, Ordering};
use crate::base::time::Timestamp;
use crate::per_cpu::Local;
use crate::reclaim::{self, Guard, Ref, Weight};

pub(super) struct Archive<S> {
    /// None of them is below the floor.
    pub(super) slots: SlotTree<S>,
    /// Time slots that end before this count as expired, also while a shard has them.
    pub(super) floor: Timestamp,
    /// The entries that have left `slots`, or came too late for it.
    pub(super) expired: u64,
    version: u64,
    last_taken: Option<Arc<AtomicBool>>,
}

impl<S> Default for Archive<S> {
    fn default() -> Self {
        Self {
            slots: SlotTree::default(),
            floor: Timestamp::MIN,
            expired: 0,
            version: 0,
            last_taken: None,
        }
    }
}

impl<S> Clone for Archive<S> {
    fn clone(&self) -> Self {
        Self {
            slots: self.slots.clone(),
            last_taken: self.last_taken.clone(),
            ..*self
        }
    }
}

impl<S> Archive<S> {
    /// Whether this archive has taken `leaving`. The answer holds only if the archive is still current afterwards.
    pub(super) fn has(&self, leaving: &Leaving<S>) -> bool {
        let is_last = |last| Arc::ptr_eq(last, &leaving.receipt);
        // Acquire pairs with `try_update_archive`, so that the check sees the archive that the signer saw.
        self.last_taken.as_ref().is_some_and(is_last) || leaving.receipt.load(Ordering::Acquire)
    }
}

pub(super) struct Leaving<S> {
    pub(super) slots: SlotTree<S>,
    receipt: Arc<AtomicBool>,
}

impl<S> Leaving<S> {
    pub(super) fn new(slots: SlotTree<S>) -> Self {
        let receipt = Arc::new(AtomicBool::new(false));
        Self { slots, receipt }
    }
}

impl<S> Clone for Leaving<S> {
    fn clone(&self) -> Self {
        let (slots, receipt) = (self.slots.clone(), Arc::clone(&self.receipt));
        Self { slots, receipt }
    }
}

impl<V: Send + Sync + 'static, S: Summary<V>> RollupSeries<V, S> {
    pub(super) fn archive<'g>(&'g self, guard: &'g Guard) -> Ref<'g, Box<Archive<S>>> {
        self.archive.load(guard).expect("there is always one")
    }

    /// Whether the archive's oldest time slot has expired.
    pub(super) fn needs_trim(&self, now: Timestamp) -> bool {
        let span = self.archive(&reclaim::pin()).slots.span();
        self.deadline(span.map(|span| *span.start()))
            .has_passed(now)
    }

    /// Takes in `leaving`, and trims up to `limit` time slots that have expired at `now`. It fails, and
    /// changes nothing, if another call replaces the archive first.
    pub(super) fn try_update_archive(
        &self,
        leaving: Option<&Leaving<S>>,
        now: Timestamp,
        limit: usize,
        local: &mut Local<'_, Self>,
    ) -> bool {
        let added = leaving.map_or_else(SlotTree::default, |leaving| leaving.slots.clone());
        let old = Archive::clone(&self.archive(&reclaim::pin()));
        let all = old.slots.with(&added, &self.context);
        let reach = all.get(limit).map_or(Timestamp::MAX, |slot| slot.last);
        let floor = self.max_age.oldest_live(now).min(reach).max(old.floor);
        let slots = all.inside(&(floor..=Timestamp::MAX));
        let garbage = all.bytes() - slots.bytes() + added.bytes();
        let new = Box::new(Archive {
            expired: old.expired + (all.entries() - slots.entries()),
            slots,
            floor,
            version: old.version + 1,
            last_taken: leaving.map(|leaving| Arc::clone(&leaving.receipt)),
        });
        if let Some(receipt) = &old.last_taken {
            // Release pairs with `Archive::has`.
            // Beyond loom: a signer that runs as one step has pinned, and so fenced, since it first saw
            // that archive. A model that splits it, beside a mover and a reader, is too large.
            receipt.store(true, Ordering::Release);
        }
        let guard = reclaim::pin();
        let current = self.archive(&guard);
        let outcome = match current.version == old.version {
            true => (self.archive.replace(Some(current), Some(new), &guard)).map(|won| won.old),
            false => Err(Some(new)),
        };
        // Dropping an archive that has lost runs the user's destructors.
        drop(guard);
        let Ok(Some(replaced)) = outcome else {
            return false;
        };
        local.retired().retire(replaced, Weight::plain(garbage));
        true
    }

    /// Fills a new rollup with saved summaries, each with its last timestamp and its number of entries.
    #[cfg(feature = "serde")]
    pub(crate) fn import<E>(
        &self,
        saved: impl Iterator<Item = Result<(Timestamp, u64, Option<S>), E>>,
    ) -> Result<(), E> {
        let mut slots = SlotTree::default();
        for record in saved {
            let (last, entries, summary) = record?;
            let parts = summary
                .map(|summary| Arc::new(Part::new(summary)))
                .into_iter();
            let slot = TimeSlot::new(self.resolution.last(last), entries, parts.collect());
            slots = slots.with(&slot.into(), &self.context);
        }
        let leaving = Leaving::new(slots);
        let is_taken =
            self.try_update_archive(Some(&leaving), Timestamp::MIN, 0, &mut self.locals.claim());
        assert!(is_taken, "no other call can come first");
        Ok(())
    }
}
