//! The number of members, for deciding that there are too many.
//!
//! It is raised after a member is published, and lowered before the CAS that would take one out. So
//! it never counts too many, and nobody is pushed out for a member that has already gone. It is exact
//! at rest. Whoever raises it, even to undo a failed attempt, then checks the bound.
//!
//! The word's top bits count its changes, so that a CAS on it fails if any member has come or gone.
//!
//! A set with no `max_len` needs the number only for `trim_to_len`. Its writes count in *stripes*, and
//! leave the word to the trims.

use crossbeam_utils::CachePadded;

use super::entry::Sequence;
use super::sequences::stripes;
use crate::base::sync::{AtomicU64, Ordering, between_seq_cst};

const COUNT_BITS: u32 = 40;
const CHANGE: u64 = 1 << COUNT_BITS;
/// A member can leave before its own insert has counted it.
const ZERO: u64 = CHANGE / 2;

/// Both counts only rise.
#[derive(Default)]
struct Stripe {
    added: CachePadded<AtomicU64>,
    removed: CachePadded<AtomicU64>,
}

pub(super) struct VersionedLen {
    word: CachePadded<AtomicU64>,
    max_len: Option<usize>,
    stripes: Box<[Stripe]>,
}

#[derive(Clone, Copy)]
pub(super) struct Reading {
    word: u64,
    in_stripes: i64,
}

impl Reading {
    #[inline]
    pub(super) fn members(self) -> usize {
        (self.word % CHANGE)
            .saturating_add_signed(self.in_stripes)
            .saturating_sub(ZERO) as usize
    }
}

impl VersionedLen {
    pub(super) fn new(max_len: Option<usize>) -> Self {
        let stripes = max_len.map_or_else(stripes, |_| 0);
        Self {
            word: AtomicU64::new(ZERO).into(),
            max_len,
            stripes: (0..stripes).map(|_| Stripe::default()).collect(),
        }
    }

    #[inline]
    pub(super) fn read(&self) -> Reading {
        // Each Acquire pairs with `add`: each member that is counted can be found.
        let word = self.word.load(Ordering::Acquire);
        let sum = |count: fn(&Stripe) -> &AtomicU64| {
            let counts = self
                .stripes
                .iter()
                .map(|stripe| count(stripe).load(Ordering::Acquire));
            counts.sum::<u64>().cast_signed()
        };
        // In this order it never counts too many.
        let in_stripes = sum(|stripe| &stripe.added) - sum(|stripe| &stripe.removed);
        Reading { word, in_stripes }
    }

    /// A reading, if it is over `max_len`.
    #[inline]
    pub(super) fn excess(&self) -> Option<Reading> {
        let max_len = self.max_len?;
        Some(self.read()).filter(|seen| seen.members() > max_len)
    }

    /// Counts one member in or out. `sequence` only picks the stripe.
    #[inline]
    pub(super) fn add(&self, sequence: Sequence, members: i64) {
        let Some(stripe) = self
            .stripes
            .get(sequence.0 as usize & self.stripes.len().wrapping_sub(1))
        else {
            return self.change(members);
        };
        let count = if members > 0 {
            &stripe.added
        } else {
            &stripe.removed
        };
        // Release pairs with `read`.
        count.fetch_add(1, Ordering::Release);
    }

    /// Also counts one change, so even zero makes `claim` fail for every earlier reading.
    #[inline]
    fn change(&self, members: i64) {
        // Release pairs with `read`.
        self.word
            .fetch_add(CHANGE.wrapping_add_signed(members), Ordering::Release);
    }

    /// Comes after the CAS that moves a member. A search for the oldest may have passed its new entry, and
    /// be about to miss the old one.
    #[inline]
    pub(super) fn invalidate_if_over(&self) {
        let Some(max_len) = self.max_len else { return };
        between_seq_cst();
        // SeqCst pairs with the fence of the pin that a search takes after its reading.
        let (word, in_stripes) = (self.word.load(Ordering::SeqCst), 0);
        if (Reading { word, in_stripes }).members() > max_len {
            self.change(0);
        }
    }

    /// If nothing has changed since `seen`, runs `remove` with one member fewer counted, so that no
    /// other call removes a second member for the same excess.
    pub(super) fn claim(&self, seen: Reading, remove: impl FnOnce() -> bool) -> bool {
        let fewer = seen.word.wrapping_add(CHANGE - 1);
        if self
            .word
            .compare_exchange(seen.word, fewer, Ordering::Relaxed, Ordering::Relaxed)
            .is_err()
        {
            return false;
        }
        // A removal lowers the count for itself.
        let removed = remove();
        self.change(1);
        removed
    }
}
