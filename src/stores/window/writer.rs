//! A handle that owns a shard.

use std::fmt;
use std::sync::Arc;

use crate::base::error::Rejected;
use crate::base::time::Timestamp;
use crate::engines::window::{OwnedShard, Series};
use crate::per_cpu::engine::Engine;

/// Writes to a shard of a [`Window`](super::Window) that no other handle writes to, so an insert
/// needs no atomic read-modify-write. It keeps the window alive, and may move between threads.
///
/// Others trim its shard while it is idle. When it is dropped its entries stay, and the shard is
/// reused.
///
/// ```
/// use transom::Window;
///
/// let window = Window::<u64>::builder().max_len(1_000).build()?;
/// let mut writer = window.writer();
/// let thread = std::thread::spawn(move || {
///     writer.reserve(100);
///     for latency in 0..100 {
///         writer.insert(latency);
///     }
/// });
/// thread.join().unwrap();
/// assert_eq!(window.read().len(), 100);
/// # Ok::<(), transom::ConfigError>(())
/// ```
pub struct Writer<V: Clone + Send + Sync + 'static> {
    shard: OwnedShard<V>,
    engine: Arc<Series<V>>,
}

impl<V: Clone + Send + Sync + 'static> Writer<V> {
    pub(super) fn new(engine: &Arc<Series<V>>) -> Self {
        Self {
            shard: engine.own_shard(),
            engine: Arc::clone(engine),
        }
    }

    /// Reads the store's clock.
    #[inline]
    pub fn now(&self) -> Timestamp {
        self.engine.context().now()
    }

    /// Adds an entry, stamped as by [`Window::insert`](super::Window::insert).
    #[inline]
    pub fn insert(&mut self, value: V) {
        self.add(self.engine.stamp(), value);
    }

    /// Adds an entry with a timestamp of its own, in any order.
    ///
    /// # Errors
    ///
    /// As for [`Window::insert_at`](super::Window::insert_at).
    #[inline(always)]
    pub fn insert_at(&mut self, timestamp: Timestamp, value: V) -> Result<(), Rejected<V>> {
        let value = self.engine.admit(timestamp, value)?;
        self.add(timestamp, value);
        Ok(())
    }

    #[inline(always)]
    fn add(&mut self, timestamp: Timestamp, value: V) {
        self.engine.insert_owned(&mut self.shard, timestamp, value);
    }

    /// Trims and allocates now, so that the next `n` inserts are wait-free. They do not allocate,
    /// pin, trim or call a listener, and they do not wake a sleeping sweeper.
    ///
    /// # Panics
    ///
    /// If the size of `n` entries overflows. As with a `Vec`, the process aborts if the allocator refuses them.
    pub fn reserve(&mut self, n: usize) {
        self.engine.reserve(&mut self.shard, n);
    }
}

impl<V: Clone + Send + Sync + 'static> Drop for Writer<V> {
    fn drop(&mut self) {
        self.engine.end_reservation(&mut self.shard);
    }
}

impl<V: Clone + Send + Sync + 'static> fmt::Debug for Writer<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer")
            .field("window", &self.engine.context().name)
            .field("shard", &self.shard.index())
            .finish_non_exhaustive()
    }
}

// A panic in the user's code never leaves a store half changed.
impl<V: Clone + Send + Sync + 'static> std::panic::UnwindSafe for Writer<V> {}
impl<V: Clone + Send + Sync + 'static> std::panic::RefUnwindSafe for Writer<V> {}
