//! The times of an insert into a `WindowMap` or a `RollupMap`.

use crate::base::error::Rejection;
use crate::base::time::{Span, StoreClock, Timestamp};

/// A value's timestamp, and the time at which it counts as a write to its key.
#[derive(Clone, Copy)]
pub(crate) struct Stamps {
    pub(crate) timestamp: Timestamp,
    pub(crate) written: Timestamp,
}

impl Stamps {
    /// Those of an insert that is judged at `now`, unless the timestamp that it `asked` for is out of range.
    #[inline]
    pub(crate) fn judge(
        clock: &StoreClock,
        asked: Option<Timestamp>,
        max_skew: Span,
        now: Timestamp,
        is_too_old: impl FnOnce(Timestamp) -> bool,
    ) -> Result<Self, Rejection> {
        if asked.is_some_and(is_too_old) {
            return Err(Rejection::TooOld);
        } else if asked.is_some_and(|at| clock.is_too_new(at, max_skew, now)) {
            return Err(Rejection::TooNew);
        }
        let written = clock.stamp(now);
        let timestamp = asked.unwrap_or(written);
        Ok(Self { timestamp, written })
    }
}
