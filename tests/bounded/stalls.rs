//! A thread that stays pinned holds up all freeing. Once it moves on, nothing of the stall remains.

use std::cell::Cell;

use transom::{Delivery, ManualClock, Rollup, Summary, Timestamp, TtlMap, Window, WindowSet};

use crate::blocked::{block, while_blocked, while_pinned};
use crate::churn::{Churn, Exit, Footprint, Plan, assert_none};
use crate::common::kit::Kind;
use crate::common::{Meter, Tracked, Tracker, alone, for_each_seed, on_threads, secs, sized};
use crate::system::yields_in;

/// The writes that each store takes during the stall.
const STALL: u64 = sized(100_000, 3_000);

/// Stalls many stores at once, and then shows `recover` each, with its footprint from before. It returns a fault.
fn after_a_stall(recover: impl Fn(&Churn, Footprint) -> Option<String>) {
    let stall = |plans: Vec<Plan>| {
        let churns: Vec<_> = plans.into_iter().map(Churn::new).collect();
        let usual: Vec<_> = churns.iter().map(|churn| churn.write(STALL / 2)).collect();
        while_pinned(|| {
            for _ in 0..STALL / 100 {
                churns.iter().for_each(|churn| _ = churn.write(100));
            }
        });
        let mut faults = Vec::new();
        for (churn, usual) in churns.iter().zip(usual) {
            let (plan, held) = (churn.plan, churn.footprint());
            if (plan.kind, plan.exit) == (Kind::TtlMap, Exit::Expiry) {
                assert!(!held.is_near(usual), "the thread was not pinned");
            }
            let fault = recover(churn, usual);
            faults.extend(fault.map(|fault| {
                format!("{fault}, for {usual:?} before and {held:?} during, in {plan:?}")
            }));
        }
        assert_none(faults);
    };
    for_each_seed(sized(4, 1), |rng| {
        let mut plans = Plan::each(rng);
        rng.shuffle(&mut plans);
        // Sets leave their skiplists' nodes in the collector. Another store that came first would be charged for that.
        let (sets, others) = plans.iter().partition(|plan| plan.kind == Kind::WindowSet);
        stall(sets);
        stall(others);
    });
}

#[test]
fn after_a_stall_writes_free_its_garbage_and_seldom_yield() {
    const RECOVERY: u64 = STALL / 3;
    alone(|| {
        after_a_stall(|churn, usual| {
            let yields = yields_in(|| _ = churn.write(RECOVERY));
            let left = churn.footprint();
            (!left.is_near(usual) || yields > RECOVERY / 100)
                .then(|| format!("{left:?} and {yields} yields"))
        });
    });
}

#[test]
fn after_a_stall_sweeps_free_its_garbage() {
    alone(|| {
        after_a_stall(|churn, usual| {
            churn.meter.watch(|| churn.store.sweep_at_most(usize::MAX));
            let left = churn.footprint();
            (!left.is_near(usual)).then(|| format!("{left:?}"))
        });
    });
}

#[test]
fn after_a_stall_capped_sweeps_free_its_garbage_a_little_at_a_time() {
    const MOST_AT_ONCE: u64 = 32;
    alone(|| {
        after_a_stall(|churn, usual| {
            let (unfreed, mut most) = (|| churn.store.stats().unfreed, 0);
            for _ in 0..10 * STALL {
                let before = unfreed();
                if before == 0 {
                    break;
                }
                churn.meter.watch(|| churn.store.sweep_at_most(1));
                most = most.max(before.saturating_sub(unfreed()));
            }
            let left = churn.footprint();
            (most > MOST_AT_ONCE || !left.is_near(usual))
                .then(|| format!("{most} freed at once, and {left:?} left"))
        });
    });
}

#[test]
fn after_a_stall_a_loop_of_capped_sweeps_ends_only_when_a_window_has_freed_all() {
    alone(|| {
        let window = Window::builder().max_len(10).build().unwrap();
        while_pinned(|| (0..STALL).for_each(|n| window.insert(n)));
        assert!(window.stats().unfreed > 50, "the thread was not pinned");
        while window.sweep_at_most(1) {}
        assert_eq!(window.stats().unfreed, 0);
    });
}

/// In a thread-local that is set before the thread's first call, it reads after the thread has left the collector.
struct ReadsOnDrop(WindowSet<u64>);

impl Drop for ReadsOnDrop {
    fn drop(&mut self) {
        (0..3).for_each(|n| _ = self.0.contains(&n));
    }
}

thread_local!(static LAST_READ: Cell<Option<ReadsOnDrop>> = const { Cell::new(None) });

#[test]
fn sweeps_work_off_what_a_stall_left_in_the_collector() {
    alone(|| {
        let window = Window::builder().max_len(10).build().unwrap();
        let set = WindowSet::builder().max_len(10).build().unwrap();
        let trim = |n| {
            window.insert(n);
            window.trim_to_len(0);
        };
        let fill_a_block = |n| (0..64).for_each(|k| _ = set.insert(64 * n + k));
        let end_a_thread = |_| {
            on_threads(1, |_| {
                LAST_READ.set(Some(ReadsOnDrop(set.clone())));
                set.contains(&0)
            });
        };
        for defer in [&trim as &dyn Fn(u64), &fill_a_block, &end_a_thread] {
            for limit in [1, 256, usize::MAX] {
                let map = TtlMap::builder().expire_after_write(secs(3_600));
                let (map, meter) = (map.build().unwrap(), Meter::new());
                while_pinned(|| {
                    (0..100).for_each(|n| map.insert(0, n.to_string()));
                    assert!(!map.sweep_at_most(usize::MAX));
                    meter.watch(|| (0..3_000).for_each(defer));
                    (0..100).for_each(|n| map.insert(0, n.to_string()));
                });
                assert!(map.stats().unfreed >= 199, "the thread was not pinned");
                while map.sweep_at_most(limit) {}
                assert_eq!(map.stats().unfreed, 0, "with a limit of {limit}");
                window.sweep();
                set.sweep();
                let left = meter.live();
                assert!(left < 256 << 10, "{left} bytes, with a limit of {limit}");
            }
        }
    });
}

#[test]
fn garbage_from_before_a_stall_is_freed_while_its_backlog_is_worked_off() {
    alone(|| {
        let window = Window::builder().max_len(10).build().unwrap();
        let map = TtlMap::builder().expire_after_write(secs(3_600));
        let map = map.delivery(Delivery::OnSweep).build().unwrap();
        (0..500).for_each(|n| map.insert(0, n.to_string()));
        // This ends the grace period of the map's garbage, and frees little of it.
        assert!(map.sweep_at_most(1));
        let meter = Meter::new();
        let trim = |n| {
            window.insert(n);
            window.trim_to_len(0);
        };
        while_pinned(|| meter.watch(|| (0..3_000).for_each(trim)));
        // This frees the window's own garbage, and leaves only what is in the collector.
        drop(window);
        assert!(meter.live() > 10 << 20, "the thread was not pinned");
        assert!(map.sweep_at_most(256));
        assert_eq!(map.stats().unfreed, 1);
        while map.sweep_at_most(256) {}
        assert_eq!(map.stats().unfreed, 0);
        assert!(meter.live() < 256 << 10, "{} bytes", meter.live());
    });
}

#[test]
fn a_sweep_gives_back_what_a_windows_sweeps_took_during_a_stall() {
    alone(|| {
        // These vary which slot the last sweep works in.
        for (shards, stall) in [(2, 5_000), (2, 5_001), (4, 5_000), (4, 5_001)] {
            let meter = Meter::new();
            let builder = Window::builder().max_len(10).delivery(Delivery::OnSweep);
            let window = builder.on_remove(|_| {}).build().unwrap();
            meter.watch(|| {
                let mut writers: Vec<_> = (0..shards).map(|_| window.writer()).collect();
                (0..8_000).for_each(|n| writers[n % shards].insert(n));
                drop(writers);
                window.sweep();
            });
            let usual = meter.live();
            let write_and_sweep = |n| {
                window.insert(n);
                window.sweep_at_most(256);
            };
            while_pinned(|| meter.watch(|| (0..stall).for_each(write_and_sweep)));
            meter.watch(|| window.sweep());
            let left = meter.live();
            assert!(left < usual + (32 << 10), "{left} bytes, against {usual}");
        }
    });
}

#[test]
fn a_sweep_that_stops_after_a_stall_leaves_a_windows_garbage_to_the_writes() {
    const HELD_UP: u64 = 20_000;
    alone(|| {
        let (tracker, clock) = (Tracker::new(), ManualClock::default());
        let builder = Window::builder().max_len(100).max_age(secs(1));
        let builder = builder.clock(clock.clone()).on_remove(|_| block());
        let window = builder.build().unwrap();
        let (mut busy, mut quiet) = (window.writer(), window.writer());
        (0..1_000).for_each(|n| quiet.insert(tracker.make(n)));
        let mut write = |n| busy.insert(tracker.make(n));
        while_pinned(|| (0..HELD_UP).for_each(&mut write));
        assert!(tracker.live() > HELD_UP, "the thread was not pinned");

        clock.advance(secs(1));
        let left = while_blocked(
            || _ = window.sweep_at_most(1),
            || {
                (0..HELD_UP / 4).for_each(write);
                tracker.live()
            },
        );
        assert!(left < HELD_UP / 10, "{left} values are alive");
    });
}

#[test]
fn the_more_garbage_a_map_has_the_more_each_write_frees() {
    alone(|| {
        let builder = TtlMap::builder().expire_after_write(secs(60));
        let map = builder.clock(ManualClock::default()).build().unwrap();
        let overwrite = |n: u64| map.insert(0, n.to_string());
        while_pinned(|| (0..600_000).for_each(overwrite));
        let held = map.stats().unfreed;
        (0..2_000).for_each(overwrite);
        let left = map.stats().unfreed;
        assert!(held >= 600_000 && left < held / 2, "{left} of {held}");
    });
}

#[test]
fn a_series_works_off_a_stall_in_a_small_part_of_the_writes_that_it_lasted() {
    const HELD_UP: u64 = 200_000;
    alone(|| {
        let tracker = Tracker::new();
        let window = Window::builder().max_len(10_000).build().unwrap();
        let rollup = Rollup::<Tracked, Nothing>::builder(secs(60), secs(1));
        let rollup = rollup.clock(ManualClock::default()).build().unwrap();
        let mut window = [window.writer(), window.writer()];
        let mut rollup = [rollup.writer(), rollup.writer()];
        let writes: [&mut dyn FnMut(u64); 2] = [
            &mut |n| window[n as usize % 2].insert(tracker.make(n)),
            &mut |n| rollup[n as usize % 2].insert(tracker.make(n)),
        ];
        for write in writes {
            (0..20_000).for_each(&mut *write);
            let usual = tracker.live();
            while_pinned(|| (0..HELD_UP).for_each(&mut *write));
            assert!(tracker.live() > HELD_UP, "the thread was not pinned");
            (0..HELD_UP / 20).for_each(write);
            let left = tracker.live();
            assert!(left < usual + HELD_UP / 20, "{left}, against {usual}");
        }
    });
}

#[test]
fn a_writer_that_reserves_every_write_works_off_a_stall() {
    const BATCH: u64 = 3_000;
    const BATCHES: u64 = 12;
    alone(|| {
        let tracker = Tracker::new();
        let window = Window::builder().max_len(100).build().unwrap();
        let rollup = Rollup::<Tracked, Nothing>::builder(secs(60), secs(1));
        let rollup = rollup.clock(ManualClock::default()).build().unwrap();
        let (mut window, mut rollup) = (window.writer(), rollup.writer());
        let batches: [&mut dyn FnMut(u64); 2] = [
            &mut |_| {
                window.reserve(BATCH as usize);
                (0..BATCH).for_each(|n| window.insert(tracker.make(n)));
            },
            &mut |_| {
                rollup.reserve(BATCH as usize);
                (0..BATCH).for_each(|n| rollup.insert(tracker.make(n)));
            },
        ];
        for batch in batches {
            (0..BATCHES).for_each(&mut *batch);
            let usual = tracker.live();
            while_pinned(|| (0..BATCHES).for_each(&mut *batch));
            assert!(
                tracker.live() > BATCHES * BATCH,
                "the thread was not pinned"
            );
            (0..2 * BATCHES).for_each(batch);
            let left = tracker.live();
            assert!(left <= usual + 2 * BATCH, "{left}, against {usual}");
        }
    });
}

#[derive(Clone, Default)]
struct Nothing;

impl Summary<Tracked> for Nothing {
    fn add(&mut self, _: Timestamp, _: &Tracked) {}

    fn merge(&mut self, _: &Self) {}
}
