//! Firing a slot's timers, a batch at a time and in deadline order.

use super::locals::{FiringLimit, Local, Owner};
use super::pacer::TRIM_EVERY;
use super::wheel::{Step, Timer};
use crate::base::time::{Deadline, Timestamp};
use crate::reclaim;

impl<O: Owner> Local<'_, O> {
    /// Expires about `limit` entries. Returns the work of the timers that fired, and the same plus one for
    /// each that moved down the wheel. The second is zero only if nothing was due.
    pub(super) fn fire(
        &mut self,
        owner: &O,
        now: Timestamp,
        limit: usize,
        is_paced: bool,
    ) -> (usize, usize) {
        let state = &mut *self.state;
        let now = state.wheel.time(now);
        let mut moves = 0;
        // Credit shows that timers are each using up a whole budget, so most of a batch would only be put back.
        // The second is taken to learn which deadline comes next.
        let batch = if is_paced && state.pacer.credit > 0 {
            2
        } else {
            limit
        };
        while state.firing.len() < batch && state.firing.len() + moves < limit {
            match state.wheel.step(now) {
                Step::Fired(timer) => {
                    timer.prefetch();
                    state
                        .wheel
                        .upcoming(2 * TRIM_EVERY)
                        .inspect(|later| later.prefetch());
                    state.firing.push(timer);
                }
                Step::Moved => moves += 1,
                Step::Idle => break,
            }
        }
        let work = match state.firing.is_empty() {
            true => 0,
            false => self.fire_batch(owner, now, limit, is_paced),
        };
        (work, work + moves)
    }

    /// No later than the next timer to fire, in this batch or after it.
    fn next_due(&self) -> Deadline {
        (self.state.firing.last()).map_or_else(|| self.state.wheel.next_due(), Timer::due)
    }

    fn fire_batch(&mut self, owner: &O, now: Timestamp, limit: usize, is_paced: bool) -> usize {
        let (guard, firing) = (reclaim::pin(), &mut self.state.firing);
        owner.prefetch(firing, &guard);
        firing.reverse();
        let (mut work, debt) = (0, self.state.pacer.debt);
        while work < limit
            && let Some(timer) = (self.state.firing).pop_if(|timer| timer.due().has_passed(now))
        {
            let (due, until) = (timer.due(), self.next_due());
            let entries = limit - work;
            let firing = FiringLimit {
                now,
                entries,
                until,
                is_paced,
            };
            let fired = owner.fire(timer, firing, self, &guard);
            work += fired.work;
            self.state.has_shared_expiry |= fired.has_shared_expiry;
            match fired.again {
                // It is still the first, so it keeps its turn, and need not go through the wheel's levels.
                Some(again) if again.due() <= self.next_due() && again.due() != Deadline::NEVER => {
                    self.state.firing.push(again);
                }
                // The wheel's cursor must stay behind it, or it would lose its place.
                Some(again) => self.schedule(again, due.timestamp()),
                None => {}
            }
        }
        let state = &mut *self.state;
        if !is_paced {
            // The timers that are filed again outside a trim leave no debt, which would add up and swell the next trim.
            state.pacer.debt = debt;
        }
        (state.firing.drain(..)).for_each(|timer| state.wheel.put_back(timer));
        work
    }
}
