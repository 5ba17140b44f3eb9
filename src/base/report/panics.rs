//! Stops a panic in the user's code from going further.

use std::cell::Cell;
use std::mem;
use std::panic::{self, AssertUnwindSafe};

thread_local!(static CONTAINED: Cell<u64> = const { Cell::new(0) });

/// Runs `users_code`, and gives `None` if it panics.
#[inline]
pub(crate) fn contain<R>(users_code: impl FnOnce() -> R) -> Option<R> {
    panic::catch_unwind(AssertUnwindSafe(users_code))
        .map_err(|payload| {
            CONTAINED.set(CONTAINED.get() + 1);
            // The payload is the user's too, and its destructor may panic in turn.
            mem::forget(panic::catch_unwind(AssertUnwindSafe(|| drop(payload))));
        })
        .ok()
}

/// How many panics [`contain`] has caught on this thread.
pub(crate) fn contained_here() -> u64 {
    CONTAINED.get()
}
