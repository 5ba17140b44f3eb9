//! `Window` and its shards. Here a chunk holds two entries, any two trees are merged, and of
//! two shards each surveys on every other trim.
#![cfg(crossbeam_loom)]

use std::sync::{Arc, Mutex};
use std::time::Duration;

use transom::{Cause, ManualClock, Timestamp, Window, WindowBuilder, Writer};
use transom_loom_tests::{Payload, Sum, flush_epoch, model, model_bounded, spawn, unexplored};

/// The notices so far. Loom runs one thread at a time, and none is switched out holding the lock.
#[derive(Clone, Default)]
struct Notices(Arc<Mutex<Vec<(u64, Cause)>>>);

impl Notices {
    fn sorted(&self) -> Vec<(u64, Cause)> {
        let mut notices = self.0.lock().unwrap().clone();
        notices.sort_by_key(|&(value, _)| value);
        notices
    }
}

struct Fixture {
    window: Window<Payload>,
    clock: ManualClock,
    notices: Notices,
}

type Builder = WindowBuilder<Payload>;

/// A window that holds `values`, and trims only when it is swept.
fn fixture(values: &[u64], bounds: impl FnOnce(Builder) -> Builder) -> Fixture {
    trimmed_by_writes(values, |builder| bounds(builder.trim_every(1_000)))
}

fn trimmed_by_writes(values: &[u64], bounds: impl FnOnce(Builder) -> Builder) -> Fixture {
    unexplored(|| {
        let (clock, notices) = (ManualClock::default(), Notices::default());
        let log = notices.clone();
        let builder = Window::builder()
            .clock(clock.clone())
            .on_remove(move |notice| {
                let notice = (Payload::get(notice.value()), notice.cause());
                log.0.lock().unwrap().push(notice);
            });
        let window = bounds(builder).build().unwrap();
        values.iter().for_each(|&value| insert(&window, value));
        Fixture {
            window,
            clock,
            notices,
        }
    })
}

fn at(value: u64) -> Timestamp {
    Timestamp::from_secs(value)
}

/// Each entry's value is its timestamp.
fn insert(window: &Window<Payload>, value: u64) {
    window.insert_at(at(value), Payload::new(value)).unwrap();
}

fn write(writer: &mut Writer<Payload>, value: u64) {
    writer.insert_at(at(value), Payload::new(value)).unwrap();
}

/// Only taking the view is explored. It never changes afterwards.
fn read(window: &Window<Payload>) -> Vec<u64> {
    let view = window.read();
    unexplored(move || view.iter().map(|(_, value)| value.get()).collect())
}

#[track_caller]
fn assert_one_of(seen: &[u64], allowed: &[&[u64]]) {
    assert!(allowed.contains(&seen), "{seen:?}");
}

#[test]
fn publish_against_read() {
    model(|| {
        let Fixture { window, .. } = fixture(&[1], |b| b.max_len(9));
        let mut writer = unexplored(|| window.writer());
        unexplored(|| writer.reserve(3));
        let thread = spawn(move || {
            [2, 3, 4]
                .into_iter()
                .for_each(|value| write(&mut writer, value))
        });
        assert_one_of(&read(&window), &[&[1], &[1, 2], &[1, 2, 3], &[1, 2, 3, 4]]);
        thread.join();
        assert_eq!(unexplored(|| read(&window)), [1, 2, 3, 4]);
    });
}

#[test]
fn seal_against_read() {
    model(|| {
        let Fixture { window, .. } = fixture(&[2, 1], |b| b.max_len(9));
        let other = window.clone();
        let thread = spawn(move || insert(&other, 3));
        assert_one_of(&read(&window), &[&[1, 2], &[1, 2, 3]]);
        thread.join();
    });
}

#[test]
fn merge_against_read() {
    model(|| {
        let Fixture { window, .. } = fixture(&[1, 3, 2, 4], |b| b.max_len(9));
        let other = window.clone();
        let thread = spawn(move || insert(&other, 5));
        assert_one_of(&read(&window), &[&[1, 2, 3, 4], &[1, 2, 3, 4, 5]]);
        thread.join();
    });
}

#[test]
fn merge_against_trim() {
    model_bounded(1, || {
        let Fixture {
            window, notices, ..
        } = fixture(&[1, 3, 2, 4], |b| b.max_len(3));
        let other = window.clone();
        let thread = spawn(move || insert(&other, 5));
        window.sweep();
        thread.join();
        unexplored(|| {
            window.sweep();
            assert_eq!(
                notices.sorted(),
                [(1, Cause::Overflow), (2, Cause::Overflow)]
            );
            assert_eq!((read(&window), window.stats().resident), (vec![3, 4, 5], 3));
        });
    });
}

#[test]
fn trim_and_free_against_read() {
    model(|| {
        let Fixture { window, .. } = fixture(&[1, 2, 3], |b| b.max_len(1));
        let other = window.clone();
        let thread = spawn(move || {
            unexplored(|| {
                [4, 5].into_iter().for_each(|value| insert(&other, value));
                other.sweep();
            });
            flush_epoch();
            unexplored(|| other.sweep());
        });
        assert_one_of(&read(&window), &[&[3], &[4], &[5]]);
        thread.join();
    });
}

#[test]
fn trim_against_read_across_shards() {
    model(|| {
        let Fixture { window, .. } = fixture(&[], |b| b.max_len(2));
        let (mut first, mut second) = unexplored(|| (window.writer(), window.writer()));
        unexplored(|| {
            write(&mut first, 1);
            write(&mut second, 2);
        });
        let other = window.clone();
        let thread = spawn(move || {
            unexplored(|| {
                [3, 4]
                    .into_iter()
                    .for_each(|value| write(&mut first, value))
            });
            unexplored(|| other.sweep());
        });
        // Never 1 without 2, and never short.
        assert_one_of(&read(&window), &[&[1, 2], &[2, 3], &[3, 4]]);
        thread.join();
    });
}

#[test]
fn trim_against_insert_into_the_open_chunk() {
    model(|| {
        let Fixture {
            window,
            clock,
            notices,
        } = fixture(&[], |b| b.max_age(Duration::from_secs(5)));
        let mut writer = unexplored(|| window.writer());
        unexplored(|| {
            writer.reserve(3);
            write(&mut writer, 1);
            clock.advance_to(at(6));
        });
        let thread = spawn(move || {
            [6, 7]
                .into_iter()
                .for_each(|value| write(&mut writer, value));
            writer
        });
        window.sweep();
        assert_eq!(notices.sorted(), [(1, Cause::Expired)]);
        let _writer = thread.join();
        assert_eq!(unexplored(|| read(&window)), [6, 7]);
    });
}

#[test]
fn two_trimmers_report_each_entry_once() {
    model_bounded(1, || {
        let Fixture {
            window, notices, ..
        } = fixture(&[1, 2, 3], |b| b.max_len(1));
        let other = window.clone();
        let thread = spawn(move || other.sweep());
        window.sweep();
        thread.join();
        assert_eq!(
            notices.sorted(),
            [1, 2].map(|value| (value, Cause::Overflow))
        );
        assert_eq!(unexplored(|| read(&window)), [3]);
    });
}

#[test]
fn a_view_is_dropped_against_a_sweep() {
    model(|| {
        let Fixture { window, .. } = fixture(&[1, 2, 3], |b| b.max_len(1));
        let view = unexplored(|| {
            let view = window.read();
            window.trim_to_len(0);
            flush_epoch();
            window.sweep();
            view
        });
        let thread = spawn(move || {
            assert_eq!(
                unexplored(|| view.newest().map(|(_, value)| value.get())),
                Some(3)
            );
            drop(view);
        });
        window.sweep();
        thread.join();
        unexplored(|| window.sweep());
        assert_eq!(Payload::live(), 0);
    });
}

#[test]
fn a_shard_is_handed_over() {
    model(|| {
        let Fixture { window, .. } = fixture(&[], |b| b.max_len(9));
        let mut writer = unexplored(|| window.writer());
        unexplored(|| writer.reserve(2));
        let thread = spawn(move || write(&mut writer, 1));
        let mut second = window.writer();
        unexplored(|| write(&mut second, 2));
        thread.join();
        assert_eq!(unexplored(|| read(&window)), [1, 2]);
    });
}

#[test]
fn a_raised_count_brings_back_nothing_that_a_read_missed() {
    model(|| {
        let Fixture { window, .. } = fixture(&[1], |b| b.max_len(1));
        let other = window.clone();
        let thread = spawn(move || {
            unexplored(|| insert(&other, 2));
            unexplored(|| read(&other))
        });
        window.set_max_len(2).unwrap();
        let seen = thread.join();
        assert_eq!(unexplored(|| read(&window)), seen);
    });
}

#[test]
fn a_raised_count_brings_back_nothing_that_a_pinned_read_missed() {
    model(|| {
        let Fixture { window, .. } = fixture(&[1], |b| b.max_len(1));
        let other = window.clone();
        let thread = spawn(move || {
            // The fence of a later pin would stand in for the read's own.
            let _pinned = crossbeam_epoch::pin();
            insert(&other, 2);
            read(&other)
        });
        window.set_max_len(2).unwrap();
        let seen = thread.join();
        assert_eq!(unexplored(|| read(&window)), seen);
    });
}

#[test]
fn a_raised_age_brings_back_nothing_that_a_read_missed() {
    model(|| {
        let Fixture { window, clock, .. } = fixture(&[1], |b| b.max_age(Duration::from_secs(5)));
        let other = window.clone();
        let thread = spawn(move || {
            clock.advance_to(at(6));
            read(&other)
        });
        unexplored(|| window.set_max_age(Duration::from_secs(50)).unwrap());
        let seen = thread.join();
        assert_eq!(unexplored(|| read(&window)), seen);
    });
}

#[test]
fn a_read_does_not_judge_new_entries_by_old_bounds() {
    model(|| {
        let Fixture { window, .. } = fixture(&[1], |b| b.max_len(1));
        let other = window.clone();
        let thread = spawn(move || {
            other.set_max_len(2).unwrap();
            unexplored(|| insert(&other, 2));
        });
        assert_one_of(&read(&window), &[&[1], &[1, 2]]);
        thread.join();
    });
}

#[test]
fn inserts_follow_the_last_of_two_changes_of_age() {
    model(|| {
        let Fixture { window, clock, .. } = fixture(&[], |b| b.max_age(Duration::from_secs(5)));
        let other = window.clone();
        let thread = spawn(move || other.set_max_age(Duration::from_secs(10)).unwrap());
        window.set_max_age(Duration::from_secs(50)).unwrap();
        thread.join();
        unexplored(|| {
            insert(&window, 1);
            clock.advance_to(at(20));
            let is_accepted = window.insert_at(at(1), Payload::new(1)).is_ok();
            assert_eq!(read(&window).len(), if is_accepted { 2 } else { 0 });
        });
    });
}

#[test]
fn a_trim_by_the_shared_cut_hides_nothing_from_a_read() {
    model_bounded(1, || {
        let Fixture { window, .. } = trimmed_by_writes(&[], |b| b.max_len(3));
        let (mut first, mut second) = unexplored(|| (window.writer(), window.writer()));
        unexplored(|| {
            // One writer after the other. Taking turns would skip sequence numbers, end chunks early, and trim here.
            for (writer, values) in [(&mut second, [2, 11]), (&mut first, [1, 12])] {
                values.into_iter().for_each(|value| write(writer, value));
            }
        });
        // Each write begins a chunk and makes its shard's first trim. The first surveys and publishes a cut
        // between 2 and 11. The second, whose shard holds both, trims by whatever has been published.
        let thread = spawn(move || (write(&mut first, 13), first));
        write(&mut second, 0);
        assert_one_of(&read(&window), &[&[2, 11, 12], &[11, 12, 13]]);
        let first = thread.join();
        unexplored(|| drop((first, second, window)));
    });
}

#[test]
fn retiring_a_shard_loses_nothing_of_a_new_writers() {
    model(|| {
        let Fixture { window, .. } = fixture(&[], |b| b.max_len(1));
        let mut first = unexplored(|| window.writer());
        unexplored(|| {
            write(&mut first, 2);
            write(&mut window.writer(), 1);
        });
        let other = window.clone();
        let thread = spawn(move || other.sweep());
        let mut second = window.writer();
        unexplored(move || write(&mut second, 3));
        thread.join();
        unexplored(|| assert_eq!((read(&window), window.stats().accepted), (vec![3], 3)));
    });
}

#[test]
fn a_read_finds_the_new_shard_that_a_trim_was_based_on() {
    model(|| {
        let Fixture { window, .. } = fixture(&[], |b| b.max_len(1));
        let mut first = unexplored(|| window.writer());
        unexplored(|| write(&mut first, 1));
        // The fence of a later pin would show the read all that the thread has done.
        let pinned = crossbeam_epoch::pin();
        let other = window.clone();
        let thread = spawn(move || {
            unexplored(|| write(&mut other.writer(), 2));
            unexplored(|| other.sweep());
        });
        assert_one_of(&read(&window), &[&[1], &[2]]);
        drop(pinned);
        thread.join();
    });
}

#[test]
fn two_readers_keep_one_summary_against_a_trim() {
    model_bounded(1, || {
        let Fixture { window, .. } = fixture(&[1, 2, 4], |b| b.max_len(9));
        let views = unexplored(|| [window.read(), window.read()]);
        let readers = views.map(|view| {
            spawn(move || {
                let sum = view.summarize::<Sum>(..).get();
                unexplored(|| drop(view));
                sum
            })
        });
        unexplored(|| {
            window.trim_to_len(2);
            flush_epoch();
            window.sweep();
        });
        assert_eq!(readers.map(|reader| reader.join()), [7, 7]);
        unexplored(|| assert_eq!(window.read().summarize::<Sum>(..).get(), 6));
    });
}

#[test]
fn a_shard_that_shares_its_sequence_leaves_later_ties_above_a_racing_trim() {
    model_bounded(1, || {
        let Fixture { window, .. } = fixture(&[], |b| b.max_len(4));
        let (mut tying, mut ahead) = unexplored(|| (window.writer(), window.writer()));
        unexplored(|| {
            // Its chunk is then full, and the write that begins the next one shares.
            (0..2).for_each(|_| write(&mut tying, 6));
            (1..=6).for_each(|value| write(&mut ahead, value));
        });
        let thread = spawn(move || {
            write(&mut tying, 6);
            tying
        });
        window.trim_to_len(0);
        let mut tying = thread.join();
        // On a new thread, which has no sequence number of its own to go by.
        spawn(move || tying.insert_at(at(6), Payload::new(99)).unwrap()).join();
        unexplored(|| assert_eq!(read(&window).last(), Some(&99)));
    });
}
