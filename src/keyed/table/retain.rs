//! Listing a table's keys, and removing those that a user's closure turns down.

use super::owner::{Body, Table};
use crate::base::report::Cause;
use crate::keyed::index::Item;
use crate::keyed::trie::KeyHash;
use crate::keyed::{Call, Shareable};
use crate::reclaim;

impl<K: Shareable + Clone + Eq, B: Body<K>> Table<K, B> {
    /// Appends the keys of one leaf to `keys`, and returns where the next leaf starts.
    pub(crate) fn keys(&self, from: KeyHash, keys: &mut Vec<(KeyHash, K)>) -> Option<KeyHash> {
        let guard = reclaim::pin();
        let (entries, next) = self.scan(from, &guard);
        let alive = entries.filter(|entry| entry.block().is_some());
        keys.extend(alive.map(|entry| (entry.hash(), entry.key.clone())));
        next
    }

    /// Removes each key that is there throughout, unless `keep` says so. That runs unpinned.
    pub(crate) fn retain(&self, mut keep: impl FnMut(&K) -> bool) {
        let (mut keys, mut next) = (Vec::new(), Some(KeyHash::FIRST));
        while let Some(from) = next {
            next = self.keys(from, &mut keys);
            for (hash, key) in keys.drain(..).filter(|(_, key)| !keep(key)) {
                Call::run(self, hash, |call, guard| {
                    if let Ok((entry, _)) = self.look_up(hash, &key, guard) {
                        call.read_clock();
                        let mut editor = call.editor(guard);
                        if B::end(&mut editor, entry, Cause::Removed) {
                            editor.close(entry);
                        }
                    }
                    Some(())
                });
            }
        }
    }
}
