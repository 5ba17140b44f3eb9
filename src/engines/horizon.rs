//! `Dedup`'s past horizons. After a raise, an id that the shorter horizon may have forgotten must be refused
//! as too old, and not accepted as new.
//!
//! The history has a *record* for each past horizon. It says that ids stamped before its end may have
//! been remembered for only that horizon.
//!
//! # Rules
//!
//! * A raise of the horizon **opens** a record before its CAS, so whoever reads the new horizon finds
//!   the record. Until it is closed it covers every timestamp, so a setter may stall anywhere.
//! * After the CAS the record is **due**, and any setter may **close** it, at the latest timestamp that
//!   can have been given the old horizon: the clock's time, or `ahead`.
//! * An insert reads the clock, and announces a later timestamp in `ahead`, before it reads the
//!   horizon. Closing is a read-modify-write of `ahead`. So either it comes after the value that
//!   the insert saw, and covers it, or the insert sees the new horizon.

use std::time::Duration;

use crate::base::sizes::BOUND_GRAIN;
use crate::base::sync::{AtomicU64, AtomicUsize, Ordering};
use crate::base::time::{AtomicSpan, HighWater, Span, Timestamp};
use crate::reclaim::{self, RcuCell};

pub(crate) struct HorizonHistory {
    /// No timestamp that was accepted ahead of the clock is later.
    ahead: AtomicU64,
    list: RcuCell<Vec<PastHorizon>>,
    /// These two spare most inserts a look at the list.
    unclosed: AtomicUsize,
    latest_end: HighWater,
}

#[derive(Clone, Copy)]
struct PastHorizon {
    end: End,
    horizon: Span,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    /// Its number differs from those of the other open records.
    Open(usize),
    Due,
    At(Timestamp),
}

impl PastHorizon {
    fn closed_at(&self) -> Option<Timestamp> {
        match self.end {
            End::At(end) => Some(end),
            End::Open(_) | End::Due => None,
        }
    }

    /// The record, with `to` for its end if that is `from`.
    fn moved(self, from: End, to: End) -> Self {
        let end = if self.end == from { to } else { self.end };
        Self { end, ..self }
    }
}

/// The end of a record in which no id was stamped after `latest`.
pub(crate) fn end_after(latest: Timestamp) -> Timestamp {
    latest + Duration::from_nanos(1)
}

/// Makes one record of those that are wholly forgotten at `now`. It has the shortest of their horizons,
/// for the sake of an insert that read the clock earlier.
fn condensed(records: impl Iterator<Item = PastHorizon>, now: Timestamp) -> Vec<PastHorizon> {
    let is_over = |record: &PastHorizon| {
        record
            .closed_at()
            .is_some_and(|end| record.horizon.after(end).has_passed(now))
    };
    let (over, mut kept): (Vec<_>, Vec<_>) = records.partition(is_over);
    let end = over
        .iter()
        .filter_map(PastHorizon::closed_at)
        .max()
        .map(End::At);
    let horizon = over.iter().map(|record| record.horizon).min();
    kept.extend(
        end.zip(horizon)
            .map(|(end, horizon)| PastHorizon { end, horizon }),
    );
    kept
}

impl HorizonHistory {
    pub(crate) fn new() -> Self {
        Self {
            ahead: AtomicU64::new(0),
            list: RcuCell::new(Vec::new()),
            unclosed: AtomicUsize::new(0),
            latest_end: HighWater::new(Timestamp::MIN),
        }
    }

    /// Notes a timestamp that is ahead of the clock. Call it before reading the horizon.
    #[inline]
    pub(crate) fn announce(&self, timestamp: Timestamp) {
        // Both Acquires pair with `latest`.
        if self.ahead.load(Ordering::Acquire) < timestamp.as_nanos() {
            self.ahead
                .fetch_max(timestamp.as_nanos() | BOUND_GRAIN, Ordering::Acquire);
        }
    }

    /// No id that was given an earlier horizon than the present one is stamped after this.
    pub(crate) fn latest(&self, now: Timestamp) -> Timestamp {
        // Release pairs with `announce`, whose caller then reads this horizon or a later one.
        now.max(Timestamp::from_nanos(
            self.ahead.fetch_add(0, Ordering::Release),
        ))
    }

    /// Whether an id with this timestamp may have been forgotten under an earlier, shorter horizon.
    /// Call it after reading the horizon.
    #[inline]
    pub(crate) fn may_have_forgotten(&self, timestamp: Timestamp, now: Timestamp) -> bool {
        // Acquire pairs with `close`, which has raised `latest_end`.
        let may_be_covered =
            self.unclosed.load(Ordering::Acquire) > 0 || timestamp < self.latest_end.get();
        may_be_covered
            && self.list.load(&reclaim::pin()).iter().any(|record| {
                record.closed_at().is_none_or(|end| timestamp < end)
                    && record.horizon.after(timestamp).has_passed(now)
            })
    }

    /// Sets `horizon`, and returns what it was. It leaves any record for [`close`](Self::close).
    pub(crate) fn change(&self, horizon: &AtomicSpan, new: Span) -> Span {
        let mut opened = Vec::new();
        let old = horizon.change(new, |old| {
            opened.extend((new > old).then(|| self.open(old)))
        });
        for open in opened {
            self.list.update(|records| {
                records
                    .iter()
                    .map(|record| record.moved(open, End::Due))
                    .collect()
            });
        }
        old
    }

    fn open(&self, horizon: Span) -> End {
        self.unclosed.fetch_add(1, Ordering::Relaxed);
        let unused = |records: &[PastHorizon]| {
            let is_unused = |end: &End| records.iter().all(|record| record.end != *end);
            (0..=records.len())
                .map(End::Open)
                .find(is_unused)
                .expect("there are more numbers than records")
        };
        let mut end = End::Due;
        self.list.update(|records| {
            end = unused(records);
            [records, &[PastHorizon { end, horizon }][..]].concat()
        });
        end
    }

    /// Closes the records that are due. If `clock` panics they stay so.
    pub(crate) fn close(&self, clock: impl Fn() -> Timestamp) {
        let due = |records: &[PastHorizon]| {
            records
                .iter()
                .filter(|record| record.end == End::Due)
                .count()
        };
        if due(&self.list.load(&reclaim::pin())) == 0 {
            return;
        }
        let mut closed = 0;
        self.list.update(|records| {
            closed = due(records);
            // Read after the list, and so after the CAS of each record that is due in it.
            let now = clock();
            let end = end_after(self.latest(now));
            self.latest_end.raise(end);
            condensed(
                records
                    .iter()
                    .map(|record| record.moved(End::Due, End::At(end))),
                now,
            )
        });
        // Release pairs with `may_have_forgotten`.
        // Beyond loom: the update has just fenced, inside the collector.
        self.unclosed.fetch_sub(closed, Ordering::Release);
    }
}

#[cfg(feature = "serde")]
impl HorizonHistory {
    /// Each record's end and horizon, for a snapshot that has no id stamped after `latest`.
    pub(crate) fn saved(&self, latest: Timestamp) -> Vec<(Timestamp, Span)> {
        let saved = |record: &PastHorizon| {
            (
                record.closed_at().unwrap_or(end_after(latest)),
                record.horizon,
            )
        };
        self.list.load(&reclaim::pin()).iter().map(saved).collect()
    }

    /// Adds a snapshot's record, unless another covers all that it does.
    pub(crate) fn restore(&self, end: Timestamp, horizon: Span, now: Timestamp) {
        let covers =
            |other: &PastHorizon| other.closed_at() >= Some(end) && other.horizon <= horizon;
        self.list.update(|records| {
            let record = PastHorizon {
                end: End::At(end),
                horizon,
            };
            let added = (!records.iter().any(covers)).then_some(record);
            condensed(records.iter().copied().chain(added), now)
        });
        self.latest_end.raise(end);
    }

    /// Takes a snapshot's word that no id was stamped after `latest`. Call it before reading the horizon.
    pub(crate) fn restore_latest(&self, latest: Timestamp) {
        // Acquire pairs with `latest`.
        // Beyond loom: no model has a merge. This is the step that `announce` takes, which has one.
        self.ahead.fetch_max(latest.as_nanos(), Ordering::Acquire);
    }
}
