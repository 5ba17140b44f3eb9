//! Writes alone bound the store, and each does little.

use std::thread;

use fastrand::Rng;
use transom::{ManualClock, Timestamp, Window};

use crate::Rig;
use crate::common::heap::allocations_in;
use crate::common::{Meter, Tracked, Tracker, alone, at, secs};

const KEPT: u64 = 20_000;

fn keeping<V: Clone + Send + Sync + 'static>(len: u64) -> Window<V> {
    Window::builder().max_len(len as usize).build().unwrap()
}

/// The most bytes held for each of [`KEPT`] entries, while ten times as many are written.
fn peak_per_entry(
    mut stamp: impl FnMut(u64) -> u64,
    mut after: impl FnMut(&Window<u64>, u64),
) -> u64 {
    let meter = Meter::new();
    meter.watch(|| {
        let window = keeping(KEPT);
        for n in 0..10 * KEPT {
            window.insert_at(at(stamp(n)), n).unwrap();
            after(&window, n);
        }
        assert_eq!(window.read().len() as u64, KEPT);
    });
    meter.peak() as u64 / KEPT
}

#[test]
fn reserved_inserts_do_not_allocate_trim_or_report() {
    for (trim_every, n) in [(1, 1), (1, 40), (64, 1_024), (64, 5_000)] {
        let rig = Rig::new(|b| b.max_len(3).max_age(secs(10_000)).trim_every(trim_every));
        let mut writer = rig.window.writer();
        for _ in 0..3 {
            writer.insert(0);
            writer.reserve(n as usize);
            writer.reserve(0);
            rig.notices();
            let (first_half, second_half) = (0..n / 2, n / 2..n);
            let mut write = |seconds: std::ops::Range<u64>| {
                allocations_in(|| {
                    seconds.for_each(|s| writer.insert_at(at(s * 7 % 1_000), s).unwrap())
                })
            };
            assert_eq!(write(first_half), 0);
            assert_eq!(rig.notices(), []);
            // Neither another shard's writes nor a sweep use up the reservation.
            rig.window.insert(0);
            rig.window.sweep();
            rig.notices();
            assert_eq!(write(second_half), 0);
            assert_eq!(rig.notices(), []);
        }
    }
}

#[test]
fn memory_is_bounded_in_order() {
    alone(|| {
        let bytes = peak_per_entry(|n| n, |_, _| {});
        assert!(bytes <= 24, "{bytes} bytes an entry");
    });
}

#[test]
fn memory_is_bounded_when_shuffled() {
    alone(|| {
        let mut rng = Rng::with_seed(1);
        let bytes = peak_per_entry(|n| n + rng.u64(..2 * KEPT), |_, _| {});
        assert!(bytes <= 100, "{bytes} bytes an entry");
    });
}

#[test]
fn rare_survivors_do_not_keep_their_chunks() {
    alone(|| {
        for sweep_every in [u64::MAX, 50] {
            let meter = Meter::new();
            meter.watch(|| {
                let window = keeping(2_000);
                for n in 0..100_000_u64 {
                    let is_survivor = n < 2_000 || n % 50 == 0;
                    window
                        .insert_at(at(if is_survivor { n + 1 } else { 0 }), n)
                        .unwrap();
                    if n % sweep_every == 1 {
                        window.sweep();
                    }
                }
            });
            assert!(meter.peak() < 2_000 * 120, "{} bytes", meter.peak());
        }
    });
}

#[test]
fn a_held_view_keeps_only_what_it_saw() {
    alone(|| {
        let mut view = None;
        let bytes = peak_per_entry(
            |n| n,
            |window, n| {
                if n == KEPT {
                    view = Some(window.read());
                }
            },
        );
        assert!(bytes <= 42, "{bytes} bytes an entry");
        assert!(view.unwrap().iter().map(|(_, n)| *n).eq(1..=KEPT));
    });
}

#[test]
fn small_windows_stay_small() {
    alone(|| {
        for len in [1, 10, 100] {
            let (tracker, window) = (Tracker::new(), keeping::<Tracked>(len));
            for n in 0..5_000 {
                window.insert(tracker.make(n));
                assert!(window.stats().resident <= len + 32);
                assert!(tracker.live() <= len + 200, "{} alive", tracker.live());
            }
        }
    });
}

#[test]
fn one_writer_trims_the_shards_of_idle_ones() {
    for len in [100, KEPT] {
        let window = keeping(len);
        let mut idle = [window.writer(), window.writer()];
        idle[1].reserve(len as usize);
        idle.iter_mut()
            .for_each(|writer| (0..len).for_each(|n| writer.insert_at(at(n), n).unwrap()));
        (len..4 * len + 1_000).for_each(|n| window.insert_at(at(n), n).unwrap());
        let resident = window.stats().resident;
        assert!(resident <= len + len / 4 + 100, "{resident} of {len}");
    }
}

#[test]
fn short_lived_threads_and_writers_reuse_shards() {
    alone(|| {
        let meter = Meter::new();
        let window = keeping(10);
        for n in 0..1_000 {
            let write = || {
                window.writer().insert(n);
                window.insert(n);
            };
            thread::scope(|scope| scope.spawn(|| meter.watch(write)).join().unwrap());
        }
        assert!(window.stats().resident <= 50);
        assert!(meter.live() < 50_000, "{} bytes", meter.live());
    });
}

#[test]
fn memory_falls_back_after_a_burst() {
    alone(|| {
        let (meter, clock) = (Meter::new(), ManualClock::default());
        let window = Window::builder()
            .max_age(secs(10))
            .clock(clock.clone())
            .build()
            .unwrap();
        meter.watch(|| (0..200_000).for_each(|n| window.insert(n)));
        clock.advance(secs(10));
        meter.watch(|| window.sweep());
        assert!(meter.live() < 40_000, "{} bytes", meter.live());
    });
}

#[test]
fn no_write_does_much_even_after_everything_has_expired() {
    alone(|| {
        let (tracker, clock) = (Tracker::new(), ManualClock::default());
        let builder = Window::<Tracked>::builder()
            .max_age(secs(10))
            .clock(clock.clone());
        let window = builder.build().unwrap();
        (0..100_000).for_each(|n| window.insert(tracker.make(n)));
        clock.advance(secs(10));
        let (mut reported, mut dropped) = (0, 0);
        for n in 0..2_000 {
            (0..32).for_each(|_| window.insert(tracker.make(n)));
            let totals = (window.stats().expired, tracker.made() - tracker.live());
            let work = (totals.0 - reported, totals.1 - dropped);
            assert!(work.0 <= 8_192 && work.1 <= 10_000, "{work:?}");
            (reported, dropped) = totals;
        }
        assert_eq!(reported, 100_000);
        assert!(dropped > 80_000, "{dropped}");
    });
}

#[test]
fn no_write_merges_much() {
    let (tracker, window, mut rng) = (Tracker::new(), keeping(1_000_000), Rng::with_seed(1));
    for n in 0..80_000 {
        let before = tracker.made();
        window
            .insert_at(Timestamp::from_nanos(rng.u64(..1 << 60)), tracker.make(n))
            .unwrap();
        assert!(
            tracker.made() - before <= 20_000,
            "{}",
            tracker.made() - before
        );
    }
    assert!(tracker.made() > 200_000);
}

/// A walk's buffers grow as it steps, so their size shows whether it stepped or searched.
#[test]
fn a_long_skip_searches_from_either_end() {
    let window = keeping(KEPT);
    (0..KEPT).for_each(|n| window.insert(n));
    let (view, half) = (window.read(), KEPT / 2);
    let value = |(_, value): (_, &u64)| *value;
    let [forwards, backwards] = [Meter::new(), Meter::new()];
    let found = [
        forwards.watch(|| view.iter().nth(half as usize).map(value)),
        backwards.watch(|| view.iter().rev().nth(half as usize).map(value)),
    ];
    assert_eq!(found, [Some(half), Some(half - 1)]);
    assert!(backwards.total() <= forwards.total() && forwards.total() < 2_000);
    for step in [2, 300] {
        let backwards = view.iter().rev().step_by(step).map(value);
        assert!(backwards.eq((0..KEPT).rev().step_by(step)));
    }
}
