//! A member's place in the order, and the way from there to the member.

use crate::base::time::Timestamp;
use crate::cores::index::KeyHash;

/// Numbers the writes to one set, from 1. It tells versions apart, and breaks ties.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Serial(pub(super) u64);

/// No two versions have the same place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub(super) time: Timestamp,
    pub(super) serial: Serial,
}

impl Place {
    /// Below every version at `time`.
    pub(super) fn before(time: Timestamp) -> Self {
        Self {
            time,
            serial: Serial(0),
        }
    }

    /// Above every version at `time`.
    pub(super) fn after(time: Timestamp) -> Self {
        Self {
            time,
            serial: Serial(u64::MAX),
        }
    }
}

/// Finds a member in the index without its key, and wherever it has moved since: its hash, and the
/// low half of the serial with which it joined.
#[derive(Clone, Copy)]
pub(super) struct Lead(pub(super) u64);

impl Lead {
    #[inline]
    pub(super) fn new(hash: KeyHash, joined: Serial) -> Self {
        Self(joined.0 << u32::BITS | u64::from(hash.to_bits()))
    }

    #[inline]
    pub(super) fn hash(self) -> KeyHash {
        KeyHash::from_bits(self.0 as u32)
    }

    #[inline]
    pub(super) fn is_for(self, joined: Serial) -> bool {
        self.0 == Self::new(self.hash(), joined).0
    }
}

/// Says that a version may be at `place`. The index has the last word.
#[derive(Clone, Copy)]
pub(super) struct Hint {
    pub(super) place: Place,
    pub(super) lead: Lead,
}
