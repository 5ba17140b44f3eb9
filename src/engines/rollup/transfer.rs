//! Moving time slots from a shard to the archive, by the steps that [`archive`](super::archive) lists, and trimming it.

use std::mem;

use super::archive::{Archive, Leaving};
use super::engine::RollupSeries;
use super::shard::Manifest;
#[cfg(feature = "serde")]
use super::time_slot::TimeSlot;
use super::tree::SlotTree;
use crate::base::summary::Summary;
use crate::base::sync::Arc;
use crate::base::time::Timestamp;
use crate::per_cpu::{Local, pacer};
use crate::reclaim::{self, Guard, Ref, Weight};
use crate::series::sizes::FULL_CHUNK;
use crate::series::writer::ShardClaim;
#[cfg(feature = "serde")]
use crate::series::writer::Sharded;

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

    /// Moves `waiting` to the archive. A large batch would keep losing to other shards' small ones, so
    /// each loss shrinks it.
    pub(super) fn archive_all<P>(
        &self,
        tail: &ShardClaim<P, Self>,
        mut waiting: SlotTree<S>,
        mut weight: Weight,
        now: Timestamp,
        local: &mut Local<'_, Self>,
    ) {
        let mut batch = waiting.len();
        while waiting.len() > 0 {
            let end = waiting
                .get(batch - 1)
                .map_or(Timestamp::MAX, |slot| slot.last);
            let first = Timestamp::MIN..=end;
            let (leaving, rest) = (
                Leaving::new(waiting.inside(&first)),
                waiting.outside(&first),
            );
            let moving = (rest.clone(), Some(leaving.clone()));
            Self::replace_manifest(
                tail,
                moving,
                mem::replace(&mut weight, Weight::plain(0)),
                local,
            );
            let limit = pacer::batch_budget(leaving.slots.len());
            if self.try_update_archive(Some(&leaving), now, limit, local) {
                (waiting, batch) = (rest, 2 * batch.min(FULL_CHUNK));
            } else {
                batch = batch.div_ceil(8);
            }
        }
        Self::replace_manifest(tail, (waiting, None), weight, local);
    }

    /// Replaces the shard's manifest. `weight` is that of what only the old one holds.
    pub(super) fn replace_manifest<P>(
        tail: &ShardClaim<P, Self>,
        (waiting, leaving): (SlotTree<S>, Option<Leaving<S>>),
        weight: Weight,
        local: &mut Local<'_, Self>,
    ) {
        let chunk = tail.open_since().map(|_| Arc::clone(tail.chunk().chunk()));
        let is_empty = chunk.is_none() && leaving.is_none();
        let open = tail.own.open.clone();
        let new = (!is_empty).then(|| {
            Box::new(Manifest {
                chunk,
                open,
                waiting,
                leaving,
            })
        });
        let (shard, guard) = (tail.published(), reclaim::pin());
        let replaced = shard.replace(shard.load(&guard), new, &guard).ok();
        if let Some(old) = replaced
            .expect("only a shard's holder replaces its manifest")
            .old
        {
            local.retired().retire(old, weight);
        }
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
        old.sign_last_receipt();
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

    /// Adds a saved summary of `entries` to the time slot that ends at `last`. One time slot is quick to add, so
    /// the shards' batches cannot starve it.
    #[cfg(feature = "serde")]
    pub(crate) fn import(&self, last: Timestamp, entries: u64, summary: Option<S>) {
        let slot = TimeSlot::new(last, entries, summary);
        let (leaving, mut local) = (Leaving::new(slot.into()), self.locals.claim());
        while !self.try_update_archive(Some(&leaving), Timestamp::MIN, 0, &mut local) {}
        // So that the archives which were replaced do not pile up.
        local.retired().free(usize::MAX, &self.context);
        self.wake_sweepers(last);
    }
}
