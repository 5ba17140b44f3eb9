//! One node of the log's trees, and the arithmetic that leads from a number to it.

use std::ptr::{self, NonNull};
use std::{array, iter};

use super::cover::Cover;
use crate::base::sync::{AtomicPtr, AtomicU32, AtomicU64, Ordering, Witness, sized};
use crate::base::time::Deadline;
use crate::reclaim::Address;

/// A node has a position for each bit of its `gone` mask.
pub(super) const FAN: usize = sized(u32::BITS as usize, 2);
const ALL_POSITIONS: u32 = u32::MAX >> (u32::BITS as usize - FAN);
/// The bits of a number that choose a position in one node.
const DIGIT_BITS: u32 = FAN.ilog2();
/// A tree for each count of digits that a number can have. The top node has a position for each.
pub(super) const TREES: usize = sized((u64::BITS / DIGIT_BITS) as usize, 5);
/// Under loom, the top node needs more than `FAN`.
pub(super) const POSITIONS: usize = sized(FAN, TREES);

/// How far a rising bound overshoots, in nanoseconds. With none, each push in `queue/push-pop` would write
/// to every node on its path, which all CPUs read.
const SLACK: u64 = sized(1 << 14, 0) as u64;
/// One step of the version in a node's `passed` word.
const VERSION: u64 = 1 << 32;

/// An entry's number in the log. They count up from 1, and each digit is a position in one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Number(pub(super) u64);

impl Number {
    pub(super) const FIRST: Self = Self(1);
    /// A restored log stays below this, which leaves it centuries of numbers.
    #[cfg(any(feature = "serde", test))]
    pub(super) const RESTORE_LIMIT: Self = Self(1 << (TREES as u32 * DIGIT_BITS - 1));

    /// The level of the root of its tree, which is also that tree's position in the top node.
    #[inline]
    pub(super) fn height(self) -> usize {
        ((self.0 | 1).ilog2() / DIGIT_BITS) as usize
    }

    /// Its position in the node on `level` of its path. Leaves are level 0.
    #[inline]
    pub(super) fn position(self, level: usize) -> usize {
        match self.height() {
            height if level > height => height,
            _ => (self.0 >> (level as u32 * DIGIT_BITS)) as usize % FAN,
        }
    }

    /// The number at `position` in this one's leaf.
    #[inline]
    pub(super) fn sibling(self, position: usize) -> Self {
        Self(self.0 - self.0 % FAN as u64 + position as u64)
    }

    /// How many numbers one position on `level` stands for.
    #[inline]
    pub(super) fn span(level: usize) -> u64 {
        1 << (level as u32 * DIGIT_BITS)
    }

    /// The first number after the position on `level` that holds this one.
    #[inline]
    pub(super) fn after(self, level: usize) -> Self {
        Self((self.0 | (Self::span(level) - 1)) + 1)
    }
}

/// A leaf's positions hold entries, and any other node's hold nodes. A position is filled once.
#[repr(C)]
pub(super) struct Node {
    /// `None` for the top node. A node's parent is unlinked after it, but may be retired first.
    parent: Option<Address<Node>>,
    /// A bit for each position whose target has been unlinked, and must not be followed.
    gone: AtomicU32,
    /// A bit for each position under which `find` saw nothing that it wanted. Above them is a version,
    /// which `relist` raises.
    passed: AtomicU64,
    /// No entry below is wanted at or after this deadline, which is no later than the parent's.
    latest: AtomicU64,
    /// In a leaf, one for each kind of timer.
    pub(super) covers: [Cover; 2],
    targets: [AtomicPtr<()>; POSITIONS],
    pub(super) witness: Witness,
}

/// A reading of a node's `passed` word.
#[derive(Clone, Copy)]
pub(super) struct Passed(u64);

impl Node {
    pub(super) fn new(parent: Option<&Self>) -> Self {
        // No number starts with a zero, so a root has no use for its first position.
        let is_root = parent.is_some_and(|parent| parent.parent.is_none());
        // Nobody reads the top node's bound, so it is never raised.
        let latest = parent.map_or(Deadline::NEVER, |_| Deadline::PAST);
        Self {
            parent: parent.map(|parent| Address(parent.into())),
            gone: AtomicU32::new(is_root.into()),
            passed: AtomicU64::new(0),
            latest: AtomicU64::new(latest.as_nanos()),
            covers: [Cover::new(), Cover::new()],
            targets: array::from_fn(|_| AtomicPtr::new(ptr::null_mut())),
            witness: Witness::new(),
        }
    }

    #[inline]
    pub(super) fn parent(&self) -> Option<&Self> {
        // SAFETY: a node is reached under a guard, through its parent or by a cursor that held. The log's version
        // rises before the parent is retired, so either way that had not happened when the guard was taken.
        Some(unsafe { self.parent?.0.as_ref() })
    }

    #[inline]
    pub(super) fn is_gone(&self, position: usize) -> bool {
        // Acquire pairs with `set_gone`: the position was filled before, and its entry has been decided.
        self.gone.load(Ordering::Acquire) & 1 << position != 0
    }

    /// What the position was filled with, whether or not it is gone.
    #[inline]
    pub(super) fn target(&self, position: usize) -> Option<NonNull<()>> {
        // Acquire pairs with `fill`.
        NonNull::new(self.targets[position].load(Ordering::Acquire))
    }

    /// Fills a position, and says whether it was empty.
    #[inline]
    pub(super) fn fill(&self, position: usize, target: NonNull<()>) -> bool {
        let (word, empty, target) = (&self.targets[position], ptr::null_mut(), target.as_ptr());
        // SeqCst pairs with the fence in `Cover::take`. It also releases to `target`, and to a call that loses here.
        (word.compare_exchange(empty, target, Ordering::SeqCst, Ordering::Acquire)).is_ok()
    }

    /// Unlinks one position's target, and says whether it was the node's last.
    ///
    /// # Panics
    ///
    /// If the position is gone already. So one call alone gets to retire the target.
    #[inline]
    pub(super) fn set_gone(&self, position: usize) -> bool {
        // Release pairs with `is_gone`. Acquire passes the other positions' on to the parent's bit.
        let before = self.gone.fetch_or(1 << position, Ordering::AcqRel);
        assert!(before & 1 << position == 0);
        before | 1 << position == ALL_POSITIONS
    }

    #[inline]
    pub(super) fn passed(&self) -> Passed {
        // Acquire pairs with `relist`, so that the renewal and the levels below are seen.
        Passed(self.passed.load(Ordering::Acquire))
    }

    /// The first of its first `count` positions that is neither gone nor passed.
    pub(super) fn candidate(&self, passed: Passed, count: usize) -> Option<usize> {
        // Acquire pairs with `set_gone`, as in `is_gone`.
        let skipped = self.gone.load(Ordering::Acquire) | passed.0 as u32;
        Some(skipped.trailing_ones() as usize).filter(|&first| first < count)
    }

    /// The positions that are not gone, in order.
    #[inline]
    pub(super) fn linked(&self) -> impl Iterator<Item = usize> {
        // Acquire pairs with `set_gone`, as in `is_gone`.
        let mut bits = ALL_POSITIONS & !self.gone.load(Ordering::Acquire);
        iter::from_fn(move || {
            let position = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
            bits &= bits - 1;
            Some(position)
        })
    }

    /// Has later searches skip a position, unless anything here was relisted since `seen` was read.
    pub(super) fn pass(&self, position: usize, seen: Passed) {
        let set = |word| (word / VERSION == seen.0 / VERSION).then_some(word | 1 << position);
        // Release pairs with `passed`: whoever skips the position comes after the search that passed it.
        let _ = self
            .passed
            .fetch_update(Ordering::Release, Ordering::Relaxed, set);
    }

    /// Undoes `pass` for one position, and defeats any that is under way.
    pub(super) fn relist(&self, position: usize) {
        let clear = |word: u64| Some(word.wrapping_add(VERSION) & !(1 << position));
        // Release pairs with `passed`.
        let _ = self
            .passed
            .fetch_update(Ordering::Release, Ordering::Relaxed, clear);
    }

    #[inline]
    pub(super) fn latest(&self) -> Deadline {
        // Acquire pairs with `raise_path`, so that the bounds above are seen.
        // Beyond loom: the model of two appends and a search reaches no schedule that needs it.
        Deadline::from_nanos(self.latest.load(Ordering::Acquire))
    }

    /// Raises `latest` to `deadline` or a little beyond, here and above. A node whose entries all have one
    /// deadline keeps it exactly.
    #[inline]
    pub(super) fn raise(&self, deadline: Deadline) {
        if self.latest() < deadline {
            self.raise_path(deadline);
        }
    }

    fn raise_path(&self, deadline: Deadline) {
        let is_first = self.latest() == Deadline::PAST;
        let slack = if is_first { 0 } else { SLACK };
        let raised = deadline.as_nanos().saturating_add(slack);
        if let Some(parent) = self.parent() {
            parent.raise(Deadline::from_nanos(raised));
        }
        // Release pairs with `latest`: whoever finds this bound high enough looks no further.
        self.latest.fetch_max(raised, Ordering::Release);
    }
}
