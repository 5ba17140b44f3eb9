//! One background thread that sweeps any number of stores.
//!
//! The thread ([`worker`]) writes down when it last finished a pass and when it last caught up. It
//! never judges its own health: [`health`] does, from those times, on the thread that asks.

mod builder;
mod health;
mod roster;
mod swept_store;
mod worker;

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

pub use builder::SweeperBuilder;
pub use health::{SweeperHealth, SweeperMonitor, SweeperStatus};

use self::swept_store::MIN_SLEEP;
use crate::stores::Store;

/// A background thread that brings notices and freeing forward, for any mix of stores.
///
/// No answer depends on it, and writes keep a store bounded without it. It is for stores that go
/// quiet, for notices that must be on time, and for [`Delivery::OnSweep`](crate::Delivery::OnSweep).
/// It keeps no store alive, survives a panic in a listener, a destructor or a clock, and stops on
/// drop.
///
/// ```
/// use std::sync::mpsc;
/// use std::time::Duration;
/// use transom::{Sweeper, Window};
///
/// let (sender, expired) = mpsc::channel();
/// let window = Window::<&str>::builder()
///     .max_age(Duration::from_millis(5))
///     .on_remove(move |notice| sender.send(*notice.value()).unwrap())
///     .build()?;
/// let sweeper = Sweeper::builder().store(&window).build()?;
///
/// window.insert("hold");
/// assert_eq!(expired.recv(), Ok("hold"));
/// assert!(sweeper.health().is_healthy());
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[derive(Debug)]
#[must_use = "a sweeper stops when it is dropped"]
pub struct Sweeper {
    monitor: SweeperMonitor,
    thread: JoinHandle<()>,
    stop_timeout: Duration,
}

impl Sweeper {
    /// Sweeps `store` too, until its last handle is dropped. Adding it again changes nothing.
    pub fn add(&self, store: &impl Store) {
        self.monitor.shared.roster.add(store);
        self.thread.thread().unpark();
    }

    /// The name given to the builder, or else `Sweeper`.
    pub fn name(&self) -> &str {
        self.monitor.name()
    }

    /// Its health at this moment.
    pub fn health(&self) -> SweeperHealth {
        self.monitor.health()
    }

    /// A handle for reading its health from elsewhere, which does not keep it running.
    pub fn monitor(&self) -> SweeperMonitor {
        self.monitor.clone()
    }

    /// Stops it, as dropping it does, and says whether the thread has ended.
    ///
    /// It has not if this is called from one of its own listeners, or if a listener outlasts
    /// [`stop_timeout`](SweeperBuilder::stop_timeout). It then ends by itself after that slice.
    pub fn stop(self) -> bool {
        self.halt()
    }

    /// For shutdown: waits for the slice under way, reports all that is due in every store, and stops.
    ///
    /// The listeners run on the sweeper's thread, and this waits for them however long they take. Called from
    /// one of them, it returns at once, and the thread finishes after that slice.
    ///
    /// ```
    /// use std::sync::mpsc;
    /// use std::time::Duration;
    /// use transom::{ManualClock, Sweeper, TtlQueue};
    ///
    /// let (clock, (sender, expired)) = (ManualClock::default(), mpsc::channel());
    /// let holds = TtlQueue::<u32>::builder(Duration::from_secs(60))
    ///     .clock(clock.clone())
    ///     .on_expire(move |_| sender.send(()).unwrap())
    ///     .build()?;
    /// let sweeper = Sweeper::builder().store(&holds).build()?;
    /// (0..2_000).for_each(|hold| _ = holds.push(hold));
    /// clock.advance(Duration::from_secs(60));
    ///
    /// sweeper.finish();
    /// assert_eq!(expired.try_iter().count(), 2_000);
    /// # Ok::<(), transom::ConfigError>(())
    /// ```
    pub fn finish(&self) {
        _ = self.monitor.shared.finish_within.set(self.stop_timeout);
        self.wait_for_thread(Duration::MAX);
    }

    fn halt(&self) -> bool {
        if self.monitor.shared.stop() {
            self.wait_for_thread(self.stop_timeout);
        }
        self.thread.is_finished()
    }

    /// Wakes the thread, and waits up to `timeout` for it to end, unless it is this one.
    fn wait_for_thread(&self, timeout: Duration) {
        self.thread.thread().unpark();
        let is_another = self.thread.thread().id() != thread::current().id();
        // `join` has no timeout.
        let asked = Instant::now();
        while is_another && !self.thread.is_finished() && asked.elapsed() < timeout {
            thread::sleep(MIN_SLEEP);
        }
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        self.halt();
    }
}

// No call on it lets a panic of the user's through.
impl UnwindSafe for Sweeper {}
impl RefUnwindSafe for Sweeper {}
