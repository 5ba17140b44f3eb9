//! The public stores: builders and policy over the engines, with no atomic protocol and no `unsafe`.

pub(crate) mod common;
mod dedup;
mod rate_limiter;
mod rollup;
mod rollup_map;
pub(crate) mod ttl_map;
mod ttl_queue;
mod watermark;
mod window;
mod window_map;
mod window_set;

pub use common::{DefaultHashBuilder, DefaultHasher, Store, StoreIter, WeakHandle};
pub use dedup::{Dedup, DedupBuilder, DedupIter};
pub use rate_limiter::{
    Decision, RateLimitRequest, RateLimiter, RateLimiterBuilder, RateLimiterIter, Refusal,
    Reservation,
};
pub use rollup::{Rollup, RollupBuilder, RollupSlots, RollupWriter};
pub use rollup_map::{RollupMap, RollupMapBuilder, RollupMapIter, RollupMapView};
pub use ttl_map::{TtlMap, TtlMapBuilder, TtlMapIter, Update};
pub use ttl_queue::{Expired, Ticket, TtlQueue, TtlQueueBuilder};
pub use watermark::{Source, Watermark, WatermarkBuilder, WatermarkPause};
pub use window::{Window, WindowBuilder, WindowIter, WindowView, Writer};
pub use window_map::{WindowMap, WindowMapBuilder, WindowMapIter, WindowMapView, WindowMapWindows};
pub use window_set::{WindowSet, WindowSetBuilder, WindowSetIter, WindowSetView};
