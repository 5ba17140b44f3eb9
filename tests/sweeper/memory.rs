//! Memory with a sweeper that works, one that is stuck, and one that is gone.

use std::time::Duration;

use transom::{ManualClock, SweeperStatus};

use crate::common::kit::{AnyStore, Kind, Setup};
use crate::common::{Meter, alone, secs};
use crate::{Trap, impatient, millis, wait_until};

const LIVE: u32 = 2_000;
const AGE: Duration = millis(LIVE as u64);

/// Writes an entry a millisecond, and checks that ten times as many writes need no more room.
#[track_caller]
fn assert_bounded(store: &dyn AnyStore<u32>, clock: &ManualClock) {
    let meter = Meter::new();
    let feed = |keys: std::ops::Range<u32>| {
        meter.watch(|| {
            for key in keys {
                clock.advance(millis(1));
                assert!(store.write(key));
            }
        });
        meter.peak()
    };
    let (early, late) = (feed(1..4 * LIVE), feed(4 * LIVE..40 * LIVE));
    assert!(
        late <= 2 * early,
        "{store:?} grew from {early} to {late} bytes"
    );
    let stats = store.stats();
    assert!(
        stats.resident <= 2 * u64::from(LIVE),
        "{store:?}: {stats:?}"
    );
}

/// Stalls a sweeper inside the store's own listener, in the middle of a sweep.
fn assert_bounded_without_its_sweeper(kind: Kind) {
    for status in [SweeperStatus::Stalled, SweeperStatus::Stopped] {
        let (clock, (trap, release)) = (ManualClock::default(), Trap::new());
        let in_listener = trap.clone();
        let store = kind.build::<u32>(Setup {
            listener: Some(Box::new(move |_, _| in_listener.pass())),
            ..Setup::new(AGE, &clock)
        });
        store.write(0);
        let sweeper = impatient().build().unwrap();
        store.add_to(&sweeper);
        let monitor = sweeper.monitor();
        clock.advance(AGE);
        wait_until(|| trap.is_sprung());

        let _stuck = (status == SweeperStatus::Stalled).then_some((sweeper, release));
        wait_until(|| monitor.health().status == status);
        assert_bounded(&*store, &clock);
        assert_eq!(monitor.health().status, status);
    }
}

#[test]
fn writes_bound_a_store_while_its_sweeper_is_stuck_or_gone() {
    alone(|| {
        for kind in [Kind::Window, Kind::TtlMap, Kind::TtlQueue] {
            assert_bounded_without_its_sweeper(kind);
        }
    });
}

#[test]
fn it_frees_the_memory_of_stores_that_have_gone_quiet() {
    alone(|| {
        for kind in [Kind::Window, Kind::Dedup, Kind::TtlQueue] {
            let (meter, clock) = (Meter::new(), ManualClock::default());
            let store = kind.build::<u32>(Setup::new(AGE, &clock));
            meter.watch(|| (0..100_000).for_each(|key| assert!(store.write(key))));
            let full = meter.live();
            let sweeper = impatient().build().unwrap();
            store.add_to(&sweeper);
            clock.advance(secs(10));
            wait_until(|| meter.live() < full / 10);
        }
    });
}
