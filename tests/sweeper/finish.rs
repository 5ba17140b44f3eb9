//! What has been reported when `finish` returns.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use transom::{Delivery, ManualClock, Sweeper, SweeperStatus, TtlMap, TtlQueue, WeakHandle};

use crate::common::kit::Stores;
use crate::common::secs;
use crate::{AN_HOUR, PATIENCE, millis, overdue_map, wait_until};

#[test]
fn it_reports_the_rest_of_a_backlog_that_a_slice_has_begun() {
    let (clock, reported) = (ManualClock::default(), Arc::new(AtomicU64::new(0)));
    let count = Arc::clone(&reported);
    let builder = TtlQueue::builder(secs(10)).clock(clock.clone());
    let builder = builder.on_expire(move |_| {
        assert_eq!(thread::current().name(), Some("transom-sweeper"));
        thread::sleep(millis(1) / 5);
        count.fetch_add(1, Relaxed);
    });
    let queue = builder.build().unwrap();
    (0..2_000).for_each(|n| _ = queue.push(n));
    // The timeout is for other threads, and does not cut the listeners short.
    let builder = Sweeper::builder().stop_timeout(millis(1));
    let sweeper = builder.store(&queue).build().unwrap();
    clock.advance(secs(10));
    wait_until(|| reported.load(Relaxed) > 0);

    sweeper.finish();
    assert_eq!(reported.load(Relaxed), 2_000);
    assert_eq!(sweeper.health().status, SweeperStatus::Stopped);
    sweeper.finish();
    assert!(sweeper.stop());
}

#[test]
fn it_reaches_every_store_of_a_sweeper_that_is_asleep() {
    for builder in [
        Sweeper::builder().every(AN_HOUR),
        Sweeper::builder().continuous(AN_HOUR),
    ] {
        let (clock, sweeper) = (ManualClock::default(), builder.build().unwrap());
        wait_until(|| sweeper.health().passes > 0);
        let stores = Stores::<u32>::new(secs(10), &clock);
        stores.iter().for_each(|store| store.add_to(&sweeper));
        (0..500).for_each(|n| stores.write(n));
        clock.advance(secs(10));
        sweeper.finish();
        for store in stores.iter() {
            assert_eq!(store.stats().expired, 500, "{store:?}");
        }
    }
}

#[test]
fn it_reports_what_a_listener_makes_due_in_a_store_that_has_had_its_turn() {
    let (sender, left) = mpsc::channel();
    let builder = TtlMap::builder().max_len(10).delivery(Delivery::OnSweep);
    let builder = builder.on_remove(move |notice| sender.send(*notice.value()).unwrap());
    let latest: TtlMap<(), u32> = builder.build().unwrap();
    let sweeper = Sweeper::builder().every(AN_HOUR).store(&latest);
    let sweeper = sweeper.build().unwrap();
    wait_until(|| sweeper.health().passes > 0);
    let written = latest.clone();
    let overdue = overdue_map(100, move |key| written.insert((), key));
    sweeper.add(&overdue);
    sweeper.finish();
    assert_eq!(left.try_iter().count(), 99);
}

#[test]
fn it_waits_for_work_that_another_thread_holds() {
    let ((arrive, arrived), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let released = Mutex::new(released);
    let map = overdue_map(1_000, move |_| {
        _ = arrive.send(());
        _ = released.lock().unwrap().recv();
    });
    let builder = Sweeper::builder().every(AN_HOUR).stop_timeout(PATIENCE);
    thread::scope(|scope| {
        // A sweep of one may be used up on moving timers.
        scope.spawn(|| while map.sweep_at_most(1) && map.stats().expired == 0 {});
        arrived.recv().unwrap();
        let sweeper = builder.store(&map).build().unwrap();
        scope.spawn(move || {
            thread::sleep(millis(50));
            drop(release);
        });
        sweeper.finish();
        assert_eq!(arrived.try_iter().count(), 999);
    });
}

#[test]
fn it_returns_although_a_listener_always_adds_an_item_that_is_due() {
    let own = Arc::new(Mutex::new(None::<WeakHandle<TtlQueue<u32>>>));
    let seen = Arc::clone(&own);
    let builder = TtlQueue::builder(secs(10)).delivery(Delivery::OnSweep);
    let builder = builder.on_expire(move |_| {
        let queue = seen.lock().unwrap().as_ref().and_then(WeakHandle::upgrade);
        _ = queue.unwrap().push_with_ttl(0, secs(0));
    });
    let queue = builder.build().unwrap();
    *own.lock().unwrap() = Some(queue.downgrade());
    queue.push_with_ttl(0, secs(0)).unwrap();
    let builder = Sweeper::builder().stop_timeout(millis(20));
    builder.store(&queue).build().unwrap().finish();
    assert!(queue.stats().expired > 0);
}
