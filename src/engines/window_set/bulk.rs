//! Putting a snapshot's members in a set.

use std::hash::{BuildHasher, Hash};

use super::entry::Sequence;
use super::order::Membership;
use super::trim::next_to_go;
use super::{Expires, OrderedSet, Stamp};
use crate::base::report::Cause;
use crate::base::time::{Deadline, Timestamp};
use crate::keyed::records::Draft;
use crate::keyed::{Key, LoadMode, Loader, Shareable, WhenFull};

impl Membership {
    /// Orders the members that have one timestamp.
    pub(crate) fn tie(&self) -> u64 {
        self.sequence.0
    }

    /// A version that gets no record, and so has no place in the order.
    fn unfiled() -> Self {
        Self {
            sequence: Sequence(0),
            joined: Sequence(0),
            in_strand: None,
        }
    }
}

impl<M: Shareable + Hash + Eq, S: BuildHasher> OrderedSet<M, S> {
    /// Adds `members` in order. A restore runs no listener, and stops and returns `false` at a member that has been
    /// added already.
    pub(crate) fn load(
        &self,
        mode: LoadMode,
        members: impl Iterator<Item = (M, Timestamp, Deadline)>,
    ) -> bool {
        let (table, order) = (self.table(), self.order());
        let mut loader = Loader::new(table, mode, WhenFull::Evict);
        let now = loader.now;
        if mode == LoadMode::Merge {
            for (member, timestamp, deadline) in members {
                if deadline.has_passed(now) {
                    // It is owed its notice even if the member is live here.
                    let draft = Draft::until(Membership::unfiled(), timestamp, deadline);
                    loader.discard(self.0.owned(member), draft);
                    continue;
                }
                let outcome = self.write(member, Stamp::Saved(timestamp), Expires::At(deadline));
                outcome.expect("a snapshot's member is never refused");
            }
            return true;
        }
        for (member, timestamp, deadline) in members {
            let hash = self.0.hash(&member);
            let draft = order.file(hash, None, timestamp, deadline, timestamp > now);
            order.len.add(draft.value.sequence, 1);
            if !loader.insert(Key::owned(hash, member), draft) {
                return false;
            }
        }
        while order.len.excess().is_some() {
            loader.pinned(|pinned| {
                if let Some(found) = next_to_go(order, pinned, now) {
                    pinned.end(&found, Cause::Overflow, now);
                }
            });
        }
        true
    }
}
