//! Keys that each have a window of timestamped values: the engine of `WindowMap`.
//!
//! An entry points to a [`block`] of values. A value that arrives in order is appended in place. A full
//! block or an explicit trim makes a successor, freezes the old block, and swaps the pointer
//! ([`rebuild`]). Ending the entry freezes the block and swaps in null.
//!
//! A key of up to a few hundred values is one *small* block, which its successor copies whole. A late
//! value always needs a successor there. A *large* block keeps all but its newest values in a tree of
//! runs, as a series' shard does, and takes a few late ones in place. Its successor copies only the values
//! outside the tree, the runs that late ones fall in, and the paths to those runs.
//!
//! What is live follows from the bounds and the time alone. The block only records what has been
//! reported, which is never everything: a key whose window empties is ended instead.

mod block;
#[cfg(feature = "serde")]
mod bulk;
mod calls;
mod iter;
mod large;
mod rebuild;
mod state;
mod unsorted;
mod values;

use self::block::{Block, SharedBlock};
use self::large::RUNS_PER_STEP;
use self::state::State;
use self::unsorted::Unsorted;
use crate::base::report::{Cause, Removal};
use crate::base::time::{Deadline, Span, Timestamp};
use crate::keyed::index::Hint;
use crate::keyed::table::entry::EntryRef;
use crate::keyed::table::{Body, Table};
use crate::keyed::{self, Shareable};
use crate::per_cpu::Local;
use crate::reclaim::{Atomic, Pointer, RetireList};

#[cfg(feature = "serde")]
pub(crate) use self::bulk::SavedLog;
pub(crate) use self::calls::{Eviction, Seen, Version};
pub use self::iter::WindowMapIter;
pub(crate) use self::large::{Garbage, Trim};
pub(crate) use self::values::{SharedValues, Values};

/// The bounds on each key's window. One that is not set is as large as it can be.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub(crate) max_age: Span,
    pub(crate) max_len: usize,
    pub(crate) max_idle: Span,
}

impl Bounds {
    /// When a value expires, if its key was last written at `last_write`.
    #[inline]
    fn deadline(&self, timestamp: Timestamp, last_write: Timestamp) -> Deadline {
        let by_age = self.max_age.after(timestamp);
        by_age.min(self.max_idle.after(last_write))
    }
}

pub(crate) struct Log<V> {
    /// Null once the entry has ended.
    block: Atomic<SharedBlock<V>>,
}

impl<V: Shareable + Clone> Log<V> {
    fn new(block: SharedBlock<V>) -> Self {
        let block = Atomic::new(Some(block));
        Self { block }
    }

    /// The entry's block, unless the entry has ended.
    #[inline]
    fn block<K: Shareable>(entry: EntryRef<'_, K, Log<V>>) -> Option<Block<'_, V>> {
        entry.get().body.block.load(entry.guard).map(Block)
    }

    /// What the next call on this entry should load first.
    #[inline]
    fn hint<K: Shareable>(entry: EntryRef<'_, K, Self>) -> Hint {
        Self::block(entry).map_or(Hint::default(), Block::hint)
    }
}

/// Values that left one key together.
pub(crate) struct Departed<V> {
    values: SharedValues<V>,
    departure: Departure,
}

/// Why and when values left a key. One that had expired by `now` is reported as expired instead.
#[derive(Clone, Copy)]
struct Departure {
    cause: Cause,
    last_write: Timestamp,
    now: Timestamp,
}

impl Departure {
    #[inline]
    fn removal(self, timestamp: Timestamp, bounds: &Bounds) -> Removal {
        let deadline = bounds.deadline(timestamp, self.last_write);
        Removal::judge(self.cause, timestamp, deadline, self.now)
    }
}

type LogLocal<'t, K, V> = Local<'t, Table<K, Log<V>>>;
type Editor<'g, 't, K, V> = keyed::Editor<'g, 't, Table<K, Log<V>>>;

impl<K: Shareable, V: Shareable + Clone> Table<K, Log<V>> {
    /// Puts values that have left in the slot's outbox, or just counts them if nobody is watching.
    #[inline(always)]
    fn dismiss(
        &self,
        local: &mut LogLocal<'_, K, V>,
        entry: EntryRef<'_, K, Log<V>>,
        values: &Values<'_, V>,
        departure: Departure,
    ) {
        if self.is_watched(departure.cause)
            && let Some((oldest, _)) = values.get(0)
        {
            let (_, since) = departure.removal(oldest, &self.settings).due();
            let values = values.share();
            Self::depart(local, entry, since, Departed { values, departure });
        } else {
            let is_expired =
                |timestamp| departure.removal(timestamp, &self.settings).cause == Cause::Expired;
            let expired = values.count_while(is_expired);
            local.count_gone(Cause::Expired, expired);
            local.count_gone(departure.cause, values.len() - expired);
        }
    }

    /// Counts and reports values that have left.
    fn report_each(
        &self,
        local: &mut LogLocal<'_, K, V>,
        values: WindowMapIter<'_, V>,
        departure: Departure,
        key: &K,
    ) {
        for (timestamp, value) in values {
            let removal = departure.removal(timestamp, &self.settings);
            local.count_gone(removal.cause, 1);
            self.reporter.report(key, value, removal);
        }
    }
}

impl<V: Shareable + Clone> Body for Log<V> {
    type Settings = Bounds;
    type Value = V;
    type Departed = Departed<V>;
    type Garbage = Garbage<V>;
    type Scratch = ();

    #[inline]
    fn address(&self) -> usize {
        self.block.address()
    }

    fn next_due<K: Shareable>(bounds: &Bounds, entry: EntryRef<'_, K, Self>) -> Option<Deadline> {
        State::load(entry, bounds)?.next_due()
    }

    fn deadline_and_rank<K: Shareable>(
        bounds: &Bounds,
        entry: EntryRef<'_, K, Self>,
    ) -> Option<(Deadline, Timestamp)> {
        State::load(entry, bounds).map(|state| (state.deadline(), state.last_write))
    }

    fn expire<K: Shareable>(
        editor: &mut Editor<'_, '_, K, V>,
        entry: EntryRef<'_, K, Self>,
    ) -> bool {
        let Some(state) = State::load(entry, editor.table.bounds()) else {
            return false;
        };
        let live = state.live_unless_idle(editor.now);
        if live.len() == 0 {
            return state.end(editor, Cause::Expired);
        }
        state.tidy(editor, &live);
        false
    }

    fn end<K: Shareable>(
        editor: &mut Editor<'_, '_, K, V>,
        entry: EntryRef<'_, K, Self>,
        cause: Cause,
    ) -> bool {
        while let Some(state) = State::load(entry, editor.table.bounds()) {
            if state.end(editor, cause) {
                return true;
            }
        }
        false
    }

    fn report<K: Shareable>(
        table: &Table<K, Self>,
        local: &mut LogLocal<'_, K, V>,
        Departed {
            mut values,
            departure,
        }: Departed<V>,
        key: &K,
    ) -> Option<Departed<V>> {
        let len = values.get().len();
        // A call that removes or evicts entries reports them all before it returns.
        let step = match departure.cause {
            Cause::Removed | Cause::Evicted => len,
            _ => len.min(local.notices_per_step()),
        };
        table.report_each(local, values.get().range(0..step), departure, key);
        if step < len {
            values.skip(step);
            return Some(Departed { values, departure });
        }
        local.retired().discard(values.into_block());
        None
    }

    fn abandon(departed: Departed<V>, retired: &mut RetireList) {
        retired.discard(departed.values.into_block());
    }

    fn drop_garbage<K: Shareable>(
        table: &Table<K, Self>,
        local: &mut LogLocal<'_, K, V>,
        garbage: Garbage<V>,
    ) -> usize {
        let context = table.context();
        match garbage {
            Garbage::Block(block) => {
                let sealed = Block(block.get()).sealed();
                context.contain(|| block.recycle(&mut local.retired().spares));
                RUNS_PER_STEP.min(1 + sealed)
            }
            Garbage::Runs(runs) => {
                let drop_value = |value| context.contain(|| drop(value));
                let rest = runs.free_runs(RUNS_PER_STEP, &mut local.retired().spares, drop_value);
                rest.into_iter()
                    .for_each(|rest| table.drop_queue.push(Garbage::Runs(rest)));
                RUNS_PER_STEP
            }
        }
    }
}
