//! Recorded concurrent histories, each of which must match some order of the same calls made one at a
//! time.

mod checker;
#[path = "../common/mod.rs"]
mod common;
mod recorder;

mod dedup;
mod rate_limiter;
mod rollup_map;
mod ttl_map;
mod ttl_queue;
mod window_map;
mod window_set;
