//! The methods that every store's handle has.

use std::fmt;
use std::marker::PhantomData;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Weak;

use crate::base::report::Stats;
use crate::base::time::Timestamp;
use crate::per_cpu::SweepLimit;
use crate::per_cpu::engine::{Engine, EngineRef, Handle};

/// Any of this crate's stores, for the code that serves all of them. Each store has these
/// methods without it too. It cannot be implemented elsewhere, and is for generics, not `dyn`.
///
/// ```
/// use std::time::Duration;
/// use transom::{Dedup, Store, Window};
///
/// fn backlog(store: &impl Store) -> u64 {
///     store.stats().resident
/// }
///
/// let window = Window::<u32>::builder().max_len(10).build()?;
/// let dedup = Dedup::<u32>::builder(Duration::from_secs(1)).build()?;
/// window.insert(1);
/// assert_eq!((backlog(&window), backlog(&dedup)), (1, 0));
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[allow(private_bounds)]
pub trait Store: Handle + Clone + fmt::Debug + Send + Sync + 'static {
    /// Reads the store's clock.
    #[inline]
    fn now(&self) -> Timestamp {
        self.engine().context().now()
    }

    /// What the store is called.
    fn name(&self) -> &str {
        &self.engine().context().name
    }

    /// Does all the trimming that is due.
    fn sweep(&self) {
        self.sweep_at_most(usize::MAX);
    }

    /// Trims about `n` entries, and returns `true` if work remains.
    fn sweep_at_most(&self, n: usize) -> bool {
        let remains = self.engine().sweep_at_most(SweepLimit::entries(n));
        #[cfg(feature = "tokio")]
        super::tasks::note_sweep(self.engine().erased(), remains);
        remains
    }

    /// A lower bound on when more trimming will be due, if any will.
    fn next_deadline(&self) -> Option<Timestamp> {
        self.engine().next_deadline().arrival()
    }

    /// Waits until a sweep has something to do. It may return early. It yields, unless the last call was
    /// dropped as it did.
    #[cfg(feature = "tokio")]
    fn due(&self) -> impl Future<Output = ()> + Send {
        super::tasks::due(self.engine().erased())
    }

    /// Counts of the entries that came and went.
    fn stats(&self) -> Stats {
        self.engine().stats()
    }

    /// A handle that does not keep the store alive.
    fn downgrade(&self) -> WeakHandle<Self> {
        WeakHandle(self.engine().downgrade(), PhantomData)
    }
}

/// A handle that does not keep its store alive, for listeners and background tasks.
///
/// A key or value may hold one to its own store. It may hold a strong handle too, but as with an
/// `Arc` the store then lives until that entry has been dropped.
///
/// ```
/// use transom::Window;
///
/// let window = Window::<u32>::builder().max_len(10).build()?;
/// let weak = window.downgrade();
/// assert!(weak.upgrade().is_some());
/// drop(window);
/// assert!(weak.upgrade().is_none());
/// # Ok::<(), transom::ConfigError>(())
/// ```
pub struct WeakHandle<S>(Weak<dyn Engine>, PhantomData<fn(S) -> S>);

impl<S: Store> WeakHandle<S> {
    /// The store, unless its last handle has been dropped.
    pub fn upgrade(&self) -> Option<S> {
        EngineRef::upgrade(&self.0).map(S::from_engine)
    }
}

impl<S> Clone for WeakHandle<S> {
    fn clone(&self) -> Self {
        Self(Weak::clone(&self.0), PhantomData)
    }
}

// As the stores are.
impl<S> UnwindSafe for WeakHandle<S> {}
impl<S> RefUnwindSafe for WeakHandle<S> {}

impl<S> fmt::Debug for WeakHandle<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WeakHandle").finish_non_exhaustive()
    }
}

/// Makes a store of `struct Name<..> { inner: EngineRef<Self> }`.
///
/// `store_handle!(Name<A, B>, Engine<A, B>, where A: Bound, B: Bound);`
macro_rules! store_handle {
    ($store:ident<$($param:ident),*>, $engine:ty, where $($bounds:tt)*) => {
        const _: () = {
            use $crate::base::report::Stats;
            use $crate::base::time::Timestamp;
            use $crate::stores::common::{EngineRef, Handle, Store, WeakHandle};

            impl<$($param),*> $store<$($param),*> where $($bounds)* {
                /// Reads the store's clock.
                #[inline]
                pub fn now(&self) -> Timestamp {
                    Store::now(self)
                }

                /// The name given to the builder, or else the name of the type.
                pub fn name(&self) -> &str {
                    Store::name(self)
                }

                /// Does all the trimming that is due. When it returns, and no other thread is
                /// working on the store, every entry that is no longer live has been reported.
                ///
                /// Later calls answer the same without it. It brings notices and freeing forward.
                pub fn sweep(&self) {
                    Store::sweep(self);
                }

                /// Like [`sweep`](Self::sweep), but stops after about `n` entries. Returns `true`
                /// if work remains.
                pub fn sweep_at_most(&self, n: usize) -> bool {
                    Store::sweep_at_most(self, n)
                }

                /// A time no later than that at which a sweep next has something to report, or
                /// `None` if nothing now in the store will come due.
                pub fn next_deadline(&self) -> Option<Timestamp> {
                    Store::next_deadline(self)
                }

                /// Waits until a sweep has something to do: a deadline has passed, a notice is waiting, or
                /// memory awaits freeing.
                ///
                /// It may return early, and does so after a second at most. It can be dropped at any time, and the
                /// next call goes on with its wait. It yields, unless the last call was dropped as it did.
                /// `loop { store.due().await; store.sweep_at_most(n); .. }` is a sweeper that does no more
                /// than the rest of its loop keeps up with.
                ///
                /// It returns within about 10 ms of a write that leaves something to free, and at once after a
                /// sweep that stopped at its limit.
                ///
                /// # Panics
                ///
                /// Outside a tokio runtime that has its timer enabled.
                #[cfg(feature = "tokio")]
                pub async fn due(&self) {
                    Store::due(self).await;
                }

                /// Counts of the entries that came and went. It reports and frees nothing.
                pub fn stats(&self) -> Stats {
                    Store::stats(self)
                }

                /// A handle that does not keep the store alive.
                pub fn downgrade(&self) -> WeakHandle<Self> {
                    Store::downgrade(self)
                }
            }

            impl<$($param),*> Store for $store<$($param),*> where $($bounds)* {}

            impl<$($param),*> Handle for $store<$($param),*> where $($bounds)* {
                type StoreEngine = $engine;

                #[inline]
                fn engine(&self) -> &EngineRef<Self> {
                    &self.inner
                }

                fn from_engine(inner: EngineRef<Self>) -> Self {
                    Self { inner }
                }
            }

            impl<$($param),*> Clone for $store<$($param),*> {
                fn clone(&self) -> Self {
                    Self { inner: self.inner.clone() }
                }
            }

            impl<$($param),*> std::fmt::Debug for $store<$($param),*> {
                fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                    let name = &self.inner.erased().context().name;
                    f.debug_struct(stringify!($store)).field("name", name).finish_non_exhaustive()
                }
            }

            // A panic in the user's code never leaves a store half changed.
            impl<$($param),*> std::panic::UnwindSafe for $store<$($param),*> {}
            impl<$($param),*> std::panic::RefUnwindSafe for $store<$($param),*> {}
        };
    };
}

pub(crate) use store_handle;
