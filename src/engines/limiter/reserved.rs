//! A reserved call, which can be corrected after its caller has let go of the key.

use std::sync::Arc;
use std::{mem, ptr};

use crossbeam_utils::CachePadded;

use super::calls::{Answer, Receipt};
use super::change::Change;
use super::ring::Charge;
use super::state::{Editor, KeyState, Limiter};
use crate::base::report::Cause;
use crate::base::sync::{self, AtomicBool, Ordering, RelaxedU64};
use crate::base::time::Timestamp;
use crate::keyed::Shareable;
use crate::keyed::index::Item;
use crate::keyed::table::EntryRef;
use crate::reclaim;

/// Keeps a table alive. Its count is on a cache line of its own.
type Lease<K> = Arc<CachePadded<Arc<Limiter<K>>>>;

/// A lease for each CPU, so that their reservations do not all count themselves in one word.
pub(crate) struct Leases<K: Shareable>(Box<[Lease<K>]>);

impl<K: Shareable> Leases<K> {
    pub(crate) fn new(table: &Arc<Limiter<K>>) -> Self {
        let lease = |_| Arc::new(CachePadded::new(Arc::clone(table)));
        Self((0..sync::cores()).map(lease).collect())
    }

    /// The reservation for a call of `cost`, which `answer` allowed.
    #[inline]
    pub(crate) fn reserved_call(&self, answer: Answer<K>, cost: u64) -> ReservedCall<K> {
        let lease =
            |receipt: &Receipt<K>| Arc::clone(&self.0[usize::from(receipt.slot.0) % self.0.len()]);
        ReservedCall {
            call: answer.verdict.charge(cost, answer.now),
            recorded: answer.receipt.map(|receipt| (lease(&receipt), receipt)),
            is_settled: AtomicBool::new(false),
            cost: RelaxedU64::new(cost),
        }
    }
}

pub(crate) struct ReservedCall<K: Shareable> {
    call: Charge,
    /// `None` for a call of no cost that found the table full.
    recorded: Option<(Lease<K>, Receipt<K>)>,
    /// It guards no memory: whoever sets it makes the one correction.
    is_settled: AtomicBool,
    /// The reserved cost, or the settled one. No decision reads it.
    cost: RelaxedU64,
}

impl<K: Shareable> ReservedCall<K> {
    pub(crate) fn cost(&self) -> u64 {
        self.cost.load(Ordering::Relaxed)
    }

    pub(crate) fn time(&self) -> Timestamp {
        self.call.time
    }

    /// Gives the call its final cost, unless it has one.
    pub(crate) fn settle(&self, cost: u64) {
        if self.is_settled.swap(true, Ordering::Relaxed) {
            return;
        }
        self.cost.store(cost, Ordering::Relaxed);
        if let Some((table, receipt)) = &self.recorded
            && (cost != self.call.cost || cost == 0)
        {
            table.settle(receipt, self.call, cost);
        }
    }
}

impl<K: Shareable> Drop for ReservedCall<K> {
    fn drop(&mut self) {
        // A call of no cost was recorded only so that it could be settled. Settling reads the clock, which
        // may be what panicked.
        if self.call.cost == 0 && !std::thread::panicking() {
            self.settle(0);
        }
        if let Some((table, receipt)) = self.recorded.take()
            && let Some(last) = receipt.entry.release()
        {
            // The key's destructor runs where the table's others do.
            let mut local = table.locals.claim();
            local.retired().discard(Some(last));
            local.deliver_and_free(&***table);
        }
    }
}

impl<K: Shareable> Limiter<K> {
    /// Refunds a recorded call down to `cost` if it still counts, or charges its excess.
    fn settle(&self, receipt: &Receipt<K>, call: Charge, cost: u64) {
        // The clock is read once, so that little comes between loading the ring and freezing it.
        let (reading, limits) = (self.context().now(), self.limits());
        let (mut local, guard, mut has_lost) = (self.locals.claim(), reclaim::pin(), false);
        let is_excess = cost > call.cost;
        let line = loop {
            let state = KeyState::load(EntryRef::new(receipt.entry.get(), &guard));
            let Some(state) = state.filter(|it| it.removals() == receipt.removals) else {
                return;
            };
            let now = self.context().clock.stamp(reading).max(state.as_of);
            if !is_excess && limits.deadline(call.time).has_passed(now) {
                return;
            }
            let mut editor = Editor::new(self, &mut local, now, &guard);
            let change = Change::Settle(call, cost);
            if !state.amend(&mut editor, change, mem::replace(&mut has_lost, true)) {
                continue;
            }
            if cost == 0 && call.time >= limits.longest().lifetime.oldest_live(now) {
                local.count_gone(Cause::Removed, 1);
            }
            let (hash, entry) = (state.entry.hash(), state.entry.get());
            if let Ok((_, prefetch)) = self.index.find(hash, &guard, |it| ptr::eq(&*it, entry)) {
                prefetch.refresh(|| state.entry.next_prefetch());
            }
            break state.line().filter(|_| !is_excess).cloned();
        };
        drop(guard);
        line.inspect(|line| line.wake_first());
        self.locals.after_write(self, local, reading);
    }
}
