//! Which timestamps a source may observe: `max_skew`, and then `max_jump`.
//!
//! A stray and the first record after a lull look alike, and only what follows tells them apart. So each
//! source counts its *run*: the latest records that jumped, each near the one before. Any record that is
//! accepted ends the run. It is replaced by CAS, so clones of a source count their records in one order.

use std::time::{Duration, SystemTime};

use crate::base::error::Rejection;
use crate::base::time::{HighWater, Span, Timestamp};
use crate::reclaim::{Guard, RcuCell};

/// A run of this many is refused, and its next record is followed. That is more than a burst of strays
/// usually has, and few enough for a consumer to hold and retry.
const LONGEST_REFUSED_RUN: usize = 16;

/// A watermark's limits on timestamps.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) max_jump: Span,
    pub(crate) max_skew: Span,
}

#[cfg(test)]
impl Limits {
    pub(super) const NONE: Self = Self {
        max_jump: Span::FOREVER,
        max_skew: Span::FOREVER,
    };
}

#[derive(Clone, Copy, Default)]
struct Run {
    len: usize,
    last: Timestamp,
}

/// Judges one source's records.
pub(super) struct Screen {
    limits: Limits,
    /// Timestamps up to this pass `max_skew` with no reading of the system's time.
    believed_until: HighWater,
    run: RcuCell<Run>,
}

impl Screen {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            limits,
            believed_until: HighWater::new(Timestamp::MIN),
            run: RcuCell::new(Run::default()),
        }
    }

    /// Lets `max_skew` count from `timestamp`, which is known to be real.
    pub(super) fn believe(&self, timestamp: Timestamp) {
        let until = self.limits.max_skew.after(timestamp);
        self.believed_until.raise(until.timestamp());
    }

    /// Judges a record of a source that has got as far as `newest`.
    #[inline]
    pub(super) fn judge(
        &self,
        timestamp: Timestamp,
        newest: Option<Timestamp>,
    ) -> Result<(), Rejection> {
        if timestamp > self.believed_until.get() {
            self.check_skew(timestamp)?;
        }
        match newest {
            Some(newest) if timestamp > self.limits.max_jump.after(newest).timestamp() => {
                self.extend_run(timestamp)
            }
            _ => Ok(()),
        }
    }

    #[cold]
    fn check_skew(&self, timestamp: Timestamp) -> Result<(), Rejection> {
        let system = Timestamp::from(SystemTime::now());
        if timestamp > self.limits.max_skew.after(system).timestamp() {
            return Err(Rejection::TooNew);
        }
        // Not the system's time alone, which may be far ahead by mistake, and be set back.
        self.believe(timestamp.min(system));
        Ok(())
    }

    /// Counts a record that jumped, and refuses it unless the run is long enough to follow.
    #[cold]
    fn extend_run(&self, last: Timestamp) -> Result<(), Rejection> {
        let mut len = 0;
        self.run.update(|run| {
            let step = Duration::from_nanos(last.as_nanos().abs_diff(run.last.as_nanos()));
            let continues = Span::from(step) <= self.limits.max_jump;
            len = if continues { run.len + 1 } else { 1 };
            Run { len, last }
        });
        match len > LONGEST_REFUSED_RUN {
            true => Ok(()),
            false => Err(Rejection::TooNew),
        }
    }

    /// Notes that a record was accepted.
    #[inline]
    pub(super) fn end_run(&self, guard: &Guard) {
        if self.run.load(guard).len > 0 {
            self.run.update(|_| Run::default());
        }
    }
}
