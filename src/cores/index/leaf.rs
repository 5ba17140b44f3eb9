//! One small open-addressed table, probed linearly.

use std::marker::PhantomData;
use std::{iter, ptr};

use super::word::{Capacity, Link, Slot, freeze};
use super::{Hint, HintCell, Item};
use crate::base::sync::{AtomicUsize, Ordering, sized};
use crate::cores::support::{Bin, CACHE_LINE, prefetch};

/// A probe longer than this is a reason to check how full the leaf is.
const LONG_PROBE: usize = 40;
const WORDS_PER_CACHE_LINE: usize = CACHE_LINE / size_of::<usize>();
/// How many neighbouring slots must be vacant before a removal asks whether the leaf is sparse.
const GAP: usize = 8;

/// The slots that a new leaf gets for `items`. The ratio sets both the index's memory, about 1.6 slots
/// an item, and how many inserts share the cost of a rebuild.
fn slots_for(items: usize) -> usize {
    (items * 8 / 5 + 2).max(sized(8, 2))
}

/// Its words are slots, each followed by its hint if `T` has them.
pub(super) struct Leaf<'g, T>(&'g [AtomicUsize], PhantomData<fn() -> T>);

impl<T> Clone for Leaf<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Leaf<'_, T> {}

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

impl<'g, T: Item> Leaf<'g, T> {
    /// The words for each slot. Hints decide nothing, so loom has no need to explore them.
    pub(super) const STRIDE: usize = 1 + sized(T::HAS_HINT as usize, 0);

    #[inline]
    pub(super) fn new(words: &'g [AtomicUsize]) -> Self {
        Self(words, PhantomData)
    }

    /// A new leaf that holds `items`, of which there are `count`.
    pub(super) fn build(
        count: usize,
        items: impl Iterator<Item = (Slot, Hint)>,
        bin: &mut Bin,
    ) -> Link {
        let capacity = Capacity::about(slots_for(count) * Self::STRIDE);
        let words = bin.zeroed_words(capacity.words());
        let leaf = Leaf::<T>::new(&words);
        for (item, hint) in items {
            let mut position = leaf.position(item.tag());
            while leaf.slot(position).load(Ordering::Relaxed) != Slot::EMPTY.0 {
                position = leaf.after(position);
            }
            leaf.slot(position)
                .store(item.thawed().0, Ordering::Relaxed);
            leaf.hint(position).set(hint);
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
    fn len(self) -> usize {
        self.0.len() / Self::STRIDE
    }

    #[inline]
    fn slot(self, position: usize) -> &'g AtomicUsize {
        &self.0[position * Self::STRIDE]
    }

    #[inline]
    pub(super) fn hint(self, position: usize) -> HintCell<'g> {
        HintCell((Self::STRIDE > 1).then(|| &self.0[position * Self::STRIDE + 1]))
    }

    #[inline]
    fn position(self, tag: u16) -> usize {
        (usize::from(tag) * self.len()) >> u16::BITS
    }

    #[inline]
    fn after(self, position: usize) -> usize {
        if position + 1 == self.len() {
            0
        } else {
            position + 1
        }
    }

    /// Starts to load the first two cache lines of a probe.
    #[inline]
    pub(super) fn prefetch(self, tag: u16) {
        let home = self
            .0
            .as_ptr()
            .wrapping_add(self.position(tag) * Self::STRIDE);
        prefetch(home);
        prefetch(home.wrapping_add(WORDS_PER_CACHE_LINE));
    }

    #[inline]
    fn load(self, position: usize) -> Slot {
        // Acquire pairs with `fill`, for the item, and with `bury`, for the time of its removal.
        Slot(self.slot(position).load(Ordering::Acquire))
    }

    /// Finds the filled slot with `tag` that `matches`, and its position.
    #[inline]
    pub(super) fn probe(
        self,
        tag: u16,
        mut matches: impl FnMut(usize, Slot) -> bool,
    ) -> Result<(usize, Slot), Probe> {
        let mut position = self.position(tag);
        for distance in 0..self.len() {
            let slot = self.load(position);
            if slot.tag() == tag && slot.is_filled() && matches(position, slot) {
                return Ok((position, slot));
            }
            if slot.is_empty() {
                return Err(if slot.is_frozen() {
                    Probe::Closed
                } else {
                    Probe::Empty { position, distance }
                });
            }
            position = self.after(position);
        }
        Err(Probe::Closed)
    }

    /// Counts among `slots` slots from `start`, for a decision about resizing, which need not be exact.
    #[inline]
    fn count(self, start: usize, slots: usize, wanted: impl Fn(Slot) -> bool) -> usize {
        (start..self.len().min(start + slots))
            .filter(|&position| wanted(Slot(self.slot(position).load(Ordering::Relaxed))))
            .count()
    }

    /// Whether an insert should go where its probe ended. In a leaf just built, it always should.
    #[inline]
    pub(super) fn has_room_at(self, end: Probe) -> bool {
        match end {
            Probe::Empty { distance, .. } => {
                distance < LONG_PROBE || self.count(0, self.len(), Slot::is_empty) * 5 > self.len()
            }
            Probe::Closed => false,
        }
    }

    #[inline]
    pub(super) fn fill(self, end: Probe, slot: Slot, hint: Hint) -> bool {
        let Probe::Empty { position, .. } = end else {
            return false;
        };
        // Release pairs with `load`.
        let filled = self
            .slot(position)
            .compare_exchange(Slot::EMPTY.0, slot.0, Ordering::Release, Ordering::Relaxed)
            .is_ok();
        if filled {
            self.hint(position).set(hint);
        }
        filled
    }

    #[inline]
    pub(super) fn bury(self, position: usize, slot: Slot) -> bool {
        // Release pairs with `load`: whoever finds the key absent reads a later time.
        self.slot(position)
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
        let word = ptr::from_ref(self.slot(position)).addr() / size_of::<usize>();
        let into_line = word % WORDS_PER_CACHE_LINE / Self::STRIDE;
        // Under loom it must not depend on addresses.
        let start = position.saturating_sub(sized(into_line, position));
        self.len() > slots_for(0)
            && self.count(start, GAP, Slot::is_filled) == 0
            && self.count(start, 4 * GAP, Slot::is_filled) < GAP
            && self.count(0, self.len(), Slot::is_filled) * 4 < self.len()
    }

    pub(super) fn filled(self) -> impl Iterator<Item = (Slot, Hint)> {
        (0..self.len())
            .map(move |position| (self.load(position), self.hint(position).get()))
            .filter(|(slot, _)| slot.is_filled())
    }

    /// Stops the leaf from changing, and returns how many items it is left with.
    pub(super) fn freeze(self) -> usize {
        self.0
            .chunks(WORDS_PER_CACHE_LINE)
            .for_each(|line| prefetch(line.as_ptr()));
        let slots = self.0.iter().step_by(Self::STRIDE);
        slots.for_each(freeze);
        self.count(0, self.len(), Slot::is_filled)
    }
}
