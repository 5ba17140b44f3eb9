//! The timers of each leaf, and what happens when they fire.
//!
//! One timer stands for a leaf's expiries, and one for its prompts. Each is for the earliest, by the rules of
//! [`cover`](super::cover). When it fires it reads the leaf's items, and moves on to the first that is not due.
//! So an item that leaves in time, or is given a later deadline, costs no work here.

use super::cover::TimerKind;
use super::item::{Item, ItemRef, Seen, Tag};
use super::life::Standing;
use super::log::Leaf;
use super::node::{FAN, Number};
use super::{Cursors, Editor, Lapsed, Queue};
use crate::base::report::{Cause, Context, Removal};
use crate::base::time::{Deadline, Timestamp};
use crate::per_cpu::wheel;
use crate::per_cpu::{Departure, Fired, FiringLimit, Local, Locals, Owner, Refresh};
use crate::reclaim::{self, Guard, RetireList};

#[derive(Clone, Copy)]
pub(crate) struct Timer {
    due: Deadline,
    /// Any one of its leaf's.
    number: Number,
    kind: TimerKind,
}

impl Timer {
    /// When an item needs a timer of this kind.
    #[inline]
    fn due_for(&self, seen: &Seen<'_>) -> Deadline {
        match self.kind {
            _ if seen.is(Tag::Closed) => Deadline::NEVER,
            TimerKind::Expiry => seen.life.expiry(),
            TimerKind::Prompt if seen.is(Tag::Posted) => Deadline::NEVER,
            TimerKind::Prompt => seen.life.prompt_at(),
        }
    }
}

impl wheel::Timer for Timer {
    #[inline]
    fn due(&self) -> Deadline {
        self.due
    }
}

/// Work for the user's code, with the time at which it was found.
pub(crate) enum Parcel {
    /// An item that has been won. It stays in the log until it is reported.
    Expired(Number, Timestamp),
    /// An item that is prompted only as this is delivered.
    Stale(Number, Timestamp),
}

impl<T: Send + 'static> Queue<T> {
    /// Files a timer for a deadline that the caller has just given an item, unless its leaf's covers that.
    /// `held` is the caller's slot for this kind, if it has one.
    #[inline(always)]
    pub(super) fn cover(
        &self,
        leaf: &Leaf<'_, Item<T>>,
        kind: TimerKind,
        due: Deadline,
        held: Option<&mut Local<'_, Self>>,
        now: Timestamp,
    ) {
        let (cover, number) = (leaf.cover(kind), leaf.number);
        if due < cover.due() {
            let slots = match kind {
                TimerKind::Expiry => &self.expiries,
                TimerKind::Prompt => &self.prompts,
            };
            let file = |local: &mut Local<'_, Self>| {
                local.schedule(Timer { due, number, kind }, now);
                // This slot will work for the whole leaf, whoever fills it.
                local.owe(FAN - 1);
                slots.cancel(cover.file(due, local.id()));
                if leaf.is_empty() {
                    slots.cancel(local.id());
                }
            };
            held.map_or_else(|| file(&mut slots.claim()), file);
        }
    }

    /// Hands an item that has expired to the listeners.
    #[inline]
    fn report(
        &self,
        number: Number,
        removed_at: Timestamp,
        local: &mut Local<'_, Self>,
    ) -> Option<()> {
        let guard = reclaim::pin();
        let item = self.log.get(number, &guard)?;
        let (ticket, life) = (item.ticket(), item.see().life);
        // The prompt that held the notice back may have found its clock behind, or panicking.
        let removed_at = removed_at.max(life.expiry().timestamp());
        local.count_gone(Cause::Expired, 1);
        let value = self.hand_over(&item, local.retired());
        drop(guard);
        let removal = Removal::judge(
            Cause::Expired,
            life.term.started_at,
            life.expiry(),
            removed_at,
        );
        self.reporter.report(&ticket, &value, removal);
        self.context().attempt(|| {
            if let Some(on_expire) = &self.settings.on_expire {
                on_expire(Lapsed {
                    value,
                    ticket,
                    life,
                    removed_at,
                });
            }
        })
    }

    /// Releases a hold on an item's notice, and says whether the caller is to report it.
    fn release_notice(&self, number: Number) -> bool {
        (self.log.get(number, &reclaim::pin())).is_some_and(|item| item.entry.release_notice())
    }

    /// The clock's time, or `earlier` if that is later or the clock panics.
    fn time_since(&self, earlier: Timestamp) -> Timestamp {
        let now = self.context().attempt(|| self.context().now());
        earlier.max(now.unwrap_or(earlier))
    }

    /// Prompts for an item, and then reports it if it has expired meanwhile.
    fn deliver_prompt(&self, number: Number, found_at: Timestamp, retired: &mut RetireList) {
        if (self.log.get(number, &reclaim::pin())).is_some_and(|item| item.entry.hold_notice()) {
            // The prompts before this one may have taken a while.
            self.prompt(number, self.time_since(found_at), retired);
            if self.release_notice(number) {
                let now = self.time_since(found_at);
                self.report(number, now, &mut self.expiries.claim());
            }
        }
    }

    /// Starts an item's grace period, and prompts for it.
    fn prompt(&self, number: Number, now: Timestamp, retired: &mut RetireList) -> Option<()> {
        let revalidation = self.settings.revalidation.as_ref()?;
        let guard = reclaim::pin();
        let item = self.log.get(number, &guard)?;
        let life = loop {
            let seen = (item.open()).filter(|seen| seen.life.standing(now) == Standing::Stale)?;
            let mut life = seen.life;
            life.term.grace_ends = Some(revalidation.grace.after(life.time(now)));
            if item.revise(&seen, life.term, false, retired) {
                break life;
            }
        };
        self.cover(&item.leaf, TimerKind::Expiry, life.expiry(), None, now);
        let (ticket, prompt_copy) = (item.ticket(), item.entry.prompt_copy.clone()?);
        drop(guard);
        let removal = Removal::judge(Cause::Expired, life.term.started_at, life.stale_at(), now);
        self.reporter.prompted(&ticket, prompt_copy.get(), removal);
        self.context()
            .contain(|| (revalidation.prompt)(ticket, prompt_copy.get()));
        self.context().contain(|| drop(prompt_copy));
        Some(())
    }
}

impl<T: Send + 'static> Editor<'_, '_, T> {
    /// Wins the item and frees its permit, if its state is still as seen.
    #[inline(always)]
    pub(super) fn win(&mut self, item: &ItemRef<'_, T>, seen: &Seen<'_>, tag: Tag) -> bool {
        let won = item.tag(seen, tag);
        if won {
            self.local.add_len(-1);
            self.local.release_permit();
        }
        won
    }

    /// Wins an item that has expired, if its state is still as seen, and posts its notice.
    #[inline]
    pub(super) fn try_expire(&mut self, item: &ItemRef<'_, T>, seen: &Seen<'_>) {
        if self.win(item, seen, Tag::Closed) {
            let parcel = Parcel::Expired(item.leaf.number, seen.life.time(self.now));
            self.local.post(seen.life.expiry(), parcel);
        }
    }

    /// Expires an item or posts its prompt, if that is due. If not, it returns when it is.
    #[inline]
    fn act_on(&mut self, item: &ItemRef<'_, T>, timer: Timer) -> Deadline {
        loop {
            let (seen, number) = (item.see(), item.leaf.number);
            let due = timer.due_for(&seen);
            match timer.kind {
                _ if !due.has_passed(self.now) => return due,
                TimerKind::Expiry => self.try_expire(item, &seen),
                TimerKind::Prompt if !item.tag(&seen, Tag::Posted) => {}
                TimerKind::Prompt => self.local.post(due, Parcel::Stale(number, self.now)),
            }
        }
    }

    /// Acts on a leaf's items that are due, in deadline order. The caller has taken its cover.
    fn fire(&mut self, timer: Timer, leaf: &Leaf<'_, Item<T>>, limit: FiringLimit) -> Fired<Timer> {
        // A sweep keeps that order across leaves too, and so may read a leaf again for each item. A write does not.
        let until = match limit.is_paced {
            true => self.now,
            false => limit.until.max(timer.due).timestamp().min(self.now),
        };
        let mut ripe = [(Deadline::PAST, Number::default()); FAN];
        let (mut len, mut due) = (0, Deadline::NEVER);
        for item in leaf.entries() {
            match timer.due_for(&item.see()) {
                own if own.has_passed(until) => {
                    (ripe[len], len) = ((own, item.leaf.number), len + 1)
                }
                own => due = due.min(own),
            }
        }
        ripe[..len].sort_unstable();
        let (first, rest) = ripe[..len].split_at(len.min(limit.entries));
        for item in first.iter().filter_map(|&(_, number)| leaf.get(number)) {
            due = due.min(self.act_on(&item, timer));
        }
        due = rest.first().map_or(due, |&(next, _)| due.min(next));
        Fired {
            work: first.len().max(1),
            again: (leaf.cover(timer.kind).lower(due)).then_some(Timer { due, ..timer }),
            ..Fired::ONE
        }
    }
}

impl Departure for Parcel {}

impl<T: Send + 'static> Owner for Queue<T> {
    type Timer = Timer;
    type Parcel = Parcel;
    type Scratch = Cursors;

    const ENTRIES_PER_TIMER: usize = FAN;

    #[inline]
    fn context(&self) -> &Context {
        &self.reporter.context
    }

    /// The prompts' slots count no items.
    fn resident(&self, _: &Locals<Self>) -> usize {
        self.expiries.resident()
    }

    #[inline]
    fn fire(
        &self,
        timer: Timer,
        firing: FiringLimit,
        local: &mut Local<'_, Self>,
        guard: &Guard,
    ) -> Fired<Timer> {
        match self.log.leaf(timer.number, guard) {
            Some(leaf) if leaf.cover(timer.kind).take(timer.due) => {
                Editor::new(self, local, firing.now, guard).fire(timer, &leaf, firing)
            }
            _ => Fired::ONE,
        }
    }

    #[inline]
    fn refresh(
        &self,
        timer: Timer,
        refresh: Refresh,
        _: &mut RetireList,
        guard: &Guard,
    ) -> Option<Timer> {
        let leaf = self.log.leaf(timer.number, guard)?;
        let cover = leaf.cover(timer.kind);
        if refresh == Refresh::Cancellation && !leaf.is_empty() {
            return (cover.due() == timer.due).then_some(timer);
        }
        cover.take(timer.due).then_some(())?;
        let mut dues = leaf.entries().map(|item| timer.due_for(&item.see()));
        let due = match refresh {
            // A push has come meanwhile.
            Refresh::Cancellation => dues.next().and(Some(timer.due))?,
            Refresh::Deadline => dues.min()?,
        };
        cover.lower(due).then_some(Timer { due, ..timer })
    }

    #[inline]
    fn deliver(&self, parcel: Parcel, local: &mut Local<'_, Self>) -> Option<Parcel> {
        match parcel {
            Parcel::Expired(number, _) if self.revalidates() && !self.release_notice(number) => {}
            Parcel::Expired(number, removed_at) => _ = self.report(number, removed_at, local),
            Parcel::Stale(number, found_at) => {
                self.deliver_prompt(number, found_at, local.retired())
            }
        }
        None
    }
}
