//! An owning pointer, and what it becomes while other threads may be reading its target.

use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;

use super::{Address, Guard, Spares};

/// An owning pointer that fits in one word.
///
/// # Safety
///
/// What `into_raw` returns is aligned, and valid for shared use until `from_raw` takes it back.
pub(crate) unsafe trait Pointer: Sized {
    type Target;

    fn into_raw(self) -> NonNull<Self::Target>;

    /// # Safety
    ///
    /// `raw` came from `into_raw`, and is taken back once, when no [`Ref`] made from it is left.
    unsafe fn from_raw(raw: NonNull<Self::Target>) -> Self;

    /// Drops the pointer, and may leave its memory to `spares`.
    #[inline]
    fn recycle(self, _spares: &mut Spares) {}
}

// SAFETY: a leaked box stays valid.
unsafe impl<T> Pointer for Box<T> {
    type Target = T;

    #[inline]
    fn into_raw(self) -> NonNull<T> {
        NonNull::from(Box::leak(self))
    }

    #[inline]
    unsafe fn from_raw(raw: NonNull<T>) -> Self {
        // SAFETY: by the contract.
        unsafe { Box::from_raw(raw.as_ptr()) }
    }
}

/// A borrow of a `P`'s target that remembers the pointer.
///
/// It gives no more than a `&P` would. The address has no type, since `P::Target` would make it, and a view's
/// iterator, invariant.
pub(crate) struct Ref<'g, P: Pointer>(Address<()>, PhantomData<&'g P>);

impl<'g, P: Pointer> Ref<'g, P> {
    /// # Safety
    ///
    /// `raw` came from a `P` that is not dropped during `'g`.
    #[inline]
    pub(crate) unsafe fn new(raw: NonNull<P::Target>) -> Self {
        Self(Address(raw.cast()), PhantomData)
    }

    #[inline]
    pub(crate) fn get(self) -> &'g P::Target {
        // SAFETY: by the contract of `new`.
        unsafe { self.as_raw().as_ref() }
    }

    /// Unlike a reference, it also covers what follows the target in its allocation.
    #[inline]
    pub(crate) fn as_raw(self) -> NonNull<P::Target> {
        self.0.0.cast()
    }
}

impl<P: Pointer> Clone for Ref<'_, P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P: Pointer> Copy for Ref<'_, P> {}

impl<P: Pointer> Deref for Ref<'_, P> {
    type Target = P::Target;

    #[inline]
    fn deref(&self) -> &P::Target {
        self.get()
    }
}

/// A `P` that no thread can newly reach, and that pinned threads may still be reading. Its holder
/// needs no guard.
#[must_use = "it leaks unless it is retired"]
pub(crate) struct Unlinked<P: Pointer>(pub(super) Address<P::Target>, PhantomData<Arc<P>>);

impl<P: Pointer> From<P> for Unlinked<P> {
    fn from(never_linked: P) -> Self {
        Self(Address(never_linked.into_raw()), PhantomData)
    }
}

impl<P: Pointer> Unlinked<P> {
    /// # Safety
    ///
    /// `raw` came from `P::into_raw`, and the caller alone has just taken it out of its structure.
    #[inline]
    pub(crate) unsafe fn new(raw: NonNull<P::Target>) -> Self {
        Self(Address(raw), PhantomData)
    }

    #[inline]
    pub(crate) fn get(&self) -> Ref<'_, P> {
        // SAFETY: only `self` can have it freed.
        unsafe { Ref::new(self.0.0) }
    }

    /// Leaves it to the collector, so it must hold nothing of the user's. It outlives `guard`.
    pub(crate) fn defer(self, guard: &Guard)
    where
        P: Send + Sync + 'static,
    {
        guard.defer(move || {
            let Self(address, _) = { self };
            // SAFETY: every thread that could reach it has unpinned.
            drop(unsafe { P::from_raw(address.0) });
        });
    }
}
