//! Copying a leaf: to make room, to sort it, to drop what has expired, or to shrink it after a removal.

use std::{array, iter, mem};

use super::leaf::{self, FEW_RECORDS, Frozen, Leaf, Leaves, Lost, NewHeader, SPLIT_ABOVE};
use super::observed::Observed;
use super::raw::{Editor, ExpiredRecords, Local, RawTable};
use super::shape::{Offsets, Shaped};
use super::timers::Timer;
use crate::base::report::Cause;
use crate::base::sync::Ordering;
use crate::base::time::{Deadline, Timestamp};
use crate::keyed::trie::{Copier, FAN_OUT, KeyHash, NewLeaf, RawLeaf, Successor};
use crate::per_cpu::{Amount, SlotId};
use crate::reclaim::{RetireList, Spares};

/// The free records that a new leaf gets. The ratio sets both the table's memory, and how many writes
/// share the cost of a rebuild.
fn slack_for(records: usize) -> usize {
    (records * 3 / 8)
        .max(FEW_RECORDS / 2)
        // Only under loom, whose leaves are tiny, can this matter.
        .max(2_usize.saturating_sub(records))
}

pub(super) fn empty(shape: Offsets) -> NewLeaf<Leaves> {
    let new_header = NewHeader {
        capacity: slack_for(0),
        generation: Timer::FIRST_GENERATION,
        next_version: 0,
        armed: Deadline::NEVER,
        timer_slot: 0,
    };
    leaf::build(
        shape,
        iter::empty(),
        new_header,
        &mut Vec::new(),
        &mut Spares::default(),
    )
}

/// What rebuilds keep in a slot, so that they do not allocate.
#[derive(Default)]
pub(super) struct Lists {
    /// Those of the last copy, by deadline and then by age.
    records: Vec<Frozen>,
    named: Vec<bool>,
    words: Vec<u64>,
}

struct Rebuild<'a, 't> {
    table: &'a RawTable,
    local: &'a mut Local<'t>,
    lists: Lists,
    /// What has expired at this time is left out.
    drops_at: Option<Timestamp>,
    /// For filing timers.
    now: Timestamp,
    /// How many timers the last copy filed.
    timers: usize,
    /// How many of the first records the last copy left out.
    dropped: usize,
}

impl Copier<Leaves> for Rebuild<'_, '_> {
    fn retired(&mut self) -> &mut RetireList {
        self.local.retired()
    }

    fn copy(&mut self, leaves: &[RawLeaf<'_, Leaves>], depth: Option<u32>) -> Successor<Leaves> {
        let (table, offsets) = (self.table, self.table.offsets);
        let Lists {
            records,
            named,
            words,
        } = &mut self.lists;
        records.clear();
        let (mut generation, mut next_version, mut least_slack) = (0, 0, 0);
        let mut in_order = None;
        for leaf in leaves.iter().map(|&leaf| table.leaf(leaf, 0)) {
            let tail = leaf.freeze(named, records);
            in_order.get_or_insert(records.len() - tail);
            generation = generation.max(leaf.header().generation);
            next_version = next_version.max(leaf.end_version());
            // Writers reserved every free record, and none published. Doubling the free records until they
            // outnumber the writers makes sure that one does.
            if leaf.reserved() == leaf.capacity() && tail == 0 && leaf.ended() == 0 {
                least_slack = 2 * (leaf.capacity() - leaf.header().sorted as usize);
            }
        }
        // SAFETY: the trie's caller is pinned, and these are of its table.
        let record = move |frozen: &Frozen| unsafe { frozen.record(offsets) };
        let order = |frozen: &Frozen| record(frozen).order();
        // Most leaves are in order already, and a stable sort would allocate before it saw that.
        let last_in_order = in_order.unwrap_or(0).saturating_sub(1);
        if !records[last_in_order..].is_sorted_by_key(order) {
            records.sort_by_key(order);
        }
        self.dropped = self.drops_at.map_or(0, |now| {
            let is_over = |frozen: &&Frozen| {
                order(frozen).has_passed(now) && record(frozen).sliding().is_none()
            };
            records.iter().take_while(is_over).count()
        });
        let kept = &records[self.dropped..];
        let (generation, timer_slot) = (Timer::generation_after(generation), self.local.id().0);
        self.timers = 0;
        let mut build = |part: &[Frozen]| {
            let armed = part.first().map_or(Deadline::NEVER, order);
            if armed != Deadline::NEVER {
                // Filed before the leaf is in the trie, so that its records are never without one.
                self.local.schedule(
                    Timer::for_leaf(record(&part[0]).hash(), generation, armed),
                    self.now,
                );
                self.timers += 1;
            }
            let new_header = NewHeader {
                capacity: part.len() + slack_for(part.len()).max(least_slack),
                generation,
                next_version,
                armed,
                timer_slot,
            };
            let (records, spares) = (part.iter().map(record), &mut self.local.retired().spares);
            leaf::build(offsets, records, new_header, words, spares)
        };
        let Some(bits) = depth.filter(|_| kept.len() > SPLIT_ABOVE) else {
            return Successor::Leaf(build(kept));
        };
        let mut parts: [Vec<Frozen>; FAN_OUT] = array::from_fn(|_| Vec::new());
        for frozen in kept {
            parts[record(frozen).hash().digit(bits)].push(*frozen);
        }
        Successor::Branch(array::from_fn(|digit| build(&parts[digit])))
    }

    fn conclude(&mut self, leaves: &[RawLeaf<'_, Leaves>], is_installed: bool) {
        let table = self.table;
        if !is_installed {
            return (0..self.timers).for_each(|_| table.locals.cancel(self.local.id()));
        }
        for header in leaves.iter().map(|&leaf| table.leaf(leaf, 0).header()) {
            if header.armed.load(Ordering::Relaxed) != Deadline::NEVER.as_nanos() {
                table
                    .locals
                    .cancel(SlotId(header.timer_slot.load(Ordering::Relaxed) as u8));
            }
        }
        if let dropped @ 1.. = self.dropped {
            let records = &self.lists.records[..dropped];
            // SAFETY: this call's copy took their leaves' place, and has none of them.
            unsafe { table.contents.retire(records, self.local.retired()) };
            self.local.count_gone(Cause::Expired, dropped);
            self.local.add_len(-dropped.cast_signed());
            self.local.release(Amount::new(dropped as u64, 0));
        }
    }
}

impl Editor<'_, '_> {
    /// Tries once to replace `leaf`, which `hash` led to, and returns how many records that dropped.
    #[cold]
    #[inline(never)]
    pub(super) fn rebuild(
        &mut self,
        leaf: Leaf<'_>,
        hash: KeyHash,
        expired: ExpiredRecords,
    ) -> usize {
        let (table, now, guard) = (self.table, self.now, self.guard);
        let drops_at = (expired == ExpiredRecords::Dropped && table.is_lazy(leaf)).then_some(now);
        let mut lists = mem::take(&mut self.local.scratch().lists);
        lists.records.clear();
        let mut rebuild = Rebuild {
            table,
            local: self.local,
            lists,
            drops_at,
            now,
            timers: 0,
            dropped: 0,
        };
        table.trie.rebuild(hash, leaf.raw(), &mut rebuild, guard);
        let (kept, dropped) = (
            rebuild.lists.records.len() - rebuild.dropped,
            rebuild.dropped,
        );
        if kept <= FEW_RECORDS && kept < leaf.reserved() {
            table.trie.merge_upwards(hash, &mut rebuild, guard);
        }
        rebuild.local.scratch().lists = rebuild.lists;
        dropped
    }

    /// Shrinks a leaf that removals have left sparse, or merges it.
    #[inline]
    pub(super) fn shrink_if_sparse(&mut self, leaf: Leaf<'_>, hash: KeyHash) {
        let is_emptied = leaf.len() == 0 && leaf.header().sorted > 0 && leaf.depth() > 0;
        if is_emptied || leaf.capacity() > FEW_RECORDS && leaf.len() * 4 < leaf.capacity() {
            self.rebuild(leaf, hash, ExpiredRecords::Kept);
        }
    }

    /// Removes a key for `cause`, or as expired if it is, and leaves its permits to the caller.
    #[inline]
    pub(super) fn unlink(&mut self, seen: &Observed<'_>, cause: Cause) -> Result<Amount, Lost> {
        // A removal that is bound to fail would still seal a sliding deadline, and the notice would lose its time.
        if seen.entry.record.sliding().is_some() && seen.entry.bucket.is_frozen() {
            return Err(Lost::Closed);
        }
        let room = seen.room();
        self.table.contents.remove(self, seen, cause)?;
        seen.entry.bucket.leaf.count_ended();
        self.local.add_len(-1);
        Ok(room)
    }

    /// Like [`unlink`](Self::unlink), and then shrinks the leaf or finishes its rebuild, if it needs that.
    #[inline(never)]
    pub(super) fn take_out(&mut self, seen: &Observed<'_>, cause: Cause) -> Option<Amount> {
        let (leaf, hash) = (seen.entry.bucket.leaf, seen.entry.record.hash());
        let outcome = self.unlink(seen, cause);
        match outcome {
            Ok(_) => self.shrink_if_sparse(leaf, hash),
            Err(Lost::Closed) => _ = self.rebuild(leaf, hash, ExpiredRecords::Kept),
            Err(Lost::Changed) => {}
        }
        outcome.ok()
    }

    /// Removes a key and gives its permits back, if its record is still as seen.
    #[inline]
    pub(super) fn end(&mut self, seen: &Observed<'_, impl Shaped>, cause: Cause) -> bool {
        let freed = self.take_out(&seen.untyped(), cause);
        freed.map(|freed| self.local.release(freed)).is_some()
    }
}
