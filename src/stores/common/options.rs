//! The settings that every builder has.

use std::fmt;
use std::time::Duration;

use crate::base::report::{Context, Delivery, Label, Listener, Reporter};
use crate::base::time::{Clock, DEFAULT_MAX_SKEW, MonotonicClock, Span, StoreClock};
use crate::keyed::records::Inlining;

/// `K` and `V` are what the store's notices lend.
pub(crate) struct Options<K, V> {
    pub(crate) name: Box<str>,
    pub(crate) clock: Box<dyn Clock>,
    pub(crate) delivery: Delivery,
    pub(crate) listener: Option<Listener<K, V>>,
    pub(crate) label: Option<Label<K, V>>,
    pub(crate) inlining: Inlining<K, V>,
}

impl<K, V> Options<K, V> {
    pub(crate) fn new(default_name: &str) -> Self {
        Self {
            name: default_name.into(),
            clock: Box::new(MonotonicClock::new()),
            delivery: Delivery::default(),
            listener: None,
            label: None,
            inlining: Inlining::default(),
        }
    }

    /// The `max_skew` that was `set`, or else the default for the clock.
    pub(crate) fn max_skew(&self, set: Option<Duration>) -> Option<Span> {
        let default = || self.clock.system_step().map(|_| DEFAULT_MAX_SKEW);
        set.or_else(default).map(Span::from)
    }

    pub(crate) fn into_context(self) -> Context {
        Context::new(self.name, StoreClock::new(self.clock), self.delivery)
    }

    pub(crate) fn into_reporter(mut self) -> Reporter<K, V> {
        let (listener, label) = (self.listener.take(), self.label.take());
        Reporter::new(self.into_context(), listener, label)
    }
}

impl<K, V> fmt::Debug for Options<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("name", &self.name)
            .field("delivery", &self.delivery)
            .finish_non_exhaustive()
    }
}

/// The shared methods of a builder with a field `options: Options<K, V>`.
macro_rules! builder_options {
    (key: $key:ty) => {
        builder_options!();

        /// Adds `label(key)` to each entry's audit events, which otherwise hold no key.
        #[cfg(feature = "tracing")]
        pub fn audit_label(
            mut self,
            label: impl Fn(&$key) -> String + Send + Sync + 'static,
        ) -> Self {
            self.options.label = Some(Box::new(move |key, _| label(key)));
            self
        }
    };
    (value: $value:ty) => {
        builder_options!();

        /// Adds `label(value)` to each entry's audit events, which otherwise hold no value.
        #[cfg(feature = "tracing")]
        pub fn audit_label(
            mut self,
            label: impl Fn(&$value) -> String + Send + Sync + 'static,
        ) -> Self {
            self.options.label = Some(Box::new(move |_, value| label(value)));
            self
        }
    };
    ($key:ty, $value:ty) => {
        builder_options!();

        /// Adds `label(key, value)` to each entry's audit events, which otherwise hold neither.
        #[cfg(feature = "tracing")]
        pub fn audit_label(
            mut self,
            label: impl Fn(&$key, &$value) -> String + Send + Sync + 'static,
        ) -> Self {
            self.options.label = Some(Box::new(label));
            self
        }
    };
    () => {
        /// The store's time. The default is a [`MonotonicClock`](crate::MonotonicClock).
        pub fn clock(mut self, clock: impl $crate::base::time::Clock) -> Self {
            self.options.clock = Box::new(clock);
            self
        }

        /// What the store is called in audit events and metrics.
        pub fn name(mut self, name: impl Into<String>) -> Self {
            self.options.name = name.into().into();
            self
        }

        /// Which calls run listeners and destructors. By default, whichever does the trimming.
        pub fn delivery(mut self, delivery: $crate::base::report::Delivery) -> Self {
            self.options.delivery = delivery;
            self
        }
    };
}

/// `on_remove`, for a builder with a field `options: Options<K, V>`.
macro_rules! listener_option {
    ($key:ty, $value:ty) => {
        /// Calls `listener` once for each entry that leaves.
        ///
        /// It may run on several threads at once, and may call back into the store. A panic in it is
        /// counted in [`Stats::panics`](crate::Stats::panics) and loses no other notice.
        ///
        /// Listeners that cause departures nest a few deep. Further notices wait for a later write or sweep.
        pub fn on_remove(
            mut self,
            listener: impl Fn($crate::base::report::Notice<'_, $key, $value>) + Send + Sync + 'static,
        ) -> Self {
            self.options.listener = Some(Box::new(listener));
            self
        }
    };
}

/// `inline_keys`, for a builder with a field `options: Options<K, V>`.
macro_rules! inline_keys_option {
    ($key:ty) => {
        /// Keeps keys of up to 64 bytes in the store's own tables, which saves each an allocation and each
        /// look-up a wait for memory. Numbers, IP addresses and byte arrays of the usual lengths are kept so
        /// already. Call this for a type of your own, or for a `Uuid`.
        pub fn inline_keys(mut self) -> Self
        where
            $key: Copy,
        {
            self.options.inlining.allow_keys();
            self
        }
    };
}

pub(crate) use {builder_options, inline_keys_option, listener_option};
