//! A limit on a store's entries, on their weight, or on both.
//!
//! There is one permit for each entry, or unit of weight, that the store may hold. An insert takes its
//! permits before it publishes its entry. Whoever removes the entry then parks them in its own slot, so a
//! core that removes as much as it adds shares no word with the others. Permits start in a *reserve*,
//! and those of a large store in a *share* for each core, which is never refilled.
//!
//! Each stock of permits is two counts that only rise. A call is refused only if it finds every stock
//! empty, and then finds that none was given a permit meanwhile. So all were empty at one moment.
//!
//! A store that evicts is full all day, and cannot look in every stock for each insert. So whoever has
//! looked notes the time until which the store stays full, and then looks again. Whoever parks a permit,
//! or files an earlier timer, then clears that note. One of the two sees the other.

use std::{cmp, iter, mem};

use crossbeam_utils::CachePadded;

use super::pacer::TRIM_EVERY;
use super::pool::home;
use super::status::{SetIfChanged, Slots, Status};
use super::{Local, Locals, Owner};
use crate::base::sync::{AtomicU64, Ordering, between_seq_cst, cores, fence};
use crate::base::time::{Deadline, Timestamp};

const ENTRIES: usize = 0;
const WEIGHT: usize = 1;
pub(super) const MEASURES: usize = 2;

/// An eviction may free more weight than its write needs. The slots between them may keep one part in
/// this many of the limit as such *slack*, without clearing `full_until`.
const SLACK: u64 = 32;
/// Smaller shares would run out at once, and only lengthen the search.
const SMALLEST_SHARE: u64 = 256;
/// A release of this many entries' permits at once may go to another slot. Only a rebuild frees so many.
const BULK_RELEASE: u64 = 16;

/// A number of entries, and a weight.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Amount([u64; MEASURES]);

impl Amount {
    pub(crate) const NONE: Self = Self([0; MEASURES]);
    pub(crate) const ONE_ENTRY: Self = Self::new(1, 0);
    pub(crate) const UNLIMITED: Self = Self([u64::MAX; MEASURES]);
    /// A limit is below this. The counts wrap, so their difference must fit an `i64` with some to spare.
    pub(crate) const MAX: u64 = 1 << 62;

    #[inline]
    pub(crate) const fn new(entries: u64, weight: u64) -> Self {
        Self([entries, weight])
    }

    #[inline]
    pub(crate) fn entries(self) -> u64 {
        self.0[ENTRIES]
    }

    /// A limit on entries alone, if there is one.
    pub(crate) fn for_entries(entries: Option<usize>) -> Self {
        Self::new(entries.map_or(u64::MAX, |entries| entries as u64), u64::MAX)
    }

    /// Adds a limit on weight, which is below [`MAX`](Self::MAX).
    pub(crate) fn and_weight(self, weight: u64) -> Self {
        Self::new(self.0[ENTRIES], weight)
    }
}

/// The permits that are parked in one slot, in a share or in the reserve.
pub(super) struct Stock {
    given: AtomicU64,
    /// Ahead of `given` only in the reserve of a store that is [overdrawn](Locals::overdraw).
    taken: AtomicU64,
}

impl Stock {
    pub(super) fn new(permits: u64) -> Self {
        Self {
            given: AtomicU64::new(permits),
            taken: AtomicU64::new(0),
        }
    }

    #[inline]
    fn given(&self) -> u64 {
        // Acquire pairs with `give`: whoever sees the new entry sees the old one gone.
        self.given.load(Ordering::Acquire)
    }

    /// Exact at rest.
    #[inline]
    fn balance(&self) -> i64 {
        let taken = self.taken.load(Ordering::Relaxed);
        self.given.load(Ordering::Relaxed).wrapping_sub(taken) as i64
    }

    #[inline]
    fn give(&self, permits: u64) {
        // It pairs with the Acquire in `given`. SeqCst also pairs with the fence in `note_full`.
        self.given.fetch_add(permits, Ordering::SeqCst);
    }

    /// Takes up to `wanted` permits and subtracts them from `wanted`. Returns the `given` that it read.
    /// An empty stock is not written.
    #[inline]
    fn take(&self, wanted: &mut u64) -> u64 {
        let (given, mut got) = (self.given(), 0);
        let take = |taken: u64| {
            got = (given.wrapping_sub(taken) as i64)
                .max(0)
                .cast_unsigned()
                .min(*wanted);
            (got > 0).then(|| taken.wrapping_add(got))
        };
        // Release pairs with the Acquire here: a call that misses these permits sees every permit that
        // their taker knew to have been given.
        let _ = (self.taken).fetch_update(Ordering::Release, Ordering::Acquire, take);
        *wanted -= got;
        given
    }

    /// As [`take`](Self::take), but the permits stay.
    fn count(&self, wanted: &mut u64) -> u64 {
        let given = self.given();
        // Acquire pairs with `take`, for the reason given there.
        let parked = given.wrapping_sub(self.taken.load(Ordering::Acquire)) as i64;
        *wanted = wanted.saturating_sub(parked.max(0).cast_unsigned());
        given
    }
}

/// The limit in one measure.
struct Limit {
    /// [`ENTRIES`] or [`WEIGHT`].
    measure: usize,
    most: u64,
    reserve: CachePadded<Stock>,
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
    fn release(&self, slot: &Status, permits: u64) {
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

    /// Takes up to `lacking` permits, and subtracts them from it. `now` is as for [`Locals::gather`].
    fn take(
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
    fn is_parked(&self, slots: &dyn Slots, wanted: u64) -> bool {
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
        if *left == 0 {
            return Some(true);
        }
        // Start with the stock that last had permits for this slot. Each slot then tries the others in
        // an order of its own, or all threads would contend for one stock.
        let source = slots
            .status(home())
            .map(|own| &own.last_source[self.measure]);
        let offset = source.map_or(0, |source| source.load(Ordering::Relaxed) as usize);
        let (last, len) = (home() + offset, stocks());
        let others = (1..len).map(|step| last + 1 + (home() + step) % (len - 1));
        for index in iter::once(last)
            .chain(others)
            .take(len)
            .map(|index| index % len)
        {
            given = given.wrapping_add(stock(index).map_or(0, |stock| draw(stock, left)));
            if *left == 0 {
                if let Some(source) = source.filter(|_| index != last % len) {
                    source.store(
                        ((index + len - home() % len) % len) as u64,
                        Ordering::Relaxed,
                    );
                }
                return Some(true);
            }
        }
        let parked = (0..stocks()).filter_map(stock).map(Stock::given);
        (parked.fold(self.reserve.given(), u64::wrapping_add) == given).then_some(false)
    }

    /// The most that each of this many `slots` keeps without clearing `full_until`.
    #[inline]
    fn slack(&self, slots: usize) -> i64 {
        match self.measure {
            WEIGHT => (self.most / SLACK / slots.max(1) as u64) as i64,
            _ => 0,
        }
    }

    /// Sets `full_until` to the next timer's deadline, unless permits or an earlier timer have come meanwhile.
    fn note_full(&self, slots: &dyn Slots) {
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
pub(super) struct Capacity(Box<[Limit]>);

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

    fn limit(&self, measure: usize) -> Option<&Limit> {
        self.0.iter().find(|limit| limit.measure == measure)
    }
}

/// The right to add some entries and weight. It goes back to the reserve if it is dropped.
#[must_use]
pub(crate) struct Permit<'a> {
    capacity: &'a Capacity,
    held: Amount,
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
    fn lacks(&self, wanted: Amount, limit: &Limit) -> u64 {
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

impl<O: Owner> Locals<O> {
    #[inline]
    fn limits(&self) -> impl Iterator<Item = &Limit> {
        self.capacity.0.iter()
    }

    #[inline]
    pub(crate) fn is_limited(&self) -> bool {
        !self.capacity.0.is_empty()
    }

    /// A permit for nothing yet.
    #[inline]
    pub(crate) fn empty_permit(&self) -> Permit<'_> {
        Permit {
            capacity: &self.capacity,
            held: Amount::NONE,
        }
    }

    /// A permit for one entry, unless the store is full. A store with no limit always has one.
    #[inline]
    pub(crate) fn try_permit(&self) -> Option<Permit<'_>> {
        let mut permit = self.empty_permit();
        let is_whole = self.gather(&mut permit, Amount::ONE_ENTRY, None).is_ok();
        is_whole.then_some(permit)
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

    /// A permit even if there is none, for a restore, or for a write that evicts afterwards.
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
            let slot = match freed.0[ENTRIES] >= BULK_RELEASE {
                true => self.slot_for_bulk_release(),
                false => self.status(),
            };
            limit.release(slot, freed.0[limit.measure]);
        }
    }

    /// Whichever of this slot and one other has fewer permits. The few slots that drop whole leaves
    /// would otherwise supply all the rest, a permit at a time.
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
