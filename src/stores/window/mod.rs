//! [`Window`]: one sequence ordered by timestamp, bounded by age, by count or by both.

mod builder;
mod iter;
mod view;
mod writer;

use std::time::Duration;

pub use builder::WindowBuilder;
pub use iter::WindowIter;
pub use view::WindowView;
pub use writer::Writer;

use super::common::{Engine, EngineRef, store_handle};
use crate::base::error::{ConfigError, Rejected};
use crate::base::time::Timestamp;
use crate::engines::window::{Change, Series};
use crate::series::writer::Sharded;

/// The newest entries of a stream, in the order of their timestamps. It trims itself as it is written.
///
/// Each core writes a shard of its own, and a [`read`](Self::read) sees all of them as one sequence.
/// Timestamps may come in any order. Entries with equal timestamps are all kept, and those from one
/// thread or one [`Writer`] stay in the order in which they were inserted.
///
/// Writes clone values where timestamps are far out of order, and may clone a few where one thread
/// writes through several shards. Values are dropped a chunk at a time, which is some time after they
/// have left.
///
/// * Ties of different threads are roughly in the order of their inserts, so at `max_len` each keeps about its
///   share.
/// * An entry outside `max_len` leaves as `Overflow`, or as `Expired` if its deadline has passed when it is
///   reported.
/// * A value is cloned up to once for each doubling of the window's size. A `Clone` that panics is counted, and the
///   entries stay where they were.
/// * Values in a live [`Writer`]'s open chunk are not dropped until it is full.
/// * An entry takes 8 bytes more if it was reserved, came far out of order, or its thread keeps changing shard.
/// * A `sweep` from the window's own listener returns at once. Any other follows up what its listener pushes out
///   for a few rounds.
///
/// ```
/// use std::time::Duration;
/// use transom::{ManualClock, Window};
///
/// let clock = ManualClock::default();
/// let window = Window::<u32>::builder()
///     .max_age(Duration::from_secs(60))
///     .clock(clock.clone())
///     .build()?;
/// for latency in [12, 7, 30] {
///     window.insert(latency);
///     clock.advance(Duration::from_secs(25));
/// }
///
/// let view = window.read();
/// assert_eq!(view.iter().map(|(_, latency)| *latency).collect::<Vec<_>>(), [7, 30]);
/// assert_eq!(view.count_within(Duration::from_secs(30)), 1);
/// # Ok::<(), transom::ConfigError>(())
/// ```
pub struct Window<V> {
    inner: EngineRef<Self>,
}

store_handle!(Window<V>, Series<V>, where V: Clone + Send + Sync + 'static);

impl<V: Clone + Send + Sync + 'static> Window<V> {
    /// Starts a window, which needs `max_age`, `max_len` or both.
    pub fn builder() -> WindowBuilder<V> {
        WindowBuilder::new()
    }

    /// Adds an entry, stamped with the store's time, or with the time of a trim's cut if that is later.
    #[inline]
    pub fn insert(&self, value: V) {
        self.inner.insert(self.inner.stamp(), value);
    }

    /// Adds an entry with a timestamp of its own, in any order.
    ///
    /// An entry that is already outside `max_len` is accepted, and leaves at once.
    ///
    /// # Errors
    ///
    /// [`TooOld`](crate::Rejection::TooOld) if the entry has already expired, or is older than the
    /// cut made by a trim or a raised bound. [`TooNew`](crate::Rejection::TooNew) if it is beyond
    /// `max_skew`.
    #[inline]
    pub fn insert_at(&self, timestamp: Timestamp, value: V) -> Result<(), Rejected<V>> {
        self.inner
            .admit(timestamp, value)
            .map(|value| self.inner.insert(timestamp, value))
    }

    /// A handle that owns a shard, for a thread that writes a lot.
    pub fn writer(&self) -> Writer<V> {
        Writer::new(&self.inner.arc())
    }

    /// The live entries at this moment. It copies none of them.
    pub fn read(&self) -> WindowView<V> {
        WindowView::new(self.inner.read())
    }

    /// Removes the entries older than `timestamp`, and refuses such entries from now on. Until the clock
    /// reaches `timestamp`, [`insert`](Self::insert) stamps its entries with it.
    ///
    /// [`Timestamp::MAX`], or one that is beyond `max_skew`, only empties the window, as `trim_to_len(0)` does.
    pub fn trim_before(&self, timestamp: Timestamp) {
        // Entries that were stamped with such a time would never expire.
        self.trim(match self.inner.is_out_of_reach(timestamp) {
            true => Change::TrimToLen(0),
            false => Change::TrimBefore(timestamp),
        });
    }

    /// Removes all but the newest `n` entries. An entry older than one of those removed is refused
    /// from now on.
    #[doc(alias = "clear")]
    pub fn trim_to_len(&self, n: usize) {
        self.trim(Change::TrimToLen(n));
    }

    fn trim(&self, trim: Change) {
        self.inner.change(trim);
        if self.inner.context().is_inline() {
            self.sweep();
        }
    }

    /// The bound on age, if there is one.
    pub fn max_age(&self) -> Option<Duration> {
        self.inner.limits().max_age.if_set()
    }

    /// The bound on count, if there is one.
    pub fn max_len(&self) -> Option<usize> {
        Some(self.inner.limits().max_len).filter(|&max_len| max_len != usize::MAX)
    }

    /// Changes the bound on age, or adds one. Reads follow at once, and a longer age brings nothing
    /// back.
    ///
    /// # Errors
    ///
    /// If `max_age` is zero.
    pub fn set_max_age(&self, max_age: Duration) -> Result<(), ConfigError> {
        let new = ConfigError::interval("max_age", max_age)?;
        let old = self.inner.change(Change::MaxAge(new)).max_age;
        self.inner.context().interval_changed("max_age", old, new);
        Ok(())
    }

    /// Changes the bound on count, or adds one. Reads follow at once, and a higher count brings
    /// nothing back.
    ///
    /// # Errors
    ///
    /// If `max_len` is zero.
    pub fn set_max_len(&self, max_len: usize) -> Result<(), ConfigError> {
        self.inner
            .change(Change::MaxLen(ConfigError::nonzero("max_len", max_len)?));
        Ok(())
    }
}
