//! Where values wait for their destructors.
//!
//! A chunk's last owner may be a view, a writer or a pinned thread, none of which should run the
//! user's code. It pushes the values on this stack, and upkeep pops them. Any thread pushes. Only
//! the holder of `digging` pops, so a node cannot be freed and reused under a pop. A thread that
//! misses the flag moves on, and the flag is never held while a destructor runs.

use std::marker::PhantomData;
use std::ptr;

use super::chunk::Remains;
use crate::base::sync::{AtomicBool, AtomicPtr, Ordering};

pub(super) struct Graveyard<V> {
    top: AtomicPtr<Grave<V>>,
    digging: AtomicBool,
    _owns: PhantomData<Remains<V>>,
}

struct Grave<V> {
    remains: Remains<V>,
    below: *mut Self,
}

// SAFETY: values are moved in and out, and never shared.
unsafe impl<V: Send> Sync for Graveyard<V> {}

impl<V> Graveyard<V> {
    pub(super) fn new() -> Self {
        Self {
            top: AtomicPtr::new(ptr::null_mut()),
            digging: AtomicBool::new(false),
            _owns: PhantomData,
        }
    }

    pub(super) fn bury(&self, remains: Remains<V>) {
        let below = ptr::null_mut();
        let grave = Box::into_raw(Box::new(Grave { remains, below }));
        let on_top_of = |top| {
            // SAFETY: the grave is not shared until the exchange succeeds.
            unsafe { (*grave).below = top };
            Some(grave)
        };
        // Release pairs with `pop`. The closure never declines.
        let _ = self
            .top
            .fetch_update(Ordering::Release, Ordering::Relaxed, on_top_of);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.top.load(Ordering::Relaxed).is_null()
    }

    /// One chunk's values, unless there are none or another thread is taking some.
    pub(super) fn exhume(&self) -> Option<Remains<V>> {
        if self.is_empty() {
            return None;
        }
        // Acquire pairs with the release below, so that the last pop is seen.
        // Beyond loom: without it a pop could read a freed grave's link. That is plain memory, which
        // loom does not watch, and the exchange would then fail and start again.
        self.digging
            .compare_exchange(false, true, Ordering::Acquire, Ordering::Relaxed)
            .ok()?;
        // SAFETY: this thread holds the flag.
        let remains = unsafe { self.pop() };
        // Beyond loom: as for the acquire above.
        self.digging.store(false, Ordering::Release);
        remains
    }

    /// # Safety
    ///
    /// No other thread pops meanwhile.
    unsafe fn pop(&self) -> Option<Remains<V>> {
        // SAFETY: only a pop frees a grave.
        let below = |top: *mut Grave<V>| unsafe { top.as_ref() }.map(|grave| grave.below);
        // Acquire pairs with `bury`. The exchange needs none: it finds the grave that was loaded.
        let top = self
            .top
            .fetch_update(Ordering::Relaxed, Ordering::Acquire, below)
            .ok()?;
        // SAFETY: `bury` boxed it, and it has just been unlinked.
        Some(unsafe { Box::from_raw(top) }.remains)
    }
}

impl<V> Drop for Graveyard<V> {
    fn drop(&mut self) {
        // SAFETY: `self` is borrowed mutably.
        while unsafe { self.pop() }.is_some() {}
    }
}
