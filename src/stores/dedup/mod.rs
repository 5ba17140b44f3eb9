//! [`Dedup`]: no duplicates within a horizon.

mod builder;
mod iter;

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::time::Duration;

pub use self::builder::DedupBuilder;
pub use self::iter::DedupIter;
use super::common::{DefaultHashBuilder, EngineRef, Keyed, store_handle};
use crate::base::error::{ConfigError, Rejection};
use crate::base::time::{Deadline, Span, Timestamp};
use crate::engines::horizon::HorizonHistory;
use crate::keyed::Key;
use crate::keyed::records::{BATCH, Change, Ids, RecordTable, Sighting};

/// Remembers ids for a horizon, and tells exactly one caller per horizon that an id is new.
///
/// An id's life starts when it is first seen, and a duplicate never extends it. It is never forgotten
/// early: at `max_len`, a new id is refused as [`Rejection::Full`].
///
/// It keeps no timestamp, so its audit events count an id's age back from its deadline, by the horizon in force.
///
/// ```
/// use std::time::Duration;
/// use transom::{Dedup, ManualClock};
///
/// let clock = ManualClock::default();
/// let seen = Dedup::<String>::builder(Duration::from_secs(10)).clock(clock.clone()).build()?;
/// assert_eq!(seen.insert("order-17"), Ok(true));
/// clock.advance(Duration::from_secs(9));
/// assert_eq!(seen.insert("order-17"), Ok(false));
/// clock.advance(Duration::from_secs(1));
/// assert_eq!(seen.insert("order-17"), Ok(true));
/// # Ok::<(), transom::ConfigError>(())
/// ```
pub struct Dedup<K, S = DefaultHashBuilder> {
    inner: EngineRef<Self>,
}

store_handle!(Dedup<K, S>, Keyed<RecordTable<Ids<K>>, S, Policy>, where K: Send + Sync + 'static, S: Send + Sync + 'static);

pub(crate) struct Policy {
    max_skew: Span,
    pub(crate) history: HorizonHistory,
}

impl<K: Hash + Eq + Send + Sync + 'static, S: BuildHasher + Send + Sync + 'static> Dedup<K, S> {
    /// Remembers `id` from now, and returns `true` if it was not remembered already.
    ///
    /// # Errors
    ///
    /// [`Rejection::Full`] if the id is new and `max_len` ids are live.
    #[inline]
    pub fn insert<Q>(&self, id: &Q) -> Result<bool, Rejection>
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized,
    {
        self.answer(
            self.inner
                .table
                .insert(self.inner.borrowed(id), |now| self.deadline_from(now)),
        )
    }

    /// Remembers `id` until `timestamp` plus the horizon, and returns `true` if it was not remembered
    /// already.
    ///
    /// # Errors
    ///
    /// In this order: [`Rejection::TooOld`] if that time has passed, so that a duplicate could not be
    /// told; [`Rejection::TooNew`] beyond `max_skew`; and for a new id, [`Rejection::Full`].
    #[inline]
    pub fn insert_at<Q>(&self, id: &Q, timestamp: Timestamp) -> Result<bool, Rejection>
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized,
    {
        let judge = |now| self.deadline_at(timestamp, now);
        self.answer(self.inner.table.insert(self.inner.borrowed(id), judge))
    }

    /// As an [`insert`](Self::insert) of each id, in order, and faster: up to 32 ids wait for memory together.
    ///
    /// It takes that many from `ids` before it inserts the first.
    ///
    /// ```
    /// # use std::time::Duration;
    /// let seen = transom::Dedup::<u64>::builder(Duration::from_secs(600)).build()?;
    /// assert_eq!(seen.insert_all(&[17, 18, 17]), [Ok(true), Ok(true), Ok(false)]);
    /// # Ok::<(), transom::ConfigError>(())
    /// ```
    pub fn insert_all<'q, Q>(
        &self,
        ids: impl IntoIterator<Item = &'q Q>,
    ) -> Vec<Result<bool, Rejection>>
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized + 'q,
    {
        self.insert_each(ids.into_iter().map(|id| (id, ())), |(), now| {
            self.deadline_from(now)
        })
    }

    /// Like [`insert_all`](Self::insert_all), as an [`insert_at`](Self::insert_at) of each id.
    pub fn insert_all_at<'q, Q>(
        &self,
        ids: impl IntoIterator<Item = (&'q Q, Timestamp)>,
    ) -> Vec<Result<bool, Rejection>>
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized + 'q,
    {
        self.insert_each(ids.into_iter(), |timestamp, now| {
            self.deadline_at(timestamp, now)
        })
    }

    fn insert_each<'q, Q, T: Copy>(
        &self,
        ids: impl Iterator<Item = (&'q Q, T)>,
        judge: impl Fn(T, Timestamp) -> Result<Deadline, Rejection>,
    ) -> Vec<Result<bool, Rejection>>
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized + 'q,
    {
        let mut sightings = Vec::with_capacity(ids.size_hint().0);
        let mut keys = ids
            .fuse()
            .map(|(id, detail)| (self.inner.borrowed(id), detail));
        let mut batch = Vec::with_capacity(BATCH);
        loop {
            batch.extend(keys.by_ref().take(BATCH));
            if batch.is_empty() {
                return sightings
                    .into_iter()
                    .map(|sighting| self.answer(sighting))
                    .collect();
            }
            self.inner
                .table
                .insert_batch(&mut batch, &judge, &mut sightings);
            batch.clear();
        }
    }

    #[inline]
    fn deadline_from(&self, now: Timestamp) -> Result<Deadline, Rejection> {
        let Keyed { table, policy, .. } = &*self.inner;
        let timestamp = table.context().clock.stamp(now);
        if timestamp > now {
            policy.history.announce(timestamp);
        }
        Ok(table.horizon().get().after(timestamp))
    }

    #[inline]
    fn deadline_at(&self, timestamp: Timestamp, now: Timestamp) -> Result<Deadline, Rejection> {
        let Keyed { table, policy, .. } = &*self.inner;
        // What is ahead of the clock cannot be too old, so this keeps the promised order.
        if timestamp > now {
            if (table.context().clock).is_too_new(timestamp, policy.max_skew, now) {
                return Err(Rejection::TooNew);
            }
            policy.history.announce(timestamp);
        }
        let deadline = table.horizon().get().after(timestamp);
        if deadline.has_passed(now) || policy.history.may_have_forgotten(timestamp, now) {
            return Err(Rejection::TooOld);
        }
        Ok(deadline)
    }

    #[inline]
    fn answer(&self, sighting: Result<Sighting, Rejection>) -> Result<bool, Rejection> {
        let table = &self.inner.table;
        let refuse = |reason| table.context().refuse(reason, table.horizon().get());
        Ok(sighting.map_err(refuse)? == Sighting::First)
    }

    /// Whether `id` is remembered.
    pub fn contains<Q>(&self, id: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let found = self
            .inner
            .table
            .read(self.inner.hash(id), id, false, |_| ());
        found.is_some()
    }

    /// Forgets `id`, as when its processing failed, and returns `true` if it was remembered.
    pub fn remove<Q>(&self, id: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let mut key = Key::existing(self.inner.hash(id), id);
        (self.inner.table).change(&mut key, |old, _, _| (Change::Remove, old.is_some()))
    }

    /// Forgets every id. One that is inserted meanwhile may stay.
    pub fn clear(&self) {
        self.inner.table.clear();
    }

    /// Forgets each id that `keep` turns down. One that is inserted meanwhile may stay.
    ///
    /// `keep` holds nothing up, and may use the store.
    pub fn retain(&self, keep: impl FnMut(&K) -> bool)
    where
        K: Clone,
    {
        self.inner.table.retain(keep);
    }

    /// Clones of the live ids with their deadlines, in no order. A deadline that never comes is [`Timestamp::MAX`].
    ///
    /// An id that is live throughout comes exactly once, and none comes twice.
    pub fn iter(&self) -> DedupIter<'_, K, S>
    where
        K: Clone,
    {
        self.into_iter()
    }

    /// The ids held. It includes expired ones until they are trimmed, so it is exact after a sweep.
    pub fn len(&self) -> usize {
        self.inner.table.len()
    }

    /// Whether [`len`](Self::len) is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The horizon for ids inserted from now on.
    pub fn horizon(&self) -> Duration {
        self.inner.table.horizon().get().into()
    }

    /// Changes the horizon for ids inserted from now on. Those already held keep their deadlines.
    ///
    /// After a longer horizon, a timestamp from before the change is still [`Rejection::TooOld`] once
    /// the shorter one has passed for it, since its id may have been forgotten. So is one from
    /// during this call or, if the clock panics in it, from before the next one.
    ///
    /// That reaches to the latest timestamp that had passed `max_skew`, rounded up by about a millisecond, even if
    /// it was a duplicate's or found the store full. Each raise takes a few bytes, and a step in such inserts,
    /// until its old horizon no longer decides.
    ///
    /// # Errors
    ///
    /// If `horizon` is zero.
    pub fn set_horizon(&self, horizon: Duration) -> Result<(), ConfigError> {
        let Keyed { table, policy, .. } = &*self.inner;
        let new = ConfigError::interval("horizon", horizon)?;
        let old = policy.history.change(table.horizon(), new);
        table.context().interval_changed("horizon", old, new);
        policy.history.close(|| table.context().now());
        Ok(())
    }
}
