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
use std::ptr;

use super::leaf::{FEW_RECORDS, Leaf, Lost, Occupied};
use super::observed::Observed;
use super::plan::Header;
use super::raw::{Editor, ExpiredRecords};
use super::shape::Shaped;
use super::terms::{Terms, UNCOUNTED};
use crate::base::report::Cause;
use crate::base::sync::{Ordering, between_seq_cst, fence};
use crate::base::time::Deadline;
use crate::keyed::trie::KeyHash;
use crate::per_cpu::{Fired, FiringLimit, Refresh, SlotId, wheel};

#[derive(Clone, Copy)]
pub(crate) struct Timer {
    due: Deadline,
    /// Leads to its leaf.
    pub(super) hash: KeyHash,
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

    fn is_for(self, leaf: Leaf<'_>) -> bool {
        let header = leaf.header();
        header.generation == self.generation
            && header.armed.load(Ordering::Relaxed) == self.due.as_nanos()
    }

    /// As [`Owner::refresh`](crate::per_cpu::Owner::refresh). Its hash has led to `leaf`.
    pub(super) fn refreshed(self, leaf: Leaf<'_>, refresh: Refresh) -> Option<Self> {
        if self.generation == Self::LATE {
            return self.late_record(leaf).and(Some(self));
        } else if !self.is_for(leaf) || refresh == Refresh::Cancellation {
            return self.is_for(leaf).then_some(self);
        }
        let next = leaf.all_occupied().map(deadline_of).min();
        leaf.rearm(self, next.unwrap_or(Deadline::NEVER))
    }

    fn late_record(self, leaf: Leaf<'_>) -> Option<Occupied<'_>> {
        let is_it =
            |Occupied { record, .. }: Occupied<'_>| record.is_late() && record.due() == self.due;
        leaf.probe(self.hash, is_it).ok()
    }
}

impl wheel::Timer for Timer {
    #[inline]
    fn due(&self) -> Deadline {
        self.due
    }
}

/// A leaf's first record in deadline order.
pub(super) struct Earliest<'g> {
    pub(super) entry: Occupied<'g>,
    /// Whether finding the next ones would take many more scans of the tail.
    pub(super) is_unsorted: bool,
}

impl<S: Shaped> Leaf<'_, S> {
    /// Lowers `earliest_in_tail`, before a record for `due` is published.
    #[inline(always)]
    pub(super) fn announce(self, due: Deadline) {
        let earliest = &self.header().earliest_in_tail;
        // SeqCst pairs with the fence in `rearm`: if this write's `needs_timer` misses the new arming,
        // `rearm` sees this time, whichever write put it there.
        if due.as_nanos() < earliest.load(Ordering::SeqCst) {
            earliest.fetch_min(due.as_nanos(), Ordering::SeqCst);
        }
    }

    /// Whether the leaf is armed for later than `due`. A write asks this after it has published its record.
    #[inline(always)]
    pub(super) fn needs_timer(self, due: Deadline) -> bool {
        between_seq_cst();
        // SeqCst pairs with the fence in `rearm`.
        due.as_nanos() < self.header().armed.load(Ordering::SeqCst)
    }
}

impl<'g> Leaf<'g> {
    /// The record that expires first, apart from the one whose value has the terms `except`.
    #[inline(never)]
    pub(super) fn earliest(self, except: Option<&Terms>) -> Option<Earliest<'g>> {
        let is_wanted = |entry: Occupied<'g>| {
            except.is_none_or(|except| {
                !entry
                    .record
                    .terms()
                    .is_some_and(|terms| ptr::eq(terms, except))
            })
        };
        let start = self.cursor();
        let (mut number, mut passed, mut head) = (start, start, None);
        while head.is_none()
            && let Some((_, hash)) = self.sorted(number)
        {
            match self.bucket_of(number, hash) {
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
            let key = |entry: Occupied<'g>| (entry.record.order(), entry.bucket.number());
            let is_ahead =
                |entry: &Occupied<'g>| bound.is_none_or(|bound| entry.record.order() < bound);
            self.tail()
                .filter(|entry| is_ahead(entry) && is_wanted(*entry))
                .for_each(|entry| {
                    ahead += 1;
                    head = head.filter(|&head| key(head) < key(entry)).or(Some(entry));
                });
        }
        head.map(|entry| Earliest {
            entry,
            is_unsorted: ahead > FEW_RECORDS,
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
        // Pairs with the CAS that publishes a record, and the load in `needs_timer`.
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
fn deadline_of(entry: Occupied<'_>) -> Deadline {
    let extended = entry.record.sliding().map(Terms::deadline);
    let extended = extended.filter(|&deadline| deadline != UNCOUNTED);
    entry.record.order().max(extended.unwrap_or(Deadline::PAST))
}

impl Editor<'_, '_> {
    /// Files a timer for a leaf that [needs one](Leaf::needs_timer).
    #[cold]
    pub(super) fn arm(&mut self, header: &Header, hash: KeyHash, due: Deadline) {
        let own = self.local.id();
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
    pub(super) fn refile(&mut self, seen: &Observed<'_>) -> Result<(), Lost> {
        let (Occupied { bucket, record }, due) = (seen.entry, seen.deadline);
        let (number, blank) = bucket.reserve()?;
        blank.copy(record, due);
        bucket.leaf.announce(due);
        // SAFETY: it has just been filled.
        unsafe { bucket.publish(number, record.hash())? };
        bucket.leaf.count_ended();
        if bucket.leaf.needs_timer(due) {
            self.arm(bucket.leaf.header(), record.hash(), due);
        }
        Ok(())
    }

    /// Expires the leaf's records in order. Continues with the deadline of the next, or breaks if the leaf
    /// must be rebuilt first.
    fn expire_in_order(
        &mut self,
        leaf: Leaf<'_>,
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
            let seen = self.table.observe(entry);
            let outcome = if seen.deadline > due {
                self.at(timer.due.timestamp()).refile(&seen)
            } else {
                let freed = self.unlink(&seen, Cause::Expired);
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
        leaf: Leaf<'_>,
        timer: Timer,
        mut firing: FiringLimit,
    ) -> Fired<Timer> {
        let (table, guard) = (self.table, self.guard);
        let mut fired = Fired {
            work: 0,
            ..Fired::ONE
        };
        let mut price = 1;
        firing.until = match table.contents.is_expiry_watched() {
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
            // Expired records are left to pile up, and one rebuild drops them. Removed one at a time, they more
            // than double the instructions of `dedup/insert`.
            firing.entries = usize::MAX;
            // With under a sixth of the records expired, removing them one by one costs less than a copy.
            if leaf
                .sorted(leaf.cursor() + leaf.len() / 6)
                .is_some_and(|(due, _)| due.has_passed(firing.now))
            {
                let dropped = self.rebuild(leaf, timer.hash, ExpiredRecords::Dropped);
                return Fired {
                    // Each write has a budget of two, so at this price a leaf fires once in a third of a record's life.
                    work: (2 * leaf.len() / 3).max(dropped).max(1),
                    again: unless_rebuilt(),
                    ..fired
                };
            }
            // The most overdue leaf has little to drop, so the others can wait for the rebuilds that writes cause.
            price = price.max(4 * leaf.len());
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

    /// Handles a timer that is due.
    pub(super) fn fire(&mut self, timer: Timer, firing: FiringLimit) -> Fired<Timer> {
        let (table, guard) = (self.table, self.guard);
        let leaf = table.seek(timer.hash, guard);
        if timer.is_for(leaf) {
            return self.fire_for_leaf(leaf, timer, firing);
        }
        while timer.generation == Timer::LATE
            && let Some(entry) = timer.late_record(table.seek(timer.hash, guard))
            && !self.end(&table.observe(entry), Cause::Expired)
        {}
        Fired::ONE
    }
}
