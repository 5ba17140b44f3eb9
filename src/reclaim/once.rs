//! A box that is filled once, with no thread waiting for another.

use super::atomic::Atomic;

/// Unlike in a `OnceLock`, threads that race each make a value, and the first CAS wins.
pub(crate) struct OnceBox<T>(Atomic<Box<T>>);

impl<T> OnceBox<T> {
    pub(crate) fn new() -> Self {
        Self(Atomic::new(None))
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<&T> {
        // SAFETY: nothing replaces the box, so it lives as long as `self`.
        Some(unsafe { self.0.load_raw()?.as_ref() })
    }

    /// Fills an empty box with `value`, and says whether this call was the one that did.
    pub(crate) fn set(&self, value: T) -> bool {
        self.0.fill(Box::new(value)).is_some()
    }

    pub(crate) fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        if self.get().is_none() {
            self.set(make());
        }
        self.get().expect("some thread has filled it")
    }
}
