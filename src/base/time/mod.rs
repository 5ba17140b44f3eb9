//! Points in time, intervals, and the clocks that stores read.

mod clock;
mod coarse;
mod deadline;
mod manual;
mod resolution;
mod system;
mod timestamp;
#[cfg(feature = "tokio")]
mod tokio;
mod uptime;

#[cfg(feature = "tokio")]
pub use self::tokio::TokioClock;
pub use clock::Clock;
pub(crate) use clock::{DEFAULT_MAX_SKEW, StoreClock};
pub use coarse::CoarseClock;
pub(crate) use deadline::{AtomicSpan, Deadline, Span};
pub use manual::ManualClock;
pub(crate) use resolution::Resolution;
pub use system::{MonotonicClock, WallClock};
pub(crate) use timestamp::HighWater;
pub use timestamp::Timestamp;
