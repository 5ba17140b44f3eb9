//! What many shards cost. A trim or a read allocates in proportion to the shards that it visits, so these
//! tests count bytes for visits.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, mpsc};
use std::thread;

use transom::{ManualClock, Timestamp, Window, WindowBuilder, Writer};

use crate::common::{Meter, alone, secs};

fn nanos(n: u64) -> Timestamp {
    Timestamp::from_nanos(n)
}

/// With a listener, so that it is trimmed often.
fn watched(max_len: usize) -> WindowBuilder<u64> {
    Window::builder().max_len(max_len).on_remove(|_| {})
}

fn writers(window: &Window<u64>, n: usize) -> Vec<Writer<u64>> {
    (0..n).map(|_| window.writer()).collect()
}

fn write_in_turn(writers: &mut [Writer<u64>], times: std::ops::Range<u64>) {
    let len = writers.len();
    times.for_each(|n| writers[n as usize % len].insert_at(nanos(n), n).unwrap());
}

/// The bytes that `work` asks the allocator for, whether or not it frees them.
fn allocated(work: impl FnOnce()) -> usize {
    let meter = Meter::new();
    meter.watch(work);
    meter.total()
}

#[test]
fn the_cost_of_a_write_does_not_follow_the_number_of_shards() {
    alone(|| {
        // All write in turn, or one does while the others are idle.
        for all_write in [true, false] {
            let [few, many] = [4, 256].map(|shards| {
                let window = watched(1_000).build().unwrap();
                let mut writers = writers(&window, shards);
                write_in_turn(&mut writers, 0..30_000);
                let busy = if all_write { shards } else { 1 };
                let bytes = allocated(|| write_in_turn(&mut writers[..busy], 30_000..90_000));
                let resident = window.stats().resident as usize;
                assert!(
                    resident <= 1_100 + 256 * shards,
                    "{resident} in {shards} shards"
                );
                assert!(window.read().iter().map(|(_, n)| *n).eq(89_000..90_000));
                bytes
            });
            assert!(many <= 2 * few, "{many} bytes, against {few}");
        }
    });
}

#[test]
fn shards_that_are_empty_and_unowned_cost_nothing() {
    alone(|| {
        // They are retired by a sweep, or by writes alone.
        for sweeps in [true, false] {
            let window = watched(10).build().unwrap();
            let mut next = 0..;
            let mut write = |n| {
                next.by_ref()
                    .take(n)
                    .for_each(|n| window.insert_at(nanos(n), n).unwrap())
            };
            write(1_000);
            let before = [
                allocated(|| drop(window.read())),
                allocated(|| write(3_200)),
            ];

            let mut crowd = writers(&window, 1_000);
            write_in_turn(&mut crowd, 0..1_000);
            assert!(allocated(|| drop(window.read())) > 100 * before[0]);
            drop(crowd);
            match sweeps {
                true => window.sweep(),
                false => write(500_000),
            }
            let after = [
                allocated(|| drop(window.read())),
                allocated(|| write(3_200)),
            ];
            assert!(
                after[0] <= before[0] && after[1] <= before[1] * 5 / 4,
                "{sweeps}: {after:?}, {before:?}"
            );

            window.sweep();
            let stats = window.stats();
            assert_eq!((stats.accepted, stats.resident), (next.start + 1_000, 10));
            write_in_turn(&mut writers(&window, 7), next.start..next.start + 7);
            assert_eq!(window.stats().accepted, next.start + 1_007);
        }
    });
}

#[test]
fn one_writer_reports_what_expires_in_many_idle_shards() {
    let (clock, heard) = (ManualClock::default(), Arc::new(AtomicU64::new(0)));
    let count = Arc::clone(&heard);
    let builder = Window::<u64>::builder()
        .max_age(secs(1))
        .clock(clock.clone());
    let window = builder
        .on_remove(move |_| _ = count.fetch_add(1, Relaxed))
        .build()
        .unwrap();
    let mut idle = writers(&window, 64);
    write_in_turn(&mut idle, 0..640);
    clock.advance(secs(2));
    (0..3 * 64 * 128).for_each(|n| window.insert(n));
    assert_eq!(heard.load(Relaxed), 640);
}

#[test]
fn a_busy_small_window_of_plain_data_holds_a_few_chunks_a_shard() {
    alone(|| {
        let meter = Meter::new();
        meter.watch(|| {
            let window = Window::<u64>::builder().max_len(100).build().unwrap();
            let mut writers = writers(&window, 2);
            write_in_turn(&mut writers, 0..1_500_000);
            let before = meter.allocations();
            write_in_turn(&mut writers, 1_500_000..1_600_000);
            assert!(
                meter.allocations() - before < 5_000,
                "{}",
                meter.allocations() - before
            );
            assert!(
                window
                    .read()
                    .iter()
                    .map(|(_, n)| *n)
                    .eq(1_599_900..1_600_000)
            );
        });
        assert!(meter.peak() < 2 * 250_000, "{} bytes", meter.peak());
    });
}

#[test]
fn a_view_is_the_newest_entries_while_shards_come_and_go() {
    const KEPT: u64 = 50;
    let window = watched(KEPT as usize).build().unwrap();
    let (written, over) = (AtomicU64::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !over.load(Relaxed) {
                let least = written.load(Acquire);
                let seen: Vec<_> = window.read().iter().map(|(_, n)| *n).collect();
                // Each shard is read at its own moment, so an entry that is under way may be missing.
                let whole = seen.iter().filter(|&&n| n < least);
                assert!(
                    whole
                        .clone()
                        .copied()
                        .eq(least - whole.count() as u64..least),
                    "{seen:?}"
                );
                assert!(seen.len() as u64 >= least.min(KEPT) && seen.is_sorted());
            }
        });
        scope.spawn(|| {
            while !over.load(Relaxed) {
                window.sweep();
                thread::yield_now();
            }
        });
        for round in 0..300 {
            let mut writers = writers(&window, [1, 24, 2][round % 3]);
            let start = written.load(Relaxed);
            for n in start..start + 200 {
                write_in_turn(&mut writers, n..n + 1);
                written.store(n + 1, Release);
            }
        }
        over.store(true, Relaxed);
    });
    window.sweep();
    assert_eq!(
        (window.stats().accepted, window.stats().resident),
        (60_000, KEPT)
    );
}

#[test]
fn threads_that_take_turns_stop_sharing_a_shard() {
    let window = Window::<u64>::builder().max_age(secs(60)).build().unwrap();
    window.insert(0);
    let one_shard = allocated(|| drop(window.read()));
    thread::scope(|scope| {
        let (done, wait) = mpsc::channel();
        let start = |_| {
            let ((go, turns), done, window) = (mpsc::channel(), done.clone(), &window);
            scope.spawn(move || {
                turns
                    .iter()
                    .map(|n| window.insert(n))
                    .for_each(|()| done.send(()).unwrap())
            });
            go
        };
        let threads = [(); 4].map(start);
        for (n, go) in (0..400).zip(threads.iter().cycle()) {
            go.send(n).unwrap();
            wait.recv().unwrap();
        }
    });
    assert!(allocated(|| drop(window.read())) > 2 * one_shard);
}

#[test]
fn idle_shards_do_not_let_a_busy_one_outgrow_the_window() {
    type Settings = fn(WindowBuilder<u64>) -> WindowBuilder<u64>;
    let cases: [(Settings, usize, u64); 4] = [
        (|builder| builder, 0, 400),
        (|builder| builder.trim_every(1), 0, 100),
        (|builder| builder.trim_every(1_000), 0, 1_100),
        (|builder| builder, 5_000, 5_100),
    ];
    for (settings, reserved, most) in cases {
        let window = settings(Window::builder().max_len(100)).build().unwrap();
        let mut writers = writers(&window, 200);
        for start in (0..60_000).step_by(5_000) {
            if reserved > 0 {
                writers[0].reserve(reserved);
            }
            write_in_turn(&mut writers[..1], start..start + 5_000);
            let resident = window.stats().resident;
            assert!(resident <= most, "{resident}, against {most}");
        }
    }
}
