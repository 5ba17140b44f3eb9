//! Many threads at once.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use transom::{ManualClock, Timestamp, Window};

use crate::common::{Ledger, Tracked, Tracker, at};
use crate::values;

/// Runs `writers` threads of `write`, and loops over each of `others` until they have finished.
fn race(writers: u64, write: impl Fn(u64) + Sync, others: &[&(dyn Fn(&mut Rng) + Sync)]) {
    let over = AtomicBool::new(false);
    thread::scope(|scope| {
        for (other, seed) in others.iter().zip(0..) {
            let (over, mut rng) = (&over, Rng::with_seed(seed));
            scope.spawn(move || {
                while !over.load(Relaxed) {
                    other(&mut rng);
                    thread::yield_now();
                }
            });
        }
        let write = &write;
        let writers: Vec<_> = (0..writers)
            .map(|thread| scope.spawn(move || write(thread)))
            .collect();
        let outcomes: Vec<_> = writers.into_iter().map(|writer| writer.join()).collect();
        over.store(true, Relaxed);
        assert!(outcomes.iter().all(Result::is_ok));
    });
}

#[test]
fn every_entry_is_accounted_for_once() {
    for lateness in [1, 40, 4_000] {
        let (ledger, tracker, clock) = (Ledger::new(), Tracker::new(), ManualClock::new(at(1)));
        let book = ledger.clone();
        let window = Window::<Tracked>::builder()
            .max_age(Duration::from_nanos(3_000))
            .max_len(2_000)
            .clock(clock.clone())
            .on_remove(move |notice| book.leave(notice.value().get(), notice.cause()))
            .build()
            .unwrap();
        let write = |thread| {
            let (mut writer, mut rng) = (window.writer(), Rng::with_seed(thread));
            for _ in 0..10_000 {
                clock.advance(Duration::from_nanos(1));
                let (id, stamp) = (
                    ledger.next_id(),
                    clock.now() - Duration::from_nanos(rng.u64(..lateness)),
                );
                match rng.u32(..1_000) {
                    0 => writer = window.writer(),
                    1 => writer.reserve(rng.usize(..2_000)),
                    _ => {}
                }
                let outcome = match thread % 2 {
                    0 => writer.insert_at(stamp, tracker.make(id)),
                    _ => window.insert_at(stamp, tracker.make(id)),
                };
                if outcome.is_ok() {
                    ledger.accept(id);
                }
            }
        };
        let read = |_: &mut Rng| {
            let view = window.read();
            let mut ids: Vec<_> = view.iter().map(|(_, id)| id.get()).collect();
            assert!(view.iter().is_sorted_by_key(|(timestamp, _)| timestamp));
            assert_eq!(view.count_within(Duration::from_nanos(3_000)), ids.len());
            ids.sort_unstable();
            ids.dedup();
            assert!(ids.len() == view.len() && ids.len() <= 2_000);
        };
        let change = |rng: &mut Rng| match rng.u8(..8) {
            0 => window.trim_to_len(rng.usize(500..2_000)),
            1 => window.trim_before(clock.now() - Duration::from_nanos(rng.u64(500..3_000))),
            2 => window.set_max_len(rng.usize(500..=2_000)).unwrap(),
            3 => window
                .set_max_age(Duration::from_nanos(rng.u64(500..=3_000)))
                .unwrap(),
            _ => _ = window.sweep_at_most(100),
        };
        race(4, write, &[&read, &change, &|_| window.sweep()]);

        window.sweep();
        ledger.assert_agrees(&window.stats());
        let mut held: Vec<_> = window.read().iter().map(|(_, id)| id.get()).collect();
        held.sort_unstable();
        assert_eq!(held, ledger.resident());
        assert_eq!(window.stats().panics, 0);
        drop(window);
        tracker.assert_all_dropped();
    }
}

#[test]
fn a_view_holds_every_insert_that_has_returned() {
    let window = Window::builder().max_len(1_000_000).build().unwrap();
    let returned = [AtomicU64::new(0), AtomicU64::new(0)];
    let write = |thread: u64| {
        let mut rng = Rng::with_seed(thread);
        for n in 0..20_000 {
            window
                .insert_at(at(rng.u64(..1_000)), (thread as usize, n))
                .unwrap();
            returned[thread as usize].store(n + 1, Release);
        }
    };
    let read = |_: &mut Rng| {
        let before = returned.each_ref().map(|count| count.load(Acquire));
        let mut seen = [0, 0];
        window
            .read()
            .iter()
            .for_each(|(_, &(thread, n))| seen[thread] += u64::from(n < before[thread]));
        assert_eq!(seen, before);
    };
    race(2, write, &[&read]);
}

#[test]
fn a_full_window_is_never_seen_short_and_its_oldest_never_moves_back() {
    let (window, next) = (
        Window::builder().max_len(300).build().unwrap(),
        AtomicU64::new(300),
    );
    (0..300).for_each(|n| window.insert_at(at(n), n).unwrap());
    let write = |_| {
        let mut writer = window.writer();
        // A writer that stalls may find its timestamp below the cut of a raised bound.
        (0..30_000).for_each(|_| _ = writer.insert_at(at(next.fetch_add(1, Relaxed)), 0));
    };
    let oldest = AtomicU64::new(0);
    let read = |_: &mut Rng| {
        let view = window.read();
        let first = view.oldest().unwrap().0.as_secs();
        assert!(view.len() >= 300 && oldest.swap(first, Relaxed) <= first);
    };
    let resize = |rng: &mut Rng| window.set_max_len(rng.usize(300..600)).unwrap();
    race(3, write, &[&read, &resize, &|_| window.sweep()]);
}

#[test]
fn a_lone_writers_ties_keep_their_order_beside_readers_and_sweepers() {
    let window = Window::builder().max_len(700).build().unwrap();
    let write = |_| (0..50_000).for_each(|n| window.insert_at(Timestamp::MIN, n).unwrap());
    let read = |_: &mut Rng| {
        assert!(
            values(&window)
                .windows(2)
                .all(|pair| pair[0] + 1 == pair[1])
        )
    };
    race(
        1,
        write,
        &[&read, &|_| window.sweep(), &|_| drop(window.writer())],
    );
    assert_eq!(values(&window), Vec::from_iter(49_300..50_000));
}
