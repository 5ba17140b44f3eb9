//! How long chunks are. The other sizes of a series follow from these.

use crate::base::sizes::MAX_SPARE_BYTES;
use crate::base::sync::sized;

/// The entries in a new shard's chunk, over which the fixed cost of sealing or folding it is spread. More would
/// fail `small_windows_stay_small`.
pub(crate) const MIN_CHUNK: usize = sized(32, 1);

/// The most entries in a chunk that is expected to need sorting, merging or destructors, which one write does
/// for a whole chunk.
pub(crate) const FULL_CHUNK: usize = sized(1_024, 2);

/// The most entries in a chunk that becomes a run. Sealing costs the same at any length if they came in order,
/// so an insert into a large window is 17% cheaper than with full chunks.
pub(crate) const MAX_CHUNK: usize = sized(4_096, 2);

/// The most values of this type in a chunk.
pub(crate) fn longest_chunk<V>() -> usize {
    (MAX_SPARE_BYTES / size_of::<V>().max(1)).clamp(1, MAX_CHUNK)
}
