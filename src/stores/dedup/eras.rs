//! What a longer horizon must not pass as new: the ids that a shorter one may have forgotten.
//!
//! An *era* says that ids stamped before its end may have been remembered for only its horizon.
//!
//! # Rules
//!
//! * A raise of the horizon **opens** an era before its CAS, so whoever reads the new horizon finds
//!   the era. Until it is closed it covers every timestamp, so a setter may stall anywhere.
//! * After the CAS the era is **due**, and any setter may **close** it, at the latest timestamp that
//!   can have been given the old horizon: the clock's time, or `ahead`.
//! * An insert reads the clock, and announces a later timestamp in `ahead`, before it reads the
//!   horizon. Closing is a read-modify-write of `ahead`. So either it comes after the value that
//!   the insert saw, and covers it, or the insert sees the new horizon.

use std::time::Duration;

use crate::base::sync::{AtomicU64, AtomicUsize, Ordering};
use crate::base::time::{AtomicSpan, HighWater, Span, Timestamp};
use crate::cores::support::Published;

/// `ahead` is rounded up by this, about a millisecond, so that cores do not take turns to write it.
const AHEAD_GRAIN: u64 = (1 << 20) - 1;

pub(super) struct Eras {
    /// No timestamp that was accepted ahead of the clock is later.
    ahead: AtomicU64,
    list: Published<Vec<Era>>,
    /// These two spare most inserts a look at the list.
    unclosed: AtomicUsize,
    latest_end: HighWater,
}

#[derive(Clone, Copy)]
struct Era {
    end: End,
    horizon: Span,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    /// Its number differs from those of the other open eras.
    Open(usize),
    Due,
    At(Timestamp),
}

impl Era {
    fn closed_at(&self) -> Option<Timestamp> {
        match self.end {
            End::At(end) => Some(end),
            End::Open(_) | End::Due => None,
        }
    }

    /// The era, with `to` for its end if that is `from`.
    fn moved(self, from: End, to: End) -> Self {
        let end = if self.end == from { to } else { self.end };
        Self { end, ..self }
    }
}

/// The end of an era in which no id was stamped after `latest`.
pub(super) fn end_after(latest: Timestamp) -> Timestamp {
    latest + Duration::from_nanos(1)
}

/// Makes one era of those that are wholly forgotten at `now`. It has the shortest of their horizons,
/// for the sake of an insert that read the clock earlier.
fn condensed(eras: impl Iterator<Item = Era>, now: Timestamp) -> Vec<Era> {
    let is_over = |era: &Era| {
        era.closed_at()
            .is_some_and(|end| era.horizon.after(end).has_passed(now))
    };
    let (over, mut kept): (Vec<_>, Vec<_>) = eras.partition(is_over);
    let end = over.iter().filter_map(Era::closed_at).max().map(End::At);
    let horizon = over.iter().map(|era| era.horizon).min();
    kept.extend(end.zip(horizon).map(|(end, horizon)| Era { end, horizon }));
    kept
}

impl Eras {
    pub(super) fn new() -> Self {
        Self {
            ahead: AtomicU64::new(0),
            list: Published::new(Vec::new()),
            unclosed: AtomicUsize::new(0),
            latest_end: HighWater::new(Timestamp::MIN),
        }
    }

    /// Notes a timestamp that is ahead of the clock. Call it before reading the horizon.
    #[inline]
    pub(super) fn announce(&self, timestamp: Timestamp) {
        // Both Acquires pair with `latest`.
        if self.ahead.load(Ordering::Acquire) < timestamp.as_nanos() {
            self.ahead
                .fetch_max(timestamp.as_nanos() | AHEAD_GRAIN, Ordering::Acquire);
        }
    }

    /// No id that was given an earlier horizon than the present one is stamped after this.
    pub(super) fn latest(&self, now: Timestamp) -> Timestamp {
        // Release pairs with `announce`, whose caller then reads this horizon or a later one.
        now.max(Timestamp::from_nanos(
            self.ahead.fetch_add(0, Ordering::Release),
        ))
    }

    /// Whether an id with this timestamp may have been forgotten under an earlier, shorter horizon.
    /// Call it after reading the horizon.
    #[inline]
    pub(super) fn may_have_forgotten(&self, timestamp: Timestamp, now: Timestamp) -> bool {
        // Acquire pairs with `close`, which has raised `latest_end`.
        let may_be_covered =
            self.unclosed.load(Ordering::Acquire) > 0 || timestamp < self.latest_end.get();
        may_be_covered
            && self.list.load(&crossbeam_epoch::pin()).iter().any(|era| {
                era.closed_at().is_none_or(|end| timestamp < end)
                    && era.horizon.after(timestamp).has_passed(now)
            })
    }

    /// Sets `horizon`, and returns what it was. It leaves any era for [`close`](Self::close).
    pub(super) fn change(&self, horizon: &AtomicSpan, new: Span) -> Span {
        let mut opened = Vec::new();
        let old = horizon.change(new, |old| {
            opened.extend((new > old).then(|| self.open(old)))
        });
        for open in opened {
            self.list
                .update(|eras| eras.iter().map(|era| era.moved(open, End::Due)).collect());
        }
        old
    }

    fn open(&self, horizon: Span) -> End {
        self.unclosed.fetch_add(1, Ordering::Relaxed);
        let unused = |eras: &[Era]| {
            let is_unused = |end: &End| eras.iter().all(|era| era.end != *end);
            (0..=eras.len())
                .map(End::Open)
                .find(is_unused)
                .expect("there are more numbers than eras")
        };
        let before = self.list.update(|eras| {
            [
                eras,
                &[Era {
                    end: unused(eras),
                    horizon,
                }][..],
            ]
            .concat()
        });
        unused(&before)
    }

    /// Closes the eras that are due. If `clock` panics they stay so.
    pub(super) fn close(&self, clock: impl Fn() -> Timestamp) {
        let due = |eras: &[Era]| eras.iter().filter(|era| era.end == End::Due).count();
        if due(self.list.load(&crossbeam_epoch::pin())) == 0 {
            return;
        }
        let before = self.list.update(|eras| {
            // Read after the list, and so after the CAS of each era that is due in it.
            let now = clock();
            let end = end_after(self.latest(now));
            self.latest_end.raise(end);
            condensed(
                eras.iter().map(|era| era.moved(End::Due, End::At(end))),
                now,
            )
        });
        // Release pairs with `may_have_forgotten`.
        self.unclosed.fetch_sub(due(&before), Ordering::Release);
    }
}

#[cfg(feature = "serde")]
impl Eras {
    /// Each era's end and horizon, for a snapshot that has no id stamped after `latest`.
    pub(super) fn saved(&self, latest: Timestamp) -> Vec<(Timestamp, Span)> {
        let saved = |era: &Era| (era.closed_at().unwrap_or(end_after(latest)), era.horizon);
        self.list
            .load(&crossbeam_epoch::pin())
            .iter()
            .map(saved)
            .collect()
    }

    /// Adds an era to a store that is not yet shared.
    pub(super) fn restore(&self, end: Timestamp, horizon: Span, now: Timestamp) {
        let era = Era {
            end: End::At(end),
            horizon,
        };
        self.list
            .update(|eras| condensed(eras.iter().copied().chain([era]), now));
        self.latest_end.raise(end);
    }

    /// Takes a snapshot's word that no id was stamped after `latest`.
    pub(super) fn restore_latest(&self, latest: Timestamp) {
        self.ahead.fetch_max(latest.as_nanos(), Ordering::Relaxed);
    }
}
