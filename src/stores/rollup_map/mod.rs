//! [`RollupMap`]: summaries for each key, over short and long spans.

mod builder;
mod iter;
mod view;

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

pub use self::builder::RollupMapBuilder;
pub use self::iter::RollupMapIter;
pub use self::view::RollupMapView;
use self::view::{Backlink, Backlinks};
use super::common::{DefaultHashBuilder, EngineRef, Keyed, store_handle};
use crate::base::error::{Rejected, Rejection};
use crate::base::summary::Summary;
use crate::base::time::{Span, Timestamp};
use crate::engines::rollup_map::{Rollups, SharedContents};
use crate::engines::window_map::{Eviction, Stamps};

pub(crate) struct Policy<V, S> {
    max_skew: Span,
    backlinks: Backlinks<V, S>,
}

type Inner<K, V, S, H> = Keyed<Rollups<K, V, S>, H, Policy<V, S>>;

/// For each key, one [`Summary`] for each slot of time, in tiers: fine slots for the recent past, and coarse ones
/// for longer. Its memory follows the slots that have values, whatever the rate. A key whose slots have all
/// expired is freed.
///
/// Each tier answers as a [`Rollup`](super::Rollup) with its settings would. Its statistics count values, and its
/// listener is told of slots. A value whose `add` panics is skipped, and counted in
/// [`Stats::panics`](crate::Stats::panics) by the first call that comes to add it.
///
/// * A key keeps its latest values, which each read adds up. The insert that finds no place for another adds them
///   to their time slots, and they are then dropped.
/// * That insert, and a key's timer, run the summary's methods inside the call. One that blocks stops no other
///   call, but holds up freeing.
/// * A key's timer also frees an earlier tier once all of it has expired, which shows in `next_deadline` and
///   `overdue`.
/// * One key's notices may come out of order when several threads deliver them. If `merge` panics in making one,
///   the time slot comes as several notices.
///
/// ```
/// use std::time::Duration;
/// use transom::{ManualClock, RollupMap, Totals};
///
/// let [minute, hour, day] = [60, 3_600, 86_400].map(Duration::from_secs);
/// let clock = ManualClock::default();
/// let builder = RollupMap::<String, u64, Totals<u64>>::builder(hour, minute).and(day, hour).and(30 * day, day);
/// let spend = builder.clock(clock.clone()).build()?;
/// spend.insert("card-1", 40);
/// clock.advance(7 * day);
/// spend.insert("card-1", 75);
///
/// let card = spend.read("card-1");
/// assert_eq!([hour, day, 30 * day].map(|span| card.summarize_within(span).sum()), [75, 75, 115]);
/// # Ok::<(), transom::ConfigError>(())
/// ```
pub struct RollupMap<K, V, S, H = DefaultHashBuilder> {
    inner: EngineRef<Self>,
}

store_handle!(
    RollupMap<K, V, S, H>, Inner<K, V, S, H>,
    where K: Send + Sync + 'static, V: Send + Sync + 'static, S: Summary<V>, H: Send + Sync + 'static
);

impl<K, V, S, H> RollupMap<K, V, S, H>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: Summary<V>,
    H: BuildHasher + Send + Sync + 'static,
{
    /// Adds `value` to the key's current slots.
    #[inline]
    pub fn insert<Q>(&self, key: &Q, value: V)
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized,
    {
        let (table, mut key) = (&self.inner.table, self.inner.borrowed(key));
        let outcome = table.insert(&mut key, value, Eviction::Beforehand, |_, now| {
            self.stamp(None, now)
        });
        outcome.expect("a value stamped now is never refused");
    }

    /// Adds `value` to the key's slots for `timestamp`, in each tier that still has one.
    ///
    /// # Errors
    ///
    /// [`Rejection::TooOld`] if its slot has expired in the last tier, and [`Rejection::TooNew`] if the timestamp
    /// itself is beyond `max_skew`.
    #[inline]
    pub fn insert_at<Q>(&self, key: &Q, timestamp: Timestamp, value: V) -> Result<(), Rejected<V>>
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized,
    {
        let (table, mut key) = (&self.inner.table, self.inner.borrowed(key));
        let outcome = table.insert(&mut key, value, Eviction::Beforehand, |_, now| {
            self.stamp(Some(timestamp), now)
        });
        // A destructor that panicked as the call returned would leak its result.
        drop(key);
        outcome.inspect_err(|_| table.context().count_refusal())
    }

    /// Like [`insert`](Self::insert), if `condition` holds for the key without `value`. It decides and inserts in
    /// one atomic step.
    ///
    /// `condition` holds nothing up, however long it takes, and `value` is stamped when it has returned. It
    /// runs again only if the key is written or emptied meanwhile, so it may write any key but that
    /// one. In a full map a new key evicts only once it is in, so the map may hold one key more than
    /// `max_keys` for each such call in flight.
    ///
    /// # Errors
    ///
    /// [`Rejection::Declined`] if it does not hold. The call then creates and evicts no key.
    pub fn insert_if<Q>(
        &self,
        key: &Q,
        value: V,
        condition: impl FnMut(&RollupMapView<V, S>) -> bool,
    ) -> Result<(), Rejected<V>>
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
        condition: impl FnMut(&RollupMapView<V, S>) -> bool,
    ) -> Result<(), Rejected<V>>
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized,
    {
        self.add_if(key, Some(timestamp), value, condition)
    }

    fn add_if<Q>(
        &self,
        key: &Q,
        timestamp: Option<Timestamp>,
        value: V,
        condition: impl FnMut(&RollupMapView<V, S>) -> bool,
    ) -> Result<(), Rejected<V>>
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized,
    {
        let (table, mut key) = (&self.inner.table, self.inner.borrowed(key));
        let outcome = table.write_if(value, condition, |value, approval| {
            table.insert(&mut key, value, Eviction::Afterwards, |state, now| {
                let stamps = self.stamp(timestamp, now)?;
                let live = state.and_then(|state| state.contents().if_live(&table.settings, now));
                let seen = live.and(state).map(|state| state.seen());
                approval.check(seen, || self.view(live.map(|it| it.share()), now))?;
                Ok(stamps)
            })
        });
        drop(key);
        outcome.inspect_err(|_| table.context().count_refusal())
    }

    #[inline]
    fn stamp(&self, asked: Option<Timestamp>, now: Timestamp) -> Result<Stamps, Rejection> {
        let (table, max_skew) = (&self.inner.table, self.inner.policy.max_skew);
        let is_too_old = |at| !table.settings.last().reaches(at, now);
        Stamps::judge(&table.context().clock, asked, max_skew, now, is_too_old)
    }

    /// The key's tiers, at one instant. The view is empty for an unknown key.
    pub fn read<Q>(&self, key: &Q) -> RollupMapView<V, S>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        let (contents, now) = self.inner.table.contents(self.inner.hash(key), key);
        self.view(contents, now)
    }

    /// Each key that has a live slot throughout, once, with its tiers as of some moment meanwhile.
    /// Other keys may be there too, but no view is empty. The order is arbitrary.
    pub fn iter(&self) -> RollupMapIter<'_, K, V, S, H>
    where
        K: Clone,
    {
        self.into_iter()
    }

    /// Removes the key, and returns `true` if it had a live slot.
    pub fn remove<Q>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.inner.table.end_key(self.inner.hash(key), key)
    }

    /// Removes every key, with a notice for each slot of the last tier. One that is written meanwhile may stay.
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

    /// Each tier's `max_age` and `resolution`, shortest first.
    pub fn tiers(&self) -> impl ExactSizeIterator<Item = (Duration, Duration)> {
        let tiers = self.inner.table.settings.0.iter();
        tiers.map(|tier| (tier.max_age.into(), tier.resolution.into()))
    }
}

impl<K, V, S, H> RollupMap<K, V, S, H>
where
    K: Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: Summary<V>,
    H: Send + Sync + 'static,
{
    fn view(&self, contents: Option<SharedContents<V, S>>, now: Timestamp) -> RollupMapView<V, S> {
        let table = &self.inner.table;
        let backlink = self.inner.policy.backlinks.get(|| Backlink {
            tiers: table.settings.clone(),
            map: self.inner.downgrade(),
            drop_queue: (!table.context().is_inline()).then(|| Arc::downgrade(&table.drop_queue)),
        });
        RollupMapView {
            contents,
            now,
            backlink,
        }
    }
}
