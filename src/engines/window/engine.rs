//! The state of a window, its reads, and the changes of its bounds.
//!
//! # Rules
//!
//! - An answer comes from a [`Moment`]: the bounds, then the shards, then the clock, then a check
//!   that the bounds have not changed. Any trim that it sees was judged no later than it is.
//! - A change of the bounds is first announced, and then completed, by any thread, from a moment
//!   taken after the announcement. A fence on each side means that a read which passed its check
//!   saw no more entries and no later time than that moment. So the floor that the change leaves
//!   covers all that any read found dead.

use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::bounds::{Bounds, Causes, Change, Limits, Moment};
use super::cached_bounds::CachedBounds;
use super::pace::Pace;
use super::shards::Shards;
use crate::base::report::{Cause, Context, Reporter, Stats};
use crate::base::sync::{Ordering, fence};
use crate::base::time::{Deadline, Span, Timestamp};
use crate::per_cpu::engine::Engine;
use crate::per_cpu::{Alarm, Amount, Locals, SweepLimit};
use crate::reclaim::{self, Atomic, Guard, RcuCell, Ref};
use crate::series::Value;
use crate::series::key::Key;

// Aligned, so that the handles' reference count is not on a line that every insert reads.
#[repr(align(128))]
pub(crate) struct Series<V: Value> {
    pub(super) shards: Shards<V>,
    pub(super) locals: Locals<Self>,
    pub(super) bounds: RcuCell<Bounds>,
    pub(super) cached: CachedBounds,
    /// The highest cut that a survey has published. All below it is dead for good.
    pub(super) cut: CachePadded<Atomic<Box<Key>>>,
    pub(super) max_skew: Option<Span>,
    pub(super) pace: Pace,
    pub(super) reporter: Reporter<(), V>,
}

impl<V: Value> Series<V> {
    pub(crate) fn new(
        reporter: Reporter<(), V>,
        limits: Limits,
        max_skew: Option<Span>,
        trim_every: Option<usize>,
    ) -> Self {
        Self {
            shards: Shards::new(),
            bounds: RcuCell::new(Bounds::new(limits)),
            cached: CachedBounds::new(&limits),
            cut: Atomic::new(None).into(),
            max_skew,
            pace: Pace::new::<V>(trim_every),
            // SAFETY: manifests, links and cuts are read only through a borrow of the series.
            locals: unsafe { Locals::new(Amount::UNLIMITED) },
            reporter,
        }
    }

    /// The live entries at this moment.
    pub(crate) fn read(&self) -> Moment<V> {
        self.observe(usize::MAX, &reclaim::pin()).0
    }

    pub(crate) fn limits(&self) -> Limits {
        self.bounds.load(&reclaim::pin()).limits
    }

    /// The store at one time. With a `depth` it leaves out unsealed chunks beyond that many a shard,
    /// so it may take dead entries for live, but never the reverse.
    pub(super) fn observe<'g>(&'g self, depth: usize, guard: &'g Guard) -> (Moment<V>, &'g Bounds) {
        let look = || self.shards.manifests(guard).read_set(depth);
        let (read_set, bounds, now) = self.with_stable_bounds(look, guard);
        (Moment::new(read_set, bounds.limits, now), bounds)
    }

    /// Calls `look` and then reads the clock, with no change of the bounds meanwhile.
    #[inline]
    pub(super) fn with_stable_bounds<'g, R>(
        &'g self,
        look: impl Fn() -> R,
        guard: &'g Guard,
    ) -> (R, &'g Bounds, Timestamp) {
        loop {
            let bounds = self.current_bounds(guard);
            let (seen, now) = (look(), self.reporter.context.now());
            // Pairs with the fence in `current_bounds`.
            fence(Ordering::SeqCst);
            if self.bounds.is(bounds) {
                return (seen, bounds.get(), now);
            }
        }
    }

    /// The bounds, after completing any change that has been announced.
    fn current_bounds<'g>(&'g self, guard: &'g Guard) -> Ref<'g, Box<Bounds>> {
        loop {
            let bounds = self.bounds.load(guard);
            let Some(change) = bounds.pending else {
                return bounds;
            };
            // Pairs with the fence in `with_stable_bounds`.
            // Beyond loom: the thread that announced the change has just fenced inside the collector. A
            // model of another that completes it needs a third thread to read, and is too large.
            fence(Ordering::SeqCst);
            let read_set = self.shards.manifests(guard).read_set(usize::MAX);
            let moment = Moment::new(read_set, bounds.limits, self.reporter.context.now());
            let new = bounds.after(change, &moment);
            // If this fails, another thread has completed the change. The one that announced it may
            // have stopped or panicked since, so the cached bounds are not left to that one alone.
            if self.bounds.replace(bounds, new, guard) {
                self.update_cached_bounds(guard);
            }
        }
    }

    /// Makes a change, and returns the limits before it.
    pub(crate) fn change(&self, change: Change) -> Limits {
        let guard = reclaim::pin();
        let before = loop {
            let bounds = self.current_bounds(&guard);
            let announced = Bounds {
                pending: Some(change),
                ..Bounds::clone(&bounds)
            };
            if self.bounds.replace(bounds, announced, &guard) {
                break bounds.limits;
            }
        };
        self.current_bounds(&guard);
        self.update_cached_bounds(&guard);
        self.locals.alarm().ring_if_before(Deadline::PAST);
        before
    }

    pub(super) fn update_cached_bounds(&self, guard: &Guard) {
        loop {
            let bounds = self.bounds.load(guard);
            // The two fences pair with those of a racing change: if this copy lands after that
            // one's, the check below sees its record. The second also pairs with `Alarm::set`.
            // Beyond loom: the swap that this call follows has fenced too, inside the collector.
            fence(Ordering::SeqCst);
            self.cached.follow(&bounds);
            // Beyond loom: as above, and for the racing change an acquire would do.
            fence(Ordering::SeqCst);
            if self.bounds.is(bounds) {
                return;
            }
        }
    }

    /// The store at one time, and the causes of what is dead in it.
    pub(super) fn observe_with_causes(&self, depth: usize) -> (Moment<V>, Causes) {
        let guard = reclaim::pin();
        let (moment, bounds) = self.observe(depth, &guard);
        let causes = bounds.causes(moment.now);
        (moment, causes)
    }
}

impl<V: Value> Engine for Series<V> {
    #[inline]
    fn context(&self) -> &Context {
        &self.reporter.context
    }

    #[inline]
    fn alarm(&self) -> &Alarm {
        self.locals.alarm()
    }

    fn sweep_at_most(&self, limit: SweepLimit) -> bool {
        self.sweep(limit)
    }

    fn next_deadline(&self) -> Deadline {
        let moment = self.read();
        let oldest = moment.read_set.key_at(0);
        let expiry = oldest.map_or(Deadline::NEVER, |key| {
            moment.limits.max_age.after(key.timestamp())
        });
        let expiry = expiry.min(self.locals.next_deadline());
        if moment.dead > 0 {
            expiry.min(Deadline::at(moment.now))
        } else {
            expiry
        }
    }

    fn unfreed(&self) -> usize {
        let queued = |shard| self.shards.get(shard).drop_queue.len();
        self.locals.unfreed() + (0..self.shards.drop_queues()).map(queued).sum::<usize>()
    }

    fn stats(&self) -> Stats {
        let (moment, causes) = self.observe_with_causes(usize::MAX);
        let oldest = moment
            .read_set
            .oldest_unreported()
            .map(|key| causes.removal(key));
        let expired = oldest.filter(|removal| removal.cause == Cause::Expired);
        let overdue = expired.map_or(Duration::ZERO, |removal| {
            removal.deadline.lateness(moment.now)
        });
        let accepted = moment.read_set.accepted();
        Stats {
            unfreed: self.unfreed() as u64,
            ..self.locals.stats(self.context(), accepted, overdue)
        }
    }
}
