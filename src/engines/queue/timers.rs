//! Which timers an item has, and what happens when they fire.
//!
//! | Item | Timer for its term | Timer for its lifetime |
//! |---|---|---|
//! | hard expiry | in `expiries`, and moved on after a renewal | none: the term is cut short |
//! | soft, not yet prompted | in `prompts`, and moved on after a renewal | in `expiries` |
//! | soft, prompted | in `expiries`, and cancelled by a renewal | in `expiries` |
//!
//! A deadline that never arrives has no timer.

use super::item::{ItemRef, Revision, Seen};
use super::life::{Life, Standing, Term};
use super::node::Number;
use super::{Editor, Lapsed, Queue};
use crate::base::report::{Cause, Context, Removal};
use crate::base::time::{Deadline, Timestamp};
use crate::per_cpu::wheel;
use crate::per_cpu::{Departure, Fired, FiringLimit, Local, Owner, Refresh};
use crate::reclaim::{self, Guard, RetireList};

/// Marks the timer of a prompt. The bit is above every item's number.
const PROMPT: u64 = 1 << 63;

#[derive(Clone, Copy)]
pub(crate) struct Timer {
    due: Deadline,
    /// The item's number, and `PROMPT`.
    word: u64,
}

impl Timer {
    #[inline]
    fn number(self) -> Number {
        Number(self.word & !PROMPT)
    }

    #[inline]
    fn is_prompt(self) -> bool {
        self.word & PROMPT != 0
    }

    /// This timer as the item needs it now, if it does.
    #[inline]
    fn updated(self, life: &Life) -> Option<Self> {
        let due = if self.is_prompt() {
            life.awaits_prompt().then(|| life.stale_at())?
        } else if life.soft {
            let wanted = self.due == life.origin.end || self.due == life.expiry();
            wanted.then_some(self.due)?
        } else {
            life.expiry()
        };
        (due != Deadline::NEVER).then_some(Self { due, ..self })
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
    /// An item that has been won. It stays in the log until this is delivered.
    Expired(Number, Timestamp),
    /// A timer that has left its wheel. The item is prompted only as this is delivered.
    Stale(Timer, Timestamp),
}

impl<T: Send + 'static> Queue<T> {
    /// Files the timer for an item's term. `local` is one of `prompts` if the item awaits its prompt, and
    /// otherwise one of `expiries`.
    #[inline]
    pub(super) fn file_term(
        number: Number,
        life: &Life,
        local: &mut Local<'_, Self>,
        now: Timestamp,
    ) {
        if has_term_timer(life) {
            let (due, kind) = (life.deadline(), u64::from(life.awaits_prompt()) * PROMPT);
            let word = number.0 | kind;
            local.schedule(Timer { due, word }, now);
        }
    }

    #[inline]
    pub(super) fn file_lifetime(
        number: Number,
        life: &Life,
        local: &mut Local<'_, Self>,
        now: Timestamp,
    ) {
        if has_lifetime_timer(life) {
            let (due, word) = (life.origin.end, number.0);
            local.schedule(Timer { due, word }, now);
        }
    }

    #[inline]
    pub(super) fn cancel_term(&self, seen: &Seen<'_>) {
        if seen.life.awaits_prompt() {
            self.prompts.cancel(seen.slot);
        } else {
            self.expiries.cancel(seen.slot);
        }
    }

    #[inline]
    pub(super) fn cancel_timers(&self, item: &ItemRef<'_, T>, seen: &Seen<'_>) {
        self.cancel_term(seen);
        if has_lifetime_timer(&seen.life) {
            self.expiries.cancel(item.entry.lifetime_slot);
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
        local.count_gone(Cause::Expired, 1);
        let value = self.hand_over(&item, local.retired());
        drop(guard);
        let removal = removal(&life, life.expiry(), removed_at);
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

    /// Starts an item's grace period, and prompts for it.
    fn prompt(&self, timer: Timer, found_at: Timestamp, retired: &mut RetireList) -> Option<()> {
        let revalidation = self.settings.revalidation.as_ref()?;
        // The prompts before this one may have taken a while.
        let now = self.context().attempt(|| self.context().now());
        let now = found_at.max(now.unwrap_or(found_at));
        // Held through the prompt, so that the new timer cannot fire before the user is asked.
        let mut local = self.expiries.claim();
        let guard = reclaim::pin();
        let item = self.log.get(timer.number(), &guard)?;
        let life = loop {
            let seen = item.open()?;
            match seen.life.standing(now) {
                Standing::Stale => {}
                Standing::Live => {
                    self.prompts
                        .claim()
                        .schedule(timer.updated(&seen.life)?, now);
                    return None;
                }
                Standing::Prompted | Standing::Expired => return None,
            }
            let grace_ends = Some(revalidation.grace.after(seen.life.time(now)));
            let term = Term {
                grace_ends,
                ..seen.life.term
            };
            if item.revise(&seen, Revision::new(term, local.id(), false), retired) {
                break Life { term, ..seen.life };
            }
        };
        Self::file_term(item.number, &life, &mut local, now);
        let (ticket, prompt_copy) = (item.ticket(), item.entry.prompt_copy.clone()?);
        drop(guard);
        let removal = removal(&life, life.stale_at(), now);
        self.reporter.prompted(&ticket, prompt_copy.get(), removal);
        self.context()
            .contain(|| (revalidation.prompt)(ticket, prompt_copy.get()));
        self.context().contain(|| drop(prompt_copy));
        Some(())
    }
}

impl<T: Send + 'static> Editor<'_, '_, T> {
    /// Wins the item and frees its permit, if its state is still as seen. The caller deals with its timers.
    #[inline]
    pub(super) fn win(&mut self, item: &ItemRef<'_, T>, seen: &Seen<'_>, cause: Cause) -> bool {
        let won = item.close(seen, cause);
        if won {
            self.local.add_len(-1);
            self.local.release_permit();
        }
        won
    }

    /// Wins an item that has expired, if its state is still as seen, and posts its notice.
    #[inline]
    fn try_expire(&mut self, item: &ItemRef<'_, T>, seen: &Seen<'_>) -> bool {
        let won = self.win(item, seen, Cause::Expired);
        if won {
            let parcel = Parcel::Expired(item.number, seen.life.time(self.now));
            self.local.post(seen.life.expiry(), parcel);
        }
        won
    }

    /// Like `try_expire`, for a call that got to the item before its timer did.
    pub(super) fn expire_early(&mut self, item: &ItemRef<'_, T>, seen: &Seen<'_>) {
        if self.try_expire(item, seen) {
            self.table.cancel_timers(item, seen);
        }
    }

    /// Acts on a timer that is due.
    #[inline]
    fn fire(&mut self, timer: Timer) {
        let Some(item) = self.table.log.get(timer.number(), self.guard) else {
            return;
        };
        while let Some(seen) = item.open()
            && let Some(timer) = timer.updated(&seen.life)
        {
            if !timer.due.has_passed(self.now) {
                return self.local.schedule(timer, self.now);
            } else if timer.is_prompt() {
                return self.local.post(timer.due, Parcel::Stale(timer, self.now));
            } else if self.try_expire(&item, &seen) && seen.life.soft {
                self.table.cancel_timers(&item, &seen);
            }
        }
    }
}

#[inline]
fn has_lifetime_timer(life: &Life) -> bool {
    life.soft && life.origin.end != Deadline::NEVER
}

/// A term needs no timer if it never ends, or if the timer for the item's lifetime fires no later.
#[inline]
fn has_term_timer(life: &Life) -> bool {
    let covered_from = if life.soft {
        life.origin.end
    } else {
        Deadline::NEVER
    };
    life.deadline() < covered_from
}

#[inline]
fn removal(life: &Life, deadline: Deadline, removed_at: Timestamp) -> Removal {
    Removal {
        cause: Cause::Expired,
        timestamp: life.term.started_at,
        deadline,
        removed_at,
    }
}

impl Departure for Parcel {}

impl<T: Send + 'static> Owner for Queue<T> {
    type Timer = Timer;
    type Parcel = Parcel;
    type Scratch = ();

    #[inline]
    fn context(&self) -> &Context {
        &self.reporter.context
    }

    #[inline]
    fn fire(
        &self,
        timer: Timer,
        firing: FiringLimit,
        local: &mut Local<'_, Self>,
        guard: &Guard,
    ) -> Fired<Timer> {
        Editor::new(self, local, firing.now, guard).fire(timer);
        Fired::ONE
    }

    #[inline]
    fn refresh(
        &self,
        timer: Timer,
        refresh: Refresh,
        _: &mut RetireList,
        guard: &Guard,
    ) -> Option<Timer> {
        let item = self.log.get(timer.number(), guard)?;
        match refresh {
            // With hard expiry the log alone tells, which saves a cache miss.
            Refresh::Cancellation if !self.revalidates() => Some(timer),
            Refresh::Cancellation => timer.updated(&item.open()?.life).and(Some(timer)),
            Refresh::Deadline => timer.updated(&item.open()?.life),
        }
    }

    #[inline]
    fn prefetch(&self, timers: &[Timer], guard: &Guard) {
        let items = timers
            .iter()
            .filter_map(|timer| self.log.get(timer.number(), guard));
        items.for_each(|item| item.prefetch());
    }

    #[inline]
    fn deliver(&self, parcel: Parcel, local: &mut Local<'_, Self>) -> Option<Parcel> {
        match parcel {
            Parcel::Expired(number, removed_at) => self.report(number, removed_at, local),
            Parcel::Stale(timer, found_at) => self.prompt(timer, found_at, local.retired()),
        };
        None
    }
}
