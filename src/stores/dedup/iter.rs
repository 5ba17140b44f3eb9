//! The iterator of a [`Dedup`].

use std::fmt;
use std::iter::FusedIterator;

use super::Dedup;
use crate::base::time::Timestamp;
use crate::keyed::Cursor;
use crate::stores::common::DefaultHashBuilder;

/// Clones of the live ids, each with its deadline, from [`Dedup::iter`].
///
/// ```
/// use std::time::Duration;
/// use transom::{Dedup, ManualClock, Timestamp};
///
/// let seen = Dedup::<u64>::builder(Duration::from_secs(60)).clock(ManualClock::default()).build()?;
/// assert_eq!(seen.insert(&17), Ok(true));
/// assert!(seen.iter().eq([(17, Timestamp::from_secs(60))]));
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[must_use = "an iterator does nothing until it is consumed"]
pub struct DedupIter<'a, K, S = DefaultHashBuilder> {
    dedup: &'a Dedup<K, S>,
    cursor: Cursor<(K, Timestamp)>,
}

impl<K: Clone + Send + Sync + 'static, S: Send + Sync + 'static> Iterator for DedupIter<'_, K, S> {
    type Item = (K, Timestamp);

    fn next(&mut self) -> Option<Self::Item> {
        self.cursor.next(|from, copies| {
            self.dedup.inner.table.visit(from, |seen| {
                copies.push_back((seen.key().clone(), seen.deadline.timestamp()));
            })
        })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.cursor.size_hint()
    }
}

impl<K: Clone + Send + Sync + 'static, S: Send + Sync + 'static> FusedIterator
    for DedupIter<'_, K, S>
{
}

impl<'a, K: Clone + Send + Sync + 'static, S: Send + Sync + 'static> IntoIterator
    for &'a Dedup<K, S>
{
    type Item = (K, Timestamp);
    type IntoIter = DedupIter<'a, K, S>;

    fn into_iter(self) -> Self::IntoIter {
        DedupIter {
            dedup: self,
            cursor: Cursor::new(),
        }
    }
}

impl<K, S> fmt::Debug for DedupIter<'_, K, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DedupIter").finish_non_exhaustive()
    }
}
