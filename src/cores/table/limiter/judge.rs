//! Whether a call fits, and when it would.

use std::cmp::Reverse;

use super::block::Hints;
use super::limits::{Limit, Limits};
use super::ring::{Charge, Suffix};
use super::state::{State, Terms};
use crate::base::time::{Deadline, Span, Timestamp};
use crate::cores::keyed::Shareable;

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
}

impl Demand<'_> {
    /// Whether it is recorded if it is allowed.
    #[inline]
    pub(super) fn is_recorded(&self) -> bool {
        match self.purpose {
            Purpose::Peek => false,
            Purpose::Check => self.cost > 0,
            Purpose::Reserve(_) => true,
        }
    }

    #[inline]
    fn quota(&self, index: usize, limit: &Limit) -> u64 {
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
    pub(crate) remaining: u64,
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
            remaining: 0,
            reset_after: Span::ZERO,
            ..self
        }
    }
}

/// The limit with the least left, or the longest span in a tie.
#[derive(Clone, Copy)]
struct Tightest<'a> {
    left: u64,
    index: usize,
    limit: &'a Limit,
}

impl Tightest<'_> {
    #[inline]
    fn is_tighter_than(&self, other: &Self) -> bool {
        let order = |it: &Self| (it.left, Reverse(it.limit.lifetime.per));
        order(self) < order(other)
    }

    /// `oldest` is the time of the limit's oldest call with a cost. `fits_at` is `None` if it never does.
    #[inline(always)]
    fn verdict(
        self,
        demand: &Demand<'_>,
        mut oldest: Option<Timestamp>,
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
        let (lifetime, mut remaining) = (self.limit.lifetime, self.left);
        if outcome == Outcome::Allowed && demand.purpose != Purpose::Peek && demand.cost > 0 {
            remaining = remaining.saturating_sub(demand.cost);
            oldest = oldest.or(Some(wait.after(now).timestamp()));
        }
        Verdict {
            outcome,
            wait,
            remaining,
            reset_after: oldest.map_or(Span::ZERO, |oldest| lifetime.deadline(oldest).wait(now)),
            index: self.index as u32,
            quota: demand.quota(self.index, self.limit),
            per: lifetime.per,
        }
    }
}

/// The verdict for a key that has no calls.
pub(super) fn judge_new(limits: &Limits, demand: &Demand<'_>, now: Timestamp) -> Verdict {
    let each = limits
        .each()
        .iter()
        .enumerate()
        .map(|(index, limit)| Tightest {
            left: demand.quota(index, limit),
            index,
            limit,
        });
    let tightest = each.reduce(|best, next| {
        if next.is_tighter_than(&best) {
            next
        } else {
            best
        }
    });
    let tightest = tightest.expect("a limiter has a limit");
    let fits_at = (demand.cost <= tightest.left).then_some(Deadline::PAST);
    tightest.verdict(demand, None, fits_at, now)
}

/// What judging found out about the ring, for the append that may follow.
#[derive(Clone, Copy)]
pub(super) struct Heads {
    /// The calls that count against any limit.
    pub(super) live: Suffix,
    /// The rank of the first that counts against the longest.
    pub(super) longest: usize,
    /// For after the append.
    pub(super) hints: Hints,
}

impl<'g, K: Shareable> State<'g, K> {
    #[inline(always)]
    pub(super) fn judge(
        &self,
        terms: Terms<'g>,
        demand: &Demand<'_>,
        now: Timestamp,
    ) -> (Verdict, Heads) {
        let Terms {
            limits,
            longest,
            ledgers,
        } = terms;
        let (ring, cost, booked_until) = (&self.ring, demand.cost, terms.booked_until(now));
        let queue = booked_until.filter(|_| cost > 0);
        let mut fits_at = Some(queue.map_or(Deadline::PAST, Deadline::at));
        let mut hints = Hints::at_tail(ring.index(1));
        let (mut tightest, mut live, mut longest_head) =
            (None::<(Tightest<'_>, _)>, None::<Suffix>, 0);
        for (index, limit) in limits.iter().enumerate() {
            let (usage, quota) = (
                self.usage(ledgers, (index, limit), now),
                demand.quota(index, limit),
            );
            let left = u128::from(quota).saturating_sub(usage.cost()) as u64;
            if cost > quota {
                fits_at = None;
            } else if cost > left {
                let last_to_go = usage.time_of(ring, usage.cost() - u128::from(quota - cost));
                fits_at = fits_at.map(|others| others.max(limit.lifetime.deadline(last_to_go)));
            }
            let this = Tightest { left, index, limit };
            if tightest.is_none_or(|(best, _)| this.is_tighter_than(&best)) {
                tightest = Some((this, usage));
            }
            let suffix = usage.in_ring;
            hints = hints.with_head(index, ring.index(suffix.head));
            live = live
                .filter(|live| live.head <= suffix.head)
                .or(Some(suffix));
            if index == longest {
                longest_head = suffix.head;
            }
        }
        let ((mut tightest, usage), live) = tightest.zip(live).expect("a limiter has a limit");
        if booked_until.is_some() {
            tightest.left = 0;
        }
        let oldest = (usage.cost() > 0).then(|| usage.time_of(ring, 1));
        let heads = Heads {
            live,
            longest: longest_head,
            hints,
        };
        (tightest.verdict(demand, oldest, fits_at, now), heads)
    }
}
