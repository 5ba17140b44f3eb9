//! What every store's builder and handle have in common, written once.

mod handle;
mod hasher;
mod iter;
mod keyed;
mod options;
#[cfg(feature = "tokio")]
pub(crate) mod tasks;
mod view;

pub(crate) use handle::store_handle;
pub use handle::{Store, WeakHandle};
pub use hasher::{DefaultHashBuilder, DefaultHasher};
pub use iter::StoreIter;
pub(crate) use keyed::keyed_builder;
pub(crate) use options::{Options, builder_options, inline_keys_option, listener_option};
pub(crate) use view::{Ranked, closed, half_open, summary_methods, view_methods};

pub(crate) use crate::keyed::Keyed;
pub(crate) use crate::per_cpu::engine::{Engine, EngineRef, Handle};
