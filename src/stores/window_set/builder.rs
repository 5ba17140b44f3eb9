//! The settings of a [`WindowSet`].

use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use super::WindowSet;
use crate::base::error::ConfigError;
use crate::base::time::Span;
use crate::engines::window_set::{Memberships, Order, OrderedSet};
use crate::stores::common::{
    DefaultHashBuilder, EngineRef, Keyed, Options, builder_options, keyed_builder, listener_option,
};

#[derive(Debug, Default)]
struct Settings {
    max_age: Option<Duration>,
    max_len: Option<usize>,
    max_skew: Option<Duration>,
}

/// Builds a [`WindowSet`]. A notice lends the member as both its key and its value.
///
/// ```
/// use std::sync::mpsc;
/// use transom::{Cause, WindowSet};
///
/// let (sender, notices) = mpsc::channel();
/// let recent = WindowSet::<&str>::builder()
///     .max_len(1)
///     .on_remove(move |notice| sender.send((*notice.value(), notice.cause())).unwrap())
///     .build()?;
/// recent.insert("kettle");
/// recent.insert("teapot");
/// assert_eq!(notices.try_recv(), Ok(("kettle", Cause::Overflow)));
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[must_use]
pub struct WindowSetBuilder<M, S = DefaultHashBuilder> {
    settings: Settings,
    options: Options<M, M>,
    hasher: S,
}

keyed_builder!(WindowSetBuilder<M>);

impl<M: Send + Sync + 'static> WindowSet<M> {
    /// A builder, on which `max_age` or `max_len` must be set.
    pub fn builder() -> WindowSetBuilder<M> {
        WindowSetBuilder {
            settings: Settings::default(),
            options: Options::new("WindowSet"),
            hasher: DefaultHashBuilder::default(),
        }
    }
}

impl<M: Hash + Eq + Send + Sync + 'static, S: BuildHasher + Send + Sync + 'static>
    WindowSetBuilder<M, S>
{
    /// A member expires `age` after its timestamp, unless it has a deadline of its own.
    pub fn max_age(mut self, age: Duration) -> Self {
        self.settings.max_age = Some(age);
        self
    }

    /// Keeps the newest `members` live members. The rest leave as
    /// [`Cause::Overflow`](crate::Cause::Overflow), and stay out when others are removed.
    ///
    /// It is exact at rest. Each call in flight can leave the set up to two members over.
    ///
    /// Any call, even a look-up, helps to push those out, and so may run the listener.
    pub fn max_len(mut self, members: usize) -> Self {
        self.settings.max_len = Some(members);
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

    builder_options!(value: M);
    listener_option!(M, M);

    /// Builds the set.
    ///
    /// # Errors
    ///
    /// If neither `max_age` nor `max_len` is set, or a bound is zero.
    pub fn build(self) -> Result<WindowSet<M, S>, ConfigError> {
        let Settings {
            max_age,
            max_len,
            max_skew,
        } = self.settings;
        if max_age.is_none() && max_len.is_none() {
            return Err(ConfigError::unbounded("max_age", &["max_len"]));
        }
        let order = Order::new(
            ConfigError::optional_interval("max_age", max_age)?,
            ConfigError::optional("max_len", max_len)?,
        );
        let max_skew = self.options.max_skew(max_skew).unwrap_or(Span::FOREVER);
        let table = Memberships::table(order, self.options.into_reporter());
        Ok(WindowSet {
            inner: EngineRef::new(OrderedSet(Keyed::new(table, self.hasher, max_skew))),
        })
    }
}
