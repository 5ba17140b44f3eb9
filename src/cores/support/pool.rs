//! Per-core state that a caller claims without waiting.
//!
//! A pool is a list of slots that only grows. Each slot has a part `S` that any thread may read,
//! and a part `T` that belongs to whoever holds the slot's `claimed` flag. A caller that finds its
//! usual slot taken moves to another, or adds one, so a stopped thread holds up only its own slot.
//! There are never more slots than the cores or the claims held at one time, whichever is more,
//! however many threads come and go.
//!
//! Slots and blocks are installed once, by CAS from null, and freed only with the pool. `len` counts
//! the installed slots, and any thread that sees it lag moves it on.

use std::array;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::OnceBox;
use crate::base::sync::{self, AtomicBool, AtomicUsize, Ordering, UnsafeCell, sized};

const BLOCK: usize = sized(64, 2);

pub(crate) struct Pool<S, T> {
    first: Block<S, T>,
    len: AtomicUsize,
    cores: usize,
}

struct Block<S, T> {
    slots: [OnceBox<Slot<S, T>>; BLOCK],
    next: OnceBox<Self>,
}

struct Slot<S, T> {
    shared: CachePadded<S>,
    claimed: AtomicBool,
    owned: UnsafeCell<T>,
}

// SAFETY: any thread reads `S`, and a slot made on one thread is dropped on another. `T` is reached
// only through a `Claim`, of which a slot has at most one.
unsafe impl<S: Send + Sync, T: Send> Sync for Pool<S, T> {}

impl<S, T> Block<S, T> {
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
            first: Block::new(),
            len: AtomicUsize::new(0),
            cores: sync::cores(),
        }
    }

    /// The number of slots. It includes every slot whose claim has been returned to its caller.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        // Acquire pairs with `add`, so that each slot below the length is found.
        self.len.load(Ordering::Acquire)
    }

    #[inline]
    fn slot(&self, index: usize) -> Option<&Slot<S, T>> {
        let block = (0..index / BLOCK).try_fold(&self.first, |block, _| block.next.get())?;
        block.slots[index % BLOCK].get()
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

    /// Claims one slot, unless it is taken or does not exist.
    #[inline]
    pub(crate) fn try_claim(&self, index: usize) -> Option<Claim<'_, S, T>> {
        let slot = self.slot(index).filter(|_| index < self.len())?;
        // Acquire pairs with the release in `Claim::drop`, which hands `owned` over.
        slot.claimed
            .compare_exchange(false, true, Ordering::Acquire, Ordering::Relaxed)
            .ok()?;
        Some(Claim::new(slot, index))
    }

    /// Claims this thread's usual slot or else another, made by `make(index)` if need be.
    #[inline]
    pub(crate) fn claim(&self, make: impl FnMut(usize) -> (S, T)) -> Claim<'_, S, T> {
        self.try_claim(sync::home())
            .unwrap_or_else(|| self.claim_another(make))
    }

    #[cold]
    fn claim_another(&self, mut make: impl FnMut(usize) -> (S, T)) -> Claim<'_, S, T> {
        let home = sync::home();
        loop {
            let len = self.len();
            // Busy threads leave their slots free between calls, so up to one slot per core a new
            // one is better than a free one.
            let free = (len >= self.cores)
                .then(|| (1..=len).find_map(|step| self.try_claim((home + step) % len)))
                .flatten();
            if let Some(claim) = free.or_else(|| self.add(len, make(len))) {
                // A home beyond the end was earned in a larger pool, and this one will grow to it.
                if home <= len || len >= self.cores {
                    sync::move_home(claim.index);
                }
                return claim;
            }
        }
    }

    /// Claims the first free slot from `start` on, or else a new one. The thread's usual slot is
    /// neither consulted nor moved.
    pub(crate) fn claim_from(
        &self,
        start: usize,
        mut make: impl FnMut(usize) -> (S, T),
    ) -> Claim<'_, S, T> {
        loop {
            let len = self.len();
            let free = (0..len).find_map(|step| self.try_claim((start + step) % len));
            if let Some(claim) = free.or_else(|| self.add(len, make(len))) {
                return claim;
            }
        }
    }

    /// Adds a claimed slot at `index`, unless another thread has just added one there.
    fn add(&self, index: usize, (shared, owned): (S, T)) -> Option<Claim<'_, S, T>> {
        let mut block = &self.first;
        for _ in 0..index / BLOCK {
            if block.next.get().is_none() {
                block.next.set(Block::new());
            }
            block = block.next.get()?;
        }
        let link = &block.slots[index % BLOCK];
        let claimed = AtomicBool::new(true);
        let won = link.set(Slot {
            shared: shared.into(),
            claimed,
            owned: UnsafeCell::new(owned),
        });
        let slot = link.get()?;
        // Release pairs with `len`.
        self.len.fetch_max(index + 1, Ordering::Release);
        won.then(|| Claim::new(slot, index))
    }
}

/// Sole use of one slot's owned part, until dropped.
pub(crate) struct Claim<'a, S, T> {
    slot: &'a Slot<S, T>,
    index: usize,
    _lends: PhantomData<&'a mut T>,
}

impl<'a, S, T> Claim<'a, S, T> {
    #[inline]
    fn new(slot: &'a Slot<S, T>, index: usize) -> Self {
        Self {
            slot,
            index,
            _lends: PhantomData,
        }
    }

    pub(crate) fn index(&self) -> usize {
        self.index
    }

    #[inline]
    pub(crate) fn shared(&self) -> &'a S {
        &self.slot.shared
    }
}

// SAFETY: a claim is a `&S` and a `&mut T`, and the flag may be released from any thread.
unsafe impl<S: Sync, T: Send> Send for Claim<'_, S, T> {}
// SAFETY: a shared claim is a `&S` and a `&T`.
unsafe impl<S: Sync, T: Sync> Sync for Claim<'_, S, T> {}

impl<S, T> Deref for Claim<'_, S, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this is the slot's only claim.
        self.slot.owned.with(|owned| unsafe { &*owned })
    }
}

impl<S, T> DerefMut for Claim<'_, S, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the slot's only claim, and it is borrowed mutably.
        self.slot.owned.with_mut(|owned| unsafe { &mut *owned })
    }
}

impl<S, T> Drop for Claim<'_, S, T> {
    #[inline]
    fn drop(&mut self) {
        // Release pairs with `try_claim`.
        self.slot.claimed.store(false, Ordering::Release);
    }
}

/// A [`Claim`] that keeps its pool alive.
pub(crate) struct OwnedClaim<S: 'static, T: 'static> {
    /// Declared first, so that it is dropped before the pool that it borrows.
    claim: Claim<'static, S, T>,
    _pool: Arc<Pool<S, T>>,
}

impl<S, T> OwnedClaim<S, T> {
    /// Claims the first free slot, or else a new one.
    pub(crate) fn new(pool: &Arc<Pool<S, T>>, make: impl FnMut(usize) -> (S, T)) -> Self {
        // SAFETY: `_pool` outlives `claim`, and nothing that borrows from `claim` outlives `self`.
        let forever = unsafe { &*Arc::as_ptr(pool) };
        Self {
            claim: forever.claim_from(0, make),
            _pool: Arc::clone(pool),
        }
    }

    pub(crate) fn index(&self) -> usize {
        self.claim.index
    }
}

impl<S, T> Deref for OwnedClaim<S, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.claim
    }
}

impl<S, T> DerefMut for OwnedClaim<S, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.claim
    }
}
