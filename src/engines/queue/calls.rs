//! The calls that users make on single items.

use std::sync::Arc;
use std::{iter, mem};

use super::item::{Item, OnLoan, PromptCopy, Seen};
use super::life::{Life, Origin, Standing, Term};
use super::log::{Found, Location};
use super::node::Number;
use super::ticket::Issuer;
use super::{Editor, Queue, Ticket};
use crate::base::error::{Rejected, Rejection};
use crate::base::report::Cause;
use crate::base::sync::Ordering;
use crate::base::time::{Deadline, Span, Timestamp};
use crate::per_cpu::Local;
use crate::reclaim::{self, Guard, RetireList};

pub(super) type FoundItem<'g, T> = Found<'g, Item<T>>;

/// An item that this thread closed, and so alone may hand over. It stays allocated until then.
pub(crate) struct Won<T>(Location<Item<T>>);

impl<'g, T> FoundItem<'g, T> {
    #[inline]
    pub(super) fn see(&self) -> Seen<'g> {
        self.entry().see(self.guard)
    }

    /// The item's state, unless a call has closed it.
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

impl<T: Send + 'static> Editor<'_, '_, T> {
    /// Wins the item if its state is still as seen. The caller deals with its permit and its timers.
    #[inline]
    pub(super) fn win(
        &mut self,
        found: &FoundItem<'_, T>,
        seen: &Seen<'_>,
        cause: Cause,
    ) -> Option<Won<T>> {
        found.entry().close(seen, cause).then(|| {
            self.local.add_len(-1);
            Won(found.location())
        })
    }

    /// Wins the item for the caller of `take` or `pop`, if its state is still as seen.
    #[inline]
    fn try_take(&mut self, found: &FoundItem<'_, T>, seen: &Seen<'_>) -> Option<Won<T>> {
        let won = self.win(found, seen, Cause::Removed)?;
        self.local.release_permit();
        self.table.cancel_timers(found.entry(), seen);
        Some(won)
    }

    /// The item's state, unless it has left or this expires it.
    #[inline(always)]
    pub(super) fn unexpired<'g>(&mut self, found: &FoundItem<'g, T>) -> Option<Seen<'g>> {
        loop {
            let seen = found.open()?;
            if seen.life.standing(self.now) != Standing::Expired {
                return Some(seen);
            }
            self.expire_early(found, &seen);
        }
    }

    /// `None` if `pop` is to go by this item, and `Some(None)` if it must start again.
    #[inline]
    fn try_pop(
        &mut self,
        found: &FoundItem<'_, T>,
        is_current: impl Fn() -> bool,
    ) -> Option<Option<Won<T>>> {
        loop {
            let seen = self.unexpired(found)?;
            match seen.life.standing(self.now) {
                Standing::Expired | Standing::Prompted => return None,
                Standing::Stale if found.entry().pass(&seen) => return None,
                Standing::Stale => {}
                Standing::Live if !is_current() => return Some(None),
                Standing::Live => {
                    if let Some(won) = self.try_take(found, &seen) {
                        return Some(Some(won));
                    }
                }
            }
        }
    }
}

impl<T> Won<T> {
    pub(super) fn describe(&self) -> (Ticket, Life) {
        // SAFETY: only `self` can unlink the item, and it is closed.
        let (item, number) = (unsafe { self.0.entry.0.as_ref() }, self.0.number);
        let issuer = item.issuer;
        (Ticket { issuer, number }, item.see(&reclaim::pin()).life)
    }
}

impl<T: Send + 'static> Queue<T> {
    #[inline]
    pub(crate) fn push(&self, value: T, ttl: Span) -> Result<Ticket, Rejected<T>> {
        let now = self.context().now();
        let permit = self.expiries.try_permit();
        let Some(permit) = permit.or_else(|| self.free_a_permit(now)) else {
            // Only prompts will ever free a permit in a queue that is full of stale items.
            if self.revalidation.is_some() {
                self.after_write(self.expiries.claim(), now);
            }
            let reason = self.context().refuse(Rejection::Full, ttl);
            return Err(Rejected::new(reason, value));
        };
        let prompt_copy = self.copy_for_prompts(&value);
        permit.keep();
        let pushed_at = self.context().clock.stamp(now);
        let end = self.max_lifetime.after(pushed_at);
        let origin = Origin {
            pushed_at,
            ttl,
            end,
        };
        let (term, soft) = (Term::first(&origin), prompt_copy.is_some());
        let (life, mut local) = (Life { origin, term, soft }, self.expiries.claim());
        let ticket = self.admit(value, prompt_copy, self.issuer, life, &mut local, now);
        #[cfg(feature = "tokio")]
        self.consumers.wake_one();
        self.after_write(local, now);
        Ok(ticket)
    }

    #[inline]
    pub(super) fn copy_for_prompts(&self, value: &T) -> Option<Arc<PromptCopy<T>>> {
        self.revalidation
            .as_ref()
            .map(|soft| (soft.make_copy)(value))
    }

    /// Appends an item that has its permit, and files its timers.
    #[inline]
    pub(super) fn admit<'a>(
        &'a self,
        value: T,
        prompt_copy: Option<Arc<PromptCopy<T>>>,
        issuer: Issuer,
        life: Life,
        local: &mut Local<'a, Self>,
        now: Timestamp,
    ) -> Ticket {
        let mut prompts = life.awaits_prompt().then(|| self.prompts.claim());
        let slots = (prompts.as_ref().unwrap_or(local).id(), local.id());
        let item = Item::new(value, prompt_copy, issuer, life, slots);
        // Counted first, so that no count of departures is ever ahead of it.
        local.count_accepted(1);
        local.add_len(1);
        let number = self.log.append(
            item,
            life.stale_at(),
            &mut local.retired().spares,
            &reclaim::pin(),
        );
        Self::file_lifetime(number, &life, local, now);
        Self::file_term(number, &life, prompts.as_mut().unwrap_or(local), now);
        Ticket { issuer, number }
    }

    #[inline(always)]
    fn after_write(&self, mut local: Local<'_, Self>, now: Timestamp) {
        // A search may have come across any number of expired items.
        local.postpone();
        self.expiries.after_write(self, local, now);
        if self.revalidation.is_some() {
            self.prompts.after_write(self, self.prompts.claim(), now);
        }
    }

    #[inline]
    fn find<'g>(&'g self, ticket: Ticket, guard: &'g Guard) -> Option<FoundItem<'g, T>> {
        let found = self.log.get(ticket.number, guard)?;
        (found.entry().issuer == ticket.issuer).then_some(found)
    }

    #[inline]
    pub(crate) fn take(&self, ticket: Ticket) -> Option<T> {
        let guard = reclaim::pin();
        // The item is probably cold, and can be on its way while the clock is read.
        self.log.prefetch(ticket.number, &guard);
        self.remove(guard, |mut editor| {
            let found = self.find(ticket, editor.guard)?;
            loop {
                let seen = editor.unexpired(&found)?;
                if let Some(won) = editor.try_take(&found, &seen) {
                    return Some(won);
                }
            }
        })
    }

    #[inline]
    pub(crate) fn pop(&self) -> Option<T> {
        self.remove(reclaim::pin(), |mut editor| {
            let (now, guard) = (editor.now, editor.guard);
            loop {
                // A renewal may bring back an item that the search has already gone by.
                let relistings = self.log.relistings(guard);
                let is_current = || self.log.relistings(guard) == relistings;
                let visit = |found| editor.try_pop(&found, is_current);
                match self.log.find(now, guard, visit) {
                    Some(Some(won)) => return Some(won),
                    None if is_current() => return None,
                    _ => {}
                }
            }
        })
    }

    /// Whether every item has expired. Unless some await revalidation, it looks at few.
    pub(crate) fn is_empty(&self) -> bool {
        let (now, guard) = (self.context().now(), reclaim::pin());
        let mut local = self.expiries.claim();
        let mut editor = Editor::new(self, &mut local, now, &guard);
        let has_live = loop {
            let relistings = self.log.relistings(&guard);
            let has_live = self.log.find(now, &guard, |found| editor.unexpired(&found));
            if has_live.is_some() || self.log.relistings(&guard) == relistings {
                break has_live.is_some();
            }
        };
        let first = || self.log.next(Number::FIRST, &guard);
        let mut all = iter::successors(first(), |found| {
            self.log.next(found.number().after(0), &guard)
        });
        let is_empty = !has_live
            && (self.revalidation.is_none() || all.all(|found| editor.unexpired(&found).is_none()));
        drop(guard);
        self.after_write(local, now);
        is_empty
    }

    /// Hands the caller the item that `win` closes.
    #[inline]
    fn remove(
        &self,
        guard: Guard,
        win: impl FnOnce(Editor<'_, '_, T>) -> Option<Won<T>>,
    ) -> Option<T> {
        let now = self.context().now();
        let mut local = self.expiries.claim();
        let won = win(Editor::new(self, &mut local, now, &guard));
        drop(guard);
        let value = won.map(|won| {
            local.count_gone(Cause::Removed, 1);
            self.hand_over(won, local.retired())
        });
        self.after_write(local, now);
        value
    }

    /// Unlinks an item, and returns its value. It unwinds only from `T::clone`, during a snapshot.
    #[inline]
    pub(super) fn hand_over(&self, Won(location): Won<T>, retired: &mut RetireList) -> T {
        // SAFETY: a `Won` is made once for each item, by the call that closed it. The item is linked
        // until `remove`, and then in `retired`, which frees nothing while it is borrowed here.
        let value = unsafe {
            let value = location.entry.0.as_ref().move_out();
            location.remove(retired);
            value
        };
        value.unwrap_or_else(|lent| self.clone_of(&lent))
    }

    #[cold]
    fn clone_of(&self, lent: &OnLoan<'_, T>) -> T {
        let clone = self.clone.load(Ordering::Relaxed);
        // SAFETY: a snapshot stores `T::clone` here before its first loan, and `move_out` saw a loan.
        lent.read(unsafe { mem::transmute::<*mut (), fn(&T) -> T>(clone) })
    }

    pub(crate) fn renew(&self, ticket: Ticket) -> bool {
        let guard = reclaim::pin();
        let Some(found) = self.find(ticket, &guard) else {
            return false;
        };
        let (renewed, local, now) = loop {
            let Some(seen) = found.open() else {
                return false;
            };
            let term = seen.life.term.renewed(self.context().clock.stamp_now());
            let life = Life { term, ..seen.life };
            found.raise(life.stale_at());
            // No earlier than any `pop` that skipped this item without a look at it.
            let now = self.context().now();
            let mut local = self.expiries.claim();
            if seen.life.standing(now) == Standing::Expired {
                if Editor::new(self, &mut local, now, &guard).expire_early(&found, &seen) {
                    break (false, local, now);
                }
            } else if self.try_renew(&found, &seen, &life, now, &mut local) {
                break (true, local, now);
            }
        };
        drop(guard);
        // An item that was stale can be popped again.
        #[cfg(feature = "tokio")]
        if renewed && self.revalidation.is_some() {
            self.consumers.wake_one();
        }
        self.after_write(local, now);
        renewed
    }

    fn try_renew<'a>(
        &'a self,
        found: &FoundItem<'_, T>,
        seen: &Seen<'_>,
        life: &Life,
        now: Timestamp,
        local: &mut Local<'a, Self>,
    ) -> bool {
        let unlisted =
            seen.is_passed() || seen.is_unlisted() || seen.life.standing(now) != Standing::Live;
        // Before a prompt the timer is still filed, and moves on when it comes up.
        let refile = seen.life.is_prompted();
        let mut prompts = (refile && life.awaits_prompt()).then(|| self.prompts.claim());
        let local = prompts.as_mut().unwrap_or(local);
        let revision = (life.term, if refile { local.id() } else { seen.slot });
        if !found
            .entry()
            .revise(seen, revision, unlisted, local.retired(), found.guard)
        {
            return false;
        }
        found.ensure_listed(&found.see());
        if refile {
            self.cancel_term(seen);
            Self::file_term(found.number(), life, local, now);
        }
        true
    }

    pub(crate) fn deadline(&self, ticket: Ticket) -> Option<Deadline> {
        let now = self.context().now();
        let guard = reclaim::pin();
        let found = self.find(ticket, &guard)?;
        let local = loop {
            let seen = found.open()?;
            if seen.life.standing(now) != Standing::Expired {
                // Whoever learns of a renewal must be able to pop the item.
                found.ensure_listed(&seen);
                return Some(seen.life.deadline());
            }
            let mut local = self.expiries.claim();
            if Editor::new(self, &mut local, now, &guard).expire_early(&found, &seen) {
                break local;
            }
        };
        drop(guard);
        self.expiries.after_write(self, local, now);
        None
    }
}
