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
//! * The exact limits share one ledger. A limit with time slots has its own, with a record for each.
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

use self::block::Calls;
use self::change::Change;
use self::expiry::Departed;
use self::ledger::DeadLedger;
use self::ring::Charge;
use self::state::{Editor, KeyState};
use crate::base::report::Cause;
use crate::base::time::{Deadline, Timestamp};
use crate::keyed::Shareable;
use crate::keyed::table::{Body, EntryRef, FREED_AT_ONCE};
use crate::per_cpu::Local;

#[cfg(feature = "serde")]
pub(crate) use self::bulk::SavedCalls;
pub(crate) use self::calls::Answer;
pub(crate) use self::limits::{Lifetime, Limits};
#[cfg(feature = "tokio")]
pub(crate) use self::line::{Ahead, Place};
pub(crate) use self::reserved::{Leases, ReservedCall};
pub(crate) use self::state::Limiter;
pub(crate) use self::verdict::{Demand, Outcome, Purpose, Verdict};

impl<K: Shareable> Body<K> for Calls {
    type Settings = Limits;
    type Value = ();
    type Departed = Box<Departed>;
    type Garbage = DeadLedger;
    type Scratch = Vec<Charge>;

    fn next_due(limits: &Limits, entry: EntryRef<'_, K, Self>) -> Option<Deadline> {
        KeyState::load(entry).map(|state| state::due(state.deadline(limits), state.as_of))
    }

    fn deadline_and_rank(
        limits: &Limits,
        entry: EntryRef<'_, K, Self>,
    ) -> Option<(Deadline, Timestamp)> {
        let state = KeyState::load(entry).filter(|state| !state.is_dormant())?;
        let waiting = state.line().map_or(Deadline::PAST, |it| it.until());
        Some((state.deadline(limits).max(waiting), state.as_of))
    }

    fn expire(editor: &mut Editor<'_, '_, K>, entry: EntryRef<'_, K, Self>) -> bool {
        let Some(state) = KeyState::load(entry) else {
            return false;
        };
        let editor = &mut editor.at(editor.now.max(state.as_of));
        if !state.deadline(editor.table.limits()).has_passed(editor.now) {
            state.tidy(editor);
        } else if state.line().is_some() || state.is_dormant() || state.may_be_reserved(0) {
            state.rebuild(editor, Change::Nothing);
        } else {
            return state.ring.freeze() && state.swap(editor, None);
        }
        false
    }

    fn end(editor: &mut Editor<'_, '_, K>, entry: EntryRef<'_, K, Self>, _: Cause) -> bool {
        // A limiter never evicts, so this is a removal.
        while let Some(state) = KeyState::load(entry)
            && !state.remove(&mut editor.at(editor.now.max(state.as_of)))
        {}
        false
    }

    fn report(
        table: &Limiter<K>,
        local: &mut Local<'_, Limiter<K>>,
        departed: Box<Departed>,
        key: &K,
    ) -> Option<Box<Departed>> {
        departed.report(table, local, key)
    }

    fn drop_garbage(table: &Limiter<K>, _: &mut Local<'_, Limiter<K>>, dead: DeadLedger) -> usize {
        if let Some(rest) = ledger::free_some(dead) {
            table.drop_queue.push(rest);
        }
        FREED_AT_ONCE
    }
}
