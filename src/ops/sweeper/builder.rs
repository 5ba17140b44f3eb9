//! A sweeper's settings, and the start of its thread.

use std::fmt;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use super::health::SweeperState;
use super::roster::Roster;
use super::worker::{Pace, Worker};
use super::{Sweeper, SweeperMonitor};
use crate::base::error::ConfigError;
use crate::ops::pinning::{CORE_ID_LIMIT, Pinning, pin_this_thread};
use crate::stores::Store;

/// Sets up a [`Sweeper`]. Every setting is optional.
///
/// ```
/// use std::time::Duration;
/// use transom::{Sweeper, Window};
///
/// let window = Window::<u32>::builder().max_age(Duration::from_secs(60)).build()?;
/// let sweeper = Sweeper::builder()
///     .name("housekeeping")
///     .every(Duration::from_secs(1))
///     .store(&window)
///     .build()?;
/// assert_eq!(sweeper.health().stores, 1);
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct SweeperBuilder {
    name: Box<str>,
    roster: Roster,
    pace: Pace,
    slice: usize,
    core: Option<usize>,
    unhealthy_after: Duration,
    stop_timeout: Duration,
}

impl Sweeper {
    /// Starts setting one up. By default it runs continuously.
    pub fn builder() -> SweeperBuilder {
        SweeperBuilder {
            name: "Sweeper".into(),
            roster: Roster::default(),
            pace: Pace::Continuous {
                max_sleep: Duration::from_millis(10),
            },
            slice: 1_024,
            core: None,
            unhealthy_after: Duration::from_secs(5),
            stop_timeout: Duration::from_secs(1),
        }
    }
}

impl SweeperBuilder {
    /// Sweeps `store`, until its last handle is dropped. [`Sweeper::add`] adds more later.
    pub fn store(self, store: &impl Store) -> Self {
        self.roster.add(store);
        self
    }

    /// What the sweeper is called in metrics.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into().into();
        self
    }

    /// Runs periodically: it does all that is due when it starts, and then once per `period`.
    ///
    /// Work that another call holds at that moment, even `stats`, waits for the next period.
    pub fn every(mut self, period: Duration) -> Self {
        self.pace = Pace::Periodic { period };
        self
    }

    /// Runs continuously: it wakes for the next deadline, also when a write brings that forward, and
    /// after `max_sleep` at the latest. This is the default, with 10 ms.
    ///
    /// Nothing wakes it when a [`ManualClock`](crate::ManualClock) or a
    /// [`Watermark`](crate::Watermark) moves, so there `max_sleep` is how late a notice can be.
    pub fn continuous(mut self, max_sleep: Duration) -> Self {
        self.pace = Pace::Continuous { max_sleep };
        self
    }

    /// About how many entries one store may report before the next has its turn. The default is
    /// 1,024. A slice also ends after about 10 ms.
    pub fn slice(mut self, entries: usize) -> Self {
        self.slice = entries;
        self
    }

    /// Pins the sweeper's thread to the core with this id. If the system refuses, it runs unpinned,
    /// and [`SweeperHealth::pinning`](crate::SweeperHealth::pinning) says so.
    pub fn pin_to(mut self, core: usize) -> Self {
        self.core = Some(core);
        self
    }

    /// How long it may go without catching up, on top of one sleep, and still be healthy. The
    /// default is 5 s.
    pub fn unhealthy_after(mut self, delay: Duration) -> Self {
        self.unhealthy_after = delay;
        self
    }

    /// How long stopping or dropping the sweeper waits for the slice under way, and how long
    /// [`finish`](Sweeper::finish) waits for work that another thread holds. The default is 1 s.
    pub fn stop_timeout(mut self, timeout: Duration) -> Self {
        self.stop_timeout = timeout;
        self
    }

    /// Starts the thread.
    ///
    /// # Errors
    ///
    /// If `every`, `continuous`, `slice` or `unhealthy_after` is zero, if the core's id is 1,024 or
    /// more (64 on Windows), or if the operating system cannot start a thread.
    pub fn build(self) -> Result<Sweeper, ConfigError> {
        let Self { pace, core, .. } = self;
        let sleep = match pace {
            Pace::Periodic { period } => ConfigError::nonzero("every", period)?,
            Pace::Continuous { max_sleep } => ConfigError::nonzero("continuous", max_sleep)?,
        };
        let slice = ConfigError::nonzero("slice", self.slice)?;
        let delay = ConfigError::nonzero("unhealthy_after", self.unhealthy_after)?;
        if core.is_some_and(|id| id >= CORE_ID_LIMIT) {
            return Err(ConfigError::new(
                "pin_to",
                format!("must be below {CORE_ID_LIMIT}"),
            ));
        }

        let shared = Arc::new(SweeperState::new(
            self.name,
            self.roster,
            sleep.saturating_add(delay),
        ));
        let (started, start) = mpsc::channel();
        let for_worker = Arc::clone(&shared);
        let run = move || {
            // `build` is waiting for it.
            _ = started.send(core.map_or(Pinning::NotAsked, pin_this_thread));
            Worker::new(for_worker, pace, slice).run();
        };
        let thread = thread::Builder::new().name("transom-sweeper".into());
        let thread = thread.spawn(run).map_err(no_thread)?;
        let pinning = start.recv().map_err(no_thread)?;
        Ok(Sweeper {
            monitor: SweeperMonitor { shared, pinning },
            thread,
            stop_timeout: self.stop_timeout,
        })
    }
}

fn no_thread(error: impl fmt::Display) -> ConfigError {
    ConfigError::new(
        "build",
        format!("could not start the sweeper's thread: {error}"),
    )
}
