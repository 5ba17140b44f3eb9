//! [`RateLimiter`]: an exact sliding log for each key.

#[cfg(feature = "serde")]
mod saved;

use std::borrow::Borrow;
use std::cell::Cell;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use super::common::{
    DefaultHashBuilder, Keyed, Options, builder_options, keyed_builder, store_handle,
};
use crate::base::error::{ConfigError, Rejection};
use crate::base::report::Count;
use crate::base::time::{Span, Timestamp};
use crate::cores::keyed::{self, Bounds, Logs, Pace, Records, Table, WhenFull};

/// An exact rate limit per key: no span of length `per` ever holds more than `limit`, and a call that
/// fits is never refused.
///
/// It keeps one record for each allowed call, whatever its cost, until that call is `per` old. A
/// refused call is not recorded. In [`stats`](Self::stats) an entry is such a record, and it counts
/// as expired at its key's next allowed call, or when the key has none left.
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
pub struct RateLimiter<K: Send + Sync + 'static, S = DefaultHashBuilder> {
    /// Each record is the key's running total of costs, wrapping. The policy is the limit.
    inner: Arc<Keyed<Logs<K, u64>, S, u64>>,
}

store_handle!(RateLimiter<K, S>, Keyed<Logs<K, u64>, S, u64>, where K: Send + Sync + 'static, S: Send + Sync + 'static);

/// A [`RateLimiter`]'s answer to one call.
///
/// ```
/// use std::time::Duration;
/// use transom::{RateLimiter, Refusal};
///
/// let limiter = RateLimiter::<u32>::builder(10, Duration::from_secs(60)).build()?;
/// assert_eq!(limiter.check_n(&1, 4).remaining(), 6);
/// assert_eq!(limiter.check_n(&1, 7).reason(), Some(Refusal::OverLimit));
/// assert_eq!(limiter.check_n(&1, 11).reason(), Some(Refusal::NeverFits));
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decision {
    remaining: u64,
    reason: Option<Refusal>,
    retry_after: Option<Duration>,
}

impl Decision {
    /// Whether the call may go ahead.
    pub fn is_allowed(&self) -> bool {
        self.reason.is_none()
    }

    /// How much of the limit is left after this call.
    pub fn remaining(&self) -> u64 {
        self.remaining
    }

    /// For [`Refusal::OverLimit`], the exact wait until the same call fits, if no other is allowed
    /// first. Otherwise `None`.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// Why the call was refused, if it was.
    pub fn reason(&self) -> Option<Refusal> {
        self.reason
    }
}

/// Why a [`RateLimiter`] refused a call.
///
/// ```
/// use std::time::Duration;
/// use transom::{RateLimiter, Refusal};
///
/// let limiter = RateLimiter::<u32>::builder(10, Duration::from_secs(60)).max_keys(1).build()?;
/// assert!(limiter.check(&1).is_allowed());
/// assert_eq!(limiter.check(&2).reason(), Some(Refusal::Full));
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Refusal {
    /// The key has used too much of its limit for now.
    OverLimit,
    /// The cost is more than the whole limit.
    NeverFits,
    /// The key is new, and `max_keys` others are live.
    Full,
}

/// Judges a call against a key's live records, and gives the key's running total before it.
#[inline]
fn judge(
    live: &Records<'_, u64>,
    (cost, limit): (u64, u64),
    per: Span,
    now: Timestamp,
) -> (Decision, u64) {
    let expired = live.previous().copied().unwrap_or(0);
    let total = live.last().map_or(expired, |(_, total)| *total);
    let used = total.wrapping_sub(expired);
    let remaining = limit.saturating_sub(used);
    let decision = if cost > limit {
        Decision {
            remaining,
            reason: Some(Refusal::NeverFits),
            retry_after: None,
        }
    } else if cost <= remaining {
        Decision {
            remaining: remaining - cost,
            reason: None,
            retry_after: None,
        }
    } else {
        let excess = used - (limit - cost);
        let last_to_go =
            live.get(live.count_while(|_, total| total.wrapping_sub(expired) < excess));
        let fits_at = last_to_go.and_then(|(timestamp, _)| per.after(timestamp).arrival());
        let wait = fits_at.map_or(Duration::MAX, |fits_at| fits_at.duration_since(now));
        Decision {
            remaining,
            reason: Some(Refusal::OverLimit),
            retry_after: Some(wait),
        }
    };
    (decision, total)
}

impl<K: Send + Sync + 'static> RateLimiter<K> {
    /// A builder for a limiter that allows each key `limit` in any span of length `per`.
    pub fn builder(limit: u64, per: Duration) -> RateLimiterBuilder<K> {
        let settings = Settings {
            limit,
            per,
            max_keys: None,
        };
        RateLimiterBuilder {
            settings,
            options: Options::new("RateLimiter"),
            hasher: DefaultHashBuilder::default(),
        }
    }
}

impl<K: Hash + Eq + Send + Sync + 'static, S: BuildHasher> RateLimiter<K, S> {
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
        self.check_with(key, cost, self.limit())
    }

    /// Like [`check_n`](Self::check_n), with `limit` in place of the builder's for this call.
    #[inline]
    pub fn check_with<Q>(&self, key: &Q, cost: u64, limit: u64) -> Decision
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized,
    {
        let table = &self.inner.table;
        let remaining = Cell::new(0);
        let decision = table.add(
            self.inner.borrowed(key),
            |live, now, _| {
                let (decision, total) = judge(live, (cost, limit), table.bounds().max_age, now);
                if !decision.is_allowed() || cost == 0 {
                    return keyed::Decision::Decline(decision);
                }
                remaining.set(decision.remaining);
                // Totals must stay in order even on a clock that broke its promise to be monotonic.
                let timestamp = live.last().map_or(now, |(last, _)| last.max(now));
                keyed::Decision::Add(timestamp, total.wrapping_add(cost))
            },
            |added, _| match added {
                Some(_) => Decision {
                    remaining: remaining.get(),
                    reason: None,
                    retry_after: None,
                },
                None => Decision {
                    remaining: 0,
                    reason: Some(Refusal::Full),
                    retry_after: None,
                },
            },
        );
        match decision.reason {
            None => {}
            Some(Refusal::Full) => {
                _ = table
                    .context()
                    .refuse(Rejection::Full, table.bounds().max_age)
            }
            Some(_) => table.context().count(Count::Refused, 1),
        }
        decision
    }

    /// Whether [`check`](Self::check) would fit the key's limit now. It records nothing, so
    /// [`remaining`](Decision::remaining) is all that the key has left. It ignores `max_keys`.
    pub fn peek<Q>(&self, key: &Q) -> Decision
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let table = &self.inner.table;
        table.read(self.inner.hash(key), key, |live, now| {
            let (decision, _) = judge(live, (1, self.limit()), table.bounds().max_age, now);
            Decision {
                remaining: decision.remaining + u64::from(decision.is_allowed()),
                ..decision
            }
        })
    }

    /// Forgets the key's calls, and returns `true` if any still counted.
    pub fn remove<Q>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.inner
            .table
            .remove_oldest(self.inner.hash(key), key, |live| live.len())
            > 0
    }

    /// The keys held. It includes idle ones until they are trimmed, so it is exact after a sweep.
    pub fn key_count(&self) -> usize {
        self.inner.table.len()
    }

    /// The builder's limit.
    pub fn limit(&self) -> u64 {
        self.inner.policy
    }

    /// The span that the limit applies to.
    pub fn per(&self) -> Duration {
        self.inner.table.bounds().max_age.into()
    }
}

#[derive(Debug)]
struct Settings {
    limit: u64,
    per: Duration,
    max_keys: Option<usize>,
}

/// Builds a [`RateLimiter`].
///
/// ```
/// use std::net::IpAddr;
/// use std::time::Duration;
/// use transom::RateLimiter;
///
/// let limiter = RateLimiter::<IpAddr>::builder(100, Duration::from_secs(60)).max_keys(1_000_000).build()?;
/// assert_eq!(limiter.check(&IpAddr::from([192, 0, 2, 1])).remaining(), 99);
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[must_use]
pub struct RateLimiterBuilder<K, S = DefaultHashBuilder> {
    settings: Settings,
    options: Options<K, u64>,
    hasher: S,
}

keyed_builder!(RateLimiterBuilder<K>);

impl<K: Hash + Eq + Send + Sync + 'static, S: BuildHasher> RateLimiterBuilder<K, S> {
    /// The most keys to hold. Beyond that a new key is refused, and no live one is forgotten.
    pub fn max_keys(mut self, keys: usize) -> Self {
        self.settings.max_keys = Some(keys);
        self
    }

    builder_options!(key: K);

    /// Builds the limiter.
    ///
    /// # Errors
    ///
    /// If `limit`, `per` or `max_keys` is zero.
    pub fn build(self) -> Result<RateLimiter<K, S>, ConfigError> {
        let Settings {
            limit,
            per,
            max_keys,
        } = self.settings;
        let limit = ConfigError::nonzero("limit", limit)?;
        let max_age = ConfigError::interval("per", per)?;
        let logs = Logs::new(Bounds {
            max_age,
            max_len: usize::MAX,
            max_idle: Span::FOREVER,
            pace: Pace::Totals,
        });
        let max_keys =
            ConfigError::optional("max_keys", max_keys)?.map(|keys| (keys, WhenFull::Refuse));
        Ok(RateLimiter {
            inner: Keyed::new(
                Table::new(logs, self.options.into_reporter(), max_keys),
                self.hasher,
                limit,
            ),
        })
    }
}
