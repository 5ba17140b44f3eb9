//! The state behind a store's handles, and the pointer by which a handle holds it.
//!
//! An engine's type needs bounds on the user's types. A handle that named it in a field would force
//! those bounds on every struct that holds the handle, and a value could not hold a handle to its
//! own store: whether it is `Send` would depend on itself. So [`EngineRef`] names only the handle.

use std::any::Any;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use crate::base::report::{Context, Stats};
use crate::base::time::Deadline;
use crate::per_cpu::{Alarm, SweepLimit};
use crate::reclaim::Address;

/// The state behind a store's handles, as maintenance sees it.
pub(crate) trait Engine: Any + Send + Sync {
    fn context(&self) -> &Context;

    fn alarm(&self) -> &Alarm;

    /// Reports entries that are no longer live, up to `limit`, and says whether work remains.
    ///
    /// With no limit it does all that was due when it began, and frees what it can. It returns
    /// even if a listener keeps adding entries that are due. Work that another thread holds does not
    /// count as remaining, so a loop over this never waits for that thread.
    fn sweep_at_most(&self, limit: SweepLimit) -> bool;

    /// No later than the time at which a sweep next has something to report.
    fn next_deadline(&self) -> Deadline;

    /// As [`Stats::unfreed`]. It reads no clock.
    fn unfreed(&self) -> usize;

    fn stats(&self) -> Stats;
}

/// A store's public type, which is an [`EngineRef`] and nothing else.
pub(crate) trait Handle: Sized {
    /// Not named `Engine`: that would make a user's own `S::Engine` ambiguous, though this trait is
    /// private.
    type StoreEngine: Engine;

    fn engine(&self) -> &EngineRef<Self>;

    fn from_engine(engine: EngineRef<Self>) -> Self;
}

/// An `Arc<H::StoreEngine>` that is well formed, `Send` and `Sync` for any `H`.
pub(crate) struct EngineRef<H> {
    /// From `Arc::<H::StoreEngine>::into_raw`. `owner` holds its count. Any thread may follow it, since every
    /// `Engine` is `Send` and `Sync`.
    typed: Address<()>,
    owner: Arc<dyn Engine>,
    /// Invariant, since a subtype of `H` could have another engine.
    _handle: PhantomData<fn(H) -> H>,
}

impl<H> EngineRef<H> {
    /// The engine, for code that serves every kind.
    pub(crate) fn erased(&self) -> &dyn Engine {
        &*self.owner
    }

    pub(crate) fn downgrade(&self) -> Weak<dyn Engine> {
        Arc::downgrade(&self.owner)
    }
}

impl<H: Handle> EngineRef<H> {
    pub(crate) fn new(engine: H::StoreEngine) -> Self {
        Self::from_arc(Arc::new(engine))
    }

    /// The engine, if it is still alive and is an `H`'s.
    pub(crate) fn upgrade(weak: &Weak<dyn Engine>) -> Option<Self> {
        let any: Arc<dyn Any + Send + Sync> = weak.upgrade()?;
        any.downcast().ok().map(Self::from_arc)
    }

    fn from_arc(engine: Arc<H::StoreEngine>) -> Self {
        let typed = Arc::into_raw(engine);
        // SAFETY: this takes back the count that `into_raw` gave up.
        let owner: Arc<H::StoreEngine> = unsafe { Arc::from_raw(typed) };
        let typed = NonNull::new(typed.cast_mut()).expect("an `Arc` is never null");
        Self {
            typed: Address(typed.cast()),
            owner,
            _handle: PhantomData,
        }
    }

    /// Lends the `Arc`, without touching its counts.
    #[inline]
    pub(crate) fn arc(&self) -> impl Deref<Target = Arc<H::StoreEngine>> {
        // SAFETY: `typed` came from `into_raw` at this type. The result borrows `self`, whose count
        // it shares, and it can be neither dropped nor moved out of its wrapper.
        ManuallyDrop::new(unsafe { Arc::from_raw(self.typed.0.cast().as_ptr()) })
    }
}

impl<H: Handle> Deref for EngineRef<H> {
    type Target = H::StoreEngine;

    #[inline(always)]
    fn deref(&self) -> &H::StoreEngine {
        // SAFETY: `typed` points to an `H::StoreEngine`, which `owner` keeps alive.
        unsafe { self.typed.0.cast().as_ref() }
    }
}

impl<H> Clone for EngineRef<H> {
    fn clone(&self) -> Self {
        Self {
            owner: Arc::clone(&self.owner),
            ..*self
        }
    }
}
