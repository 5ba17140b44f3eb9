//! Memory with a sweeper that works, one that is stuck, and one that is gone.

use std::time::Duration;

use transom::{Dedup, ManualClock, Store, SweeperStatus, TtlMap, TtlQueue, Window};

use crate::common::{Meter, alone, secs};
use crate::{Trap, impatient, millis, wait_until};

const LIVE: u64 = 2_000;
const AGE: Duration = millis(LIVE);

/// Writes an entry a millisecond, and checks that ten times as many writes need no more room.
#[track_caller]
fn assert_bounded(store: &impl Store, clock: &ManualClock, write: impl Fn(u64)) {
    let meter = Meter::new();
    let feed = |keys: std::ops::Range<u64>| {
        meter.watch(|| {
            for key in keys {
                clock.advance(millis(1));
                write(key);
            }
        });
        meter.peak()
    };
    let (early, late) = (feed(1..4 * LIVE), feed(4 * LIVE..40 * LIVE));
    assert!(
        late <= 2 * early,
        "{store:?} grew from {early} to {late} bytes"
    );
    assert!(store.stats().resident <= 2 * LIVE, "{:?}", store.stats());
}

/// Stalls a sweeper inside the store's own listener, in the middle of a sweep.
#[track_caller]
fn assert_bounded_without_its_sweeper<S: Store>(
    build: impl Fn(ManualClock, Trap) -> S,
    write: impl Fn(&S, u64),
) {
    for status in [SweeperStatus::Stalled, SweeperStatus::Stopped] {
        let (clock, (trap, release)) = (ManualClock::default(), Trap::new());
        let store = build(clock.clone(), trap.clone());
        write(&store, 0);
        let sweeper = impatient().store(&store).build().unwrap();
        let monitor = sweeper.monitor();
        clock.advance(AGE);
        wait_until(|| trap.is_sprung());

        let _stuck = (status == SweeperStatus::Stalled).then_some((sweeper, release));
        wait_until(|| monitor.health().status == status);
        assert_bounded(&store, &clock, |key| write(&store, key));
        assert_eq!(monitor.health().status, status);
    }
}

#[test]
fn writes_bound_a_window_while_its_sweeper_is_stuck_or_gone() {
    alone(|| {
        let build = |clock, trap: Trap| {
            let builder = Window::builder().max_age(AGE).clock(clock);
            builder.on_remove(move |_| trap.pass()).build().unwrap()
        };
        assert_bounded_without_its_sweeper(build, |window, key| window.insert(key));
    });
}

#[test]
fn writes_bound_a_map_while_its_sweeper_is_stuck_or_gone() {
    alone(|| {
        let build = |clock, trap: Trap| {
            let builder = TtlMap::builder().expire_after_write(AGE).clock(clock);
            builder.on_remove(move |_| trap.pass()).build().unwrap()
        };
        assert_bounded_without_its_sweeper(build, |map, key| map.insert(key, key));
    });
}

#[test]
fn writes_bound_a_queue_while_its_sweeper_is_stuck_or_gone() {
    alone(|| {
        let build = |clock, trap: Trap| {
            let builder = TtlQueue::builder(AGE).clock(clock);
            builder.on_expire(move |_| trap.pass()).build().unwrap()
        };
        assert_bounded_without_its_sweeper(build, |queue, key| assert!(queue.push(key).is_ok()));
    });
}

#[test]
fn it_frees_the_memory_of_stores_that_have_gone_quiet() {
    #[track_caller]
    fn check<S: Store>(store: S, clock: &ManualClock, write: impl Fn(&S, u64)) {
        let meter = Meter::new();
        meter.watch(|| (0..100_000).for_each(|key| write(&store, key)));
        let full = meter.live();
        let _sweeper = impatient().store(&store).build().unwrap();
        clock.advance(secs(10));
        wait_until(|| meter.live() < full / 10);
    }

    alone(|| {
        let clock = ManualClock::default();
        let window = Window::builder().max_age(AGE).clock(clock.clone());
        check(window.build().unwrap(), &clock, |window, key| {
            window.insert(key)
        });
        let dedup = Dedup::<u64>::builder(AGE).clock(clock.clone());
        check(dedup.build().unwrap(), &clock, |dedup, key| {
            assert_eq!(dedup.insert(&key), Ok(true))
        });
        let queue = TtlQueue::builder(AGE).clock(clock.clone());
        check(queue.build().unwrap(), &clock, |queue, key| {
            assert!(queue.push(key).is_ok())
        });
    });
}
