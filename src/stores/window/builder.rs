//! A window's settings.

use std::fmt;
use std::time::Duration;

use super::Window;
use crate::base::error::ConfigError;
use crate::engines::window::{Limits, Series};
use crate::stores::common::{EngineRef, Options, builder_options, listener_option};

/// Sets up a [`Window`].
///
/// ```
/// use std::time::Duration;
/// use transom::Window;
///
/// let day = Duration::from_secs(24 * 3_600);
/// assert!(Window::<u64>::builder().max_age(day).max_len(1_000_000).build().is_ok());
///
/// let error = Window::<u64>::builder().max_len(0).build().unwrap_err();
/// assert_eq!(error.setting(), "max_len");
/// ```
#[must_use]
pub struct WindowBuilder<V> {
    max_age: Option<Duration>,
    max_len: Option<usize>,
    max_skew: Option<Duration>,
    trim_every: Option<usize>,
    options: Options<(), V>,
}

impl<V: Clone + Send + Sync + 'static> WindowBuilder<V> {
    pub(super) fn new() -> Self {
        Self {
            max_age: None,
            max_len: None,
            max_skew: None,
            trim_every: None,
            options: Options::new("Window"),
        }
    }

    /// Keeps each entry until its timestamp is this old.
    pub fn max_age(mut self, max_age: Duration) -> Self {
        self.max_age = Some(max_age);
        self
    }

    /// Keeps only this many entries, those with the latest timestamps.
    pub fn max_len(mut self, max_len: usize) -> Self {
        self.max_len = Some(max_len);
        self
    }

    /// Refuses a timestamp that is further than this ahead of the clock.
    ///
    /// The default is an hour on the [system clocks](crate::guide::clocks#clock-skew), and no limit on others.
    /// [`Duration::MAX`] lifts it.
    pub fn max_skew(mut self, max_skew: Duration) -> Self {
        self.max_skew = Some(max_skew);
        self
    }

    /// Trims on one write in `n` of each shard. By default `n` follows the window's size.
    ///
    /// It changes no answer. The window holds about `n` dead entries for each shard, so a lower
    /// `n` saves memory and brings notices forward, and makes writes dearer. By default a busy window
    /// of plain data with no listener trims seldom, however small it is.
    ///
    /// With `s` shards, the notice of an overflow may wait for `s / 2` trims, unless its shard alone is over
    /// `max_len`. Those of an idle shard may wait for `2 × s`.
    pub fn trim_every(mut self, n: usize) -> Self {
        self.trim_every = Some(n);
        self
    }

    builder_options!(value: V);
    listener_option!((), V);

    /// Makes the window.
    ///
    /// # Errors
    ///
    /// If neither `max_age` nor `max_len` is set, or if one of them or `trim_every` is zero.
    pub fn build(self) -> Result<Window<V>, ConfigError> {
        if self.max_age.is_none() && self.max_len.is_none() {
            return Err(ConfigError::unbounded("max_age", &["max_len"]));
        }
        let limits = Limits::new(
            ConfigError::optional_interval("max_age", self.max_age)?,
            ConfigError::nonzero("max_len", self.max_len.unwrap_or(usize::MAX))?,
        );
        let trim_every = ConfigError::optional("trim_every", self.trim_every)?;
        let max_skew = self.options.max_skew(self.max_skew);
        let engine = Series::new(self.options.into_reporter(), limits, max_skew, trim_every);
        Ok(Window {
            inner: EngineRef::new(engine),
        })
    }
}

impl<V> fmt::Debug for WindowBuilder<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WindowBuilder")
            .field("max_age", &self.max_age)
            .field("max_len", &self.max_len)
            .field("max_skew", &self.max_skew)
            .field("trim_every", &self.trim_every)
            .field("options", &self.options)
            .finish()
    }
}
