//! Writes alone bound every store's memory, whatever the shape of the workload. So does the `due` loop alone.
//!
//! An optimized build runs the workloads at their full size: `cargo test --release --test bounded`.

#[path = "../common/mod.rs"]
mod common;

mod blocked;
mod churn;
mod closures;
mod collector;
#[cfg(feature = "tokio")]
mod due_loop;
mod fan_out;
mod garbage;
mod listeners;
mod model;
mod nested_garbage;
mod parked_threads;
mod shapes;
mod small_stores;
mod stalls;
mod system;
