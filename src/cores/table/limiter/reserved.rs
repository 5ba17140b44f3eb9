//! A reserved call, which can be corrected after its caller has let go of the key.

use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::Limiter;
use super::calls::{Answer, Receipt};
use super::ring::Charge;
use crate::base::sync::{self, AtomicBool, Ordering, Statistic};
use crate::base::time::Timestamp;
use crate::cores::keyed::Shareable;

/// Keeps a table alive. Its count is on a cache line of its own.
type Lease<K> = Arc<CachePadded<Arc<Limiter<K>>>>;

/// A lease for each core, so that their reservations do not all count themselves in one word.
pub(crate) struct Leases<K: Shareable>(Box<[Lease<K>]>);

impl<K: Shareable> Leases<K> {
    pub(crate) fn new(table: &Arc<Limiter<K>>) -> Self {
        let lease = |_| Arc::new(CachePadded::new(Arc::clone(table)));
        Self((0..sync::cores()).map(lease).collect())
    }

    /// `answer` allowed a call of `cost`.
    #[inline]
    pub(crate) fn reserved_call(&self, answer: Answer<K>, cost: u64) -> ReservedCall<K> {
        let lease =
            |receipt: &Receipt<K>| Arc::clone(&self.0[usize::from(receipt.slot.0) % self.0.len()]);
        ReservedCall {
            call: answer.verdict.charge(cost, answer.now),
            recorded: answer.receipt.map(|receipt| (lease(&receipt), receipt)),
            is_settled: AtomicBool::new(false),
            cost: Statistic::new(cost),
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
    cost: Statistic,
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
            table.settle(&receipt.entry, self.call, cost);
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
            local.settle(&***table);
        }
    }
}
