//! Real threads, with every item accounted for.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Barrier, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use transom::{Cause, Delivery, ManualClock, MonotonicClock, Sweeper, Ticket, TtlQueue};

use crate::common::{Ledger, Tracked, Tracker, at, secs};
use crate::{Rig, drain};

/// A queue that any number of threads call at random, on each other's tickets.
pub struct Crowd {
    queue: TtlQueue<Tracked>,
    clock: ManualClock,
    ledger: Ledger,
    tracker: Tracker,
    /// All tickets of one queue share their upper half. These are the lower halves of recent ones.
    recent: [AtomicU64; 64],
    upper: u128,
}

impl Crowd {
    pub fn new(soft: bool, max_len: usize, delivery: Delivery) -> Self {
        let (clock, ledger, tracker) = (ManualClock::default(), Ledger::new(), Tracker::new());
        let book = ledger.clone();
        let mut builder = TtlQueue::<Tracked>::builder(secs(20))
            .max_lifetime(secs(90))
            .max_len(max_len)
            .on_expire(move |item| {
                assert!(item.deadline() <= item.removed_at());
                book.leave(item.value().get(), Cause::Expired);
            })
            .delivery(delivery)
            .clock(clock.clone());
        if soft {
            builder = builder.revalidate(secs(10), |_, item| _ = item.get());
        }
        let queue = builder.build().unwrap();
        ledger.accept(ledger.next_id());
        let upper = u128::from(queue.push(tracker.make(0)).unwrap()) >> 64 << 64;
        let recent = [const { AtomicU64::new(0) }; 64];
        Self {
            queue,
            clock,
            ledger,
            tracker,
            recent,
            upper,
        }
    }

    pub fn call(&self, rng: &mut Rng) {
        let (queue, recent) = (&self.queue, &self.recent[rng.usize(..64)]);
        let ticket = Ticket::from(self.upper | u128::from(recent.load(Relaxed)));
        let removed = |item: Tracked| self.ledger.leave(item.get(), Cause::Removed);
        match rng.u32(..100) {
            0..12 => _ = queue.pop().map(removed),
            12..24 => _ = queue.take(ticket).map(removed),
            24..44 => _ = queue.renew(ticket),
            44..48 => _ = queue.deadline(ticket),
            48..55 => self.clock.advance(secs(1)),
            55 => _ = queue.sweep_at_most(20),
            56 => _ = (queue.len(), queue.stats()),
            _ => {
                let id = self.ledger.next_id();
                if let Ok(ticket) = queue.push_with_ttl(self.tracker.make(id), secs(rng.u64(..30)))
                {
                    self.ledger.accept(id);
                    recent.store(u128::from(ticket) as u64, Relaxed);
                }
            }
        }
    }

    pub fn settle(self) {
        self.queue.sweep();
        self.ledger.assert_agrees(&self.queue.stats());
        assert_eq!(self.queue.len(), self.ledger.resident().len());
        self.clock.advance(secs(90));
        self.queue.sweep();
        self.ledger.assert_all_left();
        let stats = self.queue.stats();
        assert!(
            stats.expired > 0 && stats.removed > 0 && stats.panics == 0,
            "{stats:?}"
        );
        drop(self.queue);
        self.tracker.assert_all_dropped();
    }
}

#[test]
fn exactly_one_of_pop_take_and_expiry_gets_each_item() {
    for soft in [false, true] {
        for (max_len, delivery) in [(50, Delivery::OnSweep), (5_000, Delivery::Inline)] {
            let crowd = Crowd::new(soft, max_len, delivery);
            thread::scope(|scope| {
                let crowd = &crowd;
                for mut rng in (0..4).map(Rng::with_seed) {
                    scope.spawn(move || (0..10_000).for_each(|_| crowd.call(&mut rng)));
                }
            });
            crowd.settle();
        }
    }
}

#[test]
fn each_consumer_sees_each_producers_items_in_order() {
    const EACH: usize = 30_000;
    let queue = &TtlQueue::builder(Duration::MAX).build().unwrap();
    let producing = &AtomicUsize::new(3);
    thread::scope(|scope| {
        for producer in 0..3 {
            scope.spawn(move || {
                (0..EACH).for_each(|n| _ = queue.push((producer, n)));
                producing.fetch_sub(1, Release);
            });
        }
        let consume = || {
            let (mut next, mut count) = ([0; 3], 0);
            loop {
                let done = producing.load(Acquire) == 0;
                match queue.pop() {
                    Some((producer, n)) => {
                        assert!(n >= next[producer]);
                        (next[producer], count) = (n + 1, count + 1);
                    }
                    None if done => return count,
                    None => thread::yield_now(),
                }
            }
        };
        let consumers = [scope.spawn(consume), scope.spawn(consume)];
        let counts = consumers.map(|consumer| consumer.join().unwrap());
        assert_eq!(counts.iter().sum::<usize>(), 3 * EACH);
    });
}

#[test]
fn racing_pushes_fill_the_queue_exactly() {
    let rig = Rig::hard(10, |b| b.max_len(1_000));
    for round in 0..5 {
        let queue = rig.at(10 * round);
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..2_000).for_each(|n| _ = queue.push(n)));
            }
        });
        assert_eq!(queue.len(), 1_000);
    }
}

#[test]
fn a_stuck_listener_does_not_make_the_queue_full() {
    for delivery in [Delivery::Inline, Delivery::OnSweep] {
        let ((enter, entered), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        let released = Mutex::new(released);
        let rig = Rig::hard(10, |b| {
            b.max_len(2_000).delivery(delivery).on_expire(move |item| {
                if *item.value() == 0 {
                    enter.send(()).unwrap();
                    _ = released.lock().unwrap().recv();
                }
            })
        });
        (0..2_000).for_each(|n| _ = rig.push(n));
        let queue = rig.at(10);
        thread::scope(|scope| {
            let _release = release;
            scope.spawn(|| queue.sweep());
            entered.recv().unwrap();
            assert_eq!((1..3_000).filter(|&n| queue.push(n).is_ok()).count(), 2_000);
            rig.clock.advance_to(at(13));
            assert_eq!(queue.stats().overdue, secs(3));
        });
        assert_eq!(drain(queue).len(), 2_000);
    }
}

#[test]
fn a_rare_writer_whose_timers_stand_for_all_the_items_keeps_up() {
    let rig = Rig::hard(10, |b| b);
    let (queue, clock, turn) = (&rig.queue, &rig.clock, &Barrier::new(2));
    let take_turns = |is_first: bool| {
        for _ in 0..500 {
            _ = is_first && queue.push(0).is_ok();
            turn.wait();
            if !is_first {
                (0..31).for_each(|n| _ = queue.push(n));
                clock.advance(secs(1));
            }
            turn.wait();
        }
    };
    // Numbers count from 1, so from here on one thread has the first item of every group of 32.
    (0..31).for_each(|n| _ = queue.push(n));
    thread::scope(|scope| {
        scope.spawn(|| take_turns(true));
        take_turns(false);
    });
    let resident = queue.stats().resident;
    assert!(resident < 1_000, "{resident} items, of which 320 are live");
}

#[test]
fn a_sleeping_sweeper_wakes_for_the_prompt_and_for_the_end_of_the_grace_period() {
    let (short, patience) = (Duration::from_millis(5), secs(60));
    let rig = Rig::new(short, Some(short), |b| b.clock(MonotonicClock::new()));
    let sweeper = Sweeper::builder().store(&rig.queue).continuous(secs(3_600));
    let _sweeper = sweeper.build().unwrap();
    for item in 0..5 {
        let ticket = rig.push(item);
        assert_eq!(rig.prompts.recv_timeout(patience), Ok((ticket, item)));
        assert_eq!(rig.expired.recv_timeout(patience).unwrap().ticket(), ticket);
    }
}
