//! Faults that users of other libraries met.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use transom::{RateLimiter, Refusal, Timestamp};

use crate::api::{limiter, parts};
use crate::common::on_threads;
use crate::common::{at, secs};

fn allowed(limiter: &RateLimiter<String>, calls: usize) -> usize {
    (0..calls)
        .filter(|_| limiter.check("a").is_allowed())
        .count()
}

#[test]
fn a_clock_that_steps_back_lets_no_more_through() {
    let millis = Arc::new(AtomicU64::new(0));
    let reading = Arc::clone(&millis);
    let clock = move || Timestamp::from_millis(reading.load(Relaxed));
    let limiter = RateLimiter::builder(5, secs(10))
        .clock(clock)
        .build()
        .unwrap();
    let passed = [5_000, 3_400, 5_001, 3_401, 5_002, 3_402].map(|now| {
        millis.store(now, Relaxed);
        allowed(&limiter, 1)
    });
    assert_eq!(passed, [1, 1, 1, 1, 1, 0]);
}

#[test]
fn calls_at_one_instant_all_count() {
    assert_eq!(allowed(&limiter(10, 60).0, 1_000), 10);
}

#[test]
fn eight_threads_at_one_instant_share_the_limit_exactly() {
    for _ in 0..20 {
        let (limiter, _) = limiter(100, 60);
        assert_eq!(
            on_threads(8, |_| allowed(&limiter, 100))
                .iter()
                .sum::<usize>(),
            100
        );
    }
}

#[test]
fn refused_calls_do_not_count() {
    let (limiter, clock) = limiter(2, 4);
    let passes = |&second: &u64| {
        clock.advance_to(at(second));
        limiter.check("a").is_allowed()
    };
    assert_eq!(
        (0..12).filter(passes).collect::<Vec<_>>(),
        [0, 1, 4, 5, 8, 9]
    );
}

#[test]
fn a_cost_that_can_never_fit_uses_nothing() {
    let (limiter, _) = limiter(10, 60);
    let expected = [
        (None, 5, None),
        (Some(Refusal::NeverFits), 5, None),
        (None, 0, None),
        (Some(Refusal::OverLimit), 0, Some(secs(60))),
    ];
    assert_eq!(
        [5, 100, 5, 1].map(|cost| parts(limiter.check_n("a", cost))),
        expected
    );
}

#[test]
fn retry_after_is_exact() {
    let (limiter, clock) = limiter(2, 60);
    let waits = [0, 10, 20, 59, 60].map(|second| {
        clock.advance_to(at(second));
        limiter.check("a").retry_after()
    });
    assert_eq!(waits, [None, None, Some(secs(40)), Some(secs(1)), None]);
}

#[test]
fn nothing_drips_back_early_and_idleness_saves_nothing_up() {
    let (limiter, clock) = limiter(10, 60);
    let passed = [0, 6, 59, 3_659].map(|second| {
        clock.advance_to(at(second));
        allowed(&limiter, 11)
    });
    assert_eq!(passed, [10, 0, 0, 10]);
}
