//! [`TtlMap`]: a map whose entries expire.

mod builder;
mod iter;
pub(crate) mod policy;
mod update;

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::mem;
use std::time::Duration;

pub use self::builder::TtlMapBuilder;
pub use self::iter::TtlMapIter;
use self::policy::{Entries, Rules, Ttl};
pub use self::update::Update;
use super::common::{DefaultHashBuilder, EngineRef, Keyed, store_handle};
use crate::base::error::{ConfigError, Rejected, Rejection};
use crate::base::time::{AtomicSpan, Timestamp};
use crate::keyed::records::{Change, Draft, RecordTable, Seen};
use crate::keyed::{Key, WhenFull};

/// A map whose entries expire: after a write, after an access, at a maximum lifetime, or each at a
/// time of its own.
///
/// ```
/// use std::time::Duration;
/// use transom::{ManualClock, TtlMap};
///
/// let clock = ManualClock::default();
/// let prices = TtlMap::<String, u32>::builder()
///     .expire_after_write(Duration::from_secs(30))
///     .clock(clock.clone())
///     .build()?;
/// prices.insert("tea".to_owned(), 250);
/// assert_eq!(prices.get("tea"), Some(250));
/// clock.advance(Duration::from_secs(30));
/// assert_eq!(prices.get("tea"), None);
/// # Ok::<(), transom::ConfigError>(())
/// ```
///
/// # Sweeping once per batch
///
/// A caller who takes input in chunks can keep listeners and destructors out of the inner loop, and
/// run them all at one known point.
///
/// ```
/// use std::sync::mpsc;
/// use std::time::Duration;
/// use transom::{Delivery, ManualClock, Timestamp, TtlMap};
///
/// let clock = ManualClock::default();
/// let (sender, went_quiet) = mpsc::channel();
/// let devices = TtlMap::<&str, ()>::builder()
///     .expire_after_write(Duration::from_secs(10))
///     .clock(clock.clone())
///     .delivery(Delivery::OnSweep)
///     .on_remove(move |notice| sender.send(*notice.key()).unwrap())
///     .build()?;
///
/// let mut quiet_after_each_batch = Vec::new();
/// for batch in [[(0, "a"), (4, "b")], [(11, "c"), (12, "d")]] {
///     for (second, device) in batch {
///         clock.advance_to(Timestamp::from_secs(second));
///         devices.insert(device, ());
///     }
///     devices.sweep();
///     quiet_after_each_batch.push(went_quiet.try_iter().collect::<Vec<_>>());
/// }
/// assert_eq!(quiet_after_each_batch, [vec![], vec!["a"]]);
/// # Ok::<(), transom::ConfigError>(())
/// ```
pub struct TtlMap<K, V, S = DefaultHashBuilder> {
    inner: EngineRef<Self>,
}

store_handle!(
    TtlMap<K, V, S>, Keyed<RecordTable<Entries<K, V>>, S, Rules>,
    where K: Send + Sync + 'static, V: Send + Sync + 'static, S: Send + Sync + 'static
);

impl<K, V, S> TtlMap<K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher + Send + Sync + 'static,
{
    /// Writes `value`. A live value that the key had leaves as [`Cause::Replaced`](crate::Cause::Replaced).
    #[inline]
    pub fn insert(&self, key: K, value: V) {
        self.write(key, value, Ttl::Default);
    }

    /// Like [`insert`](Self::insert), with `ttl` in place of `expire_after_write`.
    pub fn insert_with_ttl(&self, key: K, value: V, ttl: Duration) {
        self.write(key, value, Ttl::For(ttl.into()));
    }

    /// Like [`insert`](Self::insert), with `deadline` in place of `expire_after_write`. If that has
    /// passed, the value is never readable, and the next sweep reports it.
    ///
    /// With a listener this is a scheduled callback per key: writing the key again moves it, and
    /// [`remove`](Self::remove) cancels it.
    ///
    /// ```
    /// use std::sync::mpsc;
    /// use std::time::Duration;
    /// use transom::{Cause, ManualClock, Timestamp, TtlMap};
    ///
    /// let clock = ManualClock::default();
    /// let (sender, fired) = mpsc::channel();
    /// let reminders = TtlMap::<u32, &str>::builder()
    ///     .max_lifetime(Duration::from_secs(86_400))
    ///     .clock(clock.clone())
    ///     .on_remove(move |notice| {
    ///         if notice.cause() == Cause::Expired {
    ///             sender.send(*notice.value()).unwrap();
    ///         }
    ///     })
    ///     .build()?;
    ///
    /// reminders.insert_until(1, "renew", Timestamp::from_secs(60));
    /// reminders.insert_until(2, "pay", Timestamp::from_secs(30));
    /// reminders.insert_until(1, "renew", Timestamp::from_secs(600));
    /// clock.advance_to(Timestamp::from_secs(100));
    /// reminders.sweep();
    /// assert_eq!(fired.try_iter().collect::<Vec<_>>(), ["pay"]);
    /// # Ok::<(), transom::ConfigError>(())
    /// ```
    pub fn insert_until(&self, key: K, value: V, deadline: Timestamp) {
        self.write(key, value, Ttl::Until(deadline));
    }

    /// Writes `value` only if the key has no live value, and never evicts a live entry. Returns `None` if it
    /// wrote, and otherwise a clone of the live value, which it leaves alone.
    ///
    /// ```
    /// use transom::{Rejection, TtlMap};
    ///
    /// let owners = TtlMap::<&str, u32>::builder().max_len(1).build()?;
    /// assert_eq!(owners.try_insert("job-1", 7), Ok(None));
    /// assert_eq!(owners.try_insert("job-1", 8), Ok(Some(7)));
    /// assert_eq!(owners.try_insert("job-2", 8).unwrap_err().reason(), Rejection::Full);
    /// # Ok::<(), transom::ConfigError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Rejection::Full`], with the value, if it would take the live entries over `max_len` or `max_weight`.
    pub fn try_insert(&self, key: K, value: V) -> Result<Option<V>, Rejected<V>>
    where
        V: Clone,
    {
        let (Keyed { table, policy, .. }, mut value) = (&*self.inner, Some(value));
        let mut key = self.inner.owned(key);
        let outcome = table.try_change(&mut key, WhenFull::Refuse, |old, now, unused| {
            value = unused.or(value.take());
            if let Some(old) = old {
                return (Change::Keep, Some(old.value().clone()));
            }
            let value = value.take().expect("a failed attempt hands it back");
            let draft = self.draft(value, Ttl::Default, None, now);
            (Change::Write(draft), None)
        });
        // A destructor that panicked as the call returned would leak its result.
        drop((key, value));
        let full = || {
            table
                .context()
                .refuse(Rejection::Full, policy.after_write.get())
        };
        outcome.map_err(|value| Rejected::new(full(), value))
    }

    /// The record of a write that is judged at `now`.
    #[inline]
    fn draft(
        &self,
        value: V,
        ttl: Ttl,
        old: Option<&Seen<'_, Entries<K, V>>>,
        now: Timestamp,
    ) -> Draft<V> {
        let Keyed { table, policy, .. } = &*self.inner;
        policy.draft(value, ttl, old, table.context().clock.stamp(now))
    }

    #[inline]
    fn write(&self, key: K, value: V, ttl: Ttl) {
        let mut value = Some(value);
        self.inner
            .table
            .change(&mut self.inner.owned(key), |old, now, unused| {
                let value = unused
                    .or(value.take())
                    .expect("a failed attempt hands it back");
                (Change::Write(self.draft(value, ttl, old.as_ref(), now)), ())
            });
    }

    #[inline]
    fn read<Q, R>(
        &self,
        key: &Q,
        touch: bool,
        read: impl FnOnce(Seen<'_, Entries<K, V>>) -> R,
    ) -> Option<R>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.inner
            .table
            .read(self.inner.hash(key), key, touch, read)
    }

    /// A clone of the live value. It counts as an access.
    #[inline]
    pub fn get<Q>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
        V: Clone,
    {
        self.read(key, true, |seen| seen.value().clone())
    }

    /// Lends the live value to `read`. It counts as an access.
    ///
    /// `read` may take as long as it likes, and may use the map. It keeps only that value alive.
    ///
    /// ```
    /// # let map = transom::TtlMap::<u32, String>::builder().max_len(1).build()?;
    /// map.insert(1, "a long text".to_owned());
    /// assert_eq!(map.get_with(&1, |text| text.len()), Some(11));
    /// # Ok::<(), transom::ConfigError>(())
    /// ```
    ///
    /// The borrow ends with the closure:
    ///
    /// ```compile_fail
    /// # let map = transom::TtlMap::<u32, String>::builder().max_len(1).build()?;
    /// map.insert(1, "a long text".to_owned());
    /// assert_eq!(map.get_with(&1, |text| text.as_str()), Some("a long text"));
    /// # Ok::<(), transom::ConfigError>(())
    /// ```
    #[inline]
    pub fn get_with<Q, R>(&self, key: &Q, read: impl FnOnce(&V) -> R) -> Option<R>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let value = self.read(key, true, |seen| self.inner.table.lend(&seen))?;
        Some(read(&value))
    }

    /// Like [`get`](Self::get), but it is not an access.
    pub fn peek<Q>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
        V: Clone,
    {
        self.read(key, false, |seen| seen.value().clone())
    }

    /// Whether the key has a live value. It is not an access.
    pub fn contains_key<Q>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.deadline(key).is_some()
    }

    /// When the live value expires, as things stand: [`Timestamp::MAX`] for never. It is not an access.
    pub fn deadline<Q>(&self, key: &Q) -> Option<Timestamp>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.read(key, false, |seen| seen.deadline.timestamp())
    }

    /// Removes the key, and returns a clone of its live value. A value that
    /// [`get_or_insert_with`](Self::get_or_insert_with) is loading for the key will not be stored.
    pub fn remove<Q>(&self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
        V: Clone,
    {
        let (table, hash) = (&self.inner.table, self.inner.hash(key));
        table.cancel_loads_of(hash, key);
        let (mut version, mut clone) = (None, None);
        table.change(&mut Key::existing(hash, key), |old, _, _| {
            let seen = old.as_ref().map(Seen::version);
            if mem::replace(&mut version, seen) != seen {
                clone = old.map(|old| old.value().clone());
            }
            (Change::Remove, ())
        });
        clone
    }

    /// Removes every entry, each with its notice. One that is written meanwhile may stay, but no value
    /// that was being loaded as this call began.
    pub fn clear(&self) {
        self.inner.table.clear();
    }

    /// [Removes](Self::remove) each key that `keep` turns down, also one that is being loaded. One that is written
    /// meanwhile may stay.
    ///
    /// `keep` holds nothing up, and may use the store.
    pub fn retain(&self, keep: impl FnMut(&K) -> bool)
    where
        K: Clone,
    {
        self.inner.table.retain(keep);
    }

    /// The entries held. It includes expired ones until they are trimmed, so it is exact after a sweep.
    pub fn len(&self) -> usize {
        self.inner.table.len()
    }

    /// Whether [`len`](Self::len) is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Clones of the live entries, in no order. It is not an access.
    ///
    /// It copies a few hundred at a time, and holds nothing up in between. A key that is live throughout
    /// comes exactly once, and no key comes twice.
    pub fn iter(&self) -> TtlMapIter<'_, K, V, S>
    where
        K: Clone,
        V: Clone,
    {
        self.into_iter()
    }

    /// The `expire_after_write` that a write gets now, if there is one.
    pub fn expire_after_write(&self) -> Option<Duration> {
        self.inner.policy.after_write.get().if_set()
    }

    /// The `expire_after_access` that a write gets now, if there is one.
    pub fn expire_after_access(&self) -> Option<Duration> {
        self.inner.policy.after_access.get().if_set()
    }

    /// The `max_lifetime` that a new key gets now, if there is one.
    pub fn max_lifetime(&self) -> Option<Duration> {
        self.inner.policy.lifetime.get().if_set()
    }

    /// Sets `expire_after_write` for writes from now on. Entries already held keep their deadlines.
    ///
    /// # Errors
    ///
    /// If `ttl` is zero.
    pub fn set_expire_after_write(&self, ttl: Duration) -> Result<(), ConfigError> {
        self.set("expire_after_write", &self.inner.policy.after_write, ttl)
    }

    /// Sets `expire_after_access` for writes from now on. Entries already held keep their interval.
    ///
    /// # Errors
    ///
    /// If `idle` is zero.
    pub fn set_expire_after_access(&self, idle: Duration) -> Result<(), ConfigError> {
        self.set("expire_after_access", &self.inner.policy.after_access, idle)
    }

    /// Sets `max_lifetime` for keys that are first written from now on.
    ///
    /// # Errors
    ///
    /// If `lifetime` is zero.
    pub fn set_max_lifetime(&self, lifetime: Duration) -> Result<(), ConfigError> {
        self.set("max_lifetime", &self.inner.policy.lifetime, lifetime)
    }

    fn set(
        &self,
        setting: &'static str,
        rule: &AtomicSpan,
        interval: Duration,
    ) -> Result<(), ConfigError> {
        let new = ConfigError::interval(setting, interval)?;
        self.inner
            .table
            .context()
            .interval_changed(setting, rule.replace(new), new);
        Ok(())
    }
}
