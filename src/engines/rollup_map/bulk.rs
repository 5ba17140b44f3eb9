//! Reading a running table of rollups for a snapshot, and loading one key's tiers into a new table.

use super::contents::SharedContents;
use super::departure::Rollups;
use super::fold::{KeyState, Successor};
use super::tier::{Tier, TierSlots};
use crate::base::report::Cause;
use crate::base::summary::Summary;
use crate::base::time::Timestamp;
use crate::keyed::trie::KeyHash;
use crate::keyed::{Editor, Key, Loader, Shareable};
use crate::reclaim::{self, Spares};

/// One key, as a save found it.
pub(crate) struct SavedKey<K, V, S> {
    pub(crate) key: K,
    pub(crate) last_write: Timestamp,
    pub(crate) contents: SharedContents<V, S>,
}

/// Some of a time slot's values, from a snapshot.
#[derive(Clone)]
pub(crate) struct SavedSlot<S> {
    pub(crate) last: Timestamp,
    pub(crate) entries: u64,
    pub(crate) summary: Option<S>,
}

/// One key, from a snapshot. Each list of time slots is in order.
pub(crate) struct SavedTiers<K, S> {
    pub(crate) key: K,
    pub(crate) last_write: Timestamp,
    /// A list for each of this table's tiers. If the last is empty, all are.
    pub(crate) live: Vec<Vec<SavedSlot<S>>>,
    /// What had expired, and was yet to be reported. It stays so, whatever tiers it is loaded under.
    pub(crate) expired: Vec<SavedSlot<S>>,
}

impl<K: Shareable + Clone, V: Shareable, S: Summary<V>> Rollups<K, V, S> {
    /// Appends the keys of one leaf to `keys`, and returns where the next leaf starts.
    pub(crate) fn saved_keys(
        &self,
        from: KeyHash,
        keys: &mut Vec<SavedKey<K, V, S>>,
    ) -> Option<KeyHash> {
        let guard = reclaim::pin();
        let (entries, next) = self.scan(from, &guard);
        keys.extend(entries.filter_map(KeyState::load).map(|state| SavedKey {
            key: state.entry.key.clone(),
            last_write: state.block.last_write(),
            contents: state.contents().share(),
        }));
        next
    }

    /// `base` with each of `slots` in the time slot of `tier` that holds its last nanosecond.
    fn with_saved(
        &self,
        base: &TierSlots<S>,
        tier: Tier,
        slots: Vec<SavedSlot<S>>,
    ) -> TierSlots<S> {
        let (mut draft, count_panic) =
            (base.draft(Timestamp::MIN), || self.context().count_panic());
        for slot in slots {
            let last = tier.resolution.last(slot.last);
            draft.add(last, slot.entries, slot.summary, &count_panic);
        }
        draft.finish()
    }
}

impl<K: Shareable + Clone + Eq, V: Shareable, S: Summary<V>> Loader<'_, Rollups<K, V, S>> {
    /// Adds a key, unless it has been added already.
    pub(crate) fn tiers(&mut self, hash: KeyHash, saved: SavedTiers<K, S>) -> bool {
        let (table, key, last_write) = (self.table, saved.key, saved.last_write);
        if !saved.expired.is_empty() {
            let mut lists = vec![Vec::new(); table.settings.last().index];
            lists.push(saved.expired);
            if !self.add_lists(Key::owned(hash, key.clone()), last_write, lists) {
                return false;
            }
            let (guard, mut local) = (reclaim::pin(), table.locals.claim());
            let found = table.look_up(hash, &key, &guard).ok();
            let mut editor = Editor::new(table, &mut local, self.now, &guard);
            if let Some(state) = found.and_then(|(entry, _)| KeyState::load(entry))
                && state.end(&mut editor, Cause::Expired)
            {
                editor.close(state.entry);
            }
        }
        saved.live.iter().all(Vec::is_empty)
            || self.add_lists(Key::owned(hash, key), last_write, saved.live)
    }

    fn add_lists(
        &mut self,
        key: Key<'_, K, K>,
        last_write: Timestamp,
        lists: Vec<Vec<SavedSlot<S>>>,
    ) -> bool {
        let (table, none) = (self.table, TierSlots::default());
        let entries: u64 = lists[lists.len() - 1].iter().map(|slot| slot.entries).sum();
        let tiers = table.settings.0.iter().zip(lists);
        let tiers = tiers.map(|(&tier, slots)| table.with_saved(&none, tier, slots));
        let first = Successor {
            tiers: tiers.collect(),
            cells: 0,
            ..Successor::first(last_write)
        };
        let block = first.into_block(None, &table.settings, &mut Spares::default());
        let due = block.extra.due;
        table.locals.claim().count_accepted(entries as usize);
        self.add(key, block, due)
    }
}
