//! A member's key in the order, and the way from there to the member.

use crate::base::time::Timestamp;
use crate::keyed::trie::KeyHash;

/// Numbers the writes to one set, above zero. It tells versions apart, and breaks ties.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Sequence(pub(super) u64);

/// No two versions have the same key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct OrderKey {
    pub(super) time: Timestamp,
    pub(super) sequence: Sequence,
}

impl OrderKey {
    /// Below every version at `time`.
    pub(super) fn before(time: Timestamp) -> Self {
        Self {
            time,
            sequence: Sequence(0),
        }
    }

    /// Above every version at `time`.
    pub(super) fn after(time: Timestamp) -> Self {
        Self {
            time,
            sequence: Sequence(u64::MAX),
        }
    }
}

/// Finds a member in the table without its key, and wherever it has moved since: its hash, and the
/// low half of the sequence number with which it joined.
#[derive(Clone, Copy)]
pub(super) struct Locator(pub(super) u64);

impl Locator {
    #[inline]
    pub(super) fn new(hash: KeyHash, joined: Sequence) -> Self {
        Self(joined.0 << u32::BITS | u64::from(hash.to_bits()))
    }

    #[inline]
    pub(super) fn hash(self) -> KeyHash {
        KeyHash::from_bits(self.0 as u32)
    }

    #[inline]
    pub(super) fn is_for(self, joined: Sequence) -> bool {
        self.0 == Self::new(self.hash(), joined).0
    }
}

/// Says that a version may be at `key`. The table has the last word.
#[derive(Clone, Copy)]
pub(super) struct Hint {
    pub(super) key: OrderKey,
    pub(super) locator: Locator,
}
