//! One sequence of timestamped entries within bounds, written a shard per core: the engine of `Window`.
//!
//! [`shards`] has the storage, [`writer`] the inserts, [`upkeep`] what they pay for, [`pace`] how often, and
//! [`sweep`] the sweeps. [`engine`] has the reads and the changes of bounds.

mod bounds;
#[cfg(feature = "serde")]
mod bulk;
mod cached_bounds;
mod chain;
mod compactor;
mod engine;
mod manifest;
mod merge;
mod order;
mod pace;
mod read_set;
mod shards;
mod survey;
mod sweep;
mod tail;
mod trim;
mod upkeep;
mod walk;
mod writer;

pub(crate) use self::bounds::{Change, Limits, Moment};
#[cfg(feature = "serde")]
pub(crate) use self::bulk::Record;
pub(crate) use self::engine::Series;
pub(crate) use self::read_set::ReadSet;
pub(crate) use self::walk::{MAX_REACH, Walk};
