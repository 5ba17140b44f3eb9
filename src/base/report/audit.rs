//! The audit trail. Without the `tracing` feature every function here is empty.
#![cfg_attr(not(feature = "tracing"), allow(unused_variables))]

use super::{Cause, Passing};
use crate::base::time::Span;

/// Whether an entry that leaves for `cause` gets an event.
#[inline]
pub(super) fn records(cause: Cause) -> bool {
    #[cfg(feature = "tracing")]
    match cause {
        Cause::Expired => return tracing::enabled!(target: "transom::audit", tracing::Level::INFO),
        Cause::Evicted => return tracing::enabled!(target: "transom::audit", tracing::Level::WARN),
        _ => {}
    }
    false
}

pub(super) fn left(store: &str, passing: Passing, label: Option<String>) {}

pub(super) fn refused(store: &str) {}

pub(super) fn interval_changed(store: &str, setting: &'static str, old: Span, new: Span) {}
