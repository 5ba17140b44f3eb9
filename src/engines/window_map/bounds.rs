//! What makes values leave a key: its bounds, or a trim.

use crate::base::time::{Deadline, Span, Timestamp};

/// The bounds on each key's window. One that is not set is as large as it can be.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub(crate) max_age: Span,
    pub(crate) max_len: usize,
    pub(crate) max_idle: Span,
}

impl Bounds {
    /// When a value expires, if its key was last written at `last_write`.
    #[inline]
    pub(super) fn deadline(&self, timestamp: Timestamp, last_write: Timestamp) -> Deadline {
        let by_age = self.max_age.after(timestamp);
        by_age.min(self.max_idle.after(last_write))
    }

    /// How late an insert into a key that exists lets timers be, if nobody watches expiry. A key in use trims
    /// itself, and its timer then fires four times a span, not once for each value. A key that has gone
    /// quiet is held for that much longer.
    #[inline]
    pub(super) fn timer_delay(&self) -> Span {
        match self.max_age {
            Span::FOREVER => Span::ZERO,
            age => Span::from_nanos(age.min(self.max_idle).as_nanos() / 4),
        }
    }
}

/// A call that removes a key's oldest values.
#[derive(Clone, Copy)]
pub(crate) enum Trim {
    Before(Timestamp),
    ToLen(usize),
}
