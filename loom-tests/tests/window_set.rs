//! `WindowSet` under loom. Here a block holds two entries, and a stand-in takes the skiplist's place.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use transom::Cause::{Expired, Overflow, Removed};
use transom::{Cause, Clock, ManualClock, Timestamp, WindowSet};
use transom_loom_tests::{
    FixedHasher, JoinHandle, Payload, flush_epoch, model, model_bounded, spawn, unexplored,
};

/// The clock starts at 5, and a member expires 10 after its timestamp.
const MAX_AGE: Duration = Duration::from_secs(10);

const fn at(second: u64) -> Timestamp {
    Timestamp::from_secs(second)
}

thread_local!(static READINGS_TO_PAUSE: Cell<usize> = const { Cell::new(0) });

/// Lets the other threads run at one reading, which costs a model no preemption.
struct Pausing(ManualClock);

impl Clock for Pausing {
    fn now(&self) -> Timestamp {
        let left = READINGS_TO_PAUSE.get();
        READINGS_TO_PAUSE.set(left.saturating_sub(1));
        if left == 1 {
            loom::thread::yield_now();
        }
        self.0.now()
    }

    fn is_monotonic(&self) -> bool {
        self.0.is_monotonic()
    }
}

#[derive(Clone)]
struct Rig {
    set: WindowSet<Payload, FixedHasher>,
    clock: ManualClock,
    /// Loom runs one thread at a time and never switches inside this lock, so it orders nothing.
    heard: Arc<Mutex<Vec<(u64, Cause)>>>,
}

impl Rig {
    /// A set of the members from 1 to `len`, each stamped with its own number.
    fn new(len: u64, max_len: usize) -> Self {
        unexplored(|| {
            let (clock, heard) = (ManualClock::new(at(5)), Arc::<Mutex<Vec<_>>>::default());
            let notices = Arc::clone(&heard);
            let set = WindowSet::<Payload>::builder()
                .max_age(MAX_AGE)
                .max_len(max_len)
                .hasher(FixedHasher::Spread)
                .clock(Pausing(clock.clone()))
                .on_remove(move |notice| {
                    let member = notice.value().get();
                    notices.lock().unwrap().push((member, notice.cause()));
                })
                .build()
                .unwrap();
            let rig = Self { set, clock, heard };
            (1..=len).for_each(|member| assert!(rig.put(member, member)));
            rig
        })
    }

    fn put(&self, member: u64, second: u64) -> bool {
        self.set
            .overwrite_at(at(second), Payload::new(member))
            .unwrap()
    }

    /// The timestamp in seconds, and the member.
    fn pop(&self, until: u64) -> Option<(u64, u64)> {
        let (timestamp, member) = self.set.pop_until(at(until))?;
        Some((timestamp.as_secs(), member.get()))
    }

    fn members(&self) -> Vec<u64> {
        self.set
            .read()
            .iter()
            .map(|(_, member)| member.get())
            .collect()
    }

    fn spawn<R: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> R + Send + 'static,
    ) -> JoinHandle<R> {
        let rig = self.clone();
        spawn(move || work(&rig))
    }

    /// The members and the notices, at rest. The members are read first, so no sweep mends the bound.
    fn finish(self) -> (Vec<u64>, Vec<(u64, Cause)>) {
        unexplored(|| {
            let (held, members) = (self.set.len(), self.members());
            self.set.sweep();
            assert_eq!(
                (held, self.set.stats().resident),
                (members.len(), members.len() as u64)
            );
            let mut heard = self.heard.lock().unwrap().clone();
            heard.sort_by_key(|&(member, _)| member);
            drop(self);
            (members, heard)
        })
    }
}

/// Member 1 is moved while `find_expired` runs at its old deadline, and says whether it found it so.
fn move_against_expiry(find_expired: fn(&Rig) -> bool) {
    model(move || {
        let rig = Rig::new(1, 1);
        let mover = rig.spawn(|rig| rig.put(1, 5));
        rig.clock.advance_to(at(11));
        let found_expired = find_expired(&rig);
        let rejoined = mover.join();
        assert!(rejoined || !found_expired, "an expired member came back");
        let notices = Vec::from_iter(rejoined.then_some((1, Expired)));
        assert_eq!(rig.finish(), (vec![1], notices));
    });
}

#[test]
fn a_move_against_a_sweep() {
    move_against_expiry(|rig| {
        rig.set.sweep_at_most(1);
        !rig.heard.lock().unwrap().is_empty()
    });
}

#[test]
fn a_move_against_a_look_up_that_finds_it_expired() {
    move_against_expiry(|rig| !rig.set.contains(&Payload::new(1)));
}

#[test]
fn a_look_up_never_misses_a_moving_member() {
    model(|| {
        let rig = Rig::new(1, 1);
        let mover = rig.spawn(|rig| rig.put(1, 4));
        let seen = rig.set.timestamp(&Payload::new(1));
        assert!(seen == Some(at(1)) || seen == Some(at(4)));
        assert!(!mover.join());
        assert_eq!(rig.finish(), (vec![1], vec![]));
    });
}

#[test]
fn a_walk_shows_a_moving_member_once() {
    model(|| {
        let rig = Rig::new(1, 2);
        // It moves from the strays to the strand, which is searched first.
        unexplored(|| rig.put(2, 0));
        let mover = rig.spawn(|rig| rig.put(2, 4));
        let shown = rig.members();
        assert!(matches!(shown[..], [1, 2] | [2, 1]), "{shown:?}");
        mover.join();
        assert_eq!(rig.finish(), (vec![1, 2], vec![]));
    });
}

#[test]
fn a_walk_finds_a_member_that_moves_behind_it_and_behind_the_second() {
    model(|| {
        let rig = Rig::new(1, 1);
        let view = unexplored(|| rig.set.read());
        // Each move costs the model one preemption: forwards past the first walk, and back past the second.
        let forwards = rig.spawn(|rig| unexplored(|| rig.put(1, 4)));
        let back = rig.spawn(|rig| unexplored(|| rig.put(1, 0)));
        assert_eq!(view.newest().map(|(_, member)| member.get()), Some(1));
        assert!(!forwards.join() && !back.join());
        unexplored(|| drop((view, rig)));
    });
}

#[test]
fn a_walk_finds_a_member_whose_move_began_before_the_view() {
    model(|| {
        let rig = Rig::new(1, 1);
        let mover = rig.spawn(|rig| rig.put(1, 4));
        assert!(rig.set.read().newest().is_some());
        mover.join();
        unexplored(|| drop(rig));
    });
}

#[test]
fn a_lent_member_outlives_its_removal() {
    model(|| {
        let rig = Rig::new(1, 1);
        let view = unexplored(|| rig.set.read());
        let remover = rig.spawn(|rig| {
            assert!(rig.set.remove(&Payload::new(1)));
            unexplored(|| rig.set.sweep());
        });
        let oldest = view.oldest();
        remover.join();
        flush_epoch();
        unexplored(|| rig.set.sweep());
        assert!(oldest.is_none_or(|(_, member)| member.get() == 1));
        unexplored(|| drop(view));
        assert_eq!(rig.finish(), (vec![], vec![(1, Removed)]));
    });
}

#[test]
fn two_threads_borrow_from_one_view() {
    model(|| {
        let rig = Rig::new(2, 2);
        let view = Arc::new(unexplored(|| rig.set.read()));
        let shared = Arc::clone(&view);
        let other = spawn(move || shared.newest().map(|(_, member)| member.get()));
        let (_, oldest) = view.oldest().unwrap();
        assert_eq!(other.join(), Some(2));
        unexplored(|| {
            let held = Payload::live();
            rig.set.clear();
            rig.set.sweep();
            assert_eq!((oldest.get(), Payload::live()), (1, held));
        });
        unexplored(|| drop((view, rig)));
    });
}

#[test]
fn the_oldest_becomes_the_newest_against_the_count_bound() {
    model_bounded(1, || {
        let rig = Rig::new(2, 2);
        let mover = rig.spawn(|rig| rig.put(1, 5));
        assert!(rig.put(3, 3));
        let mut notices = Vec::from_iter(mover.join().then_some((1, Overflow)));
        notices.push((2, Overflow));
        assert_eq!(rig.finish(), (vec![3, 1], notices));
    });
}

#[test]
fn the_oldest_goes_although_it_moves_during_the_search() {
    // A write reads the clock again if it has had to rebuild its leaf.
    (2..=3).for_each(move_during_the_search);
}

/// The mover pauses at that reading of the clock: after its move, and before it pushes anybody out.
fn move_during_the_search(pause_at: usize) {
    model_bounded(1, move || {
        let rig = Rig::new(2, 2);
        // With a deadline of its own it starts in a list that is searched after the one it moves to.
        unexplored(|| {
            rig.set
                .insert_at_until(at(1), Payload::new(1), at(99))
                .unwrap()
        });
        let mover = rig.spawn(move |rig| {
            READINGS_TO_PAUSE.set(pause_at);
            let joined = unexplored(|| rig.put(1, 0));
            READINGS_TO_PAUSE.set(0);
            joined
        });
        assert!(rig.put(3, 3));
        let notices = vec![(1, Overflow); 1 + usize::from(mover.join())];
        assert_eq!(rig.finish(), (vec![2, 3], notices));
    });
}

#[test]
fn two_inserts_push_out_one_member_each() {
    model_bounded(1, || {
        let rig = Rig::new(2, 2);
        let other = rig.spawn(|rig| rig.put(3, 3));
        assert!(rig.put(4, 4) & other.join());
        assert_eq!(
            rig.finish(),
            (vec![3, 4], vec![(1, Overflow), (2, Overflow)])
        );
    });
}

#[test]
fn removing_the_oldest_spares_the_next() {
    model(|| {
        let rig = Rig::new(2, 2);
        let remover = rig.spawn(|rig| rig.set.remove(&Payload::new(1)));
        assert!(rig.put(3, 3));
        let cause = if remover.join() { Removed } else { Overflow };
        assert_eq!(rig.finish(), (vec![2, 3], vec![(1, cause)]));
    });
}

#[test]
fn an_expired_member_takes_no_place_while_a_sweep_has_it() {
    model(|| {
        let rig = Rig::new(2, 2);
        rig.clock.advance_to(at(11));
        let sweeper = rig.spawn(|rig| rig.set.sweep_at_most(1));
        assert!(rig.put(3, 3));
        sweeper.join();
        assert_eq!(rig.finish(), (vec![2, 3], vec![(1, Expired)]));
    });
}

#[test]
fn two_pops_against_a_move() {
    model_bounded(1, || {
        let rig = Rig::new(2, 3);
        let mover = rig.spawn(|rig| rig.put(1, 4));
        let other = rig.spawn(|rig| rig.pop(3));
        let mut taken = [rig.pop(3), other.join()];
        taken.sort_unstable();
        // Member 1 joins again if a pop took it before its move, and is otherwise too late for both.
        let rejoined = mover.join();
        assert_eq!(taken, [rejoined.then_some((1, 1)), Some((2, 2))]);
        let notices = taken.into_iter().flatten().map(|(_, name)| (name, Removed));
        assert_eq!(rig.finish(), (vec![1], notices.collect()));
    });
}

#[test]
fn a_pop_takes_the_oldest_although_it_moves_behind_the_search() {
    model_bounded(1, || {
        let rig = Rig::new(2, 2);
        let mover = rig.spawn(|rig| rig.put(1, 0));
        let taken = rig.pop(3);
        assert_eq!(taken, Some((mover.join().into(), 1)));
        unexplored(|| drop(rig));
    });
}

#[test]
fn a_consumer_that_begins_to_wait_finds_a_racing_member_or_is_woken() {
    struct Flag(AtomicBool);

    impl Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    // A consumer needs a timer. This one never fires, since the runtime never runs.
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().build().unwrap();
    let _entered = runtime.enter();
    model_bounded(1, || {
        let (rig, flag) = (Rig::new(0, 1), Arc::new(Flag(false.into())));
        let (writer, waker) = (rig.spawn(|rig| rig.put(1, 1)), Arc::clone(&flag).into());
        let mut consumer = Box::pin(rig.set.pop_async());
        let waker: &Waker = &waker;
        let mut is_ready = || (consumer.as_mut().poll(&mut Context::from_waker(waker))).is_ready();
        let found = is_ready();
        assert!(writer.join());
        unexplored(|| assert!(found || flag.0.load(Ordering::Relaxed) && is_ready()));
        drop(consumer);
        unexplored(|| drop(rig));
    });
}
