//! An immutable record that is replaced whole, and read under the epoch.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::{self, NonNull};

use crossbeam_epoch::Guard;

use super::Retired;
use crate::base::sync::{AtomicPtr, Ordering};

/// An owning pointer that is never null. Guards must come from `crossbeam_epoch::pin`.
pub(crate) struct Published<T> {
    current: AtomicPtr<T>,
    _owns: PhantomData<Box<T>>,
}

// SAFETY: any thread reads the record, and any thread may replace and drop it.
unsafe impl<T: Send + Sync> Sync for Published<T> {}

impl<T: Send + 'static> Published<T> {
    pub(crate) fn new(record: T) -> Self {
        const {
            assert!(
                size_of::<T>() > 0,
                "records are told apart by their addresses"
            )
        };
        Self {
            current: AtomicPtr::new(Box::into_raw(Box::new(record))),
            _owns: PhantomData,
        }
    }

    #[inline]
    pub(crate) fn load<'g>(&'g self, _guard: &'g Guard) -> &'g T {
        // SAFETY: a replaced record outlives the guards that could have loaded it, and the current
        // one lives as long as `self`. Acquire pairs with `replace`.
        unsafe { &*self.current.load(Ordering::Acquire) }
    }

    /// Installs `new` if `seen` is still the record, and otherwise hands it back.
    pub(crate) fn replace(&self, seen: &T, new: T) -> Result<Unlinked<T>, T> {
        let new = Box::into_raw(Box::new(new));
        let seen = ptr::from_ref(seen).cast_mut();
        // Release pairs with `load`, which is also how the caller came to see the old record.
        match self
            .current
            .compare_exchange(seen, new, Ordering::Release, Ordering::Relaxed)
        {
            // SAFETY: the pointer is never null.
            Ok(old) => Ok(Unlinked(unsafe { NonNull::new_unchecked(old) })),
            // SAFETY: it was boxed above, and never shared.
            Err(_) => Err(*unsafe { Box::from_raw(new) }),
        }
    }

    /// Replaces the record with `change` of it, which runs again if another thread gets in first.
    pub(crate) fn update(&self, mut change: impl FnMut(&T) -> T) -> Unlinked<T> {
        let guard = crossbeam_epoch::pin();
        loop {
            let seen = self.load(&guard);
            if let Ok(old) = self.replace(seen, change(seen)) {
                return old;
            }
        }
    }
}

impl<T> Drop for Published<T> {
    fn drop(&mut self) {
        // SAFETY: it is a box, and readers borrow `self`, so none is left.
        drop(unsafe { Box::from_raw(self.current.load(Ordering::Relaxed)) });
    }
}

/// A replaced record, which pinned threads may still be reading. Its holder needs no guard.
///
/// Dropping it leaves the record to the collector, which drops it inside any thread's `pin`. One that
/// holds users' values belongs in a [`Bin`](super::Bin) instead.
pub(crate) struct Unlinked<T: Send + 'static>(NonNull<T>);

impl<T: Send + 'static> Unlinked<T> {
    /// # Safety
    ///
    /// The result must go into a bin that every reader of the record keeps alive.
    pub(crate) unsafe fn into_retired(self) -> Retired {
        // SAFETY: it is a box, and the bin outwaits its readers.
        unsafe { Retired::boxed(ManuallyDrop::new(self).0) }
    }
}

impl<T: Send + 'static> Deref for Unlinked<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: only `self` can free the record.
        unsafe { self.0.as_ref() }
    }
}

impl<T: Send + 'static> Drop for Unlinked<T> {
    fn drop(&mut self) {
        // SAFETY: it is a box, and the collector outwaits its readers.
        let retired = unsafe { Retired::boxed(self.0) };
        let guard = crossbeam_epoch::pin();
        guard.defer(move || drop(retired));
        guard.flush();
    }
}
