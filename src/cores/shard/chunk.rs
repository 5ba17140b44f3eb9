//! A fixed array of entries, filled once from the front.
//!
//! One thread at a time writes a chunk. `fill` says how many slots are published, and a published
//! slot never changes. Once `next` is set, `fill` is final.

use std::mem::{self, MaybeUninit};
use std::ptr::{self, NonNull};
use std::sync::Weak;

use super::graveyard::Graveyard;
use super::key::Place;
use crate::base::report::panics;
use crate::base::sync::{Arc, AtomicPtr, AtomicUsize, Ordering, UnsafeCell, sized};
use crate::base::time::Timestamp;
use crate::cores::support::prefetch;

/// The most entries in a chunk.
pub(crate) const MAX_CHUNK: usize = sized(1_024, 2);

/// How far ahead of a write its chunk is loaded, in bytes. A new chunk is seldom cached.
const WRITE_AHEAD: usize = 1_024;

type Slot<V> = UnsafeCell<MaybeUninit<(Timestamp, V)>>;

/// How much of a chunk is published: the length, above one bit that is set if the timestamps so far
/// are out of order.
#[derive(Clone, Copy, Default)]
pub(super) struct Fill(usize);

impl Fill {
    #[inline]
    pub(super) fn len(self) -> usize {
        self.0 >> 1
    }

    pub(super) fn is_sorted(self) -> bool {
        self.0 & 1 == 0
    }

    #[inline]
    pub(super) fn plus_one(self, out_of_order: bool) -> Self {
        Self((self.0 + 2) | usize::from(out_of_order))
    }
}

/// Where a chunk keeps its entries' turns.
pub(super) enum Numbering {
    /// Nowhere: they count up from this one.
    From(u64),
    Listed(Box<[UnsafeCell<u64>]>),
}

impl Numbering {
    pub(super) fn listed(capacity: usize) -> Self {
        Self::Listed((0..capacity).map(|_| UnsafeCell::new(0)).collect())
    }
}

pub(super) struct Chunk<V> {
    fill: AtomicUsize,
    /// Null, or a counted reference that belongs to the shard and not to this chunk. So a view that
    /// holds this chunk keeps no later one alive.
    next: AtomicPtr<Self>,
    slots: Box<[Slot<V>]>,
    numbering: Numbering,
    graveyard: Weak<Graveyard<V>>,
}

// SAFETY: any thread reads published slots, and any thread may drop the values.
unsafe impl<V: Send + Sync> Sync for Chunk<V> {}

impl<V> Chunk<V> {
    pub(super) fn new(
        capacity: usize,
        numbering: Numbering,
        graveyard: &Weak<Graveyard<V>>,
    ) -> Self {
        assert!(capacity <= MAX_CHUNK);
        let empty = |_| UnsafeCell::new(MaybeUninit::uninit());
        Self {
            fill: AtomicUsize::new(0),
            next: AtomicPtr::new(ptr::null_mut()),
            slots: (0..capacity).map(empty).collect(),
            numbering,
            graveyard: if mem::needs_drop::<V>() {
                graveyard.clone()
            } else {
                Weak::new()
            },
        }
    }

    /// A chunk with no room, for a shard that has nothing to write yet.
    pub(super) fn placeholder() -> Self {
        Self::new(0, Numbering::From(0), &Weak::new())
    }

    pub(super) fn capacity(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn lists_turns(&self) -> bool {
        matches!(self.numbering, Numbering::Listed(_))
    }

    /// Publishes one more entry, which makes the chunk's fill `fill`.
    ///
    /// # Safety
    ///
    /// The caller is the chunk's only writer, and `fill` is one more than it last published.
    #[inline]
    pub(super) unsafe fn push(&self, fill: Fill, timestamp: Timestamp, turn: u64, value: V) {
        let index = fill.len() - 1;
        prefetch(
            self.slots
                .as_ptr()
                .wrapping_add(index)
                .wrapping_byte_add(WRITE_AHEAD),
        );
        // SAFETY: the slot is not published yet, so only its writer touches it.
        self.slots[index]
            .with_mut(|slot| unsafe { slot.write(MaybeUninit::new((timestamp, value))) });
        if let Numbering::Listed(turns) = &self.numbering {
            // SAFETY: as for the slot.
            turns[index].with_mut(|cell| unsafe { cell.write(turn) });
        }
        // Release pairs with `fill`.
        self.fill.store(fill.0, Ordering::Release);
    }

    #[inline]
    pub(super) fn fill(&self) -> Fill {
        // Acquire pairs with `push`.
        Fill(self.fill.load(Ordering::Acquire))
    }

    #[inline]
    pub(super) fn slots(&self) -> Slots<'_, V> {
        Slots(&self.slots)
    }

    /// # Safety
    ///
    /// `index` is below the length of a fill that this chunk has returned.
    #[inline]
    pub(super) unsafe fn entry(&self, index: usize) -> (Place, &V) {
        // SAFETY: by the contract.
        let (timestamp, value) = unsafe { self.slots().get(index) };
        let turn = match &self.numbering {
            Numbering::From(first) => first + index as u64,
            // SAFETY: it was published with the slot, and is not written again.
            Numbering::Listed(turns) => turns[index].with(|cell| unsafe { *cell }),
        };
        (Place::new(*timestamp, turn), value)
    }

    /// Ends a chunk, and gives the shard a count of the one that follows it.
    ///
    /// # Safety
    ///
    /// The caller is the chunk's only writer. From the store on, the chunk may be freed.
    pub(super) unsafe fn link(this: NonNull<Self>, next: Arc<Self>) {
        // SAFETY: a shard keeps its last chunk alive.
        let link = unsafe { &(*this.as_ptr()).next };
        // Release pairs with `next`, and covers the last `fill` and the new chunk.
        link.store(Arc::into_raw(next).cast_mut(), Ordering::Release);
    }

    #[inline]
    pub(super) fn next(&self) -> Option<NonNull<Self>> {
        // Acquire pairs with `link`.
        NonNull::new(self.next.load(Ordering::Acquire))
    }

    /// Takes over the shard's count of the next chunk.
    ///
    /// # Safety
    ///
    /// The count has not been taken before, and no thread will follow the link again.
    pub(super) unsafe fn take_link(&self) -> Option<Arc<Self>> {
        // SAFETY: `link` made it from an `Arc`, whose count is still held.
        self.next()
            .map(|next| unsafe { Arc::from_raw(next.as_ptr()) })
    }
}

/// A chunk's slots, for a loop that should not load their address each time.
pub(super) struct Slots<'a, V>(&'a [Slot<V>]);

impl<'a, V> Slots<'a, V> {
    /// # Safety
    ///
    /// `index` is below the length of a fill that the chunk has returned.
    #[inline]
    pub(super) unsafe fn get(&self, index: usize) -> &'a (Timestamp, V) {
        // SAFETY: the slot is published, so it is initialized, and is not written while the chunk lives.
        self.0[index].with(|slot| unsafe { (*slot).assume_init_ref() })
    }
}

impl<V> Drop for Chunk<V> {
    fn drop(&mut self) {
        // Under loom a free is a write, so that a reader who is still here is noticed.
        #[cfg(crossbeam_loom)]
        self.slots.iter().for_each(|slot| slot.with_mut(|_| ()));
        let remains = Remains {
            len: Fill(self.fill.load(Ordering::Relaxed)).len(),
            slots: mem::take(&mut self.slots),
        };
        // With no graveyard, either the values have no destructors or the store has gone.
        if remains.len > 0
            && let Some(graveyard) = self.graveyard.upgrade()
        {
            graveyard.bury(remains);
        }
    }
}

/// The values of a chunk that nothing refers to any more.
pub(super) struct Remains<V> {
    slots: Box<[Slot<V>]>,
    /// The slots below this are initialized.
    len: usize,
}

impl<V> Iterator for Remains<V> {
    type Item = V;

    fn next(&mut self) -> Option<V> {
        self.len = self.len.checked_sub(1)?;
        // SAFETY: the slot is initialized, and `len` no longer covers it.
        Some(self.slots[self.len].with_mut(|slot| unsafe { (*slot).assume_init_read().1 }))
    }
}

impl<V> Drop for Remains<V> {
    fn drop(&mut self) {
        if mem::needs_drop::<V>() {
            // The store is going, so there is nowhere to count a panic.
            self.for_each(|value| _ = panics::contain(|| drop(value)));
        }
    }
}
