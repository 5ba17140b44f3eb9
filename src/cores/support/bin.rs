//! Memory that has been unlinked, and waits for its readers to finish.
//!
//! crossbeam-epoch runs deferred destructors inside anyone's `pin`, up to 512 at a time. So it is
//! given none. A bin keeps its own garbage in batches, and defers only the setting of a batch's
//! `ripe` flag. The bin's owner then frees ripe items a few at a time, on a call of its choosing, and
//! dropping the store frees the rest at once.

use std::collections::VecDeque;
use std::mem;
use std::ptr::NonNull;

use super::prefetch;
use super::spares::Spares;
use crate::base::report::{Context, panics};
use crate::base::sync::{Arc, AtomicBool, AtomicUsize, Ordering, sized};

/// A batch is sealed at [`BATCH_BYTES`], or at a number of items between these two.
const SMALLEST_BATCH: usize = 64;
const LARGEST_BATCH: usize = 512;
const BATCH_BYTES: usize = 32 << 10;
/// While the epoch is moving, about this many batches are waiting.
const USUAL_BATCHES: usize = 3;

/// An allocation of any type, freed when this is dropped.
pub(crate) struct Retired {
    target: NonNull<()>,
    free: unsafe fn(NonNull<()>),
}

// SAFETY: both constructors require that the target may be freed on any thread.
unsafe impl Send for Retired {}

impl Retired {
    /// # Safety
    ///
    /// It must be sound to call `free(target)` once, on any thread, when the result is dropped.
    pub(crate) unsafe fn new(target: NonNull<()>, free: unsafe fn(NonNull<()>)) -> Self {
        Self { target, free }
    }

    /// # Safety
    ///
    /// `target` came from `Box::into_raw`, and nothing uses it once the result is dropped.
    pub(crate) unsafe fn boxed<T: Send>(target: NonNull<T>) -> Self {
        unsafe fn free<T>(target: NonNull<()>) {
            // SAFETY: by the contract of `boxed`.
            drop(unsafe { Box::from_raw(target.cast::<T>().as_ptr()) });
        }
        Self {
            target: target.cast(),
            free: free::<T>,
        }
    }
}

impl Drop for Retired {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: by the contract of the constructor.
        unsafe { (self.free)(self.target) }
    }
}

/// A boxed array of words, which others may still be reading.
struct Words(NonNull<[AtomicUsize]>);

// SAFETY: it owns atomics.
unsafe impl Send for Words {}

impl Words {
    /// # Safety
    ///
    /// Its readers must have finished.
    unsafe fn into_box(self) -> Box<[AtomicUsize]> {
        // SAFETY: by the contract of `retire_words`.
        unsafe { Box::from_raw(self.0.as_ptr()) }
    }
}

#[derive(Default)]
struct Batch {
    items: Vec<Retired>,
    words: Vec<Words>,
}

/// Drops each item only after every thread that was pinned when it came in has unpinned, or with
/// the bin itself. So whoever reads an item must be pinned, and must borrow the bin's owner.
#[derive(Default)]
pub(crate) struct Bin {
    open: Batch,
    open_bytes: usize,
    /// Batches with their `ripe` flags, oldest first.
    sealed: VecDeque<(Arc<AtomicBool>, Batch)>,
    ripe: Vec<Retired>,
    /// An emptied batch, kept for its allocations.
    emptied: Batch,
    spares: Spares,
    /// The items in all three states.
    items: usize,
    /// How many more items than the fewest make a batch.
    extra_items: usize,
}

impl Bin {
    /// Takes an item that no thread can newly reach. `bytes` is about how much it keeps alive.
    #[inline]
    pub(crate) fn retire(&mut self, item: Retired, bytes: usize) {
        self.open.items.push(item);
        self.items += 1;
        self.grow(bytes);
    }

    /// Like [`retire`](Self::retire), for an array that [`zeroed_words`](Self::zeroed_words) may reuse.
    ///
    /// # Safety
    ///
    /// `words` came from a `Box`, no thread can newly reach it, and it is retired once.
    pub(crate) unsafe fn retire_words(&mut self, words: NonNull<[AtomicUsize]>) {
        self.open.words.push(Words(words));
        self.grow(words.len() * size_of::<usize>());
    }

    pub(crate) fn zeroed_words(&mut self, len: usize) -> Box<[AtomicUsize]> {
        let Some(mut words) = self.spares.take(len) else {
            return (0..len).map(|_| AtomicUsize::new(0)).collect();
        };
        words.fill_with(|| AtomicUsize::new(0));
        words
    }

    #[inline]
    fn grow(&mut self, bytes: usize) {
        self.open_bytes += bytes;
        let items = self.open.items.len() + self.open.words.len();
        if items >= SMALLEST_BATCH + self.extra_items || self.open_bytes >= BATCH_BYTES {
            self.seal();
        }
    }

    /// Makes batches as large as is negligible beside `live` entries. Each seal writes to the
    /// collector, which all cores share.
    pub(crate) fn scale_to(&mut self, live: usize) {
        self.extra_items = (live / 64).min(LARGEST_BATCH - SMALLEST_BATCH);
    }

    fn is_open_empty(&self) -> bool {
        self.open.items.is_empty() && self.open.words.is_empty()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.is_open_empty() && !self.has_backlog()
    }

    /// Whether it holds more than the batch that is still filling.
    pub(crate) fn has_backlog(&self) -> bool {
        !self.sealed.is_empty() || !self.ripe.is_empty()
    }

    /// Whether [`free`](Self::free) would free anything.
    pub(crate) fn has_ripe(&self) -> bool {
        !self.ripe.is_empty()
            || self
                .sealed
                .front()
                .is_some_and(|(ripe, _)| ripe.load(Ordering::Relaxed))
    }

    /// Starts the wait for the items that came in since the last seal.
    pub(crate) fn seal(&mut self) {
        if self.is_open_empty() {
            return;
        }
        let ripe = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&ripe);
        let guard = crossbeam_epoch::pin();
        // Release pairs with `next_ripe`, and passes on the collector's sight of the readers' exits.
        // Beyond loom: it matters only when the collector is a third thread, and that model is too
        // large. A reader that collects has released its own exit, by the fence in its next pin.
        guard.defer(move || flag.store(true, Ordering::Release));
        guard.flush();
        let next = mem::take(&mut self.emptied);
        self.sealed
            .push_back((ripe, mem::replace(&mut self.open, next)));
        self.open_bytes = 0;
    }

    #[inline]
    fn next_ripe(&mut self) -> Option<Retired> {
        while self.ripe.is_empty() {
            let (_, batch) = self
                .sealed
                .pop_front_if(|(ripe, _)| ripe.load(Ordering::Acquire))?;
            self.unpack(batch);
        }
        self.items -= 1;
        // The one after, for the next call. Freeing writes to it.
        if let [.., next, _] = &self.ripe[..] {
            prefetch(next.target.as_ptr());
        }
        self.ripe.pop()
    }

    #[cold]
    fn unpack(&mut self, mut ripe: Batch) {
        // SAFETY: the batch is ripe.
        ripe.words
            .drain(..)
            .for_each(|words| self.spares.put(unsafe { words.into_box() }));
        mem::swap(&mut self.ripe, &mut ripe.items);
        self.emptied = ripe;
    }

    /// Frees one call's share: one item, and more while the bin is fuller than usual.
    ///
    /// Freeing at the pace of allocating keeps both within the allocator's per-thread cache.
    #[inline]
    pub(crate) fn free_share(&mut self, context: &Context) {
        const MOST: usize = 32;
        let excess = self
            .items
            .saturating_sub(USUAL_BATCHES * (SMALLEST_BATCH + self.extra_items));
        self.free(1 + excess.div_ceil(16).min(MOST), context);
    }

    /// Frees up to `limit` items whose readers have finished, and returns how many.
    ///
    /// It runs the user's destructors, so the caller should not be pinned.
    #[inline]
    pub(crate) fn free(&mut self, limit: usize, context: &Context) -> usize {
        for freed in 0..limit {
            let Some(item) = self.next_ripe() else {
                return freed;
            };
            context.contain(|| drop(item));
        }
        limit
    }

    /// Like [`free`](Self::free), but first pushes the epoch on, so that with no other thread pinned
    /// even the newest item is ripe.
    pub(crate) fn flush(&mut self, limit: usize, context: &Context) -> usize {
        /// A batch ripens two epochs after its seal, and may queue behind other threads' bags.
        const NUDGES: usize = sized(8, 2);
        self.seal();
        for _ in 0..NUDGES {
            if self
                .sealed
                .back()
                .is_none_or(|(ripe, _)| ripe.load(Ordering::Relaxed))
            {
                break;
            }
            crossbeam_epoch::pin().flush();
        }
        let freed = self.free(limit, context);
        if self.is_empty() {
            *self = Self::default();
        }
        freed
    }
}

impl Drop for Bin {
    fn drop(&mut self) {
        let sealed = self.sealed.drain(..).map(|(_, batch)| batch);
        for Batch { items, words } in sealed.chain([mem::take(&mut self.open)]) {
            // SAFETY: readers borrow the bin's owner, so none is left.
            words
                .into_iter()
                .for_each(|words| drop(unsafe { words.into_box() }));
            self.ripe.extend(items);
        }
        // One at a time, since a second panic during the first one's unwinding would abort.
        for item in self.ripe.drain(..) {
            panics::contain(|| drop(item));
        }
    }
}
