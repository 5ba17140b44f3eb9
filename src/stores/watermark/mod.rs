//! Event time: a clock that follows the input.

mod builder;

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

pub use builder::WatermarkBuilder;

use crate::base::error::Rejection;
use crate::base::time::{Clock, Timestamp};
use crate::engines::watermark::{Progress, SourceState};

/// A clock that follows the timestamps of the input, over any number of sources.
///
/// Its time is the least of the active sources' newest timestamps, minus the lateness, and never
/// moves back. So a store on it gives the same answers on every replay, and expires nothing while
/// the input is quiet. Clones share one time.
///
/// Until the sources first set its time, a write with no timestamp of its own counts from the newest
/// timestamp heard.
///
/// Under a store's `max_len`, such an entry is as new as that timestamp, and outlasts later writes until the
/// watermark gets there.
///
/// Every call is lock-free. Reading the time is one load, plus a reading of real time if
/// `idle_after` is set. Observing a timestamp takes time in the logarithm of the sources. It visits them
/// all only when one joins, retires, goes idle or comes back.
///
/// ```
/// use std::time::Duration;
/// use transom::{Timestamp, Watermark};
///
/// let (lateness, max_jump) = (Duration::from_secs(5), Duration::from_secs(600));
/// let watermark = Watermark::builder().lateness(lateness).max_jump(max_jump).build()?;
/// let (east, west) = (watermark.source(), watermark.source());
///
/// east.observe(Timestamp::from_secs(100))?;
/// west.observe(Timestamp::from_secs(60))?;
/// assert_eq!(watermark.now(), Timestamp::from_secs(55));
///
/// west.retire();
/// assert_eq!(watermark.now(), Timestamp::from_secs(95));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Watermark(Arc<Progress>);

impl Watermark {
    /// Starts setting one up.
    pub fn builder() -> WatermarkBuilder {
        WatermarkBuilder::new()
    }

    /// Adds a source, one per partition of the input. It holds time back until it is heard from,
    /// retires or goes idle, so add all that are known before feeding any.
    pub fn source(&self) -> Source {
        let handles = Arc::new(());
        Source {
            source: self.0.join(Arc::downgrade(&handles)),
            progress: Arc::clone(&self.0),
            _handles: handles,
        }
    }

    /// Until the result is dropped, no source comes nearer to [idle](WatermarkBuilder::idle_after). Hold it
    /// while the consumer is not reading, as under back-pressure, when silence says nothing of the sources.
    pub fn pause(&self) -> WatermarkPause {
        self.0.add_pauses(1);
        WatermarkPause(Arc::clone(&self.0))
    }

    /// The current event time.
    #[inline]
    pub fn now(&self) -> Timestamp {
        self.0.now()
    }
}

impl Clock for Watermark {
    fn now(&self) -> Timestamp {
        self.now()
    }

    fn is_monotonic(&self) -> bool {
        true
    }

    fn skew_origin(&self) -> Option<Timestamp> {
        // With nothing to measure from, no timestamp is too new.
        Some(self.0.origin().unwrap_or(Timestamp::MAX))
    }

    fn write_time(&self) -> Option<Timestamp> {
        Some(self.0.write_time())
    }
}

impl fmt::Debug for Watermark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watermark")
            .field("now", &self.now())
            .finish_non_exhaustive()
    }
}

/// Keeps a [`Watermark`]'s sources from going idle, for as long as it lives. Several may be held at once.
///
/// ```
/// use std::time::Duration;
/// use transom::{ManualClock, Timestamp, Watermark};
///
/// let (real, silence) = (ManualClock::default(), Duration::from_secs(30));
/// let watermark = Watermark::builder().idle_after(silence).idle_clock(real.clone()).build()?;
/// let (ahead, behind) = (watermark.source(), watermark.source());
/// behind.observe(Timestamp::from_secs(1_000))?;
///
/// let paused = watermark.pause();
/// real.advance(2 * silence);
/// drop(paused);
/// ahead.observe(Timestamp::from_secs(5_000))?;
/// assert_eq!(watermark.now(), Timestamp::from_secs(1_000));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "the pause ends when this is dropped"]
pub struct WatermarkPause(Arc<Progress>);

impl Drop for WatermarkPause {
    fn drop(&mut self) {
        self.0.add_pauses(-1);
    }
}

impl fmt::Debug for WatermarkPause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WatermarkPause").finish_non_exhaustive()
    }
}

/// One partition of a [`Watermark`]'s input. Clones are the same source.
///
/// Dropping it never advances time: a consumer that crashed still has events to come. It goes on
/// holding time back until it goes idle. Call [`retire`](Self::retire) when a partition has ended.
///
/// ```
/// use std::time::Duration;
/// use transom::{Rejection, Timestamp, Watermark};
///
/// let watermark = Watermark::builder().max_jump(Duration::from_secs(60)).build()?;
/// let source = watermark.source();
/// source.observe(Timestamp::from_secs(10))?;
/// assert_eq!(source.observe(Timestamp::from_secs(9_000)), Err(Rejection::TooNew));
///
/// // The gap was real.
/// source.advance_to(Timestamp::from_secs(9_000));
/// assert_eq!(watermark.now(), Timestamp::from_secs(9_000));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Source {
    progress: Arc<Progress>,
    source: Arc<SourceState>,
    _handles: Arc<()>,
}

impl Source {
    /// Notes an event's timestamp. A late one moves nothing, but shows that the source is not idle.
    ///
    /// # Errors
    ///
    /// [`Rejection::TooNew`] if it is beyond [`max_skew`](WatermarkBuilder::max_skew) or
    /// [`max_jump`](WatermarkBuilder::max_jump). The call then moves no time.
    pub fn observe(&self, timestamp: Timestamp) -> Result<(), Rejection> {
        self.progress.observe(&self.source, timestamp)
    }

    /// Like [`observe`](Self::observe), for a gap known to be real: neither limit applies.
    pub fn advance_to(&self, timestamp: Timestamp) {
        self.progress.advance_to(&self.source, timestamp);
    }

    /// The newest timestamp that it has been given, if any. Keep it in a checkpoint, and give it to
    /// [`advance_to`](Self::advance_to) after a restart.
    pub fn newest(&self) -> Option<Timestamp> {
        self.source.newest()
    }

    /// Stops this source from holding time back or driving it, for good.
    ///
    /// Time stands still once no source is left. To expire everything at the end of the input, call
    /// `advance_to(Timestamp::MAX)` on each source instead.
    pub fn retire(&self) {
        self.progress.retire(&self.source);
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").finish_non_exhaustive()
    }
}

// The only user's code is the idle clock, and a panic there leaves nothing half changed.
impl UnwindSafe for Progress {}
impl RefUnwindSafe for Progress {}
