//! The tests that every store with keys must pass.

mod memory;
mod rules;
mod types;
