//! What a call costs.

use transom::{ManualClock, RateLimiter};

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

#[derive(Clone, Copy, Debug)]
enum Shape {
    Plain,
    Refunded,
    ExcessAtOnce,
    ExcessLater,
    Resolution,
    TwoLimits,
    TwoLimitsAndAResolution,
    HalfBooked,
}

/// The heap of a limiter whose keys have each made `calls` over 40 seconds.
fn heap_of(shape: Shape, keys: u64, calls: u32) -> usize {
    let (meter, clock, step) = (Meter::new(), ManualClock::default(), secs(20) / calls);
    let builder = RateLimiter::<u64>::builder(100_000, secs(60)).clock(clock.clone());
    let builder = match shape {
        Shape::Resolution => builder.resolution(secs(1)),
        Shape::TwoLimits => builder.and(1_000_000, secs(3_600)),
        Shape::TwoLimitsAndAResolution => builder.and(1_000_000, secs(3_600)).resolution(secs(60)),
        _ => builder,
    };
    let half = [100 * u64::from(calls.div_ceil(2))];
    meter.watch(|| {
        let limiter = builder.build().unwrap();
        for _ in 0..calls {
            clock.advance(step);
            let mut open = Vec::new();
            for key in 0..keys {
                let call = limiter.request(&key).cost(100);
                match shape {
                    Shape::Refunded => open.push((call.reserve().unwrap(), 50)),
                    Shape::ExcessLater => open.push((call.reserve().unwrap(), 150)),
                    Shape::ExcessAtOnce => call.reserve().unwrap().settle(150),
                    Shape::HalfBooked => _ = call.limits(&half).reserve_within(secs(600)).unwrap(),
                    _ => assert!(call.check().is_allowed()),
                }
            }
            clock.advance(step);
            open.into_iter().for_each(|(call, cost)| call.settle(cost));
        }
        (0..6).for_each(|_| limiter.sweep());
        meter.live()
    })
}

#[test]
fn a_key_of_each_shape_stays_within_its_size() {
    /// What the per-CPU slots may keep for reuse, however many keys there are.
    const SPARES: usize = 16 << 10;
    // The bytes beyond those of a key with one plain call, for 1, 10 and 100 calls.
    let sizes = [
        (Shape::Plain, [0, 64, 992]),
        (Shape::Refunded, [0, 96, 992]),
        (Shape::ExcessAtOnce, [0, 96, 992]),
        (Shape::ExcessLater, [64, 208, 2_272]),
        (Shape::Resolution, [0, 64, 736]),
        (Shape::TwoLimits, [0, 64, 992]),
        (Shape::TwoLimitsAndAResolution, [0, 64, 1_576]),
        (Shape::HalfBooked, [0, 128, 1_232]),
    ];
    alone(|| {
        for (column, (keys, calls)) in [(2_000, 1), (1_000, 10), (100, 100)]
            .into_iter()
            .enumerate()
        {
            let least = heap_of(Shape::Plain, keys, 1);
            for (shape, sizes) in sizes {
                let bytes = heap_of(shape, keys, calls).saturating_sub(least + SPARES);
                let each = bytes / keys as usize;
                assert!(
                    each <= sizes[column],
                    "{shape:?}, {calls} calls: {each} bytes"
                );
            }
        }
    });
}
