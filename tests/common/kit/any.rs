//! A store whose kind is chosen at run time.

use std::any::Any;
use std::fmt::Debug;
use std::ops::Deref;
#[cfg(feature = "tokio")]
use std::pin::Pin;
use std::time::Duration;

use transom::{Clock, Stats, Store, Sweeper};

use super::{Entry, Kind, Setup, Subject};

pub trait AnyStore<E: Entry>: Subject<E> + Swept {}
impl<E: Entry, S: Subject<E> + Swept> AnyStore<E> for S {}

/// What the tests need of [`Store`], which is not for `dyn`.
pub trait Swept: Any + Debug + Send + Sync {
    fn sweep_at_most(&self, n: usize) -> bool;

    fn stats(&self) -> Stats;

    fn add_to(&self, sweeper: &Sweeper);

    #[cfg(feature = "tokio")]
    fn due(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>>;
}

impl<S: Store> Swept for S {
    fn sweep_at_most(&self, n: usize) -> bool {
        Store::sweep_at_most(self, n)
    }

    fn stats(&self) -> Stats {
        Store::stats(self)
    }

    fn add_to(&self, sweeper: &Sweeper) {
        sweeper.add(self);
    }

    #[cfg(feature = "tokio")]
    fn due(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(Store::due(self))
    }
}

impl<E: Entry> dyn AnyStore<E> {
    /// The store, if it is an `S`.
    pub fn downcast<S: Store>(&self) -> Option<&S> {
        (self as &dyn Any).downcast_ref()
    }
}

/// One store of each kind, in the order of [`Kind::ALL`].
pub struct Stores<E: Entry>([Box<dyn AnyStore<E>>; Kind::ALL.len()]);

impl<E: Entry<Key = E> + Copy> Stores<E> {
    /// Each keeps an entry for `interval`. The limiter allows one call in it.
    pub fn new(interval: Duration, clock: &(impl Clock + Clone)) -> Self {
        Self(Kind::ALL.map(|kind| kind.build(Setup::new(interval, clock))))
    }

    /// Adds `n`, which must be new, to each.
    pub fn write(&self, n: E) {
        self.iter()
            .for_each(|store| assert!(store.write(n), "{store:?}"));
    }

    /// The one that is an `S`.
    pub fn get<S: Store>(&self) -> S {
        let store = self.iter().find_map(|store| store.downcast::<S>());
        store.expect("one of them has this type").clone()
    }

    /// Requires that `key` be live in all of them, or in none.
    #[track_caller]
    pub fn assert_live(&self, key: E, is_live: bool) {
        for store in self.iter() {
            assert_eq!(store.has(&key), is_live, "{store:?}");
        }
    }
}

impl<E: Entry> Deref for Stores<E> {
    type Target = [Box<dyn AnyStore<E>>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
