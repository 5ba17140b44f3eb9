//! Per-core state that a caller claims without waiting.
//!
//! A pool is a list of slots that only grows. Each slot has a part `S` that any thread may read,
//! and a part `T` that belongs to whoever holds the slot's `claimed` flag. A caller that finds its
//! usual slot taken moves to another, or adds one, so a stopped thread holds up only its own slot.
//! A caller also moves if it keeps finding that another thread used its slot last: the two may never
//! meet there, and would still pass its cache lines back and forth.
//!
//! A pool grows to its *spread*, and beyond that only when a caller finds every slot taken, however many
//! threads come and go. The spread follows the store's size up to [`sync::cores`], since each slot keeps garbage
//! and spares.
//!
//! Slots and groups are installed once, by CAS from null, and freed only with the pool. `len` counts
//! the installed slots, and any thread that sees it lag moves it on.

use std::array;
use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::nesting;
use crate::base::sizes::SMALL_BATCH;
use crate::base::sync::{
    self, AtomicBool, AtomicUsize, Ordering, RelaxedU64, UnsafeCell, per_thread, sized,
};
use crate::reclaim::{Address, OnceBox};

/// The slots that are linked together, so that finding one follows no more than a few pointers.
const GROUP: usize = sized(64, 2);

per_thread! {
    /// The index at which this thread last found a slot free. Only a hint.
    static HOME: Cell<usize> = Cell::new(0);
}

per_thread! {
    /// As `HOME`, for calls from inside upkeep, where this thread may itself hold the slot at `HOME`.
    static NESTED_HOME: Cell<usize> = Cell::new(0);
}

per_thread! {
    /// How often since it last moved this thread has found that another used its slot last.
    static SHARED_TIMES: Cell<u32> = Cell::new(0);
}

/// A thread moves to another slot once it has found, this many times, that another thread was the last to use its
/// usual one. So a thread that makes fewer calls in its life adds no slot.
const MOVE_AFTER: u32 = 16;

/// The spread of the smallest store, so that a few busy threads do not share a slot even there.
const MIN_SPREAD: usize = sized(4, 2);

/// A number that no other running thread has.
#[inline]
fn this_thread() -> u64 {
    HOME.try_with(|home| std::ptr::from_ref(home).addr() as u64)
        .unwrap_or(0)
}

#[inline]
pub(super) fn home() -> usize {
    HOME.try_with(Cell::get).unwrap_or(0)
}

pub(crate) struct Pool<S, T> {
    first: Group<S, T>,
    len: AtomicUsize,
    cores: usize,
    /// It only rises, since no slot is ever removed.
    spread: RelaxedU64,
}

struct Group<S, T> {
    slots: [OnceBox<Slot<S, T>>; GROUP],
    next: OnceBox<Self>,
}

struct Slot<S, T> {
    shared: CachePadded<S>,
    claimed: AtomicBool,
    /// The last thread that claimed it as its usual slot. Only a hint.
    user: RelaxedU64,
    owned: UnsafeCell<T>,
}

// SAFETY: as for a mutex, `T` is reached only through a `Claim`, of which a slot has at most one.
unsafe impl<S: Sync, T: Send> Sync for Slot<S, T> {}

impl<S, T> Group<S, T> {
    fn new() -> Self {
        Self {
            slots: array::from_fn(|_| OnceBox::new()),
            next: OnceBox::new(),
        }
    }
}

impl<S, T> Pool<S, T> {
    pub(crate) fn new() -> Self {
        Self {
            first: Group::new(),
            len: AtomicUsize::new(0),
            cores: sync::cores(),
            spread: RelaxedU64::new(MIN_SPREAD as u64),
        }
    }

    /// The slots that it grows to without being forced.
    #[inline]
    pub(crate) fn spread(&self) -> usize {
        self.spread.load(Ordering::Relaxed) as usize
    }

    /// Raises the spread to `slots`, or to one for each core if that is less.
    #[inline]
    pub(crate) fn spread_to(&self, slots: usize) {
        if slots > self.spread() && self.spread() < self.cores {
            let slots = slots.min(self.cores) as u64;
            self.spread.fetch_max(slots, Ordering::Relaxed);
        }
    }

    /// Raises the spread to suit a store of that many `entries`, which it counts only if that can matter.
    pub(crate) fn fit(&self, entries: impl FnOnce() -> usize) {
        if self.is_small() {
            // Each slot keeps a batch or two of garbage, which has to stay in proportion to the entries.
            self.spread_to(entries() / SMALL_BATCH);
        }
    }

    /// Whether it has no slot to offer each core.
    fn is_small(&self) -> bool {
        self.spread() < self.cores
    }

    /// The number of slots. It includes every slot whose claim has been returned to its caller.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        // Acquire pairs with `add`, so that each slot below the length is found.
        self.len.load(Ordering::Acquire)
    }

    #[inline]
    fn slot(&self, index: usize) -> Option<&Slot<S, T>> {
        let (mut group, mut index) = (&self.first, index);
        while index >= GROUP {
            (group, index) = (group.next.get()?, index - GROUP);
        }
        group.slots[index].get()
    }

    /// The shared part of one slot.
    #[inline]
    pub(crate) fn shared(&self, index: usize) -> Option<&S> {
        self.slot(index).map(|slot| &*slot.shared)
    }

    /// The shared part of every slot, in the order of their indices.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &S> {
        (0..self.len()).map_while(|index| self.shared(index))
    }

    /// Like [`iter`](Self::iter), with the indices, from `start` round to the one before it.
    pub(crate) fn iter_from(&self, start: usize) -> impl Iterator<Item = (usize, &S)> {
        let len = self.len();
        let start = start.checked_rem(len).unwrap_or(0);
        let indices = (start..start + len).map(move |index| index % len);
        indices.map_while(|index| Some((index, self.shared(index)?)))
    }

    /// Claims one slot, unless it is taken or does not exist.
    #[inline]
    pub(crate) fn try_claim(&self, index: usize) -> Option<Claim<'_, S, T>> {
        // A new slot stays claimed until `len` counts it.
        let slot = self.slot(index)?;
        // Acquire pairs with the release in `Claimed::drop`, which hands `owned` over.
        slot.claimed
            .compare_exchange(false, true, Ordering::Acquire, Ordering::Relaxed)
            .ok()?;
        Some(Claim::new(slot, index))
    }

    /// Claims this thread's usual slot or else another, made by `make(index)` if need be.
    #[inline]
    pub(crate) fn claim(&self, make: impl FnMut(usize) -> (S, T)) -> Claim<'_, S, T> {
        match self.try_claim(home()) {
            Some(claim) if claim.slot().user.load(Ordering::Relaxed) == this_thread() => claim,
            Some(claim) => self.take_over(claim, make),
            None => self.claim_another(make),
        }
    }

    /// Stays in a slot that another thread used last, unless that has happened too often.
    #[cold]
    fn take_over<'a>(
        &'a self,
        usual: Claim<'a, S, T>,
        make: impl FnMut(usize) -> (S, T),
    ) -> Claim<'a, S, T> {
        let count = |times: &Cell<u32>| times.replace((times.get() + 1) % MOVE_AFTER) + 1;
        let mut claim = usual;
        if SHARED_TIMES
            .try_with(count)
            .is_ok_and(|times| times == MOVE_AFTER)
            && !nesting::is_inside_upkeep()
            // In a small pool that is full it would find no slot to itself, and lose its place in the others.
            && (!self.is_small() || self.len() < self.spread())
        {
            // Released first, so that a move never adds more slots than there are cores or claims.
            drop(claim);
            claim = self.claim_another(make);
        }
        claim.slot().user.store(this_thread(), Ordering::Relaxed);
        claim
    }

    #[cold]
    fn claim_another(&self, make: impl FnMut(usize) -> (S, T)) -> Claim<'_, S, T> {
        let is_nested = nesting::is_inside_upkeep();
        let hint = if is_nested { &NESTED_HOME } else { &HOME };
        let home = hint.try_with(Cell::get).unwrap_or(0);
        if is_nested && let Some(claim) = self.try_claim(home) {
            return claim;
        }
        // Busy threads leave their slots free between calls, so up to the spread a new one is better than a
        // free one.
        let claim = self.claim_or_add(home + 1, self.spread(), make);
        // All pools share the hint. Keep one that is beyond this pool's end, while it may grow to it.
        if home < self.len() || self.len() >= self.cores {
            let _ = hint.try_with(|home| home.set(claim.index));
        }
        claim
    }

    /// Claims the slot that goes with the caller's own `number`, or else another. The thread's usual
    /// slot is neither consulted nor moved.
    pub(crate) fn claim_for(
        &self,
        number: usize,
        make: impl FnMut(usize) -> (S, T),
    ) -> Claim<'_, S, T> {
        let start = number % self.cores;
        self.claim_or_add(start, start + 1, make)
    }

    /// Claims the first free slot from `start` on. It adds one if there is none, or if the pool has
    /// fewer than `wanted`.
    fn claim_or_add(
        &self,
        start: usize,
        wanted: usize,
        mut make: impl FnMut(usize) -> (S, T),
    ) -> Claim<'_, S, T> {
        loop {
            let len = self.len();
            let free = || (0..len).find_map(|step| self.try_claim((start + step) % len));
            let free = (len >= wanted).then(free).flatten();
            if let Some(claim) = free.or_else(|| self.add(len, make(len))) {
                return claim;
            }
        }
    }

    /// Adds a claimed slot at `index`, unless another thread has just added one there.
    fn add(&self, index: usize, (shared, owned): (S, T)) -> Option<Claim<'_, S, T>> {
        let mut group = &self.first;
        for _ in 0..index / GROUP {
            group = group.next.get_or_init(Group::new);
        }
        let link = &group.slots[index % GROUP];
        let claimed = AtomicBool::new(true);
        let won = link.set(Slot {
            shared: shared.into(),
            claimed,
            user: RelaxedU64::new(this_thread()),
            owned: UnsafeCell::new(owned),
        });
        let slot = link.get()?;
        // Release pairs with `len`.
        self.len.fetch_max(index + 1, Ordering::Release);
        won.then(|| Claim::new(slot, index))
    }
}

/// Sole use of one slot's owned part, until dropped. `P` is what keeps the pool alive.
pub(crate) struct Claimed<P, S, T> {
    /// Not a reference, since dropping `_pool` may free it.
    slot: Address<Slot<S, T>>,
    index: usize,
    _pool: P,
    /// The variance and auto traits of a `&mut T`, as a mutex's guard has.
    _lends: PhantomData<(T, fn(T))>,
}

pub(crate) type Claim<'a, S, T> = Claimed<PhantomData<&'a Pool<S, T>>, S, T>;

/// A claim that keeps its pool alive.
pub(crate) type OwnedClaim<S, T> = Claimed<Arc<Pool<S, T>>, S, T>;

impl<'a, S, T> Claim<'a, S, T> {
    #[inline]
    fn new(slot: &'a Slot<S, T>, index: usize) -> Self {
        Self {
            slot: Address(slot.into()),
            index,
            _pool: PhantomData,
            _lends: PhantomData,
        }
    }

    #[inline]
    pub(crate) fn shared(&self) -> &'a S {
        // SAFETY: the pool is borrowed for `'a`.
        &unsafe { self.slot.0.as_ref() }.shared
    }
}

impl<S, T> OwnedClaim<S, T> {
    /// Claims the first free slot, or else a new one.
    pub(crate) fn first_free(pool: &Arc<Pool<S, T>>, make: impl FnMut(usize) -> (S, T)) -> Self {
        let claim = ManuallyDrop::new(pool.claim_or_add(0, 0, make));
        Self {
            slot: claim.slot,
            index: claim.index,
            _pool: Arc::clone(pool),
            _lends: PhantomData,
        }
    }
}

impl<P, S, T> Claimed<P, S, T> {
    #[inline]
    pub(crate) fn index(&self) -> usize {
        self.index
    }

    /// The part of the slot that any thread may read.
    pub(crate) fn published(&self) -> &S {
        &self.slot().shared
    }

    #[inline]
    fn slot(&self) -> &Slot<S, T> {
        // SAFETY: `_pool` keeps it alive.
        unsafe { self.slot.0.as_ref() }
    }
}

impl<P, S, T> Deref for Claimed<P, S, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this is the slot's only claim.
        self.slot().owned.with(|owned| unsafe { &*owned })
    }
}

impl<P, S, T> DerefMut for Claimed<P, S, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the slot's only claim, and it is borrowed mutably.
        self.slot().owned.with_mut(|owned| unsafe { &mut *owned })
    }
}

impl<P, S, T> Drop for Claimed<P, S, T> {
    #[inline]
    fn drop(&mut self) {
        // Release pairs with `try_claim`.
        self.slot().claimed.store(false, Ordering::Release);
    }
}
