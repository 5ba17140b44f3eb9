//! [`WindowSet`]: distinct members in timestamp order.

mod builder;
mod iter;
mod pop;
mod view;

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::time::Duration;

pub use self::builder::WindowSetBuilder;
pub use self::iter::WindowSetIter;
pub use self::view::WindowSetView;
use super::common::{DefaultHashBuilder, EngineRef, closed, store_handle};
use crate::base::error::Rejected;
use crate::base::time::{Deadline, Timestamp};
use crate::engines::window_set::{Expires, Memberships, OrderedSet, Reader, Stamp};
use crate::keyed::Key;
use crate::keyed::records::{Change, Seen};

/// Distinct members in timestamp order, like a Redis sorted set with both trims built into the add.
///
/// Calls on one member are atomic. Moving a member is not a removal: it sends no notice, and a look-up
/// never misses the member meanwhile. Members with equal timestamps are in the order of the writes that
/// last changed them.
///
/// A write in timestamp order takes amortized constant time. A late one, or one with a deadline of its
/// own, takes logarithmic time. With [`pop_until`](Self::pop_until), it is also a delay queue.
///
/// ```
/// use std::time::Duration;
/// use transom::{ManualClock, WindowSet};
///
/// // Who was seen in the last five minutes.
/// let clock = ManualClock::default();
/// let online = WindowSet::<String>::builder()
///     .max_age(Duration::from_secs(300))
///     .clock(clock.clone())
///     .build()?;
/// assert!(online.insert("ada".to_owned()));
/// assert!(online.insert("bo".to_owned()));
/// clock.advance(Duration::from_secs(200));
/// assert!(!online.insert("ada".to_owned()));
///
/// clock.advance(Duration::from_secs(100));
/// assert_eq!((online.contains("ada"), online.contains("bo")), (true, false));
/// # Ok::<(), transom::ConfigError>(())
/// ```
pub struct WindowSet<M, S = DefaultHashBuilder> {
    inner: EngineRef<Self>,
}

store_handle!(
    WindowSet<M, S>, OrderedSet<M, S>,
    where M: Send + Sync + 'static, S: Send + Sync + 'static
);

impl<M: Hash + Eq + Send + Sync + 'static, S: BuildHasher + Send + Sync + 'static> WindowSet<M, S> {
    /// Adds `member` stamped now, or moves it to now. Returns `true` if it was not live.
    ///
    /// A member that is already as new is left as it is. One that moves expires by `max_age`, even if
    /// it had a deadline of its own.
    #[inline]
    pub fn insert(&self, member: M) -> bool {
        self.write_now(member, Expires::ByMaxAge)
    }

    /// Like [`insert`](Self::insert), at `timestamp`. A known member keeps the later timestamp, as with
    /// `ZADD GT`. One that is older than all of a full set is accepted and leaves at once.
    ///
    /// # Errors
    ///
    /// [`TooOld`](crate::Rejection::TooOld) if `timestamp` has already expired, and
    /// [`TooNew`](crate::Rejection::TooNew) beyond `max_skew`. A known member is then left as it is.
    #[inline]
    pub fn insert_at(&self, timestamp: Timestamp, member: M) -> Result<bool, Rejected<M>> {
        self.inner
            .write(member, Stamp::AtLeast(timestamp), Expires::ByMaxAge)
    }

    /// Like [`insert_at`](Self::insert_at), but it can also move a member back, as with a plain `ZADD`.
    ///
    /// # Errors
    ///
    /// As for `insert_at`.
    pub fn overwrite_at(&self, timestamp: Timestamp, member: M) -> Result<bool, Rejected<M>> {
        self.inner
            .write(member, Stamp::Exactly(timestamp), Expires::ByMaxAge)
    }

    /// Like [`insert`](Self::insert), and the member expires `ttl` from now in place of by `max_age`.
    pub fn insert_with_ttl(&self, member: M, ttl: Duration) -> bool {
        self.write_now(member, Expires::After(ttl.into()))
    }

    /// Like [`insert`](Self::insert), and the member expires at `deadline` in place of by `max_age`. If
    /// that has passed, the member is not live, and the next sweep reports it.
    ///
    /// ```
    /// use std::time::Duration;
    /// use transom::{ManualClock, Timestamp, WindowSet};
    ///
    /// let clock = ManualClock::default();
    /// let offers = WindowSet::<&str>::builder().max_len(100).clock(clock.clone()).build()?;
    /// offers.insert_until("all week", Timestamp::from_secs(604_800));
    /// offers.insert_until("this hour", Timestamp::from_secs(3_600));
    /// clock.advance(Duration::from_secs(3_600));
    /// assert_eq!(offers.read().newest(), Some((Timestamp::MIN, &"all week")));
    /// # Ok::<(), transom::ConfigError>(())
    /// ```
    pub fn insert_until(&self, member: M, deadline: Timestamp) -> bool {
        self.write_now(member, Expires::At(Deadline::at(deadline)))
    }

    /// Like [`insert_at`](Self::insert_at), and the member expires at `deadline` in place of by
    /// `max_age`. It takes the deadline even if it keeps a later timestamp.
    ///
    /// # Errors
    ///
    /// [`TooOld`](crate::Rejection::TooOld) if `deadline` has passed, and
    /// [`TooNew`](crate::Rejection::TooNew) if `timestamp` is beyond `max_skew`.
    pub fn insert_at_until(
        &self,
        timestamp: Timestamp,
        member: M,
        deadline: Timestamp,
    ) -> Result<bool, Rejected<M>> {
        self.inner.write(
            member,
            Stamp::AtLeast(timestamp),
            Expires::At(Deadline::at(deadline)),
        )
    }

    #[inline]
    fn write_now(&self, member: M, expires: Expires) -> bool {
        self.inner
            .write(member, Stamp::Now, expires)
            .expect("a member stamped now is never refused")
    }

    #[inline]
    fn look_up<Q, R>(
        &self,
        member: &Q,
        read: impl FnOnce(Seen<'_, Memberships<M>>) -> R,
    ) -> Option<R>
    where
        M: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.inner.keep_bound();
        let found = self
            .inner
            .table()
            .read(self.inner.0.hash(member), member, false, read);
        self.inner.keep_bound();
        found
    }

    /// The timestamp of a live member.
    #[inline]
    pub fn timestamp<Q>(&self, member: &Q) -> Option<Timestamp>
    where
        M: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.look_up(member, |seen| seen.timestamp())
    }

    /// When a live member expires, as things stand: [`Timestamp::MAX`] for never.
    pub fn deadline<Q>(&self, member: &Q) -> Option<Timestamp>
    where
        M: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.look_up(member, |seen| seen.deadline.timestamp())
    }

    /// Whether `member` is live.
    #[inline]
    pub fn contains<Q>(&self, member: &Q) -> bool
    where
        M: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.timestamp(member).is_some()
    }

    /// Removes `member`, and returns `true` if it was live.
    pub fn remove<Q>(&self, member: &Q) -> bool
    where
        M: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.inner.keep_bound();
        let mut key = Key::existing(self.inner.0.hash(member), member);
        let remove = |old: Option<Seen<'_, _>>, _, _| (Change::Remove, old.is_some());
        let was_live = self.inner.table().change(&mut key, remove);
        self.inner.keep_bound_afterwards();
        was_live
    }

    /// The live members, in timestamp order.
    pub fn read(&self) -> WindowSetView<M, S> {
        WindowSetView(Reader::new(&self.inner.arc()))
    }

    /// Removes the members that are older than `timestamp`. One that is written meanwhile may stay.
    ///
    /// It sets no floor, so an older one can still be inserted afterwards.
    pub fn trim_before(&self, timestamp: Timestamp) {
        self.inner.remove_range(&closed(..timestamp));
    }

    /// Removes all but the newest `n` live members. Inserts meanwhile may leave more. It sets no floor.
    pub fn trim_to_len(&self, n: usize) {
        self.inner.trim_to_len(n);
    }

    /// Removes every member, each with its notice. One that is written meanwhile may stay.
    pub fn clear(&self) {
        self.inner.table().clear();
        self.inner.keep_bound();
    }

    /// [Removes](Self::remove) each member that `keep` turns down. One that is written meanwhile may stay.
    ///
    /// `keep` holds nothing up, and may use the store.
    pub fn retain(&self, keep: impl FnMut(&M) -> bool)
    where
        M: Clone,
    {
        self.inner.keep_bound();
        self.inner.table().retain(keep);
        self.inner.keep_bound();
    }

    /// The members held, without walking them. It includes expired ones until they are trimmed, so it
    /// is exact after a sweep. A view's [`len`](WindowSetView::len) needs no sweep.
    pub fn len(&self) -> usize {
        self.inner.table().len()
    }

    /// Whether [`len`](Self::len) is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
