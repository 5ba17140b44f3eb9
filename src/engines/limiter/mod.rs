//! Keys that each have the times and costs of their calls: the engine of `RateLimiter`.
//!
//! ```text
//!  entry ─► block ─┬─ ring       the latest calls, a word each, reused in place
//!                  ├─ ledgers    older calls and bookings, in trees of running sums; most keys have none
//!                  └─ line       the tasks that wait, if any do
//! ```
//!
//! A call that fits is one CAS on the [`ring`], which serves all the limits, and a refusal writes nothing.
//! Every other [`change`] replaces the [`block`], and copies a bounded ring and a path of each [`ledger`].
//!
//! # Rules
//!
//! * No call in the ring is before one in the ledgers, or after the time of the key's last change.
//! * The exact limits share one ledger. A limit with slots has its own, with a record for each slot.
//! * A booking is a call whose time has yet to come. It has a cost, and is in the exact ledger.
//! * A call has no identity beyond its time and cost. A [`ReservedCall`] has those, and its
//!   key's entry.
//! * An entry is live while any of its calls counts, even one of no cost, or its [`line`] is open.
//! * After that it ends, unless a reservation is open. It is then **dormant**: it has an empty block and no
//!   permit, and counts as absent. It stays in the index so that an excess can bring it back, and so that
//!   a removal can find it and prevent that.

mod block;
#[cfg(feature = "serde")]
mod bulk;
mod calls;
mod change;
mod draft;
mod expiry;
mod gauge;
mod judge;
mod ledger;
mod limits;
mod line;
mod reserved;
mod ring;
mod rows;
mod state;
mod verdict;
#[cfg(feature = "tokio")]
mod waiting;

use self::block::{Block, OwnedBlock};
use self::change::Change;
use self::draft::Draft;
use self::expiry::Departed;
use self::ledger::{DeadLedger, FREED_AT_ONCE};
use self::state::State;
use crate::base::report::Cause;
use crate::base::time::{Deadline, Timestamp};
use crate::keyed::index::Hint;
use crate::keyed::table::entry::EntryRef;
use crate::keyed::table::{Body, Table};
use crate::keyed::{self, Shareable};
use crate::per_cpu::Local;
use crate::reclaim::Atomic;

#[cfg(feature = "serde")]
pub(crate) use self::bulk::SavedCalls;
pub(crate) use self::calls::Answer;
pub(crate) use self::limits::{Lifetime, Limits};
#[cfg(feature = "tokio")]
pub(crate) use self::line::{Ahead, Place};
pub(crate) use self::reserved::{Leases, ReservedCall};
pub(crate) use self::verdict::{Demand, Outcome, Purpose, Verdict};

pub(crate) type Limiter<K> = Table<K, Calls>;

type Editor<'g, 't, K> = keyed::Editor<'g, 't, Limiter<K>>;

/// A key's block of calls. The pointer is null once the entry has ended.
pub(crate) struct Calls(Atomic<OwnedBlock>);

impl Calls {
    fn new(block: OwnedBlock) -> Self {
        Self(Atomic::new(Some(block)))
    }

    /// The entry's block, unless the entry has ended.
    #[inline]
    fn block<K: Shareable>(entry: EntryRef<'_, K, Self>) -> Option<Block<'_>> {
        entry.get().body.0.load(entry.guard).map(Block)
    }

    /// What the next call on this entry should load first.
    #[inline]
    fn hint<K: Shareable>(entry: EntryRef<'_, K, Self>) -> Hint {
        Self::block(entry).map_or(Hint::default(), Block::hint)
    }
}

impl Body for Calls {
    type Settings = Limits;
    type Value = ();
    type Departed = Box<Departed>;
    type Garbage = DeadLedger;
    type Scratch = Option<Box<Draft>>;

    #[inline]
    fn address(&self) -> usize {
        self.0.address()
    }

    fn next_due<K: Shareable>(limits: &Limits, entry: EntryRef<'_, K, Self>) -> Option<Deadline> {
        State::load(entry).map(|state| state.due(limits))
    }

    fn deadline_and_rank<K: Shareable>(
        limits: &Limits,
        entry: EntryRef<'_, K, Self>,
    ) -> Option<(Deadline, Timestamp)> {
        let state = State::load(entry).filter(|state| !state.is_dormant())?;
        let waiting = state.block.line().map_or(Deadline::PAST, |it| it.until());
        Some((state.deadline(limits).max(waiting), state.as_of))
    }

    fn expire<K: Shareable>(editor: &mut Editor<'_, '_, K>, entry: EntryRef<'_, K, Self>) -> bool {
        let Some(state) = State::load(entry) else {
            return false;
        };
        let editor = &mut editor.at(editor.now.max(state.as_of));
        if !state.deadline(editor.table.limits()).has_passed(editor.now) {
            state.tidy(editor);
        } else if state.block.line().is_some() || state.is_dormant() || state.may_be_reserved(0) {
            state.rebuild(editor, Change::Nothing);
        } else {
            return state.end(editor);
        }
        false
    }

    fn end<K: Shareable>(
        editor: &mut Editor<'_, '_, K>,
        entry: EntryRef<'_, K, Self>,
        _: Cause,
    ) -> bool {
        // A limiter never evicts, so this is a removal.
        while let Some(state) = State::load(entry)
            && !state.remove(&mut editor.at(editor.now.max(state.as_of)))
        {}
        false
    }

    fn report<K: Shareable>(
        table: &Table<K, Self>,
        local: &mut Local<'_, Table<K, Self>>,
        departed: Box<Departed>,
        key: &K,
    ) -> Option<Box<Departed>> {
        departed.report(table, local, key)
    }

    fn drop_garbage<K: Shareable>(
        table: &Limiter<K>,
        _: &mut Local<'_, Limiter<K>>,
        dead: DeadLedger,
    ) -> usize {
        if let Some(rest) = ledger::free_some(dead) {
            table.drop_queue.push(rest);
        }
        FREED_AT_ONCE
    }
}
