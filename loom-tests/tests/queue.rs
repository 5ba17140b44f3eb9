//! `TtlQueue` under loom. Here a leaf of the log holds two items, and the first leaf only one.

use std::panic;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use loom::sync::atomic::{AtomicBool, Ordering};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use transom::{Delivery, ManualClock, Ticket, Timestamp, TtlQueue, TtlQueueBuilder};
use transom_loom_tests::{JoinHandle, Payload, flush_epoch, model, spawn, unexplored};

const TTL: Duration = Duration::from_secs(10);
const GRACE: Duration = Duration::from_secs(50);

/// Loom runs one thread at a time and never switches inside these locks, so they order nothing.
type Heard = Arc<Mutex<Vec<u64>>>;

#[derive(Clone)]
struct Rig {
    queue: TtlQueue<Payload>,
    clock: ManualClock,
    expired: Heard,
    prompted: Heard,
}

fn hear(heard: &Heard, item: &Payload) {
    let item = item.get();
    heard.lock().unwrap().push(item);
}

impl Rig {
    /// A queue that holds the items from 1 to `len`, and their tickets.
    fn new(
        soft: bool,
        len: u64,
        configure: impl FnOnce(TtlQueueBuilder<Payload>) -> TtlQueueBuilder<Payload>,
    ) -> (Self, Vec<Ticket>) {
        unexplored(|| {
            let (clock, expired, prompted) =
                (ManualClock::default(), Heard::default(), Heard::default());
            let (on_expire, on_prompt) = (expired.clone(), prompted.clone());
            let mut builder = TtlQueue::builder(TTL)
                .on_expire(move |item| hear(&on_expire, item.value()))
                .clock(clock.clone());
            if soft {
                builder = builder.revalidate(GRACE, move |_, item| hear(&on_prompt, item));
            }
            let queue = configure(builder).build().unwrap();
            let tickets = (1..=len)
                .map(|n| queue.push(Payload::new(n)).unwrap())
                .collect();
            (
                Self {
                    queue,
                    clock,
                    expired,
                    prompted,
                },
                tickets,
            )
        })
    }

    fn hard(len: u64) -> (Self, Vec<Ticket>) {
        Self::new(false, len, |builder| builder)
    }

    fn soft(len: u64) -> (Self, Vec<Ticket>) {
        Self::new(true, len, |builder| builder)
    }

    /// A queue whose calls do no upkeep, for a model of the search that would take a minute with it.
    fn without_upkeep(soft: bool, len: u64) -> (Self, Vec<Ticket>) {
        Self::new(soft, len, |builder| builder.delivery(Delivery::OnSweep))
    }

    /// A soft queue with only item 2, in a full leaf that a pop cannot skip without a look at it.
    fn with_a_lone_item() -> (Self, Ticket) {
        let (rig, tickets) = Self::without_upkeep(true, 2);
        unexplored(|| {
            rig.take(rig.queue.push_with_ttl(Payload::new(3), 9 * TTL).unwrap());
            rig.take(tickets[0]);
        });
        (rig, tickets[1])
    }

    fn spawn<R: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> R + Send + 'static,
    ) -> JoinHandle<R> {
        let rig = self.clone();
        spawn(move || work(&rig))
    }

    fn at(&self, secs: u64) -> &TtlQueue<Payload> {
        self.clock.advance_to(Timestamp::from_secs(secs));
        &self.queue
    }

    fn push(&self, item: u64) -> bool {
        self.queue.push(Payload::new(item)).is_ok()
    }

    fn pop(&self) -> Option<u64> {
        self.queue.pop().map(|item| item.get())
    }

    fn take(&self, ticket: Ticket) -> Option<u64> {
        self.queue.take(ticket).map(|item| item.get())
    }

    fn drain(&self) -> Vec<u64> {
        unexplored(|| std::iter::from_fn(|| self.pop()).collect())
    }

    fn save(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.queue.save(&mut bytes).unwrap();
        bytes
    }

    /// The items of a snapshot, which must fit in a queue of one.
    fn restored(&self, bytes: &[u8]) -> Vec<u64> {
        unexplored(|| {
            let builder = TtlQueue::<Payload>::builder(TTL).max_len(1);
            let copy = builder.clock(self.clock.clone()).restore(bytes).unwrap();
            std::iter::from_fn(|| copy.pop().map(|item| item.get())).collect()
        })
    }

    /// Sweeps at `secs`, and returns all that has been prompted and all that has expired.
    fn heard_by(&self, secs: u64) -> (Vec<u64>, Vec<u64>) {
        unexplored(|| self.at(secs).sweep());
        let all = |heard: &Heard| heard.lock().unwrap().clone();
        (all(&self.prompted), all(&self.expired))
    }
}

fn against_expiry(remove: fn(&Rig, Ticket) -> Option<u64>) {
    model(move || {
        let (rig, tickets) = Rig::hard(1);
        let sweeper = rig.spawn(|rig| rig.at(10).sweep());
        let removed = remove(&rig, tickets[0]);
        sweeper.join();
        let (_, mut got) = rig.heard_by(10);
        got.extend(removed);
        assert_eq!(got, [1]);
    });
}

#[test]
fn take_against_expiry() {
    against_expiry(Rig::take);
}

#[test]
fn pop_against_expiry() {
    against_expiry(|rig, _| rig.pop());
}

#[test]
fn renew_against_expiry() {
    model(|| {
        let (rig, tickets) = Rig::hard(1);
        rig.at(9);
        let sweeper = rig.spawn(|rig| rig.at(10).sweep());
        let renewed = rig.queue.renew(tickets[0]);
        sweeper.join();
        assert_eq!(rig.heard_by(18).1.is_empty(), renewed);
        assert_eq!(rig.heard_by(19).1, [1]);
    });
}

#[test]
fn an_item_found_expired_is_not_renewed() {
    model(|| {
        let (rig, tickets) = Rig::hard(1);
        let ticket = tickets[0];
        rig.at(9);
        let reader = rig.spawn(move |rig| rig.at(10).deadline(ticket));
        let renewed = rig.queue.renew(ticket);
        assert_eq!(reader.join().is_some(), renewed);
    });
}

#[test]
fn renew_against_a_pop_that_skips_the_whole_leaf() {
    model(|| {
        let (rig, tickets) = Rig::hard(1);
        rig.at(9);
        let consumer = rig.spawn(|rig| rig.at(10).pop().is_some());
        let renewed = rig.queue.renew(tickets[0]);
        assert_eq!(consumer.join(), renewed);
    });
}

#[test]
fn pop_against_take_while_memory_is_freed() {
    model(|| {
        let (rig, tickets) = Rig::hard(2);
        let consumer = rig.spawn(Rig::pop);
        let taken = rig.take(tickets[0]);
        flush_epoch();
        unexplored(|| rig.queue.sweep());
        assert_eq!(consumer.join(), Some(if taken.is_some() { 2 } else { 1 }));
    });
}

#[test]
fn two_takes_empty_a_leaf() {
    model(|| {
        let (rig, tickets) = Rig::hard(4);
        let ticket = tickets[1];
        let other = rig.spawn(move |rig| rig.take(ticket));
        assert_eq!((rig.take(tickets[2]), other.join()), (Some(3), Some(2)));
        assert_eq!(rig.drain(), [1, 4]);
    });
}

#[test]
fn pushes_race_to_grow_the_log() {
    model(|| {
        let (rig, _) = Rig::hard(1);
        let other = rig.spawn(|rig| rig.push(9));
        assert!(rig.push(2) && rig.push(3) && other.join());
        let mut order = rig.drain();
        assert_eq!(order.len(), 4);
        order.retain(|&item| item != 9);
        assert_eq!(order, [1, 2, 3]);
    });
}

#[test]
fn pop_sees_pushes_in_order() {
    model(|| {
        let (rig, _) = Rig::hard(0);
        let producer = rig.spawn(|rig| rig.push(1) && rig.push(2));
        let mut order: Vec<_> = rig.pop().into_iter().collect();
        assert!(producer.join());
        order.extend(rig.drain());
        assert_eq!(order, [1, 2]);
    });
}

#[test]
fn two_pushes_race_for_an_expired_items_place() {
    model(|| {
        let (rig, _) = Rig::new(false, 1, |builder| builder.max_len(1));
        rig.at(10);
        let other = rig.spawn(|rig| rig.push(2));
        assert_ne!(rig.push(3), other.join());
        assert_eq!((rig.heard_by(10).1, rig.drain().len()), (vec![1], 1));
    });
}

#[test]
fn a_push_against_its_leafs_timer() {
    model(|| {
        let (rig, _) = Rig::hard(2);
        rig.at(10);
        let sweeper = rig.spawn(|rig| rig.queue.sweep());
        assert!(rig.push(3));
        sweeper.join();
        assert_eq!(rig.heard_by(19).1.len(), 2);
        assert_eq!(rig.heard_by(20).1.len(), 3);
    });
}

#[test]
fn two_pushes_race_to_file_a_leafs_timer() {
    model(|| {
        let (rig, _) = Rig::hard(1);
        let other = rig.spawn(|rig| rig.queue.push_with_ttl(Payload::new(2), 2 * TTL).is_ok());
        assert!(rig.queue.push_with_ttl(Payload::new(3), 3 * TTL).is_ok() && other.join());
        assert_eq!(rig.heard_by(20).1.len(), 2);
        assert_eq!(rig.heard_by(30).1.len(), 3);
    });
}

#[test]
fn a_push_against_the_purge_of_its_emptied_leafs_timer() {
    model(|| {
        let (rig, tickets) = Rig::hard(2);
        unexplored(|| tickets.iter().for_each(|&ticket| _ = rig.take(ticket)));
        let sweeper = rig.spawn(|rig| rig.queue.sweep());
        assert!(rig.push(3));
        sweeper.join();
        assert_eq!(rig.heard_by(10).1, [3]);
    });
}

#[test]
fn a_renewal_against_the_timer_for_a_neighbours_prompt() {
    model(|| {
        let (rig, tickets) = Rig::soft(2);
        unexplored(|| {
            rig.take(tickets[0]);
            rig.queue.push_with_ttl(Payload::new(3), 2 * TTL).unwrap();
        });
        assert_eq!(rig.heard_by(10).0, [2]);
        rig.at(20);
        let sweeper = rig.spawn(|rig| rig.queue.sweep());
        assert!(rig.queue.renew(tickets[1]));
        sweeper.join();
        assert_eq!(rig.heard_by(30).0, [2, 3, 2]);
    });
}

#[test]
fn the_prompt_against_take() {
    model(|| {
        let (rig, tickets) = Rig::soft(1);
        rig.at(10);
        let sweeper = rig.spawn(|rig| rig.queue.sweep());
        assert_eq!(rig.take(tickets[0]), Some(1));
        flush_epoch();
        unexplored(|| rig.queue.sweep());
        sweeper.join();
        let (prompted, expired) = rig.heard_by(1_000);
        assert!(prompted.len() <= 1 && expired.is_empty());
    });
}

#[test]
fn the_prompt_against_expiry() {
    model(|| {
        let (is_asked, heard) = (Arc::new(AtomicBool::new(false)), Heard::default());
        let (asks, on_expire) = (is_asked.clone(), heard.clone());
        let (rig, tickets) = Rig::new(false, 1, |builder| {
            builder
                .revalidate(GRACE, move |_, _| asks.store(true, Ordering::Relaxed))
                .on_expire(move |_| {
                    let is_asked = is_asked.load(Ordering::Relaxed);
                    on_expire.lock().unwrap().push(is_asked.into());
                })
        });
        rig.at(10);
        let sweeper = rig.spawn(|rig| rig.queue.sweep());
        rig.at(60).deadline(tickets[0]);
        sweeper.join();
        rig.heard_by(1_000);
        rig.heard_by(2_000);
        assert_eq!(*heard.lock().unwrap(), [1]);
    });
}

#[test]
fn the_prompt_against_renew() {
    model(|| {
        let (rig, tickets) = Rig::soft(1);
        rig.at(10);
        let sweeper = rig.spawn(|rig| rig.queue.sweep());
        assert!(rig.queue.renew(tickets[0]));
        sweeper.join();
        let before = rig.heard_by(19).0.len();
        assert_eq!(rig.heard_by(20).0.len(), before + 1);
        assert!(rig.heard_by(69).1.is_empty());
        assert_eq!(rig.heard_by(70).1, [1]);
    });
}

#[test]
fn a_pop_that_skips_a_stale_item_does_not_hide_its_renewal() {
    // The second item keeps the leaf from being skipped whole, and is then gone.
    for look_at_it in [false, true] {
        model(move || {
            let (rig, tickets) = Rig::without_upkeep(true, 2);
            unexplored(|| {
                let ttl = if look_at_it { 9 * TTL } else { TTL };
                rig.take(rig.queue.push_with_ttl(Payload::new(3), ttl).unwrap());
                rig.take(tickets[0]);
            });
            rig.at(9);
            let consumer = rig.spawn(|rig| rig.at(10).pop().map(|item| item.get()));
            assert!(rig.queue.renew(tickets[1]));
            let popped = consumer.join();
            assert_eq!(
                popped.into_iter().chain(rig.drain()).collect::<Vec<_>>(),
                [2]
            );
        });
    }
}

#[test]
fn a_pop_does_not_hide_again_an_item_that_is_being_relisted() {
    model(|| {
        let (rig, ticket) = Rig::with_a_lone_item();
        assert!(unexplored(|| rig.at(10).pop().is_none()));
        let consumer = rig.spawn(Rig::pop);
        assert!(rig.queue.renew(ticket));
        let popped = consumer.join();
        assert_eq!(popped.or_else(|| unexplored(|| rig.pop())), Some(2));
    });
}

#[test]
fn whoever_skips_what_another_pop_passed_reads_a_later_time() {
    model(|| {
        let (rig, _) = Rig::with_a_lone_item();
        // Only a thread's outermost pin has a fence, which would hide a weak ordering.
        let _pinned = crossbeam_epoch::pin();
        let other = rig.spawn(|rig| {
            let _pinned = crossbeam_epoch::pin();
            rig.at(10).pop().is_none()
        });
        assert!(rig.pop().is_some() || rig.queue.now() == Timestamp::from_secs(10));
        assert!(other.join());
    });
}

#[test]
fn whoever_learns_of_a_renewal_can_pop_the_item() {
    let learners: [fn(&Rig, Ticket) -> bool; 2] = [
        |rig, ticket| rig.queue.renew(ticket),
        |rig, ticket| rig.queue.deadline(ticket) == Some(Timestamp::from_secs(20)),
    ];
    for learn in learners {
        model(move || {
            let (rig, tickets) = Rig::soft(1);
            let ticket = tickets[0];
            assert!(unexplored(|| rig.at(10).pop().is_none()));
            let other = rig.spawn(move |rig| rig.queue.renew(ticket));
            if learn(&rig, ticket) {
                assert_eq!(rig.pop(), Some(1));
            }
            other.join();
        });
    }
}

#[test]
fn pop_prefers_an_item_renewed_before_a_later_one_was_pushed() {
    model(|| {
        let (rig, tickets) = Rig::soft(1);
        rig.at(10);
        let consumer = rig.spawn(Rig::pop);
        assert!(rig.queue.renew(tickets[0]) && rig.push(2));
        assert_ne!(consumer.join(), Some(2));
    });
}

#[test]
fn pop_prefers_the_older_of_two_items_renewed_in_order() {
    model(|| {
        let (rig, tickets) = Rig::soft(2);
        rig.at(10);
        let consumer = rig.spawn(Rig::pop);
        assert!(rig.queue.renew(tickets[0]) && rig.queue.renew(tickets[1]));
        assert_ne!(consumer.join(), Some(2));
    });
}

#[test]
fn renew_against_a_pop_that_reads_a_time_set_elsewhere() {
    model(|| {
        let (rig, tickets) = Rig::without_upkeep(false, 1);
        rig.at(9);
        let ticker = rig.spawn(|rig| _ = rig.at(10));
        let consumer = rig.spawn(|rig| {
            // Only a thread's outermost pin has a fence, which would hide a weak ordering.
            let _pinned = crossbeam_epoch::pin();
            rig.pop().is_some()
        });
        let renewed = rig.queue.renew(tickets[0]);
        assert!(consumer.join() || !renewed);
        ticker.join();
    });
}

#[test]
fn pop_does_not_skip_a_leaf_that_a_live_item_has_just_filled() {
    model(|| {
        let (rig, tickets) = Rig::hard(2);
        unexplored(|| tickets.iter().for_each(|&ticket| _ = rig.take(ticket)));
        rig.at(10);
        // It needs no timer, whose fence would order everything.
        let push = |rig: &Rig| rig.queue.push_with_ttl(Payload::new(3), Duration::MAX);
        let producer = rig.spawn(move |rig| push(rig).is_ok());
        let popped = rig.pop();
        assert!(producer.join());
        assert_eq!(popped.or_else(|| rig.pop()), Some(3));
    });
}

#[test]
fn save_against_take() {
    model(|| {
        let (rig, tickets) = Rig::hard(1);
        let saver = rig.spawn(|rig| {
            // Only a thread's outermost pin has a fence, which would hide a weak ordering.
            let _pinned = crossbeam_epoch::pin();
            rig.save()
        });
        assert_eq!(rig.take(tickets[0]), Some(1));
        flush_epoch();
        unexplored(|| rig.queue.sweep());
        assert!(matches!(rig.restored(&saver.join())[..], [] | [1]));
    });
}

#[test]
fn a_take_whose_clone_panics_gets_the_item_once_the_save_has_read_it() {
    /// One that the taker cannot clone.
    struct Fragile(Payload, loom::thread::ThreadId);

    impl Fragile {
        fn new(payload: Payload) -> Self {
            Self(payload, loom::thread::current().id())
        }
    }

    impl Clone for Fragile {
        fn clone(&self) -> Self {
            if loom::thread::current().id() == self.1 {
                panic::resume_unwind(Box::new(()));
            }
            Self::new(self.0.clone())
        }
    }

    impl Serialize for Fragile {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            self.0.serialize(serializer)
        }
    }

    impl<'de> Deserialize<'de> for Fragile {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            Payload::deserialize(deserializer).map(Self::new)
        }
    }

    let waits = Arc::new(Mutex::new(0));
    let count = Arc::clone(&waits);
    model(move || {
        let builder = TtlQueue::builder(TTL).clock(ManualClock::default());
        let queue = unexplored(|| builder.build().unwrap());
        let ticket = unexplored(|| queue.push(Fragile::new(Payload::new(1))).ok().unwrap());
        let saved = queue.clone();
        let saver = spawn(move || saved.save(&mut Vec::new()).is_ok());
        assert_eq!(queue.take(ticket).map(|item| item.0.get()), Some(1));
        assert!(saver.join());
        *count.lock().unwrap() += unexplored(|| queue.stats().panics);
    });
    assert!(*waits.lock().unwrap() > 0, "no schedule met the loan");
}

#[test]
fn a_save_never_holds_both_a_taken_item_and_the_one_that_got_its_place() {
    model(|| {
        let (rig, tickets) = Rig::new(false, 1, |builder| builder.max_len(1));
        let taker = rig.spawn(move |rig| rig.take(tickets[0]));
        let pushed = rig.push(2);
        let saved = rig.save();
        assert_eq!(taker.join(), Some(1));
        assert_eq!(rig.restored(&saved) == [2], pushed);
    });
}

#[test]
fn whoever_finds_an_item_gone_sees_what_its_taker_did_first() {
    let finders: [fn(&Rig, Ticket) -> bool; 2] = [
        |rig, ticket| rig.queue.deadline(ticket).is_none(),
        |rig, _| rig.pop().is_none(),
    ];
    for finds_it_gone in finders {
        model(move || {
            let (rig, tickets) = Rig::hard(1);
            let (ticket, paid) = (tickets[0], Arc::new(AtomicBool::new(false)));
            let pay = Arc::clone(&paid);
            // Only a thread's outermost pin has a fence, which would hide a weak ordering.
            let _pinned = crossbeam_epoch::pin();
            let taker = rig.spawn(move |rig| {
                let _pinned = crossbeam_epoch::pin();
                pay.store(true, Ordering::Relaxed);
                rig.take(ticket)
            });
            assert!(!finds_it_gone(&rig, ticket) || paid.load(Ordering::Relaxed));
            taker.join();
        });
    }
}

#[test]
fn a_consumer_that_begins_to_wait_finds_a_racing_push_or_is_woken() {
    struct Flag(std::sync::atomic::AtomicBool);

    impl Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    model(|| {
        let (rig, _) = Rig::hard(0);
        let (queue, flag) = (rig.queue.clone(), Arc::new(Flag(false.into())));
        // It never expires, since a slot's earliest timer comes with a fence of its own.
        let producer = spawn(move || queue.push_with_ttl(Payload::new(1), Duration::MAX).is_ok());
        let waker = Waker::from(Arc::clone(&flag));
        let mut consumer = Box::pin(rig.queue.pop_async());
        let mut is_ready = || {
            consumer
                .as_mut()
                .poll(&mut Context::from_waker(&waker))
                .is_ready()
        };
        let found = is_ready();
        assert!(producer.join());
        unexplored(|| assert!(found || flag.0.load(Ordering::Relaxed) && is_ready()));
        drop(consumer);
        unexplored(|| drop(rig));
    });
}
