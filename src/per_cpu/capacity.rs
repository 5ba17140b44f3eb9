//! A limit on a store's entries, on their weight, or on both.
//!
//! There is one permit for each entry, or unit of weight, that the store may hold. An insert takes its
//! permits before it publishes its entry. Whoever removes the entry then parks them in its own slot, so a
//! core that removes as much as it adds shares no word with the others. Permits start in a *reserve*,
//! and those of a large store in a *share* for each core, which is never refilled. With the reserve alone, all
//! cores would write to it while a store fills, and `ttl-map/get` would fail the simulation.
//!
//! Each stock of permits is two counts that only rise. A call is refused only if it finds every stock
//! empty, and then finds that none was given a permit meanwhile. So all were empty at one moment.
//!
//! A store that evicts is full all day, and cannot look in every stock for each insert. So whoever has
//! looked notes the time until which the store stays full, and then looks again. Whoever parks a permit,
//! or files an earlier timer, then clears that note. One of the two sees the other.

use std::{iter, mem};

use crossbeam_utils::CachePadded;

use super::pool::home;
use super::status::{SetIfChanged, Slots, Status};
use super::stock::{Amount, MEASURES, Stock, WEIGHT};
use crate::base::sync::{AtomicU64, Ordering, between_seq_cst, cores, fence};
use crate::base::time::{Deadline, Timestamp};

/// An eviction may free more weight than its write needs. The slots between them may keep one part in
/// this many of the limit as such *slack*, without clearing `full_until`.
const SLACK: u64 = 32;
/// Smaller shares would run out at once, and only lengthen the search.
const SMALLEST_SHARE: u64 = 256;

/// The limit in one measure.
pub(super) struct Limit {
    /// `ENTRIES` or `WEIGHT`.
    pub(super) measure: usize,
    pub(super) most: u64,
    pub(super) reserve: CachePadded<Stock>,
    shares: Box<[CachePadded<Stock>]>,
    /// Before this time no timer is due, and no stock has more than its slack. Zero if not noted.
    full_until: AtomicU64,
}

impl Limit {
    fn new(measure: usize, most: u64) -> Self {
        let all = most.min(Amount::MAX);
        let shares = (all / SMALLEST_SHARE).min(cores() as u64);
        let each = all.checked_div(shares).unwrap_or(0);
        Self {
            measure,
            most,
            reserve: Stock::new(all - shares * each).into(),
            shares: (0..shares).map(|_| Stock::new(each).into()).collect(),
            full_until: AtomicU64::new(0),
        }
    }

    #[inline]
    fn give(&self, stock: &Stock, permits: u64) {
        stock.give(permits);
        between_seq_cst();
        // SeqCst pairs with the fence in `note_full`.
        if self.full_until.load(Ordering::SeqCst) != 0 {
            self.full_until.store(0, Ordering::Relaxed);
        }
    }

    /// Parks `permits` in a slot, once they have paid what the reserve is overdrawn by.
    pub(super) fn release(&self, slot: &Status, permits: u64) {
        // A stale debt only parks permits in the other place. Whoever overdraws sees its own.
        let debt = (-self.reserve.balance()).max(0).cast_unsigned();
        let repaid = debt.min(permits);
        if repaid > 0 {
            self.give(&self.reserve, repaid);
        }
        if permits > repaid {
            self.give(&slot.permits[self.measure], permits - repaid);
        }
    }

    /// Takes up to `lacking` permits, and subtracts them from it. With `now`, it trusts `full_until`.
    pub(super) fn take(
        &self,
        slots: &dyn Slots,
        lacking: &mut u64,
        now: Option<Timestamp>,
    ) -> Result<(), Shortage> {
        if let Some(own) = slots.status(home()) {
            own.permits[self.measure].take(lacking);
        }
        let is_noted = |now: Timestamp| now.as_nanos() < self.full_until.load(Ordering::Relaxed);
        if *lacking > 0 && now.is_some_and(is_noted) {
            return Err(Shortage::Noted);
        }
        while *lacking > 0 {
            if self.search(slots, lacking, Stock::take) == Some(false) {
                return Err(Shortage::Found);
            }
        }
        Ok(())
    }

    /// Whether the stocks seem to hold `wanted` between them. If not, they held less at one moment.
    pub(super) fn is_parked(&self, slots: &dyn Slots, wanted: u64) -> bool {
        let own = slots.status(home());
        own.is_some_and(|own| own.permits[self.measure].balance() >= wanted as i64)
            || loop {
                if let Some(is_enough) = self.search(slots, &mut { wanted }, Stock::count) {
                    break is_enough;
                }
            }
    }

    /// Calls `draw` on each stock until `left` is zero, and says whether it got there. `None` if they had
    /// too little, but one was given a permit meanwhile.
    fn search(
        &self,
        slots: &dyn Slots,
        left: &mut u64,
        draw: impl Fn(&Stock, &mut u64) -> u64,
    ) -> Option<bool> {
        let stock = |index: usize| match index.checked_sub(self.shares.len()) {
            None => Some(&*self.shares[index]),
            Some(slot) => Some(&slots.status(slot)?.permits[self.measure]),
        };
        let stocks = || self.shares.len() + slots.len();
        let mut given = draw(&self.reserve, left);
        // Each slot tries the stocks in an order of its own, or all threads would contend for one.
        let (home, len) = (home(), stocks());
        let others = (1..len).map(|step| home + 1 + (home + step) % (len - 1));
        for index in iter::once(home).chain(others).take(len) {
            if *left == 0 {
                break;
            }
            given = given.wrapping_add(stock(index % len).map_or(0, |stock| draw(stock, left)));
        }
        if *left == 0 {
            return Some(true);
        }
        let parked = (0..stocks()).filter_map(stock).map(Stock::given);
        (parked.fold(self.reserve.given(), u64::wrapping_add) == given).then_some(false)
    }

    /// The most that each of this many `slots` keeps without clearing `full_until`.
    #[inline]
    pub(super) fn slack(&self, slots: usize) -> i64 {
        match self.measure {
            WEIGHT => (self.most / SLACK / slots.max(1) as u64) as i64,
            _ => 0,
        }
    }

    /// Sets `full_until` to the next timer's deadline, unless permits or an earlier timer have come meanwhile.
    pub(super) fn note_full(&self, slots: &dyn Slots) {
        let next_timer = || slots.iter().map(Status::next_timer).min();
        let until = next_timer().unwrap_or(Deadline::NEVER);
        self.full_until.store(until.as_nanos(), Ordering::Relaxed);
        // Pairs with `give`, and with the fence in `bring_forward`.
        fence(Ordering::SeqCst);
        let slack = self.slack(slots.len());
        let mut stocks = slots.iter().map(|status| &status.permits[self.measure]);
        if self.reserve.balance() > 0
            || stocks.any(|stock| stock.balance() > slack)
            || next_timer().is_some_and(|next| next < until)
        {
            self.full_until.store(0, Ordering::Relaxed);
        }
    }
}

/// A store's limits: one for each measure in which it has one.
pub(super) struct Capacity(pub(super) Box<[Limit]>);

impl Capacity {
    pub(super) fn new(limit: Amount) -> Self {
        let limited = (0..MEASURES).filter(|&measure| limit.0[measure] != u64::MAX);
        let limits = limited.map(|measure| Limit::new(measure, limit.0[measure]));
        Self(limits.collect())
    }

    /// Clears `full_until` if it is after `due`. The caller has published a timer for `due`, and fenced.
    pub(super) fn clear_full_note_for(&self, due: Deadline) {
        for limit in &self.0 {
            if due.as_nanos() < limit.full_until.load(Ordering::Relaxed) {
                limit.full_until.set(0);
            }
        }
    }

    pub(super) fn limit(&self, measure: usize) -> Option<&Limit> {
        self.0.iter().find(|limit| limit.measure == measure)
    }
}

/// The right to add some entries and weight. It goes back to the reserve if it is dropped.
#[must_use]
pub(crate) struct Permit<'a> {
    pub(super) capacity: &'a Capacity,
    pub(super) held: Amount,
}

impl Permit<'_> {
    /// Leaves the permit to the entry that was added.
    #[inline]
    pub(crate) fn keep(self) {
        mem::forget(self);
    }

    /// Takes over the permits of an entry that the caller has removed.
    #[inline]
    pub(crate) fn absorb(&mut self, freed: Amount) {
        (0..MEASURES).for_each(|measure| self.held.0[measure] += freed.0[measure]);
    }

    #[inline]
    pub(crate) fn covers(&self, wanted: Amount) -> bool {
        self.capacity
            .0
            .iter()
            .all(|limit| self.lacks(wanted, limit) == 0)
    }

    /// By how much it falls short of `wanted`, in the measure of `limit`.
    #[inline]
    pub(super) fn lacks(&self, wanted: Amount, limit: &Limit) -> u64 {
        wanted.0[limit.measure].saturating_sub(self.held.0[limit.measure])
    }

    #[cold]
    fn give_back(&self) {
        for limit in &self.capacity.0 {
            if let held @ 1.. = self.held.0[limit.measure] {
                limit.give(&limit.reserve, held);
            }
        }
    }
}

impl Drop for Permit<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.held != Amount::NONE {
            self.give_back();
        }
    }
}

/// Why a permit could not be made up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shortage {
    /// No stock had enough. Entries may have expired.
    Found,
    /// It had been noted that the store is full, and that nothing has expired.
    Noted,
}
