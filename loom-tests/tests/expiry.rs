//! Deadlines against the calls that race with them, and the hand-off of timers between threads.
#![cfg(crossbeam_loom)]

use std::sync::{Arc, Mutex};
use std::time::Duration;

use transom::{Cause, Dedup, ManualClock, Rejection, Timestamp, TtlMap, TtlMapBuilder};
use transom_loom_tests::{
    FixedHasher, Payload, flush_epoch, model, model_bounded, spawn, unexplored,
};

const TTL: Duration = Duration::from_secs(10);

fn at(secs: u64) -> Timestamp {
    Timestamp::from_secs(secs)
}

/// A map, its clock and its notices.
#[derive(Clone)]
struct Rig {
    map: TtlMap<Payload, Payload, FixedHasher>,
    clock: ManualClock,
    notices: Arc<Mutex<Vec<(u64, Cause)>>>,
}

type Builder = TtlMapBuilder<Payload, Payload>;

impl Rig {
    /// Key 1 holds 10 from time 0, and the clock then stands at `now`.
    fn new(configure: impl FnOnce(Builder) -> Builder, now: u64) -> Self {
        unexplored(|| {
            let (clock, notices) = (ManualClock::default(), Arc::new(Mutex::new(Vec::new())));
            let log = Arc::clone(&notices);
            let builder =
                configure(TtlMap::builder())
                    .clock(clock.clone())
                    .on_remove(move |notice| {
                        let (key, value) = (notice.key().get(), notice.value().get());
                        assert_eq!(key, value / 10);
                        assert!(notice.cause() != Cause::Expired || notice.removed_at() >= at(1));
                        log.lock().unwrap().push((value, notice.cause()));
                    });
            let rig = Self {
                map: builder.hasher(FixedHasher::Spread).build().unwrap(),
                clock,
                notices,
            };
            rig.insert(10);
            rig.clock.advance_to(at(now));
            rig
        })
    }

    /// A value's key is its tens.
    fn insert(&self, value: u64) {
        self.map
            .insert(Payload::new(value / 10), Payload::new(value));
    }

    fn get(&self, key: u64) -> Option<u64> {
        self.map.get_with(&Payload::new(key), Payload::get)
    }

    fn add_one(&self) -> u64 {
        self.map
            .update(&Payload::new(1), |old| {
                Payload::new(old.map_or(15, |old| old.get() + 1))
            })
            .get()
    }

    /// The notices up to a sweep at `now`, in the order of their values.
    fn finish(self, now: u64) -> Vec<(u64, Cause)> {
        unexplored(|| {
            self.clock.advance_to(at(now));
            self.map.sweep();
            let Self { map, notices, .. } = self;
            drop(map);
            let mut notices = notices.lock().unwrap().clone();
            notices.sort_by_key(|notice| notice.0);
            notices
        })
    }
}

#[test]
fn a_stalled_read_does_not_extend_an_entry_that_was_found_expired() {
    model(|| {
        let rig = Rig::new(|map| map.expire_after_access(TTL), 9);
        let other = rig.clone();
        let early = spawn(move || other.get(1));
        rig.clock.advance_to(at(10));
        let late = rig.get(1);
        // A read at 9 that hit has moved the deadline to 19, and a miss at 10 means that none did.
        assert_eq!(early.join().is_some(), late.is_some());
        assert_eq!(unexplored(|| rig.get(1)), late);
        assert_eq!(rig.finish(99), [(10, Cause::Expired)]);
    });
}

#[test]
fn whoever_finds_a_deadline_sealed_reads_a_later_time() {
    model(|| {
        let rig = Rig::new(|map| map.expire_after_access(TTL), 0);
        let other = rig.clone();
        // Only a thread's outermost pin has a fence, which would hide a weak ordering.
        let pinned = crossbeam_epoch::pin();
        let sealer = spawn(move || {
            let _pinned = crossbeam_epoch::pin();
            other.clock.advance_to(at(10));
            other.get(1)
        });
        assert!(rig.get(1).is_some() || rig.map.now() == at(10));
        assert_eq!(sealer.join(), None);
        drop(pinned);
        assert_eq!(rig.finish(10), [(10, Cause::Expired)]);
    });
}

#[test]
fn a_save_does_not_take_an_overwritten_key_for_expired() {
    model(|| {
        let clock = ManualClock::default();
        let builder = || {
            let builder = TtlMap::<u64, u64>::builder().expire_after_access(TTL);
            builder.hasher(FixedHasher::Spread).clock(clock.clone())
        };
        let map = unexplored(|| builder().build().unwrap());
        unexplored(|| map.insert(1, 10));
        let other = map.clone();
        let writer = spawn(move || other.insert(1, 11));
        let mut bytes = Vec::new();
        map.save(&mut bytes).unwrap();
        writer.join();
        unexplored(|| {
            let saved = builder().restore(&bytes[..]).unwrap().get(&1);
            assert!(matches!(saved, Some(10 | 11)), "{saved:?}");
            drop(map);
        });
    });
}

#[test]
fn a_sweep_does_not_expire_an_entry_that_a_read_has_extended() {
    model(|| {
        let rig = Rig::new(|map| map.expire_after_access(TTL), 9);
        let other = rig.clone();
        let reader = spawn(move || other.get(1));
        rig.clock.advance_to(at(10));
        rig.map.sweep();
        let extended = reader.join().is_some();
        assert_eq!(rig.finish(18).is_empty(), extended);
    });
}

#[test]
fn a_stalled_update_does_not_build_on_an_entry_that_was_found_expired() {
    model(|| {
        let rig = Rig::new(|map| map.expire_after_write(TTL), 9);
        let other = rig.clone();
        let updater = spawn(move || other.add_one());
        rig.clock.advance_to(at(10));
        let read = rig.get(1);
        let written = updater.join();
        assert!(read.is_some() || written == 15, "it built on what had gone");
        let cause = if written == 11 {
            Cause::Replaced
        } else {
            Cause::Expired
        };
        assert_eq!(rig.finish(18), [(10, cause)]);
    });
}

#[test]
fn a_fresh_write_survives_the_sweep_that_saw_its_key_expired() {
    model(|| {
        let rig = Rig::new(|map| map.expire_after_write(TTL), 10);
        let other = rig.clone();
        let sweeper = spawn(move || other.map.sweep());
        rig.insert(11);
        sweeper.join();
        assert_eq!(unexplored(|| rig.get(1)), Some(11));
        assert_eq!(rig.finish(20), [(10, Cause::Expired), (11, Cause::Expired)]);
    });
}

#[test]
fn an_overwrite_is_never_missed_and_frees_nothing_early() {
    model(|| {
        let rig = Rig::new(|map| map.expire_after_write(TTL), 0);
        let other = rig.clone();
        let reader = spawn(move || other.get(1));
        rig.insert(11);
        unexplored(|| rig.map.sweep());
        flush_epoch();
        unexplored(|| rig.map.sweep());
        assert!(matches!(reader.join(), Some(10 | 11)));
        assert_eq!(rig.finish(0), [(10, Cause::Replaced)]);
    });
}

#[test]
fn racing_updates_lose_nothing() {
    model(|| {
        let rig = Rig::new(|map| map.expire_after_write(TTL), 0);
        let other = rig.clone();
        let rival = spawn(move || other.add_one());
        assert_eq!(rig.add_one() + rival.join(), 11 + 12);
        assert_eq!(
            rig.finish(0),
            [(10, Cause::Replaced), (11, Cause::Replaced)]
        );
    });
}

#[test]
fn a_removal_and_an_expiry_report_the_entry_once() {
    model(|| {
        let rig = Rig::new(|map| map.expire_after_write(TTL), 9);
        let other = rig.clone();
        let remover = spawn(move || other.map.remove(&Payload::new(1)).is_some());
        rig.clock.advance_to(at(10));
        rig.map.sweep();
        let cause = if remover.join() {
            Cause::Removed
        } else {
            Cause::Expired
        };
        assert_eq!(rig.finish(10), [(10, cause)]);
    });
}

#[test]
fn of_two_writes_that_bring_a_deadline_forward_the_last_gets_its_timer() {
    model(|| {
        let rig = Rig::new(|map| map.expire_after_write(TTL), 0);
        let until = |rig: &Rig, value, secs| {
            rig.map
                .insert_until(Payload::new(1), Payload::new(value), at(secs))
        };
        let other = rig.clone();
        let rival = spawn(move || until(&other, 11, 6));
        until(&rig, 12, 3);
        rival.join();
        let deadline = unexplored(|| rig.map.deadline(&Payload::new(1))).unwrap();
        assert_eq!(rig.finish(deadline.as_secs()).len(), 3);
    });
}

#[test]
fn an_overwrite_gets_its_timer_although_a_read_extended_the_old_value() {
    model(|| {
        let rig = Rig::new(|map| map.expire_after_access(TTL), 9);
        let other = rig.clone();
        let reader = spawn(move || {
            other.get(1);
            other.clock.advance_to(at(10));
            unexplored(|| other.map.sweep());
        });
        rig.map
            .insert_until(Payload::new(1), Payload::new(11), at(12));
        reader.join();
        assert_eq!(rig.finish(12).last(), Some(&(11, Cause::Expired)));
    });
}

#[test]
fn a_timer_filed_on_one_thread_fires_once_on_another() {
    model(|| {
        let rig = Rig::new(|map| map.expire_after_write(TTL), 10);
        let other = rig.clone();
        let writer = spawn(move || {
            other
                .map
                .insert_until(Payload::new(2), Payload::new(20), at(10))
        });
        rig.map.sweep();
        writer.join();
        assert_eq!(rig.finish(10), [(10, Cause::Expired), (20, Cause::Expired)]);
    });
}

#[test]
fn two_sweeps_report_an_entry_once() {
    model(|| {
        let rig = Rig::new(|map| map.expire_after_write(TTL), 10);
        let other = rig.clone();
        let rival = spawn(move || other.map.sweep());
        rig.map.sweep();
        rival.join();
        assert_eq!(rig.notices.lock().unwrap().len(), 1);
        assert_eq!(rig.finish(10), [(10, Cause::Expired)]);
    });
}

#[test]
fn racing_evictions_keep_to_the_capacity() {
    model_bounded(1, || {
        let rig = Rig::new(|map| map.max_len(1), 0);
        let other = rig.clone();
        let rival = spawn(move || other.insert(20));
        rig.insert(30);
        rival.join();
        let held = unexplored(|| rig.map.iter().count());
        let notices = rig.finish(0);
        assert!(held <= 1 && held + notices.len() == 3, "{held} {notices:?}");
        assert!(notices.iter().all(|notice| notice.1 == Cause::Evicted));
    });
}

fn dedup(clock: &ManualClock, max_len: usize) -> Dedup<Payload, FixedHasher> {
    let builder = Dedup::builder(TTL)
        .max_len(max_len)
        .hasher(FixedHasher::Spread);
    unexplored(|| builder.clock(clock.clone()).build().unwrap())
}

#[test]
fn a_stale_clock_does_not_let_a_duplicate_through() {
    model(|| {
        let clock = ManualClock::default();
        let ids = dedup(&clock, 9);
        unexplored(|| ids.insert_at(&Payload::new(1), at(0))).unwrap();
        clock.advance_to(at(5));
        let other = ids.clone();
        let redelivery = spawn(move || other.insert_at(&Payload::new(1), at(0)));
        clock.advance_to(at(10));
        ids.sweep();
        assert!(matches!(
            redelivery.join(),
            Ok(false) | Err(Rejection::TooOld)
        ));
        unexplored(|| drop(ids));
    });
}

#[test]
fn an_id_that_came_and_went_during_a_stall_is_not_first_again() {
    model(|| {
        let clock = ManualClock::default();
        let ids = dedup(&clock, 9);
        let other = ids.clone();
        let stalled = spawn(move || other.insert_at(&Payload::new(1), at(0)));
        let first = unexplored(|| {
            let first = ids.insert_at(&Payload::new(1), at(0));
            clock.advance_to(at(10));
            ids.sweep();
            first
        });
        assert_ne!(first == Ok(true), stalled.join() == Ok(true));
        unexplored(|| drop(ids));
    });
}

#[test]
fn two_new_ids_do_not_share_the_last_place() {
    model(|| {
        let ids = dedup(&ManualClock::default(), 1);
        let other = ids.clone();
        let rival = spawn(move || other.insert(&Payload::new(1)));
        let mut answers = [ids.insert(&Payload::new(2)), rival.join()];
        answers.sort_by_key(Result::is_err);
        assert_eq!(answers, [Ok(true), Err(Rejection::Full)]);
        unexplored(|| drop(ids));
    });
}

#[test]
fn a_place_is_taken_only_after_its_id_has_gone() {
    model(|| {
        let ids = dedup(&ManualClock::default(), 1);
        unexplored(|| ids.insert(&Payload::new(1))).unwrap();
        let other = ids.clone();
        let remover = spawn(move || other.remove(&Payload::new(1)));
        if ids.insert(&Payload::new(2)).is_ok() {
            assert!(!ids.contains(&Payload::new(1)));
        }
        assert!(remover.join());
        unexplored(|| drop(ids));
    });
}

#[test]
fn a_longer_horizon_does_not_let_a_forgotten_id_through() {
    model(|| {
        let clock = ManualClock::default();
        let ids = dedup(&clock, 9);
        unexplored(|| ids.insert_at(&Payload::new(1), at(0))).unwrap();
        clock.advance_to(at(10));
        let other = ids.clone();
        let setter = spawn(move || other.set_horizon(10 * TTL));
        assert_eq!(
            ids.insert_at(&Payload::new(1), at(0)),
            Err(Rejection::TooOld)
        );
        setter.join().unwrap();
        unexplored(|| drop(ids));
    });
}
