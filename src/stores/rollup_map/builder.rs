//! The settings of a [`RollupMap`].

use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;
use std::time::Duration;

use super::view::Backlinks;
use super::{Policy, RollupMap};
use crate::base::error::ConfigError;
use crate::base::report::Notice;
use crate::base::summary::Summary;
use crate::base::time::{Resolution, Span};
use crate::engines::rollup_map::{Tier, Tiers};
use crate::keyed::WhenFull;
use crate::keyed::table::Table;
use crate::stores::common::{
    DefaultHashBuilder, EngineRef, Keyed, Options, builder_options, keyed_builder,
};

#[derive(Debug)]
struct Settings {
    /// Each tier's `max_age` and `resolution`.
    tiers: Vec<(Duration, Duration)>,
    max_keys: Option<usize>,
    max_skew: Option<Duration>,
}

/// Builds a [`RollupMap`].
///
/// ```
/// use std::time::Duration;
/// use transom::{RollupMap, Totals};
///
/// let minute = Duration::from_secs(60);
/// let builder = RollupMap::<u64, u64, Totals<u64>>::builder(60 * minute, 2 * minute);
/// let error = builder.and(1_440 * minute, 5 * minute).build().unwrap_err();
/// assert_eq!(error.to_string(), "`and` has a resolution of 300s, which is not a multiple of the 120s before it");
/// ```
#[must_use]
pub struct RollupMapBuilder<K, V, S, H = DefaultHashBuilder> {
    settings: (Settings, PhantomData<fn(V)>),
    options: Options<K, S>,
    hasher: H,
}

keyed_builder!(RollupMapBuilder<K, V, A>);

impl<K: Send + Sync + 'static, V: Send + Sync + 'static, S: Summary<V>> RollupMap<K, V, S> {
    /// Starts a map whose first tier keeps each slot of `resolution` until its end is `max_age` old.
    pub fn builder(max_age: Duration, resolution: Duration) -> RollupMapBuilder<K, V, S> {
        let settings = Settings {
            tiers: vec![(max_age, resolution)],
            max_keys: None,
            max_skew: None,
        };
        RollupMapBuilder {
            settings: (settings, PhantomData),
            options: Options::new("RollupMap"),
            hasher: DefaultHashBuilder::default(),
        }
    }
}

impl<K, V, S, H> RollupMapBuilder<K, V, S, H>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: Summary<V>,
    H: BuildHasher + Send + Sync + 'static,
{
    /// Adds a tier. Its `max_age` must be longer than the last tier's, and its `resolution` a multiple of that one's.
    pub fn and(mut self, max_age: Duration, resolution: Duration) -> Self {
        self.settings.0.tiers.push((max_age, resolution));
        self
    }

    /// The most keys to hold. Beyond that, and if none has expired, a new key evicts one of the
    /// longest idle, whose slots leave as [`Cause::Evicted`](crate::Cause::Evicted).
    pub fn max_keys(mut self, keys: usize) -> Self {
        self.settings.0.max_keys = Some(keys);
        self
    }

    /// Refuses a timestamp that is more than `skew` ahead of the clock.
    ///
    /// The default is an hour on the [system clocks](crate::guide::clocks#clock-skew), and no limit on others.
    /// [`Duration::MAX`] lifts it.
    pub fn max_skew(mut self, skew: Duration) -> Self {
        self.settings.0.max_skew = Some(skew);
        self
    }

    /// Calls `listener` for each slot of the last tier as it leaves, with the summary as the notice's value, and
    /// the slot's last nanosecond as its timestamp.
    ///
    /// A slot that leaves as [`Expired`](crate::Cause::Expired) comes once, and whole: an insert that races it is
    /// in the summary, or is refused. Other causes give a slot as it stood.
    ///
    /// It may run on several threads at once, and may call back into the store. A panic in it is
    /// counted in [`Stats::panics`](crate::Stats::panics) and loses no other notice.
    pub fn on_remove(
        mut self,
        listener: impl Fn(Notice<'_, K, S>) + Send + Sync + 'static,
    ) -> Self {
        self.options.listener = Some(Box::new(listener));
        self
    }

    builder_options!(K, S);

    /// Builds the map.
    ///
    /// # Errors
    ///
    /// If a setting is zero, or a tier does not fit the one before it.
    pub fn build(self) -> Result<RollupMap<K, V, S, H>, ConfigError> {
        let (settings, _) = self.settings;
        let tiers = check_tiers(&settings.tiers)?;
        let max_keys = ConfigError::optional("max_keys", settings.max_keys)?;
        let max_keys = max_keys.map(|keys| (keys, WhenFull::Evict));
        let policy = Policy {
            max_skew: (self.options.max_skew(settings.max_skew)).unwrap_or(Span::FOREVER),
            backlinks: Backlinks::new(),
        };
        let table = Table::new(tiers, self.options.into_reporter(), max_keys);
        Ok(RollupMap {
            inner: EngineRef::new(Keyed::new(table, self.hasher, policy)),
        })
    }
}

fn check_tiers(tiers: &[(Duration, Duration)]) -> Result<Tiers, ConfigError> {
    ConfigError::nonzero("max_age", tiers[0].0)?;
    ConfigError::nonzero("resolution", tiers[0].1)?;
    for (&(shorter, finer), &(max_age, resolution)) in tiers.iter().zip(&tiers[1..]) {
        let nanos = |duration| Span::from(duration).as_nanos();
        let problem = if nanos(max_age) <= nanos(shorter) {
            format!("max_age of {max_age:?}, which is not longer than the {shorter:?} before it")
        } else if resolution.is_zero() {
            "resolution of zero".to_owned()
        } else if !nanos(resolution).is_multiple_of(nanos(finer)) {
            format!(
                "resolution of {resolution:?}, which is not a multiple of the {finer:?} before it"
            )
        } else {
            continue;
        };
        return Err(ConfigError::new("and", format!("has a {problem}")));
    }
    let tier = |(index, &(max_age, resolution)): (usize, &(Duration, Duration))| Tier {
        index,
        max_age: max_age.into(),
        resolution: Resolution::new(resolution.into()),
    };
    Ok(Tiers(tiers.iter().enumerate().map(tier).collect()))
}
