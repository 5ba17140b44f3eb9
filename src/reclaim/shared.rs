//! A counted pointer whose count takes four bytes inside its target.
//!
//! An `Arc`'s two counts would take sixteen.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::process;
use std::ptr::NonNull;
use std::sync::Arc;

use super::{Address, Pointer, Ref, Reused, Spares};
use crate::base::sync::{AtomicU32, Ordering};

const MAX_COUNT: u32 = u32::MAX / 2;

/// The number of references.
pub(crate) struct RefCount(AtomicU32);

impl RefCount {
    /// A count of one.
    #[inline]
    pub(crate) fn new() -> Self {
        Self(AtomicU32::new(1))
    }

    /// It includes each reference that was counted before something that the caller has seen.
    pub(crate) fn get(&self) -> u32 {
        self.0.load(Ordering::Relaxed)
    }
}

/// What a [`Shared`] can point to.
///
/// # Safety
///
/// `count` always returns the same field. A type that replaces `free` also turns `IS_BOXED` off.
pub(crate) unsafe trait Counted: Sized {
    const IS_BOXED: bool = true;
    /// Whether its boxes are made from spares, and so are worth keeping as spares.
    const IS_REUSED: bool = false;

    fn count(&self) -> &RefCount;

    /// Drops the target, and frees its memory or leaves it to `spares`.
    ///
    /// # Safety
    ///
    /// `this` is the pointer of the last reference.
    #[inline]
    unsafe fn free(this: NonNull<Self>, spares: Option<&mut Spares>) {
        // SAFETY: it was boxed.
        let target = unsafe { Reused::from_raw(this) };
        if let Some(spares) = spares.filter(|_| Self::IS_REUSED) {
            target.recycle(spares);
        }
    }
}

/// Dropping the last one runs the user's destructors, so a data path uses [`release`](Self::release).
pub(crate) struct Shared<T: Counted>(Address<T>, PhantomData<Arc<T>>);

impl<T: Counted> Shared<T> {
    /// `N` references to `value`, with no read-modify-write.
    #[inline]
    pub(crate) fn new<const N: usize>(value: T) -> [Self; N] {
        const { assert!(T::IS_BOXED && 0 < N && N < MAX_COUNT as usize) };
        let target = Pointer::into_raw(Box::new({
            value.count().0.store(N as u32, Ordering::Relaxed);
            value
        }));
        [(); N].map(|()| Self(Address(target), PhantomData))
    }

    #[inline]
    pub(crate) fn get(&self) -> Ref<'_, Self> {
        // SAFETY: `self` holds a count for as long as it is borrowed.
        unsafe { Ref::new(self.0.0) }
    }

    /// Whether nothing else refers to the target, or can come to.
    pub(crate) fn is_unique(&mut self) -> bool {
        // Acquire pairs with the releases of the other references. ThreadSanitizer cannot see a fence.
        self.count().0.load(Ordering::Acquire) == 1
    }

    /// Lets go, unless this is the last reference, which comes back for the caller to drop later.
    #[inline]
    #[must_use]
    pub(crate) fn release(self) -> Option<Self> {
        let this = ManuallyDrop::new(self);
        let fewer = |word: u32| (word > 1).then(|| word - 1);
        // Release pairs with `is_unique` and `decrement`.
        let released = (this.count().0).fetch_update(Ordering::Release, Ordering::Relaxed, fewer);
        released.is_err().then(|| ManuallyDrop::into_inner(this))
    }

    /// Lets go, and returns the target if this was the last reference.
    pub(crate) fn into_inner(self) -> Option<T> {
        const { assert!(T::IS_BOXED) };
        let mut last = self.release()?;
        // SAFETY: `IS_BOXED` says that it is a box, and this is the last reference.
        last.is_unique()
            .then(|| *unsafe { Box::from_raw(last.into_raw().as_ptr()) })
    }

    /// Gives up this reference, and frees the target if it was the last.
    ///
    /// # Safety
    ///
    /// `self` is not used or dropped afterwards.
    #[inline]
    unsafe fn decrement(&mut self, spares: Option<&mut Spares>) {
        // Release pairs with the load below, on whichever thread lets go last.
        if self.count().0.fetch_sub(1, Ordering::Release) == 1 {
            self.count().0.load(Ordering::Acquire);
            // SAFETY: this was the last reference.
            unsafe { T::free(self.0.0, spares) };
        }
    }
}

// SAFETY: the count that it gives up keeps the target alive.
unsafe impl<T: Counted> Pointer for Shared<T> {
    type Target = T;

    #[inline]
    fn into_raw(self) -> NonNull<T> {
        ManuallyDrop::new(self).0.0
    }

    /// A type may also make its first reference this way, over a [`RefCount::new`].
    #[inline]
    unsafe fn from_raw(raw: NonNull<T>) -> Self {
        Self(Address(raw), PhantomData)
    }

    #[inline]
    fn recycle(self, spares: &mut Spares) {
        let mut this = ManuallyDrop::new(self);
        // SAFETY: `self` is consumed, and its destructor does not run.
        unsafe {
            // Garbage seldom has another holder, and then needs no read-modify-write.
            match this.is_unique() {
                true => T::free(this.0.0, Some(spares)),
                false => this.decrement(Some(spares)),
            }
        }
    }
}

impl<T: Counted> Ref<'_, Shared<T>> {
    /// Counts one more reference.
    #[inline]
    pub(crate) fn share(self) -> Shared<T> {
        if self.count().0.fetch_add(1, Ordering::Relaxed) > MAX_COUNT {
            // As in `Arc`: only leaking references gets here.
            process::abort();
        }
        Shared(Address(self.as_raw()), PhantomData)
    }
}

impl<T: Counted> Deref for Shared<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.get().get()
    }
}

impl<T: Counted> Drop for Shared<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this is the last use of `self`.
        unsafe { self.decrement(None) };
    }
}
