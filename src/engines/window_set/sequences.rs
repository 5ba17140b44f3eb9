//! Sequence numbers for a set's writes, with no word that every write changes.
//!
//! Only writes with one timestamp need to be ordered exactly, so the timestamp picks one of several
//! counters, and the number's low byte names that. A view must also tell the writes before it from those
//! after it. For that there is a *floor*, which no later number is below, and no number is a stride above.

use crossbeam_utils::CachePadded;

use super::entry::Sequence;
use crate::base::sync::{AtomicU64, Ordering, between_seq_cst, cores, fence, sized};
use crate::base::time::Timestamp;
use crate::keyed::trie::KeyHash;

/// From one of a counter's numbers to its next.
const STEP: u64 = 1 << u8::BITS;
/// How far a counter may run above the floor. With one step, every write would raise the floor, which all CPUs read.
const STRIDE: u64 = sized(64, 2) as u64 * STEP;
/// In the floor's word: a write has taken a number since `cutoff` last raised the floor.
const USED: u64 = 1;

/// How many words the writes are spread over. It is a power of two.
pub(super) fn stripes() -> usize {
    sized((2 * cores()).next_power_of_two().min(STEP as usize), 2)
}

pub(super) struct Sequences {
    /// The last number of each, less its low byte.
    counters: Box<[CachePadded<AtomicU64>]>,
    floor: CachePadded<AtomicU64>,
}

impl Sequences {
    pub(super) fn new() -> Self {
        Self {
            counters: (0..stripes()).map(|_| AtomicU64::new(0).into()).collect(),
            floor: AtomicU64::new(STEP).into(),
        }
    }

    /// Above that of every earlier write with this timestamp.
    #[inline]
    pub(super) fn next(&self, timestamp: Timestamp) -> Sequence {
        let stripe = (KeyHash::new(timestamp.as_nanos()).to_bits() as usize * self.counters.len())
            >> u32::BITS;
        let counter = &self.counters[stripe];
        loop {
            let number = counter.fetch_add(STEP, Ordering::SeqCst) + STEP;
            between_seq_cst();
            // Both SeqCsts pair with the fence in `cutoff`.
            let word = self.floor.load(Ordering::SeqCst);
            let floor = word & !USED;
            if number < floor {
                counter.fetch_max(floor - STEP, Ordering::Relaxed);
            } else if number >= floor + STRIDE || word & USED == 0 {
                self.floor.fetch_max(number | USED, Ordering::Relaxed);
            } else {
                return Sequence(number | stripe as u64);
            }
        }
    }

    /// Above the number of every write that has returned, and not above that of any which has yet to begin.
    /// A write with a lower number read its clock before the caller's next reading.
    pub(super) fn cutoff(&self) -> Sequence {
        let raised = |word: u64| (word & USED != 0).then(|| word - USED + STRIDE);
        let cutoff = match self
            .floor
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, raised)
        {
            Ok(before) => before - USED + STRIDE,
            Err(floor) => floor,
        };
        // Pairs with `next`.
        fence(Ordering::SeqCst);
        Sequence(cutoff)
    }

    /// True if the caller has seen the effect of a write whose number is not below `cutoff`.
    pub(super) fn any_taken_since(&self, cutoff: Sequence) -> bool {
        // Such a write saw the floor marked as used before it did anything, and the word only rises.
        self.floor.load(Ordering::Relaxed) != cutoff.0
    }
}
