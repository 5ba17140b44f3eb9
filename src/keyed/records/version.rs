//! Telling whether a key still has the value that an earlier look-up saw, with no pin held between.
//!
//! A leaf numbers the records that are written to it, and its successors carry on from where it
//! stopped. So no two writes of one key have the same number. A record has room for only the low bits,
//! its [`Serial`], which a copy keeps. The rest follow from the leaf that the record is in.

use super::head::Serial;
use super::leaf::{Leaf, Occupied};
use super::shape::Shaped;

/// The number of a write. It is different after each write or removal of the key.
///
/// It also changes once for each 2^28 records that are written beside an unchanged one, which makes a
/// caller look again and never hides a write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Version(u64);

impl<S: Shaped> Leaf<'_, S> {
    /// The serial of a new record, which has this `number` in the leaf.
    #[inline(always)]
    pub(super) fn serial(self, number: u32) -> Serial {
        Serial((self.header().first_version as u32).wrapping_add(number))
    }

    /// Later than the version of any record that it can have.
    pub(super) fn end_version(self) -> u64 {
        (self.header().first_version).wrapping_add(self.capacity() as u64)
    }
}

impl<S: Shaped> Occupied<'_, S> {
    /// The latest version that has the record's serial, among those that its place in the leaf allows.
    #[inline]
    pub(super) fn version(self) -> Version {
        let header = self.bucket.leaf.header();
        let number = self.bucket.number().expect("the bucket names a record") as u64;
        // A record that came with the leaf was written before any in its tail.
        let place = number.max(u64::from(header.sorted).saturating_sub(1));
        let latest = header.first_version.wrapping_add(place);
        let behind = latest.wrapping_sub(self.record.serial().0.into()) % (1 << Serial::BITS);
        Version(latest.wrapping_sub(behind))
    }
}
