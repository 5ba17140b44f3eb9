//! Removing the keys that a user's closure turns down.

use super::calls::Change;
use super::kind::Kind;
use super::table::RecordTable;
use crate::keyed::Key;
use crate::keyed::trie::KeyHash;

impl<K: Kind<Key: Clone + Eq>> RecordTable<K> {
    /// Removes each key that is there throughout, or is being loaded now, unless `keep` says so. That runs unpinned.
    pub(crate) fn retain(&self, mut keep: impl FnMut(&K::Key) -> bool) {
        let (mut keys, mut next) = (Vec::new(), Some(KeyHash::FIRST));
        // This only lists them. A load that has ended since the call began is found in its leaf.
        self.loads.cancel(&self.raw, |hash, key| {
            keys.push((hash, key.clone()));
            false
        });
        while let Some(from) = next {
            next = self.visit(from, |seen| {
                keys.push((seen.entry.record.hash(), seen.key().clone()));
            });
            for (hash, key) in keys.drain(..).filter(|(_, key)| !keep(key)) {
                self.cancel_loads_of(hash, &key);
                self.change(&mut Key::owned(hash, key), |_, _, _| (Change::Remove, ()));
            }
        }
    }
}
