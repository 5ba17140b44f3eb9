#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]
#![warn(missing_docs, clippy::disallowed_types)]

#[cfg(not(target_pointer_width = "64"))]
compile_error!("transom packs hash bits into pointers, and needs a 64-bit target");

// The layers, from the bottom. Each imports only from those listed before it.
mod base;

#[allow(unsafe_code)]
mod cores;

mod stores;

mod ops;

pub use base::public::*;
#[allow(unused_imports)]
pub use ops::*;
pub use stores::*;
