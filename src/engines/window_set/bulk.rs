//! Filling a new set from a snapshot.

use std::hash::{BuildHasher, Hash};

use super::order::Filing;
use super::trim::next_to_go;
use super::{Membership, OrderedSet};
use crate::base::report::Cause;
use crate::base::time::{Deadline, Timestamp};
use crate::keyed::records::Draft;
use crate::keyed::{Key, Loader, Shareable};

impl Membership {
    /// Orders the members that have one timestamp.
    pub(crate) fn tie(&self) -> u64 {
        self.sequence.0
    }
}

impl<M: Shareable + Hash + Eq, S: BuildHasher> OrderedSet<M, S> {
    /// Adds `members` in order to a set that no other thread has seen, and runs no listener. It stops,
    /// and returns `false`, at a member that has been added already.
    pub(crate) fn load(&self, members: impl Iterator<Item = (M, Timestamp, Deadline)>) -> bool {
        let (table, order) = (self.table(), self.order());
        let mut loader = Loader::new(table);
        let now = loader.now;
        for (member, timestamp, deadline) in members {
            let hash = self.0.hash(&member);
            let contents = order.file(Filing {
                hash,
                joined: None,
                timestamp,
                deadline,
                is_ahead: timestamp > now,
            });
            order.len.add(contents.sequence, 1);
            if !loader.insert(
                Key::owned(hash, member),
                Draft::until(contents, timestamp, deadline),
            ) {
                return false;
            }
        }
        while order
            .max_len
            .is_some_and(|max_len| order.len.read().members() > max_len)
        {
            loader.pinned(|pinned| {
                if let Some(found) = next_to_go(order, pinned, now) {
                    pinned.end(&found, Cause::Overflow, now);
                }
            });
        }
        true
    }
}
