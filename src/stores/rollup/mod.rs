//! [`Rollup`]: a window that keeps only summaries.

mod builder;
mod slots;
mod writer;

use std::ops::RangeBounds;
use std::time::Duration;

pub use builder::RollupBuilder;
pub use slots::RollupSlots;
pub use writer::RollupWriter;

use super::common::{Engine, EngineRef, closed, store_handle};
use crate::base::error::Rejected;
use crate::base::summary::Summary;
use crate::base::time::{Span, Timestamp};
use crate::engines::rollup::RollupSeries;
use crate::series::writer::Sharded;

/// A window that keeps one [`Summary`] for each slot of time, and lets the values go. Its memory follows
/// the number of slots, whatever the rate.
///
/// Time is cut into slots of `resolution`, from the Unix epoch. A rollup answers as a
/// [`Window`](super::Window) would if each timestamp were moved to the last nanosecond of its slot. So
/// [`summarize_within`](Self::summarize_within), or a range with an open end, includes every live insert
/// that has returned, while `..=now` leaves out the current slot.
///
/// Each core writes a shard of its own. A value whose `add` panics is skipped, and counted in
/// [`Stats::panics`](crate::Stats::panics) by the first read, sweep or write that comes to add it.
///
/// * A value is also skipped if its summary's `default` panics. It stays in
///   [`Stats::accepted`](crate::Stats::accepted).
/// * If `merge` or `clone` panics in a write, that is counted, and both summaries are kept. If it always does,
///   memory grows.
/// * Under [`Delivery::OnSweep`](crate::Delivery::OnSweep), values that have destructors wait for a sweep, so
///   memory follows the rate until then. Writes still drop summaries.
/// * It has no listener and sends no audit event, since it has let go of the values that expire. `sweep_at_most`
///   counts time slots.
///
/// ```
/// use std::time::Duration;
/// use transom::{Histogram, Rollup};
///
/// let (minute, day) = (Duration::from_secs(60), Duration::from_secs(86_400));
/// let latencies = Rollup::<u64, Histogram<u64>>::builder(day, minute).build()?;
/// (1..=1_000).for_each(|micros| latencies.insert(micros));
///
/// let p99 = latencies.summarize_within(60 * minute).quantile(0.99);
/// assert!(p99.is_some_and(|micros| micros.abs_diff(990) <= 9));
/// # Ok::<(), transom::ConfigError>(())
/// ```
pub struct Rollup<V, S> {
    inner: EngineRef<Self>,
}

store_handle!(Rollup<V, S>, RollupSeries<V, S>, where V: Send + Sync + 'static, S: Summary<V>);

impl<V: Send + Sync + 'static, S: Summary<V>> Rollup<V, S> {
    /// Starts a rollup that keeps each slot of `resolution` until its end is `max_age` old.
    pub fn builder(max_age: Duration, resolution: Duration) -> RollupBuilder<V, S> {
        RollupBuilder::new(max_age, resolution)
    }

    /// Adds a value to the current slot.
    #[inline]
    pub fn insert(&self, value: V) {
        let timestamp = self.inner.context().clock.stamp_now();
        self.inner.insert(timestamp, value);
    }

    /// Adds a value to the slot of `timestamp`, in any order.
    ///
    /// # Errors
    ///
    /// [`TooOld`](crate::Rejection::TooOld) if the slot has expired, and
    /// [`TooNew`](crate::Rejection::TooNew) if the timestamp itself is beyond `max_skew`.
    #[inline]
    pub fn insert_at(&self, timestamp: Timestamp, value: V) -> Result<(), Rejected<V>> {
        let value = self.inner.admit(timestamp, value)?;
        self.inner.insert(timestamp, value);
        Ok(())
    }

    /// A handle that owns a shard, for a thread that writes a lot.
    pub fn writer(&self) -> RollupWriter<V, S> {
        RollupWriter::new(&self.inner.arc())
    }

    /// The summary of the live slots whose last nanosecond is in `range`.
    ///
    /// It takes the logarithm of the number of slots, and adds up to 1,024 values for each shard.
    ///
    /// # Panics
    ///
    /// If the summary's `merge` does. That spoils no later answer.
    pub fn summarize(&self, range: impl RangeBounds<Timestamp>) -> S {
        self.inner.summarize(|_| closed(range))
    }

    /// Like [`summarize`](Self::summarize), for the slots that a `max_age` of `age` would keep.
    pub fn summarize_within(&self, age: Duration) -> S {
        self.inner
            .summarize(|now| Span::from(age).oldest_live(now)..=Timestamp::MAX)
    }

    /// The slots that [`summarize`](Self::summarize) would cover, oldest first, each with its start.
    /// Those that had no insert are left out.
    pub fn slots(&self, range: impl RangeBounds<Timestamp>) -> RollupSlots<V, S> {
        RollupSlots::new(self.inner.slots(closed(range)), self.inner.resolution)
    }

    /// How long a slot is kept after its end.
    pub fn max_age(&self) -> Duration {
        self.inner.max_age.into()
    }

    /// The length of a slot.
    pub fn resolution(&self) -> Duration {
        self.inner.resolution.into()
    }
}
