//! Several limits, and resolutions.

use std::time::Duration;

use transom::{Decision, ManualClock, RateLimiter, RateLimiterBuilder, Refusal};

use crate::api::parts;
use crate::common::{at, secs};

fn build(builder: RateLimiterBuilder<u64>) -> (RateLimiter<u64>, ManualClock) {
    let clock = ManualClock::default();
    (builder.clock(clock.clone()).build().unwrap(), clock)
}

fn figures(decision: Decision) -> (u64, u64, u64, u64) {
    let (per, reset) = (decision.per().as_secs(), decision.reset_after().as_secs());
    (decision.remaining(), decision.limit(), per, reset)
}

#[test]
fn a_burst_uses_of_the_hour_only_what_was_served() {
    let (limiter, clock) = build(RateLimiter::builder(10, secs(1)).and(25, secs(3_600)));
    let served = [(); 4].map(|()| {
        let served = (0..1_000)
            .filter(|_| limiter.check(&1).is_allowed())
            .count();
        clock.advance(secs(1));
        served
    });
    assert_eq!(served, [10, 10, 5, 0]);
    assert_eq!((limiter.limit(), limiter.per()), (10, secs(1)));
}

#[test]
fn the_figures_are_the_tightest_limits_and_the_wait_is_the_longest() {
    let (limiter, clock) = build(RateLimiter::builder(2, secs(10)).and(3, secs(100)));
    assert_eq!(figures(limiter.peek(&1)), (2, 2, 10, 0));
    assert_eq!(figures(limiter.check(&1)), (1, 2, 10, 10));
    clock.advance_to(at(10));
    // A tie.
    assert_eq!(figures(limiter.check(&1)), (1, 3, 100, 90));
    let refusal = limiter.request(&1).cost(2).limits(&[2, 3, 99]).check();
    assert_eq!(refusal.retry_after(), Some(secs(90)));
    assert_eq!(figures(limiter.check_with(&1, 1, 1)), (0, 1, 10, 10));
    let never = limiter.request(&1).cost(4).limits(&[9]).check();
    assert_eq!(parts(never), (Some(Refusal::NeverFits), 1, None));
}

#[test]
fn the_reset_is_when_more_is_left() {
    // The oldest call frees too little of an overdraft.
    let (limiter, clock) = build(RateLimiter::builder(1_000, secs(60)));
    assert!(limiter.check_n(&1, 10).is_allowed());
    clock.advance_to(at(50));
    limiter.request(&1).reserve().unwrap().settle(1_500);
    clock.advance_to(at(51));
    assert_eq!(limiter.peek(&1).reset_after(), secs(59));

    // Two limits are used up, and the shorter one for longer.
    let (limiter, clock) = build(RateLimiter::builder(2, secs(60)).and(3, secs(3_600)));
    assert!(limiter.check(&1).is_allowed());
    clock.advance_to(at(3_595));
    let resets = [(); 3].map(|()| limiter.check(&1).reset_after());
    assert_eq!(resets, [secs(60); 3]);

    // Nothing is left until a booking's time, and then it takes all.
    let (limiter, _) = build(RateLimiter::builder(10, secs(60)));
    assert!(limiter.check(&1).is_allowed());
    let booking = limiter.request(&1).cost(10).reserve_within(secs(60));
    let resets = [booking.unwrap().decision(), limiter.peek(&1)].map(|it| it.reset_after());
    assert_eq!(resets, [secs(120); 2]);
}

#[test]
fn decisions_are_equal_whatever_their_limits() {
    let (one, _) = build(RateLimiter::builder(5, secs(1)));
    let (other, _) = build(RateLimiter::builder(6, secs(2)));
    assert_eq!(one.check(&1), other.check_n(&1, 2));
    assert_ne!(one.check(&1), other.peek(&1));
}

#[test]
fn a_slotted_call_counts_as_made_at_the_end_of_its_slot() {
    let (limiter, clock) = build(RateLimiter::builder(1, secs(60)).resolution(secs(10)));
    clock.advance_to(at(13));
    let wait = secs(67) - Duration::from_nanos(1);
    assert_eq!(limiter.check(&1).reset_after(), wait);
    let booking = limiter.request(&1).reserve_within(wait).unwrap();
    assert_eq!(booking.ready_at(), at(13) + wait);
}

#[test]
fn a_fixed_limit_resets_whole_at_the_end_of_each_period() {
    // The origin may be after the calls too.
    for origin in [7, 1_007] {
        let builder = RateLimiter::builder(3, secs(100)).fixed(at(origin));
        let (limiter, clock) = build(builder.and(2, secs(10)));
        let passed = [0, 6, 7, 20, 40, 106, 107, 117].map(|second| {
            clock.advance_to(at(second));
            (0..9).filter(|_| limiter.check(&1).is_allowed()).count()
        });
        assert_eq!(passed, [2, 0, 0, 2, 1, 0, 2, 1]);
        assert_eq!(figures(limiter.peek(&1)), (0, 3, 100, 90));
        let booking = limiter.request(&1).reserve_within(secs(90)).unwrap();
        assert_eq!(booking.ready_at() - clock.now(), secs(90));
    }
}

#[test]
fn a_decision_says_what_is_used_and_is_an_error() {
    let (limiter, _) = build(RateLimiter::builder(10, secs(60)));
    let spend = |cost, actual| -> Result<u64, Box<dyn std::error::Error>> {
        let call = limiter.request(&1).cost(cost).reserve()?;
        let used = call.decision().used();
        call.settle(actual);
        Ok(used)
    };
    assert_eq!((spend(4, 25).unwrap(), limiter.peek(&1).used()), (4, 25));
    assert_eq!(
        [1, 11].map(|cost| spend(cost, 0).unwrap_err().to_string()),
        [
            "over the rate limit: retry after 60s",
            "the cost is more than the whole of a rate limit"
        ]
    );
}

#[test]
fn a_bad_limit_or_resolution_is_an_error_that_names_it() {
    let new = || RateLimiter::<u64>::builder(1, secs(60));
    for (builder, message) in [
        (new().and(0, secs(1)), "`limit` must be greater than zero"),
        (
            new().fixed(at(0)).resolution(secs(1)),
            "`resolution` must not be set on a `fixed` limit, which keeps one record a period",
        ),
        (
            (0..126).fold(new(), |builder, _| builder.and(1, secs(1))),
            "`and` must not make over 126 limits",
        ),
        (new().and(1, secs(0)), "`per` must be greater than zero"),
        (
            new().resolution(secs(0)),
            "`resolution` must be greater than zero",
        ),
        (
            new().and(1, secs(1)).resolution(secs(2)),
            "`resolution` must be no longer than its limit's span of 1s",
        ),
    ] {
        assert_eq!(builder.build().unwrap_err().to_string(), message);
    }
    assert!(new().resolution(secs(60)).and(1, secs(1)).build().is_ok());
}
