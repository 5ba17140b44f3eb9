//! [`TtlQueue`]: work that goes stale.

mod builder;
mod expired;

use std::time::Duration;

pub use self::builder::TtlQueueBuilder;
pub use self::expired::Expired;
use super::common::{Engine, EngineRef, store_handle};
use crate::base::error::{ConfigError, Rejected};
use crate::base::time::{Deadline, Timestamp};
use crate::engines::queue::Queue;
pub use crate::engines::queue::Ticket;

/// A lock-free first-in, first-out queue whose items expire, wherever they stand in it.
///
/// Exactly one of [`pop`](Self::pop), [`take`](Self::take) and expiry gets each item. Expiry hands
/// it to [`on_expire`](TtlQueueBuilder::on_expire), if need be after a
/// [prompt and a grace period](TtlQueueBuilder::revalidate). A full queue refuses, and never sheds
/// a live item.
///
/// * A `pop` may miss a renewal that comes just before it takes an item, and give the next live item.
/// * A `pop`, or a push to a full queue, may work through a backlog of expired, renewed or removed items, each
///   once. Later calls share the notices.
/// * While another call holds the timers that are due, a push to a full queue searches a bounded number of items
///   instead. It can then be refused with an expired item elsewhere.
/// * An item's expiry is reported only once its prompt has returned.
/// * A call that wins an item while a snapshot is cloning it gets a clone too. If that `clone` panics, the panic is
///   counted, and the call waits for the snapshot's to end and takes the item itself.
///
/// ```
/// use std::sync::mpsc;
/// use std::time::Duration;
/// use transom::{ManualClock, TtlQueue};
///
/// let clock = ManualClock::default();
/// let (sender, lapsed) = mpsc::channel();
/// let holds = TtlQueue::builder(Duration::from_secs(900))
///     .on_expire(move |hold| sender.send(hold.into_value()).unwrap())
///     .clock(clock.clone())
///     .build()?;
///
/// let kettle = holds.push("kettle")?;
/// let toaster = holds.push("toaster")?;
/// assert_eq!(holds.take(kettle), Some("kettle"));
///
/// clock.advance(Duration::from_secs(900));
/// assert_eq!(holds.take(toaster), None);
/// holds.sweep();
/// assert_eq!(lapsed.try_recv(), Ok("toaster"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Items need only be `Send`:
///
/// ```
/// use std::{cell::Cell, thread, time::Duration};
///
/// let queue = transom::TtlQueue::builder(Duration::MAX).build().unwrap();
/// queue.push(Cell::new(1)).unwrap();
/// assert!(thread::spawn(move || queue.pop().is_some()).join().unwrap());
/// ```
///
/// ```compile_fail,E0277
/// use std::{rc::Rc, thread, time::Duration};
///
/// let queue = transom::TtlQueue::builder(Duration::MAX).build().unwrap();
/// queue.push(Rc::new(1)).unwrap();
/// assert!(thread::spawn(move || queue.pop().is_some()).join().unwrap());
/// ```
pub struct TtlQueue<T> {
    inner: EngineRef<Self>,
}

store_handle!(TtlQueue<T>, Queue<T>, where T: Send + 'static);

impl<T: Send + 'static> TtlQueue<T> {
    /// Starts a queue whose items go stale `ttl` after their push or their last renewal.
    pub fn builder(ttl: Duration) -> TtlQueueBuilder<T> {
        TtlQueueBuilder::new(ttl)
    }

    pub(crate) fn new(queue: Queue<T>) -> Self {
        let inner = EngineRef::new(queue);
        Self { inner }
    }

    /// Adds an item at the back.
    ///
    /// # Errors
    ///
    /// [`Full`](crate::Rejection::Full), with the item, if the queue holds
    /// [`max_len`](TtlQueueBuilder::max_len) items and none has expired.
    #[inline]
    pub fn push(&self, item: T) -> Result<Ticket, Rejected<T>> {
        self.inner.push(item, self.inner.settings.ttl.get())
    }

    /// Like [`push`](Self::push), with a TTL of the item's own. With zero it is stale at once.
    #[inline]
    pub fn push_with_ttl(&self, item: T, ttl: Duration) -> Result<Ticket, Rejected<T>> {
        self.inner.push(item, ttl.into())
    }

    /// Removes the oldest live item. It skips those that are past their TTL and await revalidation.
    #[inline]
    pub fn pop(&self) -> Option<T> {
        self.inner.pop()
    }

    /// Like [`pop`](Self::pop), but waits for an item. Consumers are woken in the order in which they began
    /// to wait. One that finds its item already taken waits again, behind the others.
    ///
    /// If it is dropped before it is ready, it loses no item and no other consumer's wake-up. A push that
    /// finds a consumer waiting wakes it through tokio, which takes a lock.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let jobs = transom::TtlQueue::builder(std::time::Duration::from_secs(60)).build()?;
    /// let queue = jobs.clone();
    /// let worker = tokio::spawn(async move { queue.pop_async().await });
    /// jobs.push("resize")?;
    /// assert_eq!(worker.await?, "resize");
    /// # Ok(())
    /// # }
    /// ```
    #[cfg(feature = "tokio")]
    pub async fn pop_async(&self) -> T {
        // A consumer of a queue that is never empty must still let other tasks run.
        tokio::task::coop::consume_budget().await;
        self.inner
            .consumers
            .wait_for(|| self.pop(), std::future::pending)
            .await
    }

    /// Removes one item, unless it has expired or left. That includes one that awaits revalidation.
    #[inline]
    pub fn take(&self, ticket: Ticket) -> Option<T> {
        self.inner.take(ticket)
    }

    /// Restarts an item's own TTL, and returns `false` if it has expired or left.
    ///
    /// The item keeps its place in the queue, and is prompted again when it next goes stale. No
    /// renewal carries it beyond [`max_lifetime`](TtlQueueBuilder::max_lifetime).
    pub fn renew(&self, ticket: Ticket) -> bool {
        self.inner.renew(ticket)
    }

    /// When an item's TTL ends or, once it has been prompted, its grace period. `None` if it has
    /// expired or left.
    ///
    /// It is in the past for an item that awaits its prompt, and [`Timestamp::MAX`] for one that
    /// never goes stale.
    pub fn deadline(&self, ticket: Ticket) -> Option<Timestamp> {
        self.inner.deadline(ticket).map(Deadline::timestamp)
    }

    /// The number of items that have not expired, with those that await revalidation. It is exact
    /// when no other call is in flight.
    ///
    /// It finds all that has expired, and may run `on_expire` for some of it. [`stats`](Self::stats) never does.
    pub fn len(&self) -> usize {
        self.inner.len()
    }

    /// Whether [`len`](Self::len) is zero. It trims no more than a `pop` does, but a queue that revalidates
    /// and has no live item looks at each that has expired, until it finds one that has not.
    pub fn is_empty(&self) -> bool {
        self.inner.is_empty()
    }

    /// The TTL that [`push`](Self::push) gives an item.
    pub fn ttl(&self) -> Duration {
        self.inner.settings.ttl.get().into()
    }

    /// Changes the TTL of the items pushed from now on. Earlier ones keep theirs, also when renewed.
    ///
    /// # Errors
    ///
    /// If `ttl` is zero.
    pub fn set_ttl(&self, ttl: Duration) -> Result<(), ConfigError> {
        let new = ConfigError::interval("ttl", ttl)?;
        let old = self.inner.settings.ttl.replace(new);
        self.inner.context().interval_changed("ttl", old, new);
        Ok(())
    }
}
