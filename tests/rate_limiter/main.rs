//! `RateLimiter`, through its public API.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/contract/mod.rs"]
mod contract;
#[path = "../common/contract/keyed/mod.rs"]
mod keyed_contract;

mod api;
mod costs;
mod limits;
mod list;
mod memory;
mod model;
mod reservations;
mod scenarios;
mod threads;

use common::kit::rate_limiter as tested;
