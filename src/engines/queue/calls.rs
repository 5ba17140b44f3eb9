//! The calls that users make on single items.

use std::iter;
use std::sync::Arc;

use super::item::{Item, ItemRef, PromptCopy, Revision, Seen};
use super::life::{Life, Origin, Standing, Term};
use super::node::Number;
use super::ticket::Issuer;
use super::{Call, Queue, Ticket};
use crate::base::error::{Rejected, Rejection};
use crate::base::report::Cause;
use crate::base::time::{Deadline, Span};
use crate::keyed::trie::KeyHash;
use crate::keyed::{KeyedTable, WhenFull};
use crate::per_cpu::{Amount, Owner};
use crate::reclaim::{self, Guard, RetireList};

impl<T: Send + 'static> Call<'_, T> {
    /// Appends an item, leaves it the call's permit, and files its timers.
    #[inline]
    pub(super) fn append(
        &mut self,
        value: T,
        prompt_copy: Option<Arc<PromptCopy<T>>>,
        issuer: Issuer,
        life: Life,
    ) -> Ticket {
        self.keep_permit();
        let (queue, now, local) = (self.table, self.now, self.local());
        let mut prompts = life.awaits_prompt().then(|| queue.prompts.claim());
        let term_slot = prompts.as_ref().unwrap_or(local).id();
        let item = Item::new(value, prompt_copy, issuer, life, term_slot, local.id());
        // Counted first, so that no count of departures is ever ahead of it.
        local.count_accepted(1);
        local.add_len(1);
        let spares = &mut local.retired().spares;
        let number = (queue.log).append(item, life.stale_at(), spares, &reclaim::pin());
        Queue::file_lifetime(number, &life, local, now);
        Queue::file_term(number, &life, prompts.as_mut().unwrap_or(local), now);
        Ticket { issuer, number }
    }

    /// The item's state, unless it has left or this expires it.
    #[inline(always)]
    pub(super) fn unexpired<'g>(&mut self, item: &ItemRef<'g, T>) -> Option<Seen<'g>> {
        loop {
            let seen = item.open()?;
            if seen.life.standing(self.now) != Standing::Expired {
                return Some(seen);
            }
            self.editor(item.guard).expire_early(item, &seen);
        }
    }

    /// The item's state, if `pop` may give it. If not, searches may skip the item until a renewal relists it.
    #[inline]
    fn live<'g>(&mut self, item: &ItemRef<'g, T>) -> Option<Seen<'g>> {
        loop {
            let seen = self.unexpired(item)?;
            match seen.life.standing(self.now) {
                Standing::Live => return Some(seen),
                Standing::Stale if !item.pass(&seen) => {}
                _ => return None,
            }
        }
    }

    /// Takes the item for the caller of `take` or `pop`, if its state is still as seen.
    #[inline]
    fn try_take(&mut self, item: &ItemRef<'_, T>, seen: &Seen<'_>) -> Option<T> {
        let mut editor = self.editor(item.guard);
        editor.win(item, seen, Cause::Removed).then(|| {
            editor.table.cancel_timers(item, seen);
            editor.local.count_gone(Cause::Removed, 1);
            editor.table.hand_over(item, editor.local.retired())
        })
    }

    /// Gives the item a new term, if its state is still as seen.
    fn try_renew<'g>(&mut self, item: &ItemRef<'g, T>, seen: &Seen<'g>, life: &Life) -> bool {
        let (queue, now) = (self.table, self.now);
        let unlisted =
            seen.is_passed() || seen.is_unlisted() || seen.life.standing(now) != Standing::Live;
        // Before a prompt the timer is still filed, and moves on when it comes up.
        let refile = seen.life.is_prompted();
        let mut prompts = (refile && life.awaits_prompt()).then(|| queue.prompts.claim());
        let local = prompts.as_mut().unwrap_or(self.local());
        let slot = if refile { local.id() } else { seen.slot };
        if !item.revise(
            seen,
            Revision::new(life.term, slot, unlisted),
            local.retired(),
        ) {
            return false;
        }
        item.ensure_listed(&item.see());
        if refile {
            queue.cancel_term(seen);
            Queue::file_term(item.number, life, local, now);
        }
        true
    }
}

impl<T: Send + 'static> Queue<T> {
    /// Does a call's share of the upkeep, of both kinds of timer. The caller is unpinned.
    #[inline(always)]
    fn finish(&self, mut call: Call<'_, T>) {
        let now = call.now;
        // A search may have come across any number of expired items, so later calls share their notices.
        call.local().postpone();
        call.finish(1);
        if self.revalidates() {
            self.prompts.after_write(self, self.prompts.claim(), now);
        }
    }

    /// A whole call: `work`, pinned, and then the upkeep.
    #[inline(always)]
    fn run<R>(&self, work: impl FnOnce(&mut Call<'_, T>, &Guard) -> R) -> R {
        let mut call = Call::new(self, WhenFull::Refuse);
        let result = work(&mut call, &reclaim::pin());
        self.finish(call);
        result
    }

    #[inline]
    pub(crate) fn push(&self, value: T, ttl: Span) -> Result<Ticket, Rejected<T>> {
        let mut call = Call::new(self, WhenFull::Refuse);
        let now = call.read_clock();
        if !call.gather(Amount::ONE_ENTRY) {
            Self::make_room(&mut call, Amount::ONE_ENTRY, KeyHash::FIRST);
            if !call.gather(Amount::ONE_ENTRY) {
                // Only prompts will ever free a permit in a queue that is full of stale items.
                self.finish(call);
                let reason = self.context().refuse(Rejection::Full, ttl);
                return Err(Rejected::new(reason, value));
            }
        }
        let prompt_copy = self.copy_for_prompts(&value);
        let pushed_at = self.context().clock.stamp(now);
        let end = self.settings.max_lifetime.after(pushed_at);
        let origin = Origin {
            pushed_at,
            ttl,
            end,
        };
        let (term, soft) = (Term::first(&origin), prompt_copy.is_some());
        let ticket = call.append(value, prompt_copy, self.issuer, Life { origin, term, soft });
        #[cfg(feature = "tokio")]
        self.consumers.wake_one();
        self.finish(call);
        Ok(ticket)
    }

    #[inline]
    pub(super) fn copy_for_prompts(&self, value: &T) -> Option<Arc<PromptCopy<T>>> {
        Some((self.settings.revalidation.as_ref()?.make_copy)(value))
    }

    #[inline]
    fn find<'g>(&'g self, ticket: Ticket, guard: &'g Guard) -> Option<ItemRef<'g, T>> {
        let item = self.log.get(ticket.number, guard)?;
        (item.ticket() == ticket).then_some(item)
    }

    #[inline]
    pub(crate) fn take(&self, ticket: Ticket) -> Option<T> {
        self.run(|call, guard| {
            // The item is probably cold, and can be on its way while the clock is read and a slot claimed.
            let item = self
                .log
                .get(ticket.number, guard)
                .inspect(ItemRef::prefetch);
            call.read_clock();
            call.local();
            let item = item.filter(|item| item.ticket() == ticket)?;
            loop {
                let seen = call.unexpired(&item)?;
                if let Some(value) = call.try_take(&item, &seen) {
                    return Some(value);
                }
            }
        })
    }

    #[inline]
    pub(crate) fn pop(&self) -> Option<T> {
        self.run(|call, guard| {
            let now = call.read_clock();
            // Claimed first, so that little lies between finding an item and the race for it.
            call.local();
            loop {
                let relistings = self.log.relistings(guard);
                let first = (self.log).find(now, guard, |item| Some((call.live(&item)?, item)));
                // A renewal may have brought back an item that the search had already gone by.
                if self.log.relistings(guard) == relistings {
                    let (seen, item) = first?;
                    if let Some(value) = call.try_take(&item, &seen) {
                        return Some(value);
                    }
                }
            }
        })
    }

    /// Whether every item has expired. Unless some await revalidation, it looks at few.
    pub(crate) fn is_empty(&self) -> bool {
        self.run(|call, guard| {
            let now = call.read_clock();
            let mut unexpired = |item| call.unexpired(&item);
            if self.log.find(now, guard, &mut unexpired).is_some() {
                return false;
            }
            // A search skips the items that await revalidation, and may miss one that is being relisted.
            let all = || {
                let next = |item: &ItemRef<'_, T>| self.log.next(item.number.after(0), guard);
                iter::successors(self.log.next(Number::FIRST, guard), next)
            };
            !self.revalidates() || all().find_map(unexpired).is_none()
        })
    }

    /// Unlinks an item that the caller has won, and returns its value. If a snapshot is cloning that, this
    /// runs `T::clone` too, pinned as the snapshot is. A panic there is counted, and goes no further.
    #[inline]
    pub(super) fn hand_over(&self, item: &ItemRef<'_, T>, retired: &mut RetireList) -> T {
        item.remove(retired);
        item.entry.take_value(|lent| {
            let clone = self.clone.get().expect("a snapshot sets it before a loan");
            self.context().attempt(|| clone(lent))
        })
    }

    pub(crate) fn renew(&self, ticket: Ticket) -> bool {
        let (mut call, guard) = (Call::new(self, WhenFull::Refuse), reclaim::pin());
        let (item, mut renewed) = (self.find(ticket, &guard), false);
        while !renewed
            && let Some(item) = &item
            && let Some(seen) = item.open()
        {
            let term = seen.life.term.renewed(self.context().clock.stamp_now());
            let life = Life { term, ..seen.life };
            item.raise(life.stale_at());
            // Read after `raise`, this time is no earlier than that of any `pop` that skipped the item's whole node.
            if seen.life.standing(call.read_clock()) == Standing::Expired {
                call.editor(&guard).expire_early(item, &seen);
            } else {
                renewed = call.try_renew(item, &seen, &life);
            }
        }
        drop(guard);
        // An item that was stale can be popped again.
        #[cfg(feature = "tokio")]
        if renewed && self.revalidates() {
            self.consumers.wake_one();
        }
        if call.local.is_some() {
            self.finish(call);
        }
        renewed
    }

    pub(crate) fn deadline(&self, ticket: Ticket) -> Option<Deadline> {
        let mut call = Call::new(self, WhenFull::Refuse);
        call.read_clock();
        let deadline = self.find(ticket, &reclaim::pin()).and_then(|item| {
            let seen = call.unexpired(&item)?;
            // Whoever learns of a renewal must be able to pop the item.
            item.ensure_listed(&seen);
            Some(seen.life.deadline())
        });
        call.finish(1);
        deadline
    }
}
