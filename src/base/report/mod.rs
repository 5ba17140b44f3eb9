//! How a store tells of what came and went: notices, counts and the audit trail.

mod audit;
mod context;
mod notice;
pub(crate) mod panics;
mod reporter;
mod stats;

pub(crate) use context::Context;
pub(crate) use notice::Removal;
pub use notice::{Cause, Delivery, Notice};
pub(crate) use reporter::{Label, Listener, Reporter, Watchers};
pub use stats::Stats;
pub(crate) use stats::stripe_number;
