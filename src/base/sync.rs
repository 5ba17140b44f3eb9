//! The only source of atomics in the crate: std's, loom's under `--cfg crossbeam_loom`, or traced ones
//! under `--cfg transom_simulation`.
#![allow(clippy::disallowed_types)]

use std::num::NonZero;
use std::sync::LazyLock;

#[cfg(crossbeam_loom)]
use loom::sync as imp;
#[cfg(not(any(crossbeam_loom, transom_simulation)))]
use std::sync as imp;

#[cfg(transom_simulation)]
use super::traced as imp;

#[cfg(crossbeam_loom)]
pub(crate) use loom::cell::UnsafeCell;

pub(crate) use imp::atomic::fence;
pub(crate) use std::sync::atomic::Ordering;

#[cfg(crossbeam_loom)]
pub(crate) use loom::thread::yield_now;
#[cfg(not(crossbeam_loom))]
pub(crate) use std::thread::yield_now;

// Aliases, so that clippy's `disallowed-types` tells them from a direct use of std.
pub(crate) type Arc<T> = imp::Arc<T>;
pub(crate) type AtomicBool = imp::atomic::AtomicBool;
pub(crate) type AtomicPtr<T> = imp::atomic::AtomicPtr<T>;
pub(crate) type AtomicU32 = imp::atomic::AtomicU32;
pub(crate) type AtomicU64 = imp::atomic::AtomicU64;
pub(crate) type AtomicUsize = imp::atomic::AtomicUsize;

/// Only for tasks that wait, which are outside the promise of progress.
#[cfg(crossbeam_loom)]
pub(crate) type Mutex<T> = loom::sync::Mutex<T>;
#[cfg(not(crossbeam_loom))]
pub(crate) type Mutex<T> = std::sync::Mutex<T>;

/// Goes between a `SeqCst` write and a `SeqCst` load, which need no fence to stay in order. loom takes
/// both for weaker ones, so it is given one.
#[inline]
pub(crate) fn between_seq_cst() {
    #[cfg(crossbeam_loom)]
    fence(Ordering::SeqCst);
}

/// `Arc::into_inner`. Under loom and the simulation, two racing calls may both get `None`.
pub(crate) fn into_inner<T>(arc: Arc<T>) -> Option<T> {
    #[cfg(any(crossbeam_loom, transom_simulation))]
    return Arc::try_unwrap(arc).ok();
    #[cfg(not(any(crossbeam_loom, transom_simulation)))]
    Arc::into_inner(arc)
}

/// An atomic that is only used with `Relaxed`, guards no memory and decides no answer: a count, a setting or a
/// hint. So loom has no need to explore it, and does not see it.
#[cfg(crossbeam_loom)]
pub(crate) type RelaxedU64 = std::sync::atomic::AtomicU64;
#[cfg(not(crossbeam_loom))]
pub(crate) type RelaxedU64 = AtomicU64;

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
    #[cfg_attr(transom_simulation, track_caller)]
    pub(crate) fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        #[cfg(transom_simulation)]
        self.report(false);
        read(self.0.get())
    }

    #[inline]
    #[cfg_attr(transom_simulation, track_caller)]
    pub(crate) fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        #[cfg(transom_simulation)]
        self.report(true);
        write(self.0.get())
    }

    #[cfg(transom_simulation)]
    #[track_caller]
    fn report(&self, is_write: bool) {
        if size_of::<T>() > 0 {
            imp::report(self, is_write);
        }
    }
}

/// A field that holds nothing. Loom sees its use as a read and its drop as a write, so a model notices
/// if what holds it is freed under a reader.
pub(crate) struct Witness(UnsafeCell<()>);

#[allow(unsafe_code)]
// SAFETY: the cell holds nothing.
unsafe impl Sync for Witness {}

impl Witness {
    pub(crate) fn new() -> Self {
        Self(UnsafeCell::new(()))
    }

    #[inline]
    pub(crate) fn read(&self) {
        self.0.with(|_| ());
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.0.with_mut(|_| ());
    }
}

/// Picks a size: `model` under loom, where two or three calls must reach every path.
pub(crate) const fn sized(shipped: usize, model: usize) -> usize {
    if cfg!(crossbeam_loom) { model } else { shipped }
}

/// How many threads can run at once, but at least 8. The first call asks the operating system, which
/// opens files, so stores call it when they are built.
pub(crate) fn cores() -> usize {
    // The affinity mask of a pinned caller says nothing about the threads that will use the store.
    const AT_LEAST: usize = if cfg!(transom_simulation) { 64 } else { 8 };
    static ALLOWED: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));
    sized((*ALLOWED).max(AT_LEAST), 2)
}

/// `thread_local!` with a constant value and no destructor, which loom's macro has no form for. Only
/// under loom can `try_with` fail.
macro_rules! per_thread {
    ($(#[$doc:meta])* static $name:ident: $type:ty = $value:expr;) => {
        #[cfg(not(crossbeam_loom))]
        thread_local!($(#[$doc])* static $name: $type = const { $value });
        #[cfg(crossbeam_loom)]
        loom::thread_local!($(#[$doc])* static $name: $type = $value);
    };
}

pub(crate) use per_thread;
