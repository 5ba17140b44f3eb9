//! The public stores: policy over the cores, with no `unsafe`.

pub(crate) mod common;

pub use common::{Store, WeakHandle};
