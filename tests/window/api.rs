//! What each call promises, on one thread.

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::time::Duration;

use transom::Cause::{Expired, Overflow, Removed};
use transom::{Delivery, Rejection, Timestamp, Window, WindowView, Writer};

use crate::Rig;
use crate::common::{at, secs};

fn refusal(window: &Window<u64>, second: u64) -> Option<Rejection> {
    let refused = window.insert_at(at(second), second).err()?;
    let reason = refused.reason();
    assert_eq!(refused.into_inner(), second);
    Some(reason)
}

#[test]
fn a_bad_setting_is_named() {
    let builder = Window::<u64>::builder;
    let unbounded = builder().build().unwrap_err().to_string();
    assert!(unbounded.contains("`max_age` or `max_len`"), "{unbounded}");
    assert_eq!(
        builder().max_len(0).build().unwrap_err().setting(),
        "max_len"
    );
    assert_eq!(
        builder().max_age(secs(0)).build().unwrap_err().setting(),
        "max_age"
    );
    assert_eq!(
        builder()
            .max_len(1)
            .trim_every(0)
            .build()
            .unwrap_err()
            .setting(),
        "trim_every"
    );

    let rig = Rig::new(|b| b.max_len(2));
    rig.put([1, 2]);
    assert_eq!(rig.window.set_max_len(0).unwrap_err().setting(), "max_len");
    assert_eq!(
        rig.window.set_max_age(secs(0)).unwrap_err().setting(),
        "max_age"
    );
    assert_eq!(rig.values(), [1, 2]);
}

#[test]
fn handles_writers_and_views_cross_threads() {
    fn shared<T: Send + Sync + std::fmt::Debug + 'static>(_: &T) {}
    let rig = Rig::new(|b| b.max_len(2));
    shared::<Window<u64>>(&rig.window);
    shared::<Writer<u64>>(&rig.window.writer());
    shared::<WindowView<u64>>(&rig.window.read());

    let (weak, mut writer) = (rig.window.downgrade(), rig.window.writer());
    drop(rig);
    writer.insert(7);
    let view = weak.upgrade().expect("the writer keeps it alive").read();
    drop(writer);
    assert!(weak.upgrade().is_none());
    assert_eq!(view.newest(), Some((at(0), &7)));
}

#[test]
fn an_entry_is_live_until_the_instant_of_its_deadline() {
    let rig = Rig::new(|b| b.max_age(secs(10)));
    rig.put([0]);
    assert_eq!(rig.window.next_deadline(), Some(at(10)));
    rig.clock.advance_to(at(10) - Duration::from_nanos(1));
    rig.window.sweep();
    assert_eq!((rig.values(), rig.notices()), (vec![0], vec![]));

    rig.clock.advance_to(at(10));
    assert!(rig.window.read().is_empty());
    assert_eq!(refusal(&rig.window, 0), Some(Rejection::TooOld));
    rig.clock.advance_to(at(13));
    assert_eq!(rig.window.stats().overdue, secs(3));

    rig.window.sweep();
    assert_eq!(
        (rig.notices(), rig.window.next_deadline()),
        (vec![(0, Expired)], None)
    );
    let stats = rig.window.stats();
    assert_eq!(
        (stats.accepted, stats.refused, stats.resident, stats.expired),
        (1, 1, 0, 1)
    );
}

#[test]
fn the_skew_guard_refuses_only_what_is_beyond_it() {
    let rig = Rig::new(|b| b.max_len(9).max_skew(secs(5)));
    assert_eq!(refusal(&rig.window, 5), None);
    assert_eq!(refusal(&rig.window, 6), Some(Rejection::TooNew));
    let refused = rig.window.writer().insert_at(at(6), 6).unwrap_err();
    assert_eq!(refused.reason(), Rejection::TooNew);
    assert_eq!(rig.values(), [5]);
}

#[test]
fn an_insert_outside_the_count_is_accepted_and_leaves_at_once() {
    let rig = Rig::new(|b| b.max_len(2));
    rig.put([5, 6, 7]);
    rig.window.sweep();
    rig.put([1]);
    assert_eq!(rig.values(), [6, 7]);
    assert_eq!(rig.window.next_deadline(), Some(rig.window.now()));
    rig.window.sweep();
    assert_eq!(rig.notices(), [(5, Overflow), (1, Overflow)]);
}

#[test]
fn a_trim_removes_only_what_was_live_and_sets_a_floor() {
    for delivery in [Delivery::Inline, Delivery::OnSweep] {
        let rig = Rig::new(|b| b.max_age(secs(10)).max_len(4).delivery(delivery));
        rig.put(1..=6);
        rig.clock.advance_to(at(11));
        rig.window.trim_before(at(4));
        assert_eq!(refusal(&rig.window, 3), Some(Rejection::TooOld));
        rig.window.trim_to_len(2);
        assert_eq!(rig.values(), [5, 6]);
        rig.window.sweep();
        assert_eq!(
            rig.notices(),
            [(1, Expired), (2, Overflow), (3, Removed), (4, Removed)]
        );
    }
}

#[test]
fn a_new_entry_that_ties_with_a_trim_is_kept_whichever_shard_takes_it() {
    let rig = Rig::new(|b| b.max_len(100));
    let mut quiet = rig.window.writer();
    (0..50).for_each(|value| rig.window.insert(value));
    rig.window.trim_to_len(0);
    std::thread::spawn(move || quiet.insert(99)).join().unwrap();
    assert_eq!(rig.values(), [99]);
}

#[test]
fn a_raised_bound_brings_nothing_back() {
    let rig = Rig::new(|b| b.max_age(secs(10)).max_len(3));
    rig.put(1..=5);
    rig.window.set_max_len(9).unwrap();
    assert_eq!(rig.values(), [3, 4, 5]);
    rig.clock.advance_to(at(13));
    rig.window.set_max_age(secs(100)).unwrap();
    rig.put([6, 7]);
    assert_eq!(rig.values(), [4, 5, 6, 7]);
    assert_eq!(refusal(&rig.window, 3), Some(Rejection::TooOld));
    rig.window.sweep();
    assert_eq!(rig.notices().last(), Some(&(3, Expired)));
}

#[test]
fn a_bound_can_be_added_or_lowered() {
    let rig = Rig::new(|b| b.max_len(9));
    rig.put(1..=5);
    rig.clock.advance_to(at(5));
    rig.window.set_max_age(secs(4)).unwrap();
    rig.window.set_max_len(3).unwrap();
    assert_eq!(rig.values(), [3, 4, 5]);
    assert_eq!(refusal(&rig.window, 1), Some(Rejection::TooOld));
    rig.window.sweep();
    assert_eq!(rig.notices(), [(1, Expired), (2, Overflow)]);
}

#[test]
fn every_kind_of_range_is_answered_without_a_panic() {
    let rig = Rig::new(|b| b.max_len(9));
    let stamps = [Timestamp::MIN, at(1), at(1), at(2), Timestamp::MAX];
    stamps
        .iter()
        .rev()
        .for_each(|&stamp| rig.window.insert_at(stamp, 0).unwrap());
    let view = rig.window.read();
    let bounds: Vec<_> = stamps
        .iter()
        .flat_map(|&t| [Included(t), Excluded(t), Unbounded])
        .collect();
    for range in bounds
        .iter()
        .flat_map(|&start| bounds.iter().map(move |&end| (start, end)))
    {
        let expected: Vec<_> = stamps
            .into_iter()
            .filter(|t| std::ops::RangeBounds::contains(&range, t))
            .collect();
        assert_eq!(
            view.range(range).map(|(t, _)| t).collect::<Vec<_>>(),
            expected,
            "{range:?}"
        );
        assert_eq!(view.count(range), expected.len(), "{range:?}");
    }
    assert_eq!(
        (
            view.count_within(Duration::MAX),
            view.count_within(Duration::ZERO)
        ),
        (5, 4)
    );
}

#[test]
fn a_capped_sweep_says_whether_work_remains() {
    let rig = Rig::new(|b| b.max_age(secs(100)));
    rig.put(0..25);
    rig.clock.advance_to(at(1_000));
    let sweep = |n| (rig.window.sweep_at_most(n), rig.notices().len());
    assert_eq!(
        [0, 10, 10, 5, 10].map(sweep),
        [(true, 0), (true, 10), (true, 10), (false, 5), (false, 0)]
    );
}

#[test]
fn a_sweep_reaches_the_open_chunk_of_an_idle_writer() {
    let rig = Rig::new(|b| b.max_age(secs(10)));
    let mut writer = rig.window.writer();
    writer.reserve(100);
    [3, 1, 20, 2]
        .into_iter()
        .for_each(|second| writer.insert_at(at(second), second).unwrap());
    rig.clock.advance_to(at(15));
    rig.window.sweep();
    assert_eq!(rig.notices(), [(1, Expired), (2, Expired), (3, Expired)]);
    writer.insert(15);
    assert_eq!(rig.values(), [15, 20]);
}

#[test]
fn trim_every_one_reports_on_the_write_that_causes_it() {
    let rig = Rig::new(|b| b.max_len(3).trim_every(1));
    let mut writers = [rig.window.writer(), rig.window.writer()];
    for value in 0..200 {
        writers[value as usize / 7 % 2].insert(value);
        let pushed_out = Vec::from_iter(value.checked_sub(3).map(|value| (value, Overflow)));
        assert_eq!(rig.notices(), pushed_out);
    }
}

#[test]
fn ties_keep_their_order_when_a_thread_changes_shard_or_a_writer_changes_thread() {
    let rig = Rig::new(|b| b.max_len(10_000));
    let mut writers = Vec::new();
    for value in 0..3_000 {
        match value % 7 {
            0 if writers.len() < 4 => writers.push(rig.window.writer()),
            1 if value % 5 == 0 => writers.clear(),
            _ => {}
        }
        match writers.get_mut(value as usize % 5) {
            Some(writer) => writer.insert(value),
            None => rig.window.insert(value),
        }
    }
    let mut writer = rig.window.writer();
    writer.insert(3_000);
    std::thread::spawn(move || (3_001..3_100).for_each(|value| writer.insert(value)))
        .join()
        .unwrap();
    assert_eq!(rig.values(), Vec::from_iter(0..3_100));
}

#[test]
fn a_window_bounded_only_by_count_does_not_read_the_clock_on_each_insert_at() {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    static READINGS: AtomicU64 = AtomicU64::new(0);
    let clock = || at(READINGS.fetch_add(1, Relaxed));
    let window = Window::builder()
        .max_len(100_000)
        .clock(clock)
        .build()
        .unwrap();
    (0..10_000).for_each(|n| window.insert_at(at(n), n).unwrap());
    assert!(READINGS.load(Relaxed) < 200, "{READINGS:?} readings");
}
