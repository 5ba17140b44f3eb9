//! What a table keeps for each key.

use super::Table;
use super::entry::EntryRef;
use crate::base::report::Cause;
use crate::base::time::{Deadline, Timestamp};
use crate::keyed::{Editor, Shareable};
use crate::per_cpu::Local;
use crate::reclaim::RetireList;

/// The part of an entry that its store decides: a pointer to a block, which is null once the entry has
/// ended. No method may unwind.
pub(crate) trait Body: Shareable + Sized {
    /// What the builder set.
    type Settings: Shareable;
    /// What a notice lends besides the key.
    type Value;
    /// What has left one key, and has yet to be reported.
    type Departed: Send;
    /// What waits in the table's drop queue.
    type Garbage: Shareable;
    /// Buffers that each per-core slot keeps between calls.
    type Scratch: Default + Send;

    /// The address of its block, or zero once the entry has ended. It does not read the block.
    fn address(&self) -> usize;

    /// When the entry's timer should fire, unless the entry has ended.
    fn next_due<K: Shareable>(
        settings: &Self::Settings,
        entry: EntryRef<'_, K, Self>,
    ) -> Option<Deadline>;

    /// When the whole entry expires, and its rank for eviction, lowest first. `None` if it has ended.
    fn deadline_and_rank<K: Shareable>(
        settings: &Self::Settings,
        entry: EntryRef<'_, K, Self>,
    ) -> Option<(Deadline, Timestamp)>;

    /// Ends the entry if all of it has expired, and says whether the caller has to close it.
    /// Otherwise it may tidy the entry.
    fn expire<K: Shareable>(
        editor: &mut Editor<'_, '_, Table<K, Self>>,
        entry: EntryRef<'_, K, Self>,
    ) -> bool;

    /// Ends the entry for `cause`, or as expired if it is, and says whether the caller has to close it.
    fn end<K: Shareable>(
        editor: &mut Editor<'_, '_, Table<K, Self>>,
        entry: EntryRef<'_, K, Self>,
        cause: Cause,
    ) -> bool;

    /// Counts and reports a departure, or the first part of a large one, whose rest it hands back.
    fn report<K: Shareable>(
        table: &Table<K, Self>,
        local: &mut Local<'_, Table<K, Self>>,
        departed: Self::Departed,
        key: &K,
    ) -> Option<Self::Departed>;

    /// Retires what a departure held, with no notice, as the table is dropped.
    fn abandon(_departed: Self::Departed, _retired: &mut RetireList) {}

    /// Drops an item of the drop queue, or part of it, and returns what that cost, in items.
    fn drop_garbage<K: Shareable>(
        table: &Table<K, Self>,
        local: &mut Local<'_, Table<K, Self>>,
        garbage: Self::Garbage,
    ) -> usize;
}
