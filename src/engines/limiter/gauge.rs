//! One limit of one key: what is left of it, and when that changes.

use std::cmp::Reverse;
use std::time::Duration;

use super::limits::{Lifetime, Limit};
use super::ring::{Charge, Ring};
use super::state::Usage;
use super::verdict::{Demand, Outcome, Purpose, Verdict};
use crate::base::time::{Deadline, Span, Timestamp};

/// One limit, as one call finds it.
#[derive(Clone, Copy)]
pub(super) struct Gauge<'a> {
    pub(super) index: usize,
    lifetime: &'a Lifetime,
    quota: u64,
    /// The cost that counts against the limit, or `u64::MAX` if that is more.
    used: u64,
    pub(super) left: u64,
    /// `None` for a key that has no calls.
    calls: Option<(&'a Ring<'a>, Usage<'a>)>,
}

impl<'a> Gauge<'a> {
    #[inline(always)]
    pub(super) fn new(
        (index, limit): (usize, &'a Limit),
        demand: &Demand<'_>,
        calls: Option<(&'a Ring<'a>, Usage<'a>)>,
    ) -> Self {
        let quota = demand.quota(index, limit);
        let used = calls.map_or(0, |(_, usage)| usage.cost());
        let used = used.try_into().unwrap_or(u64::MAX);
        Self {
            index,
            lifetime: &limit.lifetime,
            quota,
            used,
            left: quota.saturating_sub(used),
            calls,
        }
    }

    /// What is left, and the span. The limit with the least is the tightest.
    #[inline(always)]
    pub(super) fn slack(&self) -> (u64, Reverse<Span>) {
        (self.left, Reverse(self.lifetime.per))
    }

    /// When no more than `most` of what is used still counts.
    #[inline(always)]
    fn falls_to(&self, most: u64) -> Deadline {
        match &self.calls {
            Some((ring, usage)) if usage.cost() > most.into() => {
                let last_to_go = usage.time_of(ring, usage.cost() - u128::from(most));
                self.lifetime.deadline(last_to_go)
            }
            _ => Deadline::PAST,
        }
    }

    /// When `cost` fits, if it ever does.
    #[inline(always)]
    pub(super) fn fits_at(&self, cost: u64) -> Option<Deadline> {
        if cost <= self.left {
            return Some(Deadline::PAST);
        }
        Some(self.falls_to(self.quota.checked_sub(cost)?))
    }

    /// When more than `remaining` is left, with `charged` counting too, if it ever is.
    #[inline(always)]
    pub(super) fn rises_at(&self, remaining: u64, charged: Charge) -> Option<Deadline> {
        let most = self.quota.checked_sub(remaining)?.checked_sub(1)?;
        Some(match most.checked_sub(charged.cost) {
            Some(most) => self.falls_to(most),
            None => self.lifetime.deadline(charged.time),
        })
    }

    /// No later than when the last of `total` could be charged, however it is split up. Some of it may
    /// come with a quota of up to `other`.
    pub(super) fn serves_at(&self, total: u128, other: u64, now: Timestamp) -> Deadline {
        // The first part waits for room, and each whole quota after it for the one before to expire.
        let quota = self.quota.max(other).max(1);
        let quotas = (total - 1) / u128::from(quota);
        let first = total - quotas * u128::from(quota);
        let start = self.falls_to(quota - first as u64);
        let Some(spans) = quotas.checked_sub(1) else {
            return start;
        };
        let second = self.lifetime.deadline(start.timestamp().max(now));
        let rest = spans.saturating_mul(self.lifetime.per.as_nanos().into());
        Deadline::at(second.timestamp() + Duration::from_nanos(rest.try_into().unwrap_or(u64::MAX)))
    }

    /// The verdict, if this is the tightest limit. `fits_at` is `None` if the call never does.
    #[inline(always)]
    pub(super) fn verdict(
        &self,
        demand: &Demand<'_>,
        fits_at: Option<Deadline>,
        now: Timestamp,
    ) -> Verdict {
        let wait = fits_at.map_or(Span::ZERO, |fits_at| fits_at.wait(now));
        let outcome = match demand.purpose {
            _ if fits_at.is_none() => Outcome::NeverFits,
            _ if wait == Span::ZERO => Outcome::Allowed,
            Purpose::Reserve(most) if wait <= most && wait != Span::FOREVER => Outcome::Allowed,
            _ => Outcome::OverLimit,
        };
        let charged = demand.charged(outcome, wait, now);
        let remaining = self.left.saturating_sub(charged.cost);
        // The first two are the usual cases of `rises_at`, at less cost.
        let rises_at = match &self.calls {
            _ if outcome == Outcome::OverLimit && demand.cost - 1 == remaining => fits_at,
            Some((ring, usage)) if self.used > 0 && self.left > 0 => {
                Some(self.lifetime.deadline(usage.time_of(ring, 1)))
            }
            _ => self.rises_at(remaining, charged),
        };
        Verdict {
            outcome,
            wait,
            used: self.used.saturating_add(charged.cost),
            remaining,
            reset_after: rises_at.map_or(Span::ZERO, |rises_at| rises_at.wait(now)),
            index: self.index as u32,
            quota: self.quota,
            per: self.lifetime.per,
        }
    }
}
