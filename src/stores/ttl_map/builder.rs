//! The settings of a [`TtlMap`].

use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;
use std::time::Duration;
use std::{fmt, mem};

use super::TtlMap;
use super::policy::{Entries, Rules};
use crate::base::error::ConfigError;
use crate::base::time::AtomicSpan;
use crate::keyed::records::{self, Budget, RecordTable};
use crate::stores::common::{
    DefaultHashBuilder, EngineRef, Keyed, Options, builder_options, inline_keys_option,
    keyed_builder, listener_option,
};

#[derive(Debug, Default)]
struct Bounds {
    expire_after_write: Option<Duration>,
    expire_after_access: Option<Duration>,
    max_lifetime: Option<Duration>,
    max_len: Option<usize>,
}

struct Settings<K, V> {
    bounds: Bounds,
    budget: Option<Budget<K, V>>,
}

impl<K, V> fmt::Debug for Settings<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let max_weight = self.budget.as_ref().map(|budget| budget.max_weight);
        write!(f, "{:?}, max_weight: {max_weight:?}", self.bounds)
    }
}

/// Builds a [`TtlMap`]. Any mix of the three intervals may be set, and the earliest deadline wins.
///
/// ```
/// use std::time::Duration;
/// use transom::{ManualClock, TtlMap};
///
/// // A login lapses after 15 idle minutes, and after 8 hours whatever happens.
/// let clock = ManualClock::default();
/// let logins = TtlMap::<u64, &str>::builder()
///     .expire_after_access(Duration::from_secs(15 * 60))
///     .max_lifetime(Duration::from_secs(8 * 3_600))
///     .clock(clock.clone())
///     .build()?;
/// logins.insert(7, "admin");
/// while logins.get(&7).is_some() {
///     clock.advance(Duration::from_secs(10 * 60));
/// }
/// assert_eq!(clock.now().as_secs(), 8 * 3_600);
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[must_use]
pub struct TtlMapBuilder<K, V, S = DefaultHashBuilder> {
    settings: Settings<K, V>,
    options: Options<K, V>,
    hasher: S,
}

keyed_builder!(TtlMapBuilder<K, V>);

impl<K: Send + Sync + 'static, V: Send + Sync + 'static> TtlMap<K, V> {
    /// A builder, on which at least one interval, `max_len` or `max_weight` must be set.
    pub fn builder() -> TtlMapBuilder<K, V> {
        TtlMapBuilder {
            settings: Settings {
                bounds: Bounds::default(),
                budget: None,
            },
            options: Options::new("TtlMap"),
            hasher: DefaultHashBuilder::default(),
        }
    }
}

impl<K, V, S> TtlMapBuilder<K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher + Send + Sync + 'static,
{
    /// An entry expires `ttl` after its last write.
    pub fn expire_after_write(mut self, ttl: Duration) -> Self {
        self.settings.bounds.expire_after_write = Some(ttl);
        self
    }

    /// An entry expires `idle` after its last write or [`get`](TtlMap::get).
    pub fn expire_after_access(mut self, idle: Duration) -> Self {
        self.settings.bounds.expire_after_access = Some(idle);
        self
    }

    /// An entry expires `lifetime` after its key's first write. Nothing restarts that.
    pub fn max_lifetime(mut self, lifetime: Duration) -> Self {
        self.settings.bounds.max_lifetime = Some(lifetime);
        self
    }

    /// The most entries to hold. Beyond that, and if none has expired, a new key evicts one of those
    /// nearest their deadlines, as [`Cause::Evicted`](crate::Cause::Evicted).
    pub fn max_len(mut self, entries: usize) -> Self {
        self.settings.bounds.max_len = Some(entries);
        self
    }

    /// The most that the entries may weigh together, by `weigh`. Beyond that a write evicts, as with
    /// [`max_len`](Self::max_len). One that alone weighs more replaces its key's value, leaves at once as
    /// evicted, and evicts nothing else.
    ///
    /// An entry keeps the weight that it had when it was written. `weigh` may run more than once for a write.
    ///
    /// One write evicts until it fits, however long that takes. Entries that weigh nothing make no room, so add a
    /// fixed cost to every weight. With several writing threads, up to a thirty-second of the budget can go unused.
    ///
    /// Under steady writes, what is held and what awaits freeing stay within twice the budget, plus about one value
    /// for every 64 threads that have called any store.
    ///
    /// ```
    /// let pages = transom::TtlMap::<&str, Vec<u8>>::builder()
    ///     .max_weight(1_000, |_, page| page.len() as u64)
    ///     .build()?;
    /// pages.insert("/", vec![0; 600]);
    /// pages.insert("/about", vec![0; 600]);
    /// assert!(!pages.contains_key("/") && pages.contains_key("/about"));
    /// # Ok::<(), transom::ConfigError>(())
    /// ```
    pub fn max_weight(
        mut self,
        most: u64,
        weigh: impl Fn(&K, &V) -> u64 + Send + Sync + 'static,
    ) -> Self {
        let weigh = Box::new(weigh);
        self.settings.budget = Some(Budget {
            max_weight: most,
            weigh,
        });
        self
    }

    /// As [`inline_keys`](Self::inline_keys), for values.
    pub fn inline_values(mut self) -> Self
    where
        V: Copy,
    {
        self.options.inlining.allow_values();
        self
    }

    inline_keys_option!(K);
    builder_options!(K, V);
    listener_option!(K, V);

    /// Builds the map.
    ///
    /// # Errors
    ///
    /// If no bound is set, or one is zero.
    pub fn build(mut self) -> Result<TtlMap<K, V, S>, ConfigError> {
        let Settings { bounds, budget } = self.settings;
        let Bounds {
            expire_after_write,
            expire_after_access,
            max_lifetime,
            max_len,
        } = bounds;
        if expire_after_write
            .or(expire_after_access)
            .or(max_lifetime)
            .is_none()
            && max_len.is_none()
            && budget.is_none()
        {
            return Err(ConfigError::unbounded(
                "expire_after_write",
                &[
                    "expire_after_access",
                    "max_lifetime",
                    "max_len",
                    "max_weight",
                ],
            ));
        }
        let rule = |setting, interval| {
            ConfigError::optional_interval(setting, interval).map(AtomicSpan::new)
        };
        let rules = Rules {
            after_write: rule("expire_after_write", expire_after_write)?,
            after_access: rule("expire_after_access", expire_after_access)?,
            lifetime: rule("max_lifetime", max_lifetime)?,
        };
        ConfigError::optional(
            "max_weight",
            budget.as_ref().map(|budget| budget.max_weight as usize),
        )?;
        let settings = records::Settings {
            max_len: ConfigError::optional("max_len", max_len)?,
            budget,
            inlining: mem::take(&mut self.options.inlining),
        };
        let table = RecordTable::new(Entries(PhantomData), self.options.into_reporter(), settings);
        Ok(TtlMap {
            inner: EngineRef::new(Keyed::new(table, self.hasher, rules)),
        })
    }
}
