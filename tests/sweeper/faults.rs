//! Panics, stalls and stops, and what the health says of each.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use transom::{ManualClock, Sweeper, SweeperStatus, Window};

use crate::common::{Hook, Tracker, secs};
use crate::{
    AN_HOUR, PATIENCE, Trap, impatient, millis, overdue_map, reporting_window, wait_until,
};

#[test]
fn a_panicking_listener_is_counted_and_loses_nothing() {
    let (sender, keys) = mpsc::channel();
    let map = overdue_map(10, move |key| {
        sender.send(key).unwrap();
        resume_unwind(Box::new(()));
    });
    let sweeper = impatient().store(&map).build().unwrap();
    wait_until(|| sweeper.health().panics == 10 && sweeper.health().is_healthy());
    assert_eq!(keys.try_iter().count(), 10);
}

#[test]
fn a_panicking_clock_shows_and_holds_up_no_other_store() {
    let (clock, broken) = (ManualClock::default(), Arc::new(AtomicBool::new(false)));
    let (time, is_broken) = (clock.clone(), Arc::clone(&broken));
    let (faulty, left_faulty) = reporting_window(move || match is_broken.load(Ordering::SeqCst) {
        true => resume_unwind(Box::new(())),
        false => time.now(),
    });
    let (sound, left_sound) = reporting_window(clock.clone());
    faulty.insert(1);
    sound.insert(2);
    broken.store(true, Ordering::SeqCst);
    clock.advance(secs(10));

    let sweeper = impatient().store(&faulty).store(&sound).build().unwrap();
    assert_eq!(left_sound.recv_timeout(PATIENCE), Ok(2));
    wait_until(|| sweeper.health().status == SweeperStatus::Behind);
    assert!(sweeper.health().panics > 0);

    broken.store(false, Ordering::SeqCst);
    assert_eq!(left_faulty.recv_timeout(PATIENCE), Ok(1));
    wait_until(|| sweeper.health().is_healthy());
}

#[test]
fn it_survives_being_left_with_a_store_whose_value_panics_on_drop() {
    let (clock, tracker, (trap, release)) = (ManualClock::default(), Tracker::new(), Trap::new());
    let in_listener = trap.clone();
    let builder = Window::builder().max_age(secs(10)).clock(clock.clone());
    let window = builder
        .on_remove(move |_| in_listener.pass())
        .build()
        .unwrap();
    window.insert(None);
    clock.advance(secs(5));
    window.insert(Some(tracker.make(1)));
    clock.advance(secs(5));

    let sweeper = impatient().store(&window).build().unwrap();
    wait_until(|| trap.is_sprung());
    tracker.panic_after(Hook::Drop, 0);
    drop((window, release));
    wait_until(|| tracker.panics() == 1);
    let passes = sweeper.health().passes;
    wait_until(|| sweeper.health().passes > passes + 1);
}

#[test]
fn a_stuck_sweeper_shows_as_stalled_and_recovers() {
    let (trap, release) = Trap::new();
    let in_listener = trap.clone();
    let stuck = overdue_map(1, move |_| in_listener.pass());
    let clock = ManualClock::default();
    let (waiting, left) = reporting_window(clock.clone());
    waiting.insert(1);

    let sweeper = impatient().store(&stuck).store(&waiting).build().unwrap();
    wait_until(|| trap.is_sprung());
    clock.advance(secs(17));
    wait_until(|| sweeper.health().status == SweeperStatus::Stalled);
    let monitor = sweeper.monitor();
    let health = thread::spawn(move || monitor.health()).join().unwrap();
    assert_eq!((health.lag, health.passes), (secs(7), 0));
    assert!(health.since_last_pass > millis(50));

    drop(release);
    assert_eq!(left.recv_timeout(PATIENCE), Ok(1));
    wait_until(|| sweeper.health().is_healthy() && sweeper.health().lag.is_zero());
}

#[test]
fn a_sweeper_that_cannot_keep_up_shows_as_behind() {
    let slow = Arc::new(AtomicBool::new(true));
    let is_slow = Arc::clone(&slow);
    let map = overdue_map(20_000, move |_| {
        if is_slow.load(Ordering::SeqCst) {
            thread::sleep(millis(1));
        }
    });
    let sweeper = impatient().slice(1).store(&map).build().unwrap();
    wait_until(|| sweeper.health().status == SweeperStatus::Behind);
    slow.store(false, Ordering::SeqCst);
    wait_until(|| sweeper.health().is_healthy());
}

#[test]
fn stopping_wakes_it_and_ends_its_thread() {
    for builder in [
        Sweeper::builder().every(AN_HOUR),
        Sweeper::builder().continuous(AN_HOUR),
    ] {
        let sweeper = builder.stop_timeout(PATIENCE).build().unwrap();
        let monitor = sweeper.monitor();
        wait_until(|| monitor.health().passes > 0);
        assert!(sweeper.stop());
        assert_eq!(monitor.health().status, SweeperStatus::Stopped);
    }
}

#[test]
fn stopping_does_not_wait_for_ever_on_a_stuck_listener() {
    let (trap, release) = Trap::new();
    let in_listener = trap.clone();
    let (stuck, next) = (
        overdue_map(1, move |_| in_listener.pass()),
        overdue_map(1, drop),
    );
    let sweeper = impatient().store(&stuck).store(&next).build().unwrap();
    wait_until(|| trap.is_sprung());
    assert!(!sweeper.stop());

    let weak = stuck.downgrade();
    drop((stuck, release));
    wait_until(|| weak.upgrade().is_none());
    assert_eq!(next.stats().expired, 0);
}

#[test]
fn its_own_listener_may_drop_it() {
    let slot = Arc::new(Mutex::new(None::<Sweeper>));
    let (for_listener, (sender, dropped)) = (Arc::clone(&slot), mpsc::channel());
    let map = overdue_map(1, move |_| {
        drop(for_listener.lock().unwrap().take());
        sender.send(()).unwrap();
    });
    let sweeper = Sweeper::builder().stop_timeout(AN_HOUR).build().unwrap();
    let monitor = sweeper.monitor();
    slot.lock().unwrap().insert(sweeper).add(&map);
    assert_eq!(dropped.recv_timeout(PATIENCE), Ok(()));
    assert_eq!(monitor.health().status, SweeperStatus::Stopped);
}
