//! A watermark's settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Watermark;
use crate::base::error::ConfigError;
use crate::base::time::{Clock, DEFAULT_MAX_SKEW, MonotonicClock, StoreClock, Timestamp};
use crate::engines::watermark::{Idleness, Limits, Progress};

/// Sets up a [`Watermark`]. Every setting is optional.
///
/// ```
/// use std::time::Duration;
/// use transom::{Rejection, Timestamp, Watermark};
///
/// let watermark = Watermark::builder()
///     .start_at(Timestamp::from_secs(1_000))
///     .max_jump(Duration::from_secs(60))
///     .build()?;
/// assert_eq!(watermark.source().observe(Timestamp::from_secs(1_061)), Err(Rejection::TooNew));
/// assert_eq!(watermark.now(), Timestamp::from_secs(1_000));
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[must_use]
pub struct WatermarkBuilder {
    start_at: Option<Timestamp>,
    lateness: Duration,
    max_jump: Duration,
    max_skew: Duration,
    idle_after: Option<Duration>,
    idle_clock: Box<dyn Clock>,
}

impl WatermarkBuilder {
    pub(super) fn new() -> Self {
        Self {
            start_at: None,
            lateness: Duration::ZERO,
            max_jump: Duration::MAX,
            max_skew: DEFAULT_MAX_SKEW,
            idle_after: None,
            idle_clock: Box::new(MonotonicClock::new()),
        }
    }

    /// The time until the sources pass it. The default is the Unix epoch.
    ///
    /// `start_at(old.now())` resumes where another watermark was: every source, and a store's `max_skew`,
    /// count from `start` plus the lateness. A source that was further ahead also needs
    /// [`advance_to`](super::Source::advance_to). If no source had been heard, the old time is the epoch, so
    /// leave this out.
    ///
    /// Without it, only [`max_skew`](Self::max_skew) judges a source's first timestamp.
    pub fn start_at(mut self, start: Timestamp) -> Self {
        self.start_at = Some(start);
        self
    }

    /// How far time stays behind the slowest source, to leave room for late events.
    pub fn lateness(mut self, lateness: Duration) -> Self {
        self.lateness = lateness;
        self
    }

    /// A source that is silent for this long, in real time, holds time back no longer, until it is
    /// next heard from. While every source is idle, time stands where the last of them held it.
    ///
    /// A consumer that stalls for this long makes every source look silent. The first to be heard then
    /// carries time past the others' records. Hold a [`pause`](Watermark::pause) while it is not reading.
    ///
    /// It depends on real time, so it can make two replays of the same input differ.
    pub fn idle_after(mut self, silence: Duration) -> Self {
        self.idle_after = Some(silence);
        self
    }

    /// The clock that `idle_after` is measured on, for tests. The default is a [`MonotonicClock`].
    pub fn idle_clock(mut self, clock: impl Clock) -> Self {
        self.idle_clock = Box::new(clock);
        self
    }

    /// Refuses a timestamp that is more than this beyond its source's newest, or beyond where `start_at`
    /// resumes if that is later. By default there is no limit.
    ///
    /// A real gap is followed. Once 16 of a source's records in a row have been refused, each within `jump`
    /// of the one before, the next such record is accepted. [Hold the refused ones](crate::guide::scaling_out#kafka-offsets),
    /// and retry them then. Any accepted record starts the count again, so choose a `jump` that is longer than
    /// the input is ever out of order, and than a source's usual gap. A retry counts as a record, so a loop
    /// that retries one wild timestamp has it followed.
    pub fn max_jump(mut self, jump: Duration) -> Self {
        self.max_jump = jump;
        self
    }

    /// Refuses a timestamp that is more than this beyond the system's time, or beyond where `start_at` or
    /// [`advance_to`](super::Source::advance_to) put its source if that is later. The default is an hour, and
    /// [`Duration::MAX`] lifts it.
    ///
    /// It is a backstop, which no run of records overrides. It depends on real time, so a replay may accept
    /// what the first run refused. Set `max_jump` too.
    pub fn max_skew(mut self, skew: Duration) -> Self {
        self.max_skew = skew;
        self
    }

    /// Makes the watermark, with no sources yet.
    ///
    /// # Errors
    ///
    /// If `idle_after` or `max_jump` is zero.
    pub fn build(self) -> Result<Watermark, ConfigError> {
        let limits = Limits {
            max_jump: ConfigError::interval("max_jump", self.max_jump)?,
            max_skew: self.max_skew.into(),
        };
        let idleness = self
            .idle_after
            .map(|silence| ConfigError::interval("idle_after", silence))
            .transpose()?
            .map(|after| Idleness::new(after, StoreClock::new(self.idle_clock)));
        let progress = Progress::new(self.start_at, self.lateness, limits, idleness);
        Ok(Watermark(Arc::new(progress)))
    }
}

impl fmt::Debug for WatermarkBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WatermarkBuilder")
            .field("start_at", &self.start_at)
            .field("lateness", &self.lateness)
            .field("max_jump", &self.max_jump)
            .field("max_skew", &self.max_skew)
            .field("idle_after", &self.idle_after)
            .finish_non_exhaustive()
    }
}
