//! The vocabulary that every layer shares: time, errors, notices, statistics and atomics.

pub(crate) mod error;
pub(crate) mod number_hasher;
pub(crate) mod prefetch;
pub(crate) mod report;
pub(crate) mod sizes;
pub(crate) mod summary;
pub(crate) mod sync;
pub(crate) mod time;
#[cfg(transom_simulation)]
pub(crate) mod traced;

/// The part of this layer that the crate root exports.
pub(crate) mod public {
    pub use super::error::{ConfigError, Rejected, Rejection};
    pub use super::report::{Cause, Delivery, Notice, Stats};
    pub use super::summary::Summary;
    #[cfg(feature = "tokio")]
    pub use super::time::TokioClock;
    pub use super::time::{Clock, CoarseClock, ManualClock, MonotonicClock, Timestamp, WallClock};
}
