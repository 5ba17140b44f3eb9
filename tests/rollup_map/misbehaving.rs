//! Summaries and values that panic.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use transom::{ManualClock, RollupMap, Summary, Timestamp, Totals};

use crate::common::kit::rollup::Count;
use crate::common::{Hook, Meter, Tracked, Tracker, alone, at, secs};
use crate::{DAY, HOUR, month};

fn quiet_panic() -> ! {
    panic::resume_unwind(Box::new(()))
}

#[test]
fn a_value_whose_add_panics_is_skipped_whole_in_every_tier_and_counted_once() {
    /// It panics on a multiple of 100, after it has counted it.
    #[derive(Clone, Default)]
    struct Picky(Totals<u64>);

    impl Summary<u64> for Picky {
        fn add(&mut self, timestamp: Timestamp, value: &u64) {
            self.0.add(timestamp, value);
            if value.is_multiple_of(100) {
                quiet_panic();
            }
        }

        fn merge(&mut self, other: &Self) {
            self.0.merge(&other.0);
        }
    }

    let (clock, reported) = (ManualClock::new(at(1_000)), Arc::new(AtomicU64::new(0)));
    let total = Arc::clone(&reported);
    let builder = month::<u64, Picky>(&clock);
    let builder = builder.on_remove(move |it| _ = total.fetch_add(it.value().0.count(), SeqCst));
    let picky = builder.build().unwrap();
    for value in 0..=5_000 {
        picky
            .insert_at(&1, at(1_000 - value % 3 * 60), value)
            .unwrap();
        if value % 700 == 0 {
            for age in [HOUR, DAY, 30 * DAY] {
                let count = picky.read(&1).summarize_within(age).0.count();
                assert_eq!(count, value - value / 100);
                assert_eq!(picky.stats().panics, value / 100 + 1);
            }
        }
    }
    clock.advance(40 * DAY);
    picky.sweep();
    let stats = picky.stats();
    assert_eq!((stats.panics, stats.expired), (51, 5_001));
    assert_eq!(reported.load(SeqCst), 4_950);
}

#[test]
fn a_merge_that_panics_loses_nothing() {
    static FAILS: AtomicBool = AtomicBool::new(true);

    #[derive(Clone, Default)]
    struct Brittle(u64);

    impl Summary<u64> for Brittle {
        fn add(&mut self, _: Timestamp, value: &u64) {
            self.0 += value;
        }

        fn merge(&mut self, other: &Self) {
            self.0 += other.0;
            if FAILS.load(SeqCst) {
                quiet_panic();
            }
        }
    }

    let (tell, heard) = std::sync::mpsc::channel();
    let builder = month::<u64, Brittle>(&ManualClock::default());
    let builder = builder.on_remove(move |notice| tell.send(notice.value().0).unwrap());
    let brittle = builder.build().unwrap();
    (0..3_000).for_each(|n| brittle.insert(&(n % 3), 1));
    assert!(brittle.stats().panics > 0);
    assert!(panic::catch_unwind(|| brittle.read(&0).summarize(..)).is_err());
    brittle.remove(&1);
    assert_eq!(heard.try_iter().sum::<u64>(), 1_000);

    FAILS.store(false, SeqCst);
    assert_eq!(brittle.read(&0).summarize(..).0, 1_000);
    brittle.remove(&2);
    assert!(heard.try_iter().eq([1_000]));
}

#[cfg(feature = "serde")]
#[test]
fn a_summary_that_panics_while_a_snapshot_is_merged_loses_nothing() {
    static FAILS: AtomicBool = AtomicBool::new(false);

    #[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
    struct Brittle(u64);

    impl Summary<u64> for Brittle {
        fn add(&mut self, _: Timestamp, value: &u64) {
            self.0 += value;
        }

        fn merge(&mut self, other: &Self) {
            if FAILS.load(SeqCst) {
                quiet_panic();
            }
            self.0 += other.0;
        }
    }

    let (clock, mut bytes) = (ManualClock::default(), Vec::new());
    let brittle = month::<u64, Brittle>(&clock).build().unwrap();
    brittle.insert(&1, 1_000);
    brittle.save(&mut bytes).unwrap();

    FAILS.store(true, SeqCst);
    brittle.merge(&bytes[..]).unwrap();
    (0..100).for_each(|_| brittle.insert(&1, 1));
    FAILS.store(false, SeqCst);
    assert!(brittle.stats().panics > 0);
    let sums = [HOUR, DAY, 30 * DAY].map(|age| brittle.read(&1).summarize_within(age).0);
    assert_eq!(sums, [2_100; 3]);
}

#[test]
fn a_summary_whose_destructor_always_panics_stops_no_write() {
    #[derive(Clone, Default)]
    struct Bomb(u64);

    impl Summary<u64> for Bomb {
        fn add(&mut self, _: Timestamp, value: &u64) {
            self.0 += value;
        }

        fn merge(&mut self, other: &Self) {
            self.0 += other.0;
        }
    }

    impl Drop for Bomb {
        fn drop(&mut self) {
            quiet_panic();
        }
    }

    let clock = ManualClock::default();
    let bombs = month::<u64, Bomb>(&clock)
        .on_remove(|_| ())
        .build()
        .unwrap();
    for _ in 0..500 {
        bombs.insert(&1, 1);
        clock.advance(secs(20));
    }
    clock.advance(40 * DAY);
    bombs.sweep();
    assert_eq!(bombs.stats().expired, 500);
}

#[test]
fn values_whose_destructors_panic_leak_no_tier() {
    alone(|| {
        let (tracker, meter, clock) = (Tracker::new(), Meter::new(), ManualClock::default());
        tracker.panic_always(Hook::Drop);
        meter.watch(|| {
            let counts = month::<Tracked, Count>(&clock).build().unwrap();
            (0..5_000).for_each(|_| counts.insert(&1, tracker.make(1)));
            assert_eq!(counts.read(&1).summarize(..).0, 5_000);
            counts.remove(&1);
            counts.sweep();
            assert!(counts.stats().panics > 100);
        });
        tracker.assert_all_dropped();
        assert!(meter.live() < 10_000, "{}", meter.live());
    });
}

#[test]
fn a_summary_whose_default_panics_skips_each_value_and_counts_it_once() {
    #[derive(Clone)]
    struct Unmade;

    impl Default for Unmade {
        fn default() -> Self {
            quiet_panic()
        }
    }

    impl Summary<u64> for Unmade {
        fn add(&mut self, _: Timestamp, _: &u64) {}

        fn merge(&mut self, _: &Self) {}
    }

    let clock = ManualClock::default();
    let unmade = month::<u64, Unmade>(&clock).build().unwrap();
    (0..100).for_each(|value| unmade.insert(&1, value));
    // The first tier's timer folds the last of them.
    clock.advance(DAY);
    unmade.sweep();
    assert_eq!((unmade.stats().panics, unmade.stats().resident), (100, 100));
}

#[test]
fn a_view_that_drops_the_last_of_a_value_raises_that_values_own_panic() {
    #[derive(Clone, Default)]
    struct Nothing;

    impl Summary<Tracked> for Nothing {
        fn add(&mut self, _: Timestamp, _: &Tracked) {}
        fn merge(&mut self, _: &Self) {}
    }

    let (tracker, builder) = (Tracker::new(), RollupMap::builder(secs(10), secs(1)));
    let map: RollupMap<u64, Tracked, Nothing> = builder.build().unwrap();
    (0..2).for_each(|value| map.insert(&1, tracker.make(value)));
    let view = map.read(&1);
    drop(map);
    tracker.panic_after(Hook::Drop, 0);
    let payload = panic::catch_unwind(AssertUnwindSafe(|| drop(view))).unwrap_err();
    assert!(payload.is::<Hook>());
    tracker.assert_all_dropped();
}
