//! One timer for each leaf, and the search for a leaf's earliest record.
//!
//! # Rules
//!
//! * A leaf's timer has its generation, and the deadline that it is **armed** for. Any other is stale.
//! * A write publishes its record, and then files a timer if the leaf is armed for later. A timer that has
//!   fired arms the leaf for its next record, and then looks at the tail again. One of the two sees the other.
//! * A rebuild files a timer for each leaf that it makes.
//! * A record that is written after its deadline has a timer of its own, in its writer's slot, and the
//!   leaf's leaves it alone. So a listener that keeps writing such records cannot keep one sweep going.
//! * A record whose deadline reads have extended is appended again, when the old deadline comes up.

use std::ops::ControlFlow;

use super::eviction::Sampling;
use super::held::LimitedValue;
use super::leaf::{Leaf, Lost, Occupied};
use super::rebuild::{ExpiredRecords, Lists};
use super::record::Record;
use super::state::{Parcel, State, UNSETTLED};
use super::{Editor, Kind, Local, RecordTable};
use crate::base::report::{Cause, Context};
use crate::base::sync::{Ordering, between_seq_cst, fence, sized};
use crate::base::time::Deadline;
use crate::keyed::trie::KeyHash;
use crate::per_cpu::{Departure, Fired, FiringLimit, Owner, Refresh, SlotId, wheel};
use crate::reclaim::{Guard, RetireList};

/// With more records than this in its tail that come before all the others, a leaf is worth sorting.
const UNSORTED: usize = sized(16, 2);

#[derive(Clone, Copy)]
pub(crate) struct Timer {
    due: Deadline,
    /// Leads to its leaf.
    hash: KeyHash,
    generation: u32,
}

impl Timer {
    /// In place of a generation, on the timer of a late record.
    const LATE: u32 = 0;
    pub(super) const FIRST_GENERATION: u32 = 1;

    pub(super) fn generation_after(generation: u32) -> u32 {
        generation.wrapping_add(1).max(Self::FIRST_GENERATION)
    }

    pub(super) fn for_leaf(hash: KeyHash, generation: u32, due: Deadline) -> Self {
        Self {
            due,
            hash,
            generation,
        }
    }

    pub(super) fn for_late_record(hash: KeyHash, due: Deadline) -> Self {
        Self::for_leaf(hash, Self::LATE, due)
    }

    fn is_for<K: Kind>(self, leaf: Leaf<'_, K>) -> bool {
        let header = leaf.header();
        header.generation == self.generation
            && header.armed.load(Ordering::Relaxed) == self.due.as_nanos()
    }

    fn late_record<'g, K: Kind>(self, leaf: Leaf<'g, K>) -> Option<Occupied<'g, K>> {
        let is_it =
            |Occupied { record, .. }: Occupied<'g, K>| record.is_late() && record.due() == self.due;
        leaf.probe(self.hash, is_it).ok()
    }
}

impl wheel::Timer for Timer {
    #[inline]
    fn due(&self) -> Deadline {
        self.due
    }
}

#[derive(Default)]
pub(crate) struct Scratch {
    pub(super) lists: Lists,
    pub(super) sampling: Sampling,
}

/// A leaf's first record in deadline order.
pub(super) struct Earliest<'g, K: Kind> {
    pub(super) entry: Occupied<'g, K>,
    /// Whether finding the next ones would take many more scans of the tail.
    pub(super) is_unsorted: bool,
}

impl<'g, K: Kind> Leaf<'g, K> {
    /// Lowers `earliest_in_tail`, before a record for `due` is published.
    #[inline(always)]
    pub(super) fn announce(self, due: Deadline) {
        let earliest = &self.header().earliest_in_tail;
        // SeqCst pairs with the fence in `rearm`: if this write's `ensure_timer` misses the new arming,
        // `rearm` sees this time, whichever write put it there.
        if due.as_nanos() < earliest.load(Ordering::SeqCst) {
            earliest.fetch_min(due.as_nanos(), Ordering::SeqCst);
        }
    }

    /// The record that expires first, apart from `except`.
    #[inline(never)]
    pub(super) fn earliest(self, except: Option<Record<'g, K>>) -> Option<Earliest<'g, K>> {
        let is_wanted =
            |entry: Occupied<'g, K>| except.is_none_or(|except| !entry.record.has_value_of(except));
        let start = self.cursor();
        let (mut number, mut passed, mut head) = (start, start, None);
        while head.is_none()
            && let Some((_, hash)) = self.sorted(number)
        {
            match self.slot_of(number, hash) {
                Some(entry) => head = Some(entry).filter(|&entry| is_wanted(entry)),
                None if passed == number => passed += 1,
                None => {}
            }
            number += 1;
        }
        if passed > start {
            self.header().cursor.store(passed as u64, Ordering::Relaxed);
        }
        let (mut ahead, bound) = (0, head.map(|head| head.record.order()));
        if bound.is_none_or(|bound| self.has_tail_before(bound)) {
            let key = |entry: Occupied<'g, K>| (entry.record.order(), entry.slot.number());
            let is_ahead =
                |entry: &Occupied<'g, K>| bound.is_none_or(|bound| entry.record.order() < bound);
            self.tail()
                .filter(|entry| is_ahead(entry) && is_wanted(*entry))
                .for_each(|entry| {
                    ahead += 1;
                    head = head.filter(|&head| key(head) < key(entry)).or(Some(entry));
                });
        }
        head.map(|entry| Earliest {
            entry,
            is_unsorted: ahead > UNSORTED,
        })
    }

    #[inline]
    fn has_tail_before(self, bound: Deadline) -> bool {
        self.header().earliest_in_tail.load(Ordering::Relaxed) < bound.as_nanos()
    }

    /// Moves the leaf's timer on to `next`, which was its earliest deadline, and returns it unless it is
    /// not needed any more.
    fn rearm(self, timer: Timer, next: Deadline) -> Option<Timer> {
        let armed = &self.header().armed;
        let (from, to) = (timer.due.as_nanos(), next.as_nanos());
        // A write that has armed it for earlier has filed a timer too.
        armed
            .compare_exchange(from, to, Ordering::Relaxed, Ordering::Relaxed)
            .ok()?;
        // Pairs with the CAS that publishes a record, and the load in `ensure_timer`.
        fence(Ordering::SeqCst);
        let mut due = next;
        if self.has_tail_before(next) {
            due = self.tail().map(deadline_of).fold(next, Deadline::min);
            armed.fetch_min(due.as_nanos(), Ordering::Relaxed);
        }
        (due != Deadline::NEVER).then_some(Timer { due, ..timer })
    }
}

/// When the leaf's timer should next look at a record.
fn deadline_of<K: Kind>(entry: Occupied<'_, K>) -> Deadline {
    let extended = entry.record.sliding().map(LimitedValue::deadline);
    let extended = extended.filter(|&deadline| deadline != UNSETTLED);
    entry.record.order().max(extended.unwrap_or(Deadline::PAST))
}

impl<K: Kind> Editor<'_, '_, K> {
    /// Comes after a record for `due` has been published, and files a timer if the leaf is armed for later.
    #[inline(always)]
    pub(super) fn ensure_timer(&mut self, leaf: Leaf<'_, K>, hash: KeyHash, due: Deadline) {
        between_seq_cst();
        // SeqCst pairs with the fence in `rearm`.
        if due.as_nanos() < leaf.header().armed.load(Ordering::SeqCst) {
            self.arm(leaf, hash, due);
        }
    }

    #[cold]
    fn arm(&mut self, leaf: Leaf<'_, K>, hash: KeyHash, due: Deadline) {
        let (header, own) = (leaf.header(), self.local.id());
        // Filed first, so that a thread which stops here shows as overdue.
        let timer = Timer::for_leaf(hash, header.generation, due);
        self.local.schedule(timer, self.now);
        let before =
            Deadline::from_nanos(header.armed.fetch_min(due.as_nanos(), Ordering::Relaxed));
        if before <= due {
            return self.table.locals.cancel(own);
        }
        let other = header.timer_slot.swap(own.0.into(), Ordering::Relaxed);
        if before != Deadline::NEVER {
            self.table.locals.cancel(SlotId(other as u8));
        }
    }

    /// Appends a record again, under the deadline that reads have extended it to.
    pub(super) fn refile(&mut self, state: &State<'_, K>) -> Result<(), Lost> {
        let (Occupied { slot, record }, due) = (state.entry, state.deadline);
        let (number, blank) = slot.reserve()?;
        blank.copy(record, due);
        slot.leaf.announce(due);
        // SAFETY: it has just been filled.
        unsafe { slot.publish(number, record.hash())? };
        slot.leaf.count_ended();
        self.ensure_timer(slot.leaf, record.hash(), due);
        Ok(())
    }

    /// Expires the leaf's records in order. Continues with the deadline of the next, or breaks if the leaf
    /// must be rebuilt first.
    fn expire_in_order(
        &mut self,
        leaf: Leaf<'_, K>,
        timer: Timer,
        firing: FiringLimit,
        fired: &mut Fired<Timer>,
    ) -> ControlFlow<(), Deadline> {
        loop {
            let Some(Earliest { entry, is_unsorted }) = leaf.earliest(None) else {
                return ControlFlow::Continue(Deadline::NEVER);
            };
            let due = entry.record.order();
            if !due.has_passed(firing.now) || due > firing.until || fired.work >= firing.entries {
                return ControlFlow::Continue(due);
            } else if is_unsorted {
                return ControlFlow::Break(());
            }
            let state = self.table.state(entry);
            let outcome = if state.deadline > due {
                self.at(timer.due.timestamp()).refile(&state)
            } else {
                let freed = self.unlink(&state, Cause::Expired);
                fired.has_shared_expiry |= freed.is_ok();
                freed.map(|freed| self.local.release(freed))
            };
            if outcome == Err(Lost::Closed) {
                return ControlFlow::Break(());
            }
            fired.work += 1;
        }
    }

    fn fire_for_leaf(
        &mut self,
        leaf: Leaf<'_, K>,
        timer: Timer,
        mut firing: FiringLimit,
    ) -> Fired<Timer> {
        let (table, guard) = (self.table, self.guard);
        let mut fired = Fired {
            work: 0,
            ..Fired::ONE
        };
        let mut price = 1;
        firing.until = match table.reporter.is_watched(Cause::Expired) {
            true => firing.until.max(timer.due),
            false => Deadline::NEVER,
        };
        // A rebuild can lose to a merge that is then called off, and files no timer.
        let unless_rebuilt =
            || Some(timer).filter(|timer| timer.is_for(table.seek(timer.hash, guard)));
        if firing.is_paced
            && table.is_lazy(leaf)
            && let Some(Earliest { entry, .. }) = leaf.earliest(None)
            && entry.record.sliding().is_none()
        {
            // Dropping many records in one rebuild halves the cost of an insert, so they are left to pile up.
            // Each write has a budget of two, so at this price the leaf fires once in a third of a record's life.
            (price, firing.entries) = (price.max(2 * leaf.len() / 3), usize::MAX);
            // With under a sixth of the records expired, removing them one by one costs less than a copy.
            if leaf
                .sorted(leaf.cursor() + leaf.len() / 6)
                .is_some_and(|(due, _)| due.has_passed(firing.now))
            {
                let dropped = self.rebuild(leaf, timer.hash, ExpiredRecords::Dropped);
                return Fired {
                    work: price.max(dropped),
                    again: unless_rebuilt(),
                    ..fired
                };
            }
        }
        // New timers must not take the wheel's cursor past those that are still due.
        let before = timer.due.timestamp();
        match self.expire_in_order(leaf, timer, firing, &mut fired) {
            ControlFlow::Continue(next) => {
                fired.again = leaf.rearm(timer, next);
                self.at(before).shrink_if_sparse(leaf, timer.hash);
            }
            ControlFlow::Break(()) => {
                self.at(before)
                    .rebuild(leaf, timer.hash, ExpiredRecords::Kept);
                fired.again = unless_rebuilt();
            }
        }
        Fired {
            work: fired.work.max(price),
            ..fired
        }
    }
}

impl<K: Kind> Departure for Parcel<K> {
    fn abandon(self, retired: &mut RetireList) {
        self.value.retire(retired, || u64::MAX);
        self.key.retire(retired);
    }
}

impl<K: Kind> Owner for RecordTable<K> {
    type Timer = Timer;
    type Parcel = Parcel<K>;
    type Scratch = Scratch;

    const ENTRIES_PER_TIMER: usize = 64;

    #[inline]
    fn context(&self) -> &Context {
        self.context()
    }

    fn fire(
        &self,
        timer: Timer,
        firing: FiringLimit,
        local: &mut Local<'_, K>,
        guard: &Guard,
    ) -> Fired<Timer> {
        let leaf = self.seek(timer.hash, guard);
        let mut editor = Editor::new(self, local, firing.now, guard);
        if timer.is_for(leaf) {
            return editor.fire_for_leaf(leaf, timer, firing);
        }
        while timer.generation == Timer::LATE
            && let Some(entry) = timer.late_record(self.seek(timer.hash, guard))
            && !editor.end(&self.state(entry), Cause::Expired)
        {}
        Fired::ONE
    }

    fn refresh(
        &self,
        timer: Timer,
        refresh: Refresh,
        _: &mut RetireList,
        guard: &Guard,
    ) -> Option<Timer> {
        let leaf = self.seek(timer.hash, guard);
        if timer.generation == Timer::LATE {
            return timer.late_record(leaf).and(Some(timer));
        } else if !timer.is_for(leaf) || refresh == Refresh::Cancellation {
            return timer.is_for(leaf).then_some(timer);
        }
        let next = leaf.all_occupied().map(deadline_of).min();
        leaf.rearm(timer, next.unwrap_or(Deadline::NEVER))
    }

    fn deliver(
        &self,
        Parcel {
            key,
            value,
            removal,
        }: Parcel<K>,
        local: &mut Local<'_, K>,
    ) -> Option<Parcel<K>> {
        local.count_gone(removal.cause, 1);
        self.reporter
            .report(key.get(), K::lent(key.get(), value.get()), removal);
        self.retire(value, local.retired());
        key.retire(local.retired());
        None
    }

    fn drop_queued(&self, _: &mut Local<'_, K>, limit: usize) -> bool {
        let keys = std::iter::from_fn(|| self.drop_queue.pop()).take(limit);
        let dropped = keys.fold(0, |dropped, key| {
            self.context().contain(|| drop(key));
            dropped + 1
        });
        dropped == limit && self.drop_queue.len() > 0
    }

    /// Without this, `ttl-map/sweep` takes far longer.
    #[inline]
    fn prefetch(&self, timers: &[Timer], guard: &Guard) {
        let leaves = || {
            timers
                .iter()
                .take(sized(usize::MAX, 0))
                .map(|timer| self.seek(timer.hash, guard))
        };
        leaves().for_each(Leaf::prefetch_header);
        leaves().for_each(|leaf| leaf.prefetch_records(leaf.cursor()..leaf.cursor() + 2));
        for leaf in leaves() {
            let firsts = (leaf.cursor()..)
                .take(2)
                .filter_map(|number| leaf.sorted(number));
            firsts.for_each(|(_, hash)| leaf.prefetch_slots(hash));
        }
    }
}
