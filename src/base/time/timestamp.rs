//! A point in time.

use std::fmt;
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::time::{Duration, SystemTime};

use crate::base::sync::{AtomicU64, Ordering};

/// Nanoseconds since the Unix epoch, up to the year 2554. All arithmetic saturates.
///
/// ```
/// use std::time::Duration;
/// use transom::Timestamp;
///
/// let t = Timestamp::from_secs(1) + Duration::from_millis(500);
/// assert_eq!(t, Timestamp::from_millis(1_500));
/// assert_eq!(t - Duration::from_secs(60), Timestamp::MIN);
/// assert_eq!((t - Timestamp::from_secs(1), Timestamp::MIN - t), (Duration::from_millis(500), Duration::ZERO));
/// assert_eq!(t + Duration::MAX, Timestamp::MAX);
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(transparent)
)]
pub struct Timestamp(u64);

impl Timestamp {
    /// The Unix epoch.
    pub const MIN: Self = Self(0);
    /// The latest timestamp. As a deadline it never arrives.
    pub const MAX: Self = Self(u64::MAX);

    /// From seconds since the Unix epoch.
    pub const fn from_secs(secs: u64) -> Self {
        Self(secs.saturating_mul(1_000_000_000))
    }

    /// From milliseconds since the Unix epoch.
    pub const fn from_millis(millis: u64) -> Self {
        Self(millis.saturating_mul(1_000_000))
    }

    /// From microseconds since the Unix epoch.
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros.saturating_mul(1_000))
    }

    /// From nanoseconds since the Unix epoch.
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// Whole seconds since the Unix epoch.
    pub const fn as_secs(self) -> u64 {
        self.0 / 1_000_000_000
    }

    /// Whole milliseconds since the Unix epoch.
    pub const fn as_millis(self) -> u64 {
        self.0 / 1_000_000
    }

    /// Whole microseconds since the Unix epoch.
    pub const fn as_micros(self) -> u64 {
        self.0 / 1_000
    }

    /// Nanoseconds since the Unix epoch.
    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    /// The time from `earlier` to `self`, or zero if `earlier` is later.
    pub const fn duration_since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// The nanoseconds in `duration`, or as many as a timestamp can hold.
#[inline]
pub(super) fn nanos_in(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos_in(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    #[inline]
    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos_in(duration)))
    }
}

/// As [`Timestamp::duration_since`].
impl Sub for Timestamp {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        self.duration_since(earlier)
    }
}

impl AddAssign<Duration> for Timestamp {
    fn add_assign(&mut self, duration: Duration) {
        *self = *self + duration;
    }
}

impl SubAssign<Duration> for Timestamp {
    fn sub_assign(&mut self, duration: Duration) {
        *self = *self - duration;
    }
}

/// A time outside the range becomes [`Timestamp::MIN`] or [`Timestamp::MAX`].
impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self::MIN
            + time
                .duration_since(SystemTime::UNIX_EPOCH)
                .unwrap_or_default()
    }
}

impl From<Timestamp> for SystemTime {
    fn from(timestamp: Timestamp) -> Self {
        Self::UNIX_EPOCH + Duration::from_nanos(timestamp.0)
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Timestamp({}.{:09})",
            self.as_secs(),
            self.0 % 1_000_000_000
        )
    }
}

/// A shared timestamp that only rises.
///
/// It publishes nothing but itself, and all threads agree on the order of one atomic's values, so
/// every access is relaxed.
#[derive(Debug, Default)]
pub(crate) struct HighWater(AtomicU64);

impl HighWater {
    pub(crate) fn new(start: Timestamp) -> Self {
        Self(AtomicU64::new(start.0))
    }

    #[inline]
    pub(crate) fn get(&self) -> Timestamp {
        Timestamp(self.0.load(Ordering::Relaxed))
    }

    /// Raises the mark to at least `to`, and returns it. It writes only if the mark moves.
    #[inline]
    pub(crate) fn raise(&self, to: Timestamp) -> Timestamp {
        let mark = self.get();
        if mark >= to {
            return mark;
        }
        Timestamp(self.0.fetch_max(to.0, Ordering::Relaxed)).max(to)
    }

    pub(crate) fn advance(&self, by: Duration) {
        let step = |mark| Some((Timestamp(mark) + by).0);
        // `step` never declines.
        let _ = self
            .0
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, step);
    }
}
