//! A box that is made from a slot's spares, and goes back to them.

use std::ops::Deref;
use std::ptr::NonNull;

use super::pointer::Pointer;
use super::spares::Spares;

/// A box whose memory goes to the spares when it is recycled.
pub(crate) struct Reused<T>(Box<T>);

impl<T> Reused<T> {
    #[inline]
    pub(crate) fn new(value: T, spares: &mut Spares) -> Self {
        Self(spares.boxed(value))
    }
}

impl<T> Deref for Reused<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

// SAFETY: as for the box.
unsafe impl<T> Pointer for Reused<T> {
    type Target = T;

    #[inline]
    fn into_raw(self) -> NonNull<T> {
        Pointer::into_raw(self.0)
    }

    #[inline]
    unsafe fn from_raw(raw: NonNull<T>) -> Self {
        // SAFETY: by the contract.
        Self(unsafe { Pointer::from_raw(raw) })
    }

    #[inline]
    fn recycle(self, spares: &mut Spares) {
        spares.put_box(self.0);
    }
}
