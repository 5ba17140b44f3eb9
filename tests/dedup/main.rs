//! `Dedup`, through its public API.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/contract/mod.rs"]
mod contract;
#[path = "../common/contract/keyed/mod.rs"]
mod keyed_contract;

mod api;
mod memory;
mod model;
mod scenarios;
mod threads;

use common::kit::dedup as tested;
