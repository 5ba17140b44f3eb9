//! `WindowMap`, through its public API.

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
mod conditions;
mod large;
mod memory;
mod model;
mod scenarios;
mod threads;

use common::kit::window_map as tested;

type Plain = tested::Tested<u64>;
