//! The public stores: policy over the cores, with no `unsafe`.

pub(crate) mod common;
mod watermark;

pub use common::{Store, WeakHandle};
pub use watermark::{Source, Watermark, WatermarkBuilder};
