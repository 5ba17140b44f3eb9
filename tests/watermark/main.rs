//! `Watermark`, alone and as the clock of every store.

#[path = "../common/mod.rs"]
mod common;

mod api;
mod jumps;
mod model;
mod stores;
mod threads;
