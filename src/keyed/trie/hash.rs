//! A key's hash, and the digits by which the trie follows it.

use crate::base::sync::sized;

/// The bits of hash that one branch consumes. Its sixteen links fill two cache lines.
pub(super) const DIGIT_BITS: u32 = sized(4, 1) as u32;
pub(crate) const FAN_OUT: usize = 1 << DIGIT_BITS;
/// A leaf that is reached by this many bits is not split. The rest place keys within it.
pub(super) const TRIE_BITS: u32 = sized(21, 2) as u32;

/// A key's hash, well mixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KeyHash(u32);

impl KeyHash {
    /// Where a scan of a whole trie starts.
    pub(crate) const FIRST: Self = Self(0);

    /// Mixes once more, since a user's hasher may leave some of its bits constant.
    #[inline]
    pub(crate) fn new(hash: u64) -> Self {
        Self(((hash ^ hash >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as u32)
    }

    /// For keeping it in an atomic.
    #[inline]
    pub(crate) fn to_bits(self) -> u32 {
        self.0
    }

    #[inline]
    pub(crate) fn from_bits(bits: u32) -> Self {
        Self(bits)
    }

    /// The first hash that comes after this one and differs in the top `bits`.
    #[inline]
    pub(crate) fn after_prefix(self, bits: u32) -> Option<Self> {
        (self.0 | u32::MAX >> bits).checked_add(1).map(Self)
    }

    /// The child to follow, in a branch that is reached by `bits` bits.
    #[inline]
    pub(crate) fn digit(self, bits: u32) -> usize {
        (self.0 << bits >> (u32::BITS - DIGIT_BITS)) as usize
    }

    #[inline]
    pub(super) fn without_first(self, bits: u32) -> Self {
        Self(self.0 << bits)
    }

    /// Places a key within its leaf. Its top byte is unused by the trie.
    #[inline]
    pub(crate) fn tag(self) -> u16 {
        (self.0 as u16).swap_bytes()
    }
}
