//! A rollup's settings.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use super::Rollup;
use crate::base::error::ConfigError;
use crate::base::summary::Summary;
use crate::base::time::Resolution;
use crate::engines::rollup::RollupSeries;
use crate::stores::common::{EngineRef, Options, builder_options};

/// Sets up a [`Rollup`].
///
/// ```
/// use std::time::Duration;
/// use transom::{Rollup, Totals};
///
/// let hour = Duration::from_secs(3_600);
/// let error = Rollup::<u64, Totals<u64>>::builder(hour, Duration::ZERO).build().unwrap_err();
/// assert_eq!(error.setting(), "resolution");
/// ```
#[must_use]
pub struct RollupBuilder<V, S> {
    max_age: Duration,
    resolution: Duration,
    max_skew: Option<Duration>,
    options: Options<(), V>,
    _summary: PhantomData<fn() -> S>,
}

impl<V: Send + Sync + 'static, S: Summary<V>> RollupBuilder<V, S> {
    pub(super) fn new(max_age: Duration, resolution: Duration) -> Self {
        Self {
            max_age,
            resolution,
            max_skew: None,
            options: Options::new("Rollup"),
            _summary: PhantomData,
        }
    }

    /// Refuses a timestamp that is further than this ahead of the clock. Each future slot that is written
    /// takes memory until it expires.
    ///
    /// The default is an hour on the [system clocks](crate::guide::clocks#clock-skew), and no limit on others.
    /// [`Duration::MAX`] lifts it.
    pub fn max_skew(mut self, max_skew: Duration) -> Self {
        self.max_skew = Some(max_skew);
        self
    }

    builder_options!();

    /// Makes the rollup.
    ///
    /// # Errors
    ///
    /// If `max_age` or `resolution` is zero.
    pub fn build(self) -> Result<Rollup<V, S>, ConfigError> {
        let max_age = ConfigError::interval("max_age", self.max_age)?;
        let resolution = Resolution::new(ConfigError::interval("resolution", self.resolution)?);
        let max_skew = self.options.max_skew(self.max_skew);
        let engine = RollupSeries::new(self.options.into_context(), max_age, resolution, max_skew);
        Ok(Rollup {
            inner: EngineRef::new(engine),
        })
    }
}

impl<V, S> fmt::Debug for RollupBuilder<V, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RollupBuilder")
            .field("max_age", &self.max_age)
            .field("resolution", &self.resolution)
            .field("max_skew", &self.max_skew)
            .field("options", &self.options)
            .finish()
    }
}
