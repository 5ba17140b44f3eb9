//! The audit trail. Without the `tracing` feature every function here is empty.
//!
//! Stale work is logged at `INFO` and shed work at `WARN`, and each event has a `cause`, so that
//! either tells the two apart. `docs/production.md` lists the fields.
#![cfg_attr(not(feature = "tracing"), allow(unused_variables))]

#[cfg(feature = "tracing")]
use tracing::Level;

use super::{Cause, Removal};
use crate::base::time::Span;

#[cfg(feature = "tracing")]
const TARGET: &str = "transom::audit";

/// An event that only a subscriber gets. With no subscriber, `tracing` may pass events on to `log`.
/// The events about entries are then never made, so `log` would get a trail with holes.
#[cfg(feature = "tracing")]
macro_rules! if_subscribed {
    ($level:expr, $($fields:tt)*) => {
        if tracing::event_enabled!(target: TARGET, $level) {
            tracing::event!(target: TARGET, $level, $($fields)*);
        }
    };
}

/// Whether an entry that leaves for `cause` gets an event.
#[inline]
pub(super) fn records(cause: Cause) -> bool {
    // Asking runs the subscriber, which is the user's code, and callers must not unwind.
    #[cfg(feature = "tracing")]
    return super::panics::contain(|| match cause {
        Cause::Expired => tracing::event_enabled!(target: TARGET, Level::INFO),
        Cause::Evicted => tracing::event_enabled!(target: TARGET, Level::WARN),
        _ => false,
    }) == Some(true);
    #[cfg(not(feature = "tracing"))]
    false
}

/// The event about one entry: that it has left or, if `is_prompt`, that it has been prompted.
pub(super) fn entry(store: &str, removal: Removal, is_prompt: bool, label: Option<String>) {
    // It is a macro because an event's level is a constant.
    #[cfg(feature = "tracing")]
    macro_rules! entry_event {
        ($level:expr, $cause:literal, $message:literal) => {
            tracing::event!(
                target: TARGET,
                $level,
                store = escaped(store),
                cause = $cause,
                age_seconds = removal.removed_at.duration_since(removal.timestamp).as_secs_f64(),
                interval_seconds = removal
                    .deadline
                    .arrival()
                    .map(|deadline| deadline.duration_since(removal.timestamp).as_secs_f64()),
                lateness_seconds = removal.deadline.lateness(removal.removed_at).as_secs_f64(),
                label = label.as_deref().map(escaped),
                $message
            )
        };
    }
    #[cfg(feature = "tracing")]
    match removal.cause {
        _ if is_prompt => entry_event!(Level::INFO, "prompted", "stale item prompted"),
        Cause::Expired => entry_event!(Level::INFO, "expired", "entry expired"),
        Cause::Evicted => entry_event!(Level::WARN, "evicted", "live entry shed"),
        _ => {}
    }
}

pub(super) fn refused(store: &str, interval: Span) {
    #[cfg(feature = "tracing")]
    if_subscribed!(
        Level::WARN,
        store = escaped(store),
        cause = "full",
        interval_seconds = seconds(interval),
        "entry refused"
    );
}

pub(super) fn interval_changed(store: &str, setting: &'static str, old: Span, new: Span) {
    #[cfg(feature = "tracing")]
    if_subscribed!(
        Level::INFO,
        store = escaped(store),
        cause = "interval_changed",
        setting,
        old_seconds = seconds(old),
        new_seconds = seconds(new),
        "interval changed"
    );
}

/// `None` for a bound that is not set, since JSON has no infinity.
#[cfg(feature = "tracing")]
fn seconds(span: Span) -> Option<f64> {
    span.if_set().map(|interval| interval.as_secs_f64())
}

/// Users' text with no line break, control code or bare quote, whatever a subscriber does with it.
#[cfg(feature = "tracing")]
fn escaped(text: &str) -> String {
    text.escape_debug().to_string()
}
