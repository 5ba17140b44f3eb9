//! The only source of atomics in the crate: std's, or loom's under `--cfg crossbeam_loom`.
#![allow(clippy::disallowed_types)]

use std::cell::Cell;
use std::num::NonZero;

#[cfg(crossbeam_loom)]
use loom::{sync as imp, thread_local};
#[cfg(not(crossbeam_loom))]
use std::sync as imp;

#[cfg(crossbeam_loom)]
pub(crate) use loom::cell::UnsafeCell;

pub(crate) use imp::atomic::fence;
pub(crate) use std::sync::atomic::Ordering;

// Aliases, so that clippy's `disallowed-types` tells them from a direct use of std.
pub(crate) type Arc<T> = imp::Arc<T>;
pub(crate) type AtomicBool = imp::atomic::AtomicBool;
pub(crate) type AtomicPtr<T> = imp::atomic::AtomicPtr<T>;
pub(crate) type AtomicU32 = imp::atomic::AtomicU32;
pub(crate) type AtomicU64 = imp::atomic::AtomicU64;
pub(crate) type AtomicUsize = imp::atomic::AtomicUsize;

/// `std::cell::UnsafeCell` with loom's interface.
#[cfg(not(crossbeam_loom))]
#[derive(Debug)]
#[repr(transparent)]
pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

#[cfg(not(crossbeam_loom))]
impl<T> UnsafeCell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    #[inline]
    pub(crate) fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    #[inline]
    pub(crate) fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}

/// Picks a size: `model` under loom, where two or three calls must reach every path.
pub(crate) const fn sized(shipped: usize, model: usize) -> usize {
    if cfg!(crossbeam_loom) { model } else { shipped }
}

/// How many threads can run at once. It asks the operating system, so stores call it when built.
pub(crate) fn cores() -> usize {
    // The affinity mask of a pinned caller says nothing about the threads that will use the store.
    const AT_LEAST: usize = 8;
    let allowed = std::thread::available_parallelism().map_or(1, NonZero::get);
    sized(allowed.max(AT_LEAST), 2)
}

thread_local! {
    #[allow(clippy::missing_const_for_thread_local)] // loom's macro has no `const` form
    static HOME: Cell<usize> = Cell::new(0);
}

/// The index at which this thread last found per-core state free. Only a hint.
#[inline]
pub(crate) fn home() -> usize {
    HOME.try_with(Cell::get).unwrap_or(0)
}

/// Moves this thread's [`home`], after it met another thread there.
pub(crate) fn move_home(index: usize) {
    // A thread that is exiting has no use for the hint.
    let _ = HOME.try_with(|home| home.set(index));
}
