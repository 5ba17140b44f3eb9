//! An immutable record that is replaced whole, and read under the epoch.

use super::{Atomic, Guard, Ref, collector, pin};

/// The collector drops a replaced record inside any thread's `pin`, so it holds nothing of the user's.
pub(crate) struct RcuCell<T>(Atomic<Box<T>>);

impl<T: Send + Sync + 'static> RcuCell<T> {
    pub(crate) fn new(record: T) -> Self {
        const { assert!(size_of::<T>() > 0, "records are told apart by address") };
        // Every store has a cell, so this keeps the making of the collector off the data paths.
        collector();
        Self(Atomic::new(Some(Box::new(record))))
    }

    #[inline]
    pub(crate) fn load<'g>(&'g self, guard: &'g Guard) -> Ref<'g, Box<T>> {
        self.0.load(guard).expect("a cell is never null")
    }

    /// Whether `seen` is still the record.
    #[inline]
    pub(crate) fn is(&self, seen: Ref<'_, Box<T>>) -> bool {
        self.0.address() == seen.as_raw().addr().get()
    }

    /// Installs `new` if `seen` is still the record, and says whether it did.
    pub(crate) fn replace<'g>(&'g self, seen: Ref<'g, Box<T>>, new: T, guard: &'g Guard) -> bool {
        let replaced = self.0.replace(Some(seen), Some(Box::new(new)), guard);
        let old = replaced.ok().and_then(|replaced| replaced.old);
        let Some(old) = old else { return false };
        old.defer(guard);
        guard.flush();
        true
    }

    /// Replaces the record with `change` of it, which runs again if another thread gets in first.
    pub(crate) fn update(&self, mut change: impl FnMut(&T) -> T) {
        let guard = pin();
        loop {
            let seen = self.load(&guard);
            if self.replace(seen, change(&seen), &guard) {
                return;
            }
        }
    }
}
