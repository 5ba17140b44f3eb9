//! The settings of a [`TtlQueue`].

use std::fmt;
use std::time::Duration;

use super::{Expired, Ticket, TtlQueue};
use crate::base::error::ConfigError;
use crate::base::report::Reporter;
use crate::base::time::{AtomicSpan, Span};
use crate::engines::queue::{Queue, Revalidation, Settings};
use crate::stores::common::{Options, builder_options};

/// Builds a [`TtlQueue`]. The key that `audit_label` is given is the item's [`Ticket`].
///
/// ```
/// use std::time::Duration;
/// use transom::{Rejection, TtlQueue};
///
/// let queue = TtlQueue::builder(Duration::from_secs(60)).max_len(1).build()?;
/// queue.push('a')?;
/// let refused = queue.push('b').unwrap_err();
/// assert_eq!((refused.reason(), refused.into_inner()), (Rejection::Full, 'b'));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct TtlQueueBuilder<T> {
    settings: Settings<T>,
    options: Options<Ticket, T>,
}

impl<T: Send + 'static> TtlQueueBuilder<T> {
    pub(super) fn new(ttl: Duration) -> Self {
        let settings = Settings {
            ttl: AtomicSpan::new(ttl.into()),
            revalidation: None,
            max_lifetime: Span::FOREVER,
            max_len: None,
            on_expire: None,
        };
        let options = Options::new("TtlQueue");
        Self { settings, options }
    }

    /// Soft expiry: an item that reaches its TTL gets one call of `prompt`, and expires `grace` after
    /// that call, unless it is [renewed](TtlQueue::renew) or [taken](TtlQueue::take). Meanwhile
    /// `pop` skips it. However late the sweep, only `max_lifetime` expires an item unasked.
    ///
    /// `prompt` is a listener, like [`on_expire`](Self::on_expire). It is lent a clone made at the
    /// push, so a `take` on another thread need not wait for it, and may win just before it runs.
    ///
    /// ```
    /// use std::sync::mpsc;
    /// use std::time::Duration;
    /// use transom::{ManualClock, TtlQueue};
    ///
    /// let clock = ManualClock::default();
    /// let (sender, prompts) = mpsc::channel();
    /// let unpaid = TtlQueue::<u32>::builder(Duration::from_secs(1_800))
    ///     .revalidate(Duration::from_secs(300), move |ticket, _| sender.send(ticket).unwrap())
    ///     .clock(clock.clone())
    ///     .build()?;
    ///
    /// unpaid.push(7)?;
    /// clock.advance(Duration::from_secs(86_400));
    /// unpaid.sweep();
    /// assert_eq!(unpaid.pop(), None);
    /// assert!(unpaid.renew(prompts.try_recv()?));
    /// assert_eq!(unpaid.pop(), Some(7));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// The items must be `Clone` and `Sync`:
    ///
    /// ```
    /// # let second = std::time::Duration::from_secs(1);
    /// transom::TtlQueue::<Box<u8>>::builder(second).revalidate(second, |_, _| {});
    /// ```
    ///
    /// ```compile_fail,E0277
    /// # let second = std::time::Duration::from_secs(1);
    /// transom::TtlQueue::<std::cell::Cell<u8>>::builder(second).revalidate(second, |_, _| {});
    /// ```
    ///
    /// ```compile_fail,E0277
    /// # let second = std::time::Duration::from_secs(1);
    /// transom::TtlQueue::<std::sync::Mutex<u8>>::builder(second).revalidate(second, |_, _| {});
    /// ```
    pub fn revalidate(
        mut self,
        grace: Duration,
        prompt: impl Fn(Ticket, &T) + Send + Sync + 'static,
    ) -> Self
    where
        T: Clone + Sync,
    {
        self.settings.revalidation = Some(Revalidation::new(grace.into(), Box::new(prompt)));
        self
    }

    /// Expires each item this long after its push, whatever its TTL, renewals and grace period.
    pub fn max_lifetime(mut self, max_lifetime: Duration) -> Self {
        self.settings.max_lifetime = max_lifetime.into();
        self
    }

    /// Refuses a push while the queue holds this many items that have not expired.
    pub fn max_len(mut self, max_len: usize) -> Self {
        self.settings.max_len = Some(max_len);
        self
    }

    /// Hands each item that expires to `listener`.
    ///
    /// It may run on several threads at once, and may call back into the queue. A panic in it is
    /// counted in [`Stats::panics`](crate::Stats::panics) and loses no other item.
    pub fn on_expire(mut self, listener: impl Fn(Expired<T>) + Send + Sync + 'static) -> Self {
        self.settings.on_expire = Some(Box::new(move |lapsed| listener(Expired(lapsed))));
        self
    }

    builder_options!(Ticket, T);

    /// Makes the queue.
    ///
    /// # Errors
    ///
    /// If `ttl`, `grace`, `max_lifetime` or `max_len` is zero.
    pub fn build(self) -> Result<TtlQueue<T>, ConfigError> {
        let (settings, reporter) = self.into_parts()?;
        Ok(TtlQueue::new(Queue::new(settings, reporter)))
    }

    /// What a queue is built from, if all the settings are valid.
    pub(crate) fn into_parts(self) -> Result<(Settings<T>, Reporter<Ticket, T>), ConfigError> {
        ConfigError::interval("ttl", self.settings.ttl.get().into())?;
        if let Some(revalidation) = &self.settings.revalidation {
            ConfigError::interval("grace", revalidation.grace.into())?;
        }
        ConfigError::interval("max_lifetime", self.settings.max_lifetime.into())?;
        ConfigError::optional("max_len", self.settings.max_len)?;
        Ok((self.settings, self.options.into_reporter()))
    }
}

impl<T> fmt::Debug for TtlQueueBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TtlQueueBuilder")
            .field("ttl", &Duration::from(self.settings.ttl.get()))
            .field("max_len", &self.settings.max_len)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
