//! The public stores: policy over the cores, with no `unsafe`.

pub(crate) mod common;
mod ttl_queue;
mod watermark;
mod window;

pub use common::{Store, WeakHandle};
pub use ttl_queue::{Expired, Ticket, TtlQueue, TtlQueueBuilder};
pub use watermark::{Source, Watermark, WatermarkBuilder};
pub use window::{Window, WindowBuilder, WindowView, Writer};
