//! Waiting for a set's member to fall due.

use std::hash::Hash;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::Duration;

use tokio::task::{JoinSet, yield_now};
use tokio::time::{Instant, advance, sleep, timeout};
use transom::{ManualClock, TokioClock, WindowSet, WindowSetBuilder};

use crate::common::{at, secs};
use crate::{Flag, Task};

const fn millis(n: u64) -> Duration {
    Duration::from_millis(n)
}

fn builder<M: Hash + Eq + Send + Sync + 'static>() -> WindowSetBuilder<M> {
    let builder = WindowSet::builder().max_age(Duration::MAX);
    builder.max_skew(Duration::MAX)
}

fn delays() -> WindowSet<u64> {
    builder().clock(TokioClock::new()).build().unwrap()
}

fn schedule(set: &WindowSet<u64>, member: u64, delay: Duration) {
    set.overwrite_at(set.now() + delay, member).unwrap();
}

/// Starts tasks that each take one member, and give it with the milliseconds that they waited.
async fn consumers(set: &WindowSet<u64>, count: usize) -> JoinSet<(u64, u128)> {
    let (mut tasks, start) = (JoinSet::new(), Instant::now());
    for _ in 0..count {
        let set = set.clone();
        tasks.spawn(async move { (set.pop_async().await.1, start.elapsed().as_millis()) });
        yield_now().await;
    }
    tasks
}

async fn all_taken(tasks: JoinSet<(u64, u128)>) -> Vec<(u64, u128)> {
    let mut taken = timeout(secs(600), tasks.join_all()).await.unwrap();
    taken.sort_unstable();
    taken
}

#[tokio::test(start_paused = true)]
async fn each_member_is_taken_at_its_time_by_one_of_the_consumers() {
    let set = delays();
    let tasks = consumers(&set, 5).await;
    for (member, delay) in [(5, 90_000), (2, 300), (1, 0), (3, 300), (4, 310)] {
        schedule(&set, member, millis(delay));
    }
    let expected = [(1, 0), (2, 300), (3, 300), (4, 310), (5, 90_000)];
    assert_eq!(all_taken(tasks).await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_consumer_wakes_for_a_member_that_is_put_ahead_of_the_one_it_waited_for() {
    // Member 1 is moved, and member 2 is added. The write may wake any of the consumers.
    for (member, count) in [(1, 1), (2, 1), (1, 3), (2, 3)] {
        let set = delays();
        schedule(&set, 1, secs(3_600));
        let mut tasks = consumers(&set, count).await;
        sleep(millis(5_010)).await;
        schedule(&set, member, millis(7));
        assert_eq!(tasks.join_next().await.unwrap().unwrap(), (member, 5_017));
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_is_put_off_or_removed_is_not_taken_at_its_old_time() {
    let set = delays();
    (1..=3).for_each(|member| schedule(&set, member, millis(100 * member)));
    let tasks = consumers(&set, 2).await;
    schedule(&set, 1, millis(450));
    assert!(set.remove(&2));
    assert_eq!(all_taken(tasks).await, [(1, 450), (3, 300)]);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_consumer_loses_no_member_and_hands_its_watch_on() {
    // It is dropped before the write, once woken, while it watches, and with its timer run out.
    for steps in 0..4 {
        let set = delays();
        let mut first = Some(Task::started(set.pop_async())).filter(|_| steps > 0);
        let second = consumers(&set, 1).await;
        schedule(&set, 7, millis(20));
        if steps > 1 {
            assert!(first.as_mut().unwrap().poll().is_pending());
        }
        if steps > 2 {
            advance(millis(20)).await;
            assert!(first.as_ref().unwrap().is_woken());
        }
        drop(first);
        assert_eq!(all_taken(second).await, [(7, 20)], "after {steps} steps");
    }
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_is_dropped_as_it_yields_takes_no_member() {
    let (set, mut taken) = (delays(), 0);
    (0..1_000).for_each(|member| _ = set.insert(member));
    let poll_once = || {
        let mut task = std::task::Context::from_waker(std::task::Waker::noop());
        std::pin::pin!(set.pop_async()).poll(&mut task)
    };
    while let Poll::Ready((_, member)) = poll_once() {
        assert_eq!(member, taken);
        taken += 1;
    }
    assert!((1..1_000).contains(&taken) && set.len() as u64 == 1_000 - taken);
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_nobody_polls_holds_a_member_up_for_a_second_at_most() {
    let set = delays();
    schedule(&set, 7, millis(20));
    let _watching = Task::started(set.pop_async());
    assert_eq!(all_taken(consumers(&set, 1).await).await, [(7, 1_000)]);
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_found_the_set_empty_stands_in_for_one_that_nobody_polls() {
    // The write wakes the first, which is polled no more, or only until it watches.
    for is_watching in [false, true] {
        let set = delays();
        let mut first = Task::started(set.pop_async());
        let second = consumers(&set, 1).await;
        schedule(&set, 7, millis(20));
        assert!(!is_watching || first.poll().is_pending());
        assert_eq!(all_taken(second).await, [(7, 1_000)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_wakes_a_consumer_before_it_runs_a_listener() {
    let (flag, (sender, was_woken)) = (Arc::new(OnceLock::<Arc<Flag>>::new()), mpsc::channel());
    let consumers_flag = Arc::clone(&flag);
    let set = builder::<u64>()
        .clock(TokioClock::new())
        .on_remove(move |_| _ = sender.send(consumers_flag.get().map(|flag| flag.0.load(Relaxed))))
        .build()
        .unwrap();
    set.insert_with_ttl(7, secs(1));
    advance(secs(2)).await;
    let consumer = Task::started(set.pop_async());
    flag.get_or_init(|| Arc::clone(&consumer.flag));
    // It takes the place of the expired member, and reports that.
    assert!(set.insert(7));
    assert_eq!(Vec::from_iter(was_woken.try_iter()), [Some(true)]);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_falls_due_wakes_few_of_the_consumers() {
    const MEMBERS: u64 = 200;
    let (clock, readings) = (TokioClock::new(), Arc::new(AtomicU64::new(0)));
    let count = Arc::clone(&readings);
    let counting = move || {
        count.fetch_add(1, Relaxed);
        clock.now()
    };
    let set = builder().clock(counting).build().unwrap();
    (1..=MEMBERS).for_each(|member| schedule(&set, member, millis(member)));
    let tasks = consumers(&set, MEMBERS as usize).await;
    readings.store(0, Relaxed);
    let on_time = (1..=MEMBERS).map(|member| (member, member.into()));
    assert_eq!(all_taken(tasks).await, Vec::from_iter(on_time));
    let each = readings.load(Relaxed) / MEMBERS;
    assert!(each < 20, "{each} readings of the clock for each member");
}

#[tokio::test(start_paused = true)]
async fn a_consumer_follows_a_clock_that_wakes_nobody() {
    let clock = ManualClock::default();
    let set = builder().clock(clock.clone()).build().unwrap();
    set.overwrite_at(at(3_600), 7).unwrap();
    let tasks = consumers(&set, 1).await;
    sleep(millis(10_010)).await;
    clock.advance_to(at(3_600));
    assert_eq!(all_taken(tasks).await, [(7, 10_050)]);
}

/// The manual's recipe, in milliseconds.
#[tokio::test]
async fn delayed_retries_work_on_the_default_clock() {
    let jobs = builder::<(u64, u32)>().build().unwrap();
    let next_week = jobs.now() + secs(7 * 86_400);
    jobs.overwrite_at(next_week, (18, 0)).unwrap();
    jobs.insert((17, 0));
    for attempt in 0..4 {
        let (due, (job, failures)) = timeout(secs(60), jobs.pop_async()).await.unwrap();
        assert!((job, failures) == (17, attempt) && due <= jobs.now());
        if failures < 3 {
            let retry_at = jobs.now() + millis(2 << failures);
            jobs.overwrite_at(retry_at, (job, failures + 1)).unwrap();
        }
    }
    assert_eq!(jobs.pop_until(next_week), Some((next_week, (18, 0))));
    assert!(jobs.is_empty());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn each_member_reaches_one_of_the_consumers_while_others_keep_giving_up() {
    const MEMBERS: u64 = 600;
    let set = builder::<u64>().build().unwrap();
    let ((sender, received), mut tasks) = (mpsc::channel(), JoinSet::new());
    for patience in [Duration::MAX, Duration::ZERO, millis(1)] {
        let (set, sender) = (set.clone(), sender.clone());
        tasks.spawn(async move {
            loop {
                if let Ok((_, member)) = timeout(patience, set.pop_async()).await {
                    _ = sender.send(member);
                }
            }
        });
    }
    // Each write waits for the last member, so one that was lost would hold up all the rest.
    let producer = thread::spawn(move || {
        (0..MEMBERS).all(|member| {
            schedule(&set, member, Duration::from_micros(member % 3 * 200));
            received.recv_timeout(secs(60)) == Ok(member)
        })
    });
    assert!(producer.join().unwrap());
}

struct Faulty;

impl Wake for Faulty {
    fn wake(self: Arc<Self>) {
        std::panic::resume_unwind(Box::new(()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_consumer_keeps_its_member_although_the_next_ones_wakers_panic() {
    let meanwhile = Arc::new(Mutex::new(None::<Box<dyn FnOnce() + Send>>));
    let hook = Arc::clone(&meanwhile);
    let clock = move || {
        let work = hook.lock().unwrap().take();
        work.into_iter().for_each(|work| work());
        at(10)
    };
    let set = builder::<u64>().clock(clock).build().unwrap();
    let mut first = Task::started(set.pop_async());
    set.overwrite_at(at(20), 7).unwrap();

    // It is woken again during its next look. It passes that on to one task, and hands over to the other.
    let consumer = |set: WindowSet<u64>| Box::pin(async move { set.pop_async().await });
    let others = Arc::new(Mutex::new([set.clone(), set.clone()].map(consumer)));
    let (waiting, writer) = (Arc::clone(&others), set.clone());
    *meanwhile.lock().unwrap() = Some(Box::new(move || {
        let waker = Waker::from(Arc::new(Faulty));
        for other in &mut *waiting.lock().unwrap() {
            let polled = other.as_mut().poll(&mut Context::from_waker(&waker));
            assert!(polled.is_pending());
        }
        writer.overwrite_at(at(10), 7).unwrap();
    }));
    assert_eq!(first.poll(), Poll::Ready((at(10), 7)));
}
