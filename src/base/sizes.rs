//! Sizes that several layers need for one reason.

/// The most entries that are handled in one go, where a call has to stay short: read under one pin, which holds up
/// all freeing, or reported from a backlog, or moved as a list grows. It is enough to spread the cost of starting.
pub(crate) const ENTRIES_PER_STEP: usize = 256;

/// The items in a small store's batch of garbage. Fewer would write to the shared collector too often, and more
/// would fail `many_small_stores_stay_small_on_many_threads`.
pub(crate) const SMALL_BATCH: usize = 64;

/// The most bytes that a slot keeps for reuse, and so the most in one chunk. A store of large values has one chunk
/// that is nearly empty, and a few that are garbage.
pub(crate) const MAX_SPARE_BYTES: usize = 64 << 10;

/// A mask of about a millisecond, in nanoseconds. A shared bound that follows the clock moves by this much at a
/// time, or every insert on every core would write that one word.
pub(crate) const BOUND_GRAIN: u64 = (1 << 20) - 1;
