//! The changes that can be made to a key that has an entry.
//!
//! Each fails, having changed nothing that a reader can see, if another came first. All but an append
//! freeze the ring, make a successor and swap the pointer. A thread that stops in between holds nobody
//! up: whoever finds the ring frozen makes a successor with its own change.

use std::hint;
use std::sync::Arc;

use super::block::{Calls, SearchStarts};
use super::draft::{Draft, Reason};
use super::judge::Heads;
use super::limits::Limits;
use super::line::Line;
use super::ring::Charge;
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

    /// Forgets the key's calls. The entry ends, unless tasks wait.
    pub(super) fn remove(&self, editor: &mut Editor<'_, '_, K>) -> bool {
        let is_removed = self.rebuild(editor, Change::Remove);
        if is_removed {
            let live = self.live(editor.table.limits(), editor.now);
            let in_ledger = (live.ledger).map_or(0, |(it, _, gone)| (it.total() - gone).calls);
            let calls = self.ring.capacity() - live.in_ring.head + in_ledger as usize;
            editor.local.count_gone(Cause::Removed, calls);
            if let Some(line) = self.line() {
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
        let mut ledgers = self.ledgers().iter().zip(&limits.ledgers);
        // A ring that feeds a ledger starts empty.
        let is_sparse = ledgers.len() == 0 && capacity > 4 * (capacity - head);
        if is_sparse || ledgers.any(|(it, lifetime)| it.is_mostly_before(lifetime.oldest_live(now)))
        {
            self.rebuild(editor, Change::Nothing);
        }
    }

    /// Makes a correction or a merge. It has priority if it `has_lost` before, and may bring
    /// a dormant entry back beyond the table's capacity.
    pub(super) fn amend(
        self,
        editor: &mut Editor<'_, '_, K>,
        change: Change<'_>,
        has_lost: bool,
    ) -> bool {
        let Some(ring) = self.ring.frozen() else {
            return false;
        };
        if has_lost {
            self.block.set_hints(self.hints.urgent());
        }
        let locals = &editor.table.locals;
        let permit = (self.is_dormant()).then(|| locals.overdraw(Amount::ONE_ENTRY));
        let is_made = Self { ring, ..self }.rebuild(editor, change);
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
        let (limits, now) = (editor.table.limits(), editor.now);
        let mut draft = Draft::new(editor.local, now);
        let is_removal = matches!(change, Change::Remove);
        if !is_removal {
            let live = self.suffix(limits.longest, limits.oldest_live(now));
            self.ring.copy_into(live.head, &mut draft.calls);
            draft.ledgers = self.ledgers();
        }
        draft.trailer.line = self.open_line(now).cloned();
        draft.trailer.removals = self.removals().wrapping_add(is_removal.into());
        self.apply(limits, change, &mut draft, now);
        let has_line = draft.trailer.line.is_some();
        let (block, deadline) = draft.finish(editor.table, editor.local);
        let is_live = !deadline.has_passed(now) || has_line;
        let is_settling = matches!(change, Change::Settle(..));
        let stays = is_live || !is_removal && self.may_be_reserved(is_settling.into());
        let edits_ledgers = matches!(change, Change::Settle(..) | Change::Merge(_));
        if !edits_ledgers && self.block.hints().is_urgent() {
            // A correction has a tree to edit, so a call that only copies the ring would otherwise win every time.
            for _ in (0..PATIENCE * PATIENCE).take_while(|_| self.has_its_block()) {
                hint::spin_loop();
            }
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
        } else if state::due(deadline, now) < state::due(self.deadline(limits), self.as_of) {
            editor.file_earlier_timer(self.entry);
        }
        true
    }

    /// Makes `change` in a draft of the key's next block.
    fn apply(&self, limits: &Limits, change: Change<'_>, draft: &mut Draft<'_>, now: Timestamp) {
        match change {
            Change::Nothing | Change::Remove => {}
            Change::Attach(line) => draft.trailer.line = Some(Arc::clone(line)),
            Change::Settle(call, cost) => draft.settle(call, cost),
            Change::Add(call) => {
                draft.calls.push(call);
                if call.time != now || self.terms(limits).booked_until(now).is_some() {
                    draft.reason = Reason::Disorder;
                }
            }
            Change::Merge(saved) => {
                draft.calls.extend_from_slice(saved);
                draft.calls.sort_by_key(|call| call.time);
                let is_booked = draft.calls.last().is_some_and(|last| last.time > now);
                if is_booked || !draft.ledgers.is_empty() {
                    draft.reason = Reason::Disorder;
                }
            }
        }
    }

    /// Puts `new`, or null, in the place of the frozen block, and counts what had expired in that.
    pub(super) fn swap(
        &self,
        editor: &mut Editor<'_, '_, K>,
        new: Option<SharedBlock<Calls>>,
    ) -> bool {
        let (limits, now) = (editor.table.limits(), editor.now);
        let is_kept = new
            .as_ref()
            .is_some_and(|new| !new.get().parts().is_empty());
        let released = (self.ledgers().iter().zip(&limits.ledgers)).map(|(it, lifetime)| {
            it.weight(match is_kept {
                true => lifetime.oldest_live(now),
                false => Timestamp::MAX,
            })
        });
        let weight = Weight::plain(self.block.bytes() + released.sum::<usize>());
        if (editor.replace_block(self.entry, self.block, new, weight)).is_err() {
            return false;
        }
        let expired = self.expired(editor, self.terms(limits), &self.live(limits, now));
        self.dismiss(editor, expired);
        true
    }
}
