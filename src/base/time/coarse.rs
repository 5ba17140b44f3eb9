//! A clock that costs one load.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::{Clock, HighWater, MonotonicClock, Timestamp};
use crate::base::error::ConfigError;

/// A [`MonotonicClock`] that a background thread copies into memory once per tick.
///
/// It lags by up to a tick, and for longer while that thread is not scheduled. Clones share the
/// thread, which ends on the first tick after the last of them is dropped.
///
/// A forked child has no such thread, so there the clock stands still.
///
/// ```
/// use std::time::Duration;
/// use transom::{CoarseClock, Window};
///
/// let window = Window::<u32>::builder()
///     .max_age(Duration::from_secs(60))
///     .clock(CoarseClock::new())
///     .build()?;
/// window.insert(7);
/// assert_eq!(window.read().len(), 1);
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
pub struct CoarseClock {
    time: Arc<CachePadded<HighWater>>,
    source: MonotonicClock,
}

impl CoarseClock {
    /// A clock that ticks every millisecond.
    ///
    /// # Panics
    ///
    /// If the operating system cannot start a thread.
    pub fn new() -> Self {
        Self::with_resolution(Duration::from_millis(1)).expect("the clock's thread starts")
    }

    /// A clock that ticks every `resolution`.
    ///
    /// # Errors
    ///
    /// If `resolution` is zero, or the operating system cannot start a thread.
    pub fn with_resolution(resolution: Duration) -> Result<Self, ConfigError> {
        ConfigError::nonzero("resolution", resolution)?;
        let source = MonotonicClock::new();
        let time = Arc::new(CachePadded::new(HighWater::new(source.now())));
        let weak = Arc::downgrade(&time);
        let clock = Self {
            time,
            source: source.clone(),
        };
        let tick = move || {
            while weak
                .upgrade()
                .map(|time| time.raise(source.now()))
                .is_some()
            {
                thread::sleep(resolution);
            }
        };
        thread::Builder::new()
            .name("transom-clock".into())
            .spawn(tick)
            .map_err(|error| {
                ConfigError::new("clock", format!("could not start its thread: {error}"))
            })?;
        Ok(clock)
    }

    /// The time at the last tick.
    #[inline]
    pub fn now(&self) -> Timestamp {
        self.time.get()
    }
}

impl Default for CoarseClock {
    fn default() -> Self {
        Self::new()
    }
}

impl Clock for CoarseClock {
    fn now(&self) -> Timestamp {
        self.now()
    }

    fn is_monotonic(&self) -> bool {
        true
    }

    fn system_step(&self) -> Option<i64> {
        self.source.system_step()
    }
}
