use std::collections::BTreeSet;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use super::*;
use crate::base::report::{Context, Delivery, Reporter};
use crate::base::time::{AtomicSpan, Deadline, ManualClock, Span, StoreClock, Timestamp};
use crate::engines::queue::{Revalidation, Settings};
use crate::per_cpu::SweepLimit;
use crate::per_cpu::engine::Engine;

fn secs(n: u64) -> Span {
    Duration::from_secs(n).into()
}

/// An empty queue, and the items that it reports. The grace period is 50 seconds.
fn empty_queue<T: Clone + Send + Sync>(
    clock: &ManualClock,
    soft: bool,
    max_len: Option<usize>,
) -> (Queue<T>, Receiver<T>) {
    let (sender, expired): (Sender<T>, _) = mpsc::channel();
    let settings = Settings {
        ttl: AtomicSpan::new(Span::FOREVER),
        revalidation: soft.then(|| Revalidation::new(secs(50), Box::new(|_, _| {}))),
        max_lifetime: Span::FOREVER,
        max_len,
        on_expire: Some(Box::new(move |lapsed| _ = sender.send(lapsed.value))),
    };
    let clock = StoreClock::new(Box::new(clock.clone()));
    let context = Context::new("queue".into(), clock, Delivery::OnSweep);
    (
        Queue::new(settings, Reporter::new(context, None, None)),
        expired,
    )
}

fn restored(from: &Queue<u64>, mut to: Queue<u64>) -> Result<Queue<u64>, LoadError> {
    from.saved().try_for_each(|saved| to.load(saved))?;
    Ok(to)
}

#[test]
fn tickets_order_and_terms_survive_across_gaps_of_every_size() {
    let clock = ManualClock::default();
    let queue = empty_queue(&clock, true, None).0;
    let kept = [2, 30, 31, 33, 100, 1_022, 1_023, 5_000, 40_000];
    let mut tickets = vec![];
    for n in 0..40_100 {
        let ticket = queue.push(n, secs(if n == 31 { 5 } else { 99 })).unwrap();
        if kept.contains(&n) {
            tickets.push(ticket);
        } else {
            queue.take(ticket);
        }
    }
    clock.advance(Duration::from_secs(7));
    queue.sweep_at_most(SweepLimit::NONE);
    assert!(queue.renew(tickets[0]));

    let copy = restored(&queue, empty_queue(&clock, true, None).0).unwrap();
    assert!(copy.saved().eq(queue.saved()));
    let deadline = |n| copy.deadline(tickets[n]).map(|d| d.timestamp().as_secs());
    assert_eq!([0, 1, 2].map(deadline), [106, 99, 57].map(Some));
    copy.push(7, secs(9)).unwrap();
    let popped: Vec<_> = std::iter::from_fn(|| copy.pop()).collect();
    assert_eq!(popped, [2, 30, 33, 100, 1_022, 1_023, 5_000, 40_000, 7]);
    assert_eq!(copy.next_deadline(), Deadline::at(Timestamp::from_secs(16)));
    clock.advance(Duration::from_secs(50));
    assert_eq!(copy.len(), 0);
}

#[test]
fn a_ticket_issued_after_the_save_names_nothing_in_any_restore() {
    let clock = ManualClock::default();
    let queue = empty_queue(&clock, false, None).0;
    let saved = queue.push(1, secs(10)).unwrap();
    let restore = || restored(&queue, empty_queue(&clock, false, None).0).unwrap();
    let (one, other) = (restore(), restore());
    let queues = [&queue, &one, &other];
    let later = queues.map(|queue| queue.push(2, secs(10)).unwrap());
    for (n, queue) in queues.into_iter().enumerate() {
        assert_eq!(
            later.map(|t| queue.take(t).is_some()),
            [n == 0, n == 1, n == 2]
        );
        assert_eq!(queue.take(saved), Some(1));
    }
}

#[test]
fn unreported_items_are_saved_and_take_no_place() {
    let clock = ManualClock::default();
    let queue = empty_queue(&clock, false, Some(2)).0;
    for n in 0..4 {
        clock.advance_to(Timestamp::from_secs(n / 2 * 10));
        queue.push(n, secs(10)).unwrap();
    }
    let (empty, expired) = empty_queue(&clock, false, Some(2));
    let copy = restored(&queue, empty).unwrap();
    assert!(copy.push(9, secs(10)).is_err());
    copy.sweep_at_most(SweepLimit::NONE);
    assert_eq!(expired.try_iter().collect::<Vec<_>>(), [0, 1]);

    let too_small = restored(&queue, empty_queue(&clock, false, Some(1)).0);
    assert!(matches!(too_small, Err(LoadError::Config(e)) if e.setting() == "max_len"));
}

#[test]
fn a_full_queue_that_turns_over_during_the_save_still_fits() {
    let clock = ManualClock::default();
    let queue = empty_queue(&clock, false, Some(2)).0;
    for n in 0..2 {
        queue.push(n, secs(10)).unwrap();
    }
    // The end of the log comes to every position of a leaf.
    for n in 2..100 {
        let mut copy = empty_queue(&clock, false, Some(2)).0;
        let mut items = queue.saved();
        copy.load(items.next().unwrap()).unwrap();
        assert_eq!(queue.pop(), Some(n - 2));
        queue.push(n, secs(10)).unwrap();
        assert_eq!(items.try_for_each(|saved| copy.load(saved)), Ok(()));
        assert_eq!([copy.pop(), copy.pop()], [Some(n - 2), Some(n - 1)]);
    }
}

#[test]
fn tickets_out_of_order_or_range_are_refused() {
    let clock = ManualClock::default();
    let queue = empty_queue(&clock, false, None).0;
    queue.push(1, secs(10)).unwrap();
    let mut copy = empty_queue::<u64>(&clock, false, None).0;
    let last = Number::RESTORE_LIMIT.0 - 1;
    let loaded = [0, 5, 5, u64::MAX, last + 1, last].map(|number| {
        let mut saved = queue.saved().next().unwrap();
        saved.ticket.number = Number(number);
        copy.load(saved).is_ok()
    });
    assert_eq!(loaded, [false, true, false, false, false, true]);
    copy.push(2, secs(10)).unwrap();
    assert_eq!(
        [(); 4].map(|()| copy.pop()),
        [Some(1), Some(1), Some(2), None]
    );
}

#[test]
fn a_snapshot_stuck_in_an_items_clone_does_not_stop_its_take() {
    struct Slow(Arc<Barrier>);

    impl Clone for Slow {
        fn clone(&self) -> Self {
            if thread::current().name() == Some("saver") {
                self.0.wait();
                self.0.wait();
            }
            Self(Arc::clone(&self.0))
        }
    }

    let barrier = Arc::new(Barrier::new(2));
    let queue = empty_queue(&ManualClock::default(), false, None).0;
    let ticket = queue.push(Slow(Arc::clone(&barrier)), secs(10)).unwrap();
    thread::scope(|scope| {
        let saver = thread::Builder::new().name("saver".into());
        let saver = saver.spawn_scoped(scope, || queue.saved().count()).unwrap();
        barrier.wait();
        let taken = queue.take(ticket).is_some();
        barrier.wait();
        assert_eq!((taken, saver.join().unwrap()), (true, 1));
    });
    drop(queue);
    assert_eq!(Arc::strong_count(&barrier), 1);
}

#[test]
fn a_clone_that_panics_as_a_snapshot_reads_the_item_loses_nothing() {
    /// The saver's clone lasts until the winner's has begun, and that one panics.
    struct Fragile(Arc<Barrier>);

    impl Clone for Fragile {
        fn clone(&self) -> Self {
            self.0.wait();
            assert_eq!(thread::current().name(), Some("saver"));
            self.0.wait();
            Self(Arc::clone(&self.0))
        }
    }

    for expires in [true, false] {
        let (clock, barrier) = (ManualClock::default(), Arc::new(Barrier::new(2)));
        let (queue, expired) = empty_queue(&clock, false, None);
        queue.push(Fragile(Arc::clone(&barrier)), secs(10)).unwrap();
        let popped = thread::scope(|scope| {
            let saver = thread::Builder::new().name("saver".into());
            saver.spawn_scoped(scope, || queue.saved().count()).unwrap();
            barrier.wait();
            clock.advance(Duration::from_secs(if expires { 10 } else { 0 }));
            let popped = queue.pop();
            queue.sweep_at_most(SweepLimit::NONE);
            popped
        });
        assert_eq!(popped.is_some(), !expires);
        assert_eq!(expired.try_iter().count(), usize::from(expires));
        assert_eq!(queue.stats().panics, 1);
        drop((popped, queue));
        assert_eq!(Arc::strong_count(&barrier), 1);
    }
}

#[test]
fn a_snapshot_of_a_busy_queue_holds_every_item_that_stayed() {
    let queue = empty_queue(&ManualClock::default(), false, None).0;
    let push = |text: String| queue.push(text, secs(10)).unwrap();
    thread::scope(|scope| {
        let staying: BTreeSet<_> = (0..20).map(|n| format!("stays {n}")).collect();
        staying.iter().for_each(|text| _ = push(text.clone()));
        let busy = scope.spawn(|| {
            for n in 0..50_000 {
                let text = format!("goes {n}");
                assert_eq!(queue.take(push(text.clone())), Some(text));
            }
        });
        while !busy.is_finished() {
            let values = queue.saved().map(|saved| saved.value);
            let seen: BTreeSet<_> = values.filter(|text| !text.starts_with("goes ")).collect();
            assert_eq!(seen, staying);
        }
    });
}
