//! The clock trait, and the wrapper through which a store reads one.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crossbeam_utils::CachePadded;

use super::{HighWater, Span, Timestamp};
use crate::base::sync::Ordering;

/// The `max_skew` of what is judged by the system's time, unless another is set. It is far beyond the error
/// of a clock that is kept in step, so it refuses only what is plainly wrong.
pub(crate) const DEFAULT_MAX_SKEW: Duration = Duration::from_secs(3_600);

/// A source of time for a store. A closure that returns a [`Timestamp`] is one.
///
/// A clock may step back. The store then stays at the latest time that it has read until the clock
/// catches up.
///
/// ```
/// use std::time::Duration;
/// use transom::{Clock, Timestamp, Window};
///
/// struct Noon;
///
/// impl Clock for Noon {
///     fn now(&self) -> Timestamp {
///         Timestamp::from_secs(12 * 3_600)
///     }
/// }
///
/// let window = Window::<u32>::builder().max_age(Duration::from_secs(1)).clock(Noon).build()?;
/// assert_eq!(window.now(), Timestamp::from_secs(43_200));
/// # Ok::<(), transom::ConfigError>(())
/// ```
pub trait Clock: Send + Sync + 'static {
    /// The current time.
    fn now(&self) -> Timestamp;

    /// Promises that no reading is earlier than one that any thread took before it.
    ///
    /// Without the promise a store keeps the latest reading itself, which is a write to memory
    /// shared between cores on each call. A false promise can give wrong answers, but never
    /// undefined behaviour.
    fn is_monotonic(&self) -> bool {
        false
    }

    /// The time that `max_skew` is measured from, where that is not [`now`](Self::now).
    fn skew_origin(&self) -> Option<Timestamp> {
        None
    }

    /// For the system clocks: how many nanoseconds the system's time has been stepped since it started.
    #[doc(hidden)]
    fn system_step(&self) -> Option<i64> {
        None
    }

    /// For a watermark: the time that a plain write counts from. It is `now`, once that has first moved.
    #[doc(hidden)]
    fn write_time(&self) -> Option<Timestamp> {
        None
    }
}

impl<F: Fn() -> Timestamp + Send + Sync + 'static> Clock for F {
    fn now(&self) -> Timestamp {
        self()
    }
}

impl<C: Clock + ?Sized> Clock for Arc<C> {
    fn now(&self) -> Timestamp {
        C::now(self)
    }

    fn is_monotonic(&self) -> bool {
        C::is_monotonic(self)
    }

    fn skew_origin(&self) -> Option<Timestamp> {
        C::skew_origin(self)
    }

    fn system_step(&self) -> Option<i64> {
        C::system_step(self)
    }

    fn write_time(&self) -> Option<Timestamp> {
        C::write_time(self)
    }
}

impl Clock for Box<dyn Clock> {
    #[inline]
    fn now(&self) -> Timestamp {
        (**self).now()
    }

    fn is_monotonic(&self) -> bool {
        (**self).is_monotonic()
    }

    fn skew_origin(&self) -> Option<Timestamp> {
        (**self).skew_origin()
    }

    fn system_step(&self) -> Option<i64> {
        (**self).system_step()
    }

    fn write_time(&self) -> Option<Timestamp> {
        (**self).write_time()
    }
}

/// A store's time: its clock, made monotonic, and never before the snapshot that it came from.
pub(crate) struct StoreClock {
    clock: Box<dyn Clock>,
    /// The time of the snapshot, or where a watermark stood when the store was built. Written only before
    /// the store is shared, so loom has no need to explore it.
    #[allow(clippy::disallowed_types)]
    not_before: std::sync::atomic::AtomicU64,
    /// Kept only for a clock that may step back.
    latest: Option<Box<CachePadded<HighWater>>>,
    is_system: bool,
}

impl StoreClock {
    pub(crate) fn new(clock: Box<dyn Clock>) -> Self {
        let latest = (!clock.is_monotonic()).then(Box::default);
        let start = clock.write_time().map_or(Timestamp::MIN, |_| clock.now());
        Self {
            is_system: clock.system_step().is_some(),
            clock,
            not_before: start.as_nanos().into(),
            latest,
        }
    }

    #[inline]
    pub(crate) fn now(&self) -> Timestamp {
        let reading = self.clock.now();
        match &self.latest {
            None => reading.max(self.not_before()),
            Some(latest) => latest.raise(reading),
        }
    }

    /// Whether it is one of the system clocks, which keep pace with real time.
    pub(crate) fn is_system(&self) -> bool {
        self.is_system
    }

    #[inline]
    fn not_before(&self) -> Timestamp {
        Timestamp::from_nanos(self.not_before.load(Ordering::Relaxed))
    }

    /// The timestamp of a plain write that is judged at `now`. It is later than `now` only on a watermark
    /// that has not moved yet, whose first move would otherwise expire the write at once.
    #[inline]
    pub(crate) fn stamp(&self, now: Timestamp) -> Timestamp {
        match now > self.not_before() {
            true => now,
            false => self.stamp_at_start(),
        }
    }

    /// As `stamp(now())`, at the cost of `now()` alone.
    #[inline]
    pub(crate) fn stamp_now(&self) -> Timestamp {
        let reading = self.clock.now();
        self.stamp(match &self.latest {
            None => reading,
            Some(latest) => latest.raise(reading),
        })
    }

    #[cold]
    fn stamp_at_start(&self) -> Timestamp {
        let write_time = self.clock.write_time().unwrap_or_default();
        write_time.max(self.not_before())
    }

    /// How far the system's time is ahead of the store's, if it has been stepped. `None` unless this is one
    /// of the system clocks.
    #[cfg(feature = "serde")]
    pub(crate) fn system_step(&self) -> Option<i64> {
        let step = self.clock.system_step()?;
        // A restored store may be standing still, ahead of its clock.
        let lead = self
            .not_before
            .load(Ordering::Relaxed)
            .saturating_sub(self.clock.now().as_nanos());
        Some(if step == 0 {
            0
        } else {
            step.saturating_sub_unsigned(lead)
        })
    }

    /// Keeps a store that is being restored from reading any time before `time`.
    #[cfg(feature = "serde")]
    pub(crate) fn start_no_earlier(&self, time: Timestamp) {
        self.not_before
            .fetch_max(time.as_nanos(), Ordering::Relaxed);
        self.latest.iter().for_each(|latest| _ = latest.raise(time));
    }

    /// Whether `timestamp` is further ahead than `max_skew` allows, for a call judged at `now`.
    #[inline]
    pub(crate) fn is_too_new(&self, timestamp: Timestamp, max_skew: Span, now: Timestamp) -> bool {
        let beyond = |origin| timestamp > max_skew.after(origin).timestamp();
        beyond(now) && self.skew_origin().is_none_or(beyond)
    }

    /// Whether `timestamp` is ahead of `now`, and of all that a watermark has heard.
    #[inline]
    pub(crate) fn is_ahead(&self, timestamp: Timestamp, now: Timestamp) -> bool {
        timestamp > now && (self.clock.skew_origin()).is_none_or(|origin| timestamp > origin)
    }

    #[inline(never)]
    fn skew_origin(&self) -> Option<Timestamp> {
        match self.is_system {
            // The clock may have ignored a step forwards, which those who stamp the entries have made.
            true => Some(SystemTime::now().into()),
            false => self.clock.skew_origin(),
        }
    }
}
