//! Where values wait for their destructors.
//!
//! The last holder of a chunk, a block or an entry may be a view or a pinned thread, which should not
//! run the user's code. It pushes what it held here, and the store's upkeep pops it.
//!
//! Any thread pushes. Only the holder of `is_popping` pops, so a node cannot be freed and reused under
//! a pop. A thread that misses the flag moves on, and the flag is never held while a destructor runs.

use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use crate::base::report::panics;
use crate::base::sync::{AtomicBool, AtomicPtr, Ordering, RelaxedU64};

/// Items come out in no particular order.
pub(crate) struct DropQueue<T> {
    top: AtomicPtr<Node<T>>,
    is_popping: AtomicBool,
    len: RelaxedU64,
    _owns: PhantomData<Arc<T>>,
}

struct Node<T> {
    item: T,
    /// An exposed address. The node there may be freed, and another pushed at that address, between a
    /// push's load and its exchange, so a pointer could have the wrong provenance.
    below: usize,
}

impl<T> DropQueue<T> {
    pub(crate) fn new() -> Self {
        Self {
            top: AtomicPtr::new(ptr::null_mut()),
            is_popping: AtomicBool::new(false),
            len: RelaxedU64::new(0),
            _owns: PhantomData,
        }
    }

    /// It may include pushes and pops that are under way.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len.load(Ordering::Relaxed) as usize
    }

    pub(crate) fn push(&self, item: T) {
        self.len.fetch_add(1, Ordering::Relaxed);
        let node = Box::into_raw(Box::new(Node { item, below: 0 }));
        node.expose_provenance();
        let on_top_of = |top: *mut Node<T>| {
            // SAFETY: the node is not shared until the exchange succeeds.
            unsafe { (*node).below = top.addr() };
            Some(node)
        };
        // Release pairs with `pop`. The closure never declines.
        let _ = (self.top).fetch_update(Ordering::Release, Ordering::Relaxed, on_top_of);
    }

    /// One item, unless there is none or another thread is popping.
    #[inline]
    pub(crate) fn pop(&self) -> Option<T> {
        if self.len() == 0 {
            return None;
        }
        // Acquire pairs with the release below, so that the last pop is seen.
        // Beyond loom: without it a pop could read a freed node's link. That is plain memory, which
        // loom does not watch, and the exchange would then fail and start again.
        self.is_popping
            .compare_exchange(false, true, Ordering::Acquire, Ordering::Relaxed)
            .ok()?;
        let below = |top: *mut Node<T>| {
            // SAFETY: only a pop frees a node, and this thread holds the flag.
            let node = unsafe { top.as_ref() }?;
            Some(ptr::with_exposed_provenance_mut(node.below))
        };
        // Acquire pairs with `push`. The exchange needs none: it finds the node that was loaded.
        let top = (self.top).fetch_update(Ordering::Relaxed, Ordering::Acquire, below);
        // Beyond loom: as for the acquire above.
        self.is_popping.store(false, Ordering::Release);
        // SAFETY: `push` boxed it, and this call has unlinked it.
        let node = unsafe { Box::from_raw(top.ok()?) };
        self.len.fetch_sub(1, Ordering::Relaxed);
        Some(node.item)
    }
}

impl<T> Drop for DropQueue<T> {
    fn drop(&mut self) {
        while let Some(item) = self.pop() {
            panics::contain(|| drop(item));
        }
    }
}
