//! What a call asks for, and what it is told.

use super::limits::Limit;
use super::ring::Charge;
use crate::base::time::{Span, Timestamp};

/// What a call asks for.
#[derive(Clone, Copy)]
pub(crate) struct Demand<'a> {
    pub(crate) cost: u64,
    /// They replace the quotas of the first limits, in order.
    pub(crate) quotas: &'a [u64],
    pub(crate) purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Peek,
    Check,
    /// It may be booked up to that far ahead.
    Reserve(Span),
    /// A reservation for the first of the key's line, which is behind only the bookings up to that time.
    #[cfg_attr(not(feature = "tokio"), expect(dead_code))]
    Turn(Timestamp),
}

impl Demand<'_> {
    /// Whether it is recorded if it is allowed.
    #[inline]
    pub(super) fn is_recorded(&self) -> bool {
        match self.purpose {
            Purpose::Peek => false,
            Purpose::Check => self.cost > 0,
            Purpose::Reserve(_) | Purpose::Turn(_) => true,
        }
    }

    /// What it adds to the key, with that `outcome` and `wait`.
    #[inline(always)]
    pub(super) fn charged(&self, outcome: Outcome, wait: Span, now: Timestamp) -> Charge {
        let is_charged = outcome == Outcome::Allowed && self.purpose != Purpose::Peek;
        let (wait, cost) = if is_charged {
            (wait, self.cost)
        } else {
            (Span::ZERO, 0)
        };
        let time = wait.after(now).timestamp();
        Charge { time, cost }
    }

    #[inline]
    pub(super) fn quota(&self, index: usize, limit: &Limit) -> u64 {
        self.quotas.get(index).copied().unwrap_or(limit.quota)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Allowed,
    OverLimit,
    NeverFits,
    Full,
}

/// The answer to a demand. Its figures are those of the tightest limit.
#[derive(Clone, Copy)]
pub(crate) struct Verdict {
    pub(crate) outcome: Outcome,
    /// Until it fits.
    pub(crate) wait: Span,
    pub(crate) used: u64,
    pub(crate) remaining: u64,
    /// Until `remaining` rises.
    pub(crate) reset_after: Span,
    /// The limit's index, quota and span.
    #[cfg_attr(not(feature = "tower"), expect(dead_code))]
    pub(crate) index: u32,
    pub(crate) quota: u64,
    pub(crate) per: Span,
}

impl Verdict {
    /// The call that it allowed at `now`.
    #[inline]
    pub(super) fn charge(&self, cost: u64, now: Timestamp) -> Charge {
        let time = self.wait.after(now).timestamp();
        Charge { time, cost }
    }

    /// What becomes of an allowed call whose key is new in a full table.
    pub(super) fn refused_as_full(self) -> Self {
        Self {
            outcome: Outcome::Full,
            used: 0,
            remaining: 0,
            reset_after: Span::ZERO,
            ..self
        }
    }
}
