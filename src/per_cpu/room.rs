//! Expiry for a write that found the store full.

use super::locals::{Locals, Owner};
use super::pacer::{MAX_BUDGET, TRIM_EVERY};
use super::pool::home;
use crate::base::time::Timestamp;

/// How [`Locals::expire_for_room`] ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Expiry {
    Enough,
    NothingDue,
    /// Timers are due in a slot that another call holds.
    Busy,
}

impl<O: Owner> Locals<O> {
    /// Expires entries until `enough` says so. A write that `can_evict` also has enough after the work of
    /// the longest trim: a timer whose entry has been extended costs as much as one that expires, and a million
    /// of them may be due. A write that would refuse goes through them all.
    pub(crate) fn expire_for_room(
        &self,
        owner: &O,
        now: Timestamp,
        can_evict: bool,
        mut enough: impl FnMut() -> bool,
    ) -> Expiry {
        let (mut outcome, mut spent) = (Expiry::NothingDue, 0);
        for (index, status) in self.pool.iter_from(home()) {
            if !status.next_timer().has_passed(now) {
                continue;
            }
            let Some(mut local) = self.try_claim(index) else {
                outcome = Expiry::Busy;
                continue;
            };
            loop {
                let (_, work) = local.fire(owner, now, TRIM_EVERY, false);
                spent += TRIM_EVERY;
                // Asked before the listeners run, since they may write and take the permit.
                let done = enough() || can_evict && spent >= MAX_BUDGET;
                local.deliver_and_free(owner);
                local.publish();
                if done {
                    return Expiry::Enough;
                } else if work == 0 {
                    break;
                }
            }
        }
        outcome
    }
}
