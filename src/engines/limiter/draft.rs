//! Putting a block together: which calls go in its ring, and which in its ledgers.

use std::sync::Arc;

use super::block::{Calls, Trailer};
use super::ledger::{DeadLedger, Ledger, Revision};
use super::limits::Limits;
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

/// A block that is being made. Each slot keeps one, for its buffers.
#[derive(Default)]
pub(crate) struct Draft {
    /// The calls that are in no ledger, oldest first.
    pub(super) calls: Vec<Charge>,
    ledgers: Vec<Ledger>,
    changes: Vec<Row>,
    merged: Vec<Row>,
}

/// What a new block is made of, besides the draft's calls.
pub(super) struct Recipe<'a> {
    pub(super) limits: &'a Limits,
    pub(super) queue: &'a Arc<DropQueue<DeadLedger>>,
    pub(super) ledgers: &'a [Ledger],
    pub(super) trailer: Trailer,
    /// A change to a call that is in the ledgers, if the reason is a correction. Otherwise an excess that
    /// was settled after its call's time, and so follows the draft's calls.
    pub(super) correction: Option<Row>,
    pub(super) reason: Reason,
    /// The ledgers keep what counts at this time.
    pub(super) as_of: Timestamp,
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

impl Draft {
    /// Takes the slot's draft, emptied of calls.
    pub(super) fn start<K: Shareable>(local: &mut Local<'_, Limiter<K>>) -> Box<Self> {
        let mut draft = local.scratch().take().unwrap_or_default();
        draft.calls.clear();
        draft
    }

    /// The block, and when its last call stops counting. The slot gets its draft back, unless that is large.
    pub(super) fn finish<K: Shareable>(
        mut self: Box<Self>,
        recipe: &Recipe<'_>,
        local: &mut Local<'_, Limiter<K>>,
    ) -> (SharedBlock<Calls>, Deadline) {
        let made = self.make(recipe, &mut local.retired().spares);
        *local.scratch() = (self.calls.len() <= 2 * MOST_CORRECTED).then_some(self);
        made
    }

    fn make(&mut self, recipe: &Recipe<'_>, spares: &mut Spares) -> (SharedBlock<Calls>, Deadline) {
        let (limits, reason, as_of) = (recipe.limits, recipe.reason, recipe.as_of);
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
        let moved = fitting.map_or(self.calls.len(), |_| 0);
        if moved > 0 || !recipe.ledgers.is_empty() || recipe.correction.is_some() {
            self.edit_ledgers(recipe, moved);
        }
        let calls = &self.calls[moved..];
        let deadline = state::deadline(limits, &self.ledgers, calls.last().map(|last| last.time));
        let (ledgers, trailer) = (self.ledgers.drain(..), recipe.trailer.clone());
        let block = Calls::allocate(format, capacity, calls, ledgers, trailer, as_of, spares);
        (block, deadline)
    }

    /// Makes the new ledgers, with the first `moved` calls in them, or none if all would be empty.
    fn edit_ledgers(&mut self, recipe: &Recipe<'_>, moved: usize) {
        for (index, lifetime) in recipe.limits.ledgers.iter().enumerate() {
            let old = recipe.ledgers.get(index).unwrap_or(&Ledger::EMPTY);
            let from = lifetime.oldest_live(recipe.as_of);
            let added = self.calls[..moved].iter().map(|call| Row {
                time: call.time,
                sum: Sum::of_one(call.cost),
            });
            // The changes must be in order of time. A call in the ledgers is no later than any in the ring.
            let (older, newer) = match recipe.reason {
                Reason::Correction => (recipe.correction, None),
                _ => (None, recipe.correction),
            };
            let changes = older.into_iter().chain(added).chain(newer);
            self.changes.clear();
            self.changes.reserve_exact(moved + 1);
            self.changes
                .extend(changes.filter(|row| row.time >= from).map(|row| Row {
                    time: lifetime.stamp(row.time),
                    ..row
                }));
            let revision = Revision {
                from,
                changes: &self.changes,
                merged: &mut self.merged,
            };
            let is_kept = self.changes.is_empty() && !old.is_mostly_before(from);
            self.ledgers.push(match is_kept {
                true => old.clone(),
                false => old.revised(revision, recipe.queue),
            });
        }
        if self.ledgers.iter().all(Ledger::is_empty) {
            self.ledgers.clear();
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
