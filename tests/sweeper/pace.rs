//! When it wakes, and how it shares its time.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use transom::{
    Dedup, Delivery, ManualClock, RateLimiter, Store, Sweeper, TtlMap, TtlQueue, Watermark, Window,
    WindowMap, WindowSet,
};

use crate::common::{at, secs};
use crate::{AN_HOUR, PATIENCE, millis, overdue_map, reporting_window, wait_until};

/// With nothing else to wake the sweeper, each `write` must.
#[track_caller]
fn assert_a_write_wakes_it<S: Store>(store: S, write: impl Fn(&S, u32)) {
    let sweeper = Sweeper::builder()
        .continuous(AN_HOUR)
        .store(&store)
        .build()
        .unwrap();
    wait_until(|| sweeper.health().passes > 0);
    for round in 1..=10 {
        thread::sleep(millis(2));
        write(&store, round);
        wait_until(|| store.stats().expired == u64::from(round));
    }
}

#[test]
fn a_write_that_brings_the_deadline_forward_wakes_it() {
    let soon = millis(2);
    let map = TtlMap::<u32, u32>::builder()
        .expire_after_write(AN_HOUR)
        .build()
        .unwrap();
    map.insert(0, 0);
    assert_a_write_wakes_it(map, |map, n| map.insert_with_ttl(n, n, soon));

    let queue = TtlQueue::<u32>::builder(AN_HOUR).build().unwrap();
    queue.push(0).unwrap();
    assert_a_write_wakes_it(queue, |queue, n| {
        assert!(queue.push_with_ttl(n, soon).is_ok())
    });

    let window = Window::<u32>::builder().max_age(soon).build().unwrap();
    assert_a_write_wakes_it(window, |window, n| window.insert(n));
    let dedup = Dedup::<u32>::builder(soon).build().unwrap();
    assert_a_write_wakes_it(dedup, |dedup, n| assert_eq!(dedup.insert(&n), Ok(true)));
    let windows = WindowMap::<u32, u32>::builder()
        .max_age(soon)
        .build()
        .unwrap();
    assert_a_write_wakes_it(windows, |windows, n| assert_eq!(windows.insert(&n, n), 1));
    let set = WindowSet::<u32>::builder().max_age(soon).build().unwrap();
    assert_a_write_wakes_it(set, |set, n| assert!(set.insert(n)));
    let limiter = RateLimiter::<u32>::builder(1, soon).build().unwrap();
    assert_a_write_wakes_it(limiter, |limiter, n| {
        assert!(limiter.check(&n).is_allowed())
    });
}

#[test]
fn a_busy_stores_wake_ups_cost_a_quiet_one_nothing() {
    let readings = Arc::new(AtomicU64::new(0));
    let count = Arc::clone(&readings);
    let (quiet, _left) = reporting_window(move || {
        count.fetch_add(1, Relaxed);
        at(0)
    });
    let busy = TtlMap::builder()
        .expire_after_write(millis(1))
        .build()
        .unwrap();
    let sweeper = Sweeper::builder()
        .continuous(AN_HOUR)
        .store(&quiet)
        .store(&busy);
    let sweeper = sweeper.build().unwrap();
    for n in 1..=50 {
        busy.insert(n, ());
        wait_until(|| busy.stats().expired == n);
    }
    // One slice, and the setting of its alarm.
    assert!(readings.load(Relaxed) <= 5, "{readings:?} readings");
    drop(sweeper);
}

#[test]
fn it_follows_a_manual_clock_and_a_watermark() {
    for builder in [Sweeper::builder(), Sweeper::builder().every(millis(2))] {
        let (clock, watermark) = (
            ManualClock::default(),
            Watermark::builder().build().unwrap(),
        );
        let source = watermark.source();
        let (manual, left_manual) = reporting_window(clock.clone());
        let (event, left_event) = reporting_window(watermark);
        manual.insert(1);
        event.insert(2);

        let sweeper = builder.store(&manual).store(&event).build().unwrap();
        wait_until(|| sweeper.health().passes > 2);
        assert_eq!(manual.stats().gone() + event.stats().gone(), 0);
        clock.advance(secs(10));
        source.observe(at(10)).unwrap();
        assert_eq!(left_manual.recv_timeout(PATIENCE), Ok(1));
        assert_eq!(left_event.recv_timeout(PATIENCE), Ok(2));
    }
}

#[test]
fn a_periodic_sweeper_does_all_that_is_due_and_then_waits() {
    let (sender, left) = mpsc::channel();
    let first = overdue_map(1_000, move |key| sender.send(key).unwrap());
    let later = overdue_map(1, drop);
    let sweeper = Sweeper::builder()
        .every(AN_HOUR)
        .slice(10)
        .store(&first)
        .build()
        .unwrap();
    // Polling `stats` could hold a slot at the moment when the one pass comes to it.
    (0..1_000).for_each(|_| _ = left.recv_timeout(PATIENCE).unwrap());
    assert_eq!(first.stats().expired, 1_000);

    let sweeper_of_nothing = Sweeper::builder().every(AN_HOUR).build().unwrap();
    wait_until(|| sweeper_of_nothing.health().passes == 1);
    sweeper_of_nothing.add(&later);
    thread::sleep(millis(20));
    assert_eq!(later.stats().expired, 0);
    assert!(sweeper.health().is_healthy());
}

#[test]
fn a_backlog_in_one_store_does_not_starve_another() {
    let (sender, order) = mpsc::channel();
    let for_small = sender.clone();
    let large = overdue_map(5_000, move |_| sender.send("large").unwrap());
    let small = overdue_map(1, move |_| for_small.send("small").unwrap());
    let _sweeper = Sweeper::builder()
        .slice(100)
        .store(&large)
        .store(&small)
        .build()
        .unwrap();
    let ahead = order.iter().position(|store| store == "small").unwrap();
    wait_until(|| large.stats().expired == 5_000);
    assert!(ahead <= 500, "{ahead} notices came first");
}

#[test]
fn a_clock_frozen_just_short_of_a_deadline_does_not_keep_it_busy() {
    let clock = ManualClock::default();
    let (window, _left) = reporting_window(clock.clone());
    window.insert(1);
    clock.advance(secs(10) - Duration::from_nanos(1));

    let began = Instant::now();
    let sweeper = Sweeper::builder()
        .continuous(AN_HOUR)
        .store(&window)
        .build()
        .unwrap();
    thread::sleep(millis(200));
    // Each sleep is twice the last, however slow the machine is.
    let passes = sweeper.health().passes;
    assert!(
        passes <= u64::from(began.elapsed().as_micros().ilog2()) + 5,
        "{passes} passes"
    );
}

#[test]
fn it_takes_over_the_listeners_of_a_store_that_delivers_on_sweep() {
    let (sender, threads) = mpsc::channel();
    let map = TtlMap::<u32, u32>::builder()
        .expire_after_write(AN_HOUR)
        .delivery(Delivery::OnSweep)
        .on_remove(move |_| {
            sender
                .send(thread::current().name().map(String::from))
                .unwrap()
        })
        .build()
        .unwrap();
    let _sweeper = Sweeper::builder().store(&map).build().unwrap();
    map.insert(1, 1);
    map.insert(1, 2);
    assert_eq!(
        threads.recv_timeout(PATIENCE),
        Ok(Some("transom-sweeper".into()))
    );
}

/// `build` makes a store with 1,000 notices due, whose listener is the one given.
#[track_caller]
fn assert_a_slow_listener_ends_the_slice<S: Store>(
    build: impl FnOnce(ManualClock, Box<dyn Fn() + Send + Sync>) -> S,
) {
    let (clock, (sender, order)) = (ManualClock::default(), mpsc::channel());
    let for_other = sender.clone();
    let listener = move || {
        thread::sleep(millis(6));
        _ = sender.send("slow");
    };
    let slow = build(clock.clone(), Box::new(listener));
    clock.advance(secs(10));
    let other = overdue_map(1, move |_| for_other.send("other").unwrap());
    let builder = Sweeper::builder().store(&slow).store(&other);
    let _sweeper = builder.build().unwrap();
    let ahead = order.iter().position(|store| store == "other").unwrap();
    assert!(ahead <= 20, "{ahead} notices of {slow:?} came first");
}

#[test]
fn a_slow_listener_ends_its_stores_slice() {
    assert_a_slow_listener_ends_the_slice(|clock, listener| {
        let builder = TtlMap::builder().expire_after_write(secs(10)).clock(clock);
        let map = builder.on_remove(move |_| listener()).build().unwrap();
        (0..1_000).for_each(|key| map.insert(key, ()));
        map
    });
    assert_a_slow_listener_ends_the_slice(|clock, listener| {
        let builder = TtlQueue::builder(secs(10)).clock(clock);
        let queue = builder.on_expire(move |_| listener()).build().unwrap();
        (0..1_000).for_each(|n| _ = queue.push(n));
        queue
    });
    assert_a_slow_listener_ends_the_slice(|clock, listener| {
        let builder = WindowMap::<u8, u32>::builder()
            .max_age(secs(10))
            .clock(clock);
        let map = builder.on_remove(move |_| listener()).build().unwrap();
        (0..1_000).for_each(|n| _ = map.insert(&0, n));
        map
    });
    assert_a_slow_listener_ends_the_slice(|clock, listener| {
        let builder = Window::builder().max_age(secs(10)).clock(clock);
        let window = builder.on_remove(move |_| listener()).build().unwrap();
        (0..1_000).for_each(|n| window.insert(n));
        window
    });
}
