//! The line of tasks that wait on one key, as they and their neighbours see it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, advance, sleep, timeout};
use transom::{ManualClock, RateLimiter, Refusal, Timestamp, TokioClock};

use crate::common::{alone, heap, secs};
use crate::{Task, paused_runtime};

const FOREVER: Duration = Duration::MAX;

const fn millis(n: u64) -> Duration {
    Duration::from_millis(n)
}

fn limiter(limit: u64, per: u64) -> RateLimiter<u8> {
    let builder = RateLimiter::builder(limit, secs(per));
    builder.clock(TokioClock::new()).build().unwrap()
}

/// Starts a task that waits for `cost`. It gives how long that took, as an error if it was refused.
async fn waiter(
    limiter: &RateLimiter<u8>,
    cost: u64,
    max_wait: Duration,
) -> JoinHandle<Result<Duration, Duration>> {
    let (limiter, start) = (limiter.clone(), Instant::now());
    let task = tokio::spawn(async move {
        let answer = limiter.request(&0).cost(cost).acquire(max_wait).await;
        answer.map(|_| start.elapsed()).map_err(|_| start.elapsed())
    });
    tokio::task::yield_now().await;
    task
}

/// The most of `times`, which are in order, in any `span`.
fn most_in(span: Duration, times: &[Timestamp]) -> usize {
    let from = |first: usize| times[first..].partition_point(|&time| time < times[first] + span);
    (0..times.len()).map(from).max().unwrap()
}

#[tokio::test(start_paused = true)]
async fn no_span_holds_too_many_returns_after_a_stall() {
    for (before, stall) in [(10, 3_500), (990, 50)] {
        let (limiter, mut tasks) = (limiter(10, 1), JoinSet::new());
        for _ in 0..60 {
            let limiter = limiter.clone();
            tasks.spawn(async move {
                limiter.request(&0).acquire(FOREVER).await.unwrap();
                limiter.now()
            });
        }
        sleep(millis(before)).await;
        advance(millis(stall)).await;
        let mut returns = tasks.join_all().await;
        returns.sort();
        assert_eq!(most_in(secs(1), &returns), 10);
    }
}

#[tokio::test(start_paused = true)]
async fn the_full_limit_is_served_to_callers_that_give_up_early() {
    let (limiter, mut tasks) = (limiter(10, 1), JoinSet::new());
    for _ in 0..50 * 60 {
        let limiter = limiter.clone();
        tasks.spawn(async move {
            let answer = timeout(secs(1), limiter.request(&0).acquire(secs(30))).await;
            usize::from(matches!(answer, Ok(Ok(_))))
        });
        sleep(millis(20)).await;
    }
    let served: usize = tasks.join_all().await.into_iter().sum();
    assert!((600..=610).contains(&served), "{served}");
}

#[tokio::test(start_paused = true)]
async fn what_an_estimate_does_not_use_goes_to_those_that_wait() {
    let (limiter, used) = (limiter(1_000_000, 60), Arc::new(AtomicU64::new(0)));
    let mut workers = JoinSet::new();
    for _ in 0..300 {
        let (limiter, used) = (limiter.clone(), Arc::clone(&used));
        workers.spawn(async move {
            loop {
                let estimate = limiter.request(&0).cost(4_000).acquire(FOREVER).await;
                sleep(secs(2)).await;
                estimate.unwrap().settle(500);
                used.fetch_add(500, Relaxed);
            }
        });
    }
    sleep(secs(5 * 60)).await;
    let each_minute = used.load(Relaxed) / 5;
    assert!(
        (750_000..=1_000_000).contains(&each_minute),
        "{each_minute}"
    );
}

#[tokio::test(start_paused = true)]
async fn the_next_goes_as_soon_as_a_waiter_is_dropped() {
    let limiter = limiter(100, 60);
    assert!(limiter.check_n(&0, 10).is_allowed());
    let large = waiter(&limiter, 95, FOREVER).await;
    let small = waiter(&limiter, 1, FOREVER).await;
    sleep(secs(1)).await;
    large.abort();
    assert_eq!(small.await.unwrap(), Ok(secs(1)));
    assert_eq!(limiter.peek(&0).remaining(), 89);
}

#[tokio::test(start_paused = true)]
async fn room_from_a_refund_or_a_removal_goes_to_the_line_at_once() {
    for way in 0..4 {
        let limiter = limiter(10, 60);
        let [call, other] = [9, 1].map(|cost| limiter.request(&0).cost(cost).reserve().unwrap());
        let first = waiter(&limiter, 4, FOREVER).await;
        let second = waiter(&limiter, 4, FOREVER).await;
        sleep(millis(1_234)).await;
        match way {
            0 => call.settle(1),
            1 => call.cancel(),
            2 => assert!(limiter.remove(&0)),
            _ => limiter.clear(),
        }
        assert!(!limiter.check(&0).is_allowed());
        assert_eq!(first.await.unwrap(), Ok(millis(1_234)));
        assert_eq!(second.await.unwrap(), Ok(millis(1_234)));
        // A removal ends the key's reservations, although the line keeps the key.
        other.settle(2);
        assert_eq!(limiter.peek(&0).remaining(), [0, 0, 2, 2][way]);
        assert!(limiter.remove(&0));
        let stats = limiter.stats();
        assert_eq!((stats.accepted, stats.removed), (4, 4));
    }
}

#[tokio::test(start_paused = true)]
async fn checks_queue_behind_a_waiter_also_once_every_call_has_expired() {
    let limiter = limiter(10, 60);
    assert!(limiter.check(&0).is_allowed());
    let mut large = Task::started(limiter.request(&0).cost(10).acquire(FOREVER));
    // The bound goes by the total, as if the waiter could be served in parts.
    let refusal = limiter.check(&0);
    assert_eq!(
        (refusal.remaining(), refusal.retry_after()),
        (0, Some(secs(60)))
    );
    assert_eq!(refusal.reset_after(), secs(60));
    assert!(limiter.check_n(&0, 0).is_allowed() && limiter.check(&1).is_allowed());
    advance(secs(100)).await;
    limiter.sweep();
    assert_eq!(limiter.check(&0).retry_after(), Some(secs(60)));
    assert!(large.poll().is_ready());
    assert_eq!(limiter.stats().refused, 2);
}

#[tokio::test(start_paused = true)]
async fn it_refuses_at_once_what_cannot_be_in_time_and_otherwise_when_time_is_up() {
    let limiter = limiter(10, 60);
    let call = limiter.request(&0).cost(10).reserve().unwrap();
    let never = limiter.request(&0).cost(11).acquire(FOREVER).await;
    assert_eq!(never.unwrap_err().reason(), Some(Refusal::NeverFits));
    let first = waiter(&limiter, 6, secs(70)).await;
    let second = waiter(&limiter, 4, secs(65)).await;
    let hopeless = waiter(&limiter, 1, secs(119)).await;
    assert_eq!(hopeless.await.unwrap(), Err(secs(0)));
    sleep(secs(30)).await;
    call.settle(20);
    assert_eq!(second.await.unwrap(), Err(secs(65)));
    assert_eq!(first.await.unwrap(), Err(secs(70)));
    assert_eq!(limiter.stats().refused, 4);
}

#[tokio::test(start_paused = true)]
async fn waiters_with_a_larger_limit_do_not_make_the_wait_seem_long() {
    let limiter = limiter(10, 60);
    assert!(limiter.check_with(&0, 1_000, 1_000).is_allowed());
    let paid = limiter.request(&0).cost(500).limits(&[1_000]);
    let (paid, free) = tokio::join!(
        biased;
        paid.acquire(FOREVER),
        limiter.request(&0).acquire(secs(120))
    );
    assert_eq!(
        free.unwrap().ready_at(),
        paid.unwrap().ready_at() + secs(60)
    );
}

#[tokio::test(start_paused = true)]
async fn waiters_that_are_polled_late_are_served_in_order_while_they_fit() {
    let limiter = limiter(3, 1);
    assert!(limiter.check_n(&0, 3).is_allowed());
    let mut waiters = Vec::new();
    for _ in 0..6 {
        waiters.push(waiter(&limiter, 1, secs(2)).await);
    }
    advance(secs(10)).await;
    for (place, waiter) in waiters.into_iter().enumerate() {
        let late = secs(10);
        let expected = if place < 3 { Ok(late) } else { Err(late) };
        assert_eq!(waiter.await.unwrap(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn waiters_that_nobody_polls_hold_the_key_only_for_their_max_wait() {
    let limiter = limiter(10, 1);
    let stuck = |max_wait| Task::started(limiter.request(&0).acquire(secs(max_wait)));
    assert!(limiter.check_n(&0, 10).is_allowed());
    let _stuck = [5, 3, 7, 2].map(stuck);
    let behind = waiter(&limiter, 10, FOREVER).await;
    assert_eq!(behind.await.unwrap(), Ok(secs(7) + millis(1)));

    let _last = stuck(5);
    sleep(secs(5) - millis(1)).await;
    assert!(!limiter.peek(&0).is_allowed());
    sleep(millis(1)).await;
    assert_eq!(limiter.peek(&0).remaining(), 10);
    limiter.sweep();
    assert_eq!(limiter.key_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn waiters_and_bookings_keep_their_order() {
    let (limiter, start) = (limiter(10, 60), Instant::now());
    let book = |cost| {
        let booking = limiter.request(&0).cost(cost).reserve_within(FOREVER);
        let wait = booking
            .as_ref()
            .unwrap()
            .ready_at()
            .duration_since(limiter.now());
        (booking.unwrap(), (start.elapsed() + wait).as_secs())
    };
    assert!(limiter.check(&0).is_allowed());
    let (_, earlier) = book(10);
    let first = waiter(&limiter, 6, FOREVER).await;
    let (_, later) = book(10);
    assert_eq!([earlier, later], [60, 180]);
    assert_eq!(first.await.unwrap(), Ok(secs(120)));

    // One that has missed its turn does not crowd a booking.
    sleep(secs(60)).await;
    let second = waiter(&limiter, 6, FOREVER).await;
    assert_eq!(book(10).1, 300);
    advance(secs(61)).await;
    assert_eq!(second.await.unwrap(), Ok(secs(180)));
}

/// How often `waiters` tasks are polled, and read the clock, when every other one gives up.
async fn work_of(waiters: u64) -> (u64, u64) {
    let [polls, readings] = [(); 2].map(|()| Arc::new(AtomicU64::new(0)));
    let (clock, count) = (TokioClock::new(), Arc::clone(&readings));
    let counting = move || {
        count.fetch_add(1, Relaxed);
        clock.now()
    };
    let builder = RateLimiter::<u8>::builder(10, secs(1)).clock(counting);
    let (limiter, mut tasks) = (builder.build().unwrap(), JoinSet::new());
    for number in 0..waiters {
        let (limiter, polls) = (limiter.clone(), Arc::clone(&polls));
        tasks.spawn(async move {
            let mut acquire = pin!(limiter.request(&0).acquire(secs(waiters)));
            let counted = poll_fn(|task| {
                polls.fetch_add(1, Relaxed);
                acquire.as_mut().poll(task)
            });
            // In no order, and all before their turn.
            let patience = [FOREVER, millis(number * 7_919 % (40 * number + 1))];
            let answer = timeout(patience[number as usize % 2], counted).await;
            u64::from(answer.is_ok_and(|answer| answer.is_ok()))
        });
    }
    let served: u64 = tasks.join_all().await.into_iter().sum();
    assert!(
        (waiters / 2..waiters / 2 + 20).contains(&served),
        "{served}"
    );
    (polls.load(Relaxed), readings.load(Relaxed))
}

#[test]
fn the_work_is_in_proportion_to_the_waiters() {
    alone(|| {
        let [few, many] = [1_000, 10_000].map(|waiters| {
            let runtime = paused_runtime();
            let meter = heap::Meter::new();
            let (polls, readings) = meter.watch(|| runtime.block_on(work_of(waiters)));
            [polls, readings, meter.total() as u64]
        });
        let is_linear = |(few, many): (&u64, &u64)| *many < 11 * few;
        assert!(few.iter().zip(&many).all(is_linear), "{few:?} {many:?}");
        assert!(many[0] < 5 * 10_000, "{many:?}");
    });
}

#[tokio::test(start_paused = true)]
async fn a_line_moves_on_a_clock_that_wakes_nobody() {
    let clock = ManualClock::default();
    let builder = RateLimiter::builder(2, secs(3_600)).clock(clock.clone());
    let limiter = builder.build().unwrap();
    assert!(limiter.check_n(&0, 2).is_allowed());
    let first = waiter(&limiter, 1, secs(3_600)).await;
    let second = waiter(&limiter, 1, secs(3_600)).await;
    sleep(secs(1)).await;
    clock.advance(secs(3_600));
    for waiter in [first, second] {
        assert!(waiter.await.unwrap().unwrap() <= secs(1) + millis(50));
    }
}

#[test]
fn tasks_on_many_threads_are_all_served_and_never_too_fast() {
    const LIMIT: usize = 20;
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(4).enable_time().build().unwrap();
    let limiter = RateLimiter::<u8>::builder(LIMIT as u64, millis(10));
    let (limiter, mut tasks) = (limiter.build().unwrap(), JoinSet::new());
    for _ in 0..64 {
        let limiter = limiter.clone();
        let work = async move {
            let mut kept = Vec::new();
            while kept.len() < 20 {
                let (asked, request) = (limiter.now(), limiter.request(&0));
                let call = match fastrand::u8(..4) {
                    0 => request.reserve().ok(),
                    1 => (timeout(millis(2), request.acquire(FOREVER)).await.ok())
                        .map(Result::unwrap),
                    2 => request.acquire(millis(30)).await.ok(),
                    _ => Some(request.acquire(FOREVER).await.unwrap()),
                };
                let Some(call) = call else { continue };
                assert!((asked..=limiter.now()).contains(&call.ready_at()));
                match fastrand::bool() {
                    true => kept.push(call.ready_at()),
                    false => call.cancel(),
                }
            }
            kept
        };
        tasks.spawn_on(work, runtime.handle());
    }
    let mut kept = runtime.block_on(tasks.join_all()).concat();
    kept.sort();
    assert!(most_in(millis(10), &kept) <= LIMIT);
    // No line is left to hold a call up.
    limiter.clear();
    assert_eq!(limiter.key_count(), 0);
    assert_eq!(limiter.peek(&0).remaining(), LIMIT as u64);
}
