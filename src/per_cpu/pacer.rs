//! How much upkeep a slot's writes do, and which other slot they help.
//!
//! * **Debt.** Each write, and each timer that is filed or filed again, adds one to its slot's debt.
//!   Each timer that fires or is purged pays one. Moving a timer down the wheel pays nothing. The debt
//!   is written off when nothing more is due, and a large one only after a round of visits has shown that.
//! * **Budget.** One write in [`TRIM_EVERY`] trims, by up to [`USUAL_BUDGET`]. While more than that is
//!   owed every write trims, by what is owed, up to [`MAX_BUDGET`]. Only listeners that write more than
//!   that for each outside write run up a debt so large that [`DEBT_PER_EXTRA`] lifts the cap.
//! * **Credit.** A timer that stands for many entries may do more than the budget, and later trims then
//!   fire nothing until that is used up.
//! * **Rounds.** Each trim looks at one other slot in turn, and visits it if it has had no write since the
//!   last look. A visit to a slot that is in use would push its writer to another.

use std::mem;

use super::status::{Slots, Status};
use crate::base::sync::{Ordering, sized};

/// Enough writes to share the fixed cost of a trim, and few enough that one trim stays short.
pub(super) const TRIM_EVERY: usize = sized(8, 2);
/// Twice what the writes between two trims owe, so that a backlog shrinks while writes go on.
pub(super) const USUAL_BUDGET: usize = 2 * TRIM_EVERY;
/// It bounds the time that one write spends on a backlog.
pub(super) const MAX_BUDGET: usize = 8 * USUAL_BUDGET;
/// This much debt adds one to the budget, so that no rate of nested writes outruns the trims.
const DEBT_PER_EXTRA: usize = 256;

#[derive(Default)]
pub(super) struct Pacer {
    /// The upkeep that is owed, in timers or entries.
    pub(super) debt: usize,
    /// What a trim did beyond its budget, which is taken off the budgets of later trims.
    pub(super) credit: usize,
    /// Whether the last trim left so much owed that every write trims.
    pub(super) is_behind: bool,
    /// The slot to look at next.
    turn: usize,
    /// How many more trims look at no slot.
    pause: u8,
    /// The slots that have had their turn since work was last left undone.
    passed: usize,
    /// Each slot's number of writes at the last look.
    writes_seen: Vec<usize>,
}

impl Pacer {
    /// The budget of a trim that follows this many `writes`.
    #[inline]
    pub(super) fn budget(&self, writes: usize) -> usize {
        let usual = writes * (USUAL_BUDGET / TRIM_EVERY);
        self.debt.min(MAX_BUDGET).max(usual) + self.debt / DEBT_PER_EXTRA
    }

    /// Ends a trim that began with `debt_before`, did `work`, and saw whether more `remains`.
    #[inline]
    pub(super) fn pay(&mut self, debt_before: usize, work: usize, remains: bool) {
        if remains {
            self.passed = 0;
        }
        let is_round_over = self.passed > self.writes_seen.len();
        self.debt = match remains || debt_before > MAX_BUDGET && !is_round_over {
            true => self.debt.saturating_sub(work),
            false => 0,
        };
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
        self.writes_seen.resize(slots.len(), 0);
        self.turn %= self.writes_seen.len();
        if self.turn != own
            && let Some(status) = slots.status(self.turn)
        {
            let writes = status.writes.load(Ordering::Relaxed);
            if mem::replace(&mut self.writes_seen[self.turn], writes) == writes {
                return Some((self.turn, status));
            }
            self.pause = pause;
        }
        self.move_on();
        None
    }

    /// Passes the turn to the next slot.
    #[inline]
    pub(super) fn move_on(&mut self) {
        self.turn += 1;
        self.passed += 1;
    }
}
