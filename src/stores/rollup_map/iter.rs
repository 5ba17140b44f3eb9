//! The iterator over the keys of a [`RollupMap`].

use std::fmt;
use std::iter::FusedIterator;

use super::{RollupMap, RollupMapView};
use crate::base::summary::Summary;
use crate::keyed::Cursor;
use crate::stores::common::DefaultHashBuilder;

/// A clone of each key of a map with a view of its tiers, from [`RollupMap::iter`].
///
/// It takes the views of up to a few hundred keys at a time, and keeps their memory until it has
/// given them out.
///
/// ```
/// use std::time::Duration;
/// use transom::{RollupMap, Totals};
///
/// let minute = Duration::from_secs(60);
/// let spend = RollupMap::<String, u64, Totals<u64>>::builder(60 * minute, minute).build()?;
/// for (card, amount) in [("a", 40), ("b", 90), ("a", 75)] {
///     spend.insert(card, amount);
/// }
/// let heaviest = spend.iter().max_by_key(|(_, view)| view.summarize(..).sum());
/// assert_eq!(heaviest.map(|(card, _)| card).as_deref(), Some("a"));
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[must_use = "an iterator does nothing until it is consumed"]
pub struct RollupMapIter<'a, K, V, S, H = DefaultHashBuilder> {
    map: &'a RollupMap<K, V, S, H>,
    cursor: Cursor<(K, RollupMapView<V, S>)>,
}

impl<K, V, S, H> Iterator for RollupMapIter<'_, K, V, S, H>
where
    K: Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: Summary<V>,
    H: Send + Sync + 'static,
{
    type Item = (K, RollupMapView<V, S>);

    fn next(&mut self) -> Option<Self::Item> {
        let table = &self.map.inner.table;
        self.cursor.next(|from, views| {
            table.visit_contents(from, |key, contents| {
                let now = table.context().now();
                if let Some(live) = contents.if_live(&table.settings, now) {
                    views.push_back((key.clone(), self.map.view(Some(live.share()), now)));
                }
            })
        })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.cursor.size_hint()
    }
}

impl<K, V, S, H> FusedIterator for RollupMapIter<'_, K, V, S, H> where Self: Iterator {}

impl<'a, K, V, S, H> IntoIterator for &'a RollupMap<K, V, S, H>
where
    K: Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: Summary<V>,
    H: Send + Sync + 'static,
{
    type Item = (K, RollupMapView<V, S>);
    type IntoIter = RollupMapIter<'a, K, V, S, H>;

    fn into_iter(self) -> Self::IntoIter {
        RollupMapIter {
            map: self,
            cursor: Cursor::new(),
        }
    }
}

impl<K, V, S, H> fmt::Debug for RollupMapIter<'_, K, V, S, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RollupMapIter").finish_non_exhaustive()
    }
}
