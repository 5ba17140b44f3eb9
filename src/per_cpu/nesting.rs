//! The re-entrancy guard: which stores' upkeep this thread is inside.
//!
//! Upkeep runs the user's listeners, destructors and clones, which may call any store. Such a call on
//! the same store is *nested*. It must not start upkeep without limit, or it could recurse without
//! end. A call on another store is not, however long the chain.

use std::cell::Cell;
use std::{iter, ptr};

use crate::base::report::Context;
use crate::base::sync::per_thread;

/// Nested calls deliver their notices, and sweep, down to this depth.
pub(crate) const MAX_DEPTH: usize = 4;

/// One call of [`enter`], on its stack.
struct Frame {
    store: *const Context,
    outer: *const Self,
}

per_thread! {
    static INNERMOST: Cell<*const Frame> = Cell::new(ptr::null());
}

#[inline]
fn innermost() -> *const Frame {
    INNERMOST.try_with(Cell::get).unwrap_or(ptr::null())
}

impl Drop for Frame {
    #[inline]
    fn drop(&mut self) {
        let _ = INNERMOST.try_with(|innermost| innermost.set(self.outer));
    }
}

/// Runs some of a store's upkeep.
#[inline]
pub(crate) fn enter<R>(store: &Context, upkeep: impl FnOnce() -> R) -> R {
    let outer = innermost();
    let frame = Frame { store, outer };
    let _ = INNERMOST.try_with(|innermost| innermost.set(&frame));
    upkeep()
}

/// How many calls of [`enter`] for this store the thread is inside.
#[inline]
pub(crate) fn depth(store: &Context) -> usize {
    // SAFETY: a frame is linked only while its call is below this one on the thread's stack.
    let follow = |frame: *const Frame| unsafe { frame.as_ref() };
    iter::successors(follow(innermost()), |frame| follow(frame.outer))
        .filter(|frame| ptr::eq(frame.store, store))
        .count()
}

/// Whether the thread is inside any store's upkeep.
#[inline]
pub(super) fn is_inside_upkeep() -> bool {
    !innermost().is_null()
}
