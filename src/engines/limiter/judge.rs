//! Whether a call fits all of a key's limits, and when it would.

use std::time::Duration;

use super::block::SearchStarts;
use super::gauge::Gauge;
use super::ledger::Ledger;
use super::limits::{EXACT, Limit, Limits};
use super::ring::Suffix;
use super::state::{KeyState, Terms, Usage};
use super::verdict::{Demand, Purpose, Verdict};
use crate::base::time::{Deadline, Span, Timestamp};
use crate::keyed::Shareable;

const NANOSECOND: Duration = Duration::from_nanos(1);

/// The later of two times, where `None` is never.
#[inline(always)]
fn later(one: Option<Deadline>, other: Option<Deadline>) -> Option<Deadline> {
    Some(one?.max(other?))
}

/// The time until more is left than `verdict` says: under every limit, and not before `earliest`.
fn reset_after<'a>(
    gauges: impl Iterator<Item = Gauge<'a>>,
    demand: &Demand<'_>,
    verdict: &Verdict,
    earliest: Deadline,
    now: Timestamp,
) -> Span {
    let charged = demand.charged(verdict.outcome, verdict.wait, now);
    let each = gauges.map(|gauge| gauge.rises_at(verdict.remaining, charged));
    let rises_at = each.fold(Some(earliest.max(Deadline::at(charged.time))), later);
    rises_at.map_or(Span::ZERO, |rises_at| rises_at.wait(now))
}

/// The verdict for a key that has no calls.
pub(super) fn judge_new(limits: &Limits, demand: &Demand<'_>, now: Timestamp) -> Verdict {
    let gauges = (limits.each().iter().enumerate()).map(|limit| Gauge::new(limit, demand, None));
    let tightest = gauges.clone().min_by_key(Gauge::slack);
    let tightest = tightest.expect("a limiter has a limit");
    let mut verdict = tightest.verdict(demand, tightest.fits_at(demand.cost), now);
    if limits.each().len() > 1 {
        verdict.reset_after = reset_after(gauges, demand, &verdict, Deadline::PAST, now);
    }
    verdict
}

/// What judging found out about the ring, for the append that may follow.
#[derive(Clone, Copy)]
pub(super) struct Heads<'g> {
    /// The calls that count against any limit.
    pub(super) live: Suffix,
    /// What counts against the longest.
    pub(super) longest: Usage<'g>,
    /// Where the next searches should start, for the limits that have a hint.
    pub(super) hints: [usize; SearchStarts::HEADS],
}

impl<'g, K: Shareable> KeyState<'g, K> {
    #[inline(always)]
    pub(super) fn judge(
        &self,
        terms: Terms<'g>,
        demand: &Demand<'_>,
        now: Timestamp,
    ) -> (Verdict, Heads<'g>) {
        let (ring, limits) = (&self.ring, terms.limits);
        let (mut fits_at, mut is_tied) = (Some(Deadline::PAST), false);
        let mut hints = [0; SearchStarts::HEADS];
        let (mut tightest, mut live, mut longest) = (None::<Gauge<'_>>, None::<Suffix>, None);
        for (index, limit) in limits.iter().enumerate() {
            let usage = self.usage(terms.ledgers, (index, limit), now);
            let this = Gauge::new((index, limit), demand, Some((ring, usage)));
            fits_at = later(fits_at, this.fits_at(demand.cost));
            is_tied |= tightest.is_some_and(|best| best.left == this.left);
            if tightest.is_none_or(|best| this.slack() < best.slack()) {
                tightest = Some(this);
            }
            let suffix = usage.in_ring;
            if let Some(hint) = hints.get_mut(index) {
                *hint = suffix.hint;
            }
            live = live.filter(|it| it.head <= suffix.head).or(Some(suffix));
            if index == terms.longest {
                longest = Some(usage);
            }
        }
        let (mut tightest, live) = tightest.zip(live).expect("a limiter has a limit");
        let is_queued =
            terms.booked_until(now).is_some() || terms.line_ahead(demand.purpose, now).is_some();
        if is_queued {
            tightest.left = 0;
            fits_at = fits_at.map(|fits_at| self.has_turn_at(limits, *demand, fits_at, now));
        }
        let mut verdict = tightest.verdict(demand, fits_at, now);
        let is_booked = matches!(demand.purpose, Purpose::Reserve(most) if most > Span::ZERO)
            && verdict.wait > Span::ZERO;
        // Otherwise more is left as soon as it is under the tightest limit.
        if is_queued || is_tied || is_booked {
            verdict.reset_after = self.reset_after(limits, *demand, verdict, now);
        }
        let heads = Heads {
            live,
            longest: longest.expect("one limit is the longest"),
            hints,
        };
        (verdict, heads)
    }

    // The methods from here on take copies, so that the usual call keeps its own in registers.

    /// When a call that fits the limits at `fits_at` has its turn, on a key with bookings or waiters.
    #[inline(never)]
    fn has_turn_at(
        self,
        limits: &[Limit],
        demand: Demand<'_>,
        fits_at: Deadline,
        now: Timestamp,
    ) -> Deadline {
        match demand.purpose {
            _ if demand.cost == 0 => fits_at,
            Purpose::Turn(after) => among_bookings(limits, self.ledgers(), &demand, after, now),
            _ => fits_at.max(self.behind_queue(limits, &demand, demand.cost.into(), now)),
        }
    }

    #[inline(never)]
    fn reset_after(
        self,
        limits: &[Limit],
        demand: Demand<'_>,
        verdict: Verdict,
        now: Timestamp,
    ) -> Span {
        let charged = demand.charged(verdict.outcome, verdict.wait, now);
        let earliest = self.behind_queue(limits, &demand, u128::from(charged.cost) + 1, now);
        reset_after(
            self.gauges(limits, &demand, now),
            &demand,
            &verdict,
            earliest,
            now,
        )
    }

    /// No later than when `cost` could follow the key's bookings and waiters.
    fn behind_queue(
        &self,
        limits: &[Limit],
        demand: &Demand<'_>,
        cost: u128,
        now: Timestamp,
    ) -> Deadline {
        let terms = self.terms_with(limits, 0);
        let booked = terms.booked_until(now).map_or(Deadline::PAST, Deadline::at);
        let Some(line) = terms.line_ahead(demand.purpose, now) else {
            return booked;
        };
        let total = cost + u128::from(line.cost());
        let gauges = self.gauges(limits, demand, now);
        let each = gauges.map(|gauge| gauge.serves_at(total, line.quota(gauge.index), now));
        // A waiter may fit now, and only have yet to be polled.
        each.fold(booked.max(Deadline::at(now + NANOSECOND)), Deadline::max)
    }

    fn gauges<'a>(
        &'a self,
        limits: &'a [Limit],
        demand: &Demand<'_>,
        now: Timestamp,
    ) -> impl Iterator<Item = Gauge<'a>> {
        limits.iter().enumerate().map(move |limit| {
            let usage = self.usage(self.ledgers(), limit, now);
            Gauge::new(limit, demand, Some((&self.ring, usage)))
        })
    }
}

/// No later than when the first of the line fits, behind the bookings up to `after` and ahead of the rest.
/// A key with bookings has all its calls in its ledgers.
fn among_bookings(
    limits: &[Limit],
    ledgers: &[Ledger],
    demand: &Demand<'_>,
    after: Timestamp,
    now: Timestamp,
) -> Deadline {
    let through = |ledger: &Ledger, time: Timestamp| ledger.before(time + NANOSECOND).cost;
    let time_of = |ledger: &Ledger, cost| ledger.find(|sum| sum.cost >= cost).map(|it| it.time);
    let exact = &ledgers[EXACT];
    let earlier = Some(through(exact, after)).filter(|&cost| cost > 0);
    let earlier = earlier.and_then(|cost| time_of(exact, cost));
    let mut fits_at = earlier.map_or(Deadline::PAST, Deadline::at);
    for (index, limit) in limits.iter().enumerate() {
        let (ledger, lifetime) = (&ledgers[limit.ledger], limit.lifetime);
        let most = u128::from(demand.quota(index, limit) - demand.cost);
        // Of the spans that would hold the call, the fullest ends now or at a booking.
        let mut next = Some(now);
        while let Some(end) = next.filter(|&end| !lifetime.deadline(now).has_passed(end)) {
            let cost = through(ledger, lifetime.stamp(end));
            if cost - ledger.before(lifetime.oldest_live(end)).cost > most {
                let last_to_go = time_of(ledger, cost - most).expect("the ledger has that cost");
                fits_at = fits_at.max(lifetime.deadline(last_to_go));
                break;
            }
            next = time_of(exact, through(exact, end) + 1).filter(|&next| next > end);
        }
    }
    fits_at
}
