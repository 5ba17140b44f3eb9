//! The settings of a [`WindowMap`].

use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use super::WindowMap;
use crate::base::error::ConfigError;
use crate::base::time::Span;
use crate::engines::window_map::Bounds;
use crate::keyed::WhenFull;
use crate::keyed::table::Table;
use crate::stores::common::{
    DefaultHashBuilder, EngineRef, Keyed, Options, builder_options, keyed_builder, listener_option,
};

#[derive(Debug, Default)]
struct Settings {
    max_age: Option<Duration>,
    max_len: Option<usize>,
    max_idle: Option<Duration>,
    max_keys: Option<usize>,
    max_skew: Option<Duration>,
}

/// Builds a [`WindowMap`].
///
/// ```
/// use std::time::Duration;
/// use transom::WindowMap;
///
/// // Each user's last 20 searches, for those who have searched in the past day.
/// let searches = WindowMap::<u64, String>::builder()
///     .max_len(20)
///     .max_idle(Duration::from_secs(86_400))
///     .build()?;
/// assert_eq!(searches.insert(&1, "kettle".to_owned()), 1);
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[must_use]
pub struct WindowMapBuilder<K, V, S = DefaultHashBuilder> {
    settings: Settings,
    options: Options<K, V>,
    hasher: S,
}

keyed_builder!(WindowMapBuilder<K, V>);

impl<K: Send + Sync + 'static, V: Clone + Send + Sync + 'static> WindowMap<K, V> {
    /// A builder, on which `max_age` or `max_len` must be set.
    pub fn builder() -> WindowMapBuilder<K, V> {
        WindowMapBuilder {
            settings: Settings::default(),
            options: Options::new("WindowMap"),
            hasher: DefaultHashBuilder::default(),
        }
    }
}

impl<K, V, S> WindowMapBuilder<K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    S: BuildHasher + Send + Sync + 'static,
{
    /// An entry expires `age` after its timestamp.
    pub fn max_age(mut self, age: Duration) -> Self {
        self.settings.max_age = Some(age);
        self
    }

    /// Each key keeps its newest `entries`. The rest leave as [`Cause::Overflow`](crate::Cause::Overflow).
    ///
    /// Alone, this never frees a key. Add `max_idle` or `max_keys` unless the set of keys is bounded.
    pub fn max_len(mut self, entries: usize) -> Self {
        self.settings.max_len = Some(entries);
        self
    }

    /// A whole key expires `idle` after its last insert, by the clock and whatever the timestamps.
    pub fn max_idle(mut self, idle: Duration) -> Self {
        self.settings.max_idle = Some(idle);
        self
    }

    /// The most keys to hold. Beyond that, and if none has expired, a new key evicts one of the
    /// longest idle, whose entries leave as [`Cause::Evicted`](crate::Cause::Evicted).
    pub fn max_keys(mut self, keys: usize) -> Self {
        self.settings.max_keys = Some(keys);
        self
    }

    /// Refuses a timestamp that is more than `skew` ahead of the clock.
    ///
    /// The default is an hour on the [system clocks](crate::guide::clocks#clock-skew), and no limit on others.
    /// [`Duration::MAX`] lifts it.
    pub fn max_skew(mut self, skew: Duration) -> Self {
        self.settings.max_skew = Some(skew);
        self
    }

    builder_options!(K, V);
    listener_option!(K, V);

    /// Builds the map.
    ///
    /// # Errors
    ///
    /// If neither `max_age` nor `max_len` is set, or a bound is zero.
    pub fn build(self) -> Result<WindowMap<K, V, S>, ConfigError> {
        let Settings {
            max_age,
            max_len,
            max_idle,
            max_keys,
            max_skew,
        } = self.settings;
        if max_age.is_none() && max_len.is_none() {
            return Err(ConfigError::unbounded("max_age", &["max_len"]));
        }
        let bounds = Bounds {
            max_age: ConfigError::optional_interval("max_age", max_age)?,
            max_len: ConfigError::optional("max_len", max_len)?.unwrap_or(usize::MAX),
            max_idle: ConfigError::optional_interval("max_idle", max_idle)?,
        };
        let max_keys =
            ConfigError::optional("max_keys", max_keys)?.map(|keys| (keys, WhenFull::Evict));
        let max_skew = self.options.max_skew(max_skew).unwrap_or(Span::FOREVER);
        let table = Table::new(bounds, self.options.into_reporter(), max_keys);
        Ok(WindowMap {
            inner: EngineRef::new(Keyed::new(table, self.hasher, max_skew)),
        })
    }
}
