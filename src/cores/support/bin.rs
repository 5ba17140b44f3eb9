//! Memory that has been unlinked, and waits for its readers to finish.
//!
//! crossbeam-epoch runs deferred destructors inside anyone's `pin`, up to 512 at a time. So it is
//! given none. A bin keeps its own garbage in batches, and defers only the setting of a batch's
//! `ripe` flag. The bin's owner then frees ripe items a few at a time, on a call of its choosing, and
//! dropping the store frees the rest at once.

use std::collections::VecDeque;
use std::mem;
use std::ptr::NonNull;

use crate::base::report::{Context, panics};
use crate::base::sync::{Arc, AtomicBool, Ordering, sized};

/// A batch is sealed at this many items, or at [`BATCH_BYTES`].
const BATCH_ITEMS: usize = 64;
const BATCH_BYTES: usize = 32 << 10;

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

struct Batch {
    ripe: Arc<AtomicBool>,
    items: Vec<Retired>,
}

/// Drops each item only after every thread that was pinned when it came in has unpinned, or with
/// the bin itself. So whoever reads an item must be pinned, and must borrow the bin's owner.
#[derive(Default)]
pub(crate) struct Bin {
    open: Vec<Retired>,
    open_bytes: usize,
    /// Oldest first.
    sealed: VecDeque<Batch>,
    ripe: Vec<Retired>,
}

impl Bin {
    /// Takes an item that no thread can newly reach. `bytes` is about how much it keeps alive.
    #[inline]
    pub(crate) fn retire(&mut self, item: Retired, bytes: usize) {
        self.open.push(item);
        self.open_bytes += bytes;
        if self.open.len() >= BATCH_ITEMS || self.open_bytes >= BATCH_BYTES {
            self.seal();
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.open.is_empty() && self.sealed.is_empty() && self.ripe.is_empty()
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
                .is_some_and(|batch| batch.ripe.load(Ordering::Relaxed))
    }

    /// Starts the wait for the items that came in since the last seal.
    pub(crate) fn seal(&mut self) {
        if self.open.is_empty() {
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
        let next = Vec::with_capacity(self.open.len());
        self.sealed.push_back(Batch {
            ripe,
            items: mem::replace(&mut self.open, next),
        });
        self.open_bytes = 0;
    }

    #[inline]
    fn next_ripe(&mut self) -> Option<Retired> {
        if self.ripe.is_empty() {
            self.ripe = self
                .sealed
                .pop_front_if(|batch| batch.ripe.load(Ordering::Acquire))?
                .items;
        }
        self.ripe.pop()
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
                .is_none_or(|batch| batch.ripe.load(Ordering::Relaxed))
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
        // One at a time, since a second panic during the first one's unwinding would abort.
        let sealed = self.sealed.drain(..).flat_map(|batch| batch.items);
        for item in self.ripe.drain(..).chain(sealed).chain(self.open.drain(..)) {
            panics::contain(|| drop(item));
        }
    }
}
