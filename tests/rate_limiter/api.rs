//! Each call and setting.

use std::time::Duration;

use transom::{Decision, ManualClock, RateLimiter, Refusal};

use crate::common::secs;

pub fn limiter(limit: u64, per: u64) -> (RateLimiter<String>, ManualClock) {
    let clock = ManualClock::default();
    let builder = RateLimiter::builder(limit, secs(per)).clock(clock.clone());
    (builder.build().unwrap(), clock)
}

pub fn parts(decision: Decision) -> (Option<Refusal>, u64, Option<Duration>) {
    assert_eq!(decision.is_allowed(), decision.reason().is_none());
    (
        decision.reason(),
        decision.remaining(),
        decision.retry_after(),
    )
}

#[test]
fn a_zero_setting_is_an_error_that_names_it() {
    let new = RateLimiter::<u64>::builder;
    for (builder, setting) in [
        (new(0, secs(1)), "limit"),
        (new(1, secs(0)), "per"),
        (new(1, secs(1)).max_keys(0), "max_keys"),
    ] {
        assert_eq!(builder.build().unwrap_err().setting(), setting);
    }
}

#[test]
fn a_peek_and_a_cost_of_zero_record_nothing() {
    let (limiter, _) = limiter(1, 60);
    assert_eq!(parts(limiter.peek("a")), (None, 1, None));
    assert_eq!(parts(limiter.check_n("a", 0)), (None, 1, None));
    assert_eq!((limiter.key_count(), limiter.per()), (0, secs(60)));
    _ = limiter.check("a");
    assert_eq!(
        parts(limiter.peek("a")),
        (Some(Refusal::OverLimit), 0, Some(secs(60)))
    );
}

#[test]
fn a_limit_per_call_counts_the_same_log() {
    let (limiter, clock) = limiter(2, 60);
    for _ in 0..5 {
        assert!(limiter.check_with("a", 1, 5).is_allowed());
        clock.advance(secs(1));
    }
    assert_eq!(
        parts(limiter.check("a")),
        (Some(Refusal::OverLimit), 0, Some(secs(58)))
    );
    assert_eq!(
        parts(limiter.check_with("b", 1, 0)),
        (Some(Refusal::NeverFits), 0, None)
    );
}

#[test]
fn the_largest_costs_neither_overflow_nor_take_more_than_one_record() {
    let (limiter, clock) = limiter(u64::MAX, 10);
    for round in 1..=5 {
        assert_eq!(parts(limiter.check_n("a", u64::MAX - 1)), (None, 1, None));
        assert_eq!(limiter.check_n("a", u64::MAX).retry_after(), Some(secs(10)));
        assert_eq!(limiter.stats().accepted, round);
        clock.advance(secs(10));
    }
}

#[test]
fn at_max_keys_a_new_key_is_refused_and_no_live_one_is_forgotten() {
    let clock = ManualClock::default();
    let builder = RateLimiter::<u64>::builder(2, secs(10)).max_keys(1);
    let limiter = builder.clock(clock.clone()).build().unwrap();
    _ = limiter.check(&1);
    assert_eq!(parts(limiter.check(&2)), (Some(Refusal::Full), 0, None));
    clock.advance(secs(5));
    assert_eq!(parts(limiter.check(&1)), (None, 0, None));
    let at_10_and_15 = [(); 2].map(|()| {
        clock.advance(secs(5));
        limiter.check(&2).reason()
    });
    assert_eq!(at_10_and_15, [Some(Refusal::Full), None]);
}
