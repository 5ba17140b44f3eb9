//! Sweeps: the upkeep that a caller asks for.

#[cfg(feature = "serde")]
use std::time::{Duration, Instant};

use super::locals::{Local, Locals, Owner};
use super::nesting::{self, MAX_DEPTH};
use super::pacer::MAX_BUDGET;
use super::status::Status;
use super::sweep_limit::SweepLimit;
use super::upkeep::ITEMS_PER_WRITE;
use crate::base::sync::{self, Ordering};
use crate::base::time::Timestamp;

/// A listener's write can move a timer that stands for many entries to another slot, so a sweep looks again.
/// It gives up after this many passes that find no such entry, since listeners may add due ones for ever.
const MORE_PASSES: usize = 3;

impl<O: Owner> Locals<O> {
    /// Does what is due, up to `limit`, and says whether any remains.
    ///
    /// A listener's writes go to another slot, and slots are swept again only a few times, or while
    /// entries that were there before are expiring. So it always returns.
    pub(crate) fn sweep(&self, owner: &O, limit: SweepLimit) -> bool {
        let context = owner.context();
        if nesting::depth(context) >= MAX_DEPTH {
            return false;
        }
        // On `Delivery::OnSweep` no write does this.
        self.fit();
        let now = context.now();
        let first = match limit {
            SweepLimit::NONE => 0,
            _ => self.next_swept.fetch_add(1, Ordering::Relaxed),
        };
        nesting::enter(context, || {
            let mut left = limit;
            let mut pass = |wanted: &dyn Fn(&Status) -> bool| {
                let (mut remains, mut found) = (false, false);
                for (index, _) in self.pool.iter_from(first) {
                    if let Some(mut local) = self.claim_if(index, wanted) {
                        local.state.has_shared_expiry = false;
                        remains |= local.report_due(owner, now, &mut left);
                        remains |= limit.entries > 0 && local.free_garbage(owner, limit.entries);
                        found |= local.state.has_shared_expiry;
                    }
                }
                (remains, found)
            };
            let (mut remains, _) = pass(&|_| true);
            let mut fruitless = 0;
            while O::ENTRIES_PER_TIMER > 1 && !remains && fruitless < MORE_PASSES {
                let found;
                (remains, found) = pass(&|status| status.next_timer().has_passed(now));
                fruitless += usize::from(!found);
            }
            // A listener's call may have found an expiry, and left it in a slot that had had its turn.
            remains |= pass(&Status::has_parcels).0;
            // Debt that is left after catching up would add up and swell the next trim. Until then it must stay,
            // since it is what makes writes keep up with listeners that add more than sweeps remove or free.
            if !remains && !(self.pool.iter()).any(|status| status.next_due().has_passed(now)) {
                self.pay_shared_debt(usize::MAX);
            }
            remains || self.claim_each(Status::has_parcels).next().is_some()
        })
    }

    /// Finds entries that have expired until `enough` says so, and leaves them in the outboxes.
    pub(crate) fn expire_unreported(&self, owner: &O, now: Timestamp, enough: impl Fn() -> bool) {
        for mut local in self.claim_each(|status| status.next_timer().has_passed(now)) {
            while !enough() && local.fire(owner, now, MAX_BUDGET, false).1 > 0 {
                local.postpone();
            }
            local.publish();
        }
    }

    /// Finds every entry that has expired, and reports as many as a write would.
    pub(crate) fn expire_all(&self, owner: &O, now: Timestamp) {
        self.expire_unreported(owner, now, || false);
        if let Some(local) = self.claim_each(Status::has_parcels).next() {
            self.after_write(owner, local, now);
        }
    }

    /// The number to give [`claim_for`](Self::claim_for) for the slot that has the least garbage.
    ///
    /// One thread at a time frees a slot's garbage. So what sweeps retire during a stall should be spread over
    /// the slots, and afterwards sweeps should leave the fullest to the writes.
    pub(crate) fn emptiest(&self) -> usize {
        let slots = self.pool.iter().take(sync::cores()).enumerate();
        let emptiest = slots.min_by_key(|(_, status)| status.unfreed.load(Ordering::Relaxed));
        emptiest.map_or(0, |(index, _)| index)
    }

    /// Does [`Local::flush`] in each slot that nobody holds, and gives back the spares of those that it empties.
    /// It also writes off their debts. Says whether more could be freed.
    pub(crate) fn flush(&self, owner: &O, entries: usize) -> bool {
        let mut remains = false;
        for mut local in self.claim_each(Status::needs_visit) {
            remains |= local.flush(owner, entries);
            local.retired().shrink_if_empty();
            local.write_off_debt();
        }
        remains
    }

    /// Reports the departures in free slots' outboxes, as far as what is `left` of a sweep goes. Says whether any remain.
    pub(crate) fn deliver_at_most(&self, owner: &O, left: &mut SweepLimit) -> bool {
        let mut remains = false;
        for mut local in self.claim_each(Status::has_parcels) {
            left.spend(local.deliver_backlog(owner, *left));
            remains |= local.status().has_parcels();
        }
        remains
    }

    /// Reports the departures that wait in outboxes, and expires nothing. It waits for a slot that is
    /// taken, up to `patience` in all, unless this thread may be its holder.
    #[cfg(feature = "serde")]
    pub(crate) fn deliver(&self, owner: &O, patience: Duration) {
        let context = owner.context();
        let may_wait = !patience.is_zero() && nesting::depth(context) == 0;
        let start = may_wait.then(Instant::now);
        for (index, status) in self.pool.iter().enumerate() {
            while status.has_parcels() {
                if let Some(mut local) = self.try_claim(index) {
                    nesting::enter(context, || local.deliver_backlog(owner, SweepLimit::NONE));
                    break;
                } else if start.is_none_or(|start| start.elapsed() >= patience) {
                    break;
                }
                std::thread::yield_now();
            }
        }
    }
}

impl<O: Owner> Local<'_, O> {
    /// Works until nothing is due or what is `left` of the sweep is used up, and says whether work remains.
    fn report_due(&mut self, owner: &O, now: Timestamp, left: &mut SweepLimit) -> bool {
        left.spend(self.deliver_backlog(owner, *left));
        // Other threads may cancel timers here as fast as they are purged.
        let mut to_purge = self.status().cancelled.load(Ordering::Relaxed);
        while left.entries > 0 {
            // A pin holds up all freeing, so a sweep takes none longer than a write's.
            let batch = MAX_BUDGET.min(left.entries);
            let (fired, with_moves) = self.fire(owner, now, batch, false);
            self.postpone();
            let mut work = with_moves.max(self.deliver_backlog(owner, *left));
            // What was fired beyond the batch is still in the outbox, and pays when a trim reports it.
            self.pay_debt(fired.min(batch));
            if work == 0 {
                work = self.purge(owner, batch.min(to_purge));
                to_purge -= work;
            }
            self.retired().free(3 * work, owner.context());
            self.publish();
            if work == 0 {
                self.state.wheel.shrink_if_empty();
                // The debt may be for timers in another slot.
                self.share_debt();
                self.write_off_debt();
                *self.scratch() = O::Scratch::default();
                break;
            }
            left.spend(work);
        }
        self.publish();
        let may_purge = to_purge > 0 && self.state.wheel.len() > 0;
        self.status().next_due().has_passed(now)
            || !self.state.outbox.is_empty()
            || (left.entries == 0 && may_purge)
    }

    /// Flushes and drops queued values for that many `entries`, and says whether more could be freed. It has a
    /// budget of its own, since notices that never end would otherwise leave it none.
    fn free_garbage(&mut self, owner: &O, entries: usize) -> bool {
        owner.drop_queued(self, entries);
        let remains = self.flush(owner, entries);
        // Freeing a large key pushes most of its values onto a drop queue.
        let is_queued = owner.drop_queued(self, entries);
        self.retired().shrink_if_empty();
        is_queued || remains
    }

    /// Frees up to [`ITEMS_PER_WRITE`] items of garbage for each of `entries`, and says whether more could be freed.
    ///
    /// No write can free a slot's garbage while a sweep holds the slot. So without this limit, a sweeper that gets
    /// little of a core would keep a stall's garbage from the writes.
    pub(crate) fn flush(&mut self, owner: &O, entries: usize) -> bool {
        let budget = entries.saturating_mul(ITEMS_PER_WRITE);
        budget > 0 && self.retired().sweep(budget, owner.context())
    }
}
