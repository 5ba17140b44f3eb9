//! What the holder of a lane does with it.

use super::rounds::Rounds;
use super::status::{Posted, Status};
use super::{Owner, TRIM_EVERY};
use crate::base::report::Delivery;
use crate::base::sync::{AtomicU64, Ordering, fence};
use crate::base::time::{Deadline, Timestamp};
use crate::cores::support::{Alarm, Bin, Claim, Line};
use crate::cores::wheel::{Step, Timer, Wheel};

/// The most timers that a trimming write fires: enough to work off a backlog while writes go on.
const TRIM_LIMIT: usize = 2 * TRIM_EVERY;
/// The most timers fired under one pin.
const BATCH: usize = 32;
/// Moving a timer down the wheel costs about this fraction of firing one.
const MOVES_PER_FIRING: usize = 4;
/// Timers inspected for each one cancelled. At most about one in this many is then dead.
const PURGE_RATE: usize = 3;
/// Listeners that cause departures nest this deep. Further notices wait in the outbox.
const MAX_NESTING: usize = 4;

pub(super) struct State<O: Owner> {
    pub(super) wheel: Wheel<O::Timer>,
    pub(super) outbox: Line<(Deadline, O::Parcel)>,
    bin: Bin,
    /// Scratch space for the timers of one batch.
    firing: Vec<O::Timer>,
    pub(super) rounds: Rounds,
}

impl<O: Owner> State<O> {
    pub(super) fn new() -> Self {
        Self {
            wheel: Wheel::new(),
            outbox: Line::default(),
            bin: Bin::default(),
            firing: Vec::new(),
            rounds: Rounds::default(),
        }
    }
}

/// A claimed lane.
pub(crate) struct Lane<'a, O: Owner> {
    pub(super) state: Claim<'a, Status, State<O>>,
    pub(super) alarm: &'a Alarm,
}

/// Where a timer was filed, small enough to keep in its entry. Lanes 256 apart share one.
#[derive(Clone, Copy)]
pub(crate) struct LaneId(pub(crate) u8);

impl LaneId {
    pub(super) const COUNT: usize = 1 << u8::BITS;
}

impl<O: Owner> Lane<'_, O> {
    pub(crate) fn id(&self) -> LaneId {
        LaneId(self.state.index() as u8)
    }

    #[inline]
    pub(crate) fn bin(&mut self) -> &mut Bin {
        &mut self.state.bin
    }

    /// Adds to [`Lanes::total`](super::Lanes::total).
    #[inline]
    pub(crate) fn count(&mut self, entries: isize) {
        let balance = &self.state.shared().balance;
        balance.store(
            balance.load(Ordering::Relaxed).wrapping_add_signed(entries),
            Ordering::Relaxed,
        );
    }

    #[inline]
    pub(crate) fn schedule(&mut self, timer: O::Timer, now: Timestamp) {
        let (status, due) = (self.state.shared(), timer.due());
        self.state.wheel.insert(timer, now);
        if self.state.wheel.len() == 1 {
            status.has_timers.set(true);
        }
        self.bring_forward(&status.next_timer, due);
    }

    /// Takes out one of the earliest timers, due or not. Call [`publish`](Self::publish) afterwards.
    pub(crate) fn pop_early(&mut self) -> Option<O::Timer> {
        self.state.wheel.pop_early()
    }

    /// Queues a departure that was due to be reported at `since`.
    #[inline]
    pub(crate) fn post(&mut self, since: Deadline, parcel: O::Parcel) {
        // The first parcel's time is the one published, so it stands for the whole outbox.
        if let Some((first, _)) = self.state.outbox.front_mut() {
            *first = since.min(*first);
        }
        self.state.outbox.push((since, parcel));
    }

    #[inline]
    fn bring_forward(&self, published: &AtomicU64, due: Deadline) {
        if due.as_nanos() < published.load(Ordering::Relaxed) {
            published.store(due.as_nanos(), Ordering::Relaxed);
            // Pairs with the fence in `Alarm::set`.
            fence(Ordering::SeqCst);
            self.alarm.ring_if_before(due);
        }
    }

    /// Brings the lane's status up to date after timers or garbage have left it.
    pub(crate) fn publish(&self) {
        let status = self.state.shared();
        let State { wheel, bin, .. } = &*self.state;
        status.next_timer.set(wheel.next_due().as_nanos());
        status.has_timers.set(wheel.len() > 0);
        status.has_garbage.set(bin.has_backlog());
    }

    /// Delivers this call's notices and frees a little, unless both are left to sweeps. The caller is
    /// unpinned.
    #[inline]
    pub(crate) fn settle(&mut self, owner: &O) {
        let context = owner.context();
        if context.delivery == Delivery::Inline {
            if !self.state.outbox.is_empty() && context.listener_depth() < MAX_NESTING {
                self.deliver(owner, usize::MAX);
            }
            self.state.bin.free_share(context);
        }
    }

    pub(super) fn deliver(&mut self, owner: &O, limit: usize) -> usize {
        let mut delivered = 0;
        while delivered < limit
            && let Some((_, parcel)) = self.state.outbox.pop()
        {
            owner.deliver(parcel, &mut self.state.bin);
            delivered += 1;
        }
        let next = self
            .state
            .outbox
            .front()
            .map_or(Deadline::NEVER, |parcel| parcel.0);
        self.state.shared().next_parcel.set(next.as_nanos());
        delivered
    }

    /// Fires up to `limit` timers, and returns the work done in the same unit: zero if none was due.
    pub(super) fn fire(&mut self, owner: &O, now: Timestamp, limit: usize) -> usize {
        let state = &mut *self.state;
        let now = state.wheel.time(now);
        let mut moves = 0;
        while state.firing.len() + moves / MOVES_PER_FIRING < limit {
            match state.wheel.step(now) {
                Step::Fired(timer) => {
                    owner.prefetch_entry(&timer);
                    state
                        .wheel
                        .upcoming(2 * TRIM_EVERY)
                        .inspect(|later| owner.prefetch_entry(later));
                    state.firing.push(timer);
                }
                Step::Moved => moves += 1,
                Step::Idle => break,
            }
        }
        let fired = state.firing.len();
        if fired > 0 {
            let guard = crossbeam_epoch::pin();
            state.firing.reverse();
            state
                .firing
                .iter()
                .rev()
                .for_each(|timer| owner.prefetch_rest(timer, &guard));
            while let Some(timer) = self.state.firing.pop() {
                owner.fire(timer, now, self, &guard);
            }
        }
        fired + moves.div_ceil(MOVES_PER_FIRING)
    }

    /// Inspects timers on behalf of up to `limit` cancelled ones, and returns for how many.
    fn purge(&mut self, owner: &O, limit: usize) -> usize {
        let cancelled = &self.state.shared().cancelled;
        let owed = cancelled.load(Ordering::Relaxed);
        if owed == 0 {
            return 0;
        }
        let State { wheel, bin, .. } = &mut *self.state;
        // No more can be waiting than there are timers: the others came due.
        let waiting = owed.min(wheel.len());
        let paid = waiting.min(limit);
        cancelled.fetch_sub(owed - waiting + paid, Ordering::Relaxed);
        let guard = crossbeam_epoch::pin();
        wheel.purge((paid * PURGE_RATE).min(wheel.len()), |timer| {
            owner.keep(timer, bin, &guard)
        });
        paid
    }

    /// A write's share of the work.
    pub(super) fn trim(&mut self, owner: &O, now: Timestamp) {
        self.fire(owner, now, TRIM_LIMIT);
        self.purge(owner, TRIM_LIMIT);
        self.settle(owner);
        let State { wheel, bin, .. } = &mut *self.state;
        bin.scale_to(wheel.len());
        self.publish();
    }

    /// Works until nothing is due or `left` is used up, and says whether work remains.
    pub(super) fn sweep(&mut self, owner: &O, now: Timestamp, left: &mut usize) -> bool {
        let context = owner.context();
        *left -= self.deliver(owner, *left);
        // Other threads may cancel timers here as fast as they are purged.
        let mut to_purge = self.state.shared().cancelled.load(Ordering::Relaxed);
        while *left > 0 {
            let batch = BATCH.min(*left);
            let mut work = self.fire(owner, now, batch);
            self.deliver(owner, usize::MAX);
            if work == 0 {
                work = self.purge(owner, batch.min(to_purge));
                to_purge -= work;
            }
            self.state.bin.free(3 * work, context);
            self.publish();
            if work == 0 {
                self.state.wheel.shrink_if_empty();
                let freed = self.state.bin.flush(*left, context);
                *left -= freed;
                break;
            }
            *left = left.saturating_sub(work);
        }
        self.publish();
        let status = self.state.shared();
        status.next_due().has_passed(now)
            || !self.state.outbox.is_empty()
            || (*left == 0
                && (to_purge > 0 && self.state.wheel.len() > 0 || self.state.bin.has_ripe()))
    }

    /// Moves on the first timers if their entries have left or have later deadlines, so that they do
    /// not count as overdue.
    pub(super) fn skip_stale_timers(&mut self, owner: &O, now: Timestamp) {
        const LIMIT: usize = 4_096;
        let guard = crossbeam_epoch::pin();
        let State { wheel, bin, .. } = &mut *self.state;
        for _ in 0..LIMIT {
            let timer = match wheel.step(now) {
                Step::Fired(timer) => timer,
                Step::Moved => continue,
                Step::Idle => break,
            };
            let filed_for = timer.due();
            match owner.refresh(timer, bin, &guard) {
                None => {}
                Some(timer) if timer.due() != filed_for => wheel.insert(timer, now),
                Some(timer) => {
                    wheel.put_back(timer);
                    break;
                }
            }
        }
        self.publish();
    }
}

impl<O: Owner> Drop for Lane<'_, O> {
    #[inline]
    fn drop(&mut self) {
        if let Some(&(since, _)) = self.state.outbox.front() {
            self.bring_forward(&self.state.shared().next_parcel, since);
        }
    }
}
