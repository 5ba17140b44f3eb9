//! A handle that owns a shard of a rollup.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use crate::base::error::Rejected;
use crate::base::summary::Summary;
use crate::base::time::Timestamp;
use crate::engines::rollup::RollupSeries;
use crate::per_cpu::engine::Engine;
use crate::series::writer::ShardWriter;

/// Writes to a shard of a [`Rollup`](super::Rollup) that no other handle writes to, so an insert needs no
/// atomic read-modify-write. It keeps the rollup alive, and may move between threads.
///
/// Reads see its inserts at once. While it is idle it holds up to 1,024 values and 16 slots, which it
/// gives up when it is dropped.
///
/// ```
/// use std::time::Duration;
/// use transom::{Rollup, Totals};
///
/// let second = Duration::from_secs(1);
/// let bytes = Rollup::<u64, Totals<u64>>::builder(60 * second, second).build()?;
/// let mut writer = bytes.writer();
/// (1..=100).for_each(|sent| writer.insert(sent));
/// assert_eq!(bytes.summarize(..).sum(), 5_050);
/// # Ok::<(), transom::ConfigError>(())
/// ```
pub struct RollupWriter<V: Send + Sync + 'static, S: Summary<V>>(ShardWriter<RollupSeries<V, S>>);

impl<V: Send + Sync + 'static, S: Summary<V>> RollupWriter<V, S> {
    pub(super) fn new(engine: &Arc<RollupSeries<V, S>>) -> Self {
        Self(ShardWriter::new(engine))
    }

    /// Reads the store's clock.
    #[inline]
    pub fn now(&self) -> Timestamp {
        self.0.engine().context().now()
    }

    /// Adds a value to the current slot.
    #[inline]
    pub fn insert(&mut self, value: V) {
        let timestamp = self.0.engine().context().clock.stamp_now();
        self.0.insert(timestamp, value);
    }

    /// Adds a value to the slot of `timestamp`, in any order.
    ///
    /// # Errors
    ///
    /// As for [`Rollup::insert_at`](super::Rollup::insert_at).
    #[inline]
    pub fn insert_at(&mut self, timestamp: Timestamp, value: V) -> Result<(), Rejected<V>> {
        let value = self.0.engine().admit(timestamp, value)?;
        self.0.insert(timestamp, value);
        Ok(())
    }

    /// Allocates now, so that the next `n` inserts are wait-free. They do not allocate, pin or call the
    /// summary, and they do not wake a sleeping sweeper. Each read adds them up again, until a later call
    /// on this writer folds all `n` at once.
    ///
    /// # Panics
    ///
    /// If the size of `n` values overflows. As with a `Vec`, the process aborts if the allocator refuses them.
    pub fn reserve(&mut self, n: usize) {
        self.0.reserve(n);
    }
}

impl<V: Send + Sync + 'static, S: Summary<V>> fmt::Debug for RollupWriter<V, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.0.engine().context().name;
        f.debug_struct("RollupWriter")
            .field("rollup", name)
            .finish_non_exhaustive()
    }
}

// A panic in the user's code never leaves a store half changed.
impl<V: Send + Sync + 'static, S: Summary<V>> UnwindSafe for RollupWriter<V, S> {}
impl<V: Send + Sync + 'static, S: Summary<V>> RefUnwindSafe for RollupWriter<V, S> {}
