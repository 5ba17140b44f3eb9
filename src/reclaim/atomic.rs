//! An owning pointer that threads load under a guard, and replace by CAS.

use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::{Guard, Pointer, Ref, Unlinked};
use crate::base::sync::{AtomicPtr, Ordering};

/// A `P` or null. The low bits in the mask `TAGS` are flags that change with it.
pub(crate) struct Atomic<P: Pointer, const TAGS: usize = 0> {
    word: AtomicPtr<P::Target>,
    /// As through an `Arc`, any thread reads the target and any may drop it.
    _owns: PhantomData<Arc<P>>,
}

/// One reading of an [`Atomic`].
pub(crate) struct Tagged<'g, P: Pointer> {
    pub(crate) target: Option<Ref<'g, P>>,
    pub(crate) tags: usize,
}

/// The two pointers of a replacement that won.
pub(crate) struct Replaced<'g, P: Pointer> {
    pub(crate) old: Option<Unlinked<P>>,
    pub(crate) new: Option<Ref<'g, P>>,
}

impl<P: Pointer> Clone for Tagged<'_, P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P: Pointer> Copy for Tagged<'_, P> {}

impl<'g, P: Pointer> From<Option<Ref<'g, P>>> for Tagged<'g, P> {
    #[inline]
    fn from(target: Option<Ref<'g, P>>) -> Self {
        Self { target, tags: 0 }
    }
}

impl<P: Pointer, const TAGS: usize> Atomic<P, TAGS> {
    #[inline]
    pub(crate) fn new(pointer: Option<P>) -> Self {
        const { assert!(TAGS < align_of::<P::Target>()) };
        Self {
            word: AtomicPtr::new(Self::pack(pointer.map(P::into_raw), 0)),
            _owns: PhantomData,
        }
    }

    #[inline]
    fn pack(target: Option<NonNull<P::Target>>, tags: usize) -> *mut P::Target {
        let target = target.map_or(ptr::null_mut(), NonNull::as_ptr);
        target.map_addr(|bits| bits | tags & TAGS)
    }

    #[inline]
    fn unpack(word: *mut P::Target) -> Option<NonNull<P::Target>> {
        NonNull::new(word.map_addr(|bits| bits & !TAGS))
    }

    /// # Safety
    ///
    /// `word` was in `self` at some time since `_guard` was taken.
    #[inline]
    unsafe fn to_ref<'g>(&'g self, word: *mut P::Target, _guard: &'g Guard) -> Option<Ref<'g, P>> {
        // SAFETY: the target is dropped with `self`, or was unlinked since and so outlives the guard.
        Self::unpack(word).map(|target| unsafe { Ref::new(target) })
    }

    #[inline]
    pub(crate) fn load_tagged<'g>(&'g self, guard: &'g Guard) -> Tagged<'g, P> {
        // Acquire pairs with `exchange`.
        let word = self.word.load(Ordering::Acquire);
        Tagged {
            // SAFETY: it was loaded from `self` under the guard.
            target: unsafe { self.to_ref(word, guard) },
            tags: word.addr() & TAGS,
        }
    }

    #[inline]
    pub(crate) fn load<'g>(&'g self, guard: &'g Guard) -> Option<Ref<'g, P>> {
        self.load_tagged(guard).target
    }

    /// The target, which the caller must know to be alive.
    #[inline]
    pub(super) fn load_raw(&self) -> Option<NonNull<P::Target>> {
        // Acquire pairs with `exchange`, which filled it.
        Self::unpack(self.word.load(Ordering::Acquire))
    }

    /// Where it points, or zero, for a prefetch or a comparison.
    #[inline]
    pub(crate) fn address(&self) -> usize {
        self.word.load(Ordering::Relaxed).addr() & !TAGS
    }

    /// Returns what was there, if that was `seen`.
    #[inline]
    fn exchange(&self, seen: Tagged<'_, P>, new: *mut P::Target) -> Option<*mut P::Target> {
        let seen = Self::pack(seen.target.map(Ref::as_raw), seen.tags);
        // Release pairs with `load_tagged`, which is also how the caller came to see the old target.
        self.word
            .compare_exchange(seen, new, Ordering::Release, Ordering::Relaxed)
            .ok()
    }

    /// # Safety
    ///
    /// `word` was packed from `P::into_raw` or is null, the caller owns it, and no [`Ref`] to it is left.
    #[inline]
    unsafe fn into_owned(word: *mut P::Target) -> Option<P> {
        // SAFETY: by the contract.
        Self::unpack(word).map(|target| unsafe { P::from_raw(target) })
    }

    /// Returns the old word and the new one, if the old one was `seen`. Otherwise it hands `new` back.
    #[inline]
    fn install(
        &self,
        seen: Tagged<'_, P>,
        new: Option<P>,
    ) -> Result<[*mut P::Target; 2], Option<P>> {
        let new = Self::pack(new.map(P::into_raw), 0);
        match self.exchange(seen, new) {
            Some(old) => Ok([old, new]),
            // SAFETY: the exchange failed, so it was never shared.
            None => Err(unsafe { Self::into_owned(new) }),
        }
    }

    /// Installs `new`, with no tags, if the word is still as seen. Otherwise it hands `new` back.
    #[inline]
    pub(crate) fn replace<'g>(
        &'g self,
        seen: impl Into<Tagged<'g, P>>,
        new: Option<P>,
        guard: &'g Guard,
    ) -> Result<Replaced<'g, P>, Option<P>> {
        let [old, new] = self.install(seen.into(), new)?;
        Ok(Replaced {
            // SAFETY: this exchange took it out.
            old: Self::unpack(old).map(|old| unsafe { Unlinked::new(old) }),
            // SAFETY: this exchange put it in, under the guard.
            new: unsafe { self.to_ref(new, guard) },
        })
    }

    /// Installs `new` in place of an untagged null, and if it did returns its address. It needs no guard.
    pub(crate) fn fill(&self, new: P) -> Option<NonNull<P::Target>> {
        let [_, new] = self.install(None.into(), Some(new)).ok()?;
        Self::unpack(new)
    }

    /// Sets more tags, if the word is still as seen.
    #[inline]
    pub(crate) fn tag(&self, seen: Tagged<'_, P>, tags: usize) -> bool {
        let tagged = Self::pack(seen.target.map(Ref::as_raw), seen.tags | tags);
        self.exchange(seen, tagged).is_some()
    }

    /// Takes the pointer out, and leaves null.
    #[inline]
    pub(crate) fn take(&mut self) -> Option<P> {
        let word = self.word.load(Ordering::Relaxed);
        self.word.store(ptr::null_mut(), Ordering::Relaxed);
        // SAFETY: `self` has given it up. Every `Ref` borrows `self`, so none is left.
        unsafe { Self::into_owned(word) }
    }
}

impl<P: Pointer, const TAGS: usize> Drop for Atomic<P, TAGS> {
    #[inline]
    fn drop(&mut self) {
        drop(self.take());
    }
}
