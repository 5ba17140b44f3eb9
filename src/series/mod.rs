//! Sorted sequences of timestamped values, and the summaries that are kept of them. `Window`, `Rollup` and a
//! large key of `WindowMap` are built from these parts.

pub(crate) mod chunk;
pub(crate) mod garbage;
pub(crate) mod key;
pub(crate) mod run;
pub(crate) mod sizes;
pub(crate) mod summaries;
pub(crate) mod tail;
pub(crate) mod tree;
pub(crate) mod writer;

/// What a series can hold. Values are cloned when runs that overlap, or are sparse, are merged.
pub(crate) trait Value: Clone + Send + Sync + 'static {}

impl<V: Clone + Send + Sync + 'static> Value for V {}
