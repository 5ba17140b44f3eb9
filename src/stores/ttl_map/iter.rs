//! The iterator of a [`TtlMap`].

use super::TtlMap;
use crate::stores::common::{DefaultHashBuilder, StoreIter};

/// Clones of a map's live entries, from [`TtlMap::iter`].
///
/// ```
/// let stock = transom::TtlMap::<&str, u32>::builder().max_len(10).build()?;
/// stock.insert("tea", 3);
/// stock.insert("jam", 4);
/// let mut total = 0;
/// for (_, count) in &stock {
///     total += count;
/// }
/// assert_eq!(total, 7);
/// # Ok::<(), transom::ConfigError>(())
/// ```
pub type TtlMapIter<'a, K, V, S = DefaultHashBuilder> = StoreIter<'a, TtlMap<K, V, S>, (K, V)>;

impl<'a, K, V, S> IntoIterator for &'a TtlMap<K, V, S>
where
    K: Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    S: Send + Sync + 'static,
{
    type Item = (K, V);
    type IntoIter = TtlMapIter<'a, K, V, S>;

    fn into_iter(self) -> Self::IntoIter {
        StoreIter::new(self, |map, from, copies| {
            map.inner.table.visit(from, |seen| {
                copies.push_back((seen.key().clone(), seen.value().clone()));
            })
        })
    }
}
