//! Removing the oldest members: the count bound, and both trims.
//!
//! A call that finds too many members reads the headcount, then the clock, then picks one member:
//! an expired one if there is any, or else the oldest. It pushes that very version out only if the
//! headcount is still as it read it. Any call may do so for any other, so nobody waits, and timers
//! play no part.

use std::ops::{Bound, ControlFlow};

use super::engine::Shared;
use super::headcount::Reading;
use super::hint::{Hint, Place};
use super::order::{List, Membership, Order};
use super::walk::Walk;
use crate::base::report::Cause;
use crate::base::time::Timestamp;
use crate::cores::keyed::{Pick, Picker, Shareable};
use crate::cores::support::Direction;

/// A member that has expired at `now`, or else the oldest.
pub(super) fn next_to_go<'g, M: Shareable>(
    order: &Order,
    picker: &Picker<'g, M, Membership>,
    now: Timestamp,
) -> Option<Pick<'g, M, Membership>> {
    let mut best: Option<((bool, Place), _)> = None;
    for list in [List::Regular, List::Exceptions, List::Deadlines] {
        // The first hint of the list that is known to be current.
        let mut front = None;
        let from_the_front = (Bound::Unbounded, Direction::Ascending);
        order.scan(
            list,
            from_the_front,
            picker.guard(),
            |Hint { place, lead }| {
                if front.is_some_and(|front| front < place) {
                    return ControlFlow::Break(());
                }
                // A spare hint still leads to its member, whose current one may have been passed.
                let Some(pick) = picker.find(lead.hash(), |version| lead.is_for(version.joined))
                else {
                    return ControlFlow::Continue(());
                };
                let seen = pick.seen();
                let (time, serial) = (seen.timestamp, seen.contents.serial);
                let rank = (!seen.deadline.has_passed(now), Place { time, serial });
                if best.as_ref().is_none_or(|(least, _)| rank < *least) {
                    best = Some((rank, pick));
                }
                if serial != place.serial {
                    return ControlFlow::Continue(());
                }
                front = Some(place);
                ControlFlow::Break(())
            },
        );
    }
    best.map(|(_, pick)| pick)
}

impl<M: Shareable, S> Shared<M, S> {
    /// Brings the set within `max_len`. Every call that may have raised the headcount ends with this.
    #[inline]
    pub(super) fn keep_bound(&self) {
        let order = self.order();
        let Some(max_len) = order.max_len else { return };
        while let seen = order.headcount().read()
            && seen.members() > max_len
        {
            self.shed_one(Cause::Overflow, || Some(seen));
        }
    }

    /// Tries to remove one member. A live one goes only if `excess` gives a reading that still holds.
    fn shed_one(&self, cause: Cause, excess: impl FnOnce() -> Option<Reading>) -> bool {
        let (order, now) = (self.order(), self.table().context().now());
        self.table().pick(|picker| {
            let Some(pick) = next_to_go(order, picker, now) else {
                return false;
            };
            if pick.seen().deadline.has_passed(now) {
                return picker.end(&pick, Cause::Expired, now);
            }
            excess().is_some_and(|seen| {
                order
                    .headcount()
                    .claim(seen, || picker.end(&pick, cause, now))
            })
        })
    }

    pub(super) fn trim_to_len(&self, len: usize) {
        self.keep_bound();
        let headcount = self.order().headcount();
        // Read afresh for each claim, or a stream of inserts could hold the trim off for ever.
        let excess = || Some(headcount.read()).filter(|seen| seen.members() > len);
        // A listener may put members back, so it removes no more than were too many at the start.
        let mut left = headcount.read().members().saturating_sub(len);
        while left > 0 && excess().is_some() {
            left -= usize::from(self.shed_one(Cause::Removed, excess));
        }
        self.keep_bound();
    }

    pub(super) fn trim_before(&self, timestamp: Timestamp) {
        self.keep_bound();
        let mut walk = Walk::new(self.order(), self.order().next_serial(), ..timestamp);
        while !walk.is_over() {
            let now = self.table().context().now();
            self.table().pick(|picker| {
                walk.step(Direction::Ascending, picker, |picker, pick| {
                    picker.end(&pick, Cause::Removed, now);
                });
            });
        }
        self.keep_bound();
    }
}
