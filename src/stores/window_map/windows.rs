//! The iterator over the keys of a [`WindowMap`].

use std::fmt;
use std::iter::FusedIterator;

use super::{WindowMap, WindowMapView};
use crate::keyed::Cursor;
use crate::stores::common::DefaultHashBuilder;

/// A clone of each key of a map with a view of its entries, from [`WindowMap::iter`].
///
/// It takes the views of up to a few hundred keys at a time, and keeps their memory until it has
/// given them out.
///
/// ```
/// let payments = transom::WindowMap::<String, u64>::builder().max_len(10).build()?;
/// for (card, amount) in [("a", 40), ("b", 5), ("a", 75)] {
///     payments.insert(card, amount);
/// }
/// let busiest = payments.iter().max_by_key(|(_, window)| window.len());
/// assert_eq!(busiest.map(|(card, _)| card).as_deref(), Some("a"));
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[must_use = "an iterator does nothing until it is consumed"]
pub struct WindowMapWindows<'a, K, V, S = DefaultHashBuilder> {
    map: &'a WindowMap<K, V, S>,
    cursor: Cursor<(K, WindowMapView<V>)>,
}

impl<K, V, S> Iterator for WindowMapWindows<'_, K, V, S>
where
    K: Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    S: Send + Sync + 'static,
{
    type Item = (K, WindowMapView<V>);

    fn next(&mut self) -> Option<Self::Item> {
        self.cursor.next(|from, windows| {
            self.map.inner.table.visit(from, |key, live, now| {
                windows.push_back((key.clone(), self.map.view(live, now)));
            })
        })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.cursor.size_hint()
    }
}

impl<K, V, S> FusedIterator for WindowMapWindows<'_, K, V, S> where Self: Iterator {}

impl<'a, K, V, S> IntoIterator for &'a WindowMap<K, V, S>
where
    K: Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    S: Send + Sync + 'static,
{
    type Item = (K, WindowMapView<V>);
    type IntoIter = WindowMapWindows<'a, K, V, S>;

    fn into_iter(self) -> Self::IntoIter {
        WindowMapWindows {
            map: self,
            cursor: Cursor::new(),
        }
    }
}

impl<K, V, S> fmt::Debug for WindowMapWindows<'_, K, V, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WindowMapWindows").finish_non_exhaustive()
    }
}
