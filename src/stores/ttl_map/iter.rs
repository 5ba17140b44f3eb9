//! The iterator of a [`TtlMap`].

use std::fmt;
use std::iter::FusedIterator;

use super::TtlMap;
use crate::keyed::Cursor;
use crate::stores::common::DefaultHashBuilder;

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
#[must_use = "an iterator does nothing until it is consumed"]
pub struct TtlMapIter<'a, K, V, S = DefaultHashBuilder> {
    map: &'a TtlMap<K, V, S>,
    cursor: Cursor<(K, V)>,
}

impl<K, V, S> Iterator for TtlMapIter<'_, K, V, S>
where
    K: Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    S: Send + Sync + 'static,
{
    type Item = (K, V);

    #[inline]
    fn next(&mut self) -> Option<(K, V)> {
        self.cursor.next(|from, copies| {
            self.map.inner.table.visit(from, |seen| {
                copies.push_back((seen.key().clone(), seen.value().clone()));
            })
        })
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.cursor.size_hint()
    }
}

impl<K, V, S> FusedIterator for TtlMapIter<'_, K, V, S>
where
    K: Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    S: Send + Sync + 'static,
{
}

impl<'a, K, V, S> IntoIterator for &'a TtlMap<K, V, S>
where
    K: Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    S: Send + Sync + 'static,
{
    type Item = (K, V);
    type IntoIter = TtlMapIter<'a, K, V, S>;

    fn into_iter(self) -> Self::IntoIter {
        TtlMapIter {
            map: self,
            cursor: Cursor::new(),
        }
    }
}

impl<K, V, S> fmt::Debug for TtlMapIter<'_, K, V, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TtlMapIter").finish_non_exhaustive()
    }
}
