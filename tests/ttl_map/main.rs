//! `TtlMap`, through its public API.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/contract/mod.rs"]
mod contract;
#[path = "../common/contract/keyed/mod.rs"]
mod keyed_contract;
#[path = "../common/contract/keyed_listeners.rs"]
mod keyed_listener_contract;
#[path = "../common/contract/listeners.rs"]
mod listener_contract;

mod api;
mod closures;
mod eviction;
mod inline;
mod memory;
mod model;
mod scenarios;
mod threads;
mod weight;

use common::kit::ttl_map as tested;
