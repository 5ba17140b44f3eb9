//! What limits, corrections and bookings cost, in bytes and allocations.

use std::collections::VecDeque;
use std::time::Duration;

use transom::{ManualClock, RateLimiter, RateLimiterBuilder};

use crate::common::{Meter, alone, heap, secs, sized};

const HOUR: Duration = secs(3_600);

fn build(builder: RateLimiterBuilder<u64>) -> (RateLimiter<u64>, ManualClock) {
    let clock = ManualClock::default();
    (builder.clock(clock.clone()).build().unwrap(), clock)
}

#[test]
fn a_steady_key_does_not_allocate() {
    alone(|| {
        let (limiter, clock) = build(RateLimiter::builder(1_000, HOUR).and(10, secs(1)));
        let calls = || {
            for _ in 0..10_000 {
                clock.advance(secs(3));
                _ = limiter.check(&1);
            }
        };
        calls();
        // The timer's wheel may still reach a slot that it has not used.
        let allocations = heap::allocations_in(calls);
        assert!(allocations < 10, "{allocations}");
    });
}

#[test]
fn a_key_that_calls_in_bursts_keeps_its_ring_between_them() {
    alone(|| {
        let (limiter, clock) = build(RateLimiter::builder(1_000, secs(1)));
        let bursts = || {
            for _ in 0..20 {
                clock.advance(secs(2));
                assert!((0..1_000).all(|_| limiter.check(&1).is_allowed()));
            }
        };
        bursts();
        let allocations = heap::allocations_in(bursts);
        assert!(allocations < 10, "{allocations}");
    });
}

#[test]
fn a_key_that_uses_a_thousand_an_hour_is_small() {
    alone(|| {
        const KEYS: u64 = 100;
        for (resolution, most) in [(None, 9_000), (Some(secs(60)), 1_600)] {
            let builder = resolution.into_iter().fold(
                RateLimiter::builder(1_000, HOUR),
                RateLimiterBuilder::resolution,
            );
            let ((limiter, clock), meter) = (build(builder), Meter::new());
            meter.watch(|| {
                for call in 0..1_500 * KEYS {
                    clock.advance(HOUR / 100_000);
                    _ = limiter.check(&(call % KEYS));
                }
                limiter.sweep();
            });
            assert!(meter.live() < most * KEYS as usize, "{}", meter.live());
        }
    });
}

#[test]
fn a_million_cancels_leave_nothing_behind() {
    alone(|| {
        let (meter, (limiter, clock)) = (Meter::new(), build(RateLimiter::builder(10, 24 * HOUR)));
        // One key has a call, one a queue, and the others nothing else.
        assert!(limiter.check(&0).is_allowed() && limiter.check_n(&1, 10).is_allowed());
        meter.watch(|| {
            for call in 0..sized(1_000_000, 100_000) {
                clock.advance(Duration::from_micros(1));
                let key = if call % 16 < 2 {
                    call
                } else {
                    u64::from(call % 16 == 2)
                };
                let request = limiter.request(&key).cost(call % 3);
                request.reserve_within(Duration::MAX).unwrap().cancel();
            }
        });
        assert!(meter.peak() < 150_000, "{}", meter.peak());
        assert_eq!((limiter.key_count(), limiter.stats().resident), (2, 2));
    });
}

#[test]
fn keys_whose_calls_were_all_cancelled_go_long_before_their_span_ends() {
    alone(|| {
        let (meter, (limiter, clock)) = (Meter::new(), build(RateLimiter::builder(10, 24 * HOUR)));
        meter.watch(|| {
            for key in 0..10_000 {
                let [first, second] = [(); 2].map(|()| {
                    clock.advance(Duration::from_millis(5));
                    limiter.request(&key).reserve().unwrap()
                });
                // That files an earlier timer, and the old one then looks like a reservation.
                second.cancel();
                first.cancel();
            }
        });
        assert!(meter.peak() < 150_000, "{}", meter.peak());
    });
}

#[test]
fn writes_alone_free_what_edits_of_a_large_key_replace() {
    alone(|| {
        // Late corrections, bookings, and costs that no ring has room for.
        for (cost, actual, per_hour, held_back) in [
            (4, 2, 8_000, 300),
            (4, 4, 6_000, 0),
            (1 << 47, 1 << 47, 4_900, 0),
        ] {
            let (meter, (limiter, clock)) = (
                Meter::new(),
                build(RateLimiter::builder(5_000 * cost, HOUR)),
            );
            let mut held = VecDeque::with_capacity(held_back + 1);
            meter.watch(|| {
                for _ in 0..15_000 {
                    clock.advance(HOUR / per_hour);
                    let call = limiter
                        .request(&1)
                        .cost(cost)
                        .reserve_within(24 * HOUR)
                        .unwrap();
                    held.push_back(call);
                    if held.len() > held_back {
                        held.pop_front().unwrap().settle(actual);
                    }
                }
            });
            assert!(
                meter.peak() < 1_500_000,
                "{} at a cost of {cost}",
                meter.peak()
            );
        }
    });
}

/// The most bytes that one call allocates or frees, on a key that fills a limit and then expires.
fn most_bytes(limit: u64) -> usize {
    let (meter, (limiter, clock)) = (Meter::new(), build(RateLimiter::builder(limit, HOUR)));
    let mut most = 0;
    let mut measure = |call: &mut dyn FnMut()| {
        let (total, live) = (meter.total(), meter.live());
        meter.watch(call);
        most = most
            .max(meter.total() - total)
            .max(live.saturating_sub(meter.live()));
    };
    let mut held = Vec::new();
    for call in 0..limit {
        clock.advance(Duration::from_micros(1));
        let mut reserved = None;
        measure(&mut || reserved = limiter.request(&1).reserve().ok());
        held.extend(reserved.filter(|_| call % (limit / 50) == 0));
    }
    for _ in 0..50 {
        measure(&mut || assert!(limiter.check_n(&1, limit / 2).retry_after() > Some(HOUR / 2)));
        measure(&mut || held.pop().unwrap().settle(2));
        measure(&mut || limiter.request(&1).reserve_within(HOUR).unwrap().cancel());
    }
    clock.advance(HOUR);
    for _ in 0..20_000 {
        clock.advance(secs(1));
        measure(&mut || _ = limiter.check(&1));
        measure(&mut || _ = limiter.remove(&1));
    }
    assert!(meter.live() < 200_000, "writes left {} bytes", meter.live());
    most
}

#[test]
fn no_calls_work_follows_the_limit() {
    alone(|| {
        // The whole key is 2 MB.
        let most = most_bytes(300_000);
        assert!(most < 200_000, "{most}");
    });
}
