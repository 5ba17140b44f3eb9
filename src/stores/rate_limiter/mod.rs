//! [`RateLimiter`]: an exact sliding log for each key.

#[cfg(feature = "tokio")]
mod acquire;
mod builder;
mod decision;
mod iter;
mod request;
mod reservation;

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

pub use self::builder::RateLimiterBuilder;
pub use self::decision::{Decision, Refusal};
pub use self::iter::RateLimiterIter;
pub use self::request::RateLimitRequest;
pub use self::reservation::Reservation;
use super::common::{DefaultHashBuilder, EngineRef, Keyed, store_handle};
use crate::engines::limiter::{Leases, Limiter};

type Inner<K, S> = Keyed<Arc<Limiter<K>>, S, Leases<K>>;

/// An exact rate limit per key: no span of length `per` ever holds more than `limit`, and a call that
/// fits is never refused.
///
/// A key can have [several limits](RateLimiterBuilder::and). A [`request`](Self::request) can bring its
/// own, be refunded, or book a later time.
///
/// It keeps one record for each allowed call, whatever its cost, until that call is `per` old, or with a
/// [`resolution`](RateLimiterBuilder::resolution) one for each slot. A refused call is not recorded. In
/// [`stats`](Self::stats) an entry is an allowed call. It counts as expired after the longest span, at its
/// key's next change or when the key has none left, and as removed if it is cancelled.
///
/// * No call's work follows the limit, beyond a logarithm. A steady key with exact limits of up to a thousand calls
///   does not allocate. A correction or a booking copies a bounded number of its key's calls.
/// * A call is judged at the time that it read. If it overlaps a `peek` at a later time, it may count a call that
///   the `peek` found too old.
/// * A key whose calls have all expired keeps about 100 bytes while a reservation is open, and for a second after.
///   One whose calls were all cancelled may keep them for up to a span. Neither counts towards `max_keys` or
///   `key_count`.
/// * An excess in [`settle`](crate::Reservation::settle) is not a call in `stats`.
/// * On a [`Watermark`](crate::Watermark) that has yet to move, calls count from the newest timestamp heard. A key
///   that this leaves ahead of the watermark by its shortest span or more is forgotten.
///
/// ```
/// use std::time::Duration;
/// use transom::{ManualClock, RateLimiter};
///
/// let clock = ManualClock::default();
/// let limiter = RateLimiter::<String>::builder(2, Duration::from_secs(60)).clock(clock.clone()).build()?;
/// assert!(limiter.check("ada").is_allowed());
/// clock.advance(Duration::from_secs(10));
/// assert!(limiter.check("ada").is_allowed());
/// assert_eq!(limiter.check("ada").retry_after(), Some(Duration::from_secs(50)));
/// # Ok::<(), transom::ConfigError>(())
/// ```
pub struct RateLimiter<K, S = DefaultHashBuilder> {
    inner: EngineRef<Self>,
}

store_handle!(RateLimiter<K, S>, Inner<K, S>, where K: Send + Sync + 'static, S: Send + Sync + 'static);

impl<K: Hash + Eq + Send + Sync + 'static, S: BuildHasher + Send + Sync + 'static>
    RateLimiter<K, S>
{
    /// A call for `key`, which can be given a cost and limits of its own, and be checked or reserved.
    #[inline]
    pub fn request<'a, Q>(&'a self, key: &'a Q) -> RateLimitRequest<'a, K, Q, S>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        RateLimitRequest {
            limiter: self,
            key,
            cost: 1,
            limits: &[],
        }
    }

    /// Records a call of cost 1, if it fits.
    #[inline]
    pub fn check<Q>(&self, key: &Q) -> Decision
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized,
    {
        self.check_n(key, 1)
    }

    /// Records a call of `cost`, if all of it fits. A cost of zero is allowed, and records nothing.
    #[inline]
    pub fn check_n<Q>(&self, key: &Q, cost: u64) -> Decision
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized,
    {
        self.request(key).cost(cost).check()
    }

    /// Like [`check_n`](Self::check_n), with `limit` in place of the builder's first for this call.
    #[inline]
    pub fn check_with<Q>(&self, key: &Q, cost: u64, limit: u64) -> Decision
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized,
    {
        self.request(key).cost(cost).limits(&[limit]).check()
    }

    /// Whether [`check`](Self::check) would fit the key's limit now. It records nothing, so
    /// [`remaining`](Decision::remaining) is all that the key has left. It ignores `max_keys`.
    pub fn peek<Q>(&self, key: &Q) -> Decision
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.request(key).peek()
    }

    /// Each key that has a live call throughout, once and in no order, with what [`peek`](Self::peek) says.
    pub fn iter(&self) -> RateLimiterIter<'_, K, S>
    where
        K: Clone,
    {
        self.into_iter()
    }

    /// Forgets the key's calls, and returns `true` if any still counted. Tasks that wait keep their places.
    pub fn remove<Q>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.inner.table.remove(self.inner.hash(key), key)
    }

    /// Forgets every key's calls. A key that is checked meanwhile may stay.
    pub fn clear(&self) {
        self.inner.table.clear();
    }

    /// [Removes](Self::remove) each key that `keep` turns down. One that is checked meanwhile may stay.
    ///
    /// `keep` holds nothing up, and may use the store.
    pub fn retain(&self, keep: impl FnMut(&K) -> bool)
    where
        K: Clone,
    {
        self.inner.table.retain(keep);
    }

    /// The keys held. It includes idle ones until they are trimmed, so it is exact after a sweep.
    pub fn key_count(&self) -> usize {
        self.inner.table.len()
    }

    /// The builder's first limit.
    pub fn limit(&self) -> u64 {
        self.inner.table.limits().each()[0].quota
    }

    /// The span that the first limit applies to.
    pub fn per(&self) -> Duration {
        self.inner.table.limits().each()[0].lifetime.per.into()
    }
}
