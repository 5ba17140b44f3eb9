//! The default `max_skew` of the stores and of a `Watermark`, which depends on the system's time.
//!
//! This program has its own `clock_gettime`, which adds the calling thread's step to the system's time.
#![cfg(target_os = "linux")]

mod common;

use std::cell::Cell;
use std::time::{Duration, SystemTime};

use transom::{
    Clock, CoarseClock, Dedup, ManualClock, MonotonicClock, Rejection, Rollup, RollupMap,
    Timestamp, Totals, WallClock, Watermark, Window, WindowMap, WindowSet,
};

use common::secs;

const MINUTE: Duration = secs(60);
const HOUR: Duration = secs(3_600);
const YEAR: Duration = secs(365 * 86_400);

const TAKEN: [Option<Rejection>; 7] = [None; 7];
const REFUSED: [Option<Rejection>; 7] = [Some(Rejection::TooNew); 7];

thread_local! {
    /// In seconds.
    static STEPPED: Cell<i64> = const { Cell::new(0) };
    static READINGS: Cell<u64> = const { Cell::new(0) };
    static SYSTEM_READINGS: Cell<u64> = const { Cell::new(0) };
}

/// # Safety
///
/// `time` is valid for a write.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(
    clock: libc::clockid_t,
    time: *mut libc::timespec,
) -> libc::c_int {
    let is_system_time = clock == libc::CLOCK_REALTIME;
    READINGS.set(READINGS.get() + 1);
    SYSTEM_READINGS.set(SYSTEM_READINGS.get() + u64::from(is_system_time));
    // SAFETY: by the contract.
    unsafe {
        let status = libc::syscall(libc::SYS_clock_gettime, clock, time);
        (*time).tv_sec += STEPPED.get() * i64::from(is_system_time);
        status as libc::c_int
    }
}

fn system_time() -> Timestamp {
    SystemTime::now().into()
}

/// Offers a timestamp to each store that has `max_skew`, and gives their refusals.
fn stores(
    clock: impl Clock + Clone,
    max_skew: Option<Duration>,
) -> impl Fn(Timestamp) -> [Option<Rejection>; 7] {
    macro_rules! build {
        ($builder:expr) => {{
            let mut builder = $builder.clock(clock.clone());
            if let Some(skew) = max_skew {
                builder = builder.max_skew(skew);
            }
            builder.build().unwrap()
        }};
    }
    let by_age = build!(Window::builder().max_age(HOUR));
    let by_len = build!(Window::builder().max_len(3));
    let windows = build!(WindowMap::<u32, u32>::builder().max_len(3));
    let set = build!(WindowSet::builder().max_age(HOUR));
    let dedup = build!(Dedup::<u32>::builder(HOUR));
    let rollup = build!(Rollup::<u32, Totals<u32>>::builder(HOUR, MINUTE));
    let rollups = build!(RollupMap::<u32, u32, Totals<u32>>::builder(HOUR, MINUTE));
    move |at| {
        [
            by_age.insert_at(at, 1).err().map(Rejection::from),
            by_len.insert_at(at, 1).err().map(Rejection::from),
            windows.insert_at(&1, at, 1).err().map(Rejection::from),
            set.insert_at(at, 1).err().map(Rejection::from),
            dedup.insert_at(&1, at).err(),
            rollup.insert_at(at, 1).err().map(Rejection::from),
            rollups.insert_at(&1, at, 1).err().map(Rejection::from),
        ]
    }
}

#[test]
fn on_the_system_clocks_every_store_refuses_what_is_over_an_hour_ahead() {
    fn check(clock: impl Clock + Clone) {
        let (offer, now) = (stores(clock.clone(), None), system_time());
        assert_eq!(offer(now + YEAR), REFUSED);
        assert_eq!(offer(now + 59 * MINUTE), TAKEN);
        assert_eq!(offer(now + 61 * MINUTE), REFUSED);
        assert_eq!(stores(clock, Some(Duration::MAX))(Timestamp::MAX), TAKEN);
    }
    check(MonotonicClock::new());
    check(CoarseClock::new());
    check(WallClock::new());
}

#[test]
fn on_other_clocks_there_is_no_default() {
    let next_year = system_time() + YEAR;
    assert_eq!(stores(ManualClock::default(), None)(next_year), TAKEN);
    assert_eq!(stores(system_time, None)(next_year), TAKEN);
}

#[test]
fn skew_counts_from_the_later_of_the_stores_time_and_the_systems() {
    fn check(clock: impl Clock + Clone) {
        let (offer, before) = (stores(clock, None), system_time());
        STEPPED.set(86_400);
        assert_eq!(offer(system_time() + 59 * MINUTE), TAKEN);
        assert_eq!(offer(system_time() + 61 * MINUTE), REFUSED);
        STEPPED.set(-86_400);
        assert_eq!(offer(before + 59 * MINUTE), TAKEN);
        assert_eq!(offer(before + 61 * MINUTE), REFUSED);
        STEPPED.set(0);
    }
    check(MonotonicClock::new());
    check(CoarseClock::new());
}

#[test]
fn timely_inserts_never_read_the_systems_time() {
    let (offer, now) = (stores(MonotonicClock::new(), None), system_time());
    SYSTEM_READINGS.set(0);
    (0..50).for_each(|minutes| assert_eq!(offer(now + minutes * MINUTE), TAKEN));
    assert_eq!(SYSTEM_READINGS.get(), 0);
}

#[test]
fn a_window_with_no_max_age_reads_no_clock_for_a_timely_insert() {
    let window = Window::builder().max_len(1_000).build().unwrap();
    let now = window.now();
    window.insert_at(now, 0).unwrap();
    READINGS.set(0);
    (1..10).for_each(|n| window.insert_at(now + n * MINUTE, n).unwrap());
    assert_eq!(READINGS.get(), 0);
}

#[test]
fn a_default_watermark_refuses_an_event_a_year_ahead_and_no_other() {
    let (watermark, now) = (Watermark::builder().build().unwrap(), system_time());
    let source = watermark.source();
    let seen = Dedup::<u32>::builder(HOUR).clock(watermark);
    let seen = seen.build().unwrap();
    let consume = |id, at| source.observe(at).and_then(|()| seen.insert_at(&id, at));
    assert_eq!(consume(1, now), Ok(true));
    // However many agree.
    (100..200).for_each(|id| assert_eq!(consume(id, now + YEAR), Err(Rejection::TooNew)));
    assert_eq!(consume(1, now), Ok(false));
    assert_eq!(consume(2, now + 59 * MINUTE), Ok(true));
    assert_eq!(consume(3, now + 61 * MINUTE), Err(Rejection::TooNew));
}

#[test]
fn a_watermarks_skew_counts_from_the_latest_of_the_system_the_start_and_an_advance() {
    let (now, too_new) = (system_time(), Err(Rejection::TooNew));
    let builder = || Watermark::builder().max_skew(MINUTE);
    let source = builder().start_at(now + YEAR).build().unwrap().source();
    assert_eq!(source.observe(now + YEAR + MINUTE), Ok(()));
    assert_eq!(source.observe(now + YEAR + MINUTE + secs(1)), too_new);

    let watermark = builder().build().unwrap();
    let (advanced, other) = (watermark.source(), watermark.source());
    advanced.advance_to(now + YEAR);
    assert_eq!(advanced.observe(now + YEAR + MINUTE), Ok(()));
    assert_eq!(other.observe(now + HOUR), too_new);
    STEPPED.set(86_400);
    assert_eq!(other.observe(now + HOUR), Ok(()));
    STEPPED.set(0);
    assert_eq!(other.observe(now + 2 * HOUR), too_new);
}

#[test]
fn a_watermark_reads_the_systems_time_once_for_each_max_skew_of_input() {
    let (source, start) = (
        Watermark::builder().build().unwrap().source(),
        system_time() - YEAR,
    );
    SYSTEM_READINGS.set(0);
    (0..180).for_each(|minutes| source.observe(start + minutes * MINUTE).unwrap());
    assert_eq!(SYSTEM_READINGS.get(), 3);
}
