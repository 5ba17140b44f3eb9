//! The calls that users make on single items.

use std::mem;
use std::sync::Arc;

use crossbeam_epoch::Guard;

use super::item::{Item, OnLoan, Seen, Spare};
use super::life::{Life, Origin, Standing, Term};
use super::log::{Found, Place};
use super::ticket::Issuer;
use super::{Queue, Ticket};
use crate::base::error::{Rejected, Rejection};
use crate::base::report::{Cause, Count};
use crate::base::sync::Ordering;
use crate::base::time::{Deadline, Span, Timestamp};
use crate::cores::lanes::Lane;
use crate::cores::support::Bin;

pub(super) type FoundItem<'g, T> = Found<'g, Item<T>>;

/// An item that this thread closed, and so alone may hand over. It stays allocated until then.
pub(crate) struct Won<T>(Place<Item<T>>);

// SAFETY: it is sole ownership of the item's value.
unsafe impl<T: Send> Send for Won<T> {}

impl<'g, T> FoundItem<'g, T> {
    #[inline]
    pub(super) fn see(&self) -> Seen<'g> {
        // SAFETY: a `Found` lasts no longer than its guard.
        unsafe { self.entry().see() }
    }

    /// Its state, unless it has been won.
    #[inline]
    pub(super) fn open(&self) -> Option<Seen<'g>> {
        Some(self.see()).filter(|seen| !seen.is_closed())
    }

    pub(super) fn ticket(&self) -> Ticket {
        let (issuer, number) = (self.entry().issuer, self.number());
        Ticket { issuer, number }
    }

    /// Finishes the renewal that made `seen`, so that `pop` finds the item.
    fn ensure_listed(&self, seen: &Seen<'_>) {
        if seen.is_unlisted() {
            self.relist();
            seen.set_listed();
        }
    }
}

impl<T: Send + 'static> FoundItem<'_, T> {
    /// Wins the item if its state is still as seen.
    #[inline]
    pub(super) fn close(
        &self,
        seen: &Seen<'_>,
        cause: Cause,
        lane: &mut Lane<'_, Queue<T>>,
    ) -> Option<Won<T>> {
        self.entry().close(seen, cause).then(|| {
            lane.count(-1);
            Won(self.place())
        })
    }
}

impl<T> Won<T> {
    pub(super) fn describe(&self) -> (Ticket, Life) {
        // SAFETY: only `self` can unlink the item, and it is closed.
        let (item, number) = (unsafe { self.0.entry.as_ref() }, self.0.number);
        let issuer = item.issuer;
        // SAFETY: as above.
        (Ticket { issuer, number }, unsafe { item.see() }.life)
    }
}

impl<T: Send + 'static> Queue<T> {
    #[inline]
    pub(crate) fn push(&self, value: T, ttl: Span) -> Result<Ticket, Rejected<T>> {
        let now = self.context().now();
        let Some(place) = self.make_room(now) else {
            // Only prompts will ever make room in a queue that is full of stale items.
            self.share_prompting(now);
            let reason = self.context().refuse(Rejection::Full, ttl);
            return Err(Rejected::new(reason, value));
        };
        let spare = self.spare_of(&value);
        place.keep();
        let end = self.max_lifetime.after(now);
        let origin = Origin {
            pushed_at: now,
            ttl,
            end,
        };
        let mut lane = self.expiries.claim();
        let life = (origin, Term::first(&origin));
        let ticket = self.admit(value, spare, self.issuer, life, &mut lane, now);
        self.after_write(lane, now);
        Ok(ticket)
    }

    #[inline]
    pub(super) fn spare_of(&self, value: &T) -> Option<Arc<Spare<T>>> {
        self.revalidation.as_ref().map(|soft| (soft.spare)(value))
    }

    /// Appends an item that has its place, and files its timers.
    #[inline]
    pub(super) fn admit<'a>(
        &'a self,
        value: T,
        spare: Option<Arc<Spare<T>>>,
        issuer: Issuer,
        (origin, term): (Origin, Term),
        lane: &mut Lane<'a, Self>,
        now: Timestamp,
    ) -> Ticket {
        let life = Life {
            origin,
            term,
            soft: spare.is_some(),
        };
        let mut prompts = life.awaits_prompt().then(|| self.prompts.claim());
        let lanes = (prompts.as_ref().unwrap_or(lane).id(), lane.id());
        let item = Item::new(value, spare, issuer, life, lanes);
        // Counted first, so that no count of departures is ever ahead of it.
        self.context().count(Count::Accepted, 1);
        lane.count(1);
        let number = self
            .log
            .append(item, life.stale_at(), &crossbeam_epoch::pin());
        Self::file_lifetime(number, &life, lane, now);
        Self::file_term(number, &life, prompts.as_mut().unwrap_or(lane), now);
        Ticket { issuer, number }
    }

    #[inline]
    fn after_write(&self, lane: Lane<'_, Self>, now: Timestamp) {
        self.expiries.after_write(self, lane, now);
        self.share_prompting(now);
    }

    #[inline]
    fn share_prompting(&self, now: Timestamp) {
        if self.revalidation.is_some() {
            self.prompts.after_write(self, self.prompts.claim(), now);
        }
    }

    #[inline]
    fn find<'g>(&'g self, ticket: Ticket, guard: &'g Guard) -> Option<FoundItem<'g, T>> {
        let found = self.log.get(ticket.number, guard)?;
        (found.entry().issuer == ticket.issuer).then_some(found)
    }

    /// Wins the item if its state is still as seen, and gives its place back.
    #[inline]
    pub(super) fn close(
        &self,
        found: &FoundItem<'_, T>,
        seen: &Seen<'_>,
        cause: Cause,
        lane: &mut Lane<'_, Self>,
    ) -> Option<Won<T>> {
        found
            .close(seen, cause, lane)
            .inspect(|_| self.give_room_back())
    }

    #[inline]
    pub(crate) fn take(&self, ticket: Ticket) -> Option<T> {
        let guard = crossbeam_epoch::pin();
        // The item is probably cold, and can be on its way while the clock is read.
        self.log.prefetch(ticket.number, &guard);
        self.remove(guard, |now, lane, guard| {
            let found = self.find(ticket, guard)?;
            loop {
                let seen = found.open()?;
                if seen.life.standing(now) == Standing::Expired {
                    self.expire_early(&found, &seen, now, lane);
                } else if let Some(won) = self.close(&found, &seen, Cause::Removed, lane) {
                    self.cancel_timers(found.entry(), &seen);
                    return Some(won);
                }
            }
        })
    }

    #[inline]
    pub(crate) fn pop(&self) -> Option<T> {
        self.remove(crossbeam_epoch::pin(), |now, lane, guard| {
            loop {
                // A renewal may bring back an item that the search has already gone by.
                let relistings = self.log.relistings(guard);
                let is_current = || self.log.relistings(guard) == relistings;
                let visit = |found| self.try_pop(&found, now, lane, is_current);
                match self.log.find(now, guard, visit) {
                    Some(Some(won)) => return Some(won),
                    None if is_current() => return None,
                    _ => {}
                }
            }
        })
    }

    /// `None` if `pop` is to go by this item, and `Some(None)` if it must start again.
    #[inline]
    fn try_pop(
        &self,
        found: &FoundItem<'_, T>,
        now: Timestamp,
        lane: &mut Lane<'_, Self>,
        is_current: impl Fn() -> bool,
    ) -> Option<Option<Won<T>>> {
        loop {
            let seen = found.open()?;
            match seen.life.standing(now) {
                Standing::Expired => _ = self.expire_early(found, &seen, now, lane),
                Standing::Prompted => return None,
                Standing::Stale if found.entry().pass(&seen) => return None,
                Standing::Stale => {}
                Standing::Live if !is_current() => return Some(None),
                Standing::Live => {
                    if let Some(won) = self.close(found, &seen, Cause::Removed, lane) {
                        self.cancel_timers(found.entry(), &seen);
                        return Some(Some(won));
                    }
                }
            }
        }
    }

    /// Hands the caller the item that `win` closes.
    #[inline]
    fn remove(
        &self,
        guard: Guard,
        win: impl FnOnce(Timestamp, &mut Lane<'_, Self>, &Guard) -> Option<Won<T>>,
    ) -> Option<T> {
        let now = self.context().now();
        let mut lane = self.expiries.claim();
        let won = win(now, &mut lane, &guard);
        drop(guard);
        let value = won.map(|won| {
            self.context().count(Count::Gone(Cause::Removed), 1);
            self.hand_over(won, lane.bin())
        });
        self.after_write(lane, now);
        value
    }

    /// Unlinks an item, and returns its value. It unwinds only from `T::clone`, during a snapshot.
    #[inline]
    pub(super) fn hand_over(&self, Won(place): Won<T>, bin: &mut Bin) -> T {
        // SAFETY: it is linked until the call below, and then in `bin`, which frees nothing while
        // it is borrowed here.
        let item = unsafe { place.entry.as_ref() };
        // SAFETY: a `Won` is made once for each item, by the call that closed it.
        let value = unsafe { item.move_out() };
        // SAFETY: as above. Every reader borrows the queue, which owns the bin.
        unsafe { place.remove(bin) };
        value.unwrap_or_else(|lent| self.clone_of(&lent))
    }

    #[cold]
    fn clone_of(&self, lent: &OnLoan<'_, T>) -> T {
        let clone = self.clone.load(Ordering::Relaxed);
        // SAFETY: a snapshot stores `T::clone` here before its first loan, and `move_out` saw a loan.
        lent.read(unsafe { mem::transmute::<*mut (), fn(&T) -> T>(clone) })
    }

    pub(crate) fn renew(&self, ticket: Ticket) -> bool {
        let guard = crossbeam_epoch::pin();
        let Some(found) = self.find(ticket, &guard) else {
            return false;
        };
        let (renewed, lane, now) = loop {
            let Some(seen) = found.open() else {
                return false;
            };
            let term = seen.life.term.renewed(self.context().now());
            let life = Life { term, ..seen.life };
            found.raise(life.stale_at());
            // No earlier than any `pop` that skipped this item without a look at it.
            let now = self.context().now();
            let mut lane = self.expiries.claim();
            if seen.life.standing(now) == Standing::Expired {
                if self.expire_early(&found, &seen, now, &mut lane) {
                    break (false, lane, now);
                }
            } else if self.try_renew(&found, &seen, &life, now, &mut lane) {
                break (true, lane, now);
            }
        };
        drop(guard);
        self.after_write(lane, now);
        renewed
    }

    fn try_renew<'a>(
        &'a self,
        found: &FoundItem<'_, T>,
        seen: &Seen<'_>,
        life: &Life,
        now: Timestamp,
        lane: &mut Lane<'a, Self>,
    ) -> bool {
        let unlisted =
            seen.is_passed() || seen.is_unlisted() || seen.life.standing(now) != Standing::Live;
        // Before a prompt the timer is still filed, and moves on when it comes up.
        let refile = seen.life.is_prompted();
        let mut prompts = (refile && life.awaits_prompt()).then(|| self.prompts.claim());
        let lane = prompts.as_mut().unwrap_or(lane);
        let revision = (life.term, if refile { lane.id() } else { seen.lane });
        // SAFETY: every reader borrows the queue, which owns the bin.
        if !unsafe { found.entry().revise(seen, revision, unlisted, lane.bin()) } {
            return false;
        }
        found.ensure_listed(&found.see());
        if refile {
            self.cancel_term(seen);
            Self::file_term(found.number(), life, lane, now);
        }
        true
    }

    pub(crate) fn deadline(&self, ticket: Ticket) -> Option<Deadline> {
        let now = self.context().now();
        let guard = crossbeam_epoch::pin();
        let found = self.find(ticket, &guard)?;
        let mut lane = loop {
            let seen = found.open()?;
            if seen.life.standing(now) != Standing::Expired {
                // Whoever learns of a renewal must be able to pop the item.
                found.ensure_listed(&seen);
                return Some(seen.life.deadline());
            }
            let mut lane = self.expiries.claim();
            if self.expire_early(&found, &seen, now, &mut lane) {
                break lane;
            }
        };
        drop(guard);
        lane.settle(self);
        None
    }
}
