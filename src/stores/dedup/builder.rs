//! The settings of a [`Dedup`].

use std::hash::{BuildHasher, Hash};
use std::mem;
use std::time::Duration;

use super::{Dedup, Policy};
use crate::base::error::ConfigError;
use crate::base::time::Span;
use crate::engines::horizon::HorizonHistory;
use crate::keyed::records::{self, Ids, RecordTable};
use crate::stores::common::{
    DefaultHashBuilder, EngineRef, Keyed, Options, builder_options, inline_keys_option,
    keyed_builder,
};

#[derive(Debug)]
struct Settings {
    horizon: Duration,
    max_len: Option<usize>,
    max_skew: Option<Duration>,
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

impl<K: Send + Sync + 'static> Dedup<K> {
    /// A builder for a store that remembers each id for `horizon`.
    pub fn builder(horizon: Duration) -> DedupBuilder<K> {
        let settings = Settings {
            horizon,
            max_len: None,
            max_skew: None,
        };
        DedupBuilder {
            settings,
            options: Options::new("Dedup"),
            hasher: DefaultHashBuilder::default(),
        }
    }
}

impl<K: Hash + Eq + Send + Sync + 'static, S: BuildHasher + Send + Sync + 'static>
    DedupBuilder<K, S>
{
    /// The most ids to hold. Beyond that a new id is refused, and none is forgotten.
    pub fn max_len(mut self, ids: usize) -> Self {
        self.settings.max_len = Some(ids);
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

    builder_options!(key: K);
    inline_keys_option!(K);

    /// Builds the store.
    ///
    /// # Errors
    ///
    /// If the horizon or `max_len` is zero.
    pub fn build(mut self) -> Result<Dedup<K, S>, ConfigError> {
        let Settings {
            horizon,
            max_len,
            max_skew,
        } = self.settings;
        let ids = Ids::new(ConfigError::interval("horizon", horizon)?);
        let settings = records::Settings {
            max_len: ConfigError::optional("max_len", max_len)?,
            budget: None,
            inlining: mem::take(&mut self.options.inlining),
        };
        let policy = Policy {
            max_skew: self.options.max_skew(max_skew).unwrap_or(Span::FOREVER),
            history: HorizonHistory::new(),
        };
        Ok(Dedup {
            inner: EngineRef::new(Keyed::new(
                RecordTable::new(ids, self.options.into_reporter(), settings),
                self.hasher,
                policy,
            )),
        })
    }
}
