//! Faults that users of other libraries met.

use std::sync::Barrier;

use transom::{ManualClock, Rejection, WindowMap};

use crate::api::{map, values};
use crate::common::{Stalling, at, on_threads, secs, wary_watermark};

#[test]
fn an_insert_that_a_sweep_overtakes_is_judged_at_one_time() {
    // Some of these find their block full, and the late ones all copy it.
    for (recent, timestamp) in (1..12).flat_map(|recent| [(recent, 7), (recent, 9)]) {
        let time = ManualClock::new(at(9));
        let builder = WindowMap::<u64, u64>::builder().max_age(secs(10));
        let map = builder.clock(Stalling(time.clone())).build().unwrap();
        map.insert_at(&1, at(0), 0).unwrap();
        (0..recent).for_each(|_| _ = map.insert_at(&1, at(8), 0).unwrap());
        let other = map.clone();
        Stalling::during_next_reading(move || {
            time.advance_to(at(10));
            other.sweep();
        });
        let view = map.insert_at_and_read(&1, at(timestamp), 0).unwrap();
        let oldest_is_live = view.now() < at(10);
        assert_eq!(view.len(), recent + 1 + usize::from(oldest_is_live));
    }
}

#[test]
fn equal_entries_are_all_kept() {
    let (map, _) = map(|b| b.max_age(secs(10)));
    assert_eq!(
        [(); 3].map(|()| map.insert_at(&0, at(1), 7)),
        [Ok(1), Ok(2), Ok(3)]
    );
}

#[test]
fn a_late_entry_expires_on_time_under_a_later_ones_timer() {
    let (map, clock) = map(|b| b.max_age(secs(60)));
    map.insert_at(&0, at(3_600), 1).unwrap();
    map.insert(&0, 2);
    clock.advance_to(at(60));
    map.sweep();
    assert_eq!((map.stats().expired, values(&map.read(&0))), (1, vec![1]));
}

#[test]
fn idleness_restarts_on_a_write_only() {
    let (map, clock) = map(|b| b.max_len(9).max_idle(secs(100)));
    for (second, write, len) in [
        (0, true, 1),
        (50, true, 2),
        (120, false, 2),
        (170, true, 1),
        (220, false, 1),
        (270, false, 0),
    ] {
        clock.advance_to(at(second));
        if write {
            map.insert(&0, second);
        }
        assert_eq!(map.read(&0).len(), len, "at {second}");
    }
}

#[test]
fn one_wild_timestamp_pushes_no_other_event_out() {
    let (watermark, source) = wary_watermark();
    let builder = WindowMap::<u64, u64>::builder()
        .max_len(3)
        .max_skew(secs(3_600));
    let map = builder.clock(watermark).build().unwrap();
    for second in [0, 120, 86_520, 180, 180, 720] {
        let verdict = if second > 720 {
            Err(Rejection::TooNew)
        } else {
            Ok(())
        };
        assert_eq!(source.observe(at(second)), verdict);
        assert_eq!(
            map.insert_at(&0, at(second), second)
                .map(drop)
                .map_err(Rejection::from),
            verdict
        );
    }
    assert_eq!(values(&map.read(&0)), [180, 180, 720]);
}

#[test]
fn two_threads_each_hold_a_view_of_one_key_and_write_the_other() {
    let ((map, _), both_reading) = (map(|b| b.max_len(1)), Barrier::new(2));
    let held = on_threads(2, |key| {
        let view = map.insert_and_read(&key, key);
        both_reading.wait();
        map.insert(&(1 - key), 9);
        both_reading.wait();
        values(&view)
    });
    assert_eq!(held, [[0], [1]]);
}

#[test]
fn a_key_that_is_written_without_pause_is_never_missed() {
    let (map, _) = map(|b| b.max_len(3));
    (0..3).for_each(|n| _ = map.insert(&0, n));
    on_threads(2, |thread| {
        for n in 3..20_000 {
            if thread == 0 {
                map.insert(&0, n);
            } else {
                let seen = values(&map.read(&0));
                assert_eq!(seen, [seen[0], seen[0] + 1, seen[0] + 2]);
            }
        }
    });
}

#[test]
fn a_sweep_counts_what_a_live_key_has_lost_although_nobody_listens() {
    let (map, clock) = map(|b| b.max_age(secs(60)));
    for _ in 0..3 {
        map.insert(&0, 0);
        clock.advance(secs(25));
    }
    map.sweep();
    assert_eq!((map.stats().expired, map.stats().resident), (1, 2));
    assert!(map.next_deadline().is_some_and(|next| next <= at(85)));
}

#[test]
fn a_key_in_steady_use_has_its_timer_moved_a_few_times_a_span() {
    let (map, clock) = map(|b| b.max_age(secs(1_000)));
    let mut deadlines = Vec::new();
    for second in 1..=5_000 {
        clock.advance_to(at(second));
        assert_eq!(map.insert(&0, 0) as u64, second.min(1_000));
        deadlines.push(map.next_deadline());
    }
    deadlines.dedup();
    assert!(deadlines.len() <= 20, "{} deadlines", deadlines.len());
    clock.advance(secs(10));
    map.sweep();
    assert_eq!((map.stats().expired, map.stats().resident), (4_010, 990));
}

#[test]
fn a_quiet_key_is_freed_late_only_by_unwatched_inserts_into_known_keys() {
    for (listens, are_new, freed_at) in [(false, false, 75), (true, false, 60), (false, true, 60)] {
        let (map, clock) = map(|b| match listens {
            true => b.max_age(secs(60)).on_remove(|_| ()),
            false => b.max_age(secs(60)),
        });
        map.insert(&0, 0);
        for second in 50..=80 {
            clock.advance_to(at(second));
            for n in 0..16 {
                map.insert(&if are_new { 16 * second + n } else { 1 }, 0);
            }
            assert_eq!(map.stats().expired, u64::from(second >= freed_at));
        }
    }
}
