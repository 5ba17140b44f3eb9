//! The changes that can be made to a key that has an entry.
//!
//! Each fails, having changed nothing that a reader can see, if another came first. All but an append
//! freeze the ring, make a successor and swap the pointer. A thread that stops in between holds nobody
//! up: whoever finds the ring frozen makes a successor with its own change.

use super::At;
use super::block::OwnedBlock;
use super::draft::{Draft, Reason, Recipe};
use super::judge::Heads;
use super::limits::Limits;
use super::ring::Charge;
use super::rows::{Row, Sum};
use super::state::{State, Terms};
use crate::base::report::Cause;
use crate::base::sync::sized;
use crate::base::time::{Deadline, Timestamp};
use crate::cores::keyed::Shareable;
use crate::reclaim::Weight;

/// A smaller ring is not worth shrinking.
const SMALL_RING: usize = sized(32, 3);

/// `CONTENDED_HINT_EVERY` calls within `CONTENDED_NANOS` are taken to be from several cores. Only one in that
/// many then stores its hints, so that the header stays in all their caches.
const CONTENDED_NANOS: u64 = 1_000;
const CONTENDED_HINT_EVERY: usize = 4;

#[derive(Clone, Copy)]
enum Change {
    Nothing,
    Add(Charge),
    /// Gives a call another cost, or takes it out if that is zero.
    Settle(Charge, u64),
}

impl<K: Shareable> State<'_, K> {
    /// Values a call that was judged at `now`.
    #[inline(always)]
    pub(super) fn add(
        &self,
        (table, local): At<'_, '_, K>,
        call: Charge,
        (terms, heads): (Terms<'_>, Heads),
        now: Timestamp,
    ) -> bool {
        if call.time > now
            || !self.ring.has_room(&heads.live, call)
            || terms.booked_until(now).is_some()
        {
            return self
                .rebuild((table, local), Change::Add(call), now)
                .is_some();
        }
        let expired = self.expired(table, terms, heads.longest, now);
        if !self.ring.append(call) {
            return false;
        }
        let is_recent =
            |time: Timestamp| now.as_nanos().wrapping_sub(time.as_nanos()) < CONTENDED_NANOS;
        let earlier = self.ring.capacity().saturating_sub(CONTENDED_HINT_EVERY);
        let is_contended = is_recent(self.as_of()) && is_recent(self.ring.time(earlier));
        if !is_contended || self.ring.index(0).is_multiple_of(CONTENDED_HINT_EVERY) {
            self.block.set_hints(heads.hints);
        }
        self.dismiss((table, local), expired);
        true
    }

    /// Changes the cost of one of the key's calls that still counts.
    pub(super) fn settle(
        &self,
        (table, local): At<'_, '_, K>,
        call: Charge,
        cost: u64,
        now: Timestamp,
    ) -> bool {
        let limits = table.limits();
        let Some(deadline) = self.rebuild((table, local), Change::Settle(call, cost), now) else {
            return false;
        };
        if cost == 0 && call.time >= limits.longest().lifetime.oldest_live(now) {
            local.count_gone(Cause::Removed, 1);
        }
        if deadline.has_passed(now) {
            table.close_early(local, self.entry);
        } else if deadline < self.deadline(limits) {
            table.file_earlier_timer(local, self.entry, now);
        }
        true
    }

    /// Ends the entry. The calls that still count leave for `cause`.
    pub(super) fn end(&self, (table, local): At<'_, '_, K>, cause: Cause, now: Timestamp) -> bool {
        let ended = self.ring.freeze() && self.swap((table, local), None, now);
        if ended {
            local.count_gone(cause, self.live(table.limits(), now).1);
        }
        ended
    }

    /// Shrinks a block that is mostly expired. If that loses, the winner's block is as good.
    pub(super) fn tidy(&self, (table, local): At<'_, '_, K>, now: Timestamp) {
        let (limits, capacity) = (table.limits(), self.ring.capacity());
        let in_ring = capacity - self.head(limits.longest, limits.oldest_live(now));
        let mut ledgers = self.block.ledgers().iter().zip(&limits.ledgers);
        // A ring that feeds a ledger starts empty.
        let is_sparse = ledgers.len() == 0 && capacity > SMALL_RING.max(4 * in_ring);
        if is_sparse || ledgers.any(|(it, lifetime)| it.is_mostly_before(lifetime.oldest_live(now)))
        {
            self.rebuild((table, local), Change::Nothing, now);
        }
    }

    /// Replaces the block, or ends the entry if no call is left. Returns the key's new deadline.
    #[inline(never)]
    fn rebuild(
        self,
        (table, local): At<'_, '_, K>,
        change: Change,
        now: Timestamp,
    ) -> Option<Deadline> {
        self.ring.freeze().then_some(())?;
        let (limits, mut draft) = (table.limits(), Draft::start(local));
        let (reason, correction) = self.apply(limits, change, &mut draft.calls, now);
        let recipe = Recipe {
            limits,
            queue: &table.drop_queue,
            ledgers: self.block.ledgers(),
            correction,
            reason,
            as_of: now,
        };
        let (block, deadline) = draft.finish(&recipe, local);
        let block = (!deadline.has_passed(now)).then_some(block);
        self.swap((table, local), block, now).then_some(deadline)
    }

    /// Adds to `calls` those of the ring that still count, with `change` made. Returns the part of it that
    /// is for the ledgers.
    fn apply(
        &self,
        limits: &Limits,
        change: Change,
        calls: &mut Vec<Charge>,
        now: Timestamp,
    ) -> (Reason, Option<Row>) {
        (self.ring).copy_into(self.head(limits.longest, limits.oldest_live(now)), calls);
        let (call, cost) = match change {
            Change::Nothing => return (Reason::Growth, None),
            Change::Add(call) => {
                calls.push(call);
                let is_in_order =
                    call.time == now && self.terms(limits).booked_until(now).is_none();
                return (
                    if is_in_order {
                        Reason::Growth
                    } else {
                        Reason::Disorder
                    },
                    None,
                );
            }
            Change::Settle(call, cost) => (call, cost),
        };
        // Calls of one time and cost cannot be told apart, so any of them will do.
        match calls.iter().rposition(|&other| other == call) {
            Some(position) if cost == 0 => _ = calls.remove(position),
            Some(position) => calls[position].cost = cost,
            None => {
                let new = if cost == 0 {
                    Sum::default()
                } else {
                    Sum::of_one(cost)
                };
                let (time, sum) = (call.time, new - Sum::of_one(call.cost));
                return (Reason::Correction, Some(Row { time, sum }));
            }
        }
        (Reason::Correction, None)
    }

    /// Puts `new`, or null, in the place of the frozen block, and counts what had expired in that.
    fn swap(&self, (table, local): At<'_, '_, K>, new: Option<OwnedBlock>, now: Timestamp) -> bool {
        let (limits, link) = (table.limits(), &self.entry.get().body.0);
        let Ok(swapped) = link.replace(Some(self.block.0), new, self.entry.guard) else {
            return false;
        };
        let ledgers = self.block.ledgers().iter().zip(&limits.ledgers);
        let released = ledgers.map(|(ledger, lifetime)| {
            ledger.weight(
                swapped
                    .new
                    .map_or(Timestamp::MAX, |_| lifetime.oldest_live(now)),
            )
        });
        let weight = Weight::plain(self.block.bytes() + released.sum::<usize>());
        local
            .retired()
            .retire(swapped.old.expect("it replaced a block"), weight);
        let expired = self.expired(table, self.terms(limits), self.live(limits, now).0, now);
        self.dismiss((table, local), expired);
        true
    }
}
