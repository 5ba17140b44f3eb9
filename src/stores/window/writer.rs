//! A handle that owns a shard.

use std::fmt;
use std::sync::Arc;

use crate::base::error::Rejected;
use crate::base::time::Timestamp;
use crate::engines::window::Series;
use crate::per_cpu::engine::Engine;
use crate::series::writer::ShardWriter;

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
pub struct Writer<V: Clone + Send + Sync + 'static>(ShardWriter<Series<V>>);

impl<V: Clone + Send + Sync + 'static> Writer<V> {
    pub(super) fn new(engine: &Arc<Series<V>>) -> Self {
        Self(ShardWriter::new(engine))
    }

    /// Reads the store's clock.
    #[inline]
    pub fn now(&self) -> Timestamp {
        self.0.engine().context().now()
    }

    /// Adds an entry, stamped as by [`Window::insert`](super::Window::insert).
    #[inline]
    pub fn insert(&mut self, value: V) {
        self.0.insert(self.0.engine().stamp(), value);
    }

    /// Adds an entry with a timestamp of its own, in any order.
    ///
    /// # Errors
    ///
    /// As for [`Window::insert_at`](super::Window::insert_at).
    #[inline(always)]
    pub fn insert_at(&mut self, timestamp: Timestamp, value: V) -> Result<(), Rejected<V>> {
        let value = self.0.engine().admit(timestamp, value)?;
        self.0.insert(timestamp, value);
        Ok(())
    }

    /// Trims and allocates now, so that the next `n` inserts are wait-free. They do not allocate,
    /// pin, trim or call a listener, and they do not wake a sleeping sweeper.
    ///
    /// The next `reserve` wakes it, as does dropping the writer. Until then a read takes a step for each chunk of
    /// these inserts, and sorts those that are out of order.
    ///
    /// # Panics
    ///
    /// If the size of `n` entries overflows. As with a `Vec`, the process aborts if the allocator refuses them.
    pub fn reserve(&mut self, n: usize) {
        self.0.reserve(n);
    }
}

impl<V: Clone + Send + Sync + 'static> fmt::Debug for Writer<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer")
            .field("window", &self.0.engine().context().name)
            .field("shard", &self.0.shard())
            .finish_non_exhaustive()
    }
}

// A panic in the user's code never leaves a store half changed.
impl<V: Clone + Send + Sync + 'static> std::panic::UnwindSafe for Writer<V> {}
impl<V: Clone + Send + Sync + 'static> std::panic::RefUnwindSafe for Writer<V> {}
