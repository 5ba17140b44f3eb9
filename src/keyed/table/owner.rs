//! The index and the slots, joined: how an entry's end is reported and cleared up.

use std::sync::Arc;

use super::Body;
use super::entry::{Entry, EntryRef, Timer};
use super::latest_timer::Filing;
use crate::base::report::{Cause, Context, Reporter};
use crate::base::sync::RelaxedU64;
use crate::base::time::{Deadline, Timestamp};
use crate::keyed::index::{Hint, Index, Item};
use crate::keyed::trie::KeyHash;
use crate::keyed::{Call, Editor, KeyedTable, Shareable, WhenFull};
use crate::per_cpu::{Amount, Departure, Fired, FiringLimit, Local, Locals, Owner, Refresh};
use crate::reclaim::{DropQueue, Guard, RetireList, Shared, Weight};

pub(crate) struct Table<K: Shareable, B: Body> {
    pub(crate) index: Index<Entry<K, B>>,
    pub(crate) locals: Locals<Self>,
    pub(crate) when_full: WhenFull,
    /// Counts the samples taken for eviction, so that each looks somewhere else.
    pub(super) samples: RelaxedU64,
    pub(crate) drop_queue: Arc<DropQueue<B::Garbage>>,
    pub(crate) settings: B::Settings,
    pub(crate) reporter: Reporter<K, B::Value>,
}

/// A departure that waits in an outbox, with the entry that has its key.
pub(crate) struct Parcel<K: Shareable, B: Body> {
    entry: Shared<Entry<K, B>>,
    departed: B::Departed,
}

impl<K: Shareable, B: Body> Table<K, B> {
    /// `limit` is the most entries, and what an insert does beyond that.
    pub(crate) fn new(
        settings: B::Settings,
        reporter: Reporter<K, B::Value>,
        limit: Option<(usize, WhenFull)>,
    ) -> Self {
        Self {
            index: Index::new(),
            // SAFETY: entries, bodies and leaves are read through a borrow of the table, or are counted.
            locals: unsafe { Locals::new(Amount::for_entries(limit.map(|(entries, _)| entries))) },
            when_full: limit.map_or(WhenFull::Refuse, |(_, when_full)| when_full),
            samples: RelaxedU64::new(0),
            drop_queue: Arc::new(DropQueue::new()),
            settings,
            reporter,
        }
    }

    #[inline]
    pub(crate) fn context(&self) -> &Context {
        &self.reporter.context
    }

    /// The entries that have not ended. Exact after a sweep.
    pub(crate) fn len(&self) -> usize {
        self.locals.len()
    }

    /// The entries of one leaf from `from` on, and where the next leaf starts. They may have ended.
    ///
    /// All are found before any is returned, so no two that are then alive have the same key.
    pub(crate) fn scan<'g>(
        &'g self,
        from: KeyHash,
        guard: &'g Guard,
    ) -> (
        impl ExactSizeIterator<Item = EntryRef<'g, K, B>> + Clone,
        Option<KeyHash>,
    ) {
        let (entries, next) = self.index.scan(from, guard);
        let entries = entries.into_iter().map(|entry| EntryRef::new(entry, guard));
        (entries, next)
    }

    /// Whether anyone looks at entries that leave for `cause` or by expiry.
    #[inline]
    pub(crate) fn is_watched(&self, cause: Cause) -> bool {
        self.reporter.is_watched(cause) || self.reporter.is_watched(Cause::Expired)
    }

    /// Puts what has left `entry` in the slot's outbox. It was due to be reported at `since`.
    #[inline]
    pub(crate) fn depart(
        local: &mut Local<'_, Self>,
        entry: EntryRef<'_, K, B>,
        since: Deadline,
        departed: B::Departed,
    ) {
        let entry = entry.share();
        local.post(since, Parcel { entry, departed });
    }

    /// Clears up after the caller has ended `entry`.
    #[inline]
    pub(super) fn close(&self, local: &mut Local<'_, Self>, entry: EntryRef<'_, K, B>) {
        Self::uncount(local);
        self.unlink(local, entry);
    }

    /// Gives back an entry's share of the capacity.
    #[inline]
    pub(crate) fn uncount(local: &mut Local<'_, Self>) {
        local.release_permit();
        local.add_len(-1);
    }

    /// Like [`close`](Self::close), when the entry's timer is still in a wheel.
    pub(crate) fn close_early(&self, local: &mut Local<'_, Self>, entry: EntryRef<'_, K, B>) {
        Self::uncount(local);
        self.unlink_early(local, entry);
    }

    /// Like [`unlink`](Self::unlink), when the entry's timer is still in a wheel.
    pub(crate) fn unlink_early(&self, local: &mut Local<'_, Self>, entry: EntryRef<'_, K, B>) {
        self.unlink(local, entry);
        self.locals.cancel(entry.timer.slot());
    }

    /// Makes sure that an ended entry is out of the index.
    #[inline]
    pub(super) fn unlink(&self, local: &mut Local<'_, Self>, entry: EntryRef<'_, K, B>) {
        if let Some(entry) = self.index.remove(&entry, local.retired(), entry.guard) {
            local
                .retired()
                .retire(entry, Weight::holding::<K>(1, size_of::<Entry<K, B>>()));
        }
    }

    /// Removes every entry that is there throughout the call.
    pub(crate) fn clear(&self) {
        let mut from = Some(KeyHash::FIRST);
        while let Some(start) = from {
            from = Call::run(self, start, |call, guard| {
                let (entries, next) = self.scan(start, guard);
                call.read_clock();
                let mut editor = call.editor(guard);
                for entry in entries {
                    if B::end(&mut editor, entry, Cause::Removed) {
                        self.close_early(editor.local, entry);
                    }
                }
                Some(next)
            });
        }
    }

    /// The filing for the entry's present deadline, unless the entry has ended.
    #[inline(always)]
    fn refile(&self, entry: EntryRef<'_, K, B>, filing: Filing) -> Option<Filing> {
        Some(filing.moved_to(B::next_due(&self.settings, entry)?))
    }

    /// Files a new timer, after a write that brought the entry's deadline forward.
    pub(crate) fn file_earlier_timer(
        &self,
        local: &mut Local<'_, Self>,
        entry: EntryRef<'_, K, B>,
        now: Timestamp,
    ) {
        // Counted first, so that a live entry's references always include a timer's.
        let shared = entry.share();
        let (filing, old_slot) = entry.timer.supersede(local.id());
        self.locals.cancel(old_slot);
        if let Some(filing) = self.refile(entry, filing) {
            local.schedule(
                Timer {
                    entry: shared,
                    filing,
                },
                now,
            );
        }
    }
}

impl<K: Shareable, B: Body> KeyedTable for Table<K, B> {
    fn locals(&self) -> &Locals<Self> {
        &self.locals
    }

    fn make_room(call: &mut Call<'_, Self>, _: Amount, _: KeyHash) {
        call.free_a_permit();
    }
}

impl<K: Shareable, B: Body> Departure for Parcel<K, B> {
    fn abandon(self, retired: &mut RetireList) {
        B::abandon(self.departed, retired);
        retired.discard(Some(self.entry));
    }
}

impl<K: Shareable, B: Body> Owner for Table<K, B> {
    type Timer = Timer<K, B>;
    type Parcel = Parcel<K, B>;
    type Scratch = B::Scratch;

    #[inline]
    fn context(&self) -> &Context {
        self.context()
    }

    #[inline]
    fn fire(
        &self,
        timer: Timer<K, B>,
        FiringLimit { now, .. }: FiringLimit,
        local: &mut Local<'_, Self>,
        guard: &Guard,
    ) -> Fired<Timer<K, B>> {
        let entry = timer.entry(guard);
        let mut editor = Editor::new(self, local, now, guard);
        if entry.wants(timer.filing) && B::expire(&mut editor, entry) {
            self.close(local, entry);
            local.retired().discard(timer.entry.release());
        } else if let Some(timer) = self.refresh(timer, Refresh::Deadline, local.retired(), guard) {
            local.schedule(timer, now);
        }
        Fired::ONE
    }

    #[inline(always)]
    fn refresh(
        &self,
        timer: Timer<K, B>,
        refresh: Refresh,
        retired: &mut RetireList,
        guard: &Guard,
    ) -> Option<Timer<K, B>> {
        let filing = match refresh {
            _ if !timer.entry.wants(timer.filing) => None,
            Refresh::Cancellation => Some(timer.filing),
            Refresh::Deadline => self.refile(timer.entry(guard), timer.filing),
        };
        let Some(filing) = filing else {
            retired.discard(timer.entry.release());
            return None;
        };
        Some(Timer { filing, ..timer })
    }

    fn deliver(&self, parcel: Parcel<K, B>, local: &mut Local<'_, Self>) -> Option<Parcel<K, B>> {
        let Parcel { entry, departed } = parcel;
        if let Some(departed) = B::report(self, local, departed, &entry.key) {
            return Some(Parcel { entry, departed });
        }
        local.retired().discard(entry.release());
        None
    }

    #[inline]
    fn drop_queued(&self, local: &mut Local<'_, Self>, mut limit: usize) -> bool {
        while limit > 0
            && let Some(garbage) = self.drop_queue.pop()
        {
            limit = limit.saturating_sub(B::drop_garbage(self, local, garbage));
        }
        limit == 0 && self.drop_queue.len() > 0
    }

    #[inline]
    fn prefetch(&self, timers: &[Timer<K, B>], guard: &Guard) {
        for timer in timers {
            Hint(timer.entry.body.address()).prefetch();
            self.index.seek(timer.entry.hash(), guard);
        }
    }
}
