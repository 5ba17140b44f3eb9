//! Taking the oldest member.
//!
//! A walk can miss a member that moves during it, so a pop walks twice. A member that moves once stays put for one of
//! the two. The second walk takes what it finds, unless the first found an older member. The CAS that removes that
//! very version decides who gets it, so it fails if the member has moved since.

use super::OrderedSet;
use super::entry::{Direction, Sequence};
use super::order::{Memberships, key_of};
use super::walk::Walk;
use crate::base::report::Cause;
use crate::base::time::Timestamp;
use crate::keyed::Shareable;
use crate::keyed::records::{Pinned, Seen};

impl<M: Shareable, S> OrderedSet<M, S> {
    /// Shows `each` the first live member that one walk finds, among those stamped no later than `until`.
    fn with_oldest<R>(
        &self,
        until: Timestamp,
        each: impl for<'g> Fn(&mut Pinned<'g, '_, Memberships<M>>, Seen<'g, Memberships<M>>) -> R,
    ) -> Option<R> {
        let (table, mut result) = (self.table(), None);
        let (nobody, now) = (Sequence(u64::MAX), table.context().now());
        let mut walk = Walk::new(self.order(), nobody, &(Timestamp::MIN..=until), Some(now));
        while result.is_none() && !walk.is_over() {
            table.pinned(|pinned| {
                walk.step(Direction::Ascending, pinned, |pinned, found| {
                    result.get_or_insert_with(|| each(pinned, found));
                });
            });
            self.keep_bound_afterwards();
        }
        result
    }

    /// The timestamp of the oldest live member that is not moving.
    #[cfg(feature = "tokio")]
    pub(crate) fn oldest_timestamp(&self) -> Option<Timestamp> {
        self.with_oldest(Timestamp::MAX, |_, found| found.timestamp())
    }

    pub(crate) fn pop_until(&self, until: Timestamp) -> Option<(Timestamp, M)>
    where
        M: Clone,
    {
        self.keep_bound();
        loop {
            let first = self.with_oldest(until, |_, found| key_of(&found));
            let second = self.with_oldest(until, |pinned, found| {
                if first.is_some_and(|first| first < key_of(&found)) {
                    return None;
                }
                // Both may panic, so they come before the removal.
                let (member, now) = (found.key().clone(), self.table().context().now());
                let is_taken =
                    pinned.end(&found, Cause::Removed, now) && !found.deadline.has_passed(now);
                // A clone that is not wanted is dropped unpinned.
                Some((is_taken, found.timestamp(), member))
            });
            match (first, second) {
                (_, Some(Some((true, timestamp, member)))) => return Some((timestamp, member)),
                (None, None) => return None,
                _ => {}
            }
        }
    }
}
