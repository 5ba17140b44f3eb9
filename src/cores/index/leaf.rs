//! One small open-addressed table, probed linearly.

use std::{iter, ptr};

use super::word::{Capacity, Link, Slot, freeze};
use crate::base::sync::{AtomicUsize, Ordering, sized};
use crate::cores::support::{Bin, prefetch};

/// A probe longer than this is a reason to check how full the leaf is.
const LONG_PROBE: usize = 40;
const SLOTS_PER_CACHE_LINE: usize = 8;

/// The slots that a new leaf gets for `items`. The ratio sets both the index's memory, about 13 bytes
/// an item, and how many inserts share the cost of a rebuild.
pub(super) fn slots_for(items: usize) -> usize {
    (items * 8 / 5 + 2).max(sized(8, 2))
}

#[derive(Clone, Copy)]
pub(super) struct Leaf<'g>(pub(super) &'g [AtomicUsize]);

/// Where a probe that found nothing ended.
#[derive(Clone, Copy)]
pub(super) enum Probe {
    Empty {
        position: usize,
        distance: usize,
    },
    /// The leaf is full or frozen.
    Closed,
}

impl<'g> Leaf<'g> {
    /// A new leaf that holds `items`, of which there are `count`.
    pub(super) fn build(count: usize, items: impl Iterator<Item = Slot>, bin: &mut Bin) -> Link {
        let capacity = Capacity::about(slots_for(count));
        let words = bin.zeroed_words(capacity.slots());
        for item in items {
            let mut position = position(item.tag(), words.len());
            while words[position].load(Ordering::Relaxed) != Slot::EMPTY.0 {
                position = next(position, words.len());
            }
            words[position].store(item.thawed().0, Ordering::Relaxed);
        }
        Link::new_leaf(capacity, words)
    }

    pub(super) fn empty() -> Link {
        Self::build(0, iter::empty(), &mut Bin::default())
    }

    pub(super) fn is(self, other: Self) -> bool {
        ptr::eq(self.0, other.0)
    }

    #[inline]
    pub(super) fn home(self, tag: u16) -> &'g AtomicUsize {
        &self.0[position(tag, self.0.len())]
    }

    #[inline]
    fn load(word: &AtomicUsize) -> Slot {
        // Acquire pairs with `fill`, for the item, and with `bury`, for the time of its removal.
        Slot(word.load(Ordering::Acquire))
    }

    /// Finds the filled slot with `tag` that `matches`, and its position.
    #[inline]
    pub(super) fn probe(
        self,
        tag: u16,
        mut matches: impl FnMut(Slot) -> bool,
    ) -> Result<(usize, Slot), Probe> {
        let mut position = position(tag, self.0.len());
        prefetch(
            self.0
                .as_ptr()
                .wrapping_add(position + SLOTS_PER_CACHE_LINE),
        );
        for distance in 0..self.0.len() {
            let slot = Self::load(&self.0[position]);
            if slot.tag() == tag && slot.is_filled() && matches(slot) {
                return Ok((position, slot));
            }
            if slot.is_empty() {
                return Err(if slot.is_frozen() {
                    Probe::Closed
                } else {
                    Probe::Empty { position, distance }
                });
            }
            position = next(position, self.0.len());
        }
        Err(Probe::Closed)
    }

    /// Counts slots for a decision about resizing, which need not be exact.
    fn count(self, wanted: impl Fn(Slot) -> bool) -> usize {
        self.0
            .iter()
            .filter(|word| wanted(Slot(word.load(Ordering::Relaxed))))
            .count()
    }

    /// Whether an insert should go where its probe ended. In a leaf just built, it always should.
    #[inline]
    pub(super) fn has_room_at(self, end: Probe) -> bool {
        match end {
            Probe::Empty { distance, .. } => {
                distance < LONG_PROBE || self.count(Slot::is_empty) * 5 > self.0.len()
            }
            Probe::Closed => false,
        }
    }

    #[inline]
    pub(super) fn fill(self, end: Probe, slot: Slot) -> bool {
        let Probe::Empty { position, .. } = end else {
            return false;
        };
        // Release pairs with `load`.
        self.0[position]
            .compare_exchange(Slot::EMPTY.0, slot.0, Ordering::Release, Ordering::Relaxed)
            .is_ok()
    }

    #[inline]
    pub(super) fn bury(self, position: usize, slot: Slot) -> bool {
        // Release pairs with `load`: whoever finds the key absent reads a later time.
        self.0[position]
            .compare_exchange(
                slot.0,
                Slot::TOMBSTONE.0,
                Ordering::Release,
                Ordering::Relaxed,
            )
            .is_ok()
    }

    /// Whether the leaf should shrink. It reads on only while what it has read is sparse, starting
    /// with the cache line of `position`.
    #[inline]
    pub(super) fn is_sparse_around(self, position: usize) -> bool {
        let len = self.0.len();
        let into_line =
            ptr::from_ref(&self.0[position]).addr() / size_of::<usize>() % SLOTS_PER_CACHE_LINE;
        // Under loom it must not depend on addresses.
        let start = position.saturating_sub(sized(into_line, position));
        let filled =
            |slots: usize| Self(&self.0[start..len.min(start + slots)]).count(Slot::is_filled);
        len > slots_for(0)
            && filled(SLOTS_PER_CACHE_LINE) == 0
            && filled(4 * SLOTS_PER_CACHE_LINE) < SLOTS_PER_CACHE_LINE
            && self.count(Slot::is_filled) * 4 < len
    }

    pub(super) fn filled(self) -> impl Iterator<Item = Slot> + 'g {
        self.0
            .iter()
            .map(Self::load)
            .filter(|slot| slot.is_filled())
    }

    /// Stops the leaf from changing, and returns how many items it is left with.
    pub(super) fn freeze(self) -> usize {
        self.0
            .chunks(SLOTS_PER_CACHE_LINE)
            .for_each(|line| prefetch(line.as_ptr()));
        self.0.iter().for_each(freeze);
        self.count(Slot::is_filled)
    }
}

#[inline]
fn position(tag: u16, len: usize) -> usize {
    (usize::from(tag) * len) >> u16::BITS
}

#[inline]
fn next(position: usize, len: usize) -> usize {
    if position + 1 == len { 0 } else { position + 1 }
}
