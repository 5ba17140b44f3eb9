//! What one key of a [`WindowMap`](super::WindowMap) held at one moment.

use std::fmt;
use std::ops::Range;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Weak;

use super::WindowMapIter;
use crate::base::summary::Summary;
use crate::base::time::Timestamp;
use crate::engines::window_map::{Garbage, SharedValues};
use crate::reclaim::DropQueue;
use crate::stores::common::{Ranked, summary_methods, view_methods};

/// One key's live entries as of one call, oldest first, with the methods of a
/// [`WindowView`](crate::WindowView).
///
/// It copies nothing, never changes, and keeps alive only its own key's memory.
///
/// ```
/// use std::time::Duration;
/// use transom::{ManualClock, WindowMap};
///
/// let clock = ManualClock::default();
/// let visits = WindowMap::<u32, &str>::builder().max_len(10).clock(clock.clone()).build()?;
/// visits.insert(&7, "/");
/// clock.advance(Duration::from_secs(90));
/// visits.insert(&7, "/cart");
///
/// let view = visits.read(&7);
/// assert_eq!((view.len(), view.count_within(Duration::from_secs(60))), (2, 1));
/// let newest = view.newest();
/// assert_eq!(newest.map(|(_, page)| *page), Some("/cart"));
/// # Ok::<(), transom::ConfigError>(())
/// ```
///
/// What it lends cannot outlive it:
///
/// ```compile_fail,E0505
/// # let visits = transom::WindowMap::<u32, &str>::builder().max_len(10).build()?;
/// let view = visits.read(&7);
/// let newest = view.newest();
/// drop(view);
/// assert_eq!(newest.map(|(_, page)| *page), Some("/cart"));
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[must_use]
pub struct WindowMapView<V> {
    pub(super) values: SharedValues<V>,
    pub(super) now: Timestamp,
    /// The map's drop queue under `Delivery::OnSweep`, where only a sweep may run destructors.
    pub(super) drop_queue: Option<Weak<DropQueue<Garbage<V>>>>,
}

impl<V> WindowMapView<V> {
    view_methods!(V, WindowMapIter);
    summary_methods!(V);

    fn summarize_between<S: Summary<V>>(&self, from: Timestamp, to: Option<Timestamp>) -> S {
        self.values.get().summarize(from, to)
    }
}

impl<V> Ranked for WindowMapView<V> {
    type Iter<'a>
        = WindowMapIter<'a, V>
    where
        V: 'a;

    fn judged_at(&self) -> Timestamp {
        self.now
    }

    fn total(&self) -> usize {
        self.values.get().len()
    }

    fn rank(&self, timestamp: Timestamp) -> usize {
        self.total() - self.values.get().since(timestamp).len()
    }

    fn entries(&self, ranks: Range<usize>) -> WindowMapIter<'_, V> {
        self.values.get().range(ranks)
    }
}

impl<'a, V> IntoIterator for &'a WindowMapView<V> {
    type Item = (Timestamp, &'a V);
    type IntoIter = WindowMapIter<'a, V>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<V> Drop for WindowMapView<V> {
    fn drop(&mut self) {
        if let Some(last) = self.values.release()
            && let Some(queue) = self.drop_queue.as_ref().and_then(Weak::upgrade)
        {
            queue.push(Garbage::Block(last));
        }
    }
}

impl<V> fmt::Debug for WindowMapView<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WindowMapView")
            .field("now", &self.now())
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}

// It never changes, so a panic cannot leave it half changed.
impl<V: RefUnwindSafe> UnwindSafe for WindowMapView<V> {}
impl<V: RefUnwindSafe> RefUnwindSafe for WindowMapView<V> {}
