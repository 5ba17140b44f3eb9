//! Many threads at once.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use transom::{Clock, Delivery, ManualClock, RateLimiter, Timestamp};

use crate::common::secs;
use crate::common::{Hashing, Yielding, on_threads};

thread_local!(static LAST_READING: Cell<Timestamp> = const { Cell::new(Timestamp::MIN) });

/// Lets a thread see the time at which its call was judged.
struct Recording(Yielding);

impl Clock for Recording {
    fn now(&self) -> Timestamp {
        LAST_READING.set(self.0.now());
        LAST_READING.get()
    }

    fn is_monotonic(&self) -> bool {
        true
    }
}

#[test]
fn no_span_ever_holds_more_than_the_limit() {
    const LIMIT: u64 = 12;
    for (hashing, delivery) in Hashing::ALL
        .into_iter()
        .zip([Delivery::Inline, Delivery::OnSweep])
    {
        let clock = ManualClock::default();
        let limiter = RateLimiter::<u64>::builder(LIMIT, secs(3))
            .hasher(hashing)
            .delivery(delivery)
            .clock(Recording(Yielding(clock.clone())))
            .build()
            .unwrap();
        let mut allowed = on_threads(4, |_| {
            let mut allowed = Vec::new();
            for _ in 0..20_000 {
                // Low keys are always at their limit, and high ones are freed again and again.
                let (key, cost) = (
                    fastrand::u64(..16) >> fastrand::u8(..5),
                    fastrand::u64(1..4),
                );
                match fastrand::u8(..30) {
                    0 => clock.advance(secs(1)),
                    1 => limiter.sweep(),
                    _ if limiter.check_n(&key, cost).is_allowed() => {
                        allowed.push((key, LAST_READING.get(), cost))
                    }
                    _ => {}
                }
            }
            allowed
        })
        .concat();
        allowed.sort_unstable();
        let used_from = |first: usize| -> u64 {
            let (key, start, _) = allowed[first];
            let span = allowed[first..]
                .iter()
                .take_while(|call| call.0 == key && call.1 < start + secs(3));
            span.map(|call| call.2).sum()
        };
        assert_eq!((0..allowed.len()).map(used_from).max(), Some(LIMIT));
        clock.advance(secs(3));
        limiter.sweep();
        let (stats, calls) = (limiter.stats(), allowed.len() as u64);
        assert_eq!(
            (stats.accepted, stats.expired, limiter.key_count()),
            (calls, calls, 0)
        );
    }
}

#[test]
fn a_call_that_fits_is_never_refused_and_each_sees_its_own_remainder() {
    let builder = RateLimiter::<u64>::builder(20_000, secs(1));
    let limiter = builder
        .clock(Yielding(ManualClock::default()))
        .build()
        .unwrap();
    let check = |_| {
        Some(limiter.check(&0))
            .filter(|d| d.is_allowed())
            .unwrap()
            .remaining()
    };
    let mut remainders = on_threads(4, |_| (0..5_000).map(check).collect::<Vec<_>>()).concat();
    remainders.sort_unstable();
    assert!(remainders.into_iter().eq(0..20_000));
}

/// Has `run` make random calls on a small limiter, and accounts for each.
fn account(run: impl FnOnce(&(dyn Fn() + Sync))) {
    let (clock, allowed) = (ManualClock::default(), AtomicU64::new(0));
    let builder = RateLimiter::<u64>::builder(10, secs(3)).max_keys(10);
    let limiter = builder.clock(clock.clone()).build().unwrap();
    run(&|| {
        let key = fastrand::u64(..32) >> fastrand::u8(..5);
        match fastrand::u8(..40) {
            0 => limiter.sweep(),
            1 => clock.advance(secs(1)),
            2 => _ = (limiter.stats(), limiter.peek(&key)),
            3 => _ = limiter.remove(&key),
            4..12 => {
                if let Ok(call) = limiter.request(&key).cost(2).reserve_within(secs(1)) {
                    allowed.fetch_add(1, Relaxed);
                    call.settle(fastrand::u64(..4));
                }
            }
            _ => _ = allowed.fetch_add(limiter.check(&key).is_allowed().into(), Relaxed),
        }
    });
    assert!(limiter.key_count() <= 10);
    clock.advance(secs(4));
    limiter.sweep();
    let (stats, allowed) = (limiter.stats(), allowed.into_inner());
    assert_eq!(
        (stats.accepted, stats.expired + stats.removed),
        (allowed, allowed)
    );
    assert_eq!(
        (0..99)
            .filter(|key| limiter.check(key).is_allowed())
            .count(),
        10
    );
}

#[test]
fn every_record_is_accounted_for() {
    account(|call| _ = on_threads(4, |_| (0..15_000).for_each(|_| call())));
}

#[cfg(unix)]
#[test]
fn a_stopped_thread_stops_no_call() {
    account(|call| crate::common::stopped::check(|_| call(), |_| (0..200).for_each(|_| call())));
}
