//! What a range of entries can be reduced to.

use super::time::Timestamp;

/// Something that a view can work out over a range of entries, such as their sum or their percentiles.
///
/// A store keeps the summaries of stretches of entries that reads have asked for, and merges them. So a
/// summary must not depend on the order of its entries, or on how they are grouped. [`Totals`](crate::Totals)
/// and [`Histogram`](crate::Histogram) are built in, and a tuple of summaries is one too.
///
/// A kept summary is dropped with its entries, by whichever call frees them.
///
/// That is so under [`Delivery::OnSweep`](crate::Delivery::OnSweep) too. A rollup seldom copies a summary that
/// reports many [`heap_bytes`](Self::heap_bytes), so one that grows with its values should report them.
///
/// ```
/// use transom::{Summary, Timestamp, Totals, Window};
///
/// #[derive(Clone)]
/// struct Request {
///     bytes: u32,
///     failed: bool,
/// }
///
/// #[derive(Clone, Default)]
/// struct Traffic {
///     bytes: Totals<u32>,
///     failures: u64,
/// }
///
/// impl Summary<Request> for Traffic {
///     fn add(&mut self, timestamp: Timestamp, request: &Request) {
///         self.bytes.add(timestamp, &request.bytes);
///         self.failures += u64::from(request.failed);
///     }
///
///     fn merge(&mut self, other: &Self) {
///         self.bytes.merge(&other.bytes);
///         self.failures += other.failures;
///     }
/// }
///
/// let requests = Window::builder().max_len(1_000).build()?;
/// requests.insert(Request { bytes: 300, failed: false });
/// requests.insert(Request { bytes: 20, failed: true });
/// let traffic: Traffic = requests.read().summarize(..);
/// assert_eq!((traffic.bytes.sum(), traffic.failures), (320, 1));
/// # Ok::<(), transom::ConfigError>(())
/// ```
pub trait Summary<V>: Clone + Default + Send + Sync + 'static {
    /// Takes in one entry. The default value has none.
    fn add(&mut self, timestamp: Timestamp, value: &V);

    /// Takes in the entries of `other`. It is called in any order and grouping.
    fn merge(&mut self, other: &Self);

    /// The memory that it owns, beyond its own size. A store keeps a summary only where that is much less
    /// than the entries take.
    fn heap_bytes(&self) -> usize {
        0
    }
}

macro_rules! tuples {
    ($(($($part:ident $index:tt),+))+) => {$(
        impl<V, $($part: Summary<V>),+> Summary<V> for ($($part,)+) {
            #[inline]
            fn add(&mut self, timestamp: Timestamp, value: &V) {
                $(self.$index.add(timestamp, value);)+
            }

            fn merge(&mut self, other: &Self) {
                $(self.$index.merge(&other.$index);)+
            }

            fn heap_bytes(&self) -> usize {
                0_usize $(.saturating_add(self.$index.heap_bytes()))+
            }
        }
    )+};
}

tuples! {
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}
