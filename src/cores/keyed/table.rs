//! The index and the lanes, joined: how an entry's end is reported and cleared up.

use std::borrow::Borrow;

use crossbeam_epoch::Guard;

use super::Kind;
use super::call::Found;
use super::entry::{Appointment, Entry, EntryRef, Held, LatestTimer, Timer};
use super::room::{Limit, WhenFull};
use crate::base::report::{Cause, Context, Reporter, Stats};
use crate::base::time::{Deadline, Timestamp};
use crate::cores::index::{Index, KeyHash};
use crate::cores::lanes::{Lane, Lanes, Owner};
use crate::cores::support::Bin;

pub(crate) struct Table<K: Kind> {
    pub(super) index: Index<Entry<K>>,
    pub(super) lanes: Lanes<Self>,
    pub(super) limit: Option<Limit>,
    pub(super) kind: K,
    reporter: Reporter<K::Key, K::Value>,
}

/// A departure that waits in an outbox, with the entry that has its key.
pub(crate) struct Parcel<K: Kind> {
    entry: Held<K>,
    remains: K::Remains,
}

impl<K: Kind> Table<K> {
    /// `limit` is the most entries, and what an insert does beyond that.
    pub(crate) fn new(
        kind: K,
        reporter: Reporter<K::Key, K::Value>,
        limit: Option<(usize, WhenFull)>,
    ) -> Self {
        let limit = limit.map(|(entries, when_full)| Limit::new(entries, when_full));
        Self {
            index: Index::new(),
            lanes: Lanes::new(),
            limit,
            kind,
            reporter,
        }
    }

    #[inline]
    pub(crate) fn context(&self) -> &Context {
        &self.reporter.context
    }

    pub(crate) fn lanes(&self) -> &Lanes<Self> {
        &self.lanes
    }

    /// The entries that have not ended. Exact after a sweep.
    pub(crate) fn len(&self) -> usize {
        self.lanes.total()
    }

    pub(crate) fn stats(&self) -> Stats {
        self.context().stats(0, self.lanes.overdue(self))
    }

    /// The entry for `key`. It may have ended.
    #[inline]
    pub(super) fn find<'g, Q>(
        &'g self,
        hash: KeyHash,
        key: &Q,
        guard: &'g Guard,
    ) -> Option<EntryRef<'g, K>>
    where
        K::Key: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        Found::by(self.index.seek(hash, guard), key).0.entry()
    }

    /// The entries of one leaf from `from` on, and where the next leaf starts. They may have ended.
    ///
    /// All are found before any is returned, so no two that are then alive have the same key.
    pub(super) fn scan<'g>(
        &'g self,
        from: KeyHash,
        guard: &'g Guard,
    ) -> (
        impl ExactSizeIterator<Item = EntryRef<'g, K>> + Clone,
        Option<KeyHash>,
    ) {
        let mut entries = Vec::new();
        let next = self.index.scan(from, &mut entries, guard);
        // SAFETY: the index's reference is dropped only after the epoch, or with the table.
        (
            entries
                .into_iter()
                .map(move |entry| unsafe { EntryRef::new(entry, guard) }),
            next,
        )
    }

    pub(super) fn reporter(&self) -> &Reporter<K::Key, K::Value> {
        &self.reporter
    }

    /// Whether anyone looks at entries that leave for `cause` or by expiry.
    #[inline]
    pub(super) fn is_watched(&self, cause: Cause) -> bool {
        self.reporter.is_watched(cause) || self.reporter.is_watched(Cause::Expired)
    }

    /// Hands on what has left `entry`, for `cause` or by expiry. It was due to be reported at `since`.
    #[inline]
    pub(super) fn depart(
        &self,
        lane: &mut Lane<'_, Self>,
        entry: EntryRef<'_, K>,
        (cause, since): (Cause, Deadline),
        remains: K::Remains,
    ) {
        if self.is_watched(cause) {
            lane.post(
                since,
                Parcel {
                    entry: entry.hold(),
                    remains,
                },
            );
        } else {
            self.kind.report(remains, None, &self.reporter, lane.bin());
        }
    }

    /// Clears up after the caller has ended `entry`.
    #[inline]
    pub(super) fn close(&self, lane: &mut Lane<'_, Self>, entry: EntryRef<'_, K>) {
        if let Some(limit) = &self.limit {
            limit.capacity.give_back();
        }
        lane.count(-1);
        self.unlink(lane, entry);
    }

    /// Like [`close`](Self::close), when the entry's timer is still in a wheel.
    pub(super) fn close_early(&self, lane: &mut Lane<'_, Self>, entry: EntryRef<'_, K>) {
        self.close(lane, entry);
        self.lanes.cancel(K::lane(&entry));
    }

    /// Makes sure that an ended entry is out of the index.
    #[inline]
    pub(super) fn unlink(&self, lane: &mut Lane<'_, Self>, entry: EntryRef<'_, K>) {
        if self.index.remove(&entry, lane.bin(), entry.guard) {
            // SAFETY: this call took it out.
            unsafe { entry.retire_from_index(lane.bin()) };
        }
    }

    /// Removes every entry that is there throughout the call.
    pub(crate) fn clear(&self) {
        let mut from = Some(KeyHash::FIRST);
        while let Some(start) = from {
            let mut lane = self.lanes.claim();
            let guard = crossbeam_epoch::pin();
            let entries;
            (entries, from) = self.scan(start, &guard);
            let now = self.context().now();
            for entry in entries {
                if K::end(self, &mut lane, entry, Cause::Removed, now) {
                    self.close_early(&mut lane, entry);
                }
            }
            drop(guard);
            self.lanes.after_write(self, lane, now);
        }
    }

    fn rescheduled(&self, timer: &Timer<K>, guard: &Guard) -> Option<K::Filing> {
        let wanted = K::is_wanted(&timer.entry, timer.filing);
        wanted.then(|| self.kind.refile(timer.entry.pinned(guard), timer.filing))?
    }
}

impl<K: Kind<Filing = Appointment>> Table<K> {
    /// Files a new timer, after a write that brought the entry's deadline forward.
    pub(super) fn hasten(
        &self,
        lane: &mut Lane<'_, Self>,
        entry: EntryRef<'_, K>,
        latest: &LatestTimer,
        now: Timestamp,
    ) {
        let (filing, old_lane) = latest.supersede(lane.id());
        self.lanes.cancel(old_lane);
        if let Some(filing) = self.kind.refile(entry, filing) {
            lane.schedule(
                Timer {
                    entry: entry.hold(),
                    filing,
                },
                now,
            );
        }
    }
}

impl<K: Kind> Owner for Table<K> {
    type Timer = Timer<K>;
    type Parcel = Parcel<K>;

    #[inline]
    fn context(&self) -> &Context {
        self.context()
    }

    #[inline]
    fn fire(&self, timer: Timer<K>, now: Timestamp, lane: &mut Lane<'_, Self>, guard: &Guard) {
        let entry = timer.entry.pinned(guard);
        if K::is_wanted(&entry, timer.filing) && K::expire(self, lane, entry, now) {
            self.close(lane, entry);
            timer.entry.release(lane.bin());
        } else if let Some(timer) = self.refresh(timer, lane.bin(), guard) {
            lane.schedule(timer, now);
        }
    }

    fn keep(&self, timer: Timer<K>, bin: &mut Bin, _guard: &Guard) -> Option<Timer<K>> {
        if K::is_wanted(&timer.entry, timer.filing) {
            return Some(timer);
        }
        timer.entry.release(bin);
        None
    }

    fn refresh(&self, timer: Timer<K>, bin: &mut Bin, guard: &Guard) -> Option<Timer<K>> {
        let Some(filing) = self.rescheduled(&timer, guard) else {
            timer.entry.release(bin);
            return None;
        };
        Some(Timer { filing, ..timer })
    }

    fn deliver(&self, Parcel { entry, remains }: Parcel<K>, bin: &mut Bin) {
        self.kind
            .report(remains, Some(&entry.key), &self.reporter, bin);
        entry.release(bin);
    }

    #[inline]
    fn prefetch_entry(&self, timer: &Timer<K>) {
        timer.entry.prefetch();
    }

    #[inline]
    fn prefetch_rest(&self, timer: &Timer<K>, guard: &Guard) {
        use crate::cores::index::Item;
        K::prefetch(K::address(&timer.entry.body));
        self.index.seek(timer.entry.hash(), guard);
    }
}

impl<K: Kind> Drop for Table<K> {
    fn drop(&mut self) {
        let context = &self.reporter.context;
        self.lanes.clear(context);
        // SAFETY: each entry in the index has a reference of the index's.
        self.index
            .clear(|entry| context.contain(|| drop(unsafe { Held::from_raw(entry) })));
    }
}
