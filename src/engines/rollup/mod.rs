//! A series that folds its entries into one summary for each slot of time: the engine of `Rollup`.
//!
//! ```text
//!  shard ─► manifest ─┬─► chunk       entries that are not folded yet
//!                     ├─► open        the time slots that the shard is writing
//!                     ├─► waiting     those that it has finished with
//!                     └─► leaving     a batch of those on its way to the archive, with a receipt
//!
//!  archive ─► every other time slot, merged across shards
//! ```
//!
//! [`write`] fills a chunk, [`fold`] turns it into time slots, and [`transfer`] moves those that a shard
//! has finished with to the [`archive`]. [`read`] gathers all three.
//!
//! # Rules
//!
//! - Manifests, archives and [`tree`]s never change. Only a shard's holder replaces its manifest.
//! - Each entry is in one chunk or one tree of the current manifests and archive, apart from a `leaving`
//!   tree that the archive already has. [`archive`] says how a read tells.
//! - None of the user's code runs while a thread is pinned.

mod archive;
mod engine;
mod fold;
mod read;
mod shard;
mod time_slot;
mod transfer;
mod tree;
mod write;

pub(crate) use self::engine::RollupSeries;
pub(super) use self::fold::{add_up, for_each_time_slot};
pub(crate) use self::read::TimeSlots;
pub(super) use self::shard::Entry;
pub(crate) use self::time_slot::{CountPanic, TimeSlot};
