//! What listeners write is paid for, however much that is and whichever calls set them off.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use transom::{ManualClock, TtlMap, TtlQueue, WeakHandle};

use crate::common::{Listener, Meter, alone, reentrant, secs, sized};

type Map = TtlMap<u64, u64>;

/// A map with a TTL of ten seconds, whose listener is given the map and the key.
fn map_with(clock: &ManualClock, listener: impl Fn(&Map, u64) + Send + Sync + 'static) -> Map {
    let build = |left: Listener| {
        let builder = Map::builder().expire_after_write(secs(10));
        let builder = builder.on_remove(move |notice| left(*notice.key()));
        builder.clock(clock.clone()).build().unwrap()
    };
    reentrant(build, listener)
}

/// The second half of the steps may not raise the peak by much.
#[track_caller]
pub fn assert_levels_off(steps: u64, step: impl Fn(u64)) {
    let meter = Meter::new();
    meter.watch(|| (0..steps / 2).for_each(&step));
    let early = meter.peak();
    meter.watch(|| (steps / 2..steps).for_each(&step));
    assert!(
        meter.peak() <= early + early / 4 + 100_000,
        "{early} bytes, and then {}",
        meter.peak()
    );
}

#[test]
fn a_listener_that_overwrites_forty_counters() {
    alone(|| {
        let clock = ManualClock::default();
        let map = map_with(&clock, |map, key| {
            (0..40)
                .filter(|_| key >= 40)
                .for_each(|counter| map.insert(counter, key));
        });
        assert_levels_off(4_000, |n| map.insert(40, n));
    });
}

#[test]
fn a_listener_that_adds_three_hundred_keys_for_each_write() {
    const CHILD: u64 = 1 << 63;
    alone(|| {
        let clock = ManualClock::default();
        let map = map_with(&clock, |map, key| {
            (0..300)
                .filter(|_| key < CHILD)
                .for_each(|child| map.insert(CHILD | key << 16 | child, 0));
        });
        let resident_after = |n| {
            map.insert(n, n);
            clock.advance(secs(1));
            map.stats().resident
        };
        // About 3,000 are live. A backlog builds up until the trims have learnt the listener's rate.
        let early = (0..1_200).map(resident_after).max().unwrap();
        let late = (1_200..sized(4_800, 1_600))
            .map(resident_after)
            .max()
            .unwrap();
        assert!(early < 40_000 && late < 12_000, "{early}, and then {late}");
    });
}

#[test]
fn a_cache_that_is_only_read_and_refreshes_itself_on_expiry() {
    alone(|| {
        let clock = ManualClock::default();
        let map = map_with(&clock, |map, key| map.insert(key, 0));
        (0..100).for_each(|key| map.insert(key, 0));
        assert_levels_off(40_000, |n| {
            clock.advance(Duration::from_millis(200));
            map.get(&(n % 100));
        });
    });
}

#[test]
fn a_full_queue_that_refuses_every_push_and_renews_at_each_prompt() {
    alone(|| {
        let clock = ManualClock::default();
        let own = Arc::new(OnceLock::<WeakHandle<TtlQueue<u64>>>::new());
        let seen = Arc::clone(&own);
        let builder = TtlQueue::builder(secs(1)).max_len(100).clock(clock.clone());
        let builder = builder.revalidate(secs(86_400), move |ticket, _| {
            seen.get().unwrap().upgrade().unwrap().renew(ticket);
        });
        let queue = builder.build().unwrap();
        own.set(queue.downgrade()).unwrap();
        assert_levels_off(40_000, |n| {
            clock.advance(Duration::from_millis(10));
            assert_eq!(queue.push(n).is_ok(), n < 100);
        });
    });
}
