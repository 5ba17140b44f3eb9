//! `Rollup`, through the public API.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/contract/mod.rs"]
mod contract;

mod api;
mod costs;
mod misbehaving;
mod model;
#[cfg(feature = "serde")]
mod saved;
mod threads;

use std::time::Duration;

use common::kit::rollup as tested;
use transom::{ManualClock, Rollup, Summary};

/// A rollup with its clock, at second 1,000. Both settings are in seconds.
fn rollup<V: Send + Sync + 'static, S: Summary<V>>(
    max_age: u64,
    resolution: u64,
) -> (Rollup<V, S>, ManualClock) {
    let clock = ManualClock::new(common::at(1_000));
    let builder = Rollup::builder(common::secs(max_age), common::secs(resolution));
    (builder.clock(clock.clone()).build().unwrap(), clock)
}

const NANOSECOND: Duration = Duration::from_nanos(1);
