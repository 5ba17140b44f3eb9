//! The order of entries: by timestamp, then by turn, then by shard.

use std::cell::Cell;

use crate::base::sync::{Ordering, sized};
use crate::base::time::Timestamp;

/// An entry's place in its shard: its timestamp, then its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place(u128);

impl Place {
    pub(super) const MIN: Self = Self(0);

    #[inline]
    pub(super) fn new(timestamp: Timestamp, turn: u64) -> Self {
        Self(u128::from(timestamp.as_nanos()) << 64 | u128::from(turn))
    }

    #[inline]
    pub(super) fn timestamp(self) -> Timestamp {
        Timestamp::from_nanos((self.0 >> 64) as u64)
    }

    #[inline]
    pub(super) fn turn(self) -> u64 {
        self.0 as u64
    }

    /// Maps the order of places onto its reverse.
    #[inline]
    pub(super) fn mirrored(self) -> Self {
        Self(!self.0)
    }
}

/// An entry's place among all shards, or a cut: what is below a key is on the old side of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(super) place: Place,
    pub(super) shard: usize,
}

impl Key {
    pub(crate) const MIN: Self = Self {
        place: Place::MIN,
        shard: 0,
    };

    /// The cut between the entries older than `timestamp` and the rest.
    #[inline]
    pub(crate) fn before(timestamp: Timestamp) -> Self {
        Self::before_turn(timestamp, 0)
    }

    /// The cut that also has below it the entries at `timestamp` with an earlier turn.
    #[inline]
    pub(crate) fn before_turn(timestamp: Timestamp, turn: u64) -> Self {
        Self {
            place: Place::new(timestamp, turn),
            shard: 0,
        }
    }

    /// The cut just above this entry.
    pub(crate) fn after(self) -> Self {
        Self {
            shard: self.shard + 1,
            ..self
        }
    }

    #[inline]
    pub(crate) fn timestamp(self) -> Timestamp {
        self.place.timestamp()
    }

    pub(crate) fn turn(self) -> u64 {
        self.place.turn()
    }

    /// The same cut among the places of one shard.
    #[inline]
    pub(super) fn on(self, shard: usize) -> Place {
        // Turns count inserts, so they never reach the top of their range.
        Place(self.place.0 + u128::from(shard < self.shard))
    }
}

/// Stores that share a counter are still ordered, but make each other's turns skip.
const COUNTERS: usize = sized(16, 1);

#[cfg(not(crossbeam_loom))]
thread_local!(static NEXT: [Cell<u64>; COUNTERS] = const { [const { Cell::new(0) }; COUNTERS] });
#[cfg(crossbeam_loom)]
loom::thread_local!(static NEXT: [Cell<u64>; COUNTERS] = [Cell::new(0)]);

/// Numbers one store's inserts, like a Lamport clock, without any shared write.
///
/// An insert's turn is later than the last on its shard and the last on its thread. So ties keep
/// their order for a writer that changes thread, and for a thread that changes shard.
#[derive(Clone, Copy)]
pub(super) struct Turns(usize);

#[allow(clippy::modulo_one)] // under loom
impl Turns {
    pub(super) fn new() -> Self {
        // It only spreads stores over the counters, so loom has no need to explore it.
        #[allow(clippy::disallowed_types)]
        static STORES: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
        Self(STORES.fetch_add(1, Ordering::Relaxed))
    }

    /// The earliest turn that this thread may take.
    #[inline]
    pub(super) fn earliest(self) -> u64 {
        NEXT.try_with(|next| next[self.0 % COUNTERS].get())
            .unwrap_or(0)
    }

    #[inline]
    pub(super) fn take(self, turn: u64) {
        // A thread's counters have no destructor, so they fail only under loom.
        let _ = NEXT.try_with(|next| next[self.0 % COUNTERS].set(turn + 1));
    }
}
