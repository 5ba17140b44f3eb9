//! Putting a snapshot's keys in a table of rollups.

use super::contents::{Folded, KeyBlock};
use super::departure::Rollups;
use super::fold::KeyState;
use super::tier::{FoldCost, TierSlots};
use crate::base::report::Cause;
use crate::base::summary::Summary;
use crate::base::time::Timestamp;
use crate::engines::rollup::TimeSlot;
use crate::engines::window_map::block::NewBlock;
use crate::keyed::trie::KeyHash;
use crate::keyed::{Call, Key, LoadMode, Loader, Shareable};
use crate::reclaim::Spares;

/// One key, from a snapshot. Each list of time slots is in order, and has the resolution of its tier here.
pub(crate) struct SavedTiers<K, S> {
    pub(crate) key: K,
    pub(crate) last_write: Timestamp,
    /// A list for each of this table's tiers.
    pub(crate) live: Vec<Vec<TimeSlot<S>>>,
    /// What had expired, and was yet to be reported. It stays so, whatever tiers it is loaded under.
    pub(crate) expired: Vec<TimeSlot<S>>,
}

impl<K: Shareable + Eq, V: Shareable, S: Summary<V>> Rollups<K, V, S> {
    /// A block with a list of time slots for each tier, and how many values those have.
    fn block_of_lists(
        &self,
        lists: Vec<Vec<TimeSlot<S>>>,
        last_write: Timestamp,
    ) -> (KeyBlock<V, S>, usize) {
        let entries: u64 = lists[lists.len() - 1].iter().map(TimeSlot::entries).sum();
        let (none, count_panic) = (TierSlots::default(), || self.context().count_panic());
        let cost = &mut FoldCost::default();
        let tier = |slots: Vec<_>| {
            none.with(Timestamp::MIN, cost, &count_panic, |add| {
                slots.into_iter().for_each(add)
            })
        };
        let tiers = lists.into_iter().map(tier).collect();
        let folded = Folded::new(&self.settings, tiers, Box::default(), None);
        let block = NewBlock::new(0, None, folded, last_write, &mut Spares::default()).finish(0);
        (block, entries as usize)
    }

    /// Attaches the tiers of `saved`, which have `entries` values, to the key's entry. Returns `false` if it has none.
    fn merge_tiers(&self, key: &Key<'_, K, K>, saved: &KeyBlock<V, S>, entries: usize) -> bool {
        Call::run(self, key.hash, |call, guard| {
            let found = self.look_up(key.hash, key.get(), guard).ok();
            let Some(state) = found.and_then(|(entry, _)| KeyState::load(entry)) else {
                return Some(false);
            };
            call.read_clock();
            state
                .fold(&mut call.editor(guard), None, Some(saved))
                .ok()?;
            call.local().count_accepted(entries);
            Some(true)
        })
    }
}

impl<K: Shareable + Clone + Eq, V: Shareable, S: Summary<V>> Loader<'_, Rollups<K, V, S>> {
    /// Adds a key. A restore returns `false` if it has been added already.
    pub(crate) fn tiers(&mut self, hash: KeyHash, saved: SavedTiers<K, S>) -> bool {
        let (table, key) = (self.table, saved.key);
        if !saved.expired.is_empty() {
            let mut lists = vec![Vec::new(); table.settings.last().index];
            lists.push(saved.expired);
            let (block, entries) = table.block_of_lists(lists, saved.last_write);
            self.discard(
                Key::owned(hash, key.clone()),
                block,
                entries,
                Cause::Expired,
            );
        }
        if saved.live.last().is_none_or(Vec::is_empty) {
            return true;
        }
        let last = table.settings.last();
        let from = last.max_age.oldest_live(self.now);
        let has_expired = saved.live[last.index].iter().all(|slot| slot.last < from);
        let (block, entries) = table.block_of_lists(saved.live, saved.last_write);
        // A key that has expired since the save must not evict a live one.
        if has_expired && self.mode == LoadMode::Merge {
            self.discard(Key::owned(hash, key), block, entries, Cause::Expired);
            return true;
        }
        let due = block.extra.due;
        self.add(Key::owned(hash, key), block, due, entries, |key, saved| {
            table.merge_tiers(key, saved, entries)
        })
    }
}
