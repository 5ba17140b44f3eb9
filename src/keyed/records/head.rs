//! The part of a record that is the same for every key and value.

use crate::base::sync::UnsafeCell;
use crate::base::time::Deadline;
use crate::keyed::trie::KeyHash;

/// The low [`BITS`](Self::BITS) of a [`Version`](super::version::Version), and anything above them.
#[derive(Clone, Copy)]
pub(super) struct Serial(pub(super) u32);

impl Serial {
    pub(super) const BITS: u32 = 28;
}

/// How a record has its value. Each form has the bits of the one before, so one test tells it from those.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Inline = 0,
    Boxed = 0b001,
    /// In a [`LimitedValue`](super::held::LimitedValue).
    Limited = 0b011,
    /// The same, and reads extend the deadline there.
    Sliding = 0b111,
}

pub(super) struct Head {
    /// The deadline or, if that slides, one that it has had. In a cell only so that loom watches it.
    pub(super) due: UnsafeCell<Deadline>,
    pub(super) hash: KeyHash,
    pub(super) marks: Marks,
}

/// A record's [`Serial`], above a bit for whether it is late and three for its [`Form`].
#[derive(Clone, Copy)]
pub(super) struct Marks(u32);

impl Marks {
    const LATE: u32 = 0b1000;
    const SERIAL_SHIFT: u32 = u32::BITS - Serial::BITS;

    #[inline(always)]
    pub(super) fn new(Serial(serial): Serial, is_late: bool, form: Form) -> Self {
        Self(serial << Self::SERIAL_SHIFT | (u32::from(is_late) * Self::LATE) | form as u32)
    }

    /// Whether its form is `form` or a later one.
    #[inline(always)]
    pub(super) fn is_at_least(self, form: Form) -> bool {
        let highest_bit = (form as u32).div_ceil(2);
        self.0 & highest_bit != 0
    }

    #[inline(always)]
    pub(super) fn is_late(self) -> bool {
        self.0 & Self::LATE != 0
    }

    #[inline(always)]
    pub(super) fn serial(self) -> Serial {
        Serial(self.0 >> Self::SERIAL_SHIFT)
    }
}
