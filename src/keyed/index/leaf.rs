//! One small open-addressed table, probed linearly.

use std::alloc::Layout;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::{array, slice};

use super::slot::{SlotWord, freeze};
use super::{Hint, HintCell, Item};
use crate::base::prefetch::{CACHE_LINE, prefetch};
use crate::base::sync::{AtomicUsize, Ordering, sized};
use crate::keyed::trie::{Copier, FAN_OUT, Format, LeafSize, NewLeaf, RawLeaf, Successor};
use crate::reclaim::{Memory, Ref, RetireList, Shared, Spares};

/// A leaf that is rebuilt with more items than this becomes a branch.
const SPLIT_ABOVE_ITEMS: usize = sized(192, 1);
/// The words for each slot. Hints decide nothing, so loom has no need to explore them.
const STRIDE: usize = sized(2, 1);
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

/// Where the probe for `tag` starts, among `len` slots.
#[inline]
fn home(tag: u16, len: usize) -> usize {
    (usize::from(tag) * len) >> u16::BITS
}

/// A leaf's size is its number of words, which are slots, each followed by its hint.
pub(super) struct Pointers<T>(PhantomData<fn() -> T>);

// SAFETY: `Leaf::build` allocates a slice of that many words.
unsafe impl<T: Item> Format for Pointers<T> {
    const MERGE_UP_TO: usize = sized(192, 4) * STRIDE;

    fn layout(leaf: RawLeaf<'_, Self>) -> Layout {
        Layout::for_value(Leaf::new(leaf).words())
    }
}

impl<T: Item> Copier<Pointers<T>> for RetireList {
    fn retired(&mut self) -> &mut Self {
        self
    }

    fn copy(
        &mut self,
        leaves: &[RawLeaf<'_, Pointers<T>>],
        depth: Option<u32>,
    ) -> Successor<Pointers<T>> {
        let leaves = leaves.iter().map(|&leaf| Leaf::new(leaf));
        let count = leaves.clone().map(Leaf::freeze).sum();
        let Some(bits) = depth.filter(|_| count > SPLIT_ABOVE_ITEMS) else {
            return Successor::Leaf(Leaf::build(
                count,
                leaves.flat_map(Leaf::filled),
                &mut self.spares,
            ));
        };
        let mut parts: [Vec<(SlotWord, Hint)>; FAN_OUT] =
            array::from_fn(|_| Vec::with_capacity(2 * SPLIT_ABOVE_ITEMS / FAN_OUT));
        for leaf in leaves {
            leaf.filled()
                .for_each(|(slot, _)| prefetch(slot.item::<T>().as_ptr()));
            for (slot, hint) in leaf.filled() {
                parts[leaf.item(slot).hash().digit(bits)].push((slot, hint));
            }
        }
        Successor::Branch(
            parts.map(|part| Leaf::build(part.len(), part.into_iter(), &mut self.spares)),
        )
    }
}

pub(super) struct Leaf<'g, T>(RawLeaf<'g, Pointers<T>>);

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
    #[inline]
    pub(super) fn new(raw: RawLeaf<'g, Pointers<T>>) -> Self {
        Self(raw)
    }

    pub(super) fn raw(self) -> RawLeaf<'g, Pointers<T>> {
        self.0
    }

    #[inline]
    fn words(self) -> &'g [AtomicUsize] {
        // SAFETY: `build` made it, and it lasts for `'g`.
        unsafe { slice::from_raw_parts(self.0.start().cast().as_ptr(), self.0.size()) }
    }

    /// A new leaf that holds `items`, of which there are `count`.
    pub(super) fn build(
        count: usize,
        items: impl Iterator<Item = (SlotWord, Hint)>,
        spares: &mut Spares,
    ) -> NewLeaf<Pointers<T>> {
        let size = LeafSize::about(slots_for(count) * STRIDE);
        let words = spares.take_slice(size.get(), || AtomicUsize::new(0));
        let len = words.len() / STRIDE;
        for (item, hint) in items {
            let probed = (home(item.tag(), len)..len).chain(0..len);
            let mut slots = probed.map(|position| &words[position * STRIDE..][..STRIDE]);
            let is_empty =
                |slot: &&[AtomicUsize]| slot[0].load(Ordering::Relaxed) == SlotWord::EMPTY.0;
            let slot = slots.find(is_empty).expect("it has more slots than items");
            slot[0].store(item.thawed().0, Ordering::Relaxed);
            HintCell(slot.get(1)).set(hint);
        }
        let layout = Layout::for_value(&*words);
        // SAFETY: the box gives up its memory, which is such a leaf.
        unsafe {
            NewLeaf::new(
                Memory::from_raw(NonNull::from(Box::leak(words)).cast(), layout),
                size,
            )
        }
    }

    /// The item of a filled slot that was loaded from this leaf.
    #[inline]
    pub(super) fn item(self, slot: SlotWord) -> Ref<'g, Shared<T>> {
        // SAFETY: the leaf was in the trie under a guard that lasts for `'g`, and the index's count
        // of an item is retired only after the item has left the trie.
        unsafe { Ref::new(slot.item()) }
    }

    #[inline]
    fn len(self) -> usize {
        self.words().len() / STRIDE
    }

    #[inline]
    fn slot(self, position: usize) -> &'g AtomicUsize {
        &self.words()[position * STRIDE]
    }

    #[inline]
    pub(super) fn hint(self, position: usize) -> HintCell<'g> {
        HintCell((STRIDE > 1).then(|| &self.words()[position * STRIDE + 1]))
    }

    #[inline]
    fn position(self, tag: u16) -> usize {
        home(tag, self.len())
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
            .words()
            .as_ptr()
            .wrapping_add(self.position(tag) * STRIDE);
        prefetch(home);
        prefetch(home.wrapping_add(WORDS_PER_CACHE_LINE));
    }

    #[inline]
    fn load(self, position: usize) -> SlotWord {
        // Acquire pairs with `fill`, for the item, and with `set_tombstone`, for the time of its removal.
        SlotWord(self.slot(position).load(Ordering::Acquire))
    }

    /// Finds the filled slot with `tag` that `matches`, and its position.
    #[inline]
    pub(super) fn probe(
        self,
        tag: u16,
        mut matches: impl FnMut(usize, SlotWord) -> bool,
    ) -> Result<(usize, SlotWord), Probe> {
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
    fn count(self, start: usize, slots: usize, wanted: impl Fn(SlotWord) -> bool) -> usize {
        (start..self.len().min(start + slots))
            .filter(|&position| wanted(SlotWord(self.slot(position).load(Ordering::Relaxed))))
            .count()
    }

    /// Whether an insert should go where its probe ended. In a leaf just built, it always should.
    #[inline]
    pub(super) fn has_room_at(self, end: Probe) -> bool {
        match end {
            Probe::Empty { distance, .. } => {
                distance < LONG_PROBE
                    || self.count(0, self.len(), SlotWord::is_empty) * 5 > self.len()
            }
            Probe::Closed => false,
        }
    }

    #[inline]
    pub(super) fn fill(self, end: Probe, slot: SlotWord, hint: Hint) -> bool {
        let Probe::Empty { position, .. } = end else {
            return false;
        };
        // Release pairs with `load`.
        let filled = self
            .slot(position)
            .compare_exchange(
                SlotWord::EMPTY.0,
                slot.0,
                Ordering::Release,
                Ordering::Relaxed,
            )
            .is_ok();
        if filled {
            self.hint(position).set(hint);
        }
        filled
    }

    #[inline]
    pub(super) fn set_tombstone(self, position: usize, slot: SlotWord) -> bool {
        // Release pairs with `load`: whoever finds the key absent reads a later time.
        self.slot(position)
            .compare_exchange(
                slot.0,
                SlotWord::TOMBSTONE.0,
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
        let into_line = word % WORDS_PER_CACHE_LINE / STRIDE;
        // Under loom it must not depend on addresses.
        let start = position.saturating_sub(sized(into_line, position));
        self.len() > slots_for(0)
            && self.count(start, GAP, SlotWord::is_filled) == 0
            && self.count(start, 4 * GAP, SlotWord::is_filled) < GAP
            && self.count(0, self.len(), SlotWord::is_filled) * 4 < self.len()
    }

    pub(super) fn filled(self) -> impl Iterator<Item = (SlotWord, Hint)> {
        (0..self.len())
            .map(move |position| (self.load(position), self.hint(position).get()))
            .filter(|(slot, _)| slot.is_filled())
    }

    /// Stops the leaf from changing, and returns how many items it is left with.
    pub(super) fn freeze(self) -> usize {
        self.words()
            .chunks(WORDS_PER_CACHE_LINE)
            .for_each(|line| prefetch(line.as_ptr()));
        let slots = self.words().iter().step_by(STRIDE);
        slots.for_each(freeze);
        self.count(0, self.len(), SlotWord::is_filled)
    }
}
