//! What one call of `sweep` or `sweep_at_most` does.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, mpsc};

use transom::{Cause, Delivery, ManualClock, Rollup, Totals, TtlMap, WeakHandle, Window};

use crate::common::{at, secs};
use crate::millis;

#[test]
fn a_sweep_reports_the_keys_whose_timer_a_waiting_notices_listener_moves() {
    for (keys, inserts) in (1..64).flat_map(|keys| [(keys, 1), (keys, 40)]) {
        let clock = ManualClock::default();
        let own = Arc::new(OnceLock::<WeakHandle<TtlMap<u32, u32>>>::new());
        let (seen, expired) = (Arc::clone(&own), Arc::new(AtomicU64::new(0)));
        let count = Arc::clone(&expired);
        let builder = TtlMap::<u32, u32>::builder().expire_after_write(secs(10));
        let builder = builder.delivery(Delivery::OnSweep).clock(clock.clone());
        let builder = builder.on_remove(move |notice| match notice.cause() {
            Cause::Expired => _ = count.fetch_add(1, Relaxed),
            _ => {
                let map = seen.get().unwrap().upgrade().unwrap();
                (0..inserts).for_each(|key| map.insert(1_000 + key, 0));
            }
        });
        let map = builder.build().unwrap();
        own.set(map.downgrade()).unwrap();
        (0..keys).for_each(|key| map.insert(key, 0));
        map.insert(0, 1);
        clock.advance(secs(10));

        map.sweep();
        assert_eq!(expired.load(Relaxed), u64::from(keys), "{inserts} inserts");
    }
}

#[test]
fn capped_sweeps_of_a_window_reach_every_shard_oldest_first() {
    let (clock, (sender, left)) = (ManualClock::default(), mpsc::channel());
    let builder = Window::<u64>::builder().max_age(secs(1));
    let builder = builder.delivery(Delivery::OnSweep).clock(clock.clone());
    let builder = builder.on_remove(move |notice| sender.send(*notice.value()).unwrap());
    let window = builder.build().unwrap();
    let (mut busy, mut quiet) = (window.writer(), window.writer());
    for round in 0..20 {
        for n in round * 110..(round + 1) * 110 {
            clock.advance(millis(1));
            if n % 500 == 0 { &mut quiet } else { &mut busy }.insert(n);
        }
        clock.advance(secs(1));
        assert!(window.sweep_at_most(100));
    }
    assert!(left.try_iter().eq(0..2_000));
}

#[test]
fn capped_sweeps_of_a_rollup_empty_every_shard_beside_a_busy_one() {
    let clock = ManualClock::new(at(0));
    let builder = Rollup::<u32, Totals<u32>>::builder(secs(10), secs(1));
    let rollup = builder.clock(clock.clone()).build().unwrap();
    // With the first shard taken, this insert goes to the second.
    let held = rollup.writer();
    std::thread::scope(|scope| _ = scope.spawn(|| rollup.insert(7)));
    drop(held);
    let round = |_| {
        (0..11).for_each(|n| rollup.insert(n));
        clock.advance(secs(1));
        rollup.sweep_at_most(10)
    };
    let remains: Vec<_> = (0..8).map(round).collect();
    assert_eq!(remains[4..], [false; 4]);
}
