//! The default clock under steps of the system's time and suspends.
//!
//! This program has its own `clock_gettime`, which adds the calling thread's offsets to the system's.
#![cfg(all(target_os = "linux", feature = "serde"))]

mod common;

use std::cell::Cell;
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use transom::{
    Clock, ManualClock, MonotonicClock, RateLimiter, Timestamp, TtlMap, WallClock, Window,
};

use common::kit::{AnyStore, Kind, Setup, Subject, with_builder};
use common::{at, secs};

const HOUR: i64 = 3_600;
const LIFE: Duration = secs(600);

thread_local! {
    /// In seconds.
    static STEPPED: Cell<i64> = const { Cell::new(0) };
    static SUSPENDED: Cell<i64> = const { Cell::new(0) };
}

/// # Safety
///
/// `time` is valid for a write.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(
    clock: libc::clockid_t,
    time: *mut libc::timespec,
) -> libc::c_int {
    let offset = match clock {
        libc::CLOCK_REALTIME => STEPPED.get() + SUSPENDED.get(),
        libc::CLOCK_BOOTTIME => SUSPENDED.get(),
        _ => 0,
    };
    // SAFETY: by the contract.
    unsafe {
        let status = libc::syscall(libc::SYS_clock_gettime, clock, time);
        (*time).tv_sec += offset;
        status as libc::c_int
    }
}

fn step(seconds: i64) {
    STEPPED.set(STEPPED.get() + seconds);
}

fn suspend(seconds: i64) {
    SUSPENDED.set(SUSPENDED.get() + seconds);
}

macro_rules! saved {
    ($store:expr) => {{
        let mut bytes = Vec::new();
        $store.save(&mut bytes).unwrap();
        bytes
    }};
}

#[test]
fn a_suspend_counts_as_time_and_a_step_does_not() {
    let tokens = TtlMap::<u32, u32>::builder()
        .expire_after_write(secs(3_600))
        .build()
        .unwrap();
    tokens.insert(1, 1);
    step(8 * HOUR);
    assert_eq!(tokens.get(&1), Some(1));
    suspend(8 * HOUR);
    assert_eq!(tokens.get(&1), None);
}

/// Writes to each store, and saves it 100 s later, after a step of `before`. Restores it 200 s after that, after a
/// step of `after`. Each entry must then have `left` seconds to live.
fn check_lives<C: Clock + Clone>(clock: fn() -> C, [before, after]: [i64; 2], left: i64) {
    let setup = |clock: &C| Setup::<u32> {
        resolution: secs(1),
        ..Setup::new(LIFE, clock)
    };
    let old_clock = clock();
    let saves = Kind::ALL.map(|kind| -> Box<dyn Fn() -> Vec<u8>> {
        with_builder!(kind, setup(&old_clock), |builder| {
            let store = builder.build().unwrap();
            assert!(store.write(1));
            Box::new(move || saved!(store))
        })
    });
    suspend(100);
    step(before);
    let snapshots = saves.map(|save| save());
    suspend(200);
    step(after);
    let restore = |(kind, bytes): (Kind, Vec<u8>)| -> Box<dyn AnyStore<u32>> {
        with_builder!(kind, setup(&clock()), |builder| {
            let store = builder.restore(&bytes[..]).unwrap();
            assert!(store.now() < Timestamp::from(SystemTime::now()) + secs(60));
            Box::new(store)
        })
    };
    let stores: Vec<_> = Kind::ALL.into_iter().zip(snapshots).map(restore).collect();
    // The margin is for what this test has taken.
    for (seconds, is_live) in [(left - 60, true), (62, false)] {
        suspend(seconds);
        for store in &stores {
            assert_eq!(
                store.has(&1),
                is_live,
                "{store:?}, after steps of {before} and {after}"
            );
        }
    }
}

#[test]
fn each_stores_entries_keep_the_life_that_they_had_left_less_the_time_spent_down() {
    for by in [HOUR, -24 * HOUR, 0] {
        check_lives(MonotonicClock::new, [by, 0], 300);
    }
}

#[test]
fn on_a_host_that_is_behind_each_stores_entries_keep_the_life_that_they_had_left() {
    for before in [0, HOUR, -24 * HOUR] {
        check_lives(MonotonicClock::new, [before, -HOUR], 500);
    }
    check_lives(WallClock::new, [0, -HOUR], 500);
}

#[test]
fn a_limiter_on_a_host_that_is_behind_passes_every_call_within_its_limit() {
    /// Takes a minute over each write, so that the save ends long after it began.
    struct Slow(Vec<u8>);

    impl Write for Slow {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            suspend(60);
            self.0.write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let builder = || RateLimiter::<u32>::builder(10, secs(1));
    let (limiter, mut slow) = (builder().build().unwrap(), Slow(Vec::new()));
    limiter.save(&mut slow).unwrap();
    for bytes in [saved!(limiter), slow.0] {
        step(-HOUR);
        let stream = [&bytes[..], b"next"].concat();
        let mut rest = &stream[..];
        let limiter = builder().restore(&mut rest).unwrap();
        let passed = (0..3_000).filter(|_| {
            suspend(1);
            limiter.check(&1).is_allowed()
        });
        assert_eq!((passed.count(), rest), (3_000, &b"next"[..]));
        step(-HOUR);
    }
}

#[test]
fn a_boot_with_the_wrong_time_between_two_restarts_locks_nobody_out() {
    let builder = || RateLimiter::<u32>::builder(1, LIFE);
    let first = builder().build().unwrap();
    assert!(first.check(&1).is_allowed());
    let bytes = saved!(first);
    step(-24 * HOUR);
    let second = builder().restore(&bytes[..]).unwrap();
    step(24 * HOUR);
    let third = builder().restore(&saved!(second)[..]).unwrap();
    assert!(!third.peek(&1).is_allowed());
    suspend(601);
    assert!(third.peek(&1).is_allowed());
}

#[test]
fn times_stay_as_saved_on_another_clock_and_on_one_from_before_the_step() {
    let (clock, builder) = (MonotonicClock::new(), || {
        Window::<u32>::builder().max_len(9)
    });
    let window = builder().clock(clock.clone()).build().unwrap();
    window.insert_at(at(1_000_000), 1).unwrap();
    step(HOUR);
    let bytes = saved!(window);
    let first = |window: Window<u32>| window.read().oldest().unwrap().0;
    assert_eq!(
        first(builder().clock(clock).restore(&bytes[..]).unwrap()),
        at(1_000_000)
    );
    let manual = builder()
        .clock(ManualClock::default())
        .restore(&bytes[..])
        .unwrap();
    assert_eq!(first(manual), at(1_000_000));

    let window = builder().clock(WallClock::new()).build().unwrap();
    step(HOUR);
    window.insert_at(at(1_000_000), 1).unwrap();
    assert_eq!(
        first(builder().restore(&saved!(window)[..]).unwrap()),
        at(1_000_000)
    );
}

/// A window with one entry at second 1,000,000, saved after a step of an hour. It is never written again.
#[test]
fn the_fixture_with_a_step_opens() {
    let fixture = include_bytes!("snapshot/v2/stepped_window.snapshot");
    let view = Window::<u32>::builder()
        .max_len(9)
        .restore(&fixture[..])
        .unwrap()
        .read();
    let entries: Vec<_> = view
        .iter()
        .map(|(time, value)| ((time + secs(1) / 2).as_secs(), *value))
        .collect();
    assert_eq!(entries, [(1_003_600, 1)]);
}
