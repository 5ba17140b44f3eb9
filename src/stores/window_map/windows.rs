//! The iterator over the keys of a [`WindowMap`].

use super::{WindowMap, WindowMapView};
use crate::stores::common::{DefaultHashBuilder, StoreIter};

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
pub type WindowMapWindows<'a, K, V, S = DefaultHashBuilder> =
    StoreIter<'a, WindowMap<K, V, S>, (K, WindowMapView<V>)>;

impl<'a, K, V, S> IntoIterator for &'a WindowMap<K, V, S>
where
    K: Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    S: Send + Sync + 'static,
{
    type Item = (K, WindowMapView<V>);
    type IntoIter = WindowMapWindows<'a, K, V, S>;

    fn into_iter(self) -> Self::IntoIter {
        StoreIter::new(self, |map, from, windows| {
            map.inner.table.visit(from, |key, live, now| {
                windows.push_back((key.clone(), map.view(live, now)));
            })
        })
    }
}
