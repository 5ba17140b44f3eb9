//! What has left a store is freed soon, and its memory is used again.

use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use transom::{
    Dedup, Delivery, ManualClock, RateLimiter, TtlMap, TtlQueue, Window, WindowMap, WindowSet,
};

use crate::common::kit::Stores;
use crate::common::{Meter, Tracked, Tracker, alone, at, secs, sized};

type Write<'a> = &'a (dyn Fn(u64) + Sync);

fn on_threads(threads: u64, work: impl Fn(u64) + Sync) {
    let (work, start) = (&work, &Barrier::new(threads as usize));
    thread::scope(|scope| {
        for number in 0..threads {
            scope.spawn(move || {
                start.wait();
                work(number);
            });
        }
    });
}

/// Shows `test` a write to each kind of store, which keeps about `kept` values from `make`.
fn each_churning<V>(kept: u64, make: impl Fn(u64) -> V + Sync, test: impl Fn(&str, Write<'_>))
where
    V: Clone + std::hash::Hash + Eq + Send + Sync + 'static,
{
    let (hour, len) = (secs(3_600), kept as usize);
    let map = TtlMap::builder().expire_after_write(hour).build().unwrap();
    test("TtlMap", &|n| map.insert(n % kept, make(n)));
    drop(map);
    let window = Window::builder().max_len(len).build().unwrap();
    test("Window", &|n| window.insert(make(n)));
    drop(window);
    let queue = TtlQueue::builder(hour).build().unwrap();
    test("TtlQueue", &|n| drop((queue.push(make(n)), queue.pop())));
    drop(queue);
    let windows = WindowMap::<u64, V>::builder().max_len(1).build().unwrap();
    test("WindowMap", &|n| _ = windows.insert(&(n % kept), make(n)));
    drop(windows);
    let set = WindowSet::builder().max_age(hour).build().unwrap();
    test("WindowSet", &|n| {
        _ = (set.insert(make(n)), set.remove(&make(n)))
    });
    drop(set);
    let dedup = Dedup::<V>::builder(hour).build().unwrap();
    test("Dedup", &|n| {
        _ = (dedup.insert(&make(n)), dedup.remove(&make(n)))
    });
    drop(dedup);
    let limiter = RateLimiter::<V>::builder(1, hour).build().unwrap();
    test("RateLimiter", &|n| {
        _ = (limiter.check(&make(n)), limiter.remove(&make(n)))
    });
}

#[test]
#[cfg_attr(debug_assertions, ignore = "takes minutes unoptimized")]
fn far_more_threads_than_cores_make_little_garbage() {
    alone(|| {
        let cores = thread::available_parallelism().unwrap().get() as u64;
        each_churning(
            1_000,
            |n| n,
            |store, write| {
                let (meter, writes) = (Meter::new(), 100_000);
                on_threads(32 * cores.min(4), |number| {
                    meter.watch(|| (0..writes).for_each(|n| write(number * writes + n)))
                });
                println!("{store}: {} KiB", meter.peak() >> 10);
                assert!(
                    meter.peak() < cores.clamp(2, 4) as usize * (32 << 20),
                    "{store}: {} bytes",
                    meter.peak()
                );
            },
        );
    });
}

#[test]
fn one_threads_writes_drop_all_that_a_burst_on_eight_left_behind() {
    const BURST: u64 = 1_000;
    alone(|| {
        let (burst, later) = (Tracker::new(), Tracker::new());
        let make = |n| {
            if n < 8 * BURST {
                burst.make(n)
            } else {
                later.make(n)
            }
        };
        each_churning(100, make, |store, write| {
            on_threads(8, |number| {
                (0..BURST).for_each(|n| write(number * BURST + n))
            });
            (8 * BURST..sized(6_000_000, 40_000)).for_each(write);
            assert_eq!(burst.live(), 0, "{store}");
        });
    });
}

#[test]
fn a_small_store_keeps_few_values_that_have_left() {
    alone(|| {
        let tracker = Tracker::new();
        let most_alive = |write: Write<'_>| {
            (0..20_000)
                .map(|n| {
                    write(n);
                    tracker.live()
                })
                .max()
                .unwrap()
        };
        let map = WindowMap::<u8, Tracked>::builder()
            .max_len(10)
            .build()
            .unwrap();
        let alive = most_alive(&|n| _ = map.insert(&0, tracker.make(n)));
        assert!(alive <= 100, "{alive} alive");
        drop(map);
        each_churning(
            10,
            |n| tracker.make(n),
            |store, write| {
                let alive = most_alive(write);
                assert!(alive <= 150, "{store}: {alive} alive");
            },
        );
    });
}

/// How many allocations of at least 4 KiB `write` makes in a steady state.
fn large_allocations(write: impl Fn(u64)) -> usize {
    (0..100_000).for_each(&write);
    let meter = Meter::at_least(4 << 10);
    meter.watch(|| (100_000..200_000).for_each(write));
    meter.allocations()
}

#[test]
fn chunks_and_blocks_are_reused() {
    alone(|| {
        let window = Window::builder().max_len(20_000).build().unwrap();
        let chunks = large_allocations(|n| window.insert(n));
        assert!(chunks <= 10, "{chunks} of about 100 chunks were new");

        let map = WindowMap::<u8, u64>::builder()
            .max_len(200)
            .build()
            .unwrap();
        let blocks = large_allocations(|n| _ = map.insert(&0, n));
        assert!(blocks <= 100, "{blocks} of about 1,000 blocks were new");
    });
}

#[cfg(target_os = "linux")]
#[test]
fn only_the_first_build_reads_from_the_system() {
    let reads = || {
        let io = std::fs::read_to_string("/proc/thread-self/io").unwrap();
        let count = io.lines().find_map(|line| line.strip_prefix("syscr: "));
        count.unwrap().parse::<u64>().unwrap()
    };
    let reads_in = |builds| {
        let before = reads();
        (0..builds).for_each(|_| drop(Stores::<u64>::new(secs(1), &ManualClock::default())));
        reads() - before
    };
    reads_in(1);
    assert_eq!(reads_in(10), reads_in(0));
}

#[test]
fn sweeps_that_keep_up_with_late_entries_also_keep_up_with_their_copies() {
    alone(|| {
        let (clock, value) = (ManualClock::new(at(100)), Arc::new(()));
        let tick = Duration::from_micros(1);
        let builder = Window::builder()
            .max_age(20_000 * tick)
            .clock(clock.clone());
        let window = builder.delivery(Delivery::OnSweep).build().unwrap();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            for _ in 0..1_000 {
                clock.advance(tick);
                let late = window.now() - tick * rng.u32(..10_000);
                window.insert_at(late, Arc::clone(&value)).unwrap();
            }
            window.sweep_at_most(1_024);
        }
        let alive = Arc::strong_count(&value);
        assert!(alive < 3 * window.read().len(), "{alive} values are alive");
    });
}
