//! Per-core expiry: who holds timers, fires them, and delivers the notices.
//!
//! A *lane* is a [`Pool`] slot with a wheel, an outbox of departures and a bin. A write claims a lane
//! for the length of the call and files its timer there. That claim is the whole hand-off to the
//! wheel: a caller who finds a lane taken uses another, so nobody waits and nothing is queued.
//!
//! Timers are hints. The store's core, the [`Owner`], settles each expiry on the entry itself, so no
//! answer depends on who holds a lane. A stopped holder delays only that lane's notices and freeing,
//! and its published deadline then shows as overdue.
//!
//! Departures are found while pinned, and delivered from the outbox after unpinning, so that a
//! listener which blocks stops nobody's freeing.

mod lane;
mod rounds;
mod status;

use std::sync::Arc;
use std::time::Duration;

use crossbeam_epoch::Guard;

use self::lane::State;
pub(crate) use self::lane::{Lane, LaneId};
use self::status::Status;
use super::support::{Alarm, Bin, Pool};
use super::wheel::Timer;
use crate::base::report::{Context, Delivery};
use crate::base::sync::{AtomicUsize, Ordering, sized};
use crate::base::time::{Deadline, Timestamp};

/// One write in this many trims.
const TRIM_EVERY: usize = sized(8, 2);

/// The core whose entries the lanes expire. None of these may unwind.
pub(crate) trait Owner: Sized {
    type Timer: Timer;
    /// A departure that has yet to be reported.
    type Parcel;

    fn context(&self) -> &Context;

    /// Settles a timer that is due: expires its entry, schedules it again, or lets it go.
    fn fire(&self, timer: Self::Timer, now: Timestamp, lane: &mut Lane<'_, Self>, guard: &Guard);

    /// Lets a timer go if it was cancelled, and otherwise hands it back as it was.
    fn keep(&self, timer: Self::Timer, bin: &mut Bin, guard: &Guard) -> Option<Self::Timer>;

    /// Like `keep`, but moves the timer to its entry's present deadline.
    fn refresh(&self, timer: Self::Timer, bin: &mut Bin, guard: &Guard) -> Option<Self::Timer>;

    /// Reports a departure. The thread is not pinned.
    fn deliver(&self, parcel: Self::Parcel, bin: &mut Bin);

    /// Starts to load what the timer points to.
    fn prefetch_entry(&self, _timer: &Self::Timer) {}

    /// Starts to load what else `fire` will touch, a while after `prefetch_entry`.
    fn prefetch_rest(&self, _timer: &Self::Timer, _guard: &Guard) {}
}

pub(crate) struct Lanes<O: Owner> {
    pool: Pool<Status, State<O>>,
    alarm: Arc<Alarm>,
    /// Where the next capped sweep starts, so that one lane cannot starve the others.
    turn: AtomicUsize,
}

impl<O: Owner> Lanes<O> {
    pub(crate) fn new() -> Self {
        Self {
            pool: Pool::new(),
            alarm: Arc::new(Alarm::new()),
            turn: AtomicUsize::new(0),
        }
    }

    /// A second set of lanes for the same store, which wakes the same sweepers.
    pub(crate) fn beside(first: &Self) -> Self {
        Self {
            alarm: Arc::clone(&first.alarm),
            ..Self::new()
        }
    }

    pub(crate) fn alarm(&self) -> &Alarm {
        &self.alarm
    }

    /// Claims a lane for a call. A call that writes ends with [`after_write`](Self::after_write),
    /// and any other with [`Lane::settle`].
    #[inline]
    pub(crate) fn claim(&self) -> Lane<'_, O> {
        Lane {
            state: self.pool.claim(|_| (Status::new(), State::new())),
            alarm: &self.alarm,
        }
    }

    fn try_claim(&self, index: usize) -> Option<Lane<'_, O>> {
        Some(Lane {
            state: self.pool.try_claim(index)?,
            alarm: &self.alarm,
        })
    }

    /// Claims the lane with the earliest timer, unless it is taken.
    pub(crate) fn try_claim_earliest(&self) -> Option<Lane<'_, O>> {
        let lanes = self.pool.iter().enumerate();
        let with_timers = lanes.filter(|(_, status)| status.has_timers.load(Ordering::Relaxed));
        self.try_claim(with_timers.min_by_key(|(_, status)| status.next_timer())?.0)
    }

    /// The sum of every [`Lane::count`]. Exact at rest.
    pub(crate) fn total(&self) -> usize {
        let balances = self
            .pool
            .iter()
            .map(|status| status.balance.load(Ordering::Relaxed));
        balances
            .fold(0, usize::wrapping_add)
            .cast_signed()
            .max(0)
            .cast_unsigned()
    }

    /// Notes that a timer is no longer wanted, so that it is purged before it is due.
    pub(crate) fn cancel(&self, lane: LaneId) {
        let mut index = usize::from(lane.0);
        while let Some(status) = self.pool.shared(index) {
            status.cancelled.fetch_add(1, Ordering::Relaxed);
            index += LaneId::COUNT;
        }
    }

    pub(crate) fn next_deadline(&self) -> Deadline {
        self.pool
            .iter()
            .map(Status::next_due)
            .min()
            .unwrap_or(Deadline::NEVER)
    }

    /// Ends a write that was judged at `now`, with its share of the trimming. The caller is unpinned.
    #[inline]
    pub(crate) fn after_write(&self, owner: &O, mut lane: Lane<'_, O>, now: Timestamp) {
        lane.settle(owner);
        let writes = &lane.state.shared().writes;
        let count = writes.load(Ordering::Relaxed).wrapping_add(1);
        writes.store(count, Ordering::Relaxed);
        if count.is_multiple_of(TRIM_EVERY) {
            self.sampled_trim(owner, lane, now);
        }
    }

    fn sampled_trim(&self, owner: &O, mut lane: Lane<'_, O>, now: Timestamp) {
        let context = owner.context();
        if context.delivery == Delivery::OnSweep || context.listener_depth() > 0 {
            return;
        }
        lane.trim(owner, now);
        let own = lane.state.index();
        let rounds = &mut lane.state.rounds;
        let Some((other, status)) = rounds.next(own, &self.pool) else {
            return;
        };
        if !status.has_work(now) || !self.visit(owner, other, now) {
            rounds.move_on();
        }
    }

    /// Trims a quiet lane, and says whether more is due in it.
    fn visit(&self, owner: &O, index: usize, now: Timestamp) -> bool {
        let Some(mut quiet) = self.try_claim(index) else {
            return false;
        };
        quiet.trim(owner, now);
        // No writes come here to free their shares.
        quiet.bin().free(4 * TRIM_EVERY, owner.context());
        quiet.state.shared().next_due().has_passed(now) || quiet.bin().has_ripe()
    }

    /// Expires entries until `enough` says so, for a write that found the store full.
    pub(crate) fn reclaim(
        &self,
        owner: &O,
        now: Timestamp,
        mut enough: impl FnMut() -> bool,
    ) -> Reclaim {
        let mut outcome = Reclaim::NothingDue;
        for (index, status) in self.pool.iter().enumerate() {
            if !status.next_timer().has_passed(now) {
                continue;
            }
            let Some(mut lane) = self.try_claim(index) else {
                outcome = Reclaim::Busy;
                continue;
            };
            loop {
                let idle = lane.fire(owner, now, TRIM_EVERY) == 0;
                // Asked before the listeners run, since they may write and take the place.
                let done = enough();
                lane.settle(owner);
                lane.publish();
                if done {
                    return Reclaim::Enough;
                } else if idle {
                    break;
                }
            }
        }
        outcome
    }

    /// Does about `limit` entries' worth of what is due, and says whether any remains.
    ///
    /// Each lane is swept at most twice, and a listener's writes go to another, so it always returns.
    pub(crate) fn sweep(&self, owner: &O, limit: usize) -> bool {
        let now = owner.context().now();
        let len = self.pool.len();
        let first = if limit == usize::MAX {
            0
        } else {
            self.turn.fetch_add(1, Ordering::Relaxed)
        };
        let (mut left, mut remains) = (limit, false);
        for step in 0..len {
            if let Some(mut lane) = self.try_claim((first % len + step) % len) {
                remains |= lane.sweep(owner, now, &mut left);
            }
        }
        // A listener's call may have found an expiry, and left it in a lane that had had its turn.
        for mut lane in self.with_parcels() {
            remains |= lane.sweep(owner, now, &mut left);
        }
        remains || self.with_parcels().next().is_some()
    }

    /// Claims in turn each free lane in which departures wait.
    fn with_parcels(&self) -> impl Iterator<Item = Lane<'_, O>> {
        let lanes = self.pool.iter().enumerate();
        lanes
            .filter(|(_, status)| status.has_parcels())
            .filter_map(|(index, _)| self.try_claim(index))
    }

    /// Reports the departures that wait in outboxes, and expires nothing.
    pub(crate) fn deliver(&self, owner: &O) {
        for mut lane in (0..self.pool.len()).filter_map(|index| self.try_claim(index)) {
            lane.deliver(owner, usize::MAX);
        }
    }

    /// Like [`deliver`](Self::deliver), for a snapshot, which cannot see into the outboxes. It waits
    /// for a lane that is taken, up to `patience` in all, unless this thread may be its holder.
    #[cfg(feature = "serde")]
    pub(crate) fn deliver_patiently(&self, owner: &O, patience: Duration) {
        let start = std::time::Instant::now();
        let may_wait = || owner.context().listener_depth() == 0 && start.elapsed() < patience;
        for (index, status) in self.pool.iter().enumerate() {
            while status.next_parcel.load(Ordering::Relaxed) != Deadline::NEVER.as_nanos() {
                if let Some(mut lane) = self.try_claim(index) {
                    lane.deliver(owner, usize::MAX);
                    break;
                } else if !may_wait() {
                    break;
                }
                std::thread::yield_now();
            }
        }
    }

    /// How long the oldest departure has waited to be found or reported.
    pub(crate) fn overdue(&self, owner: &O) -> Duration {
        let now = owner.context().now();
        for (index, status) in self.pool.iter().enumerate() {
            if status.next_timer().has_passed(now)
                && let Some(mut lane) = self.try_claim(index)
            {
                lane.skip_stale_timers(owner, now);
            }
        }
        self.next_deadline().lateness(now)
    }

    /// Drops all that the lanes hold, with no notices. A destructor that panics stops no other.
    pub(crate) fn clear(&mut self, context: &Context) {
        for mut state in (0..self.pool.len()).filter_map(|index| self.pool.try_claim(index)) {
            state.wheel.drain(|timer| context.contain(|| drop(timer)));
            while let Some(parcel) = state.outbox.pop() {
                context.contain(|| drop(parcel));
            }
        }
    }
}

/// How [`Lanes::reclaim`] ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reclaim {
    Enough,
    NothingDue,
    /// Timers are due in a lane that another call holds.
    Busy,
}
