//! Memory follows the live keys.

use std::thread;
use std::time::Duration;

use transom::{Delivery, ManualClock};

use crate::common::kit::{Kind, Setup, Subject};
use crate::common::{DELIVERIES, Meter, Tracker, alone, secs};
use crate::contract::faults::{Odd, Quirk};
use crate::contract::{build, setup};
use crate::tested::{KIND, Tested};

const IS_SET: bool = matches!(KIND, Kind::WindowSet);
/// A set's members are larger and slower than keys, so fewer show as much.
const BURST: u64 = if IS_SET { 8_000 } else { 30_000 };

fn metered(
    interval: Duration,
    delivery: Delivery,
    test: impl FnOnce(&Tested<u64>, &ManualClock, Meter),
) {
    let (meter, clock) = (Meter::new(), ManualClock::default());
    meter.watch(|| {
        let store = build(Setup {
            delivery,
            ..setup(interval, &clock)
        });
        test(&store, &clock, meter);
    });
}

#[track_caller]
fn assert_below(bytes: usize, limit: usize) {
    assert!(bytes < limit, "{bytes} bytes, against {limit}");
}

#[test]
fn writes_alone_keep_memory_flat_under_endless_churn() {
    alone(|| {
        metered(secs(2_000), Delivery::Inline, |store, clock, meter| {
            let churn = |keys: std::ops::Range<u64>| {
                for key in keys {
                    store.write(key);
                    clock.advance(secs(1));
                }
            };
            churn(0..2_000);
            let full = meter.live();
            churn(2_000..2 * BURST);
            assert_below(meter.peak(), full * 3 / 2 + 50_000);
            assert_below(store.keys(), 2_100);
        });
    });
}

#[test]
fn a_sweep_gives_a_burst_back() {
    alone(|| {
        for (delivery, expire) in DELIVERIES.into_iter().zip([true, false]) {
            metered(secs(10), delivery, |store, clock, meter| {
                (0..BURST).for_each(|key| _ = store.write(key));
                if expire {
                    clock.advance(secs(10));
                } else {
                    assert!((0..BURST).all(|key| store.forget(&key)));
                }
                store.sweep();
                assert_below(meter.live(), 40_000);
            });
        }
    });
}

#[test]
fn another_threads_writes_give_back_the_burst_of_a_thread_gone_quiet() {
    alone(|| {
        metered(secs(10), Delivery::Inline, |store, clock, meter| {
            store.write(0);
            thread::scope(|scope| {
                scope.spawn(|| meter.watch(|| (0..BURST).for_each(|key| _ = store.write(key))));
            });
            for key in BURST..3 * BURST {
                clock.advance(secs(1));
                store.write(key);
            }
            assert_below(store.keys(), 50);
            assert_below(meter.live(), if IS_SET { 200_000 } else { 120_000 });
        });
    });
}

#[test]
fn forgotten_keys_leave_no_timers_under_a_long_interval() {
    alone(|| {
        for interval in [secs(1 << 30), Duration::MAX] {
            metered(interval, Delivery::Inline, |store, clock, meter| {
                (0..100).for_each(|key| _ = store.write(key));
                for key in 100..BURST {
                    store.write(key);
                    assert!(store.forget(&key));
                    clock.advance(secs(1));
                }
                assert_below(meter.peak(), 150_000);
            });
        }
    });
}

#[test]
fn one_key_written_without_end_keeps_little() {
    alone(|| {
        metered(secs(10), Delivery::Inline, |store, clock, meter| {
            for _ in 0..BURST {
                store.write(0);
                clock.advance(secs(1));
            }
            assert_below(meter.peak(), 150_000);
        });
    });
}

#[test]
fn dropping_the_store_frees_everything() {
    alone(|| {
        let (meter, clock) = (Meter::new(), ManualClock::default());
        // The collector's own records outlive any store, until another's garbage takes their place.
        let other = build::<u64>(setup(secs(1), &clock));
        let use_the_collector = || {
            for key in 0..64 {
                other.write(key);
                other.forget(&key);
                other.sweep();
            }
        };
        let tracker = Tracker::new();
        let make = |key| Odd(tracker.make(key), Quirk::Owns(vec![0; 100]));
        use_the_collector();
        meter.watch(|| {
            let store = build(setup(secs(2_000), &clock));
            for key in 0..5_000_u64 {
                store.write(make(key));
                store.forget(&make(key / 3));
                clock.advance(secs(1));
            }
        });
        use_the_collector();
        assert_below(meter.live(), 5_000);
    });
}
