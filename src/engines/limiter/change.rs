//! The changes that can be made to a key that has an entry.
//!
//! Each fails, having changed nothing that a reader can see, if another came first. All but an append
//! freeze the ring, make a successor and swap the pointer. A thread that stops in between holds nobody
//! up: whoever finds the ring frozen makes a successor with its own change.

use std::hint;
use std::sync::Arc;

use super::block::{Calls, RingBlock, SearchStarts, Trailer};
use super::draft::{Draft, Reason, Recipe};
use super::judge::Heads;
use super::limits::Limits;
use super::line::Line;
use super::ring::Charge;
use super::rows::{Row, Sum};
use super::state::{self, Editor, KeyState, Terms};
use crate::base::report::Cause;
use crate::base::sync::sized;
use crate::base::time::Timestamp;
use crate::keyed::Shareable;
use crate::keyed::table::SharedBlock;
use crate::per_cpu::{Amount, Permit};
use crate::reclaim::Weight;

/// The spins of one [`back_off`], about 2 µs. With none, two threads on one key take its cache lines from each
/// other in every call, and the row `rate-limiter/one-key` runs at half the speed.
///
/// A call waits for an [urgent](SearchStarts::is_urgent) correction for as long as this many back-offs. That is
/// about 0.2 ms, or eight times what a correction of a key of 500,000 calls takes, so it runs out only if the
/// correction has been stopped. Unoptimized, a correction is slower.
const PATIENCE: usize = sized(if cfg!(debug_assertions) { 256 } else { 90 }, 0);

/// Leaves a key to the call that has just won a race for it, whose core has its cache lines. It waits for nobody.
pub(super) fn back_off() {
    (0..PATIENCE).for_each(|_| hint::spin_loop());
}

/// Why an attempt on a key gave no answer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Miss {
    /// It was compiled for one limit, and a key that has only a ring.
    NotPlain,
    /// Another change came first.
    Lost,
    /// The key has no entry, or a dormant one, and first needs a permit.
    Absent,
}

#[derive(Clone, Copy)]
pub(super) enum Change<'a> {
    Nothing,
    Add(Charge),
    /// Gives a reserved call its final cost. The caller has a reference to the entry.
    Settle(Charge, u64),
    /// Adds a snapshot's calls, which are in order, and may be of any time.
    #[cfg_attr(not(feature = "serde"), expect(dead_code))]
    Merge(&'a [Charge]),
    /// Forgets every call, and ends every reservation.
    Remove,
    #[cfg_attr(not(feature = "tokio"), expect(dead_code))]
    Attach(&'a Arc<Line>),
}

impl<K: Shareable> KeyState<'_, K> {
    /// Records a call that was allowed under `terms` at the editor's time.
    #[inline(always)]
    pub(super) fn add(
        &self,
        editor: &mut Editor<'_, '_, K>,
        call: Charge,
        terms: Terms<'_>,
        heads: Heads<'_>,
    ) -> Result<(), Miss> {
        let now = editor.now;
        if call.time > now
            || !self.ring.has_room(&heads.live, call)
            || terms.booked_until(now).is_some()
        {
            if self.is_dormant() {
                return Err(Miss::Absent);
            }
            // A copy of the editor, so that an append keeps its own in registers.
            let is_added = self.rebuild(&mut editor.at(now), Change::Add(call));
            return is_added.then_some(()).ok_or(Miss::Lost);
        }
        let expired = self.expired(editor, terms, &heads.longest);
        if !self.ring.append(call) {
            return Err(Miss::Lost);
        }
        let tail = self.ring.after(self.ring.tail);
        self.block.set_hints(SearchStarts::new(tail, heads.hints));
        self.dismiss(editor, expired);
        Ok(())
    }

    /// Ends an entry whose calls have all expired, and that nothing else holds.
    pub(super) fn end(&self, editor: &mut Editor<'_, '_, K>) -> bool {
        self.ring.freeze() && self.swap(editor, None)
    }

    /// Forgets the key's calls. The entry ends, unless tasks wait.
    pub(super) fn remove(&self, editor: &mut Editor<'_, '_, K>) -> bool {
        let is_removed = self.rebuild(editor, Change::Remove);
        if is_removed {
            let live = self.live(editor.table.limits(), editor.now);
            let in_ledger = (live.ledger).map_or(0, |(it, _, gone)| (it.total() - gone).calls);
            let calls = self.ring.capacity() - live.in_ring.head + in_ledger as usize;
            editor.local.count_gone(Cause::Removed, calls);
            if let Some(line) = self.block.line() {
                editor.table.context().contain(|| line.wake_first());
            }
        }
        is_removed
    }

    /// Shrinks a block that is mostly expired. If that loses, the winner's block is as good.
    pub(super) fn tidy(&self, editor: &mut Editor<'_, '_, K>) {
        let (limits, now, capacity) = (editor.table.limits(), editor.now, self.ring.capacity());
        let head_at = |time| self.suffix(limits.longest, limits.oldest_live(time)).head;
        let mut head = head_at(now);
        // A key that was empty before its live calls may be at the start of a burst, so its last one counts too.
        let last_expired = self.ring.time(head - 1);
        if limits
            .deadline(last_expired)
            .has_passed(self.ring.time(head))
        {
            head = head_at(last_expired);
        }
        let mut ledgers = self.block.ledgers().iter().zip(&limits.ledgers);
        // A ring that feeds a ledger starts empty.
        let is_sparse = ledgers.len() == 0 && capacity > 4 * (capacity - head);
        if is_sparse || ledgers.any(|(it, lifetime)| it.is_mostly_before(lifetime.oldest_live(now)))
        {
            self.rebuild(editor, Change::Nothing);
        }
    }

    /// Makes a correction or a merge in a key whose ring the caller has frozen. It has priority if it `has_lost`
    /// before, and may bring a dormant entry back beyond the table's capacity.
    pub(super) fn amend(
        self,
        editor: &mut Editor<'_, '_, K>,
        change: Change<'_>,
        has_lost: bool,
    ) -> bool {
        if has_lost {
            self.block.set_hints(self.hints.urgent());
        }
        let locals = &editor.table.locals;
        let permit = (self.is_dormant()).then(|| locals.overdraw(Amount::ONE_ENTRY));
        let is_made = self.rebuild(editor, change);
        if is_made {
            permit.into_iter().for_each(Permit::keep);
        }
        is_made
    }

    /// Replaces the block, or ends the entry if nothing is left to keep it. A caller that gives a dormant
    /// entry a cost has a permit for it.
    #[inline(never)]
    pub(super) fn rebuild(self, editor: &mut Editor<'_, '_, K>, change: Change<'_>) -> bool {
        if !self.ring.freeze() {
            return false;
        }
        let (table, now) = (editor.table, editor.now);
        let (limits, mut draft) = (table.limits(), Draft::start(editor.local));
        let (reason, correction) = self.apply(limits, change, &mut draft.calls, now);
        let is_removal = matches!(change, Change::Remove);
        let line = match change {
            Change::Attach(line) => Some(Arc::clone(line)),
            _ => self.open_line(now).cloned(),
        };
        let removals = self.block.removals().wrapping_add(is_removal.into());
        let recipe = Recipe {
            limits,
            queue: &table.drop_queue,
            ledgers: if is_removal {
                &[]
            } else {
                self.block.ledgers()
            },
            trailer: Trailer { line, removals },
            correction,
            reason,
            as_of: now,
        };
        let (block, deadline) = draft.finish(&recipe, editor.local);
        let is_live = !deadline.has_passed(now) || recipe.trailer.line.is_some();
        let is_settling = matches!(change, Change::Settle(..));
        let stays = is_live || !is_removal && self.may_be_reserved(is_settling.into());
        let edits_ledgers = matches!(change, Change::Settle(..) | Change::Merge(_));
        if !edits_ledgers && self.block.hints().is_urgent() {
            self.give_way();
        }
        if !self.swap(editor, stays.then_some(block)) {
            return false;
        }
        match (self.is_dormant(), is_live) {
            (true, true) => editor.local.add_len(1),
            (false, false) => editor.uncount(),
            _ => {}
        }
        if !stays {
            editor.close_uncounted(self.entry);
        } else if state::due(deadline, now) < self.due(limits) {
            editor.file_earlier_timer(self.entry);
        }
        true
    }

    /// Lets a correction replace the block first, if it does so soon. It has a tree to edit, so a call
    /// that only copies the ring would otherwise win every time.
    #[cold]
    fn give_way(&self) {
        for _ in (0..PATIENCE * PATIENCE).take_while(|_| self.has_its_block()) {
            hint::spin_loop();
        }
    }

    /// Adds to `calls` those of the ring that still count, with `change` made. Returns the part of it that
    /// is for the ledgers.
    fn apply(
        &self,
        limits: &Limits,
        change: Change<'_>,
        calls: &mut Vec<Charge>,
        now: Timestamp,
    ) -> (Reason, Option<Row>) {
        if !matches!(change, Change::Remove) {
            let live = self.suffix(limits.longest, limits.oldest_live(now));
            self.ring.copy_into(live.head, calls);
        }
        let (call, cost) = match change {
            Change::Nothing | Change::Remove | Change::Attach(_) => return (Reason::Growth, None),
            Change::Add(call) => {
                calls.push(call);
                return match call.time == now && self.terms(limits).booked_until(now).is_none() {
                    true => (Reason::Growth, None),
                    false => (Reason::Disorder, None),
                };
            }
            Change::Merge(saved) => {
                calls.extend_from_slice(saved);
                calls.sort_by_key(|call| call.time);
                let is_booked = calls.last().is_some_and(|last| last.time > now);
                return match is_booked || !self.block.ledgers().is_empty() {
                    true => (Reason::Disorder, None),
                    false => (Reason::Growth, None),
                };
            }
            Change::Settle(call, cost) => (call, cost),
        };
        if cost > call.cost && call.time < now {
            // An excess that is later than its call is a cost with no call, which only a ledger can hold.
            let sum = Sum::of_one(cost) - Sum::of_one(call.cost);
            return (Reason::Disorder, Some(Row { time: now, sum }));
        }
        // A refund, or an excess whose call's time has not passed, changes the call's own record. Calls of one
        // time and cost cannot be told apart, so any of them will do.
        match calls.iter().rposition(|&other| other == call) {
            Some(position) if cost == 0 => _ = calls.remove(position),
            Some(position) => calls[position].cost = cost,
            None => {
                // A call that is given no cost is no call.
                let (cost, calls) = (cost.into(), (cost > 0).into());
                let new = Sum { cost, calls };
                let (time, sum) = (call.time, new - Sum::of_one(call.cost));
                return (Reason::Correction, Some(Row { time, sum }));
            }
        }
        (Reason::Correction, None)
    }

    /// Puts `new`, or null, in the place of the frozen block, and counts what had expired in that.
    fn swap(&self, editor: &mut Editor<'_, '_, K>, new: Option<SharedBlock<Calls>>) -> bool {
        let (limits, now) = (editor.table.limits(), editor.now);
        let has_ledgers = |new: &SharedBlock<Calls>| !RingBlock(new.get()).ledgers().is_empty();
        let released = (self.block.ledgers().iter().zip(&limits.ledgers)).map(|(it, lifetime)| {
            let kept = new.as_ref().filter(|new| has_ledgers(new));
            it.weight(kept.map_or(Timestamp::MAX, |_| lifetime.oldest_live(now)))
        });
        let weight = Weight::plain(self.block.0.bytes() + released.sum::<usize>());
        if (editor.replace_block(self.entry, self.block.0, new, weight)).is_err() {
            return false;
        }
        let expired = self.expired(editor, self.terms(limits), &self.live(limits, now));
        self.dismiss(editor, expired);
        true
    }
}
