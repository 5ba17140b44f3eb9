//! The state behind a window's handles, and its two protocols.
//!
//! # Rules
//!
//! - An answer comes from a [`Moment`]: the bounds, then the shards, then the clock, then a check
//!   that the bounds have not changed. Any trim that it sees was judged no later than it is.
//! - A change of the bounds is first announced, and then completed, by any thread, from a moment
//!   taken after the announcement. A fence on each side means that a read which passed its check
//!   saw no more entries and no later time than that moment. So the floor that the change leaves
//!   covers all that any read found dead.

use std::ops::DerefMut;
use std::ptr;
use std::time::Duration;

use crossbeam_epoch::Guard;

use super::bounds::{Bounds, Change, Judge, Limits, Moment, Sight};
use super::gate::Gate;
use super::pace::{Chore, Pace, Rota};
use crate::base::error::{Rejected, Rejection};
use crate::base::report::{Cause, Context, Reporter, Stats};
use crate::base::sync::{Ordering, fence};
use crate::base::time::{Deadline, Span, Timestamp};
use crate::cores::shard::{Pen, Shards, Tail, Value};
use crate::cores::support::{Alarm, Published};
use crate::stores::common::Engine;

// Aligned, so that the handles' reference count is not on a line that every insert reads.
#[repr(align(128))]
pub(crate) struct WindowEngine<V: Value> {
    pub(super) shards: Shards<V, Rota>,
    pub(super) bounds: Published<Bounds>,
    pub(super) gate: Gate,
    max_skew: Option<Span>,
    pub(super) pace: Pace,
    pub(super) alarm: Alarm,
    pub(super) reporter: Reporter<(), V>,
}

impl<V: Value> WindowEngine<V> {
    pub(super) fn new(
        reporter: Reporter<(), V>,
        limits: Limits,
        max_skew: Option<Span>,
        trim_every: Option<usize>,
    ) -> Self {
        Self {
            shards: Shards::new(),
            bounds: Published::new(Bounds::new(limits)),
            gate: Gate::new(limits.max_age),
            max_skew,
            pace: Pace::new(trim_every, size_of::<V>()),
            alarm: Alarm::new(),
            reporter,
        }
    }

    /// Passes `value` through, unless its timestamp is refused.
    #[inline]
    pub(super) fn admit(&self, timestamp: Timestamp, value: V) -> Result<V, Rejected<V>> {
        match self.objection(timestamp) {
            None => Ok(value),
            Some(reason) => {
                let reason = self.reporter.context.refuse(reason, self.gate.max_age());
                Err(Rejected::new(reason, value))
            }
        }
    }

    #[inline]
    fn objection(&self, timestamp: Timestamp) -> Option<Rejection> {
        if timestamp < self.gate.refuse_before() {
            return Some(Rejection::TooOld);
        }
        let max_age = self.gate.max_age();
        if max_age == Span::FOREVER && self.max_skew.is_none() {
            return None;
        }
        let clock = &self.reporter.context.clock;
        let now = clock.now();
        if max_age.after(timestamp).has_passed(now) {
            return Some(Rejection::TooOld);
        }
        let is_too_new = self
            .max_skew
            .is_some_and(|skew| clock.is_too_new(timestamp, skew, now));
        is_too_new.then_some(Rejection::TooNew)
    }

    /// Publishes an entry, and returns the upkeep that the write owes.
    #[inline(always)]
    pub(super) fn write(
        &self,
        pen: &mut Pen<impl DerefMut<Target = Tail<V, Rota>>>,
        timestamp: Timestamp,
        value: V,
    ) -> Option<Chore> {
        let began = pen.push(timestamp, value, self.gate.earliest_turn(), || {
            self.pace.chunk()
        });
        let (write, max_age) = (pen.written(), self.gate.max_age());
        let rota = pen.policy();
        // Ringing pins and makes a system call, which a reserved write must not.
        if max_age != Span::FOREVER && !rota.is_reserved(write) {
            self.alarm.ring_if_before(max_age.after(timestamp));
        }
        if began || rota.may_owe(write) {
            rota.chore(write, began, &self.pace)
        } else {
            None
        }
    }

    /// The store at one time. With a `depth` it leaves out unsealed chunks beyond that many a shard,
    /// so it may take dead entries for live, but never the reverse.
    pub(super) fn observe(&self, depth: usize) -> Moment<V> {
        let sight = self.observe_with_bounds(depth, &crossbeam_epoch::pin()).0;
        Moment::new(sight)
    }

    pub(super) fn observe_with_bounds<'g>(
        &'g self,
        depth: usize,
        guard: &'g Guard,
    ) -> (Sight<V>, &'g Bounds) {
        loop {
            let bounds = self.settled_bounds(guard);
            let sight = self.sight(bounds, depth, guard);
            // Pairs with the fence in `settled_bounds`.
            fence(Ordering::SeqCst);
            if ptr::eq(bounds, self.bounds.load(guard)) {
                return (sight, bounds);
            }
        }
    }

    fn sight(&self, bounds: &Bounds, depth: usize, guard: &Guard) -> Sight<V> {
        let snapshot = self.shards.snapshot(depth, guard);
        Sight {
            snapshot,
            limits: bounds.limits,
            now: self.reporter.context.now(),
        }
    }

    /// The bounds, after completing any change that has been announced.
    fn settled_bounds<'g>(&'g self, guard: &'g Guard) -> &'g Bounds {
        loop {
            let bounds = self.bounds.load(guard);
            let Some(change) = bounds.pending else {
                return bounds;
            };
            // Pairs with the fence in `observe_with_bounds`.
            fence(Ordering::SeqCst);
            let new = bounds.after(change, &Moment::new(self.sight(bounds, usize::MAX, guard)));
            // If this fails, another thread has completed the change. The one that announced it may
            // have stopped or panicked since, so the gate is not left to that one alone.
            if self.bounds.replace(bounds, new).is_ok() {
                self.update_gate(guard);
            }
        }
    }

    /// Makes a change, and returns the limits before it.
    pub(super) fn change(&self, change: Change) -> Limits {
        let guard = crossbeam_epoch::pin();
        let before = loop {
            let bounds = self.settled_bounds(&guard);
            let announced = Bounds {
                pending: Some(change),
                ..bounds.clone()
            };
            if self.bounds.replace(bounds, announced).is_ok() {
                break bounds.limits;
            }
        };
        self.settled_bounds(&guard);
        self.update_gate(&guard);
        self.alarm.ring_if_before(Deadline::PAST);
        before
    }

    pub(super) fn update_gate(&self, guard: &Guard) {
        loop {
            let bounds = self.bounds.load(guard);
            // The two fences pair with those of a racing change: if this copy lands after that
            // one's, the check below sees its record. The second also pairs with `Alarm::set`.
            fence(Ordering::SeqCst);
            self.gate.follow(bounds);
            fence(Ordering::SeqCst);
            if ptr::eq(bounds, self.bounds.load(guard)) {
                return;
            }
        }
    }

    /// The store at one time, and the causes of what is dead in it.
    pub(super) fn observe_and_judge(&self, depth: usize) -> (Sight<V>, Judge) {
        let guard = crossbeam_epoch::pin();
        let (sight, bounds) = self.observe_with_bounds(depth, &guard);
        let judge = Judge {
            rises: bounds.rises.clone(),
            max_age: bounds.limits.max_age,
            now: sight.now,
        };
        (sight, judge)
    }
}

impl<V: Value> Engine for WindowEngine<V> {
    #[inline]
    fn context(&self) -> &Context {
        &self.reporter.context
    }

    fn alarm(&self) -> &Alarm {
        &self.alarm
    }

    fn sweep_at_most(&self, limit: usize) -> bool {
        self.sweep(limit)
    }

    fn next_deadline(&self) -> Deadline {
        let moment = self.observe(usize::MAX);
        let oldest = moment.snapshot.oldest();
        let expiry = oldest.map_or(Deadline::NEVER, |key| {
            moment.limits.max_age.after(key.timestamp())
        });
        if moment.dead > 0 {
            expiry.min(Deadline::at(moment.now))
        } else {
            expiry
        }
    }

    fn stats(&self) -> Stats {
        let (sight, judge) = self.observe_and_judge(usize::MAX);
        let oldest = sight
            .snapshot
            .oldest_unreported()
            .map(|key| judge.passing(key));
        let expired = oldest.filter(|passing| passing.cause == Cause::Expired);
        let overdue = expired.map_or(Duration::ZERO, |passing| {
            passing.deadline.lateness(sight.now)
        });
        self.reporter
            .context
            .stats(sight.snapshot.accepted(), overdue)
    }
}
