//! Which timers an item has, and what happens when they fire.
//!
//! | Item | Timer for its term | Timer for its lifetime |
//! |---|---|---|
//! | hard expiry | in `expiries`, and moved on after a renewal | none: the term is cut short |
//! | soft, not yet prompted | in `prompts`, and moved on after a renewal | in `expiries` |
//! | soft, prompted | in `expiries`, and cancelled by a renewal | in `expiries` |
//!
//! A deadline that never arrives has no timer.

use super::calls::{FoundItem, Won};
use super::item::{Item, Seen};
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
pub(crate) enum Parcel<T> {
    Expired(Won<T>, Timestamp),
    /// A timer that has left its wheel. The item is prompted only as this is delivered.
    Stale(Timer, Timestamp),
}

impl<T: Send + 'static> Queue<T> {
    /// `local` is one of `prompts` if the item awaits its prompt, and otherwise one of `expiries`.
    #[inline]
    pub(super) fn file_term(
        number: Number,
        life: &Life,
        local: &mut Local<'_, Self>,
        now: Timestamp,
    ) {
        if has_term_timer(life) {
            let (due, kind) = (life.deadline(), u64::from(life.awaits_prompt()) * PROMPT);
            local.schedule(
                Timer {
                    due,
                    word: number.0 | kind,
                },
                now,
            );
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
    pub(super) fn cancel_timers(&self, item: &Item<T>, seen: &Seen<'_>) {
        self.cancel_term(seen);
        if has_lifetime_timer(&seen.life) {
            self.expiries.cancel(item.lifetime_slot);
        }
    }

    #[inline]
    fn report(&self, won: Won<T>, removed_at: Timestamp, local: &mut Local<'_, Self>) {
        let (ticket, life) = won.describe();
        local.count_gone(Cause::Expired, 1);
        let mut value = None;
        self.context()
            .contain(|| value = Some(self.hand_over(won, local.retired())));
        let Some(value) = value else {
            return;
        };
        let removal = removal(&life, life.expiry(), removed_at);
        self.reporter.report(&ticket, &value, removal);
        self.context().contain(|| {
            if let Some(on_expire) = &self.on_expire {
                on_expire(Lapsed {
                    value,
                    ticket,
                    life,
                    removed_at,
                });
            }
        });
    }

    /// Starts an item's grace period, and prompts for it.
    fn prompt(&self, timer: Timer, found_at: Timestamp, retired: &mut RetireList) -> Option<()> {
        let revalidation = self.revalidation.as_ref()?;
        // The prompts before this one may have taken a while.
        let mut now = found_at;
        self.context()
            .contain(|| now = now.max(self.context().now()));
        // Held through the prompt, so that the new timer cannot fire before the user is asked.
        let mut local = self.expiries.claim();
        let guard = reclaim::pin();
        let found = self.log.get(timer.number(), &guard)?;
        let life = loop {
            let seen = found.open()?;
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
            if found
                .entry()
                .revise(&seen, (term, local.id()), false, retired, &guard)
            {
                break Life { term, ..seen.life };
            }
        };
        Self::file_term(found.number(), &life, &mut local, now);
        let (ticket, prompt_copy) = (found.ticket(), found.entry().prompt_copy.clone()?);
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
    /// Closes an item that has expired, if its state is still as seen, and posts its notice.
    #[inline]
    fn try_expire(&mut self, found: &FoundItem<'_, T>, seen: &Seen<'_>) -> bool {
        let Some(won) = self.win(found, seen, Cause::Expired) else {
            return false;
        };
        self.local.release_permit();
        self.post_expired(won, &seen.life);
        true
    }

    #[inline]
    pub(super) fn post_expired(&mut self, won: Won<T>, life: &Life) {
        let parcel = Parcel::Expired(won, life.time(self.now));
        self.local.post(life.expiry(), parcel);
    }

    /// Like `try_expire`, for a call that got to the item before its timer did.
    pub(super) fn expire_early(&mut self, found: &FoundItem<'_, T>, seen: &Seen<'_>) -> bool {
        let expired = self.try_expire(found, seen);
        if expired {
            self.table.cancel_timers(found.entry(), seen);
        }
        expired
    }

    /// Acts on a timer that is due.
    #[inline]
    fn fire(&mut self, timer: Timer) {
        let Some(found) = self.table.log.get(timer.number(), self.guard) else {
            return;
        };
        while let Some(seen) = found.open()
            && let Some(timer) = timer.updated(&seen.life)
        {
            if !timer.due.has_passed(self.now) {
                return self.local.schedule(timer, self.now);
            } else if timer.is_prompt() {
                return self.local.post(timer.due, Parcel::Stale(timer, self.now));
            } else if self.try_expire(&found, &seen) && seen.life.soft {
                self.table.cancel_timers(found.entry(), &seen);
            }
        }
    }
}

#[inline]
fn has_lifetime_timer(life: &Life) -> bool {
    life.soft && life.origin.end != Deadline::NEVER
}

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

impl<T> Departure for Parcel<T> {}

impl<T: Send + 'static> Owner for Queue<T> {
    type Timer = Timer;
    type Parcel = Parcel<T>;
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
        let found = self.log.get(timer.number(), guard)?;
        match refresh {
            // With hard expiry the log alone tells, which saves a cache miss.
            Refresh::Cancellation if self.revalidation.is_none() => Some(timer),
            Refresh::Cancellation => timer.updated(&found.open()?.life).and(Some(timer)),
            Refresh::Deadline => timer.updated(&found.open()?.life),
        }
    }

    #[inline]
    fn prefetch(&self, timers: &[Timer], guard: &Guard) {
        timers
            .iter()
            .for_each(|timer| self.log.prefetch(timer.number(), guard));
    }

    #[inline]
    fn deliver(&self, parcel: Parcel<T>, local: &mut Local<'_, Self>) -> Option<Parcel<T>> {
        match parcel {
            Parcel::Expired(won, removed_at) => self.report(won, removed_at, local),
            Parcel::Stale(timer, found_at) => drop(self.prompt(timer, found_at, local.retired())),
        }
        None
    }
}
