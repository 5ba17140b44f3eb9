//! The one boundary between live and expired.

use std::time::Duration;

use super::timestamp::{Timestamp, nanos_in};
use crate::base::sync::{AtomicU64, Ordering};

/// An interval in nanoseconds: a `Duration` cut to the range of [`Timestamp`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span(u64);

impl Span {
    /// Stands for a bound that is not set: nothing expires by it.
    pub(crate) const FOREVER: Self = Self(u64::MAX);
    pub(crate) const ZERO: Self = Self(0);

    pub(crate) const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    pub(crate) const fn as_nanos(self) -> u64 {
        self.0
    }

    /// The interval, unless it is [`FOREVER`](Self::FOREVER).
    pub(crate) fn if_set(self) -> Option<Duration> {
        (self != Self::FOREVER).then(|| self.into())
    }

    /// The deadline of an entry stamped `timestamp`.
    #[inline]
    pub(crate) const fn after(self, timestamp: Timestamp) -> Deadline {
        Deadline(timestamp.as_nanos().saturating_add(self.0))
    }

    /// The earliest timestamp whose deadline has not passed at `now`.
    #[inline]
    pub(crate) fn oldest_live(self, now: Timestamp) -> Timestamp {
        // The last instant counts as the one before it, since a saturated deadline never arrives.
        let first_live_deadline = now.as_nanos().saturating_add(1);
        Timestamp::from_nanos(first_live_deadline.saturating_sub(self.0))
    }
}

impl From<Duration> for Span {
    #[inline]
    fn from(duration: Duration) -> Self {
        Self(nanos_in(duration))
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        if span == Span::FOREVER {
            Self::MAX
        } else {
            Self::from_nanos(span.0)
        }
    }
}

/// An interval that can be changed while a store runs.
#[derive(Debug)]
pub(crate) struct AtomicSpan(AtomicU64);

impl AtomicSpan {
    pub(crate) fn new(span: Span) -> Self {
        Self(AtomicU64::new(span.0))
    }

    #[inline]
    pub(crate) fn get(&self) -> Span {
        Span(self.0.load(Ordering::Acquire))
    }

    /// Like [`replace`](Self::replace), but first shows `prepare` the interval that will be replaced.
    /// Whoever reads the new one sees what `prepare` did.
    pub(crate) fn change(&self, span: Span, mut prepare: impl FnMut(Span)) -> Span {
        let change = |old| {
            prepare(Span(old));
            Some(span.0)
        };
        // Release pairs with `get`.
        let (Ok(old) | Err(old)) =
            self.0
                .fetch_update(Ordering::Release, Ordering::Relaxed, change);
        Span(old)
    }

    /// Returns the interval that was in force.
    pub(crate) fn replace(&self, span: Span) -> Span {
        Span(self.0.swap(span.0, Ordering::Relaxed))
    }
}

/// The first instant at which an entry is no longer live.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Deadline(u64);

impl Deadline {
    /// Has passed at every time.
    pub(crate) const PAST: Self = Self(0);
    /// The saturated deadline, which never arrives.
    pub(crate) const NEVER: Self = Self(u64::MAX);

    pub(crate) const fn at(timestamp: Timestamp) -> Self {
        Self(timestamp.as_nanos())
    }

    pub(crate) const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    pub(crate) const fn as_nanos(self) -> u64 {
        self.0
    }

    pub(crate) const fn timestamp(self) -> Timestamp {
        Timestamp::from_nanos(self.0)
    }

    /// The time at which it arrives, if it ever does.
    pub(crate) fn arrival(self) -> Option<Timestamp> {
        (self != Self::NEVER).then_some(self.timestamp())
    }

    #[inline]
    pub(crate) fn has_passed(self, now: Timestamp) -> bool {
        self.0 <= now.as_nanos() && self != Self::NEVER
    }

    /// How long it has yet to go: zero if it has passed, and for ever if it never arrives.
    #[inline]
    pub(crate) fn wait(self, now: Timestamp) -> Span {
        match self {
            Self::NEVER => Span::FOREVER,
            _ => Span(self.0.saturating_sub(now.as_nanos())),
        }
    }

    /// How long ago it passed, or zero.
    pub(crate) fn lateness(self, now: Timestamp) -> Duration {
        now.duration_since(self.timestamp())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn oldest_live_agrees_with_the_deadline_at_every_edge() {
        let edges = [
            0,
            1,
            2,
            9,
            10,
            11,
            u64::MAX - 11,
            u64::MAX - 10,
            u64::MAX - 1,
            u64::MAX,
        ];
        for span in edges.map(Span) {
            for now in edges.map(Timestamp::from_nanos) {
                for stamp in edges.map(Timestamp::from_nanos) {
                    let expired = span.after(stamp).has_passed(now);
                    assert_eq!(
                        stamp < span.oldest_live(now),
                        expired,
                        "{span:?} {now:?} {stamp:?}"
                    );
                }
            }
        }
    }
}
