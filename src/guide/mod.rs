//! The manual. This module exists only in the documentation.
//!
//! | Start from your job | Stores |
//! |---|---|
//! | [Latencies and error rates](latencies) | `Window`, `Rollup`, `RollupMap` |
//! | [Velocity rules](velocity) | `WindowMap`, `RollupMap` |
//! | [Rate limits](rate_limits) | `RateLimiter` |
//! | [Duplicates and idempotency keys](dedup) | `Dedup`, `TtlMap` |
//! | [Expiring state](expiring_state) | `TtlMap`, `WindowSet` |
//! | [Stale work](stale_work) | `TtlQueue` |

/// Makes a module of each page in `docs/`, whose examples then run as doctests.
///
/// A page links to another by a label, which it defines as a file. The first definition of a label
/// wins, so here those in `links.md` lead to the modules instead.
macro_rules! pages {
    ($($(#[$condition:meta])? $module:ident = $file:literal,)*) => {$(
        $(#[$condition])?
        #[doc = concat!(include_str!("links.md"), include_str!(concat!("../../docs/", $file)))]
        pub mod $module {}
    )*};
}

pages! {
    latencies = "latencies.md",
    velocity = "velocity.md",
    rate_limits = "rate-limits.md",
    #[cfg(any(not(doctest), feature = "serde"))]
    dedup = "dedup.md",
    expiring_state = "expiring-state.md",
    stale_work = "stale-work.md",
    stores = "stores.md",
    clocks = "clocks.md",
    #[cfg(any(not(doctest), feature = "tokio"))]
    tasks = "tasks.md",
    production = "production.md",
    #[cfg(any(not(doctest), feature = "serde"))]
    snapshots = "snapshots.md",
    #[cfg(any(not(doctest), feature = "serde"))]
    scaling_out = "scaling-out.md",
    redis = "redis.md",
    replay = "replay.md",
    benchmarks = "benchmarks.md",
}

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
