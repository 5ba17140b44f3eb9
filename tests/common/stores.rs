//! One store of each kind.

use std::time::Duration;

use transom::{Clock, Dedup, RateLimiter, Ticket, TtlMap, TtlQueue, Window, WindowMap, WindowSet};

pub struct Stores {
    pub window: Window<u32>,
    pub windows: WindowMap<u32, u32>,
    pub set: WindowSet<u32>,
    pub limiter: RateLimiter<u32>,
    pub map: TtlMap<u32, u32>,
    pub dedup: Dedup<u32>,
    pub queue: TtlQueue<u32>,
}

impl Stores {
    /// Each keeps an entry for `interval`. The limiter allows one call in it.
    pub fn new(interval: Duration, clock: &(impl Clock + Clone)) -> Self {
        macro_rules! build {
            ($builder:expr) => {
                $builder.clock(clock.clone()).build().unwrap()
            };
        }
        Self {
            window: build!(Window::builder().max_age(interval)),
            windows: build!(WindowMap::builder().max_age(interval)),
            set: build!(WindowSet::builder().max_age(interval)),
            limiter: build!(RateLimiter::builder(1, interval)),
            map: build!(TtlMap::builder().expire_after_write(interval)),
            dedup: build!(Dedup::builder(interval)),
            queue: build!(TtlQueue::builder(interval)),
        }
    }

    /// Adds `n`, which must be new, to each.
    pub fn write(&self, n: u32) -> Ticket {
        self.window.insert(n);
        self.windows.insert(&n, n);
        assert!(self.set.insert(n));
        assert!(self.limiter.check(&n).is_allowed());
        self.map.insert(n, n);
        assert_eq!(self.dedup.insert(&n), Ok(true));
        self.queue.push(n).unwrap()
    }
}

/// An array of `$body`, with `$store` standing for each of the [`Stores`] in turn.
macro_rules! each_store {
    ($stores:expr, |$store:ident| $body:expr) => {
        each_store!($stores, |$store| $body, window, windows, set, limiter, map, dedup, queue)
    };
    ($stores:expr, |$store:ident| $body:expr, $($field:ident),*) => {
        [$({
            let $store = &$stores.$field;
            $body
        }),*]
    };
}

pub(crate) use each_store;
