//! Putting a block together: which calls go in its ring, and which in its ledgers.

use std::mem;
use std::sync::Arc;

use super::block::{Calls, Trailer};
use super::ledger::{DeadLedger, Ledger};
use super::limits::{Lifetime, Limits};
use super::ring::{Charge, Format};
use super::rows::{Row, Sum};
use super::state::{self, Limiter};
use crate::base::sync::sized;
use crate::base::time::{Deadline, Timestamp};
use crate::keyed::Shareable;
use crate::keyed::table::SharedBlock;
use crate::per_cpu::Local;
use crate::reclaim::{DropQueue, Spares};

/// The most calls in a ring. That bounds the work of a rebuild, and a key with no more never allocates,
/// which covers a limit of 1,000 and the room that it grows by.
const MOST_CALLS: usize = sized(1_280, 3);
/// The most that a correction leaves in a ring, since the next correction would copy them all again. It
/// covers a limit of 100, whose refunded keys then need no ledger.
const MOST_CORRECTED: usize = sized(128, 3);
/// The most under a resolution. A ledger then has one record for each time slot, and a larger ring would
/// take more memory than all of those, which is the row `rate-limiter/heap-slotted`.
const MOST_SLOTTED: usize = sized(47, 2);

/// A block that is being made.
pub(super) struct Draft<'a> {
    /// The calls that are in no ledger, oldest first.
    pub(super) calls: Vec<Charge>,
    /// Those of the block that it will replace.
    pub(super) ledgers: &'a [Ledger],
    pub(super) trailer: Trailer,
    /// A change to a call that is in the ledgers, if the reason is a correction. Otherwise an excess that
    /// was settled after its call's time, and so follows the draft's calls.
    correction: Option<Row>,
    pub(super) reason: Reason,
    /// The ledgers keep what counts at this time.
    as_of: Timestamp,
}

/// Why a block is made, which decides how many calls may stay in its ring.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reason {
    /// The calls are in order, and the ring is new or changes size.
    Growth,
    /// A call was given another cost.
    Correction,
    /// The ring cannot have the calls, since it must be neither ahead of the clock nor behind a ledger.
    Disorder,
}

impl Draft<'_> {
    /// An empty draft, which takes the slot's buffer for its calls.
    pub(super) fn new<K: Shareable>(local: &mut Local<'_, Limiter<K>>, as_of: Timestamp) -> Self {
        Self {
            calls: mem::take(local.scratch()),
            ledgers: &[],
            trailer: Trailer::default(),
            correction: None,
            reason: Reason::Growth,
            as_of,
        }
    }

    /// Gives a reserved call its final cost.
    pub(super) fn settle(&mut self, call: Charge, cost: u64) {
        // A call that is given no cost is no call.
        let calls = (cost > 0).into();
        let sum = Sum {
            cost: cost.into(),
            calls,
        } - Sum::of_one(call.cost);
        if cost > call.cost && call.time < self.as_of {
            // An excess that is later than its call is a cost with no call, which only a ledger can hold.
            let time = self.as_of;
            (self.reason, self.correction) = (Reason::Disorder, Some(Row { time, sum }));
            return;
        }
        // A refund, or an excess whose call's time has not passed, changes the call's own record. Calls of one
        // time and cost cannot be told apart, so any of them will do.
        let time = call.time;
        self.reason = Reason::Correction;
        match self.calls.iter().rposition(|&other| other == call) {
            Some(position) if cost == 0 => _ = self.calls.remove(position),
            Some(position) => self.calls[position].cost = cost,
            None => self.correction = Some(Row { time, sum }),
        }
    }

    /// The block, and when its last call stops counting. The slot gets its buffer back, unless that is large.
    pub(super) fn finish<K: Shareable>(
        mut self,
        table: &Limiter<K>,
        local: &mut Local<'_, Limiter<K>>,
    ) -> (SharedBlock<Calls>, Deadline) {
        let made = self.make(
            table.limits(),
            &table.drop_queue,
            &mut local.retired().spares,
        );
        if self.calls.len() <= 2 * MOST_CORRECTED {
            self.calls.clear();
            *local.scratch() = self.calls;
        }
        made
    }

    fn make(
        &mut self,
        limits: &Limits,
        queue: &Arc<DropQueue<DeadLedger>>,
        spares: &mut Spares,
    ) -> (SharedBlock<Calls>, Deadline) {
        let (reason, as_of) = (self.reason, self.as_of);
        let most = match reason {
            // Only a limit with time slots has a ledger of its own.
            _ if limits.ledgers.len() > 1 => MOST_SLOTTED,
            Reason::Correction => MOST_CORRECTED,
            _ => MOST_CALLS,
        };
        let may_stay = self.calls.len() <= most && reason != Reason::Disorder;
        let fitting = may_stay
            .then(|| Format::fitting(&self.calls, as_of))
            .flatten();
        let last_cost = self.calls.last().map_or(0, |last| last.cost);
        let capacity = capacity_for(self.calls.len(), limits).min(most + 1);
        // An emptied ring has room to fill up with calls of twice the last one's cost.
        let expected = last_cost.saturating_mul(2 * capacity as u64);
        let format = fitting.unwrap_or_else(|| Format::new(as_of, expected));
        let (moved, calls) = self.calls.split_at(fitting.map_or(self.calls.len(), |_| 0));
        let mut ledgers = Vec::new();
        if !moved.is_empty() || !self.ledgers.is_empty() || self.correction.is_some() {
            let each = limits.ledgers.iter().enumerate();
            ledgers
                .extend(each.map(|(index, &lifetime)| self.ledger(index, lifetime, moved, queue)));
        }
        if ledgers.iter().all(Ledger::is_empty) {
            ledgers.clear();
        }
        let deadline = state::deadline(limits, &ledgers, calls.last().map(|last| last.time));
        let trailer = mem::take(&mut self.trailer);
        let block = Calls::allocate(format, capacity, calls, ledgers, trailer, as_of, spares);
        (block, deadline)
    }

    /// The new ledger at `index`, with the `moved` calls in it.
    fn ledger(
        &self,
        index: usize,
        lifetime: Lifetime,
        moved: &[Charge],
        queue: &Arc<DropQueue<DeadLedger>>,
    ) -> Ledger {
        let old = self.ledgers.get(index).unwrap_or(&Ledger::EMPTY);
        let from = lifetime.oldest_live(self.as_of);
        let added = moved.iter().map(|call| Row {
            time: call.time,
            sum: Sum::of_one(call.cost),
        });
        // The changes must be in order of time. A call in the ledgers is no later than any in the ring.
        let mut changes: Vec<_> = match self.reason {
            Reason::Correction => self.correction.into_iter().chain(added).collect(),
            _ => added.chain(self.correction).collect(),
        };
        changes.retain(|row| row.time >= from);
        for row in &mut changes {
            row.time = lifetime.stamp(row.time);
        }
        match changes.is_empty() && !old.is_mostly_before(from) {
            true => old.clone(),
            false => old.revised(from, &changes, queue),
        }
    }
}

/// The cells for `len` calls, the tail and some growth. It is rounded, so that a spare block is likely to fit.
fn capacity_for(len: usize, limits: &Limits) -> usize {
    let wanted = len + len / 8 + sized(3, 1);
    let roomy = wanted
        .next_multiple_of((wanted.next_power_of_two() / 4).max(1))
        .max(2);
    // Unless calls are free or bring their own quota, there are never more than this.
    let quota = usize::try_from(limits.longest().quota).unwrap_or(usize::MAX);
    if len <= quota {
        roomy.min(quota.saturating_add(1))
    } else {
        roomy
    }
}
