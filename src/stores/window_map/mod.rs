//! [`WindowMap`]: a window for each key.

mod builder;
mod view;
mod windows;

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

pub use self::builder::WindowMapBuilder;
pub use self::view::WindowMapView;
pub use self::windows::WindowMapWindows;
use super::common::{DefaultHashBuilder, EngineRef, Keyed, store_handle};
use crate::base::error::{Rejected, Rejection};
use crate::base::report::Delivery;
use crate::base::time::{Span, Timestamp};
pub use crate::engines::window_map::WindowMapIter;
use crate::engines::window_map::{Eviction, Logs, Stamps, Trim, Values};
use crate::keyed::table::Seen;

/// The policy is `max_skew`.
type Inner<K, V, S> = Keyed<Logs<K, V>, S, Span>;

/// A window of timestamped entries for each key, bounded by age, by count or by both. A key whose
/// window has emptied is freed.
///
/// An insert or a trim copies a bounded number of entries, however large its key is: a few on average
/// for an insert in timestamp order, and up to a few hundred for a late one or a trim. Copies are made
/// with `Clone`, so put a large value in an `Arc`.
///
/// * One key holds fewer than 2³⁰ entries.
/// * A value that has left is dropped when its key's entries are next copied, or with the key. In a large key, a
///   few dozen may wait for their neighbours.
/// * When hundreds of a key's entries expire together, each write reports a share, so notices of its later entries
///   may come first. A removal, a trim or an eviction reports all of its own before it returns.
/// * An insert is judged at the time that it read. If it overlaps a read at a later time, it may count an entry
///   that the read found too old.
///
/// ```
/// use std::time::Duration;
/// use transom::WindowMap;
///
/// let payments = WindowMap::<String, u64>::builder().max_age(Duration::from_secs(3_600)).build()?;
/// assert_eq!(payments.insert("card-1", 40), 1);
///
/// // The sum has this payment and every earlier one, whatever other threads are doing.
/// let hour = payments.insert_and_read("card-1", 75);
/// assert_eq!(hour.iter().map(|(_, amount)| amount).sum::<u64>(), 115);
/// # Ok::<(), transom::ConfigError>(())
/// ```
pub struct WindowMap<K, V, S = DefaultHashBuilder> {
    inner: EngineRef<Self>,
}

store_handle!(
    WindowMap<K, V, S>, Inner<K, V, S>,
    where K: Send + Sync + 'static, V: Clone + Send + Sync + 'static, S: Send + Sync + 'static
);

impl<K, V, S> WindowMap<K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    S: BuildHasher + Send + Sync + 'static,
{
    /// Adds `value` stamped now, trims the key and counts its live entries, in one atomic step.
    #[inline]
    pub fn insert<Q>(&self, key: &Q, value: V) -> usize
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized,
    {
        self.add(key, None, value, |live, _| live.len())
            .expect("an entry stamped now is never refused")
    }

    /// Like [`insert`](Self::insert), at `timestamp`. Entries with equal timestamps stay in insertion
    /// order, and one that is older than all of a full window is accepted and leaves at once.
    ///
    /// # Errors
    ///
    /// [`Rejection::TooOld`] if it has already expired, and [`Rejection::TooNew`] beyond `max_skew`.
    #[inline]
    pub fn insert_at<Q>(
        &self,
        key: &Q,
        timestamp: Timestamp,
        value: V,
    ) -> Result<usize, Rejected<V>>
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized,
    {
        self.add(key, Some(timestamp), value, |live, _| live.len())
    }

    /// Like [`insert`](Self::insert), and returns the key's entries as of this insert.
    pub fn insert_and_read<Q>(&self, key: &Q, value: V) -> WindowMapView<V>
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized,
    {
        self.add(key, None, value, |live, now| self.view(live, now))
            .expect("an entry stamped now is never refused")
    }

    /// Like [`insert_at`](Self::insert_at), and returns the key's entries as of this insert.
    ///
    /// # Errors
    ///
    /// As for `insert_at`.
    pub fn insert_at_and_read<Q>(
        &self,
        key: &Q,
        timestamp: Timestamp,
        value: V,
    ) -> Result<WindowMapView<V>, Rejected<V>>
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized,
    {
        self.add(key, Some(timestamp), value, |live, now| {
            self.view(live, now)
        })
    }

    /// Like [`insert`](Self::insert), if `condition` holds for the key's entries without `value`. It
    /// decides and inserts in one atomic step.
    ///
    /// `condition` holds nothing up, however long it takes, and `value` is stamped when it has returned. It
    /// runs again only if the key is written, trimmed or emptied meanwhile, so it may write any key but that
    /// one. In a full map a new key evicts only once it is in, so the map may hold one key more than
    /// `max_keys` for each such call in flight.
    ///
    /// ```
    /// use std::time::Duration;
    /// use transom::{Rejection, Totals, WindowMap};
    ///
    /// let payments = WindowMap::<String, u64>::builder().max_age(Duration::from_secs(3_600)).build()?;
    /// let pay = |amount| {
    ///     payments.insert_if("card-1", amount, |hour| {
    ///         hour.summarize::<Totals<u64>>(..).sum() + u128::from(amount) <= 1_000
    ///     })
    /// };
    /// assert_eq!(pay(700), Ok(1));
    /// assert_eq!(pay(400).unwrap_err().reason(), Rejection::Declined);
    /// assert_eq!(pay(300), Ok(2));
    /// # Ok::<(), transom::ConfigError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Rejection::Declined`] if it does not hold. The call then creates, evicts and refreshes no key,
    /// except that `max_idle` may restart if `condition` held at first and the call then lost a race.
    pub fn insert_if<Q>(
        &self,
        key: &Q,
        value: V,
        condition: impl FnMut(&WindowMapView<V>) -> bool,
    ) -> Result<usize, Rejected<V>>
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized,
    {
        self.add_if(key, None, value, condition)
    }

    /// Like [`insert_if`](Self::insert_if), at `timestamp`.
    ///
    /// # Errors
    ///
    /// As for [`insert_at`](Self::insert_at), before `condition` runs, and then as for `insert_if`.
    pub fn insert_at_if<Q>(
        &self,
        key: &Q,
        timestamp: Timestamp,
        value: V,
        condition: impl FnMut(&WindowMapView<V>) -> bool,
    ) -> Result<usize, Rejected<V>>
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized,
    {
        self.add_if(key, Some(timestamp), value, condition)
    }

    #[inline]
    fn add<Q, R>(
        &self,
        key: &Q,
        timestamp: Option<Timestamp>,
        value: V,
        read: impl Fn(&Values<'_, V>, Timestamp) -> R,
    ) -> Result<R, Rejected<V>>
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized,
    {
        let (table, mut key) = (&self.inner.table, self.inner.borrowed(key));
        let outcome = table.add(
            &mut key,
            value,
            Eviction::Beforehand,
            |_, _, now| self.stamp(timestamp, now),
            read,
        );
        // A destructor that panicked as the call returned would leak its result.
        drop(key);
        outcome.inspect_err(|_| table.context().count_refusal())
    }

    /// Takes a view of the key, asks `condition` unpinned, and adds if the key is still as it was.
    fn add_if<Q>(
        &self,
        key: &Q,
        timestamp: Option<Timestamp>,
        value: V,
        condition: impl FnMut(&WindowMapView<V>) -> bool,
    ) -> Result<usize, Rejected<V>>
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized,
    {
        let (table, mut key) = (&self.inner.table, self.inner.borrowed(key));
        let outcome = table.write_if(value, condition, |value, approval| {
            let len = |live: &Values<'_, V>, _| live.len();
            let decide = |live: &Values<'_, V>, seen: Option<Seen<'_, _, _>>, now| {
                let stamps = self.stamp(timestamp, now)?;
                approval.check(seen, || self.view(live, now))?;
                Ok(stamps)
            };
            table.add(&mut key, value, Eviction::Afterwards, decide, len)
        });
        drop(key);
        outcome.inspect_err(|_| table.context().count_refusal())
    }

    #[inline]
    fn stamp(&self, asked: Option<Timestamp>, now: Timestamp) -> Result<Stamps, Rejection> {
        let (table, max_skew) = (&self.inner.table, self.inner.policy);
        let is_too_old = |at| table.bounds().max_age.after(at).has_passed(now);
        Stamps::judge(&table.context().clock, asked, max_skew, now, is_too_old)
    }

    /// The key's live entries. The view is empty for an unknown key.
    pub fn read<Q>(&self, key: &Q) -> WindowMapView<V>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.inner
            .table
            .read(self.inner.hash(key), key, |live, now| self.view(live, now))
    }

    /// Each key that has a live entry throughout, once, with its entries as of some moment meanwhile.
    /// Other keys may be there too, but no view is empty. The order is arbitrary.
    pub fn iter(&self) -> WindowMapWindows<'_, K, V, S>
    where
        K: Clone,
    {
        self.into_iter()
    }

    /// Removes the key, and returns `true` if it had a live entry.
    pub fn remove<Q>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.inner
            .table
            .trim(self.inner.hash(key), key, Trim::ToLen(0))
    }

    /// Removes the key's entries that are older than `timestamp`. It sets no floor, so an older one
    /// can still be inserted afterwards.
    pub fn trim_before<Q>(&self, key: &Q, timestamp: Timestamp)
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.inner
            .table
            .trim(self.inner.hash(key), key, Trim::Before(timestamp));
    }

    /// Removes all but the key's newest `n` entries. It sets no floor.
    pub fn trim_to_len<Q>(&self, key: &Q, n: usize)
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.inner
            .table
            .trim(self.inner.hash(key), key, Trim::ToLen(n));
    }

    /// Removes every key, with a notice for each entry. One that is written meanwhile may stay.
    pub fn clear(&self) {
        self.inner.table.clear();
    }

    /// [Removes](Self::remove) each key that `keep` turns down. One that is written meanwhile may stay.
    ///
    /// `keep` holds nothing up, and may use the store.
    pub fn retain(&self, keep: impl FnMut(&K) -> bool)
    where
        K: Clone,
    {
        self.inner.table.retain(keep);
    }

    /// The keys held. It includes emptied ones until they are trimmed, so it is exact after a sweep.
    pub fn key_count(&self) -> usize {
        self.inner.table.len()
    }
}

impl<K: Send + Sync + 'static, V: Clone + Send + Sync + 'static, S: Send + Sync + 'static>
    WindowMap<K, V, S>
{
    fn view(&self, live: &Values<'_, V>, now: Timestamp) -> WindowMapView<V> {
        let sweeps = self.inner.table.context().delivery == Delivery::OnSweep && live.len() > 0;
        let drop_queue = sweeps.then(|| Arc::downgrade(&self.inner.table.drop_queue));
        WindowMapView {
            values: live.share(),
            now,
            drop_queue,
        }
    }
}
