//! How much upkeep a slot's writes do, and which other slot they help.
//!
//! * **Debt.** Each write, and each timer that it files or that its trim files again, adds one to its slot's debt.
//!   Each timer that fires, or that a trim purges, pays one. Moving a timer down the wheel pays nothing. A trim writes
//!   off a small debt when nothing more is due. A large one fades instead, since its entries may yet expire, or be in
//!   a slot that has not had its turn. A restore leaves no debt, nor does a sweep that catches up.
//! * **Budget.** One write in [`TRIM_EVERY`] trims, by up to [`USUAL_BUDGET`]. While more than that is
//!   owed every write trims, by what is owed, up to [`MAX_BUDGET`]. Only listeners that write more than
//!   that for each outside write run up a debt so large that [`DEBT_PER_EXTRA`] lifts the cap. That extra also pays
//!   for freeing what they replace or remove.
//! * **Credit.** A timer that stands for many entries may do more than the budget, and later trims then
//!   fire nothing until that is used up.
//! * **Delay.** A write may let timers wait, if they would mostly find their work done. Its trim then fires
//!   none until the first is that late. Sweeps, and writes that need room, do not wait.
//! * **Rounds.** Each trim looks at one other slot in turn, and visits it if it has had no write since the
//!   last look. A visit to a slot that is in use would push its writer to another.
//! * **Batches.** A window or a rollup does the upkeep of many writes at once, and can count its backlog. It works at
//!   the same two rates, by [`batch_budget`] and [`pause_when_behind`]. Only a window's nested writes leave debt.

use std::mem;

use super::status::{Slots, Status};
use crate::base::sync::{Ordering, sized};
use crate::base::time::Span;

/// Enough writes to share the fixed cost of a trim, and few enough that one trim stays short.
pub(crate) const TRIM_EVERY: usize = sized(8, 2);
/// Twice what the writes between two trims owe, so that a backlog shrinks while writes go on.
pub(super) const USUAL_BUDGET: usize = 2 * TRIM_EVERY;
/// It bounds the time that one write spends on a backlog.
pub(super) const MAX_BUDGET: usize = 8 * USUAL_BUDGET;
/// This much debt adds one to the budget, so that no rate of nested writes outruns the trims. A debt fades by the
/// same share, so under steady nested writes the extra budget comes to match their rate.
const DEBT_PER_EXTRA: usize = 256;
/// A write may work off one in this many items of a backlog, so none does more than a small share.
const BACKLOG_PER_EXTRA: usize = 2_048;

/// Raises `budget` to a write's share of `backlog`. The writes that work off a burst then grow with the logarithm
/// of its size.
#[inline]
pub(crate) fn with_share_of(backlog: usize, budget: usize) -> usize {
    budget.max(backlog / BACKLOG_PER_EXTRA)
}

/// Raises `budget` to a write's share of a wheel's `timers`, but not past [`MAX_BUDGET`]. A window drops its dead
/// entries a chunk at a time, whereas each timer costs about as much as a write.
#[inline]
pub(super) fn with_share_of_timers(timers: usize, budget: usize) -> usize {
    budget.max((timers / BACKLOG_PER_EXTRA).min(MAX_BUDGET))
}

/// Adds to `budget` the extra that `debt` calls for.
#[inline]
pub(crate) fn with_extra_for(debt: usize, budget: usize) -> usize {
    budget.saturating_add(debt / DEBT_PER_EXTRA)
}

#[inline]
fn usual_budget(writes: usize) -> usize {
    writes.saturating_mul(USUAL_BUDGET / TRIM_EVERY)
}

/// The budget of upkeep that is done once for this many `writes`.
pub(crate) fn batch_budget(writes: usize) -> usize {
    usual_budget(writes).max(MAX_BUDGET)
}

/// The writes until the next upkeep, after one that used up `budget` and left a backlog. Each write then pays for
/// [`MAX_BUDGET`], so the backlog goes quickly, and a large step is still followed by a pause.
pub(crate) fn pause_when_behind(budget: usize) -> usize {
    budget / MAX_BUDGET
}

/// Looks at slots, shards or queues in turn, to find those that have no writes of their own to do their upkeep.
#[derive(Default)]
pub(crate) struct Round {
    turn: usize,
    /// Each one's count at the last look.
    seen: Vec<usize>,
}

impl Round {
    /// Which of `len` has its turn.
    #[inline]
    pub(crate) fn turn(&mut self, len: usize) -> usize {
        self.turn %= len.max(1);
        self.turn
    }

    /// Notes the `count` that the writes of the one at `index` keep, and says whether it differs from the last look's.
    #[inline]
    pub(crate) fn has_changed(&mut self, index: usize, count: usize) -> bool {
        if index >= self.seen.len() {
            self.seen.resize(index + 1, 0);
        }
        mem::replace(&mut self.seen[index], count) != count
    }

    #[inline]
    pub(crate) fn move_on(&mut self) {
        self.turn += 1;
    }
}

/// The result of a trim.
#[derive(Clone, Copy, Default)]
pub(super) struct Trimmed {
    pub(super) paid: usize,
    pub(super) remains: bool,
    /// Whether timers are still due, as they are while the slot's credit is being used up.
    pub(super) is_put_off: bool,
}

impl Trimmed {
    #[inline]
    pub(super) fn and(self, other: Self) -> Self {
        Self {
            paid: self.paid + other.paid,
            remains: self.remains || other.remains,
            is_put_off: self.is_put_off || other.is_put_off,
        }
    }
}

#[derive(Default)]
pub(super) struct Pacer {
    /// The upkeep that is owed, in timers or entries.
    pub(super) debt: usize,
    /// What a trim did beyond its budget, which is taken off the budgets of later trims.
    pub(super) credit: usize,
    /// How late trims let timers be.
    pub(super) delay: Span,
    /// Whether the last trim left so much owed that every write trims.
    pub(super) is_behind: bool,
    pub(super) round: Round,
    /// How many more trims look at no slot.
    pause: u8,
}

impl Pacer {
    /// The budget of a trim that follows this many `writes`.
    #[inline]
    pub(super) fn budget(&self, writes: usize) -> usize {
        with_extra_for(
            self.debt,
            self.debt.min(MAX_BUDGET).max(usual_budget(writes)),
        )
    }

    /// Cuts a debt down to the entries and garbage that are `held`, so that a trim takes only a share. Overwrites add
    /// debt that no timer pays. A debt whose extra is small anyway is left alone: counting reads every slot, and with
    /// less the backlog in `a_listener_that_adds_three_hundred_keys_for_each_write` would stay.
    #[cold]
    pub(super) fn limit_debt(&mut self, held: impl FnOnce() -> usize) {
        let harmless = 3 * MAX_BUDGET * DEBT_PER_EXTRA;
        if self.debt > harmless {
            self.debt = self.debt.min(held().max(harmless));
        }
    }

    /// Ends a trim that followed this many `writes`, and began with `debt_before`.
    #[inline]
    pub(super) fn pay(&mut self, writes: usize, debt_before: usize, trimmed: Trimmed) {
        let is_large = debt_before > MAX_BUDGET;
        // A trim that is using up credit leaves due timers unfired, and so may seem to have run out of work.
        let paid = if trimmed.remains || is_large && trimmed.is_put_off {
            trimmed.paid
        } else if is_large {
            // More than ordinary writes add, so that they do not keep a debt going.
            with_extra_for(self.debt, usual_budget(writes))
        } else {
            self.debt
        };
        self.debt = self.debt.saturating_sub(paid);
        self.is_behind = self.debt >= USUAL_BUDGET;
    }

    /// The slot whose turn it is, if nobody has written there since the last look. If somebody has,
    /// the next `pause` calls look at none.
    pub(super) fn quiet_slot<'s>(
        &mut self,
        own: usize,
        slots: &'s dyn Slots,
        pause: u8,
    ) -> Option<(usize, &'s Status)> {
        if self.pause > 0 {
            self.pause -= 1;
            return None;
        }
        let turn = self.round.turn(slots.len());
        if turn != own
            && let Some(status) = slots.status(turn)
        {
            if !(self.round).has_changed(turn, status.writes.load(Ordering::Relaxed)) {
                return Some((turn, status));
            }
            self.pause = pause;
        }
        self.round.move_on();
        None
    }
}
