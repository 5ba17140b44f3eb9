//! How a write takes, spends and gives back the permits of its store's [capacity](super::capacity).

use std::{cmp, mem};

use super::capacity::{Limit, Permit, Shortage};
use super::locals::{Local, Locals, Owner};
use super::pacer::TRIM_EVERY;
use super::status::Status;
use super::stock::{Amount, ENTRIES, Stock, WEIGHT};
use crate::base::sync::Ordering;
use crate::base::time::Timestamp;

impl<O: Owner> Locals<O> {
    #[inline]
    fn limits(&self) -> impl Iterator<Item = &Limit> {
        self.capacity.0.iter()
    }

    #[inline]
    pub(crate) fn is_limited(&self) -> bool {
        !self.capacity.0.is_empty()
    }

    /// Whether at one moment no permit for an entry was free.
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        (self.capacity.limit(ENTRIES)).is_some_and(|limit| !limit.is_parked(&self.pool, 1))
    }

    /// A permit for nothing yet.
    #[inline]
    pub(crate) fn empty_permit(&self) -> Permit<'_> {
        Permit {
            capacity: &self.capacity,
            held: Amount::NONE,
        }
    }

    /// Makes `permit` up to `wanted`, or as near as it can. With `now`, it trusts a note that the store is
    /// full, which will do for an eviction but not for a refusal.
    #[inline]
    pub(crate) fn gather(
        &self,
        permit: &mut Permit<'_>,
        wanted: Amount,
        now: Option<Timestamp>,
    ) -> Result<(), Shortage> {
        let mut outcome = Ok(());
        for limit in self.limits() {
            if let lacking @ 1.. = permit.lacks(wanted, limit) {
                let mut left = lacking;
                match limit.take(&self.pool, &mut left, now) {
                    Err(Shortage::Noted) => outcome = Err(Shortage::Noted),
                    taken => outcome = outcome.and(taken),
                }
                permit.held.0[limit.measure] += lacking - left;
            }
        }
        outcome
    }

    /// As [`gather`](Self::gather), for a call that will not evict. It takes no weight unless it sees
    /// enough, since others would find the store full for as long as it held a part.
    #[inline]
    pub(crate) fn gather_whole(
        &self,
        permit: &mut Permit<'_>,
        wanted: Amount,
    ) -> Result<(), Shortage> {
        let lacking = wanted.0[WEIGHT].saturating_sub(permit.held.0[WEIGHT]);
        if lacking > 0 {
            let weight = self.capacity.limit(WEIGHT);
            if weight.is_some_and(|weight| !weight.is_parked(&self.pool, lacking)) {
                return Err(Shortage::Found);
            }
            self.gather(permit, Amount::new(wanted.0[ENTRIES], 0), None)?;
        }
        self.gather(permit, wanted, None)
    }

    /// Sets `full_until`, so that later evictions skip the search that left `permit` short of `wanted`.
    pub(crate) fn note_full(&self, permit: &Permit<'_>, wanted: Amount) {
        let is_short = |limit: &&Limit| permit.lacks(wanted, limit) > 0;
        (self.limits().filter(is_short)).for_each(|limit| limit.note_full(&self.pool));
    }

    /// The most entries, if there is a limit.
    #[cfg(feature = "serde")]
    pub(crate) fn limit(&self) -> Option<usize> {
        Some(self.capacity.limit(ENTRIES)?.most as usize)
    }

    /// The weight of garbage that one slot may keep, so that they all keep less than the store may hold.
    pub(crate) fn garbage_allowance(&self) -> u64 {
        let limit = self.capacity.limit(WEIGHT).map_or(0, |limit| limit.most);
        limit / 4 / self.pool.len().max(1) as u64
    }

    /// Whether the store holds more than its limit.
    #[inline]
    pub(crate) fn is_overdrawn(&self) -> bool {
        self.limits().any(|limit| limit.reserve.balance() < 0)
    }

    /// A permit even if there is none, for a snapshot's key, or for a write that evicts afterwards.
    pub(crate) fn overdraw(&self, wanted: Amount) -> Permit<'_> {
        let mut permit = self.empty_permit();
        if self.gather(&mut permit, wanted, None).is_err() {
            for limit in self.limits() {
                let lacking = permit.lacks(wanted, limit);
                limit.reserve.taken.fetch_add(lacking, Ordering::Relaxed);
            }
            permit.held = wanted;
        }
        permit
    }
}

impl<O: Owner> Local<'_, O> {
    /// Gives back the permit of an entry that the caller has removed.
    #[inline]
    pub(crate) fn release_permit(&mut self) {
        self.release(Amount::ONE_ENTRY);
    }

    /// Gives back the permits of entries that the caller has removed.
    #[inline]
    pub(crate) fn release(&mut self, freed: Amount) {
        for limit in self.locals.limits() {
            let slot = match freed.0[ENTRIES] > 1 {
                true => self.slot_for_bulk_release(),
                false => self.status(),
            };
            limit.release(slot, freed.0[limit.measure]);
        }
    }

    /// Whichever of this slot and one other has fewer permits. The few slots that drop whole leaves
    /// would otherwise supply all the rest, a permit at a time, and `dedup/bounded` would fail the simulation.
    #[cold]
    fn slot_for_bulk_release(&self) -> &Status {
        let (own, pool) = (self.status(), &self.locals.pool);
        let turn = own.writes.load(Ordering::Relaxed) / TRIM_EVERY + self.state.index();
        let balances = |status: &&Status| status.permits.each_ref().map(Stock::balance);
        let other = pool.shared(turn % pool.len()).unwrap_or(own);
        cmp::min_by_key(own, other, balances)
    }

    /// Leaves `used` of a permit to the entry that was written, and parks the rest.
    #[inline]
    pub(crate) fn spend(&mut self, permit: &mut Permit<'_>, used: Amount) {
        let (held, own) = (mem::replace(&mut permit.held, Amount::NONE), self.status());
        for limit in self.locals.limits() {
            if let left @ 1.. = held.0[limit.measure] - used.0[limit.measure] {
                let stock = &own.permits[limit.measure];
                match stock.balance() + left as i64 <= limit.slack(self.locals.pool.len()) {
                    true => stock.give(left),
                    false => limit.release(own, left),
                }
            }
        }
    }
}
