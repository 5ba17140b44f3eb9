//! How long a store's oldest departure has waited, for its statistics.

use std::time::Duration;

use super::locals::{Local, Locals, Owner, Refresh, SlotState};
use super::wheel::{Step, Timer};
use crate::base::time::Timestamp;
use crate::reclaim;

impl<O: Owner> Locals<O> {
    /// How long the oldest departure has waited to be found or reported.
    pub(crate) fn overdue(&self, owner: &O) -> Duration {
        let now = owner.context().now();
        for mut local in self.claim_each(|status| status.next_timer().has_passed(now)) {
            local.skip_stale_timers(owner, now);
        }
        self.next_deadline().lateness(now)
    }
}

impl<O: Owner> Local<'_, O> {
    /// Moves on the first timers if their entries have left or have later deadlines, so that they do
    /// not count as overdue. That may be a million, but each is work that a trim is then spared.
    fn skip_stale_timers(&mut self, owner: &O, now: Timestamp) {
        let SlotState { wheel, retired, .. } = &mut *self.state;
        loop {
            let timer = match wheel.step(now) {
                Step::Fired(timer) => timer,
                Step::Moved => continue,
                Step::Idle => break,
            };
            let filed_for = timer.due();
            match owner.refresh(timer, Refresh::Deadline, retired, &reclaim::pin()) {
                None => {}
                Some(timer) if timer.due() != filed_for => wheel.insert(timer, now),
                Some(timer) => {
                    wheel.put_back(timer);
                    break;
                }
            }
        }
        self.publish();
    }
}
