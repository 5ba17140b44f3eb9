//! The methods that every store's handle has.

use std::fmt;
use std::sync::{Arc, Weak};

use crate::base::report::{Context, Stats};
use crate::base::time::Deadline;
use crate::cores::support::Alarm;

/// The state behind a store's handles, as maintenance sees it.
pub(crate) trait Engine: Send + Sync + 'static {
    fn context(&self) -> &Context;

    fn alarm(&self) -> &Alarm;

    /// Reports about `limit` entries that are no longer live, and says whether work remains.
    ///
    /// With `usize::MAX` it does all that was due when it began, and frees what it can. It returns
    /// even if a listener keeps adding entries that are due. Work that another thread holds does not
    /// count as remaining, so a loop over this never waits for that thread.
    fn sweep_at_most(&self, limit: usize) -> bool;

    /// No later than the time at which a sweep next has something to report.
    fn next_deadline(&self) -> Deadline;

    fn stats(&self) -> Stats;
}

/// A handle, which is an `Arc` of its engine.
pub(crate) trait Handle {
    type Engine: Engine;

    fn engine(&self) -> &Arc<Self::Engine>;

    fn from_engine(engine: Arc<Self::Engine>) -> Self;
}

/// Any of this crate's stores, for the code that serves all of them. It cannot be implemented
/// elsewhere.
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
    /// The store's counts, as from its own `stats`.
    fn stats(&self) -> Stats {
        Engine::stats(&**self.engine())
    }
}

/// A handle that does not keep its store alive, for listeners and background tasks.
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
pub struct WeakHandle<S: Store>(Weak<S::Engine>);

impl<S: Store> WeakHandle<S> {
    pub(crate) fn new(store: &S) -> Self {
        Self(Arc::downgrade(store.engine()))
    }

    /// The store, unless its last handle has been dropped.
    pub fn upgrade(&self) -> Option<S> {
        self.0.upgrade().map(S::from_engine)
    }
}

impl<S: Store> Clone for WeakHandle<S> {
    fn clone(&self) -> Self {
        Self(Weak::clone(&self.0))
    }
}

impl<S: Store> fmt::Debug for WeakHandle<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WeakHandle").finish_non_exhaustive()
    }
}

/// Makes a store of `struct Name<..> { inner: Arc<Engine> }`.
///
/// `store_handle!(Name<A, B>, Engine<A, B>, where A: Bound, B: Bound);`
macro_rules! store_handle {
    ($store:ident<$($param:ident),*>, $engine:ty, where $($bounds:tt)*) => {
        const _: () = {
            use std::sync::Arc;
            use $crate::stores::common::{Engine, Handle};
            use $crate::{Stats, Store, Timestamp, WeakHandle};

            impl<$($param),*> $store<$($param),*> where $($bounds)* {
                /// Reads the store's clock.
                pub fn now(&self) -> Timestamp {
                    Engine::context(&*self.inner).now()
                }

                /// The name given to the builder, or else the name of the type.
                pub fn name(&self) -> &str {
                    &Engine::context(&*self.inner).name
                }

                /// Does all the trimming that is due. When it returns, and no other thread is
                /// working on the store, every entry that is no longer live has been reported.
                ///
                /// Answers never depend on it. It brings notices and freeing forward.
                pub fn sweep(&self) {
                    Engine::sweep_at_most(&*self.inner, usize::MAX);
                }

                /// Like [`sweep`](Self::sweep), but stops after about `n` entries. Returns `true`
                /// if work remains.
                pub fn sweep_at_most(&self, n: usize) -> bool {
                    Engine::sweep_at_most(&*self.inner, n)
                }

                /// A time no later than that at which a sweep next has something to report, or
                /// `None` if nothing now in the store will come due.
                pub fn next_deadline(&self) -> Option<Timestamp> {
                    Engine::next_deadline(&*self.inner).arrival()
                }

                /// Counts of the entries that came and went. It reports and frees nothing.
                pub fn stats(&self) -> Stats {
                    Engine::stats(&*self.inner)
                }

                /// A handle that does not keep the store alive.
                pub fn downgrade(&self) -> WeakHandle<Self> {
                    WeakHandle::new(self)
                }
            }

            impl<$($param),*> Store for $store<$($param),*> where $($bounds)* {}

            impl<$($param),*> Handle for $store<$($param),*> where $($bounds)* {
                type Engine = $engine;

                fn engine(&self) -> &Arc<$engine> {
                    &self.inner
                }

                fn from_engine(inner: Arc<$engine>) -> Self {
                    Self { inner }
                }
            }

            impl<$($param),*> Clone for $store<$($param),*> where $($bounds)* {
                fn clone(&self) -> Self {
                    Self { inner: Arc::clone(&self.inner) }
                }
            }

            impl<$($param),*> std::fmt::Debug for $store<$($param),*> where $($bounds)* {
                fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                    f.debug_struct(stringify!($store)).field("name", &self.name()).finish_non_exhaustive()
                }
            }

            // A panic in the user's code never leaves a store half changed.
            impl<$($param),*> std::panic::UnwindSafe for $store<$($param),*> where $($bounds)* {}
            impl<$($param),*> std::panic::RefUnwindSafe for $store<$($param),*> where $($bounds)* {}
        };
    };
}

pub(crate) use store_handle;
