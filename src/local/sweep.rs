//! Sweeps: the upkeep that a caller asks for.

use std::time::Duration;

use super::nesting::{self, MAX_DEPTH};
use super::status::Status;
use super::{Local, Locals, Owner};
use crate::base::sync::Ordering;
use crate::base::time::Timestamp;

/// The most timers that a sweep fires under one pin.
const BATCH: usize = 32;

impl<O: Owner> Locals<O> {
    /// Does about `limit` entries' worth of what is due, and says whether any remains.
    ///
    /// A listener's writes go to another slot, and a slot is swept again only while entries that were
    /// there before are expiring, so it always returns.
    pub(crate) fn sweep(&self, owner: &O, limit: usize) -> bool {
        let context = owner.context();
        if nesting::depth(context) >= MAX_DEPTH {
            return false;
        }
        let now = context.now();
        let first = match limit {
            usize::MAX => 0,
            _ => self.next_swept.fetch_add(1, Ordering::Relaxed),
        };
        nesting::enter(context, || {
            let all = self.pool.iter_from(first);
            let mut all = all.filter_map(|(index, _)| self.try_claim(index));
            let mut left = limit;
            let mut pass = |slots: &mut dyn Iterator<Item = Local<'_, O>>| {
                slots.fold((false, false), |(remains, repeats), mut local| {
                    local.state.has_shared_expiry = false;
                    let more = local.sweep(owner, now, &mut left, limit);
                    (remains || more, repeats || local.state.has_shared_expiry)
                })
            };
            let (mut remains, mut repeats) = pass(&mut all);
            // A listener's write may have moved a timer that stands for many entries to its own slot.
            while repeats && !remains {
                (remains, repeats) =
                    pass(&mut self.claim_each(|status| status.next_timer().has_passed(now)));
            }
            // A listener's call may have found an expiry, and left it in a slot that had had its turn.
            remains |= pass(&mut self.claim_each(Status::has_parcels)).0;
            remains || self.claim_each(Status::has_parcels).next().is_some()
        })
    }

    /// Frees all garbage that no other thread is reading or holding, and gives back the spares.
    pub(crate) fn flush(&self, owner: &O) {
        for mut local in self.claim_each(|status| status.needs_visit.load(Ordering::Relaxed)) {
            local.retired().flush(usize::MAX, owner.context());
            local.retired().shrink_if_empty();
            local.pay(0, false);
        }
    }

    /// Reports the departures that wait in outboxes, and expires nothing. It waits for a slot that is
    /// taken, up to `patience` in all, unless this thread may be its holder.
    pub(crate) fn deliver(&self, owner: &O, patience: Duration) {
        let context = owner.context();
        let may_wait = !patience.is_zero() && nesting::depth(context) == 0;
        let start = may_wait.then(std::time::Instant::now);
        for (index, status) in self.pool.iter().enumerate() {
            while status.has_parcels() {
                if let Some(mut local) = self.try_claim(index) {
                    nesting::enter(context, || local.deliver_up_to(owner, usize::MAX));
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
    /// Works until nothing is due or what is `left` of the sweep's `limit` is used up, and says whether
    /// work remains. A limit of zero only asks whether anything is due.
    fn sweep(&mut self, owner: &O, now: Timestamp, left: &mut usize, limit: usize) -> bool {
        let context = owner.context();
        *left = self.deliver_up_to(owner, *left);
        // Other threads may cancel timers here as fast as they are purged.
        let mut to_purge = self.status().cancelled.load(Ordering::Relaxed);
        let mut is_queued = false;
        while *left > 0 {
            let batch = BATCH.min(*left);
            let (_, mut work) = self.fire(owner, now, batch, false);
            self.deliver(owner, usize::MAX);
            if !self.state.outbox.is_empty() {
                *left = self.deliver_up_to(owner, *left);
            }
            if work == 0 {
                work = self.purge(owner, batch.min(to_purge));
                to_purge -= work;
            }
            self.retired().free(3 * work, context);
            self.publish();
            if work == 0 {
                owner.drop_queued(self, *left);
                *left -= self.retired().flush(*left, context);
                // Freeing a large key pushes most of its values onto a drop queue.
                is_queued = owner.drop_queued(self, *left);
                self.state.wheel.shrink_if_empty();
                self.retired().shrink_if_empty();
                self.pay(0, false);
                *self.scratch() = O::Scratch::default();
                break;
            }
            *left = left.saturating_sub(work);
        }
        self.publish();
        let may_purge = to_purge > 0 && self.state.wheel.len() > 0;
        self.status().next_due().has_passed(now)
            || !self.state.outbox.is_empty()
            || is_queued
            || (*left == 0 && (may_purge || limit > 0 && self.retired().has_reclaimable()))
    }
}
