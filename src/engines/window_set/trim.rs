//! Removing the oldest members: the count bound, and both trims.
//!
//! A call that finds too many members reads the versioned length, then the clock, then picks one member:
//! an expired one if there is any, or else the oldest. It pushes that very version out only if the
//! versioned length is still as it read it. Any call may do so for any other, so nobody waits, and timers
//! play no part.

use std::ops::RangeInclusive;

use super::OrderedSet;
use super::entry::{Direction, OrderEntry, OrderKey};
use super::order::{List, Memberships, Order, find_version, key_of};
use super::versioned_len::Reading;
use super::walk::Walk;
use crate::base::report::Cause;
use crate::base::time::Timestamp;
use crate::keyed::Shareable;
use crate::keyed::records::{Pinned, Seen};

/// A member that has expired at `now`, or else the oldest.
pub(super) fn next_to_go<'g, M: Shareable>(
    order: &Order,
    pinned: &Pinned<'g, '_, Memberships<M>>,
    now: Timestamp,
) -> Option<Seen<'g, Memberships<M>>> {
    let mut best: Option<((bool, OrderKey), _)> = None;
    for list in [List::Regular, List::Exceptions, List::Deadlines] {
        // The first entry of the list that is known to be current.
        let mut front = OrderKey::LAST;
        let (start, guard) = (OrderKey::FIRST, pinned.guard);
        order.scan(list, start, Direction::Ascending, guard, |run| {
            for entry @ OrderEntry { key, locator } in run.take_while(move |e| e.key < front) {
                // A spare entry still leads to its member, whose current one may have been passed. The sequence
                // number comes first, since two members with one hash can have the same `locator`.
                let moved = || pinned.find(locator.hash(), |other| locator.is_for(other.joined));
                let Some(found) = find_version(pinned, entry).or_else(moved) else {
                    continue;
                };
                let rank = (!found.deadline.has_passed(now), key_of(&found));
                if best.as_ref().is_none_or(|(least, _)| rank < *least) {
                    best = Some((rank, found));
                }
                if found.value().sequence == key.sequence {
                    front = key;
                    break;
                }
            }
        });
    }
    best.map(|(_, found)| found)
}

impl<M: Shareable, S> OrderedSet<M, S> {
    /// Brings the set within `max_len`. Every call that may have raised the versioned length ends with this.
    #[inline]
    pub(crate) fn keep_bound(&self) {
        while let Some(seen) = self.order().len.excess() {
            self.shed_one(Cause::Overflow, || Some(seen));
        }
    }

    /// The same, for a call that already has its result. A panic in the clock is counted, and leaves the excess to
    /// the next call, since unwinding would lose that result.
    #[inline]
    pub(crate) fn keep_bound_afterwards(&self) {
        self.table().context().contain(|| self.keep_bound());
    }

    /// Tries to remove one member. A live one goes only if `excess` gives a reading that still holds.
    fn shed_one(&self, cause: Cause, excess: impl FnOnce() -> Option<Reading>) -> bool {
        let (order, now) = (self.order(), self.table().context().now());
        self.table().pinned(|pinned| {
            let Some(found) = next_to_go(order, pinned, now) else {
                return false;
            };
            if found.deadline.has_passed(now) {
                return pinned.end(&found, Cause::Expired, now);
            }
            excess().is_some_and(|seen| order.len.claim(seen, || pinned.end(&found, cause, now)))
        })
    }

    pub(crate) fn trim_to_len(&self, len: usize) {
        self.keep_bound();
        let counted = &self.order().len;
        // Read afresh for each claim, or a stream of inserts could hold the trim off for ever.
        let excess = || Some(counted.read()).filter(|seen| seen.members() > len);
        // A listener may put members back, so it removes no more than were too many at the start.
        let mut left = counted.read().members().saturating_sub(len);
        while left > 0 && excess().is_some() {
            left -= usize::from(self.shed_one(Cause::Removed, excess));
        }
        self.keep_bound();
    }

    pub(crate) fn remove_range(&self, range: &RangeInclusive<Timestamp>) {
        self.keep_bound();
        let newcomers = self.order().sequences.cutoff();
        let mut walk = Walk::new(self.order(), newcomers, range, None);
        while !walk.is_over() {
            let now = self.table().context().now();
            self.table().pinned(|pinned| {
                walk.step(Direction::Ascending, pinned, |pinned, found| {
                    pinned.end(&found, Cause::Removed, now);
                });
            });
        }
        self.keep_bound();
    }
}
