//! Items, listeners and clocks that panic, and items of odd sizes.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use transom::{Clock, Delivery, ManualClock, Ticket, Timestamp, TtlQueue};

use crate::common::{Hook, Tracked, Tracker, alone, secs};
use crate::{Rig, drain};

fn quietly<R>(call: impl FnOnce() -> R) -> Option<R> {
    panic::catch_unwind(AssertUnwindSafe(call)).ok()
}

fn tracked(clock: impl Clock, soft: bool, delivery: Delivery) -> TtlQueue<Tracked> {
    let mut builder = TtlQueue::builder(secs(10))
        .max_len(40)
        .delivery(delivery)
        .clock(clock);
    if soft {
        builder = builder.revalidate(secs(5), |_, item: &Tracked| _ = item.get());
    }
    builder.build().unwrap()
}

/// Makes every kind of call, and then checks that the queue's whole capacity is still there.
fn exercise(queue: &TtlQueue<Tracked>, clock: &ManualClock, tracker: Tracker, calm: impl Fn()) {
    let mut ticket = Ticket::from(0);
    for n in 0..600 {
        quietly(|| match n % 11 {
            0 => drop(queue.pop()),
            2 => drop(queue.take(ticket)),
            4 => drop(queue.renew(ticket)),
            6 => drop(queue.deadline(ticket)),
            7 => clock.advance(secs(2)),
            8 => drop(queue.sweep_at_most(3)),
            _ => ticket = queue.push(tracker.make(n)).unwrap_or(ticket),
        });
    }
    calm();
    for _ in 0..2 {
        clock.advance(secs(10));
        queue.sweep();
    }
    assert_eq!((queue.stats().resident, queue.len()), (0, 0));
    assert_eq!(
        (0..50)
            .filter(|&n| queue.push(tracker.make(n)).is_ok())
            .count(),
        40
    );
}

#[test]
fn a_panicking_drop_or_clone_leaks_nothing_and_drops_nothing_twice() {
    for (soft, hook) in [(false, Hook::Drop), (true, Hook::Drop), (true, Hook::Clone)] {
        let (clock, tracker) = (ManualClock::default(), Tracker::new());
        let queue = tracked(clock.clone(), soft, Delivery::Inline);
        tracker.panic_always(hook);
        exercise(&queue, &clock, tracker, || tracker.calm());
        assert!(tracker.panics() > 100);
        (0..5).for_each(|_| drop(queue.pop()));
        tracker.panic_always(Hook::Drop);
        drop(queue);
        tracker.assert_all_dropped();
    }
}

#[test]
fn a_panicking_clock_loses_no_item_and_no_place() {
    for (soft, period) in [(false, 3), (true, 3), (true, 4), (true, 5)] {
        let (clock, tracker) = (ManualClock::default(), Tracker::new());
        let fuse = Arc::new(AtomicU64::new(600));
        let (time, readings) = (clock.clone(), Arc::clone(&fuse));
        let faulty = move || -> Timestamp {
            let left = readings.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
            if left.is_ok_and(|left| left % period == 0) {
                panic::resume_unwind(Box::new(()));
            }
            time.now()
        };
        let queue = tracked(faulty, soft, Delivery::Inline);
        exercise(&queue, &clock, tracker, || fuse.store(0, Relaxed));
        drop(queue);
        tracker.assert_all_dropped();
    }
}

#[test]
fn a_panicking_listener_is_counted_and_loses_no_other_notice() {
    let rig = Rig::hard(10, |b| {
        b.revalidate(secs(5), |_, _| panic::resume_unwind(Box::new(())))
            .on_expire(|_| panic::resume_unwind(Box::new(())))
    });
    (0..50).for_each(|n| _ = rig.push(n));
    rig.at(10).sweep();
    rig.at(15).sweep();
    let stats = rig.queue.stats();
    assert_eq!((stats.panics, stats.expired), (100, 50));
    rig.push(7);
    assert_eq!(drain(&rig.queue), [7]);
}

#[test]
fn dropping_the_queue_drops_its_items_with_no_notice() {
    let rig = Rig::soft(10, 5, |b| {
        b.max_lifetime(secs(20)).delivery(Delivery::OnSweep)
    });
    let ticket = rig.push(1);
    rig.push(2);
    assert_eq!(rig.at(20).take(ticket), None);
    let weak = rig.queue.downgrade();
    drop(rig.queue);
    assert!(weak.upgrade().is_none());
    assert!(rig.expired.try_recv().is_err() && rig.prompts.try_recv().is_err());
}

#[test]
fn with_delivery_on_sweep_no_other_call_runs_a_destructor() {
    alone(|| {
        let (clock, tracker) = (ManualClock::default(), Tracker::new());
        let queue = tracked(clock.clone(), true, Delivery::OnSweep);
        let popped: Vec<_> = (0..1_000)
            .map(|n| (queue.push(tracker.make(n)), queue.pop()))
            .collect();
        assert_eq!(tracker.live(), 2_000);
        queue.sweep();
        assert_eq!(tracker.live(), popped.len() as u64);
    });
}

#[test]
fn zero_sized_and_over_aligned_items_work() {
    #[derive(Clone, Debug, PartialEq)]
    #[repr(align(512))]
    struct Wide(u8);

    fn check<T: Clone + PartialEq + Send + Sync + 'static>(item: T) {
        let clock = ManualClock::default();
        let queue = TtlQueue::builder(secs(10))
            .revalidate(secs(5), |_, item: &T| {
                assert!(std::ptr::from_ref(item).is_aligned())
            })
            .clock(clock.clone())
            .build()
            .unwrap();
        let tickets: Vec<_> = (0..100)
            .map(|_| queue.push(item.clone()).unwrap())
            .collect();
        assert!(queue.pop() == Some(item.clone()) && queue.take(tickets[50]) == Some(item));
        for _ in 0..2 {
            clock.advance(secs(10));
            queue.sweep();
        }
        let stats = queue.stats();
        assert_eq!((stats.expired, stats.panics), (98, 0));
    }
    check(());
    check(Wide(7));
}
