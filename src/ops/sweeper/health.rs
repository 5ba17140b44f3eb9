//! A sweeper's health, worked out by whoever asks.
#![expect(
    clippy::disallowed_types,
    reason = "no store's call takes this lock, and it is held only to copy a few words"
)]

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use super::roster::Roster;
use crate::base::report::panics;
use crate::base::sync::{AtomicBool, Ordering};
use crate::ops::Pinning;

/// What the sweeper's thread shares with its handles.
#[derive(Debug)]
pub(crate) struct SweeperState {
    pub(super) roster: Roster,
    name: Box<str>,
    /// The longest healthy gap between passes: a sleep, plus `unhealthy_after`.
    max_healthy_gap: Duration,
    passes: Mutex<Passes>,
    stopped: AtomicBool,
    /// Set when it is asked to finish: how long it then waits for work that another thread holds.
    pub(super) finish_within: OnceLock<Duration>,
}

/// What the sweeper's thread has done, as of its last pass. The times are real, whatever the stores' clocks are.
#[derive(Clone, Copy, Debug)]
struct Passes {
    count: u64,
    last_ended: Instant,
    last_caught_up: Instant,
    panics: u64,
}

impl SweeperState {
    pub(super) fn new(name: Box<str>, roster: Roster, max_healthy_gap: Duration) -> Self {
        Self {
            roster,
            name,
            max_healthy_gap,
            passes: Mutex::new(Passes {
                count: 0,
                last_ended: Instant::now(),
                last_caught_up: Instant::now(),
                panics: 0,
            }),
            stopped: AtomicBool::new(false),
            finish_within: OnceLock::new(),
        }
    }

    /// Notes that every store that was due has had a slice. Only the sweeper's thread calls it.
    pub(super) fn record_pass(&self, caught_up: bool) {
        let (now, mut passes) = (Instant::now(), self.passes());
        if caught_up {
            passes.last_caught_up = now;
        }
        passes.last_ended = now;
        passes.panics = panics::contained_here();
        passes.count += 1;
    }

    fn passes(&self) -> MutexGuard<'_, Passes> {
        self.passes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns `false` if it had been stopped already.
    pub(super) fn stop(&self) -> bool {
        !self.stopped.swap(true, Ordering::Relaxed)
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }

    /// Whether it has been asked to stop, or to finish.
    pub(super) fn is_ending(&self) -> bool {
        self.is_stopped() || self.finish_within.get().is_some()
    }
}

/// Reads a [`Sweeper`](crate::Sweeper)'s health from any thread, also after it has been dropped.
///
/// ```
/// use transom::{Sweeper, SweeperStatus};
///
/// let sweeper = Sweeper::builder().build()?;
/// let monitor = sweeper.monitor();
/// assert!(monitor.health().is_healthy());
/// drop(sweeper);
/// assert_eq!(monitor.health().status, SweeperStatus::Stopped);
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
pub struct SweeperMonitor {
    pub(crate) shared: Arc<SweeperState>,
    pub(super) pinning: Pinning,
}

impl SweeperMonitor {
    /// The sweeper's name.
    pub fn name(&self) -> &str {
        &self.shared.name
    }

    /// The sweeper's health at this moment. It reads each store's `stats`, and never waits for a
    /// sweep.
    pub fn health(&self) -> SweeperHealth {
        let shared = &*self.shared;
        let stores = shared.roster.alive();
        let lag = stores
            .iter()
            .filter_map(|store| panics::contain(|| Some(store.upgrade()?.stats().overdue))?)
            .max();
        // Read before the passes, so that a delay on this thread is not blamed on the sweeper.
        let now = Instant::now();
        let passes = *shared.passes();
        let since_last_pass = now.duration_since(passes.last_ended);
        let status = if shared.is_stopped() {
            SweeperStatus::Stopped
        } else if since_last_pass > shared.max_healthy_gap {
            SweeperStatus::Stalled
        } else if now.duration_since(passes.last_caught_up) > shared.max_healthy_gap {
            SweeperStatus::Behind
        } else {
            SweeperStatus::Healthy
        };
        SweeperHealth {
            status,
            since_last_pass,
            lag: lag.unwrap_or_default(),
            passes: passes.count,
            panics: passes.panics,
            stores: stores.len(),
            pinning: self.pinning,
        }
    }
}

// No call on it lets a panic of the user's through.
impl UnwindSafe for SweeperMonitor {}
impl RefUnwindSafe for SweeperMonitor {}

/// A sweeper's health at one moment. A pass gives one slice to each store that is due, and
/// there is one at least once in each period or `max_sleep`.
///
/// ```
/// use std::time::Duration;
/// use transom::{ManualClock, Sweeper, Window};
///
/// let clock = ManualClock::default();
/// let window = Window::builder().max_age(Duration::from_secs(10)).clock(clock.clone()).build()?;
/// let monitor = Sweeper::builder().store(&window).build()?.monitor();
///
/// // The sweeper was dropped by mistake.
/// window.insert("unswept");
/// clock.advance(Duration::from_secs(13));
/// let health = monitor.health();
/// assert!(!health.is_healthy());
/// assert_eq!(health.lag, Duration::from_secs(3));
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SweeperHealth {
    /// The verdict, which goes by real time alone.
    pub status: SweeperStatus,
    /// Real time since it last finished a pass, or since it started.
    pub since_last_pass: Duration,
    /// The longest [`Stats::overdue`](crate::Stats::overdue) among its stores, each on its own clock.
    pub lag: Duration,
    /// Passes finished.
    pub passes: u64,
    /// Panics in listeners, destructors and clocks that its thread has survived, up to the last pass.
    pub panics: u64,
    /// Its stores that still have a handle.
    pub stores: usize,
    /// Whether its thread is pinned.
    pub pinning: Pinning,
}

impl SweeperHealth {
    /// Whether the status is [`SweeperStatus::Healthy`].
    pub fn is_healthy(&self) -> bool {
        self.status == SweeperStatus::Healthy
    }
}

/// Whether a sweeper is doing its job. "Lately" is within one sleep plus
/// [`unhealthy_after`](crate::SweeperBuilder::unhealthy_after).
///
/// ```
/// use transom::{Sweeper, SweeperStatus};
///
/// let sweeper = Sweeper::builder().build()?;
/// assert_eq!(sweeper.health().status, SweeperStatus::Healthy);
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SweeperStatus {
    /// It has lately finished all the work that was due.
    Healthy,
    /// It makes passes, but has not caught up lately: entries come due faster than the listeners
    /// take them, or a store's clock keeps panicking.
    Behind,
    /// It has not finished a pass lately: a listener is stuck, or the thread gets no CPU.
    Stalled,
    /// It has finished, was stopped or dropped, or its thread has died.
    Stopped,
}
