//! The index and the slots, joined: what a table asks of its engine, and how an entry's end is cleared up.

use std::sync::Arc;

use super::entry::{Entry, EntryRef, Header, SharedBlock, Timer};
use super::latest_timer::Filing;
use crate::base::report::{Cause, Context, Reporter};
use crate::base::sync::{RelaxedU64, sized};
use crate::base::time::{Deadline, Timestamp};
use crate::keyed::index::{Index, Item, Prefetch};
use crate::keyed::trie::KeyHash;
use crate::keyed::{Call, Editor, KeyedTable, Shareable, WhenFull};
use crate::per_cpu::{Amount, Departure, Fired, FiringLimit, Local, Locals, Owner, Refresh};
use crate::reclaim::{DropQueue, Guard, Ref, RetireList, Shared, Weight};

/// The most leaves of one key's tree that are freed at one go. A replaced block is seldom the last holder of
/// more, so only a bulk expiry leaves the rest in the drop queue.
pub(crate) const FREED_AT_ONCE: usize = sized(32, 1);

/// What a table's engine decides. It is implemented by the header of the engine's blocks. No method may unwind.
pub(crate) trait Body<K: Shareable>: Header + Sized {
    /// What the builder set.
    type Settings: Shareable;
    /// What a notice lends besides the key.
    type Value;
    /// What has left one key, and has yet to be reported.
    type Departed: Send;
    /// What waits in the table's drop queue.
    type Garbage: Shareable;
    /// Buffers that each slot keeps between calls.
    type Scratch: Default + Send;

    /// When the entry's timer should fire, unless the entry has ended.
    fn next_due(settings: &Self::Settings, entry: EntryRef<'_, K, Self>) -> Option<Deadline>;

    /// When the whole entry expires, and its rank for eviction, lowest first. `None` if it has ended.
    fn deadline_and_rank(
        settings: &Self::Settings,
        entry: EntryRef<'_, K, Self>,
    ) -> Option<(Deadline, Timestamp)>;

    /// Ends the entry if all of it has expired, and says whether the caller has to close it.
    /// Otherwise it may tidy the entry.
    fn expire(editor: &mut Editor<'_, '_, Table<K, Self>>, entry: EntryRef<'_, K, Self>) -> bool;

    /// Ends the entry for `cause`, or as expired if it is, and says whether the caller has to close it.
    fn end(
        editor: &mut Editor<'_, '_, Table<K, Self>>,
        entry: EntryRef<'_, K, Self>,
        cause: Cause,
    ) -> bool;

    /// Counts and reports a departure, or the first part of a large one, whose rest it hands back.
    fn report(
        table: &Table<K, Self>,
        local: &mut Local<'_, Table<K, Self>>,
        departed: Self::Departed,
        key: &K,
    ) -> Option<Self::Departed>;

    /// Retires what a departure held, with no notice, as the table is dropped.
    fn abandon(_departed: Self::Departed, _retired: &mut RetireList) {}

    /// Drops an item of the drop queue, or part of it, and returns what that cost, in items.
    fn drop_garbage(
        table: &Table<K, Self>,
        local: &mut Local<'_, Table<K, Self>>,
        garbage: Self::Garbage,
    ) -> usize;
}

pub(crate) struct Table<K: Shareable, B: Body<K>> {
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
pub(crate) struct Parcel<K: Shareable, B: Body<K>> {
    entry: Shared<Entry<K, B>>,
    departed: B::Departed,
}

impl<K: Shareable, B: Body<K>> Table<K, B> {
    /// `limit` is the most entries, and what an insert does beyond that.
    pub(crate) fn new(
        settings: B::Settings,
        reporter: Reporter<K, B::Value>,
        limit: Option<(usize, WhenFull)>,
    ) -> Self {
        Self {
            index: Index::new(),
            // SAFETY: entries, blocks and leaves are read through a borrow of the table, or are counted.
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

    /// Makes sure that an ended entry is out of the index.
    #[inline]
    pub(super) fn unlink(&self, local: &mut Local<'_, Self>, entry: EntryRef<'_, K, B>) {
        if let Some(entry) = self.index.remove(&entry, local.retired(), entry.guard) {
            let weight = Weight::holding::<K>(1, size_of::<Entry<K, B>>());
            local.retired().retire(entry, weight);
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
                        editor.close(entry);
                    }
                }
                Some(next)
            });
        }
    }
}

impl<K: Shareable, B: Body<K>> Editor<'_, '_, Table<K, B>> {
    /// Puts `new`, or null, in the place of the entry's block `old`, which becomes garbage of that `weight`.
    /// Returns the new block, or hands it back if another change came first.
    pub(crate) fn replace_block<'g>(
        &mut self,
        entry: EntryRef<'g, K, B>,
        old: Ref<'g, SharedBlock<B>>,
        new: Option<SharedBlock<B>>,
        weight: Weight,
    ) -> Result<Option<Ref<'g, SharedBlock<B>>>, Option<SharedBlock<B>>> {
        let replaced = entry.get().block.replace(Some(old), new, entry.guard)?;
        let old = replaced.old.expect("it replaced a block");
        self.local.retired().retire(old, weight);
        Ok(replaced.new)
    }

    /// Puts what has left `entry` in the slot's outbox. It was due to be reported at `since`.
    #[inline]
    pub(crate) fn depart(
        &mut self,
        entry: EntryRef<'_, K, B>,
        since: Deadline,
        departed: B::Departed,
    ) {
        let entry = entry.counted().share();
        self.local.post(since, Parcel { entry, departed });
    }

    /// Clears up after the caller has ended `entry`, whose timer is still in a wheel.
    pub(crate) fn close(&mut self, entry: EntryRef<'_, K, B>) {
        self.uncount();
        self.close_uncounted(entry);
    }

    /// Gives back an entry's share of the capacity.
    #[inline]
    pub(crate) fn uncount(&mut self) {
        self.local.release_permit();
        self.local.add_len(-1);
    }

    /// Like [`close`](Self::close), for an entry that has no share of the capacity.
    pub(crate) fn close_uncounted(&mut self, entry: EntryRef<'_, K, B>) {
        self.table.unlink(self.local, entry);
        self.table.locals.cancel(entry.timer.slot());
    }

    /// Files a new timer, after a write that brought the entry's deadline forward.
    pub(crate) fn file_earlier_timer(&mut self, entry: EntryRef<'_, K, B>) {
        // Counted first, so that a live entry's references always include a timer's.
        let shared = entry.counted().share();
        let (filing, old_slot) = entry.timer.supersede(self.local.id());
        self.table.locals.cancel(old_slot);
        if let Some(due) = B::next_due(&self.table.settings, entry) {
            let (entry, filing) = (shared, Filing { due, ..filing });
            self.local.schedule(Timer { entry, filing }, self.now);
        }
    }
}

impl<K: Shareable, B: Body<K>> KeyedTable for Table<K, B> {
    fn locals(&self) -> &Locals<Self> {
        &self.locals
    }

    fn make_room(call: &mut Call<'_, Self>, _: Amount, _: KeyHash) {
        call.free_a_permit();
    }
}

impl<K: Shareable, B: Body<K>> Departure for Parcel<K, B> {
    fn abandon(self, retired: &mut RetireList) {
        B::abandon(self.departed, retired);
        retired.discard(Some(self.entry));
    }
}

impl<K: Shareable, B: Body<K>> Owner for Table<K, B> {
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
            editor.uncount();
            self.unlink(local, entry);
            local.retired().discard(timer.entry.release());
        } else if let Some(timer) = self.refresh(timer, Refresh::Deadline, local.retired(), guard) {
            local.schedule(timer, now);
        }
        Fired::ONE
    }

    #[inline(always)]
    fn refresh(
        &self,
        mut timer: Timer<K, B>,
        refresh: Refresh,
        retired: &mut RetireList,
        guard: &Guard,
    ) -> Option<Timer<K, B>> {
        let due = match refresh {
            _ if !timer.entry.wants(timer.filing) => None,
            Refresh::Cancellation => Some(timer.filing.due),
            Refresh::Deadline => B::next_due(&self.settings, timer.entry(guard)),
        };
        let Some(due) = due else {
            retired.discard(timer.entry.release());
            return None;
        };
        timer.filing.due = due;
        Some(timer)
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
            Prefetch(timer.entry.block_address()).start();
            self.index.prefetch(timer.entry.hash(), guard);
        }
    }
}
