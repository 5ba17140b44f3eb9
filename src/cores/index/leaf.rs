//! One small open-addressed table, probed linearly.

use super::word::{Capacity, Link, Slot, freeze};
use crate::base::sync::{AtomicUsize, Ordering, sized};

/// A probe longer than this is a reason to check how full the leaf is.
const LONG_PROBE: usize = 16;
/// This many vacant slots in a row are a reason to check how sparse it is.
const LONG_GAP: usize = 6;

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
    /// A new leaf that holds `items`, which are not frozen.
    pub(super) fn build(items: &[Slot]) -> Link {
        let capacity = Capacity::at_least(slots_for(items.len()));
        let mut words = vec![Slot::EMPTY.0; capacity.slots()];
        for item in items {
            let mut position = position(item.tag(), words.len());
            while words[position] != Slot::EMPTY.0 {
                position = next(position, words.len());
            }
            words[position] = item.0;
        }
        Link::new_leaf(capacity, words.into_iter().map(AtomicUsize::new).collect())
    }

    pub(super) fn is(self, other: Self) -> bool {
        std::ptr::eq(self.0, other.0)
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
        // Release pairs with `load` and `freeze`.
        self.0[position]
            .compare_exchange(Slot::EMPTY.0, slot.0, Ordering::Release, Ordering::Relaxed)
            .is_ok()
    }

    #[inline]
    pub(super) fn bury(self, position: usize, slot: Slot) -> bool {
        // Release pairs with `load` and `freeze`: whoever finds the key absent reads a later time.
        self.0[position]
            .compare_exchange(
                slot.0,
                Slot::TOMBSTONE.0,
                Ordering::Release,
                Ordering::Relaxed,
            )
            .is_ok()
    }

    /// Whether the leaf should shrink. It looks closely only if the neighbours of `position` are gone.
    #[inline]
    pub(super) fn is_sparse_around(self, position: usize) -> bool {
        let neighbours = &self.0[position.saturating_sub(LONG_GAP / 2)..];
        let vacant = |word: &AtomicUsize| !Slot(word.load(Ordering::Relaxed)).is_filled();
        self.0.len() > slots_for(0)
            && neighbours.iter().take(LONG_GAP + 1).all(vacant)
            && self.count(Slot::is_filled) * 4 < self.0.len()
    }

    pub(super) fn filled(self) -> impl Iterator<Item = Slot> + 'g {
        self.0
            .iter()
            .map(Self::load)
            .filter(|slot| slot.is_filled())
    }

    /// Stops the leaf from changing, and appends its items to `items`.
    pub(super) fn freeze_into(self, items: &mut Vec<Slot>) {
        items.reserve(self.0.len());
        items.extend(
            self.0
                .iter()
                .map(|word| Slot(freeze(word)))
                .filter(|slot| slot.is_filled()),
        );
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
