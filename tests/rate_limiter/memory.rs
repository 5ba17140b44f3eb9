//! What a call costs.

use crate::api::limiter;
use crate::common::{Meter, alone, heap, secs};

#[test]
fn a_refusal_and_a_peek_allocate_nothing() {
    alone(|| {
        let (limiter, _) = limiter(1, 60);
        _ = limiter.check("known");
        let allocations = heap::allocations_in(|| {
            for _ in 0..100 {
                assert!(!limiter.check("known").is_allowed());
                assert!(!limiter.check_n("unknown", 2).is_allowed());
                assert!(limiter.peek("unknown").is_allowed());
            }
        });
        assert_eq!(allocations, 0);
    });
}

#[test]
fn allowed_calls_on_a_known_key_rarely_allocate() {
    let (limiter, _) = limiter(10_000, 60);
    let calls = || assert!((0..10_000).all(|_| limiter.check("known").is_allowed()));
    let allocations = heap::allocations_in(calls);
    assert!(allocations < 200, "{allocations}");
}

#[test]
fn a_key_that_slows_down_gives_its_burst_back() {
    alone(|| {
        let meter = Meter::new();
        meter.watch(|| {
            let (limiter, clock) = limiter(50_000, 60);
            (0..50_000).for_each(|_| _ = limiter.check("a"));
            for _ in 0..10 {
                clock.advance(secs(30));
                _ = limiter.check("a");
                limiter.sweep();
            }
            assert!(meter.live() < 30_000, "{} bytes", meter.live());
        });
    });
}
