//! Lock-free stores for data that ages, on multicore hot paths.
//!
//! | To | Use | Guide |
//! |---|---|---|
//! | keep the last 24 hours, or the last million, of one stream | [`Window`] | [latencies](guide::latencies) |
//! | ask for a sum or a p99 | [`Totals`], [`Histogram`] or your own [`Summary`] | [latencies](guide::latencies) |
//! | keep only those, for a span too long or too busy to keep entries | [`Rollup`] | [latencies](guide::latencies#a-day-of-percentiles) |
//! | keep a window for each user, card or address | [`WindowMap`] | [velocity rules](guide::velocity) |
//! | keep each key's sums or percentiles over an hour, a day and a month | [`RollupMap`] | [velocity rules](guide::velocity#rules-over-30-days) |
//! | limit each key's rate, exactly, with refunds and several limits | [`RateLimiter`] | [rate limits](guide::rate_limits) |
//! | drop duplicate messages | [`Dedup`] | [duplicates](guide::dedup) |
//! | hold values that expire, or schedule a callback per key | [`TtlMap`] | [expiring state](guide::expiring_state) |
//! | know who was seen lately, each once | [`WindowSet`] | [expiring state](guide::expiring_state#who-is-online) |
//! | take each job once, when it is due | [`WindowSet`] | [delayed retries](guide::tasks#delayed-retries) |
//! | queue work that goes stale | [`TtlQueue`] | [stale work](guide::stale_work) |
//!
//! ```
//! use std::time::Duration;
//! use transom::Window;
//!
//! let latencies = Window::<u32>::builder().max_age(Duration::from_secs(86_400)).build()?;
//! latencies.insert(12);
//! latencies.insert(30);
//! assert_eq!(latencies.read().iter().map(|(_, ms)| ms).max(), Some(&30));
//! # Ok::<(), transom::ConfigError>(())
//! ```
//!
//! # What every store promises
//!
//! * An entry is live while `now < timestamp + interval`. Answers follow from that alone, whether or
//!   not anything has been trimmed yet.
//! * Each accepted entry leaves once, with one [`Cause`], and never early. A refused value comes back
//!   in a [`Rejected`].
//! * Writes do the trimming, in small shares, so memory follows the live size with no background
//!   thread. `sweep` or a [`Sweeper`] makes notices prompt when writes are few.
//! * A store is a cheap handle. Clone it, and call it from any thread or async task. Calls are
//!   lock-free, with the [few exceptions](guide::stores#rules) that the manual lists.
//! * Time comes from a [`Clock`]: real time by default, a [`ManualClock`] in tests, or a
//!   [`Watermark`] for the input's own time.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `serde` | `save` and `merge` on the stores, `restore` on their builders, and `Checkpoint` |
//! | `tracing` | an audit event for each expiry, prompt, eviction, refusal for capacity and change of interval |
//! | `metrics` | `Metrics`, which publishes statistics and the sweeper's health |
//! | `tower` | `RateLimitLayer`, an HTTP middleware |
//! | `tokio` | `acquire`, `pop_async` and `due`, which wait in a task, and `TokioClock` |
#![cfg_attr(docsrs, feature(doc_cfg))]
#![deny(unsafe_code)]
#![warn(missing_docs, clippy::disallowed_methods, clippy::disallowed_types)]

#[cfg(not(target_pointer_width = "64"))]
compile_error!("transom packs hash bits into pointers, and needs a 64-bit target");

// The layers, from the bottom. Each imports only from those listed before it.
mod base;

#[forbid(unsafe_code)]
mod summary;

#[allow(unsafe_code)]
mod reclaim;

#[allow(unsafe_code)]
mod per_cpu;

#[allow(unsafe_code)]
mod series;

#[allow(unsafe_code)]
mod keyed;

#[allow(unsafe_code)]
mod engines;

#[forbid(unsafe_code)]
mod stores;

#[cfg(feature = "serde")]
mod snapshot;

mod ops;

pub use base::public::*;
pub use ops::*;
#[cfg(feature = "serde")]
pub use snapshot::{Checkpoint, CheckpointWriter, SnapshotError};
pub use stores::*;
pub use summary::*;

/// For the package in `simulation/`. It is no part of the API.
#[cfg(transom_simulation)]
#[doc(hidden)]
pub mod simulation {
    pub use crate::base::traced::{Access, OBSERVER};
}

#[cfg(any(doc, doctest))]
pub mod guide;
