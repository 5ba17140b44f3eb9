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

pub(super) mod block;
mod bounds;
#[cfg(feature = "serde")]
mod bulk;
mod calls;
mod departure;
mod iter;
mod rebuild;
mod stamps;
mod start;
mod state;
mod unsorted;
mod values;

use self::block::{Log, LogBlock};
use self::departure::{Departed, Editor};
use self::state::LogState;
use crate::base::report::{Cause, Removal};
use crate::base::time::{Deadline, Timestamp};
use crate::keyed::Shareable;
use crate::keyed::table::{Body, EntryRef, FREED_AT_ONCE};
use crate::per_cpu::Local;
use crate::reclaim::{Pointer, RetireList};

pub(crate) use self::block::Garbage;
pub(crate) use self::bounds::{Bounds, Trim};
#[cfg(feature = "serde")]
pub(crate) use self::bulk::SavedLog;
pub(crate) use self::departure::Logs;
pub use self::iter::WindowMapIter;
pub(crate) use self::stamps::Stamps;
pub(crate) use self::start::Eviction;
pub(crate) use self::values::{SharedValues, Values};

impl<K: Shareable, V: Shareable + Clone> Body<K> for Log<V> {
    type Settings = Bounds;
    type Value = V;
    type Departed = Departed<V>;
    type Garbage = Garbage<V>;
    type Scratch = ();

    fn next_due(bounds: &Bounds, entry: EntryRef<'_, K, Self>) -> Option<Deadline> {
        LogState::load(entry, bounds)?.next_due()
    }

    fn deadline_and_rank(
        bounds: &Bounds,
        entry: EntryRef<'_, K, Self>,
    ) -> Option<(Deadline, Timestamp)> {
        LogState::load(entry, bounds).map(|state| (state.deadline(), state.last_write))
    }

    fn expire(editor: &mut Editor<'_, '_, K, V>, entry: EntryRef<'_, K, Self>) -> bool {
        let Some(state) = LogState::load(entry, editor.table.bounds()) else {
            return false;
        };
        let live = state.live_unless_idle(editor.now);
        if live.len() == 0 {
            return state.end(editor, Cause::Expired);
        }
        state.tidy(editor, &live);
        false
    }

    fn end(editor: &mut Editor<'_, '_, K, V>, entry: EntryRef<'_, K, Self>, cause: Cause) -> bool {
        while let Some(state) = LogState::load(entry, editor.table.bounds()) {
            if state.end(editor, cause) {
                return true;
            }
        }
        false
    }

    fn report(
        table: &Logs<K, V>,
        local: &mut Local<'_, Logs<K, V>>,
        mut departed: Departed<V>,
        key: &K,
    ) -> Option<Departed<V>> {
        let (len, start) = (departed.values.get().len(), departed.reported);
        // A call that removes or evicts entries reports them all before it returns.
        departed.reported = match departed.cause {
            Cause::Removed | Cause::Evicted => len,
            _ => len.min(start.saturating_add(local.notices_per_step())),
        };
        for (timestamp, value) in departed.values.get().range(start..departed.reported) {
            let deadline = table.bounds().deadline(timestamp, departed.last_write);
            let removal = Removal::judge(departed.cause, timestamp, deadline, departed.now);
            local.count_gone(removal.cause, 1);
            table.reporter.report(key, value, removal);
        }
        if departed.reported < len {
            return Some(departed);
        }
        local.retired().discard(departed.values.release());
        None
    }

    fn abandon(mut departed: Departed<V>, retired: &mut RetireList) {
        retired.discard(departed.values.release());
    }

    fn drop_garbage(
        table: &Logs<K, V>,
        local: &mut Local<'_, Logs<K, V>>,
        garbage: Garbage<V>,
    ) -> usize {
        let context = table.context();
        match garbage {
            Garbage::Block(block) => {
                let sealed = LogBlock(block.get()).sealed();
                context.contain(|| block.recycle(&mut local.retired().spares));
                FREED_AT_ONCE.min(1 + sealed)
            }
            Garbage::Runs(runs) => {
                let drop_value = |value| context.contain(|| drop(value));
                let rest = runs.free_runs(FREED_AT_ONCE, &mut local.retired().spares, drop_value);
                rest.into_iter()
                    .for_each(|rest| table.drop_queue.push(Garbage::Runs(rest)));
                FREED_AT_ONCE
            }
        }
    }
}
