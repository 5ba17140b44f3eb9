//! An allowed call whose cost can still be corrected.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};

use super::Decision;
use crate::base::time::Timestamp;
use crate::engines::limiter::ReservedCall;

/// A call that a [`RateLimiter`](crate::RateLimiter) has recorded, and whose cost can be corrected once.
///
/// Dropping it keeps the charge. It keeps the limiter's memory alive.
///
/// ```
/// use std::time::Duration;
/// use transom::RateLimiter;
///
/// let tokens = RateLimiter::<String>::builder(10_000, Duration::from_secs(60)).build()?;
/// let estimate = tokens.request("ada").cost(4_000).reserve().unwrap();
/// assert_eq!(tokens.peek("ada").remaining(), 6_000);
/// estimate.settle(250);
/// assert_eq!(tokens.peek("ada").remaining(), 9_750);
/// # Ok::<(), transom::ConfigError>(())
/// ```
pub struct Reservation<K: Send + Sync + 'static> {
    pub(crate) claim: ReservedCall<K>,
    pub(super) decision: Decision,
}

impl<K: Send + Sync + 'static> Reservation<K> {
    /// When the call may go ahead, on the limiter's clock. Only for a booking is that after the call.
    pub fn ready_at(&self) -> Timestamp {
        self.claim.time()
    }

    /// The decision that allowed it.
    pub fn decision(&self) -> Decision {
        self.decision
    }

    /// Changes the call's cost to `actual`.
    ///
    /// A refund takes effect at the call's own time, so it does nothing once the call counts against no limit.
    /// An excess is charged now, however old the call, or at [`ready_at`](Self::ready_at) if that is later.
    /// It may overdraw the limits, moves no booking, and brings back a key that has expired, past
    /// `max_keys` if need be.
    ///
    /// After `remove` or `clear` this does nothing. Nor does it for a cost of 0 on a new key that found
    /// `max_keys` others.
    pub fn settle(self, actual: u64) {
        self.claim.settle(actual);
    }

    /// Takes the call back, as `settle(0)` does. A cancelled booking holds no later call back.
    pub fn cancel(self) {
        self.settle(0);
    }
}

// As the limiter is.
impl<K: Send + Sync + 'static> UnwindSafe for Reservation<K> {}
impl<K: Send + Sync + 'static> RefUnwindSafe for Reservation<K> {}

impl<K: Send + Sync + 'static> fmt::Debug for Reservation<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reservation")
            .field("cost", &self.claim.cost())
            .field("ready_at", &self.ready_at())
            .finish_non_exhaustive()
    }
}
