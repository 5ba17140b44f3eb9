//! `TtlQueue`, through its public API.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/contract/mod.rs"]
mod contract;
#[path = "../common/contract/listeners.rs"]
mod listener_contract;

mod api;
mod memory;
mod misbehaving;
mod model;
mod revalidation;
mod scenarios;
#[cfg(unix)]
mod stopped;
mod threads;

use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use common::kit::ttl_queue as tested;
use common::{at, secs};
use transom::{Expired, ManualClock, Ticket, TtlQueue, TtlQueueBuilder, WeakHandle};

type Builder = TtlQueueBuilder<u64>;

/// A queue on a manual clock, with what its listeners were told.
struct Rig {
    queue: TtlQueue<u64>,
    clock: ManualClock,
    expired: Receiver<Expired<u64>>,
    prompts: Receiver<(Ticket, u64)>,
}

impl Rig {
    fn hard(ttl: u64, configure: impl FnOnce(Builder) -> Builder) -> Self {
        Self::new(secs(ttl), None, configure)
    }

    fn soft(ttl: u64, grace: u64, configure: impl FnOnce(Builder) -> Builder) -> Self {
        Self::new(secs(ttl), Some(secs(grace)), configure)
    }

    fn new(
        ttl: Duration,
        grace: Option<Duration>,
        configure: impl FnOnce(Builder) -> Builder,
    ) -> Self {
        let clock = ManualClock::default();
        let ((expire, expired), (prompt, prompts)) = (mpsc::channel(), mpsc::channel());
        let mut builder = TtlQueue::builder(ttl)
            .on_expire(move |item| expire.send(item).unwrap())
            .clock(clock.clone());
        if let Some(grace) = grace {
            builder =
                builder.revalidate(grace, move |ticket, &n| prompt.send((ticket, n)).unwrap());
        }
        let queue = configure(builder).build().unwrap();
        Self {
            queue,
            clock,
            expired,
            prompts,
        }
    }

    fn push(&self, item: u64) -> Ticket {
        self.queue.push(item).unwrap()
    }

    /// Moves the clock to `time`, in seconds.
    fn at(&self, time: u64) -> &TtlQueue<u64> {
        self.clock.advance_to(at(time));
        &self.queue
    }

    /// The items that have expired since the last call.
    fn expired(&self) -> Vec<u64> {
        self.expired.try_iter().map(Expired::into_value).collect()
    }

    /// The items that have been prompted since the last call.
    fn prompted(&self) -> Vec<u64> {
        self.prompts.try_iter().map(|(_, item)| item).collect()
    }
}

/// A listener's way back into its own queue.
#[derive(Clone, Default)]
struct Way(Arc<OnceLock<WeakHandle<TtlQueue<u64>>>>);

impl Way {
    fn lead_to(&self, queue: &TtlQueue<u64>) {
        self.0.set(queue.downgrade()).unwrap();
    }

    fn queue(&self) -> TtlQueue<u64> {
        self.0.get().unwrap().upgrade().unwrap()
    }
}

fn drain<T: Send + 'static>(queue: &TtlQueue<T>) -> Vec<T> {
    std::iter::from_fn(|| queue.pop()).collect()
}
