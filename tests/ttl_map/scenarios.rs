//! Faults that users of other libraries met.

use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Barrier, OnceLock};
use std::thread;
use std::time::Duration;

use transom::{Cause, ManualClock, TtlMap, WeakHandle};

use crate::api::map;
use crate::common::{DELIVERIES, Stalling, at, on_threads, secs};

/// A map with a TTL of 10 seconds, and the values that have expired from it.
fn watched() -> (TtlMap<u64, u64>, ManualClock, Receiver<u64>) {
    let (tell, expired) = mpsc::channel();
    let (map, clock) = map(|b| {
        b.expire_after_write(secs(10)).on_remove(move |notice| {
            if notice.cause() == Cause::Expired {
                tell.send(*notice.value()).unwrap();
            }
        })
    });
    (map, clock, expired)
}

fn sweep_at(
    second: u64,
    (map, clock, expired): &(TtlMap<u64, u64>, ManualClock, Receiver<u64>),
) -> Vec<u64> {
    clock.advance_to(at(second));
    map.sweep();
    expired.try_iter().collect()
}

#[test]
fn a_stalled_read_gives_no_value_that_was_published_after_its_deadline() {
    for (deadline, expected) in [(15, None), (20, None), (21, Some(2))] {
        let time = ManualClock::default();
        let builder = TtlMap::<u64, u64>::builder().expire_after_write(secs(100));
        let map = builder.clock(Stalling(time.clone())).build().unwrap();
        map.insert(1, 1);
        let ((stalled, has_stalled), (resume, resumed)) = (mpsc::channel(), mpsc::channel());
        time.advance_to(at(5));
        let other = map.clone();
        let writer = thread::spawn(move || {
            Stalling::during_next_reading(move || {
                stalled.send(()).unwrap();
                resumed.recv().unwrap()
            });
            other.insert_until(1, 2, at(deadline));
        });
        has_stalled.recv().unwrap();
        time.advance_to(at(10));
        let other = map.clone();
        Stalling::during_next_reading(move || {
            time.advance_to(at(20));
            assert_eq!(other.get(&1), Some(1));
            resume.send(()).unwrap();
            writer.join().unwrap();
        });
        assert_eq!(map.get(&1), expected, "until {deadline}");
    }
}

#[test]
fn a_deadline_in_the_past_is_never_readable_and_is_reported() {
    let rig @ (map, clock, _) = &watched();
    clock.advance_to(at(50));
    map.insert_until(1, 1, at(0));
    map.insert_until(2, 2, at(49));
    map.insert_with_ttl(3, 3, secs(0));
    assert_eq!(map.get(&2), None);
    let mut expired = sweep_at(50, rig);
    expired.sort_unstable();
    assert_eq!(expired, [1, 2, 3]);
}

#[test]
fn after_write_restarts_on_a_write_only() {
    let (map, clock) = map(|b| b.expire_after_write(secs(100)));
    for (second, write, live) in [
        (0, true, true),
        (50, true, true),
        (120, false, true),
        (170, true, true),
        (220, false, true),
        (270, false, false),
    ] {
        clock.advance_to(at(second));
        if write {
            map.insert(1, second);
        }
        assert_eq!(map.get(&1).is_some(), live, "at {second}");
    }
}

#[test]
fn after_access_restarts_on_a_read() {
    let (map, clock) = map(|b| b.expire_after_access(secs(100)));
    map.insert(1, 1);
    for (second, live) in [(50, true), (120, true), (250, false)] {
        clock.advance_to(at(second));
        map.sweep();
        assert_eq!(map.get(&1).is_some(), live, "at {second}");
    }
}

#[test]
fn an_overwrite_with_a_longer_ttl_outlives_the_old_timer() {
    let rig @ (map, clock, _) = &watched();
    map.insert(1, 1);
    clock.advance_to(at(5));
    map.insert_with_ttl(1, 2, secs(100));
    assert_eq!(
        [10, 104, 105].map(|s| sweep_at(s, rig)),
        [vec![], vec![], vec![2]]
    );
}

#[test]
fn an_overwrite_with_a_shorter_ttl_expires_once_and_on_time() {
    for longest in [Duration::MAX, secs(1 << 33)] {
        let rig @ (map, ..) = &watched();
        map.insert_with_ttl(1, 1, longest);
        map.insert_with_ttl(1, 2, secs(1));
        assert_eq!([2, 1 << 34].map(|s| sweep_at(s, rig)), [vec![2], vec![]]);
    }
}

#[test]
fn a_long_ttl_holds_up_no_shorter_one_behind_it() {
    let rig @ (map, ..) = &watched();
    map.insert_with_ttl(1, 1, secs(3_600));
    map.insert_with_ttl(2, 2, secs(60));
    assert_eq!((sweep_at(120, rig), map.len()), (vec![2], 1));
}

#[test]
fn calls_return_though_the_listener_reinserts_with_no_ttl() {
    for delivery in DELIVERIES {
        let way = Arc::new(OnceLock::<WeakHandle<TtlMap<u64, u64>>>::new());
        let back = Arc::clone(&way);
        let (map, _) = map(|b| {
            b.max_len(20).delivery(delivery).on_remove(move |notice| {
                let map = back.get().unwrap().upgrade().unwrap();
                map.insert_with_ttl(*notice.key(), 0, secs(0));
            })
        });
        way.set(map.downgrade()).unwrap();
        for key in 0..20 {
            map.insert_with_ttl(key, 0, secs(0));
            assert_eq!(map.get(&key), None);
            map.sweep();
        }
        let stats = map.stats();
        assert_eq!((stats.resident, stats.panics), (20, 0));
        assert!(stats.expired >= 20);
    }
}

#[test]
fn two_threads_each_hold_a_read_of_one_key_and_write_the_other() {
    let ((map, _), both_reading) = (map(|b| b.max_len(2)), Barrier::new(2));
    (0..2).for_each(|key| map.insert(key, key));
    let held = on_threads(2, |key| {
        map.get_with(&key, |value| {
            both_reading.wait();
            map.insert(1 - key, 9);
            both_reading.wait();
            *value
        })
    });
    assert_eq!(held, [Some(0), Some(1)]);
}

#[test]
fn a_key_that_is_overwritten_without_pause_is_never_missed() {
    for sliding in [secs(1_000), Duration::MAX] {
        let map = TtlMap::builder()
            .expire_after_access(sliding)
            .build()
            .unwrap();
        map.insert(0, 0);
        on_threads(3, |thread| {
            for n in 0..15_000_u64 {
                match thread {
                    0 => map.insert_with_ttl(0, n, secs(500 + n % 7)),
                    1 => assert!(map.get(&0).is_some() && map.deadline(&0).is_some()),
                    _ => assert_eq!(map.iter().count(), 1),
                }
            }
        });
    }
}
