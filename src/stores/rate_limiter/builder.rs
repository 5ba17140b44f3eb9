//! The settings of a [`RateLimiter`].

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use super::RateLimiter;
use crate::base::error::ConfigError;
use crate::base::time::Timestamp;
use crate::engines::limiter::{Leases, Lifetime, Limiter, Limits};
use crate::keyed::WhenFull;
use crate::stores::common::{
    DefaultHashBuilder, EngineRef, Keyed, Options, builder_options, keyed_builder,
};

#[derive(Debug)]
struct Limit {
    limit: u64,
    per: Duration,
    resolution: Option<Duration>,
    origin: Option<Timestamp>,
}

impl Limit {
    fn new(limit: u64, per: Duration) -> Self {
        Self {
            limit,
            per,
            resolution: None,
            origin: None,
        }
    }

    fn check(&self) -> Result<(u64, Lifetime), ConfigError> {
        let limit = ConfigError::nonzero("limit", self.limit)?;
        let per = ConfigError::interval("per", self.per)?;
        let slots = self.resolution.map(|resolution| {
            if resolution > self.per {
                let problem = format!("must be no longer than its limit's span of {:?}", self.per);
                return Err(ConfigError::new("resolution", problem));
            }
            ConfigError::interval("resolution", resolution)
        });
        match (self.origin, slots.transpose()?) {
            (None, resolution) => Ok((limit, Lifetime::sliding(per, resolution))),
            (Some(origin), None) => Ok((limit, Lifetime::fixed(per, origin))),
            (Some(_), Some(_)) => {
                let problem = "must not be set on a `fixed` limit, which keeps one record a period";
                Err(ConfigError::new("resolution", problem))
            }
        }
    }
}

#[derive(Debug)]
struct Settings {
    limits: Vec<Limit>,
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
    options: Options<K, ()>,
    hasher: S,
}

keyed_builder!(RateLimiterBuilder<K>);

impl<K: Send + Sync + 'static> RateLimiter<K> {
    /// A builder for a limiter that allows each key `limit` in any span of length `per`.
    pub fn builder(limit: u64, per: Duration) -> RateLimiterBuilder<K> {
        let settings = Settings {
            limits: vec![Limit::new(limit, per)],
            max_keys: None,
        };
        RateLimiterBuilder {
            settings,
            options: Options::new("RateLimiter"),
            hasher: DefaultHashBuilder::default(),
        }
    }
}

impl<K: Hash + Eq + Send + Sync + 'static, S: BuildHasher + Send + Sync + 'static>
    RateLimiterBuilder<K, S>
{
    /// Adds another limit on each key. A call is charged to all the limits, or to none.
    ///
    /// ```
    /// use std::time::Duration;
    /// use transom::{ManualClock, RateLimiter};
    ///
    /// let limiter = RateLimiter::<u32>::builder(10, Duration::from_secs(1))
    ///     .and(1_000, Duration::from_hours(1))
    ///     .clock(ManualClock::default())
    ///     .build()?;
    /// assert_eq!((0..1_000).filter(|_| limiter.check(&7).is_allowed()).count(), 10);
    /// # Ok::<(), transom::ConfigError>(())
    /// ```
    pub fn and(mut self, limit: u64, per: Duration) -> Self {
        self.settings.limits.push(Limit::new(limit, per));
        self
    }

    /// Has the limit named just before this keep one record for each slot of `resolution`, in place of
    /// one for each call. It is for long spans and large limits.
    ///
    /// Slots start at the epoch, and a call counts as made at the last nanosecond of its slot. So the limit
    /// may refuse for up to one slot longer than an exact one would, and never lets more through.
    pub fn resolution(mut self, resolution: Duration) -> Self {
        let last = self.settings.limits.last_mut();
        last.expect("a builder starts with a limit").resolution = Some(resolution);
        self
    }

    /// Has the limit named just before this reset at `origin`, and at every whole number of spans before
    /// and after it. A call then counts until its period ends, and the key keeps one record a period.
    ///
    /// ```
    /// use std::time::Duration;
    /// use transom::{ManualClock, RateLimiter, Timestamp};
    ///
    /// let (hour, midnight_utc) = (Duration::from_hours(1), Timestamp::MIN);
    /// let clock = ManualClock::new(midnight_utc + 23 * hour);
    /// let daily = RateLimiter::<u32>::builder(100, 24 * hour).fixed(midnight_utc).clock(clock).build()?;
    /// assert_eq!(daily.check(&7).reset_after(), hour);
    /// # Ok::<(), transom::ConfigError>(())
    /// ```
    pub fn fixed(mut self, origin: Timestamp) -> Self {
        let last = self.settings.limits.last_mut();
        last.expect("a builder starts with a limit").origin = Some(origin);
        self
    }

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
    /// If a limit, a span, a resolution or `max_keys` is zero, if a resolution is longer than its span
    /// or is on a fixed limit, or if there are over 126 limits.
    pub fn build(self) -> Result<RateLimiter<K, S>, ConfigError> {
        let Settings { limits, max_keys } = self.settings;
        if limits.len() > Limits::MOST {
            let problem = format!("must not make over {} limits", Limits::MOST);
            return Err(ConfigError::new("and", problem));
        }
        let limits = limits.iter().map(Limit::check);
        let limits = Limits::new(&limits.collect::<Result<Vec<_>, _>>()?);
        let max_keys =
            ConfigError::optional("max_keys", max_keys)?.map(|keys| (keys, WhenFull::Refuse));
        let table = Arc::new(Limiter::new(limits, self.options.into_reporter(), max_keys));
        let leases = Leases::new(&table);
        Ok(RateLimiter {
            inner: EngineRef::new(Keyed::new(table, self.hasher, leases)),
        })
    }
}
