//! How writes pay for upkeep, so that they alone bound a store's memory.
//!
//! * **Trims.** Some writes fire and purge their slot's timers, by a budget that its [`pacer`](super::pacer) sets,
//!   and free its garbage. The others have nothing to do, unless values with destructors are being freed, one for each.
//! * **Backlog.** Each write reports a step of the notices that earlier calls left in its slot. A trim reports
//!   as many again, or its budget if that is more, and each pays one.
//! * **Visits.** A trim also visits a slot that has gone quiet, and takes over its debt. A nested write
//!   never trims and leaves its slot quiet, so the writes that are not nested pay for it. Its timer may be
//!   in any slot, so its debt moves to `Locals::shared_debt`, a trim's worth at a time, and the next
//!   trim on any slot takes it over.
//! * **Giving way.** A thread that loses its core while pinned holds up all freeing. So a write whose
//!   slot is over its budget of garbage yields the core, unpinned. It waits for nobody.

use std::time::Duration;
use std::{mem, thread};

use super::locals::{Local, Locals, Owner};
use super::nesting::{self, MAX_DEPTH};
use super::outbox::NOTICES_PER_STEP;
use super::pacer::{
    TRIM_EVERY, Trimmed, USUAL_BUDGET, with_extra_for, with_share_of, with_share_of_timers,
};
use super::sweep_limit::SweepLimit;
use crate::base::sync::{Ordering, sized};
use crate::base::time::{Span, Timestamp};
use crate::reclaim;

/// A write leaves fewer items of garbage than this, so freeing them pays for one.
pub(super) const ITEMS_PER_WRITE: usize = 4;
/// The trims that visit no slot, after one has found a slot in use. Even a look takes a cache line
/// from that slot's writer.
const PAUSE: u8 = sized(7, 0) as u8;

impl<O: Owner> Locals<O> {
    /// Ends a write that was judged at `now`, with its share of the upkeep. The caller is unpinned.
    #[inline]
    pub(crate) fn after_write(&self, owner: &O, local: Local<'_, O>, now: Timestamp) {
        self.after_writes(owner, local, now, 1);
    }

    /// As [`after_write`](Self::after_write), for a batch of `writes`.
    #[inline(always)]
    pub(crate) fn after_writes(
        &self,
        owner: &O,
        mut local: Local<'_, O>,
        now: Timestamp,
        writes: usize,
    ) {
        let context = owner.context();
        local.owe(writes);
        if !context.is_inline() || nesting::depth(context) > 0 {
            return self.leave_debt(owner, local);
        }
        let trims =
            (local.note_writes(writes) % TRIM_EVERY) < writes || local.state.pacer.is_behind;
        if trims || !local.state.outbox.is_empty() || local.retired().is_pressing() {
            self.do_upkeep(owner, local, now, trims.then(|| writes.max(TRIM_EVERY)));
        }
    }

    /// Ends a write that may not trim. A nested one still purges, since that runs none of the user's code.
    #[inline(never)]
    fn leave_debt(&self, owner: &O, mut local: Local<'_, O>) {
        if owner.context().is_inline() {
            if local.purge(owner, USUAL_BUDGET) > 0 {
                local.publish();
            }
            local.share_debt();
        }
        local.deliver_and_free(owner);
    }

    #[inline]
    pub(crate) fn shared_debt(&self) -> usize {
        self.shared_debt.load(Ordering::Relaxed) as usize
    }

    /// Takes `work` off the shared debt. With nothing to pay it writes nothing, since every trim reads that cache line.
    pub(crate) fn pay_shared_debt(&self, work: usize) {
        let pay = |debt: u64| (debt > 0 && work > 0).then(|| debt.saturating_sub(work as u64));
        let _ = (self.shared_debt).fetch_update(Ordering::Relaxed, Ordering::Relaxed, pay);
    }

    /// Delivers and frees, and trims if it is given the `writes` that it trims for.
    #[inline(never)]
    fn do_upkeep(&self, owner: &O, mut local: Local<'_, O>, now: Timestamp, writes: Option<usize>) {
        nesting::enter(owner.context(), || {
            local.deliver(owner, NOTICES_PER_STEP);
            match writes {
                Some(writes) => self.trim(owner, &mut local, now, writes),
                None => local.free_own(owner, 1),
            }
        });
        local.give_way(1);
    }

    #[inline]
    fn trim(&self, owner: &O, local: &mut Local<'_, O>, now: Timestamp, writes: usize) {
        if self.shared_debt() > 0 {
            local.owe(self.shared_debt.swap(0, Ordering::Relaxed) as usize);
            // An item of a drop queue may hold any number of values, so the debt is cut only while that is empty.
            let is_queued = owner.drop_queued(local, 0);
            if !is_queued {
                let held = || owner.resident(self) + self.unfreed();
                local.state.pacer.limit_debt(held);
            }
        }
        // `fit` reads every slot, so it runs only as often as trims get round all the slots when those are busy.
        let round = TRIM_EVERY * usize::from(PAUSE + 1) * self.pool.len();
        if local.note_writes(0) % round < writes {
            self.fit();
        }
        let (debt, budget) = (local.state.pacer.debt, local.state.pacer.budget(writes));
        let due_by = now - Duration::from(local.state.pacer.delay);
        let own = local.trim_timers(owner, now, due_by, budget);
        let share = writes.max(own.paid / USUAL_BUDGET);
        local.free_own(owner, with_extra_for(debt, share));
        let mut other = Trimmed::default();
        self.visit(local, due_by, PAUSE, |quiet| {
            other = quiet.trim_timers(owner, now, due_by, budget);
            // A quiet slot has no writes of its own to free its garbage.
            let freed = quiet.free(owner, budget);
            other.paid = other.paid.max(freed / ITEMS_PER_WRITE);
            other.remains |= quiet.retired().has_reclaimable();
            other.remains
        });
        owner.drop_queued(local, 2 * budget);
        local.state.pacer.pay(writes, debt, own.and(other));
    }

    /// Runs `work` on the slot whose turn it is, if that is quiet and has work, and moves its debt to
    /// `local`. The turn stays there while `work` says that more remains.
    pub(crate) fn visit(
        &self,
        local: &mut Local<'_, O>,
        now: Timestamp,
        pause: u8,
        work: impl FnOnce(&mut Local<'_, O>) -> bool,
    ) {
        let own = local.state.index();
        let Some((index, status)) = local.state.pacer.quiet_slot(own, &self.pool, pause) else {
            return;
        };
        let quiet = status.has_work(now).then(|| self.try_claim(index));
        let remains = quiet.flatten().is_some_and(|mut quiet| {
            let remains = work(&mut quiet);
            local.owe(mem::take(&mut quiet.state.pacer.debt));
            quiet.retired().shrink_if_empty();
            remains
        });
        if !remains {
            local.state.pacer.round.move_on();
        }
    }
}

impl<O: Owner> Local<'_, O> {
    #[inline]
    pub(crate) fn owe(&mut self, work: usize) {
        self.state.pacer.debt += work;
    }

    /// Leaves the slot's debt to the next trim on any slot, if there is a trim's worth.
    #[inline]
    pub(crate) fn share_debt(&mut self) {
        if self.state.pacer.debt >= USUAL_BUDGET {
            let debt = mem::take(&mut self.state.pacer.debt) as u64;
            self.locals.shared_debt.fetch_add(debt, Ordering::Relaxed);
        }
    }

    /// Takes a sweep's `work` off the slot's debt, and what is left of it off the shared debt.
    pub(super) fn pay_debt(&mut self, work: usize) {
        let own = work.min(self.state.pacer.debt);
        self.state.pacer.debt -= own;
        self.locals.pay_shared_debt(work - own);
    }

    /// Lets this slot's trims leave timers that are less than `delay` late, until a write sets another.
    #[inline]
    pub(crate) fn delay_timers(&mut self, delay: Span) {
        self.state.pacer.delay = delay;
    }

    pub(crate) fn write_off_debt(&mut self) {
        self.state.pacer.debt = 0;
    }

    /// Shows visitors that the slot is in use, and returns how many writes it has had.
    #[inline]
    pub(crate) fn note_writes(&mut self, more: usize) -> usize {
        let writes = &self.status().writes;
        let count = writes.load(Ordering::Relaxed).wrapping_add(more);
        writes.store(count, Ordering::Relaxed);
        count
    }

    /// Delivers this call's notices and frees a little, unless both are left to sweeps. A nested call
    /// frees nothing. The caller is unpinned.
    #[inline(never)]
    pub(crate) fn deliver_and_free(&mut self, owner: &O) {
        let context = owner.context();
        match nesting::depth(context) {
            _ if !context.is_inline() => {}
            0 => nesting::enter(context, || {
                self.deliver_own(owner);
                self.free(owner, 1);
            }),
            1..MAX_DEPTH => nesting::enter(context, || self.deliver_own(owner)),
            _ => {}
        }
    }

    /// Reports a `share` of the backlog and then this call's departures. Returns how much of the first.
    #[inline(always)]
    fn deliver(&mut self, owner: &O, share: usize) -> usize {
        if self.state.outbox.is_empty() {
            return 0;
        }
        let delivered = self.deliver_backlog(owner, SweepLimit::entries(share));
        self.deliver_own(owner);
        delivered
    }

    /// Frees the share of this many of the slot's own `writes`. A large batch of them has allocated in a burst, so it
    /// is not paced.
    #[inline]
    fn free_own(&mut self, owner: &O, writes: usize) {
        let retired = self.retired();
        match retired.is_paced() && writes <= TRIM_EVERY && !retired.is_heavy() {
            true => retired.free(1, owner.context()),
            false => self.free(owner, writes),
        };
    }

    /// Frees the share of this many `writes`, and returns how many items that was.
    #[inline]
    fn free(&mut self, owner: &O, writes: usize) -> usize {
        let retired = self.retired();
        if retired.is_heavy() {
            return retired.flush(usize::MAX, owner.context());
        }
        let backlog = writes.min(TRIM_EVERY) * retired.backlog_share();
        // The share is for garbage that another thread's nested writes leave here. That thread may take their debt.
        let items = with_share_of(retired.len(), writes * ITEMS_PER_WRITE + backlog);
        retired.free(items, owner.context())
    }

    /// Fires timers at `now`, while the first was `due_by` that time.
    fn trim_timers(
        &mut self,
        owner: &O,
        now: Timestamp,
        due_by: Timestamp,
        budget: usize,
    ) -> Trimmed {
        let budget = with_share_of_timers(self.state.wheel.len(), budget);
        let (mut fired, mut work) = (0, 0);
        while self.state.pacer.credit < budget
            && work < budget
            && self.state.wheel.next_due().has_passed(due_by)
        {
            let done = self.fire(owner, now, budget - work, true);
            (fired, work) = (fired + done.0, work + done.1);
        }
        self.state.pacer.credit = (self.state.pacer.credit + fired).saturating_sub(budget);
        let purged = self.purge(owner, budget);
        self.keep_deadline_order();
        let delivered = self.deliver(owner, budget.max(NOTICES_PER_STEP));
        let live = self.state.wheel.len() * O::ENTRIES_PER_TIMER;
        let spread = self.locals.spread();
        self.retired().age(live, spread);
        if work + purged > 0 {
            self.publish();
        }
        Trimmed {
            paid: fired + purged + delivered,
            remains: work >= budget || purged == budget || !self.state.outbox.is_empty(),
            is_put_off: self.status().next_timer().has_passed(due_by),
        }
    }

    /// Ends the claim. Then, if the slot's garbage is over budget, it yields the core up to `times`.
    #[inline]
    pub(crate) fn give_way(mut self, times: usize) {
        if self.retired().is_over_budget() {
            drop(self);
            yield_unpinned(times);
        }
    }
}

#[cold]
fn yield_unpinned(times: usize) {
    // The user's closure may have called this store from inside another's pin.
    if !reclaim::is_pinned() {
        (0..times).for_each(|_| thread::yield_now());
    }
}
