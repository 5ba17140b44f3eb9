//! The typed pointers, the retire list and the drop queue.
//!
//! They are private and have no one store of their own, so their files are compiled into this test.
//! Inside a store, the fence of a pin or the claim of a slot lies on nearly every path between two
//! holders of a pointer, and hides a weak ordering.
#![cfg(crossbeam_loom)]
#![allow(unexpected_cfgs)] // The features in those files are the library's.

#[allow(unused)]
#[path = "../../src/base/mod.rs"]
mod base;
#[allow(unused)]
#[path = "../../src/reclaim/mod.rs"]
mod reclaim;

use std::sync::Arc;

use base::public::*;
use base::report::Context;
use base::sync::{Ordering, fence};
use base::time::StoreClock;
use reclaim::{Atomic, Counted, DropQueue, OnceBox, RcuCell, RefCount, RetireList, Shared, Weight};
use transom_loom_tests::{
    Payload, flush_epoch, model, model_bounded, model_deep, spawn, unexplored,
};

fn context() -> Context {
    let clock = StoreClock::new(Box::new(ManualClock::default()));
    Context::new("model".into(), clock, Delivery::Inline)
}

fn read(record: &RcuCell<Payload>) -> u64 {
    Payload::get(&record.load(&reclaim::pin()))
}

fn increment(old: &Payload) -> Payload {
    Payload::new(old.get() + 1)
}

#[test]
fn a_replaced_record_outlives_its_reader() {
    model(|| {
        let record = Arc::new(RcuCell::new(Payload::new(0)));
        let other = Arc::clone(&record);
        let reader = spawn(move || read(&other));
        record.update(increment);
        flush_epoch();
        assert!(reader.join() <= 1);
    });
}

/// With no payload: under loom, crossbeam-epoch may never run what two threads defer at once.
#[test]
fn racing_updates_both_land() {
    model(|| {
        let record = Arc::new(RcuCell::new(0));
        let other = Arc::clone(&record);
        let other = spawn(move || other.update(|n| n + 1));
        record.update(|n| n + 1);
        other.join();
        assert_eq!(*record.load(&reclaim::pin()), 2);
    });
}

struct Node(RefCount, Payload);

// SAFETY: `count` returns one field.
unsafe impl Counted for Node {
    fn count(&self) -> &RefCount {
        &self.0
    }
}

fn node<const N: usize>() -> [Shared<Node>; N] {
    Shared::new(Node(RefCount::new(), Payload::new(1)))
}

/// Takes the node out, and starts the wait for its readers.
fn unlink(link: &Atomic<Shared<Node>>) -> RetireList {
    let (guard, mut retired) = (reclaim::pin(), RetireList::default());
    let replaced = link.replace(link.load(&guard), None, &guard).ok().unwrap();
    retired.retire(replaced.old.unwrap(), Weight::plain(1));
    drop(guard);
    retired.seal();
    retired
}

/// Begins a grace period for the list's batch. Its own pin keeps that from ending here.
fn begin_period(mut list: RetireList, context: &Context) -> RetireList {
    let _guard = reclaim::pin();
    list.seal();
    list.free(0, context);
    list
}

#[test]
fn a_retire_list_frees_only_after_the_reader_has_left() {
    model_deep(|| {
        let [node] = node();
        let (link, context) = (Arc::new(Atomic::new(Some(node))), context());
        let other = Arc::clone(&link);
        // The reader's own collecting makes the batch reclaimable, so only the grace period tells of its exit.
        let reader = spawn(move || {
            other.load(&reclaim::pin()).map(|node| node.1.get());
            (0..2).for_each(|_| crossbeam_epoch::pin().flush());
        });
        let mut retired = begin_period(unlink(&link), &context);
        // Lets the reader see that this thread has unpinned.
        fence(Ordering::SeqCst);
        let early = retired.free(1, &context);
        reader.join();
        flush_epoch();
        assert_eq!(early + retired.free(1, &context), 1);
    });
}

/// The reader pins after that period has begun, so that period may end while it is still reading.
#[test]
fn a_batch_does_not_count_a_grace_period_that_began_before_it() {
    model(|| {
        let links = Arc::new([(); 2].map(|()| Atomic::new(node::<1>().into_iter().next())));
        let (other, context) = (Arc::clone(&links), context());
        // A thread's first pin collects, which would end the period early. So each has had one before it begins.
        unexplored(|| drop(reclaim::pin()));
        let reader = spawn(move || {
            let first = unexplored(|| begin_period(unlink(&other[0]), &self::context()));
            let guard = reclaim::pin();
            let node = other[1].load(&guard);
            // The reader stops with the node in hand.
            loom::thread::yield_now();
            node.map(|node| node.1.get());
            first
        });
        let mut second = unlink(&links[1]);
        flush_epoch();
        let early = second.free(1, &context);
        let mut first = reader.join();
        let rest = unexplored(|| first.flush(1, &context) + second.flush(1, &context));
        assert_eq!(early + rest, 2);
    });
}

/// That period may end under its reader, and the unlinker has had no fence since it began.
#[test]
fn a_batch_sees_a_grace_period_that_began_while_its_unlinker_was_pinned() {
    model_bounded(1, || {
        let links = Arc::new([(); 2].map(|()| Atomic::new(node::<1>().into_iter().next())));
        let (other, context) = (Arc::clone(&links), context());
        let turns = Turns::default();
        let theirs = turns.clone();
        // A thread's first pin collects, which would end the period early.
        unexplored(|| drop(reclaim::pin()));
        let reader = spawn(move || {
            let first = unexplored(|| unlink(&other[0]));
            theirs.pass_and_wait();
            let first = unexplored(|| begin_period(first, &self::context()));
            let guard = reclaim::pin();
            let has_node = other[1].load(&guard).is_some();
            theirs.pass_and_wait();
            (first, has_node)
        });
        turns.wait_for(1);
        let pinned = reclaim::pin();
        turns.pass_and_wait();
        let mut second = unlink(&links[1]);
        drop(pinned);
        flush_epoch();
        assert_eq!(second.free(1, &context), 0);
        turns.pass();
        let (mut first, had_node) = reader.join();
        let rest = unexplored(|| first.flush(1, &context) + second.flush(1, &context));
        assert_eq!((had_node, rest), (true, 2));
    });
}

/// Makes two threads take turns. Loom does not see it, so it orders none of their accesses.
#[derive(Clone, Default)]
struct Turns(Arc<std::sync::atomic::AtomicUsize>);

impl Turns {
    /// Returns the turn that it begins.
    fn pass(&self) -> usize {
        self.0.fetch_add(1, Ordering::Relaxed) + 1
    }

    fn wait_for(&self, turn: usize) {
        while self.0.load(Ordering::Relaxed) < turn {
            loom::thread::yield_now();
        }
    }

    fn pass_and_wait(&self) {
        self.wait_for(self.pass() + 1);
    }
}

/// One of the two begins the period, and neither may be left waiting for one that nobody began.
#[test]
fn two_lists_that_seal_at_once_are_both_freed() {
    model(|| {
        let retire = || {
            let link = Atomic::new(node::<1>().into_iter().next());
            begin_period(unlink(&link), &context())
        };
        let other = spawn(retire);
        let (lists, context) = ([retire(), other.join()], context());
        for mut list in lists {
            let freed = (0..3).map(|_| {
                list.seal();
                list.free(1, &context)
            });
            assert_eq!(unexplored(|| freed.sum::<usize>()), 1);
        }
    });
}

#[test]
fn a_reference_counted_under_a_guard_outlives_the_retirement() {
    model(|| {
        let [node] = node();
        let (link, context) = (Arc::new(Atomic::new(Some(node))), context());
        let other = Arc::clone(&link);
        let view = spawn(move || {
            let held = other.load(&reclaim::pin()).map(|node| node.share());
            assert!(held.is_none_or(|node| node.1.get() == 1));
        });
        let mut retired = unlink(&link);
        flush_epoch();
        let early = retired.free(1, &context);
        view.join();
        assert_eq!(early + retired.flush(1, &context), 1);
    });
}

#[test]
fn a_filled_pointer_and_a_filled_box_are_read_whole() {
    model(|| {
        let shared = Arc::new((Atomic::<Box<Payload>>::new(None), OnceBox::new()));
        let other = Arc::clone(&shared);
        let guard = reclaim::pin();
        let writer = spawn(move || {
            other.0.fill(Box::new(Payload::new(1))).is_some() && other.1.set(Payload::new(2))
        });
        assert!(shared.1.get().is_none_or(|value| value.get() == 2));
        assert!(
            shared
                .0
                .load(&guard)
                .is_none_or(|value| Payload::get(&value) == 1)
        );
        assert!(writer.join());
    });
}

/// Two threads each read through a reference and let go, in each way that there is. The payload's own
/// drop must come after both reads.
#[test]
fn the_last_holder_frees_after_every_holders_reads() {
    let ways: [fn(Shared<Node>); 4] = [
        drop,
        |node| reclaim::Pointer::recycle(node, &mut reclaim::Spares::default()),
        |node| drop(node.release()),
        |node| drop(node.into_inner()),
    ];
    for let_go in ways {
        for let_mine_go in ways {
            model(move || {
                let [mine, theirs] = node();
                let other = spawn(move || {
                    assert_eq!(theirs.1.get(), 1);
                    let_go(theirs);
                });
                assert_eq!(mine.1.get(), 1);
                let_mine_go(mine);
                other.join();
                assert_eq!(Payload::live(), 0);
            });
        }
    }
}

#[test]
fn each_queued_value_is_popped_once_and_whole() {
    model(|| {
        let queue = Arc::new(DropQueue::new());
        queue.push(Payload::new(1));
        let pop = |queue: &DropQueue<Payload>| queue.pop().map_or(0, |value| value.get());
        let other = Arc::clone(&queue);
        let other = spawn(move || {
            other.push(Payload::new(10));
            pop(&other)
        });
        let popped = pop(&queue) + other.join();
        assert_eq!(popped + pop(&queue) + pop(&queue), 11);
    });
}
