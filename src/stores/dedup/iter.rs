//! The iterator of a [`Dedup`].

use super::Dedup;
use crate::base::time::Timestamp;
use crate::stores::common::{DefaultHashBuilder, StoreIter};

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
pub type DedupIter<'a, K, S = DefaultHashBuilder> = StoreIter<'a, Dedup<K, S>, (K, Timestamp)>;

impl<'a, K: Clone + Send + Sync + 'static, S: Send + Sync + 'static> IntoIterator
    for &'a Dedup<K, S>
{
    type Item = (K, Timestamp);
    type IntoIter = DedupIter<'a, K, S>;

    fn into_iter(self) -> Self::IntoIter {
        StoreIter::new(self, |dedup, from, copies| {
            dedup.inner.table.visit(from, |seen| {
                copies.push_back((seen.key().clone(), seen.deadline.timestamp()));
            })
        })
    }
}
