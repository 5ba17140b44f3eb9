//! The concurrent data structures. All of the crate's `unsafe` is here, and all of it runs under loom.

pub(crate) mod index;
pub(crate) mod keyed;
pub(crate) mod lanes;
pub(crate) mod queue;
pub(crate) mod shard;
pub(crate) mod support;
pub(crate) mod wheel;
