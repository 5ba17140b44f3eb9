//! [`Dedup`]: no duplicates within a horizon.

#[cfg(feature = "serde")]
mod saved;

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use super::common::{
    DefaultHashBuilder, Keyed, Options, builder_options, keyed_builder, store_handle,
};
use crate::base::error::{ConfigError, Rejection};
use crate::base::time::{Deadline, HighWater, Span, Timestamp};
use crate::cores::keyed::{Mark, Marks, Table, WhenFull};
use crate::cores::support::Published;

/// Remembers ids for a horizon, and tells exactly one caller per horizon that an id is new.
///
/// An id's life starts when it is first seen, and a duplicate never extends it. It is never forgotten
/// early: at `max_len`, a new id is refused as [`Rejection::Full`].
///
/// ```
/// use std::time::Duration;
/// use transom::{Dedup, ManualClock};
///
/// let clock = ManualClock::default();
/// let seen = Dedup::<String>::builder(Duration::from_secs(10)).clock(clock.clone()).build()?;
/// assert_eq!(seen.insert("order-17"), Ok(true));
/// clock.advance(Duration::from_secs(9));
/// assert_eq!(seen.insert("order-17"), Ok(false));
/// clock.advance(Duration::from_secs(1));
/// assert_eq!(seen.insert("order-17"), Ok(true));
/// # Ok::<(), transom::ConfigError>(())
/// ```
pub struct Dedup<K: Send + Sync + 'static, S = DefaultHashBuilder> {
    inner: Arc<Keyed<Marks<K>, S, Policy>>,
}

store_handle!(Dedup<K, S>, Keyed<Marks<K>, S, Policy>, where K: Send + Sync + 'static, S: Send + Sync + 'static);

pub(crate) struct Policy {
    max_skew: Span,
    /// The latest timestamp accepted ahead of the clock.
    ahead: HighWater,
    /// The horizons that were in force before it was last raised, and the latest timestamp in them.
    eras: Published<Vec<Era>>,
    eras_end: HighWater,
}

/// Ids stamped before `end` may have been remembered for no more than `horizon`.
#[derive(Clone, Copy)]
struct Era {
    end: Timestamp,
    horizon: Span,
}

impl Policy {
    /// Whether an id with this timestamp may have been forgotten under an earlier, shorter horizon.
    #[inline]
    fn is_forgotten(&self, timestamp: Timestamp, now: Timestamp) -> bool {
        timestamp < self.eras_end.get() && {
            let guard = crossbeam_epoch::pin();
            let forgot =
                |era: &Era| timestamp < era.end && era.horizon.after(timestamp).has_passed(now);
            self.eras.load(&guard).iter().any(forgot)
        }
    }

    fn close_era(&self, era: Era, now: Timestamp) {
        self.eras.update(|eras| {
            // Of the eras that are wholly forgotten, the latest covers the rest.
            let over = |era: &&Era| era.horizon.after(era.end).has_passed(now);
            let latest_over = eras.iter().filter(over).max_by_key(|era| era.end);
            eras.iter()
                .filter(|era| !over(era))
                .chain(latest_over)
                .copied()
                .chain([era])
                .collect()
        });
        self.eras_end.raise(era.end);
    }
}

impl<K: Send + Sync + 'static> Dedup<K> {
    /// A builder for a store that remembers each id for `horizon`.
    pub fn builder(horizon: Duration) -> DedupBuilder<K> {
        let settings = Settings {
            horizon,
            max_len: None,
            max_skew: Duration::MAX,
        };
        DedupBuilder {
            settings,
            options: Options::new("Dedup"),
            hasher: DefaultHashBuilder::default(),
        }
    }
}

impl<K: Hash + Eq + Send + Sync + 'static, S: BuildHasher> Dedup<K, S> {
    /// Remembers `id` from now, and returns `true` if it was not remembered already.
    ///
    /// # Errors
    ///
    /// [`Rejection::Full`] if the id is new and `max_len` ids are live.
    #[inline]
    pub fn insert<Q>(&self, id: &Q) -> Result<bool, Rejection>
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized,
    {
        self.mark(id, |now| Ok(self.inner.table.horizon().get().after(now)))
    }

    /// Remembers `id` until `timestamp` plus the horizon, and returns `true` if it was not remembered
    /// already.
    ///
    /// # Errors
    ///
    /// In this order: [`Rejection::TooOld`] if that time has passed, so that a duplicate could not be
    /// told; [`Rejection::TooNew`] beyond `max_skew`; and for a new id, [`Rejection::Full`].
    #[inline]
    pub fn insert_at<Q>(&self, id: &Q, timestamp: Timestamp) -> Result<bool, Rejection>
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized,
    {
        let Keyed { table, policy, .. } = &*self.inner;
        self.mark(id, |now| {
            let deadline = table.horizon().get().after(timestamp);
            if deadline.has_passed(now) || policy.is_forgotten(timestamp, now) {
                return Err(Rejection::TooOld);
            }
            if table
                .context()
                .clock
                .is_too_new(timestamp, policy.max_skew, now)
            {
                return Err(Rejection::TooNew);
            }
            if timestamp > now {
                // Rounded up, so that cores do not take turns to write it.
                policy
                    .ahead
                    .raise(Timestamp::from_nanos(timestamp.as_nanos() | AHEAD_GRAIN));
            }
            Ok(deadline)
        })
    }

    #[inline]
    fn mark<Q>(
        &self,
        id: &Q,
        judge: impl FnMut(Timestamp) -> Result<Deadline, Rejection>,
    ) -> Result<bool, Rejection>
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized,
    {
        let table = &self.inner.table;
        let mark = table
            .mark(self.inner.borrowed(id), judge)
            .map_err(|reason| table.context().refuse(reason, table.horizon().get()))?;
        Ok(mark == Mark::First)
    }

    /// Whether `id` is remembered.
    pub fn contains<Q>(&self, id: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.inner.table.contains(self.inner.hash(id), id)
    }

    /// Forgets `id`, as when its processing failed, and returns `true` if it was remembered.
    pub fn remove<Q>(&self, id: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.inner.table.unmark(self.inner.hash(id), id)
    }

    /// The ids held. It includes expired ones until they are trimmed, so it is exact after a sweep.
    pub fn len(&self) -> usize {
        self.inner.table.len()
    }

    /// Whether [`len`](Self::len) is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The horizon for ids inserted from now on.
    pub fn horizon(&self) -> Duration {
        self.inner.table.horizon().get().into()
    }

    /// Changes the horizon for ids inserted from now on. Those already held keep their deadlines.
    ///
    /// After a longer horizon, a timestamp from before the change is still [`Rejection::TooOld`] once
    /// the shorter one has passed for it, since its id may have been forgotten.
    ///
    /// # Errors
    ///
    /// If `horizon` is zero.
    pub fn set_horizon(&self, horizon: Duration) -> Result<(), ConfigError> {
        let Keyed { table, policy, .. } = &*self.inner;
        let new = ConfigError::interval("horizon", horizon)?;
        let close_era = |old| {
            if new > old {
                let now = table.context().now();
                let end = now.max(policy.ahead.get()) + Duration::from_nanos(1);
                policy.close_era(Era { end, horizon: old }, now);
            }
        };
        let old = table.horizon().change(new, close_era);
        // Again, for the ids that came under the old horizon while it was being changed.
        close_era(old);
        table.context().interval_changed("horizon", old, new);
        Ok(())
    }
}

/// About a millisecond.
const AHEAD_GRAIN: u64 = (1 << 20) - 1;

#[derive(Debug)]
struct Settings {
    horizon: Duration,
    max_len: Option<usize>,
    max_skew: Duration,
}

/// Builds a [`Dedup`].
///
/// ```
/// use std::time::Duration;
/// use transom::{Dedup, Rejection};
///
/// let seen = Dedup::<u64>::builder(Duration::from_secs(600))
///     .max_len(1_000_000)
///     .max_skew(Duration::from_secs(5))
///     .build()?;
/// let next_week = seen.now() + Duration::from_secs(7 * 86_400);
/// assert_eq!(seen.insert_at(&1, next_week), Err(Rejection::TooNew));
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[must_use]
pub struct DedupBuilder<K, S = DefaultHashBuilder> {
    settings: Settings,
    options: Options<K, ()>,
    hasher: S,
}

keyed_builder!(DedupBuilder<K>);

impl<K: Hash + Eq + Send + Sync + 'static, S: BuildHasher> DedupBuilder<K, S> {
    /// The most ids to hold. Beyond that a new id is refused, and none is forgotten.
    pub fn max_len(mut self, ids: usize) -> Self {
        self.settings.max_len = Some(ids);
        self
    }

    /// Refuses a timestamp that is more than `skew` ahead of the clock.
    pub fn max_skew(mut self, skew: Duration) -> Self {
        self.settings.max_skew = skew;
        self
    }

    builder_options!(key: K);

    /// Builds the store.
    ///
    /// # Errors
    ///
    /// If the horizon or `max_len` is zero.
    pub fn build(self) -> Result<Dedup<K, S>, ConfigError> {
        let Settings {
            horizon,
            max_len,
            max_skew,
        } = self.settings;
        let marks = Marks::new(ConfigError::interval("horizon", horizon)?);
        let limit = ConfigError::optional("max_len", max_len)?.map(|ids| (ids, WhenFull::Refuse));
        let policy = Policy {
            max_skew: max_skew.into(),
            ahead: HighWater::new(Timestamp::MIN),
            eras: Published::new(Vec::new()),
            eras_end: HighWater::new(Timestamp::MIN),
        };
        Ok(Dedup {
            inner: Keyed::new(
                Table::new(marks, self.options.into_reporter(), limit),
                self.hasher,
                policy,
            ),
        })
    }
}
