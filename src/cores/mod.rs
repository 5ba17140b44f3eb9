//! The concurrent data structures. All of them run under loom.

pub(crate) mod engine;
pub(crate) mod horizon;
pub(crate) mod index;
pub(crate) mod keyed;
mod loan;
pub(crate) mod ordered_set;
pub(crate) mod progress;
pub(crate) mod queue;
pub(crate) mod records;
pub(crate) mod series;
pub(crate) mod table;
pub(crate) mod trie;
