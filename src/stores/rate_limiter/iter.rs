//! The iterator over the keys of a [`RateLimiter`].

use std::fmt;
use std::iter::FusedIterator;

use super::{Decision, RateLimiter};
use crate::engines::limiter::{Demand, Purpose};
use crate::keyed::Cursor;
use crate::stores::common::DefaultHashBuilder;

/// A clone of each key of a limiter, with what `peek` would say, from [`RateLimiter::iter`].
///
/// It judges up to a few hundred keys at a time, by the builder's limits. For a key whose calls bring
/// their own, ask again with those.
///
/// ```
/// use std::time::Duration;
/// use transom::RateLimiter;
///
/// let limiter = RateLimiter::<String>::builder(2, Duration::from_secs(60)).build()?;
/// let plan = |user: &str| if user == "paid" { [100] } else { [2] };
/// for user in ["free", "paid", "free", "paid", "paid"] {
///     assert!(limiter.request(user).limits(&plan(user)).check().is_allowed());
/// }
/// let is_throttled = |user: &String| !limiter.request(user).limits(&plan(user)).peek().is_allowed();
/// let throttled: Vec<_> = limiter.iter().map(|(user, _)| user).filter(is_throttled).collect();
/// assert_eq!(throttled, ["free"]);
/// assert_eq!(limiter.iter().map(|(_, now)| now.used()).sum::<u64>(), 5);
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[must_use = "an iterator does nothing until it is consumed"]
pub struct RateLimiterIter<'a, K, S = DefaultHashBuilder> {
    limiter: &'a RateLimiter<K, S>,
    cursor: Cursor<(K, Decision)>,
}

impl<K: Clone + Send + Sync + 'static, S: Send + Sync + 'static> Iterator
    for RateLimiterIter<'_, K, S>
{
    type Item = (K, Decision);

    fn next(&mut self) -> Option<Self::Item> {
        let demand = Demand {
            cost: 1,
            quotas: &[],
            purpose: Purpose::Peek,
        };
        self.cursor.next(|from, keys| {
            self.limiter
                .inner
                .table
                .visit(from, demand, |key, verdict| {
                    keys.push_back((key.clone(), Decision(verdict)));
                })
        })
    }
}

impl<K, S> FusedIterator for RateLimiterIter<'_, K, S> where Self: Iterator {}

impl<'a, K: Clone + Send + Sync + 'static, S: Send + Sync + 'static> IntoIterator
    for &'a RateLimiter<K, S>
{
    type Item = (K, Decision);
    type IntoIter = RateLimiterIter<'a, K, S>;

    fn into_iter(self) -> Self::IntoIter {
        RateLimiterIter {
            limiter: self,
            cursor: Cursor::new(),
        }
    }
}

impl<K, S> fmt::Debug for RateLimiterIter<'_, K, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimiterIter").finish_non_exhaustive()
    }
}
