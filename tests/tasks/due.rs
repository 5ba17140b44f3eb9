//! Waiting for a sweep's work.

use std::time::Duration;

use tokio::time::{Instant, advance, sleep, timeout};
use transom::{
    Delivery, ManualClock, Store, TokioClock, TtlMap, TtlQueue, Window, WindowMap, WindowSet,
};

use crate::blocked::while_pinned;
use crate::common::kit::{self, Kind, Setup};
use crate::common::{Meter, Tracker, alone, secs};
use crate::{Task, paused_runtime};

const MILLI: Duration = Duration::from_millis(1);

/// Runs `test` in a process of its own, where no other test's thread holds up freeing.
fn alone_with_time_paused(test: impl Future<Output = ()>) {
    alone(|| paused_runtime().block_on(test));
}

/// Sweeps whenever it is due, until an entry has gone. Returns when that was, and the number of sweeps.
async fn sweep_until_gone(store: &dyn kit::Swept) -> (Duration, u32) {
    let (start, mut sweeps) = (Instant::now(), 0);
    while store.stats().gone() == 0 {
        store.due().await;
        store.sweep_at_most(100);
        sweeps += 1;
    }
    (start.elapsed(), sweeps)
}

#[tokio::test(start_paused = true)]
async fn every_store_is_due_at_its_deadline_and_seldom_before() {
    let (clock, life) = (TokioClock::new(), 10_250 * MILLI);
    for kind in Kind::ALL {
        let store = kind.build::<u32>(Setup::new(life, &clock));
        assert!(store.write(1));
        let (at, sweeps) = sweep_until_gone(&*store).await;
        assert!(at == life && sweeps < 15, "{kind:?}: {at:?}, {sweeps}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_with_an_earlier_deadline_or_a_waiting_notice_wakes_it() {
    let builder = TtlMap::<u32, u32>::builder().expire_after_write(secs(3_600));
    let map = builder
        .delivery(Delivery::OnSweep)
        .on_remove(|_| {})
        .clock(TokioClock::new())
        .build()
        .unwrap();
    map.insert(0, 0);
    let write = async {
        sleep(100 * MILLI).await;
        map.insert_with_ttl(1, 1, 20 * MILLI);
    };
    assert_eq!(tokio::join!(sweep_until_gone(&map), write).0.0, 120 * MILLI);

    let builder = Window::<u32>::builder()
        .max_len(1)
        .delivery(Delivery::OnSweep);
    let window = builder
        .on_remove(|_| {})
        .clock(TokioClock::new())
        .build()
        .unwrap();
    let write = async {
        sleep(100 * MILLI).await;
        (0..1_000).for_each(|value| window.insert(value));
    };
    assert_eq!(
        tokio::join!(sweep_until_gone(&window), write).0.0,
        100 * MILLI
    );
}

#[tokio::test(start_paused = true)]
async fn it_yields_although_work_is_waiting_and_can_be_dropped_at_every_await() {
    let map = Kind::TtlMap.build::<u32>(Setup::new(secs(1), &TokioClock::new()));
    map.write(1);
    for polls in 0..10 {
        let mut due = Task::started(map.due());
        (0..polls).for_each(|_| assert!(due.poll().is_pending()));
        advance(100 * MILLI).await;
    }
    let mut due = Task::started(map.due());
    assert!(due.poll().is_ready());
    assert_eq!(sweep_until_gone(&*map).await, (Duration::ZERO, 1));
}

#[tokio::test(start_paused = true)]
async fn it_notices_a_clock_that_wakes_nobody_and_does_not_spin_on_one() {
    let clock = ManualClock::default();
    let dedup = |horizon| Kind::Dedup.build::<u32>(Setup::new(horizon, &clock));
    let soon = dedup(Duration::from_nanos(1));
    soon.write(1);
    // This one is empty as the wait begins, and its deadline is too far off to ring.
    let later = dedup(secs(5));
    let jump = async {
        sleep(10_500 * MILLI).await;
        later.write(1);
        clock.advance(secs(60));
    };
    let both = async {
        let (first, second, ()) =
            tokio::join!(sweep_until_gone(&*soon), sweep_until_gone(&*later), jump);
        first.max(second)
    };
    let (at, sweeps) = timeout(secs(60), both).await.unwrap();
    assert!(at <= 10_550 * MILLI && sweeps < 15, "{at:?}, {sweeps}");
}

/// Runs the manual's loop for 5 s, beside 1,000 calls of `write` a second. Each leaves one value to free.
async fn assert_the_loop_frees(store: &impl Store, tracker: Tracker, write: impl Fn(u64)) {
    let sweeps = async {
        loop {
            store.due().await;
            store.sweep_at_most(100);
        }
    };
    let writes = async {
        for n in 0..5_000 {
            write(n);
            // A burst has more notices than one sweep takes.
            if n % 250 == 0 {
                sleep(250 * MILLI).await;
                let live = tracker.live();
                assert!(live <= 200, "{live} values of {store:?} after {n} writes");
            }
        }
    };
    tokio::select! {
        () = sweeps => {}
        () = writes => {}
    }
}

#[test]
fn the_loop_frees_garbage_whatever_the_notices_take() {
    macro_rules! build {
        ($builder:expr, $is_watched:expr) => {{
            let builder = $builder.delivery(Delivery::OnSweep);
            let builder = builder.clock(TokioClock::new());
            match $is_watched {
                true => builder.on_remove(|_| {}).build().unwrap(),
                false => builder.build().unwrap(),
            }
        }};
    }
    let check = async |is_watched: bool| {
        let (tracker, hour) = (Tracker::new(), secs(3_600));
        let map = build!(TtlMap::builder().expire_after_write(hour), is_watched);
        assert_the_loop_frees(&map, tracker, |n| map.insert(n % 10, tracker.make(n))).await;
        drop(map);
        let set = build!(WindowSet::builder().max_len(10), is_watched);
        assert_the_loop_frees(&set, tracker, |n| _ = set.insert(tracker.make(n))).await;
        drop(set);
        let windows = build!(WindowMap::<u64, _>::builder().max_age(hour), is_watched);
        let write = |n| _ = (windows.insert(&n, tracker.make(n)), windows.remove(&n));
        assert_the_loop_frees(&windows, tracker, write).await;
        drop(windows);
        let window = build!(Window::builder().max_len(10), is_watched);
        assert_the_loop_frees(&window, tracker, |n| window.insert(tracker.make(n))).await;
        drop(window);

        // What a queue frees later is each item's copy for the prompts.
        let builder = TtlQueue::builder(hour).revalidate(hour, |_, _| {});
        let builder = builder.delivery(Delivery::OnSweep).clock(TokioClock::new());
        let queue = builder.build().unwrap();
        let write = |n| _ = (queue.push(tracker.make(n)), queue.pop());
        assert_the_loop_frees(&queue, tracker, write).await;
    };
    alone_with_time_paused(async {
        check(false).await;
        check(true).await;
    });
}

#[test]
fn a_loop_that_drops_due_for_each_message_still_frees_garbage() {
    let serve = async || {
        let tracker = Tracker::new();
        let builder = TtlMap::builder().expire_after_write(secs(3_600));
        let map = builder.delivery(Delivery::OnSweep).build().unwrap();
        let (mut messages, mut count) = (tokio::time::interval(MILLI), 0);
        while count < 2_000 {
            tokio::select! {
                () = map.due() => {
                    map.sweep_at_most(100);
                }
                _ = messages.tick() => {
                    map.insert(count % 10, tracker.make(count));
                    count += 1;
                }
            }
            assert!(tracker.live() <= 200, "after {count} messages");
        }
    };
    alone_with_time_paused(serve());
}

/// Runs the manual's loop for `span`, in a `select!` that drops `due` once a `period`. Returns the number of sweeps.
async fn sweep_between_messages(store: &dyn kit::Swept, period: Duration, span: Duration) -> u32 {
    let (end, mut sweeps) = (Instant::now() + span, 0);
    let mut messages = tokio::time::interval(period);
    while Instant::now() < end {
        tokio::select! {
            () = store.due() => {
                store.sweep_at_most(100);
                sweeps += 1;
            }
            _ = messages.tick() => {}
        }
    }
    sweeps
}

#[test]
fn a_loop_that_keeps_dropping_due_frees_the_last_value_of_a_quiet_store() {
    alone_with_time_paused(async {
        let tracker = Tracker::new();
        let builder = TtlMap::builder().expire_after_write(secs(3_600));
        let map = builder.delivery(Delivery::OnSweep).build().unwrap();
        map.insert(0, tracker.make(0));
        map.insert(0, tracker.make(1));
        assert_eq!(tracker.live(), 2);
        let sweeps = sweep_between_messages(&map, MILLI, 30 * MILLI).await;
        assert_eq!((tracker.live(), sweeps), (1, 1));
    });
}

#[test]
fn a_loop_that_keeps_dropping_due_frees_what_a_stall_held_up() {
    alone(|| {
        let runtime = paused_runtime();
        let _context = runtime.enter();
        for period in [MILLI, 25 * MILLI, 700 * MILLI] {
            let builder = TtlMap::builder().expire_after_write(secs(3_600));
            let map = builder.clock(TokioClock::new()).build().unwrap();
            while_pinned(|| {
                (0..5_000).for_each(|n| map.insert(n % 10, n.to_string()));
                let sweeps = runtime.block_on(sweep_between_messages(&map, period, secs(5)));
                assert!(sweeps <= 10, "{period:?}: {sweeps} sweeps of a stall");
                assert!(map.stats().unfreed > 4_000, "{period:?}");
            });
            runtime.block_on(sweep_between_messages(&map, period, 1_100 * MILLI));
            assert_eq!(map.stats().unfreed, 0, "{period:?}");
        }
    });
}

#[tokio::test(start_paused = true)]
async fn a_loop_whose_other_branch_is_always_ready_still_sweeps() {
    let clock = TokioClock::new();
    for kind in Kind::ALL {
        let store = kind.build::<u32>(Setup::new(50 * MILLI, &clock));
        assert!(store.write(1));
        let mut messages = 0;
        while store.stats().gone() == 0 {
            tokio::select! {
                biased;
                () = store.due() => {
                    store.sweep_at_most(100);
                }
                () = std::future::ready(()) => {
                    sleep(MILLI).await;
                    messages += 1;
                }
            }
            assert!(messages <= 55, "{kind:?}");
        }
    }
}

#[test]
fn dropping_it_during_a_stall_keeps_no_memory() {
    alone(|| {
        let runtime = paused_runtime();
        let _context = runtime.enter();
        let map = Kind::TtlMap.build::<u32>(Setup::new(secs(1), &TokioClock::new()));
        let meter = Meter::new();
        let drop_dues = async {
            for _ in 0..1_000 {
                let mut due = Task::started(map.due());
                meter.watch(move || assert!(due.poll().is_pending()));
                tokio::task::yield_now().await;
            }
        };
        while_pinned(|| runtime.block_on(drop_dues));
        assert!(meter.live() < 16 << 10, "{} bytes", meter.live());
    });
}

#[test]
fn a_wait_that_began_on_a_later_runtimes_time_still_ends() {
    let builder = TtlMap::<u8, u8>::builder().expire_after_write(secs(1));
    let map = builder.clock(ManualClock::default()).build().unwrap();
    paused_runtime().block_on(async {
        advance(secs(3_600)).await;
        timeout(MILLI, map.due()).await.unwrap_err();
    });
    let sweeps = sweep_between_messages(&map, MILLI, 1_100 * MILLI);
    assert_eq!(paused_runtime().block_on(sweeps), 1);
}
