//! A store's slots, one of them once it is claimed, and what they need of the engine that owns them.

use std::mem;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::alarm::Alarm;
use super::capacity::Capacity;
use super::outbox::{Departure, Outbox};
use super::pacer::Pacer;
use super::pool::{Claim, Pool};
use super::status::Status;
use super::stock::Amount;
use super::wheel::{Timer, Wheel};
use crate::base::report::{Context, panics};
use crate::base::sync::{AtomicUsize, Ordering, RelaxedU64};
use crate::base::time::{Deadline, Timestamp};
use crate::reclaim::{Guard, RetireList};

/// The engine that a set of slots belongs to. No method may unwind.
///
/// An owner that uses its slots only for garbage and counts has `Infallible` timers and parcels, and keeps
/// the default methods for them.
pub(crate) trait Owner: Sized {
    type Timer: Timer;
    type Parcel: Departure;
    /// Whatever else the engine keeps in each slot.
    type Scratch: Default;

    /// About how many entries a timer stands for.
    const ENTRIES_PER_TIMER: usize = 1;

    fn context(&self) -> &Context;

    /// The entries that the timers in `locals` may stand for.
    fn resident(&self, locals: &Locals<Self>) -> usize {
        locals.resident()
    }

    /// Handles a timer that is due: expires what it stands for, schedules it again, or lets it go.
    fn fire(
        &self,
        _timer: Self::Timer,
        _firing: FiringLimit,
        _local: &mut Local<'_, Self>,
        _guard: &Guard,
    ) -> Fired<Self::Timer> {
        Fired::ONE
    }

    /// Lets a timer go if it was cancelled, and otherwise hands it back. It expires nothing.
    fn refresh(
        &self,
        timer: Self::Timer,
        _: Refresh,
        _: &mut RetireList,
        _: &Guard,
    ) -> Option<Self::Timer> {
        Some(timer)
    }

    /// Counts and reports a departure, or [`Local::notices_per_step`] entries of a larger one, whose rest it
    /// hands back. The thread is not pinned.
    fn deliver(&self, _: Self::Parcel, _: &mut Local<'_, Self>) -> Option<Self::Parcel> {
        None
    }

    /// Drops about `limit` values from the store's drop queues, and says whether more are there. Zero only asks.
    fn drop_queued(&self, _local: &mut Local<'_, Self>, _limit: usize) -> bool {
        false
    }

    /// Starts to load what else `fire` will touch for a batch, a while after [`Timer::prefetch`].
    fn prefetch(&self, _timers: &[Self::Timer], _guard: &Guard) {}
}

/// How far one timer may go. Only one that stands for many entries needs more than `now`.
#[derive(Clone, Copy)]
pub(crate) struct FiringLimit {
    pub(crate) now: Timestamp,
    /// The most entries to expire, unless it is paced. It is not zero.
    pub(crate) entries: usize,
    /// The next timer's deadline. A later entry would be reported out of order.
    pub(crate) until: Deadline,
    /// Whether this is a write's trim. Work beyond `entries` is then taken off later trims' budgets.
    pub(crate) is_paced: bool,
}

/// The result of firing one timer.
pub(crate) struct Fired<T> {
    /// Its cost, in entries. It is not zero.
    pub(crate) work: usize,
    /// Whether it stood for many entries, and expired one.
    pub(crate) has_shared_expiry: bool,
    /// The timer for the entries that it still stands for.
    pub(crate) again: Option<T>,
}

impl<T> Fired<T> {
    pub(crate) const ONE: Self = Self {
        work: 1,
        has_shared_expiry: false,
        again: None,
    };
}

/// What [`Owner::refresh`] looks at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Refresh {
    /// Only whether the timer is still wanted. Its deadline stays.
    Cancellation,
    /// Also when its entry is now due.
    Deadline,
}

/// The part of a slot that belongs to its holder.
pub(super) struct SlotState<O: Owner> {
    pub(super) wheel: Wheel<O::Timer>,
    pub(super) outbox: Outbox<O::Parcel>,
    pub(super) retired: RetireList,
    /// The timers of the batch that is being fired, latest first.
    pub(super) firing: Vec<O::Timer>,
    /// Whether entries have expired by a timer that stands for many. A sweep clears it.
    pub(super) has_shared_expiry: bool,
    pub(super) scratch: O::Scratch,
    pub(super) pacer: Pacer,
}

impl<O: Owner> SlotState<O> {
    #[inline(never)]
    pub(super) fn new() -> Self {
        Self {
            wheel: Wheel::new(),
            outbox: Outbox::new(),
            retired: RetireList::default(),
            firing: Vec::new(),
            has_shared_expiry: false,
            scratch: O::Scratch::default(),
            pacer: Pacer::default(),
        }
    }
}

/// A claimed slot.
pub(crate) struct Local<'a, O: Owner> {
    pub(super) state: Claim<'a, Status, SlotState<O>>,
    pub(super) locals: &'a Locals<O>,
}

/// Where a timer was filed, small enough to keep in its entry. Slots 256 apart share one.
#[derive(Clone, Copy)]
pub(crate) struct SlotId(pub(crate) u8);

impl SlotId {
    pub(super) const COUNT: usize = 1 << u8::BITS;
}

/// All the slots of one store.
pub(crate) struct Locals<O: Owner> {
    pub(super) pool: Pool<Status, SlotState<O>>,
    pub(super) capacity: Capacity,
    pub(super) alarm: Arc<Alarm>,
    /// Where the next capped sweep starts, so that one slot cannot starve the others.
    pub(super) next_swept: AtomicUsize,
    /// The debt that nested writes and unfinished sweeps have left for trims on any slot.
    pub(super) shared_debt: Box<CachePadded<RelaxedU64>>,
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
            shared_debt: Box::default(),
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
        Local::new(self, self.pool.claim(|_| (Status::new(), SlotState::new())))
    }

    /// Like [`claim`](Self::claim), for a caller that already has a number of its own, such as a shard.
    pub(crate) fn claim_for(&self, number: usize) -> Local<'_, O> {
        let make = |_| (Status::new(), SlotState::new());
        Local::new(self, self.pool.claim_for(number, make))
    }

    pub(super) fn try_claim(&self, index: usize) -> Option<Local<'_, O>> {
        Some(Local::new(self, self.pool.try_claim(index)?))
    }

    pub(super) fn claim_if(
        &self,
        index: usize,
        wanted: &dyn Fn(&Status) -> bool,
    ) -> Option<Local<'_, O>> {
        wanted(self.pool.shared(index)?).then(|| self.try_claim(index))?
    }

    /// Claims in turn each free slot whose status is `wanted`.
    pub(super) fn claim_each(
        &self,
        wanted: impl Fn(&Status) -> bool,
    ) -> impl Iterator<Item = Local<'_, O>> {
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
                parcel.abandon(&mut state.retired);
            }
            // SAFETY: by the contract of `new`. The owner's borrows have all ended.
            unsafe { mem::take(&mut state.retired).free_all() };
        }
    }
}
