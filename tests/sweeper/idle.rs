//! What stores with nothing to do cost a sweeper, and that it still serves them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};

use transom::{Clock, Delivery, ManualClock, Sweeper, Timestamp, TtlMap, WallClock, Window};

use crate::common::{Meter, Tracker, alone, secs};
use crate::{AN_HOUR, PATIENCE, millis, reporting_window, wait_until};

/// The system's clock, and how often it has been read.
struct Counted(Arc<AtomicU64>);

impl Clock for Counted {
    fn now(&self) -> Timestamp {
        self.0.fetch_add(1, Relaxed);
        WallClock::default().now()
    }

    fn system_step(&self) -> Option<i64> {
        Some(0)
    }
}

fn wait_for_passes(sweeper: &Sweeper, more: u64) {
    let passes = sweeper.health().passes + more;
    wait_until(|| sweeper.health().passes >= passes);
}

#[test]
fn full_passes_leave_idle_stores_alone() {
    let readings = Arc::new(AtomicU64::new(0));
    let build = |holds_a_key| {
        let builder = TtlMap::builder().expire_after_write(AN_HOUR);
        let map = builder.clock(Counted(readings.clone())).build().unwrap();
        if holds_a_key {
            map.insert(0, 0);
        }
        map
    };
    // Every full pass reads this store's clock once, since that may jump.
    let passes = Arc::new(AtomicU64::new(0));
    let count = Arc::clone(&passes);
    let (jumpy, _left) = reporting_window(move || {
        count.fetch_add(1, Relaxed);
        Timestamp::from_secs(0)
    });
    jumpy.insert(0);
    let maps = [build(false), build(true)];
    let builder = Sweeper::builder().continuous(millis(1)).store(&jumpy);
    let _sweeper = builder.store(&maps[0]).store(&maps[1]).build().unwrap();

    wait_until(|| {
        let (before, until) = (readings.load(Relaxed), passes.load(Relaxed) + 100);
        wait_until(|| passes.load(Relaxed) >= until);
        readings.load(Relaxed) == before
    });
}

#[test]
fn an_idle_store_is_served_when_its_clock_jumps_or_it_is_written() {
    let (clock, (sender, replaced)) = (ManualClock::default(), mpsc::channel());
    let (window, expired) = reporting_window(clock.clone());
    let builder = TtlMap::builder().max_len(1).delivery(Delivery::OnSweep);
    let builder = builder.on_remove(move |notice| sender.send(*notice.value()).unwrap());
    let map = builder.build().unwrap();
    map.insert((), 0);
    let builder = Sweeper::builder().continuous(millis(1));
    let sweeper = builder.store(&window).store(&map).build().unwrap();
    for round in 1..=5 {
        window.insert(round);
        wait_for_passes(&sweeper, 30);
        let began = sweeper.health().passes;
        clock.advance(secs(10));
        map.insert((), round);
        assert_eq!(expired.recv_timeout(PATIENCE), Ok(round));
        assert_eq!(replaced.recv_timeout(PATIENCE), Ok(round - 1));
        // An idle store that nothing woke would wait for about a thousand.
        let passes = sweeper.health().passes - began;
        assert!(passes < 500, "{passes} passes");
    }
}

#[test]
fn an_overflow_wakes_it_for_an_idle_window_with_no_deadlines() {
    let (sender, left) = mpsc::channel();
    let builder = Window::builder().max_len(1).delivery(Delivery::OnSweep);
    let builder = builder.on_remove(move |notice| sender.send(*notice.value()).unwrap());
    let window = builder.build().unwrap();
    window.insert(0);
    let builder = Sweeper::builder().continuous(millis(1));
    let sweeper = builder.store(&window).build().unwrap();
    for round in 1..=5 {
        wait_for_passes(&sweeper, 30);
        let began = sweeper.health().passes;
        window.insert(round);
        assert_eq!(left.recv_timeout(PATIENCE), Ok(round - 1));
        let passes = sweeper.health().passes - began;
        assert!(passes < 500, "{passes} passes");
    }
}

#[test]
fn garbage_wakes_it_for_an_idle_store() {
    alone(|| {
        let tracker = Tracker::new();
        let builder = TtlMap::builder().expire_after_write(AN_HOUR);
        let map = builder.delivery(Delivery::OnSweep).build().unwrap();
        map.insert((), tracker.make(0));
        let builder = Sweeper::builder().continuous(millis(1));
        let sweeper = builder.store(&map).build().unwrap();
        for round in 1..=5 {
            wait_for_passes(&sweeper, 30);
            let began = sweeper.health().passes;
            map.insert((), tracker.make(round));
            wait_until(|| tracker.live() == 1);
            let passes = sweeper.health().passes - began;
            assert!(passes < 500, "{passes} passes");
        }
    });
}

#[test]
fn adding_stores_allocates_in_proportion_to_their_number() {
    let sweeper = Sweeper::builder().build().unwrap();
    let build = |_| Window::<u32>::builder().max_len(1).build().unwrap();
    let (stores, meter): (Vec<_>, _) = ((0..2_000).map(build).collect(), Meter::new());
    meter.watch(|| stores.iter().for_each(|store| sweeper.add(store)));
    assert_eq!(sweeper.health().stores, stores.len());
    assert!(
        meter.total() < 400 * stores.len(),
        "{} bytes",
        meter.total()
    );
}
