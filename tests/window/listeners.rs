//! Listeners that panic, block or call back.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Barrier};
use std::thread;

use transom::{Delivery, ManualClock, Window, WindowBuilder};

use crate::common::{self, Listener, Meter, Tracked, Tracker, alone, at, secs};
use crate::values;

/// A window whose listener is given the window.
fn reentrant(
    builder: WindowBuilder<u64>,
    listener: impl Fn(&Window<u64>, u64) + Send + Sync + 'static,
) -> Window<u64> {
    let build = |left: Listener| builder.on_remove(move |notice| left(*notice.value()));
    common::reentrant(|left| build(left).build().unwrap(), listener)
}

#[test]
fn a_listener_that_reinserts_and_sweeps_lets_the_sweep_return() {
    let builder = Window::builder()
        .max_len(1)
        .trim_every(1)
        .clock(ManualClock::default());
    let window = reentrant(builder, |window, value| {
        window.insert(value);
        window.sweep();
        window.trim_to_len(1);
        assert_eq!(window.read().len(), 1);
    });
    (0..50).for_each(|value| window.insert(value));
    window.sweep();
    let stats = window.stats();
    assert_eq!(
        (stats.panics, stats.resident, window.read().len()),
        (0, 50, 1)
    );
}

#[test]
fn a_listeners_writes_keep_their_threads_tie_order() {
    let next = Arc::new(AtomicU64::new(0));
    let counter = Arc::clone(&next);
    let window = reentrant(
        Window::builder().max_len(500).clock(ManualClock::default()),
        move |window, value| {
            if value % 3 == 0 {
                window.insert(counter.fetch_add(1, Relaxed));
            }
        },
    );
    let mut writer = window.writer();
    (0..3_000).for_each(|_| writer.insert(next.fetch_add(1, Relaxed)));
    let end = next.load(Relaxed);
    assert!(end > 4_000);
    assert_eq!(values(&window), Vec::from_iter(end - 500..end));
}

#[test]
fn a_window_written_only_by_anothers_listener_trims_itself() {
    let second = Window::<u64>::builder().max_len(10).build().unwrap();
    let next = second.clone();
    let first = Window::builder()
        .max_len(10)
        .on_remove(move |notice| next.insert(*notice.value()))
        .build()
        .unwrap();
    (0..5_000).for_each(|value| first.insert(value));
    let stats = second.stats();
    assert!(stats.accepted > 4_900 && stats.resident < 100, "{stats:?}");
}

#[test]
fn on_sweep_keeps_listeners_and_destructors_off_every_other_call() {
    alone(|| {
        let (tracker, notices) = (Tracker::new(), Arc::new(AtomicU64::new(0)));
        let count = Arc::clone(&notices);
        let builder = Window::<Tracked>::builder()
            .max_len(50)
            .delivery(Delivery::OnSweep);
        let window = builder
            .on_remove(move |_| _ = count.fetch_add(1, Relaxed))
            .build()
            .unwrap();
        let (mut writer, mut rng) = (window.writer(), fastrand::Rng::with_seed(1));
        let mut write = |n| {
            for _ in 0..n {
                writer
                    .insert_at(at(rng.u64(..1_000)), tracker.make(0))
                    .unwrap();
                window
                    .insert_at(at(rng.u64(..1_000)), tracker.make(0))
                    .unwrap();
            }
            writer.reserve(10);
        };
        write(1_000);
        let view = window.read();
        assert!(tracker.made() > 2_000, "the merges cloned nothing");
        assert_eq!((tracker.live(), notices.load(Relaxed)), (tracker.made(), 0));

        window.sweep();
        let dropped = tracker.made() - tracker.live();
        drop(view);
        write(1_000);
        window.set_max_len(20).unwrap();
        drop(writer);
        window.trim_to_len(0);
        assert_eq!(
            (tracker.made() - tracker.live(), notices.load(Relaxed)),
            (dropped, 1_950)
        );

        window.sweep();
        assert_eq!((tracker.live(), notices.load(Relaxed)), (0, 4_000));
    });
}

#[test]
fn a_blocked_listener_shows_in_stats_and_stops_no_trimming() {
    alone(|| {
        let (clock, gate) = (ManualClock::default(), Arc::new(Barrier::new(2)));
        let (first, held) = (AtomicBool::new(true), Arc::clone(&gate));
        let builder = Window::<u64>::builder()
            .max_age(secs(1_000))
            .clock(clock.clone())
            .on_remove(move |_| {
                if first.swap(false, Relaxed) {
                    held.wait();
                    held.wait();
                }
            });
        let window = builder.build().unwrap();
        (0..10).for_each(|value| window.insert(value));
        clock.advance(secs(1_000));
        let (meter, stats) = thread::scope(|scope| {
            scope.spawn(|| window.sweep());
            gate.wait();
            let meter = Meter::new();
            meter.watch(|| {
                for value in 0..100_000 {
                    clock.advance(secs(1));
                    window.insert(value);
                }
            });
            let stats = window.stats();
            gate.wait();
            (meter, stats)
        });
        assert!(meter.peak() < 100_000, "{} bytes", meter.peak());
        assert!(stats.resident < 1_200, "{stats:?}");
        assert_eq!(stats.overdue, secs(100_000));
        window.sweep();
        assert_eq!(
            (window.stats().resident, window.stats().overdue),
            (1_000, secs(0))
        );
    });
}

#[test]
fn a_sweep_reports_what_its_listener_pushes_out() {
    let builder = Window::builder().max_len(2).clock(ManualClock::default());
    let window = reentrant(builder, |window, value| match value {
        0 => window.insert(9),
        1 => window.trim_to_len(1),
        _ => {}
    });
    (0..3).for_each(|value| window.insert(value));
    window.sweep();
    let stats = window.stats();
    assert_eq!((stats.resident, stats.overflowed, stats.removed), (1, 2, 1));
}
