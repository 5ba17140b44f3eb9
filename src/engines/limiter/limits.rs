//! A limiter's limits, and how long a call counts against each.

use std::iter;
use std::num::NonZero;
use std::time::Duration;

use crate::base::time::{Deadline, Span, Timestamp};

/// Time cut into time slots of one length.
#[derive(Clone, Copy)]
struct TimeSlots {
    len: NonZero<u64>,
    /// How long after the epoch a time slot starts. It is less than `len`.
    phase: u64,
}

impl TimeSlots {
    /// `len` is not zero. A time slot starts at `origin`.
    fn new(len: Span, origin: Timestamp) -> Self {
        let len = NonZero::new(len.as_nanos()).expect("the builder has checked it");
        let phase = origin.as_nanos() % len;
        Self { len, phase }
    }

    /// The first and last nanosecond of the time slot that holds `time`.
    #[inline]
    fn around(self, time: Timestamp) -> [Timestamp; 2] {
        let (time, len) = (time.as_nanos(), self.len.get());
        let before = match time.checked_sub(self.phase) {
            Some(since) => since % self.len,
            None => len - (self.phase - time),
        };
        let after = len - 1 - before;
        [time.saturating_sub(before), time.saturating_add(after)].map(Timestamp::from_nanos)
    }
}

/// How long a call counts.
#[derive(Clone, Copy)]
pub(crate) struct Lifetime {
    pub(crate) per: Span,
    /// How long it counts from its [`stamp`](Self::stamp).
    counts_for: Span,
    /// `None` if times are exact.
    slots: Option<TimeSlots>,
}

impl Lifetime {
    /// For `per`, from the call or from the end of its time slot of `resolution`.
    pub(crate) fn sliding(per: Span, resolution: Option<Span>) -> Self {
        Self {
            per,
            counts_for: per,
            slots: resolution.map(|len| TimeSlots::new(len, Timestamp::MIN)),
        }
    }

    /// To the end of the call's period. Periods are `per` long, and one starts at `origin`.
    pub(crate) fn fixed(per: Span, origin: Timestamp) -> Self {
        Self {
            per,
            counts_for: Duration::from_nanos(1).into(),
            slots: Some(TimeSlots::new(per, origin)),
        }
    }

    /// When a call of `time` counts as made.
    #[inline]
    pub(super) fn stamp(self, time: Timestamp) -> Timestamp {
        self.slots.map_or(time, |slots| slots.around(time)[1])
    }

    #[inline]
    pub(super) fn deadline(self, time: Timestamp) -> Deadline {
        self.counts_for.after(self.stamp(time))
    }

    /// The earliest time, stamped or not, of a call that counts at `now`.
    #[inline]
    pub(super) fn oldest_live(self, now: Timestamp) -> Timestamp {
        let oldest = self.counts_for.oldest_live(now);
        self.slots.map_or(oldest, |slots| slots.around(oldest)[0])
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Limit {
    /// The most cost in any span.
    pub(crate) quota: u64,
    pub(crate) lifetime: Lifetime,
    /// Which of a key's ledgers has its older calls.
    pub(super) ledger: usize,
}

/// The ledger that all exact limits share. It also has the bookings, so every limiter has it.
pub(super) const EXACT: usize = 0;

pub(crate) struct Limits {
    /// In the builder's order.
    each: Box<[Limit]>,
    /// How long each ledger keeps a call.
    pub(super) ledgers: Box<[Lifetime]>,
    /// The index of the limit with the longest span. Statistics and the audit trail follow it.
    pub(super) longest: usize,
}

impl Limits {
    /// A block counts its ledgers in a byte, and there may be one more than there are limits.
    pub(crate) const MOST: usize = 126;

    /// From at least one quota and its lifetime.
    pub(crate) fn new(limits: &[(u64, Lifetime)]) -> Self {
        let lifetimes = limits.iter().map(|&(_, lifetime)| lifetime);
        let (slotted, exact): (Vec<_>, Vec<_>) = lifetimes.partition(|it| it.slots.is_some());
        let exact = exact.iter().map(|it| it.per).max().unwrap_or(Span::ZERO);
        let exact = Lifetime::sliding(exact, None);
        let mut next_slotted = EXACT + 1..;
        let each = limits.iter().map(|&(quota, lifetime)| Limit {
            quota,
            lifetime,
            ledger: (lifetime.slots.and_then(|_| next_slotted.next())).unwrap_or(EXACT),
        });
        let longest = (0..limits.len()).max_by_key(|&index| limits[index].1.per);
        Self {
            each: each.collect(),
            ledgers: iter::once(exact).chain(slotted).collect(),
            longest: longest.expect("a limiter has a limit"),
        }
    }

    #[inline]
    pub(crate) fn each(&self) -> &[Limit] {
        &self.each
    }

    #[inline]
    pub(crate) fn longest(&self) -> &Limit {
        &self.each[self.longest]
    }

    /// When a call of `time` stops counting against every limit.
    pub(crate) fn deadline(&self, time: Timestamp) -> Deadline {
        let deadlines = self.ledgers.iter().map(|it| it.deadline(time));
        deadlines.fold(Deadline::PAST, Deadline::max)
    }

    /// The earliest time of a call that counts against any limit at `now`.
    pub(super) fn oldest_live(&self, now: Timestamp) -> Timestamp {
        let times = self.ledgers.iter().map(|it| it.oldest_live(now));
        times.fold(Timestamp::MAX, Timestamp::min)
    }
}
