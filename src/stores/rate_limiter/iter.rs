//! The iterator over the keys of a [`RateLimiter`].

use super::{Decision, RateLimiter};
use crate::engines::limiter::{Demand, Purpose};
use crate::stores::common::{DefaultHashBuilder, StoreIter};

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
pub type RateLimiterIter<'a, K, S = DefaultHashBuilder> =
    StoreIter<'a, RateLimiter<K, S>, (K, Decision)>;

impl<'a, K: Clone + Send + Sync + 'static, S: Send + Sync + 'static> IntoIterator
    for &'a RateLimiter<K, S>
{
    type Item = (K, Decision);
    type IntoIter = RateLimiterIter<'a, K, S>;

    fn into_iter(self) -> Self::IntoIter {
        StoreIter::new(self, |limiter, from, keys| {
            let demand = Demand {
                cost: 1,
                quotas: &[],
                purpose: Purpose::Peek,
            };
            limiter.inner.table.visit(from, demand, |key, verdict| {
                keys.push_back((key.clone(), Decision(verdict)));
            })
        })
    }
}
