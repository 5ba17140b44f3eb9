//! The iterator over the keys of a [`RollupMap`].

use super::{RollupMap, RollupMapView};
use crate::base::summary::Summary;
use crate::stores::common::{DefaultHashBuilder, StoreIter};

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
pub type RollupMapIter<'a, K, V, S, H = DefaultHashBuilder> =
    StoreIter<'a, RollupMap<K, V, S, H>, (K, RollupMapView<V, S>)>;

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
        StoreIter::new(self, |map, from, views| {
            let table = &map.inner.table;
            table.visit_contents(from, |key, contents| {
                let now = table.context().now();
                if let Some(live) = contents.if_live(&table.settings, now) {
                    views.push_back((key.clone(), map.view(Some(live.share()), now)));
                }
            })
        })
    }
}
