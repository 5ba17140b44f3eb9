//! Keys that each have tiers of time slots: the engine of `RollupMap`.
//!
//! ```text
//!  entry ─► block ─┬─ the latest values, in the order of their inserts
//!                  └─► a tier, a tier, ... ─┬─ the newest time slot ─► its summary
//!                                           └─► pages of older ones
//! ```
//!
//! The block is a `WindowMap`'s small one, and all races are settled as they are there. An insert appends to it.
//! Whoever finds it full, or finds that a time slot has expired, **folds** it: freezes it, adds its values to
//! copies of the time slots that they fall in, and swaps in a successor ([`fold`]). A read merges time slots, and
//! adds the block's values ([`contents`]).
//!
//! # Rules
//!
//! * Tiers never change, and share with their successors the pages and summaries that a fold does not touch.
//! * Each value is either in the block, or in every tier that was still keeping its time slot at the fold.
//! * A merge only attaches the snapshot's tiers, so that folds cannot starve it. Reads add them, and the next fold
//!   takes them in.
//! * A time slot leaves the last tier only with the swap of a frozen block, whose winner reports it from that
//!   block. An insert that was judged before the slot expired has either come before the freeze, or must start
//!   again and is refused. So the notice comes once, and is whole.
//! * No value is appended that is older than the block's oldest time slot. So a block's deadline never changes.
//! * A fold runs the summary's methods while pinned, and lets no panic of theirs out. Reads and notices are unpinned.

#[cfg(feature = "serde")]
mod bulk;
mod calls;
mod contents;
mod departure;
mod fold;
mod tier;

use self::contents::{KeyBlock, KeyLog};
use self::departure::{Departed, Editor, lend};
use self::fold::KeyState;
use crate::base::report::{Cause, Removal};
use crate::base::summary::Summary;
use crate::base::time::{Deadline, Timestamp};
use crate::keyed::Shareable;
use crate::keyed::table::{Body, EntryRef};
use crate::per_cpu::Local;
use crate::reclaim::{Pointer, RetireList};

#[cfg(feature = "serde")]
pub(crate) use self::bulk::SavedTiers;
pub(crate) use self::contents::{Garbage, SharedContents};
pub(crate) use self::departure::Rollups;
pub(crate) use self::tier::{Tier, Tiers};

impl<K: Shareable, V: Shareable, S: Summary<V>> Body<K> for KeyLog<V, S> {
    type Settings = Tiers;
    type Value = S;
    type Departed = Departed<V, S>;
    type Garbage = KeyBlock<V, S>;
    type Scratch = ();

    fn next_due(_: &Tiers, entry: EntryRef<'_, K, Self>) -> Option<Deadline> {
        Some(entry.block()?.extra.due)
    }

    fn deadline_and_rank(
        tiers: &Tiers,
        entry: EntryRef<'_, K, Self>,
    ) -> Option<(Deadline, Timestamp)> {
        let contents = KeyState::load(entry)?.contents();
        Some((contents.deadline(tiers), contents.last_write()))
    }

    fn expire(editor: &mut Editor<'_, '_, K, V, S>, entry: EntryRef<'_, K, Self>) -> bool {
        let (tiers, now) = (&editor.table.settings, editor.now);
        let is_due = |state: &KeyState<'_, K, V, S>| state.block.0.extra.due.has_passed(now);
        let Some(state) = KeyState::load(entry).filter(is_due) else {
            return false;
        };
        if state.contents().deadline(tiers).has_passed(now) {
            return state.end(editor, Cause::Expired);
        }
        // If this loses, the timer is filed for the same time, or for that of the winner's block.
        _ = state.fold(editor, None, None);
        false
    }

    fn end(
        editor: &mut Editor<'_, '_, K, V, S>,
        entry: EntryRef<'_, K, Self>,
        cause: Cause,
    ) -> bool {
        while let Some(state) = KeyState::load(entry) {
            if state.end(editor, cause) {
                return true;
            }
        }
        false
    }

    fn report(
        table: &Rollups<K, V, S>,
        local: &mut Local<'_, Rollups<K, V, S>>,
        mut departed: Departed<V, S>,
        key: &K,
    ) -> Option<Departed<V, S>> {
        let (tier, count_panic) = (table.settings.last(), || table.context().count_panic());
        let whole = (departed.contents.get()).slots(tier, departed.slots.clone(), &count_panic);
        let mut slots = whole.range(departed.slots.clone());
        // A call that removes or evicts a key reports all of it before it returns.
        let step = match departed.cause {
            Cause::Expired => local.notices_per_step(),
            _ => usize::MAX,
        };
        for slot in slots.by_ref().take(step) {
            let deadline = tier.max_age.after(slot.last);
            let removal = Removal::judge(departed.cause, slot.last, deadline, departed.now);
            local.count_gone(removal.cause, slot.entries() as usize);
            lend(table, slot, |summary| {
                table.reporter.report(key, summary, removal);
            });
        }
        if let Some(next) = slots.next() {
            departed.slots = next.last..=*departed.slots.end();
            return Some(departed);
        }
        local.retired().discard(departed.contents.release());
        None
    }

    fn abandon(departed: Departed<V, S>, retired: &mut RetireList) {
        retired.discard(departed.contents.release());
    }

    fn drop_garbage(
        table: &Rollups<K, V, S>,
        local: &mut Local<'_, Rollups<K, V, S>>,
        block: KeyBlock<V, S>,
    ) -> usize {
        let spares = &mut local.retired().spares;
        table.context().contain(|| block.recycle(spares));
        1
    }
}
