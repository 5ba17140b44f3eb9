//! The calls that users make on single items.

use std::sync::Arc;
use std::{iter, ptr};

use super::cover::TimerKind;
use super::item::{Item, ItemRef, PromptCopy, Seen, Tag};
use super::life::{Life, Origin, Standing, Term};
use super::log::Cursor;
use super::node::Number;
use super::{Editor, Queue, Ticket};
use crate::base::error::{Rejected, Rejection};
use crate::base::prefetch::prefetch;
use crate::base::report::Cause;
use crate::base::sync::between_seq_cst;
use crate::base::time::{Deadline, Span, Timestamp};
use crate::per_cpu::{Local, Owner};
use crate::reclaim::{self, Guard, RetireList};

impl<T: Send + 'static> Editor<'_, '_, T> {
    /// Appends an item, which has a permit, and sees that it has its timers.
    #[inline(always)]
    pub(super) fn append(&mut self, item: Item<T>, life: &Life) -> Number {
        let (queue, now, local) = (self.table, self.now, &mut *self.local);
        // Counted first, so that no count of departures is ever ahead of it.
        local.count_accepted(1);
        local.add_len(1);
        let (mut back, spares) = (local.scratch().back, &mut local.retired().spares);
        let leaf = (queue.log).append(item, life.stale_at(), &mut back, spares, self.guard);
        local.scratch().back = back;
        between_seq_cst();
        queue.cover(&leaf, TimerKind::Expiry, life.expiry(), Some(local), now);
        if life.soft {
            queue.cover(&leaf, TimerKind::Prompt, life.prompt_at(), None, now);
        }
        leaf.number
    }

    /// The item's state, unless it has left or this expires it.
    #[inline(always)]
    pub(super) fn unexpired<'g>(&mut self, item: &ItemRef<'g, T>) -> Option<Seen<'g>> {
        loop {
            let seen = item.open()?;
            if seen.life.standing(self.now) != Standing::Expired {
                return Some(seen);
            }
            self.try_expire(item, &seen);
        }
    }

    /// The item's state, if `pop` may give it. If not, searches may skip the item until a renewal relists it.
    #[inline(always)]
    fn live<'g>(&mut self, item: &ItemRef<'g, T>) -> Option<Seen<'g>> {
        loop {
            let seen = self.unexpired(item)?;
            match seen.life.standing(self.now) {
                Standing::Live => return Some(seen),
                Standing::Stale if !seen.is(Tag::Passed) && !item.tag(&seen, Tag::Passed) => {}
                _ => return None,
            }
        }
    }

    /// Takes the item for the caller of `take` or `pop`, if its state is still as seen.
    #[inline(always)]
    fn try_take(&mut self, item: &ItemRef<'_, T>, seen: &Seen<'_>) -> Option<T> {
        self.win(item, seen, Tag::Taken).then_some(())?;
        self.local.count_gone(Cause::Removed, 1);
        Some(self.table.hand_over(item, self.local.retired()))
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<T> {
        let (log, now, guard) = (&self.table.log, self.now, self.guard);
        loop {
            let (version, mut front) = (log.version(), self.local.scratch().front);
            let first = log.find(now, &mut front, guard, |item| {
                Some((self.live(&item)?, item))
            });
            self.local.scratch().front = front;
            // A renewal may have brought back an item that the search had already gone by.
            if log.version() == version {
                let (seen, item) = first?;
                if let Some(value) = self.try_take(&item, &seen) {
                    return Some(value);
                }
            }
        }
    }

    fn renew(&mut self, item: &ItemRef<'_, T>) -> bool {
        let (queue, context) = (self.table, self.table.context());
        while let Some(seen) = item.open() {
            let term = seen.life.term.renewed(context.clock.stamp_now());
            let life = Life { term, ..seen.life };
            item.raise(life.stale_at());
            // Read after `raise`, this time is no earlier than that of any `pop` that skipped the item's whole node.
            self.now = context.now();
            let standing = seen.life.standing(self.now);
            let unlisted = seen.is(Tag::Passed) || seen.is_unlisted() || standing != Standing::Live;
            if standing == Standing::Expired {
                self.try_expire(item, &seen);
            } else if item.revise(&seen, term, unlisted, self.local.retired()) {
                item.ensure_listed(&item.see());
                // A renewal brings no expiry forward.
                let due = life.prompt_at();
                queue.cover(&item.leaf, TimerKind::Prompt, due, None, self.now);
                return true;
            }
        }
        false
    }
}

impl<T: Send + 'static> Queue<T> {
    /// Does a call's share of the upkeep, of both kinds of timer. The caller is unpinned.
    #[inline(always)]
    fn finish(&self, local: Local<'_, Self>, now: Timestamp) {
        self.expiries.after_write(self, local, now);
        if self.revalidates() {
            self.prompts.after_write(self, self.prompts.claim(), now);
        }
    }

    #[inline]
    pub(crate) fn push(&self, value: T, ttl: Span) -> Result<Ticket, Rejected<T>> {
        let (now, mut permit) = (self.context().now(), self.expiries.empty_permit());
        if self.expiries.is_limited() && !self.admit(&mut permit, now) {
            // Only prompts will ever free a permit in a queue that is full of stale items.
            self.finish(self.expiries.claim(), now);
            let reason = self.context().refuse(Rejection::Full, ttl);
            return Err(Rejected::new(reason, value));
        }
        let prompt_copy = self.copy_for_prompts(&value);
        let pushed_at = self.context().clock.stamp(now);
        permit.keep();
        let end = self.settings.max_lifetime.after(pushed_at);
        let origin = Origin {
            pushed_at,
            ttl,
            end,
        };
        let (term, soft) = (Term::first(&origin), prompt_copy.is_some());
        let (issuer, life) = (self.issuer, Life { origin, term, soft });
        let mut local = self.expiries.claim();
        let number = Editor::new(self, &mut local, now, &reclaim::pin())
            .append(Item::new(value, prompt_copy, issuer, life), &life);
        #[cfg(feature = "tokio")]
        self.consumers.wake_one();
        self.finish(local, now);
        Ok(Ticket { issuer, number })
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
        let guard = reclaim::pin();
        // The item is probably cold, and can be on its way while the clock is read and a slot claimed.
        let item = self.log.get(ticket.number, &guard).inspect(|item| {
            let start = ptr::from_ref(item.entry).cast::<u8>();
            prefetch(start);
            prefetch(start.wrapping_add(63));
        });
        let (now, mut local) = (self.context().now(), self.expiries.claim());
        let (item, mut value) = (item.filter(|item| item.ticket() == ticket), None);
        let mut editor = Editor::new(self, &mut local, now, &guard);
        while value.is_none()
            && let Some(item) = &item
            && let Some(seen) = editor.unexpired(item)
        {
            value = editor.try_take(item, &seen);
        }
        drop(guard);
        self.finish(local, now);
        value
    }

    #[inline]
    pub(crate) fn pop(&self) -> Option<T> {
        // Claimed first, so that little lies between finding an item and the race for it.
        let (now, mut local) = (self.context().now(), self.expiries.claim());
        let value = Editor::new(self, &mut local, now, &reclaim::pin()).pop();
        // A search may have come across any number of expired items, so later calls share their notices.
        local.postpone();
        self.finish(local, now);
        value
    }

    /// Whether every item has expired. Unless some await revalidation, it looks at few.
    pub(crate) fn is_empty(&self) -> bool {
        let (now, mut local, guard) = (self.context().now(), self.expiries.claim(), reclaim::pin());
        let mut editor = Editor::new(self, &mut local, now, &guard);
        let mut unexpired = |item| editor.unexpired(&item);
        let first = (self.log).find(now, &mut Cursor::default(), &guard, &mut unexpired);
        // A search skips the items that await revalidation, and may miss one that is being relisted.
        let next = |item: &ItemRef<'_, T>| self.log.next(item.leaf.number.after(0), &guard);
        let all = || iter::successors(self.log.next(Number::FIRST, &guard), next);
        let is_empty =
            first.is_none() && !(self.revalidates() && all().find_map(unexpired).is_some());
        drop(guard);
        local.postpone();
        self.finish(local, now);
        is_empty
    }

    /// Unlinks an item that the caller has won, and returns its value. If a snapshot is cloning that, this
    /// runs `T::clone` too, pinned as the snapshot is. A panic there is counted, and goes no further.
    #[inline(always)]
    pub(super) fn hand_over(&self, item: &ItemRef<'_, T>, retired: &mut RetireList) -> T {
        item.remove(retired);
        if item.leaf.is_empty() {
            let slot = |kind| item.leaf.cover(kind).slot();
            self.expiries.cancel(slot(TimerKind::Expiry));
            self.prompts.cancel(slot(TimerKind::Prompt));
        }
        item.entry.take_value(|lent| {
            let clone = self.clone.get().expect("a snapshot sets it before a loan");
            self.context().attempt(|| clone(lent))
        })
    }

    pub(crate) fn renew(&self, ticket: Ticket) -> bool {
        let guard = reclaim::pin();
        let Some(item) = self.find(ticket, &guard) else {
            return false;
        };
        let mut local = self.expiries.claim();
        let mut editor = Editor::new(self, &mut local, Timestamp::MIN, &guard);
        let (renewed, now) = (editor.renew(&item), editor.now);
        drop(guard);
        // An item that was stale can be popped again.
        #[cfg(feature = "tokio")]
        if renewed && self.revalidates() {
            self.consumers.wake_one();
        }
        self.finish(local, now);
        renewed
    }

    pub(crate) fn deadline(&self, ticket: Ticket) -> Option<Deadline> {
        loop {
            let (now, guard) = (self.context().now(), reclaim::pin());
            let item = self.find(ticket, &guard)?;
            let seen = item.open()?;
            if seen.life.standing(now) != Standing::Expired {
                // Whoever learns of a renewal must be able to pop the item.
                item.ensure_listed(&seen);
                return Some(seen.life.deadline());
            }
            let mut local = self.expiries.claim();
            Editor::new(self, &mut local, now, &guard).try_expire(&item, &seen);
            drop(guard);
            self.finish(local, now);
        }
    }
}
