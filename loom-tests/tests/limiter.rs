//! `RateLimiter`'s ring and its replacement. Under loom a ring holds up to three calls, and a new one has
//! room for no more than it is given.
#![cfg(crossbeam_loom)]

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use loom::sync::atomic::{AtomicU64, Ordering};
use transom::{Clock, ManualClock, RateLimiter, Timestamp};
use transom_loom_tests::{FixedHasher, Payload, flush_epoch, model, spawn, unexplored};

const AGE: Duration = Duration::from_secs(10);

fn at(secs: u64) -> Timestamp {
    Timestamp::from_secs(secs)
}

fn limiter(limit: u64, used: u64, clock: &(impl Clock + Clone)) -> RateLimiter<u64, FixedHasher> {
    unexplored(|| {
        let builder = RateLimiter::builder(limit, AGE).hasher(FixedHasher::Spread);
        let limiter = builder.clock(clock.clone()).build().unwrap();
        (0..used).for_each(|_| assert!(limiter.check(&1).is_allowed()));
        limiter
    })
}

#[test]
fn one_of_two_callers_gets_the_last_permit() {
    // The race is for a new key, and for a larger ring.
    for used in 0..3 {
        model(move || {
            let limiter = limiter(used + 1, used, &ManualClock::default());
            let other = limiter.clone();
            let rival = spawn(move || other.check(&1).is_allowed());
            assert_ne!(limiter.check(&1).is_allowed(), rival.join());
            unexplored(|| drop(limiter));
        });
    }
}

#[test]
fn a_call_that_stalls_while_its_key_is_freed_is_not_recorded_in_the_past() {
    model(|| {
        let clock = ManualClock::default();
        let limiter = limiter(1, 1, &clock);
        clock.advance_to(at(5));
        let other = limiter.clone();
        let caller = spawn(move || other.check(&1).is_allowed());
        clock.advance_to(at(10));
        limiter.sweep();
        let allowed = caller.join();
        unexplored(|| {
            assert_eq!(limiter.peek(&1).retry_after(), allowed.then_some(AGE));
            drop(limiter);
        });
    });
}

#[test]
fn one_of_two_callers_gets_a_cell_that_has_come_free() {
    model(|| {
        let clock = ManualClock::default();
        let limiter = limiter(1, 1, &clock);
        clock.advance_to(at(10));
        let other = limiter.clone();
        let rival = spawn(move || other.check(&1).is_allowed());
        assert_ne!(limiter.check(&1).is_allowed(), rival.join());
        unexplored(|| drop(limiter));
    });
}

#[test]
fn a_stalled_caller_takes_no_cell_that_has_been_reused() {
    model(|| {
        let clock = ManualClock::default();
        let limiter = limiter(1, 1, &clock);
        clock.advance_to(at(10));
        let other = limiter.clone();
        let reserve = |limiter: &RateLimiter<_, _>| {
            limiter
                .request(&1)
                .reserve()
                .ok()
                .map(|call| call.ready_at())
        };
        let stalled = spawn(move || reserve(&other));
        // The third call brings the first one's cell back to the same lap.
        let mut times: Vec<_> = [10, 20, 30]
            .map(|second| {
                clock.advance_to(at(second));
                reserve(&limiter)
            })
            .into();
        times.push(stalled.join());
        let mut times: Vec<_> = times.into_iter().flatten().collect();
        times.sort();
        assert_eq!(times, [10, 20, 30].map(at));
        unexplored(|| drop(limiter));
    });
}

#[test]
fn a_peek_sees_one_state_of_a_ring_that_goes_round() {
    model(|| {
        let clock = ManualClock::default();
        let limiter = limiter(2, 2, &clock);
        clock.advance_to(at(10));
        let other = limiter.clone();
        let peeker = spawn(move || other.request(&1).limits(&[100]).peek().remaining());
        // A caller that is already pinned gets no fence from the epoch.
        let pinned = crossbeam_epoch::pin();
        for (second, cost) in [(10, 3), (10, 4), (20, 20)] {
            clock.advance_to(at(second));
            assert!(limiter.check_with(&1, cost, 100).is_allowed());
        }
        drop(pinned);
        let used = 100 - peeker.join();
        assert!([0, 3, 7, 20].contains(&used), "{used}");
        unexplored(|| drop(limiter));
    });
}

#[test]
fn a_save_has_one_state_of_a_ring_that_goes_round() {
    model(|| {
        let clock = ManualClock::default();
        let limiter = limiter(2, 2, &clock);
        clock.advance_to(at(10));
        let other = limiter.clone();
        let saver = spawn(move || {
            let mut bytes = Vec::new();
            other.save(&mut bytes).unwrap();
            bytes
        });
        for cost in [3, 4] {
            assert!(limiter.check_with(&1, cost, 100).is_allowed());
        }
        let bytes = saver.join();
        unexplored(|| {
            let builder = RateLimiter::<u64>::builder(100, AGE).hasher(FixedHasher::Spread);
            let restored = builder.clock(clock).restore(&bytes[..]).unwrap();
            let used = 100 - restored.peek(&1).remaining();
            assert!([0, 3, 7].contains(&used), "{used}");
            drop((limiter, restored));
        });
    });
}

#[test]
fn a_refusal_does_not_miss_a_refund() {
    /// Unlike a manual clock, it shows a reader all that came before the time that it reads.
    struct Seconds(AtomicU64);

    impl Clock for Seconds {
        fn now(&self) -> Timestamp {
            at(self.0.load(Ordering::Acquire))
        }

        fn is_monotonic(&self) -> bool {
            true
        }
    }

    model(|| {
        let clock = Arc::new(Seconds(AtomicU64::new(0)));
        let limiter = limiter(2, 1, &clock);
        let call = unexplored(|| limiter.request(&1).reserve().unwrap());
        let other = limiter.clone();
        // Unlike `peek`, this reads the clock after the ring.
        let peeker = spawn(move || other.iter().next()?.1.retry_after());
        call.cancel();
        clock.0.store(1, Ordering::Release);
        // A wait of nine seconds would be the old state at the new time.
        assert!([None, Some(AGE)].contains(&peeker.join()));
        unexplored(|| drop(limiter));
    });
}

#[test]
fn a_correction_and_a_call_that_grows_the_key_both_count() {
    // The call needs a larger ring, or a ledger.
    for used in [0, 2] {
        model(move || {
            let limiter = limiter(10, used, &ManualClock::default());
            let call = unexplored(|| limiter.request(&1).cost(2).reserve().unwrap());
            let settler = spawn(move || {
                call.settle(5);
                flush_epoch();
            });
            let remaining = limiter.check(&1).remaining();
            assert!([7 - used, 4 - used].contains(&remaining));
            settler.join();
            unexplored(|| {
                assert_eq!(limiter.peek(&1).remaining(), 4 - used);
                drop(limiter);
            });
        });
    }
}

#[test]
fn a_correction_and_an_append_both_count() {
    model(|| {
        let clock = ManualClock::default();
        let limiter = limiter(10, 1, &clock);
        clock.advance_to(at(5));
        let call = unexplored(|| limiter.request(&1).reserve().unwrap());
        clock.advance_to(at(10));
        let settler = spawn(move || call.settle(5));
        assert!(limiter.check(&1).is_allowed());
        settler.join();
        unexplored(|| {
            assert_eq!(
                (limiter.peek(&1).remaining(), limiter.stats().expired),
                (4, 1)
            );
            drop(limiter);
        });
    });
}

#[test]
fn a_call_leaves_once_when_it_is_corrected_as_it_expires() {
    // An excess may be charged at the later time, and then keeps its key for a span.
    for (actual, end) in [(0, 10), (2, 20)] {
        model(move || {
            let clock = ManualClock::default();
            let (limiter, call) = unexplored(|| {
                let builder =
                    RateLimiter::<Payload>::builder(5, AGE).hasher(FixedHasher::default());
                let limiter = builder.clock(clock.clone()).build().unwrap();
                let call = limiter.request(&Payload::new(1)).reserve().unwrap();
                (limiter, call)
            });
            let settler = spawn(move || call.settle(actual));
            clock.advance_to(at(10));
            limiter.sweep();
            settler.join();
            unexplored(|| {
                clock.advance_to(at(end));
                limiter.sweep();
                assert_eq!((limiter.stats().gone(), limiter.key_count()), (1, 0));
                drop(limiter);
            });
        });
    }
}

#[test]
fn two_bookings_get_two_times() {
    model(|| {
        let limiter = limiter(1, 1, &ManualClock::default());
        let book = |limiter: &RateLimiter<_, _>| {
            limiter
                .request(&1)
                .reserve_within(2 * AGE)
                .unwrap()
                .ready_at()
        };
        let other = limiter.clone();
        let rival = spawn(move || book(&other));
        let mut times = [book(&limiter), rival.join()];
        times.sort();
        assert_eq!(times, [10, 20].map(at));
        unexplored(|| drop(limiter));
    });
}

/// Notes that a task has been woken. Loom does not see it, so it orders nothing.
#[derive(Default)]
struct Flag(std::sync::atomic::AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn a_refund_is_not_missed_by_a_waiter_that_is_going_to_sleep() {
    // A waiter needs a timer. This one never fires, since the runtime never runs.
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().build().unwrap();
    let _entered = runtime.enter();
    for removes in [false, true] {
        model(move || {
            let limiter = limiter(2, 1, &ManualClock::default());
            let call = unexplored(|| limiter.request(&1).reserve().unwrap());
            let other = limiter.clone();
            let refunder = spawn(move || match removes {
                true => assert!(other.remove(&1)),
                false => call.cancel(),
            });
            let flag = Arc::new(Flag::default());
            let waker = Waker::from(Arc::clone(&flag));
            let mut waiter = Box::pin(limiter.request(&1).acquire(2 * AGE));
            let mut is_served = || {
                let poll = waiter.as_mut().poll(&mut Context::from_waker(&waker));
                matches!(poll, Poll::Ready(Ok(_)))
            };
            // A task that is woken may run at once, before the refund has gone on.
            let mut is_done = is_served();
            is_done = is_done || flag.0.swap(false, Ordering::Relaxed) && is_served();
            refunder.join();
            unexplored(|| {
                assert!(is_done || flag.0.load(Ordering::Relaxed) && is_served());
                assert_eq!(limiter.peek(&1).remaining(), removes.into());
            });
            unexplored(|| drop(waiter));
            unexplored(|| drop(limiter));
        });
    }
}

#[test]
fn a_waiter_that_is_being_served_counts_once_while_another_leaves() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().build().unwrap();
    let _entered = runtime.enter();
    model(|| {
        let limiter = limiter(3, 0, &ManualClock::default());
        let call = unexplored(|| limiter.request(&1).cost(3).reserve().unwrap());
        let mut task = Context::from_waker(Waker::noop());
        let [mut first, second] = [2, 1].map(|cost| {
            let other = limiter.clone();
            let mut waiter =
                Box::pin(async move { other.request(&1).cost(cost).acquire(9 * AGE).await });
            assert!(unexplored(|| waiter.as_mut().poll(&mut task)).is_pending());
            waiter
        });
        unexplored(|| call.cancel());
        let other = limiter.clone();
        let rival = spawn(move || {
            drop(second);
            other.peek(&1).retry_after()
        });
        let served = first.as_mut().poll(&mut task);
        // There is room for the first waiter and one more.
        assert!(rival.join() < Some(AGE));
        assert!(matches!(served, Poll::Ready(Ok(_))));
        unexplored(|| drop((served, first, limiter)));
    });
}

#[test]
fn an_excess_is_charged_although_its_key_expires_meanwhile() {
    for has_entry in [false, true] {
        model(move || {
            let clock = ManualClock::default();
            let limiter = limiter(5, has_entry.into(), &clock);
            let other = limiter.clone();
            let caller = spawn(move || other.request(&1).reserve().unwrap());
            clock.advance_to(at(10));
            limiter.sweep();
            let call = caller.join();
            unexplored(|| {
                let counted = u64::from(call.ready_at() == at(10));
                call.settle(4);
                let used = limiter.peek(&1).used();
                assert_eq!((used, limiter.key_count()), (3 + counted, 1));
                drop(limiter);
            });
        });
    }
}

#[test]
fn an_excess_and_a_call_bring_a_key_back_once() {
    model(|| {
        let clock = ManualClock::default();
        let limiter = limiter(5, 0, &clock);
        let call = unexplored(|| {
            let call = limiter.request(&1).reserve().unwrap();
            clock.advance_to(at(10));
            limiter.sweep();
            call
        });
        let settler = spawn(move || call.settle(3));
        assert!(limiter.check(&1).is_allowed());
        settler.join();
        unexplored(|| {
            assert_eq!((limiter.peek(&1).used(), limiter.key_count()), (3, 1));
            drop(limiter);
        });
    });
}
