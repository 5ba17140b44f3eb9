//! An entry in the members' order: its key, and the way from there to the member.

use std::cmp::Ordering;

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
    pub(super) const FIRST: Self = Self::before(Timestamp::MIN);
    pub(super) const LAST: Self = Self::after(Timestamp::MAX);

    /// Below every version at `time`.
    pub(super) const fn before(time: Timestamp) -> Self {
        Self {
            time,
            sequence: Sequence(0),
        }
    }

    /// Above every version at `time`.
    pub(super) const fn after(time: Timestamp) -> Self {
        Self {
            time,
            sequence: Sequence(u64::MAX),
        }
    }

    /// The nearest key beyond a version's, in `direction`.
    pub(super) fn next(self, direction: Direction) -> Self {
        let sequence = Sequence(match direction {
            Direction::Ascending => self.sequence.0 + 1,
            Direction::Descending => self.sequence.0 - 1,
        });
        Self { sequence, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Ascending,
    Descending,
}

impl Direction {
    /// Orders two keys as a walk in this direction meets them.
    #[inline]
    pub(super) fn compare(self, a: OrderKey, b: OrderKey) -> Ordering {
        match self {
            Self::Ascending => a.cmp(&b),
            Self::Descending => b.cmp(&a),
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

/// Lists one version of a member at `key`. It is only a hint: the table says whether that version is current.
#[derive(Clone, Copy)]
pub(super) struct OrderEntry {
    pub(super) key: OrderKey,
    pub(super) locator: Locator,
}
