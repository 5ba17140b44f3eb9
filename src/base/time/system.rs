//! The clocks that read the operating system on every call.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::uptime::uptime;
use super::{Clock, HighWater, Timestamp};

/// A smaller difference from the system's time may only be that between two readings.
const SMALLEST_STEP: Duration = Duration::from_millis(10);

/// The default clock. It starts at Unix time and then follows the system's steady clock, so setting the
/// system's time does not move it. On Linux and macOS that clock counts a suspend as time.
///
/// A snapshot notes any step of the system's time, and a restore on this clock allows for it.
///
/// ```
/// use transom::{MonotonicClock, Timestamp};
///
/// let clock = MonotonicClock::new();
/// let first = clock.now();
/// assert!(first > Timestamp::from_secs(1_700_000_000));
/// assert!(clock.now() >= first);
/// ```
#[derive(Clone, Debug)]
pub struct MonotonicClock {
    uptime_at_start: u64,
    unix_time_at_start: Timestamp,
}

impl MonotonicClock {
    /// A clock that starts at the system's time.
    pub fn new() -> Self {
        Self {
            unix_time_at_start: SystemTime::now().into(),
            uptime_at_start: uptime(),
        }
    }

    /// The current time.
    #[inline]
    pub fn now(&self) -> Timestamp {
        let elapsed = uptime().saturating_sub(self.uptime_at_start);
        Timestamp::from_nanos(self.unix_time_at_start.as_nanos().saturating_add(elapsed))
    }
}

impl Default for MonotonicClock {
    fn default() -> Self {
        Self::new()
    }
}

impl Clock for MonotonicClock {
    fn now(&self) -> Timestamp {
        self.now()
    }

    fn is_monotonic(&self) -> bool {
        true
    }

    fn system_step(&self) -> Option<i64> {
        let (before, system, after) = (self.now(), Timestamp::from(SystemTime::now()), self.now());
        let is_stepped = !(before - SMALLEST_STEP..=after + SMALLEST_STEP).contains(&system);
        let step = system.as_nanos().checked_signed_diff(after.as_nanos());
        Some(step.filter(|_| is_stepped).unwrap_or(0))
    }
}

/// The system's time, for timestamps that come from other machines. If that is set back, this clock
/// stands still until it catches up.
///
/// Keeping the latest reading is a write to memory shared between cores on each call.
///
/// ```
/// use std::time::SystemTime;
/// use transom::{Timestamp, WallClock};
///
/// let before = Timestamp::from(SystemTime::now());
/// assert!(WallClock::new().now() >= before);
/// ```
#[derive(Clone, Debug, Default)]
pub struct WallClock(Arc<HighWater>);

impl WallClock {
    /// A clock whose clones share the latest reading.
    pub fn new() -> Self {
        Self::default()
    }

    /// The current time.
    pub fn now(&self) -> Timestamp {
        self.0.raise(SystemTime::now().into())
    }
}

impl Clock for WallClock {
    fn now(&self) -> Timestamp {
        self.now()
    }

    fn is_monotonic(&self) -> bool {
        true
    }

    fn system_step(&self) -> Option<i64> {
        Some(0)
    }
}
