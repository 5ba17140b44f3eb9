//! One node of the log's trees, and the arithmetic that leads from a number to it.

use std::array;
use std::ptr::{self, NonNull};

use crate::base::sync::{AtomicPtr, AtomicU32, AtomicU64, Ordering, sized};
use crate::base::time::Deadline;
use crate::reclaim::Address;

const DIGIT_BITS: u32 = sized(5, 1) as u32;
pub(super) const FAN: usize = 1 << DIGIT_BITS;
/// The top node has a slot for each tree, which under loom is more than `FAN`.
const SLOTS: usize = sized(FAN, 5);
pub(super) const TREES: usize = sized(12, SLOTS);
const ALL: u32 = u32::MAX >> (32 - FAN);

/// How far a rising bound overshoots, in nanoseconds, so that few pushes have to raise it.
const SLACK: u64 = sized(1 << 14, 0) as u64;
const VERSION: u64 = 1 << 32;

/// An entry's position in the log. They count up from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Number(pub(super) u64);

impl Number {
    pub(super) const FIRST: Self = Self(1);
    /// A restored log stays below this, which leaves it centuries of numbers.
    #[cfg(any(feature = "serde", test))]
    pub(super) const RESTORE_LIMIT: Self = Self(1 << (TREES as u32 * DIGIT_BITS - 1));

    /// The level of the root of its tree, which is also that tree's slot in the top node.
    #[inline]
    pub(super) fn height(self) -> usize {
        ((self.0 | 1).ilog2() / DIGIT_BITS) as usize
    }

    /// Its slot in the node on `level` of its path. Leaves are level 0.
    #[inline]
    pub(super) fn slot(self, level: usize) -> usize {
        match self.height() {
            height if level > height => height,
            _ => (self.0 >> (level as u32 * DIGIT_BITS)) as usize % FAN,
        }
    }

    /// How many numbers one slot on `level` stands for.
    #[inline]
    pub(super) fn span(level: usize) -> u64 {
        1 << (level as u32 * DIGIT_BITS)
    }

    /// The first number after the slot on `level` that holds this one.
    #[inline]
    pub(super) fn after(self, level: usize) -> Self {
        Self((self.0 | (Self::span(level) - 1)) + 1)
    }
}

/// A leaf's slots hold entries, and any other node's hold nodes. A slot is filled once.
#[repr(C)]
pub(super) struct Node {
    /// `None` for the top node. A node's parent is retired after it.
    pub(super) parent: Option<Address<Node>>,
    /// A bit for each slot whose target has been unlinked, and must not be followed.
    gone: AtomicU32,
    /// A bit for each slot under which `find` saw nothing that it wanted. Above them is a version,
    /// which `relist` raises.
    passed: AtomicU64,
    /// No entry below is wanted at or after this deadline.
    latest: AtomicU64,
    pub(super) slots: [AtomicPtr<()>; SLOTS],
}

/// A reading of a node's `passed` word.
#[derive(Clone, Copy)]
pub(super) struct Passed(u64);

impl Passed {
    pub(super) fn version(self) -> u32 {
        (self.0 / VERSION) as u32
    }
}

impl Node {
    /// The slots before `first` are never used.
    pub(super) fn new(parent: Option<Address<Node>>, first: usize) -> Self {
        Self {
            parent,
            gone: AtomicU32::new((1 << first) - 1),
            passed: AtomicU64::new(0),
            latest: AtomicU64::new(Deadline::PAST.as_nanos()),
            slots: array::from_fn(|_| AtomicPtr::new(ptr::null_mut())),
        }
    }

    #[inline]
    pub(super) fn is_gone(&self, slot: usize) -> bool {
        // Acquire pairs with `vacate`: the slot was filled before, and its entry has been decided.
        self.gone.load(Ordering::Acquire) & 1 << slot != 0
    }

    /// What the slot was filled with, whether or not it is gone.
    #[inline]
    pub(super) fn target(&self, slot: usize) -> Option<NonNull<()>> {
        // Acquire pairs with `fill`.
        NonNull::new(self.slots[slot].load(Ordering::Acquire))
    }

    /// Fills an empty slot, or returns what it already holds.
    #[inline]
    pub(super) fn fill(&self, slot: usize, target: NonNull<()>) -> Result<(), NonNull<()>> {
        // Release pairs with `target`, and with the Acquire here of a call that loses.
        self.slots[slot]
            .compare_exchange(
                ptr::null_mut(),
                target.as_ptr(),
                Ordering::Release,
                Ordering::Acquire,
            )
            .map_or_else(|held| NonNull::new(held).map_or(Ok(()), Err), |_| Ok(()))
    }

    /// Unlinks one slot's target, and says whether it was the node's last.
    ///
    /// # Safety
    ///
    /// The slot is not yet gone, which keeps the node allocated up to this call but not through it.
    #[inline]
    pub(super) unsafe fn vacate(node: *const Self, slot: usize) -> bool {
        // SAFETY: by the contract. Only the atomic is borrowed.
        let gone = unsafe { &(*node).gone };
        // Release pairs with `is_gone`, and with the Acquire here of the call that retires the node.
        // Beyond loom: the Acquire puts the other callers' reads of `parent`, which no pin covers,
        // before the node is freed, and loom sees neither a plain field nor a free.
        gone.fetch_or(1 << slot, Ordering::AcqRel) | 1 << slot == ALL
    }

    #[inline]
    pub(super) fn passed(&self) -> Passed {
        // Acquire pairs with `relist`, so that the renewal and the levels below are seen.
        Passed(self.passed.load(Ordering::Acquire))
    }

    /// A bit for each slot that is neither gone nor passed, and for the bits beyond the slots.
    #[inline]
    pub(super) fn candidates(&self, passed: Passed) -> u64 {
        // Acquire pairs with `vacate`, as in `is_gone`.
        !u64::from(self.gone.load(Ordering::Acquire) | passed.0 as u32)
    }

    /// Has later searches skip a slot, unless anything here was relisted since `seen` was read.
    pub(super) fn pass(&self, slot: usize, seen: Passed) {
        let set = |word| (Passed(word).version() == seen.version()).then_some(word | 1 << slot);
        // Release pairs with `passed`: whoever skips the slot comes after the search that passed it.
        let _ = self
            .passed
            .fetch_update(Ordering::Release, Ordering::Relaxed, set);
    }

    /// Undoes `pass` for one slot, and defeats any that is under way.
    pub(super) fn relist(&self, slot: usize) {
        let clear = |word: u64| Some(word.wrapping_add(VERSION) & !(1 << slot));
        // Release pairs with `passed`.
        let _ = self
            .passed
            .fetch_update(Ordering::Release, Ordering::Relaxed, clear);
    }

    #[inline]
    pub(super) fn latest(&self) -> Deadline {
        Deadline::from_nanos(self.latest.load(Ordering::Relaxed))
    }

    /// Raises `latest` to `deadline` or a little beyond. A node whose entries all have one deadline
    /// keeps it exactly.
    #[inline]
    pub(super) fn raise(&self, deadline: Deadline) {
        let latest = self.latest();
        if latest < deadline {
            let slack = if latest == Deadline::PAST { 0 } else { SLACK };
            let raised = deadline.as_nanos().saturating_add(slack);
            self.latest.fetch_max(raised, Ordering::Relaxed);
        }
    }
}
