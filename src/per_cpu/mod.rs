//! What a core owns of a store: timers, notices, garbage, counts and permits.
//!
//! A store has a [`Pool`] of *slots*. Each has a wheel, an outbox of departures, a retire list with its
//! spares, counters, parked permits and a debt of upkeep. A write claims a slot for the length of the
//! call, and files its timer there. That claim is the whole hand-off to the wheel: a caller who finds
//! a slot taken uses another, so nobody waits and nothing is queued.
//!
//! Timers are hints. The store's engine, the [`Owner`], settles each expiry on the entry itself, so no
//! answer depends on who holds a slot. A stopped holder delays only that slot's notices and freeing,
//! and its published deadline then shows as overdue.
//!
//! Departures are found while pinned, and delivered from the outbox after unpinning, so that a
//! listener which blocks stops nobody's freeing. [`upkeep`] says how writes pay for all this.

mod alarm;
mod capacity;
mod chunked_deque;
pub(crate) mod engine;
mod firing;
pub(crate) mod nesting;
mod outbox;
mod overdue;
mod pacer;
mod pool;
mod room;
mod state;
mod status;
mod sweep;
mod upkeep;
#[cfg(feature = "tokio")]
mod waiters;
pub(crate) mod wheel;

use std::mem;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

pub(crate) use self::alarm::{Alarm, Wake};
use self::capacity::Capacity;
pub(crate) use self::capacity::{Amount, Permit, Shortage};
use self::chunked_deque::ChunkedDeque;
pub(crate) use self::firing::{Fired, FiringLimit};
pub(crate) use self::outbox::NOTICES_PER_STEP;
pub(crate) use self::pool::{Claim, Claimed, OwnedClaim, Pool};
pub(crate) use self::room::Expiry;
use self::state::State;
pub(crate) use self::state::{Local, SlotId};
use self::status::Status;
pub(crate) use self::sweep::SweepLimit;
pub(crate) use self::upkeep::MAX_DEAD_PER_TRIMMED;
#[cfg(feature = "tokio")]
pub(crate) use self::waiters::Waiters;
use self::wheel::Timer;
use crate::base::report::{Context, panics};
use crate::base::sync::{AtomicUsize, Ordering, RelaxedU64};
use crate::base::time::Deadline;
use crate::reclaim::{Guard, RetireList};

/// The engine that a set of slots belongs to. No method may unwind.
///
/// An owner that uses its slots only for garbage and counts has `Infallible` timers and parcels, and keeps
/// the default methods for them.
pub(crate) trait Owner: Sized {
    type Timer: Timer;
    /// One or more entries that have left, and have yet to be reported.
    type Parcel;
    /// Whatever else the engine keeps in each slot.
    type Scratch: Default;

    /// About how many entries a timer stands for.
    const ENTRIES_PER_TIMER: usize = 1;

    fn context(&self) -> &Context;

    /// Settles a timer that is due: expires what it stands for, schedules it again, or lets it go.
    fn fire(
        &self,
        _timer: Self::Timer,
        _firing: FiringLimit,
        _local: &mut Local<'_, Self>,
        _guard: &Guard,
    ) -> Fired<Self::Timer> {
        Fired::ONE
    }

    /// Lets a timer go if it was cancelled, and otherwise hands it back as it was.
    fn keep(&self, timer: Self::Timer, _: &mut RetireList, _: &Guard) -> Option<Self::Timer> {
        Some(timer)
    }

    /// Like `keep`, but moves the timer to its entry's present deadline.
    fn refresh(&self, timer: Self::Timer, _: &mut RetireList, _: &Guard) -> Option<Self::Timer> {
        Some(timer)
    }

    /// Counts and reports a departure, or [`NOTICES_PER_STEP`] entries of a larger one, whose rest it
    /// hands back. The thread is not pinned.
    fn deliver(&self, _: Self::Parcel, _: &mut Local<'_, Self>) -> Option<Self::Parcel> {
        None
    }

    /// Retires what a parcel holds, with no notice, as the store is dropped.
    fn abandon(_parcel: Self::Parcel, _retired: &mut RetireList) {}

    /// Drops about `limit` values from the store's drop queues, and says whether more are there.
    fn drop_queued(&self, _local: &mut Local<'_, Self>, _limit: usize) -> bool {
        false
    }

    /// Starts to load what else `fire` will touch for a batch, a while after [`Timer::prefetch`].
    fn prefetch(&self, _timers: &[Self::Timer], _guard: &Guard) {}
}

/// All the slots of one store.
pub(crate) struct Locals<O: Owner> {
    pool: Pool<Status, State<O>>,
    capacity: Capacity,
    alarm: Arc<Alarm>,
    /// Where the next capped sweep starts, so that one slot cannot starve the others.
    next_swept: AtomicUsize,
    /// The debt of nested writes, which the next trim on any slot takes over.
    nested_debt: Box<CachePadded<RelaxedU64>>,
}

impl<O: Owner> Locals<O> {
    /// `limit` is the most that the store may hold.
    ///
    /// # Safety
    ///
    /// They become part of one `O`, which retires into them only what no thread can read without
    /// borrowing it. Their garbage is freed with them, without a wait for the epoch.
    pub(crate) unsafe fn new(limit: Amount) -> Self {
        Self {
            pool: Pool::new(),
            capacity: Capacity::new(limit),
            alarm: Arc::new(Alarm::new()),
            next_swept: AtomicUsize::new(0),
            nested_debt: Box::default(),
        }
    }

    /// Makes these a second set of slots for the same store, which wakes the same sweepers.
    pub(crate) fn share_alarm_of(&mut self, first: &Self) {
        self.alarm = Arc::clone(&first.alarm);
    }

    #[inline]
    pub(crate) fn alarm(&self) -> &Alarm {
        &self.alarm
    }

    /// Claims a slot for a call. A call that writes ends with [`after_write`](Self::after_write),
    /// and any other with [`Local::deliver_and_free`].
    #[inline]
    pub(crate) fn claim(&self) -> Local<'_, O> {
        Local::new(self, self.pool.claim(|_| (Status::new(), State::new())))
    }

    /// Like [`claim`](Self::claim), for a caller that already has a number of its own, such as a shard.
    pub(crate) fn claim_for(&self, number: usize) -> Local<'_, O> {
        let make = |_| (Status::new(), State::new());
        Local::new(self, self.pool.claim_for(number, make))
    }

    fn try_claim(&self, index: usize) -> Option<Local<'_, O>> {
        Some(Local::new(self, self.pool.try_claim(index)?))
    }

    fn claim_if(&self, index: usize, wanted: &dyn Fn(&Status) -> bool) -> Option<Local<'_, O>> {
        wanted(self.pool.shared(index)?).then(|| self.try_claim(index))?
    }

    /// Claims in turn each free slot whose status is `wanted`.
    fn claim_each(&self, wanted: impl Fn(&Status) -> bool) -> impl Iterator<Item = Local<'_, O>> {
        let indices = 0..self.pool.len();
        indices.filter_map(move |index| self.claim_if(index, &wanted))
    }

    /// Notes that a timer is no longer wanted, so that it is purged before it is due.
    pub(crate) fn cancel(&self, slot: SlotId) {
        let mut index = usize::from(slot.0);
        while let Some(status) = self.pool.shared(index) {
            status.cancelled.fetch_add(1, Ordering::Relaxed);
            index += SlotId::COUNT;
        }
    }

    pub(crate) fn next_deadline(&self) -> Deadline {
        let deadlines = self.pool.iter().map(Status::next_due);
        deadlines.min().unwrap_or(Deadline::NEVER)
    }
}

/// Drops all that the slots hold, with no notices. A destructor that panics stops no other.
impl<O: Owner> Drop for Locals<O> {
    fn drop(&mut self) {
        for mut state in (0..self.pool.len()).filter_map(|index| self.pool.try_claim(index)) {
            (state.wheel).drain(&mut |timer| _ = panics::contain(|| drop(timer)));
            while let Some(parcel) = state.outbox.pop_any() {
                O::abandon(parcel, &mut state.retired);
            }
            // SAFETY: by the contract of `new`. The owner's borrows have all ended.
            unsafe { mem::take(&mut state.retired).free_all() };
        }
    }
}
