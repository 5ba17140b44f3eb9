//! Reading and writing one key of a [`TtlMap`] in one atomic step.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};
use std::mem;
use std::time::Duration;

use super::TtlMap;
use super::policy::Ttl;
use crate::base::time::Timestamp;
use crate::keyed::Key;
use crate::keyed::records::{Change, Seen};

/// What the closure given to [`TtlMap::compute`] decides.
///
/// ```
/// use std::time::Duration;
/// use transom::{ManualClock, Timestamp, TtlMap, Update};
///
/// // Counts failed logins in the 60 seconds from the first.
/// let clock = ManualClock::default();
/// let failures = TtlMap::<String, u32>::builder()
///     .expire_after_write(Duration::from_secs(60))
///     .clock(clock.clone())
///     .build()?;
/// let fail = || failures.compute("ada", |count| Update::SetKeepingDeadline(count.map_or(1, |n| n + 1)));
///
/// assert_eq!(fail(), Some(1));
/// clock.advance(Duration::from_secs(50));
/// assert_eq!(fail(), Some(2));
/// assert_eq!(failures.deadline("ada"), Some(Timestamp::from_secs(60)));
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Update<V> {
    /// Changes nothing, and is not an access.
    Keep,
    /// Removes the key.
    Remove,
    /// Writes as [`TtlMap::insert`] does.
    Set(V),
    /// Writes without restarting the entry's TTL. It is still an access, so `expire_after_access`
    /// does restart. For an absent key it is `Set`.
    SetKeepingDeadline(V),
    /// Writes as [`TtlMap::insert_with_ttl`] does.
    SetWithTtl(V, Duration),
    /// Writes as [`TtlMap::insert_until`] does.
    SetUntil(V, Timestamp),
}

impl<K, V, S> TtlMap<K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    S: BuildHasher + Send + Sync + 'static,
{
    /// Writes `make` of the live value, atomically, and returns what it wrote. It restarts the
    /// deadline as [`insert`](Self::insert) does.
    ///
    /// `make` holds nothing up, however long it takes, and the deadline counts from when it has returned.
    /// It runs again only if the key is written, removed or expires meanwhile, so it may write any key
    /// but that one.
    pub fn update<Q>(&self, key: &Q, mut make: impl FnMut(Option<&V>) -> V) -> V
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized,
    {
        self.compute(key, |old| Update::Set(make(old)))
            .expect("a write leaves a value")
    }

    /// The general form of [`update`](Self::update): `decide` may also decline, remove, or choose the
    /// deadline. Returns the value that it kept or wrote, even one whose deadline has already passed.
    pub fn compute<Q>(&self, key: &Q, mut decide: impl FnMut(Option<&V>) -> Update<V>) -> Option<V>
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized,
    {
        let (table, hash) = (&self.inner.table, self.inner.hash(key));
        let mut written_key = Key::borrowed(hash, key);
        let result = loop {
            let lend = |seen: Seen<'_, _>| (table.lend(&seen), seen.version());
            let (old, version) = table.read(hash, key, false, lend).unzip();
            let (mut value, ttl) = match decide(old.as_deref()) {
                Update::Keep => break old.as_deref().cloned(),
                Update::Remove => (None, Ttl::Default),
                Update::Set(value) => (Some(value), Ttl::Default),
                Update::SetKeepingDeadline(value) => (Some(value), Ttl::Keep),
                Update::SetWithTtl(value, ttl) => (Some(value), Ttl::For(ttl.into())),
                Update::SetUntil(value, deadline) => (Some(value), Ttl::Until(deadline)),
            };
            drop(old);
            let result = value.clone();
            if value.is_none() {
                table.cancel_loads_of(hash, key);
            }
            let is_done = table.change(&mut written_key, |old, now, unused| {
                value = unused.or(value.take());
                if old.as_ref().map(Seen::version) != version {
                    return (Change::Keep, false);
                }
                let draft = |value| Change::Write(self.draft(value, ttl, old.as_ref(), now));
                (value.take().map_or(Change::Remove, draft), true)
            });
            if is_done {
                break result;
            }
        };
        // A destructor that panicked as the call returned would leak its result.
        drop(written_key);
        result
    }

    /// The live value, or else the one from `make`, which is inserted. It counts as an access.
    ///
    /// Racing callers may each run `make`, and all get the one value. `make` holds nothing up. If the key is
    /// removed or the map is cleared while `make` runs, its value may be stale. Its caller then gets it,
    /// and the map does not.
    pub fn get_or_insert_with<Q>(&self, key: &Q, make: impl FnOnce() -> V) -> V
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized,
    {
        self.get(key).unwrap_or_else(|| self.load(key, make))
    }

    fn load<Q>(&self, key: &Q, make: impl FnOnce() -> V) -> V
    where
        K: Borrow<Q> + From<Q::Owned>,
        Q: Hash + Eq + ToOwned + ?Sized,
    {
        let (table, hash) = (&self.inner.table, self.inner.hash(key));
        let load = table.begin_load(hash, key.to_owned().into());
        let (mut key, mut result) = (Key::borrowed(hash, key), make());
        let mut copy = None;
        let found = table.change(&mut key, |old, now, unused| {
            copy = unused.or(copy.take());
            match old {
                Some(old) => (Change::Touch, Some(old.value().clone())),
                None if load.is_cancelled() => (Change::Keep, None),
                None => {
                    let value = copy.take().unwrap_or_else(|| result.clone());
                    let draft = self.draft(value, Ttl::Default, None, now);
                    (Change::Write(draft), None)
                }
            }
        });
        let unused = found.map(|found| mem::replace(&mut result, found));
        // A destructor that panicked as the call returned would leak its result.
        drop((load, key, copy, unused));
        result
    }
}
