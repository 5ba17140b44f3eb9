//! The concurrent data structure of each store. All of them run under loom.

pub(crate) mod horizon;
pub(crate) mod limiter;
pub(crate) mod queue;
pub(crate) mod rollup;
pub(crate) mod rollup_map;
pub(crate) mod watermark;
pub(crate) mod window;
pub(crate) mod window_map;
pub(crate) mod window_set;
