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

use super::pool::home;
use super::status::{SetIfChanged, Status};
use super::upkeep::TRIM_EVERY;
use super::{Local, Locals, Owner};
use crate::base::sync::{AtomicU64, Ordering, between_seq_cst, cores, fence};
use crate::base::time::{Deadline, Timestamp};

const ENTRIES: usize = 0;
const WEIGHT: usize = 1;
pub(super) const MEASURES: usize = 2;

/// An eviction may free more weight than its write needs. The slots between them may keep one part in
/// this many of the limit as such *slack*, without clearing `full_until`.
const SLACK: u64 = 32;
const SMALLEST_SHARE: u64 = 256;
/// A release of this many entries' permits at once may go to another slot.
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
    /// `u64::MAX` if there is none.
    most: u64,
    reserve: CachePadded<Stock>,
    shares: Box<[CachePadded<Stock>]>,
    /// Before this time no timer is due, and no stock has more than its slack. Zero if not noted.
    full_until: AtomicU64,
}

impl Limit {
    fn new(most: u64) -> Self {
        let all = if most == u64::MAX {
            0
        } else {
            most.min(Amount::MAX)
        };
        let shares = (all / SMALLEST_SHARE).min(cores() as u64);
        let each = all.checked_div(shares).unwrap_or(0);
        Self {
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
}

pub(super) struct Capacity([Limit; MEASURES]);

impl Capacity {
    pub(super) fn new(limit: Amount) -> Option<Box<Self>> {
        (limit != Amount::UNLIMITED).then(|| Box::new(Self(limit.0.map(Limit::new))))
    }
}

/// The measures in which there is a limit.
#[inline]
fn limits(capacity: Option<&Capacity>) -> impl Iterator<Item = (usize, &Limit)> {
    let all = capacity.into_iter().flat_map(|capacity| &capacity.0);
    all.enumerate().filter(|(_, limit)| limit.most != u64::MAX)
}

/// The right to add some entries and weight. It goes back to the reserve if it is dropped.
#[must_use]
pub(crate) struct Permit<'a> {
    capacity: Option<&'a Capacity>,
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
        limits(self.capacity).all(|(measure, _)| self.held.0[measure] >= wanted.0[measure])
    }
}

impl Drop for Permit<'_> {
    #[inline]
    fn drop(&mut self) {
        for (measure, limit) in limits(self.capacity) {
            if self.held.0[measure] > 0 {
                limit.give(&limit.reserve, self.held.0[measure]);
            }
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
    fn limits(&self) -> impl Iterator<Item = (usize, &Limit)> {
        limits(self.capacity.as_deref())
    }

    #[inline]
    pub(crate) fn is_limited(&self) -> bool {
        self.capacity.is_some()
    }

    /// A permit for nothing yet.
    #[inline]
    pub(crate) fn empty_permit(&self) -> Permit<'_> {
        Permit {
            capacity: self.capacity.as_deref(),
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
        for (measure, limit) in self.limits() {
            let lacking = wanted.0[measure].saturating_sub(permit.held.0[measure]);
            if lacking == 0 {
                continue;
            }
            let mut left = lacking;
            if let Some(own) = self.pool.shared(home()) {
                own.permits[measure].take(&mut left);
            }
            let is_noted =
                |now: Timestamp| now.as_nanos() < limit.full_until.load(Ordering::Relaxed);
            if left > 0 && now.is_some_and(is_noted) {
                outcome = Err(Shortage::Noted);
            } else if left > 0 && !self.take_from_any((measure, limit), &mut left) {
                outcome = outcome.and(Err(Shortage::Found));
            }
            permit.held.0[measure] += lacking - left;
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
            let weight = self.limits().find(|(measure, _)| *measure == WEIGHT);
            if weight.is_some_and(|weight| !self.is_parked(weight, lacking)) {
                return Err(Shortage::Found);
            }
            self.gather(permit, Amount::new(wanted.0[ENTRIES], 0), None)?;
        }
        self.gather(permit, wanted, None)
    }

    /// Whether the stocks seem to hold `wanted` between them. If not, they held less at one moment.
    fn is_parked(&self, (measure, limit): (usize, &Limit), wanted: u64) -> bool {
        let own = self.pool.shared(home());
        own.is_some_and(|own| own.permits[measure].balance() >= wanted as i64)
            || loop {
                if let Some(is_enough) =
                    self.search((measure, limit), &mut { wanted }, Stock::count)
                {
                    break is_enough;
                }
            }
    }

    fn take_from_any(&self, limit: (usize, &Limit), left: &mut u64) -> bool {
        loop {
            if let Some(is_enough) = self.search(limit, left, Stock::take) {
                return is_enough;
            }
        }
    }

    /// Calls `draw` on each stock until `left` is zero, and says whether it got there. `None` if they had
    /// too little, but one was given a permit meanwhile.
    fn search(
        &self,
        (measure, limit): (usize, &Limit),
        left: &mut u64,
        draw: impl Fn(&Stock, &mut u64) -> u64,
    ) -> Option<bool> {
        let stock = |index: usize| match index.checked_sub(limit.shares.len()) {
            None => Some(&*limit.shares[index]),
            Some(slot) => Some(&self.pool.shared(slot)?.permits[measure]),
        };
        let stocks = || limit.shares.len() + self.pool.len();
        let mut given = draw(&limit.reserve, left);
        if *left == 0 {
            return Some(true);
        }
        // Start with the stock that last had permits for this slot. Each slot then tries the others in
        // an order of its own, or all threads would contend for one stock.
        let source = self
            .pool
            .shared(home())
            .map(|own| &own.last_source[measure]);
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
        (parked.fold(limit.reserve.given(), u64::wrapping_add) == given).then_some(false)
    }

    /// The most that one stock keeps without clearing `full_until`.
    fn slack(&self, measure: usize, limit: &Limit) -> i64 {
        match measure {
            WEIGHT => (limit.most / SLACK / self.pool.len().max(1) as u64) as i64,
            _ => 0,
        }
    }

    /// Sets `full_until`, so that later evictions skip the search that left `permit` short of `wanted`.
    pub(crate) fn note_full(&self, permit: &Permit<'_>, wanted: Amount) {
        let next_timer = || self.pool.iter().map(Status::next_timer).min();
        let is_short = |(measure, _): &(usize, _)| permit.held.0[*measure] < wanted.0[*measure];
        for (measure, limit) in self.limits().filter(is_short) {
            let until = next_timer().unwrap_or(Deadline::NEVER);
            limit.full_until.store(until.as_nanos(), Ordering::Relaxed);
            // Pairs with `Limit::give`, and with the fence in `bring_forward`.
            fence(Ordering::SeqCst);
            let (slack, stocks) = (self.slack(measure, limit), self.pool.iter());
            let mut stocks = stocks.map(|status| &status.permits[measure]);
            if limit.reserve.balance() > 0
                || stocks.any(|stock| stock.balance() > slack)
                || next_timer().is_some_and(|next| next < until)
            {
                limit.full_until.store(0, Ordering::Relaxed);
            }
        }
    }

    /// Clears `full_until` if it is after `due`. The caller has published a timer for `due`, and fenced.
    #[inline]
    pub(super) fn clear_full_note_for(&self, due: Deadline) {
        for (_, limit) in self.limits() {
            if due.as_nanos() < limit.full_until.load(Ordering::Relaxed) {
                limit.full_until.set(0);
            }
        }
    }

    /// The most entries, if there is a limit.
    #[cfg(feature = "serde")]
    pub(crate) fn limit(&self) -> Option<usize> {
        let (_, limit) = self.limits().find(|(measure, _)| *measure == ENTRIES)?;
        Some(limit.most as usize)
    }

    /// The weight of garbage that one slot may keep, so that they all keep less than the store may hold.
    pub(crate) fn garbage_allowance(&self) -> u64 {
        let limit = self
            .capacity
            .as_ref()
            .map_or(0, |capacity| capacity.0[WEIGHT].most);
        limit / 4 / self.pool.len().max(1) as u64
    }

    /// Whether the store holds more than its limit.
    #[inline]
    pub(crate) fn is_overdrawn(&self) -> bool {
        self.limits().any(|(_, limit)| limit.reserve.balance() < 0)
    }

    /// A permit even if there is none, for a restore, or for a write that evicts afterwards.
    pub(crate) fn overdraw(&self, wanted: Amount) -> Permit<'_> {
        let mut permit = self.empty_permit();
        if self.gather(&mut permit, wanted, None).is_err() {
            for (measure, limit) in self.limits() {
                let lacking = wanted.0[measure] - permit.held.0[measure];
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
        let target = match freed.0[ENTRIES] >= BULK_RELEASE && self.locals.is_limited() {
            true => self.slot_for_bulk_release(),
            false => self.status(),
        };
        for (measure, limit) in self.locals.limits() {
            let mut permits = freed.0[measure];
            // A stale debt only parks permits in the other place. Whoever overdraws sees its own.
            let debt = (-limit.reserve.balance())
                .max(0)
                .cast_unsigned()
                .min(permits);
            if debt > 0 {
                limit.give(&limit.reserve, debt);
                permits -= debt;
            }
            if permits > 0 {
                limit.give(&target.permits[measure], permits);
            }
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
        let (held, mut rest) = (mem::replace(&mut permit.held, Amount::NONE), Amount::NONE);
        for (measure, limit) in self.locals.limits() {
            let (left, own) = (
                held.0[measure] - used.0[measure],
                &self.status().permits[measure],
            );
            if left > 0 && own.balance() + left as i64 <= self.locals.slack(measure, limit) {
                own.give(left);
            } else {
                rest.0[measure] = left;
            }
        }
        if rest != Amount::NONE {
            self.release(rest);
        }
    }
}
