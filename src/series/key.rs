//! The order of entries: by timestamp, then by sequence number, then by shard.

use std::cell::Cell;

use crate::base::sync::{Ordering, RelaxedU64, per_thread, sized};
use crate::base::time::Timestamp;

/// An entry's key in its shard: its timestamp, then its sequence number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ShardKey(u128);

impl ShardKey {
    pub(crate) const MIN: Self = Self(0);

    #[inline]
    pub(crate) fn new(timestamp: Timestamp, sequence: u64) -> Self {
        Self(u128::from(timestamp.as_nanos()) << 64 | u128::from(sequence))
    }

    #[inline]
    pub(crate) fn timestamp(self) -> Timestamp {
        Timestamp::from_nanos((self.0 >> 64) as u64)
    }

    #[inline]
    pub(crate) fn sequence(self) -> u64 {
        self.0 as u64
    }

    /// Maps the order of keys onto its reverse.
    #[inline]
    pub(crate) fn mirrored(self) -> Self {
        Self(!self.0)
    }
}

/// An entry's key among all shards, or a cut: what is below a key is on the old side of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) in_shard: ShardKey,
    pub(crate) shard: usize,
}

impl Key {
    pub(crate) const MIN: Self = Self {
        in_shard: ShardKey::MIN,
        shard: 0,
    };

    /// The cut between the entries older than `timestamp` and the rest.
    #[inline]
    pub(crate) fn before(timestamp: Timestamp) -> Self {
        Self::before_sequence(timestamp, 0)
    }

    /// The cut that also has below it the entries at `timestamp` with an earlier sequence number.
    #[inline]
    pub(crate) fn before_sequence(timestamp: Timestamp, sequence: u64) -> Self {
        Self {
            in_shard: ShardKey::new(timestamp, sequence),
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
        self.in_shard.timestamp()
    }

    pub(crate) fn sequence(self) -> u64 {
        self.in_shard.sequence()
    }

    /// The same cut among the keys of one shard.
    #[inline]
    pub(crate) fn on(self, shard: usize) -> ShardKey {
        // Sequence numbers count inserts, so they never reach the top of their range.
        ShardKey(self.in_shard.0 + u128::from(shard < self.shard))
    }
}

/// The counters that each thread has for all stores. Stores that share one are still ordered, but make each
/// other's sequence numbers skip.
const COUNTERS: usize = sized(16, 1);

per_thread! {
    static NEXT: [Cell<u64>; COUNTERS] = [const { Cell::new(0) }; COUNTERS];
}

/// Numbers one store's inserts, like a Lamport clock, without any shared write.
///
/// An insert's sequence number is later than the last on its shard and the last on its thread. So ties keep
/// their order for a writer that changes thread, and for a thread that changes shard. Different writers are
/// kept roughly in step by [`share_sequence`](crate::engines::window::cached_bounds::CachedBounds::share_sequence).
#[derive(Clone, Copy)]
pub(crate) struct Sequencer(usize);

#[allow(clippy::modulo_one)] // under loom
impl Sequencer {
    pub(crate) fn new() -> Self {
        static STORES: RelaxedU64 = RelaxedU64::new(0);
        Self(STORES.fetch_add(1, Ordering::Relaxed) as usize)
    }

    /// The earliest sequence number that this thread may take.
    #[inline]
    pub(crate) fn earliest(self) -> u64 {
        NEXT.try_with(|next| next[self.0 % COUNTERS].get())
            .unwrap_or(0)
    }

    /// Notes that this thread has used `sequence`.
    #[inline]
    pub(crate) fn take(self, sequence: u64) {
        // A thread's counters have no destructor, so they fail only under loom.
        let _ = NEXT.try_with(|next| next[self.0 % COUNTERS].set(sequence + 1));
    }
}
