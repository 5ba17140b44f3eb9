//! Copying a leaf: to make room, to sort it, to shrink it, or to drop what has expired.

use std::{array, iter, mem};

use super::leaf::{self, Frozen, Leaf, Leaves, NewHeader};
use super::shape::Shape;
use super::timers::Timer;
use super::{Editor, Kind, Local, RecordTable};
use crate::base::report::Cause;
use crate::base::sync::{Ordering, sized};
use crate::base::time::{Deadline, Timestamp};
use crate::keyed::trie::{Copier, FAN_OUT, KeyHash, NewLeaf, RawLeaf, Successor};
use crate::per_cpu::{Amount, SlotId};
use crate::reclaim::{RetireList, Spares};

/// A leaf that is rebuilt with more records than this becomes a branch. That bounds the time of one rebuild.
const SPLIT_ABOVE: usize = sized(448, 1);
/// The fewest free records in a new leaf, so that even a tiny one shares a rebuild among several writes.
const LEAST_SLACK: usize = sized(8, 1);
/// A leaf of this size is not worth shrinking, but may be worth merging.
const SMALL: usize = 2 * LEAST_SLACK;

/// The free records that a new leaf gets. The ratio sets both the table's memory, and how many writes
/// share the cost of a rebuild.
fn slack_for(records: usize) -> usize {
    (records * 3 / 8)
        .max(LEAST_SLACK)
        .max(2_usize.saturating_sub(records))
}

pub(super) fn empty<K: Kind>(shape: &Shape<K>, spares: &mut Spares) -> NewLeaf<Leaves> {
    let new_header = NewHeader {
        capacity: slack_for(0),
        generation: Timer::FIRST_GENERATION,
        next_version: 0,
        armed: Deadline::NEVER,
        timer_slot: 0,
    };
    leaf::build(shape, iter::empty(), new_header, &mut Vec::new(), spares)
}

/// A record of one of the leaves that are being copied. It sorts by deadline, and then by age.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Listed {
    order: Deadline,
    leaf: u32,
    number: Frozen,
}

/// Not inlined into generic code, so that all tables share one copy of the sort.
#[inline(never)]
fn sort(records: &mut [Listed]) {
    records.sort_unstable();
}

/// What rebuilds keep in a core's slot, so that they do not allocate.
#[derive(Default)]
pub(super) struct Lists {
    kept: Vec<Listed>,
    dropped: Vec<Listed>,
    named: Vec<bool>,
    words: Vec<u64>,
}

struct Rebuild<'a, 't, K: Kind> {
    table: &'a RecordTable<K>,
    local: &'a mut Local<'t, K>,
    lists: Lists,
    /// What has expired at this time is left out.
    drops_at: Option<Timestamp>,
    /// For filing timers.
    now: Timestamp,
    /// How many timers the last copy filed.
    timers: usize,
}

impl<K: Kind> Copier<Leaves> for Rebuild<'_, '_, K> {
    fn retired(&mut self) -> &mut RetireList {
        self.local.retired()
    }

    fn copy(&mut self, leaves: &[RawLeaf<'_, Leaves>], depth: Option<u32>) -> Successor<Leaves> {
        let (table, drops_at) = (self.table, self.drops_at);
        // SAFETY: only the table's own trie is given this copier.
        let leaf = |index: u32| unsafe { Leaf::new(leaves[index as usize], &table.shape, 0) };
        let Lists {
            kept,
            dropped,
            named,
            words,
        } = &mut self.lists;
        kept.clear();
        dropped.clear();
        let (mut generation, mut next_version, mut least_slack) = (0, 0, 0);
        for index in 0..leaves.len() as u32 {
            let leaf = leaf(index);
            let has_tail = leaf.freeze(named, |number, record| {
                let listed = Listed {
                    order: record.order(),
                    leaf: index,
                    number,
                };
                match drops_at.is_some_and(|now| listed.order.has_passed(now))
                    && record.sliding().is_none()
                {
                    true => dropped.push(listed),
                    false => kept.push(listed),
                }
            });
            generation = generation.max(leaf.header().generation);
            next_version = next_version.max(leaf.end_version());
            // Writers reserved every free record, and none published. Doubling the free records until they
            // outnumber the writers makes sure that one does.
            if leaf.reserved() == leaf.capacity() && !has_tail && leaf.ended() == 0 {
                least_slack = 2 * (leaf.capacity() - leaf.header().sorted as usize);
            }
        }
        sort(kept);
        // SAFETY: the trie's caller is pinned, and `freeze` gave each number for that leaf.
        let record = |listed: &Listed| unsafe { leaf(listed.leaf).frozen(listed.number) };
        let (generation, timer_slot) = (Timer::generation_after(generation), self.local.id().0);
        self.timers = 0;
        let build: &mut dyn FnMut(&[Listed]) -> _ = &mut |part| {
            let armed = part.first().map_or(Deadline::NEVER, |first| first.order);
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
            leaf::build(&table.shape, records, new_header, words, spares)
        };
        let Some(bits) = depth.filter(|_| kept.len() > SPLIT_ABOVE) else {
            return Successor::Leaf(build(kept));
        };
        let mut parts: [Vec<Listed>; FAN_OUT] = array::from_fn(|_| Vec::new());
        for listed in kept {
            parts[record(listed).hash().digit(bits)].push(*listed);
        }
        Successor::Branch(array::from_fn(|digit| build(&parts[digit])))
    }

    fn conclude(&mut self, leaves: &[RawLeaf<'_, Leaves>], is_installed: bool) {
        let table = self.table;
        if !is_installed {
            return (0..self.timers).for_each(|_| table.locals.cancel(self.local.id()));
        }
        // SAFETY: as in `copy`.
        let leaf = |index: u32| unsafe { Leaf::new(leaves[index as usize], &table.shape, 0) };
        for header in (0..leaves.len() as u32).map(|index| leaf(index).header()) {
            if header.armed.load(Ordering::Relaxed) != Deadline::NEVER.as_nanos() {
                table
                    .locals
                    .cancel(SlotId(header.timer_slot.load(Ordering::Relaxed) as u8));
            }
        }
        for listed in &self.lists.dropped {
            // SAFETY: as in `copy`. This call's copy took the leaf's place, and has none of these.
            unsafe {
                let record = leaf(listed.leaf).frozen(listed.number);
                table.retire(record.take_value(), self.local.retired());
                record.retire_key(self.local.retired());
            }
        }
        if let dropped @ 1.. = self.lists.dropped.len() {
            self.local.count_gone(Cause::Expired, dropped);
            self.local.add_len(-dropped.cast_signed());
            self.local.release(Amount::new(dropped as u64, 0));
        }
    }
}

/// What a rebuild does with records that have expired.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ExpiredRecords {
    Kept,
    /// Only where [`RecordTable::is_lazy`] allows it.
    Dropped,
}

impl<K: Kind> Editor<'_, '_, K> {
    /// Tries once to replace `leaf`, which `hash` led to, and returns how many records that dropped.
    #[cold]
    #[inline(never)]
    pub(super) fn rebuild(
        &mut self,
        leaf: Leaf<'_, K>,
        hash: KeyHash,
        expired: ExpiredRecords,
    ) -> usize {
        let (table, now, guard) = (self.table, self.now, self.guard);
        let drops_at = (expired == ExpiredRecords::Dropped && table.is_lazy(leaf)).then_some(now);
        let mut lists = mem::take(&mut self.local.scratch().lists);
        lists.kept.clear();
        lists.dropped.clear();
        let mut rebuild = Rebuild {
            table,
            local: self.local,
            lists,
            drops_at,
            now,
            timers: 0,
        };
        table.trie.rebuild(hash, leaf.raw(), &mut rebuild, guard);
        let (kept, dropped) = (rebuild.lists.kept.len(), rebuild.lists.dropped.len());
        if kept <= SMALL && kept < leaf.reserved() {
            table.trie.merge_upwards(hash, &mut rebuild, guard);
        }
        rebuild.local.scratch().lists = rebuild.lists;
        dropped
    }

    /// Shrinks a leaf that removals have left sparse, or merges it.
    #[inline]
    pub(super) fn shrink_if_sparse(&mut self, leaf: Leaf<'_, K>, hash: KeyHash) {
        let is_emptied = leaf.len() == 0 && leaf.header().sorted > 0 && leaf.depth() > 0;
        if is_emptied || leaf.capacity() > SMALL && leaf.len() * 4 < leaf.capacity() {
            self.rebuild(leaf, hash, ExpiredRecords::Kept);
        }
    }
}
