//! Corrections and bookings.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use transom::{ManualClock, RateLimiter, Refusal, WeakHandle};

use crate::api::{limiter, parts};
use crate::common::on_threads;
use crate::common::{Stalling, alone, at, heap, secs, sized};

#[test]
fn a_refund_is_made_at_the_calls_own_time_and_an_excess_when_it_is_known() {
    let (limiter, clock) = limiter(10, 60);
    let [low, high] = [4, 2].map(|cost| limiter.request("a").cost(cost).reserve().unwrap());
    clock.advance_to(at(50));
    low.settle(1);
    high.settle(5);
    assert_eq!(limiter.peek("a").remaining(), 4);
    clock.advance_to(at(60));
    assert_eq!(limiter.peek("a").remaining(), 7);
    limiter.request("a").reserve().unwrap().settle(u64::MAX);
    assert_eq!(
        parts(limiter.peek("a")),
        (Some(Refusal::OverLimit), 0, Some(secs(60)))
    );
}

#[test]
fn a_stream_that_outlasts_the_span_is_paid_for() {
    for is_swept in [false, true] {
        let (limiter, clock) = limiter(10_000, 60);
        let stream = limiter.request("a").cost(1_000).reserve().unwrap();
        clock.advance_to(at(90));
        if is_swept {
            limiter.sweep();
            assert_eq!(limiter.key_count(), 0);
        }
        stream.settle(50_000);
        assert_eq!(limiter.check("a").retry_after(), Some(secs(60)));
        clock.advance_to(at(150));
        limiter.sweep();
        let stats = limiter.stats();
        assert_eq!((stats.accepted, stats.expired), (1, 1));
        assert_eq!((limiter.key_count(), limiter.next_deadline()), (0, None));
    }
}

#[test]
fn an_excess_brings_its_key_back_past_max_keys() {
    let clock = ManualClock::default();
    let builder = RateLimiter::<String>::builder(10, secs(60)).max_keys(1);
    let limiter = builder.clock(clock.clone()).build().unwrap();
    let stream = limiter.request("a").reserve().unwrap();
    clock.advance_to(at(90));
    assert!(limiter.check("b").is_allowed());
    assert_eq!(limiter.check("a").reason(), Some(Refusal::Full));
    stream.settle(4);
    assert_eq!(
        (limiter.check("a").remaining(), limiter.key_count()),
        (6, 2)
    );
    assert!(limiter.remove("b"));
    assert_eq!(limiter.check("c").reason(), Some(Refusal::Full));
    assert!(limiter.remove("a") && limiter.check("c").is_allowed());
}

#[test]
fn an_excess_is_charged_ahead_of_other_bookings_but_not_of_its_own() {
    let (limiter, clock) = limiter(10, 60);
    let call = limiter.request("a").cost(10).reserve().unwrap();
    let [own, other] = [5, 10].map(|cost| {
        let request = limiter.request("a").cost(cost);
        request.reserve_within(Duration::MAX).unwrap()
    });
    clock.advance_to(at(30));
    call.settle(13);
    own.settle(7);
    other.cancel();
    let left = [60, 90, 120].map(|second| {
        clock.advance_to(at(second));
        limiter.peek("a").remaining()
    });
    assert_eq!(left, [0, 3, 10]);
}

#[test]
fn a_correction_does_nothing_after_a_removal_even_of_a_key_that_had_expired() {
    for (later, clears) in [(0, false), (0, true), (90, false), (90, true)] {
        let (limiter, clock) = limiter(10, 60);
        let [free, refunded, long] =
            [0, 3, 3].map(|cost| limiter.request("a").cost(cost).reserve().unwrap());
        clock.advance_to(at(later));
        limiter.sweep();
        match clears {
            true => limiter.clear(),
            false => assert_eq!(limiter.remove("a"), later == 0),
        }
        long.settle(10);
        assert!(limiter.check_n("a", 3).is_allowed());
        free.settle(5);
        refunded.cancel();
        assert_eq!((limiter.peek("a").remaining(), limiter.key_count()), (7, 1));
    }
}

#[test]
fn a_key_that_has_expired_is_dropped_after_its_last_reservation() {
    let (clock, key) = (ManualClock::default(), Arc::new(1));
    let builder = RateLimiter::<Arc<u8>>::builder(10, secs(60));
    let limiter = builder.clock(clock.clone()).build().unwrap();
    let calls = [(); 2].map(|()| limiter.request(&key).reserve().unwrap());
    for _ in 0..3 {
        clock.advance(secs(60));
        limiter.sweep();
        assert_eq!((limiter.key_count(), limiter.iter().count()), (0, 0));
    }
    drop(calls);
    clock.advance(secs(1));
    // Another test's thread may be pinned.
    while Arc::strong_count(&key) > 1 {
        limiter.sweep();
    }
}

#[test]
fn a_correction_does_not_start_again_for_a_check_that_comes_as_it_reads_the_clock() {
    static RIVAL: OnceLock<WeakHandle<RateLimiter<u8>>> = OnceLock::new();
    static ATTEMPTS: AtomicU64 = AtomicU64::new(0);
    static IS_CHECKING: AtomicBool = AtomicBool::new(false);
    let clock = || {
        if let Some(rival) = RIVAL
            .get()
            .and_then(WeakHandle::upgrade)
            .filter(|_| !IS_CHECKING.swap(true, Relaxed))
        {
            if ATTEMPTS.fetch_add(1, Relaxed) < 1_000 {
                assert!(rival.check(&0).is_allowed());
            }
            IS_CHECKING.store(false, Relaxed);
        }
        at(0)
    };
    let limiter = RateLimiter::builder(10_000, secs(60)).clock(clock);
    let limiter = limiter.build().unwrap();
    let call = limiter.request(&0).cost(100).reserve().unwrap();
    RIVAL.get_or_init(|| limiter.downgrade());
    call.settle(10);
    IS_CHECKING.store(true, Relaxed);
    let attempts = ATTEMPTS.load(Relaxed);
    assert!(attempts < 4, "{attempts}");
    assert_eq!(limiter.peek(&0).remaining(), 9_990 - attempts);
}

#[test]
fn a_correction_of_a_large_key_is_not_starved_by_checks() {
    alone(|| {
        const CALLS: u64 = sized(500_000, 100_000);
        let limiter = RateLimiter::<u8>::builder(u64::MAX, secs(3_600));
        let limiter = limiter.build().unwrap();
        let calls = (0..CALLS).map(|_| limiter.request(&0).cost(2).reserve().unwrap());
        let mut calls: Vec<_> = calls.step_by(CALLS as usize / 200).collect();
        // Each attempt allocates a path of the key's tree.
        let mut allocations = || heap::allocations_in(|| calls.pop().unwrap().settle(1));
        let one_attempt = (0..20).map(|_| allocations()).max().unwrap();
        let is_done = AtomicBool::new(false);
        let most = thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    _ = limiter.check(&0);
                }
            });
            let paced = |_| {
                thread::sleep(Duration::from_micros(500));
                allocations()
            };
            let most = (0..180).map(paced).max().unwrap();
            is_done.store(true, Relaxed);
            most
        });
        assert!(most <= 10 * one_attempt, "{most}, for {one_attempt} alone");
    });
}

#[test]
fn a_reservation_outlives_its_limiter_and_its_thread() {
    let (limiter, _) = limiter(10, 60);
    let [first, second] = [4, 0].map(|cost| limiter.request("a").cost(cost).reserve().unwrap());
    thread::spawn(move || first.settle(1)).join().unwrap();
    assert_eq!(limiter.peek("a").remaining(), 9);
    let weak = limiter.downgrade();
    drop(limiter);
    assert!(weak.upgrade().is_none());
    second.settle(2);
}

#[test]
fn small_calls_queue_behind_a_large_booking_until_it_is_cancelled() {
    let (limiter, clock) = limiter(10, 60);
    assert!(limiter.check("a").is_allowed());
    let large = limiter.request("a").cost(10);
    assert_eq!(
        large.reserve_within(secs(59)).unwrap_err().retry_after(),
        Some(secs(60))
    );
    let booking = large.reserve_within(secs(60)).unwrap();
    clock.advance_to(at(1));
    assert_eq!(
        parts(limiter.check("a")),
        (Some(Refusal::OverLimit), 0, Some(secs(119)))
    );
    assert!(limiter.check_n("a", 0).is_allowed());
    booking.cancel();
    assert_eq!(parts(limiter.check("a")), (None, 8, None));
}

#[test]
fn no_span_of_any_limit_holds_too_much_whatever_threads_book_and_cancel() {
    const LIMITS: [(u64, u64); 3] = [(6, 2), (15, 9), (40, 30)];
    let clock = ManualClock::default();
    let builder = RateLimiter::<u64>::builder(6, secs(2))
        .and(15, secs(9))
        .and(40, secs(30));
    let limiter = builder
        .resolution(secs(5))
        .clock(Stalling(clock.clone()))
        .build()
        .unwrap();
    let mut kept = on_threads(4, |_| {
        let mut kept = Vec::new();
        for _ in 0..8_000 {
            let (key, cost) = (fastrand::u64(..4), fastrand::u64(1..5));
            match fastrand::u8(..16) {
                0 => clock.advance(secs(1)),
                1 => limiter.sweep(),
                wait => {
                    if let Ok(call) = limiter
                        .request(&key)
                        .cost(cost)
                        .reserve_within(secs((wait % 4).into()))
                    {
                        let actual = fastrand::u64(..=cost);
                        kept.push((key, call.ready_at(), actual));
                        call.settle(actual);
                    }
                }
            }
        }
        kept
    })
    .concat();
    kept.sort_unstable();
    for (limit, per) in LIMITS {
        let used_from = |first: usize| -> u64 {
            let (key, start, _) = kept[first];
            let span = kept[first..]
                .iter()
                .take_while(|call| call.0 == key && call.1 < start + secs(per));
            span.map(|call| call.2).sum()
        };
        let most = (0..kept.len()).map(used_from).max().unwrap();
        assert!(limit * 2 / 3 < most && most <= limit, "{most} of {limit}");
    }
}

#[test]
fn refunds_that_race_charges_leave_exactly_what_was_kept() {
    const LIMIT: u64 = 1 << 30;
    let (clock, kept) = (ManualClock::default(), [(); 2].map(|()| AtomicU64::new(0)));
    let builder = RateLimiter::<usize>::builder(LIMIT, secs(60));
    let limiter = builder.clock(Stalling(clock.clone())).build().unwrap();
    let cancelled = on_threads(4, |_| {
        let (mut held, mut cancelled) = (Vec::new(), 0);
        for _ in 0..5_000 {
            clock.advance(Duration::from_nanos(fastrand::u64(..2)));
            // Key 1 keeps nothing, so its entry comes and goes.
            let (key, cost) = (fastrand::usize(..2), fastrand::u64(..5));
            if key == 0 && limiter.check(&0).is_allowed() {
                kept[0].fetch_add(1, Relaxed);
            }
            held.push((key, limiter.request(&key).cost(cost).reserve().unwrap()));
            while held.len() > fastrand::usize(..200) {
                let (key, call) = held.swap_remove(fastrand::usize(..held.len()));
                let actual = if key == 0 { fastrand::u64(..7) } else { 0 };
                kept[key].fetch_add(actual, Relaxed);
                cancelled += u64::from(actual == 0);
                call.settle(actual);
            }
        }
        cancelled + held.into_iter().map(|(_, call)| call.cancel()).count() as u64
    });
    assert_eq!(
        [0, 1].map(|key| LIMIT - limiter.peek(&key).remaining()),
        kept.map(AtomicU64::into_inner)
    );
    assert_eq!(
        (limiter.stats().removed, limiter.key_count()),
        (cancelled.iter().sum(), 1)
    );
}
