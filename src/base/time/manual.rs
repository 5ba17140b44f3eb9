//! A clock that moves only when told to.

use std::sync::Arc;
use std::time::Duration;

use super::{Clock, HighWater, Timestamp};

/// A clock for tests and replays. Clones share one time, which never moves back. The default stands at the Unix epoch.
///
/// ```
/// use std::time::Duration;
/// use transom::{ManualClock, Timestamp};
///
/// let clock = ManualClock::new(Timestamp::from_secs(10));
/// clock.clone().advance(Duration::from_secs(5));
/// clock.advance_to(Timestamp::from_secs(12));
/// assert_eq!(clock.now(), Timestamp::from_secs(15));
/// ```
#[derive(Clone, Debug, Default)]
pub struct ManualClock(Arc<HighWater>);

impl ManualClock {
    /// A clock that stands at `start`.
    pub fn new(start: Timestamp) -> Self {
        Self(Arc::new(HighWater::new(start)))
    }

    /// The current time.
    #[inline]
    pub fn now(&self) -> Timestamp {
        self.0.get()
    }

    /// Moves the time forward by `duration`.
    pub fn advance(&self, duration: Duration) {
        self.0.advance(duration);
    }

    /// Moves the time forward to `timestamp`. An earlier one changes nothing.
    pub fn advance_to(&self, timestamp: Timestamp) {
        self.0.raise(timestamp);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Timestamp {
        self.now()
    }

    fn is_monotonic(&self) -> bool {
        true
    }
}
