//! Runs random calls on a few threads, and checks the history.

use std::sync::Barrier;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use transom::{Clock, ManualClock, Timestamp};

use crate::checker::{Event, Spec, is_linearizable};
use crate::common::{for_each_seed, secs};

const THREADS: u64 = 3;
const CALLS_EACH: u64 = 16;
/// Each call is given a number of its own, below this.
pub const CALLS: u64 = THREADS * CALLS_EACH;

/// Often pauses around a reading, which is in the middle of a call, so calls overlap even on one core.
pub struct Pausing(ManualClock);

impl Clock for Pausing {
    fn now(&self) -> Timestamp {
        let pause = || {
            if fastrand::u8(..5) == 0 {
                thread::sleep(Duration::from_micros(1));
            }
        };
        pause();
        let now = self.0.now();
        pause();
        now
    }

    fn is_monotonic(&self) -> bool {
        true
    }
}

/// Checks many histories. For each, `start` builds a store and returns a way to make one random call
/// on it, which gives `None` for a call that has no answer and must change none.
pub fn check<S: Spec, F>(start: impl Fn(Pausing) -> F)
where
    F: Fn(&mut Rng, u64) -> Option<S::Call> + Sync,
{
    let mut overlaps = 0;
    for_each_seed(200, |rng| {
        let clock = ManualClock::default();
        let history = record(&clock, rng, &start(Pausing(clock.clone())));
        let overlap = |pair: &&[Event<S::Call>]| pair[1].steps.start() < pair[0].steps.end();
        overlaps += history.windows(2).filter(overlap).count();
        let lines = || {
            history
                .iter()
                .map(|event| format!("{event:?}\n"))
                .collect::<String>()
        };
        assert!(
            is_linearizable::<S>(&history),
            "no order fits:\n{}",
            lines()
        );
    });
    assert!(overlaps > 0, "the calls never overlapped");
}

fn record<C: Send>(
    clock: &ManualClock,
    rng: &mut Rng,
    make_call: &(impl Fn(&mut Rng, u64) -> Option<C> + Sync),
) -> Vec<Event<C>> {
    let (step, start) = (AtomicU64::new(0), Barrier::new(THREADS as usize));
    let run = |thread: u64, mut rng: Rng| {
        start.wait();
        let event = |n| {
            clock.advance(secs((rng.u8(..6) == 0).into()));
            let (earliest, began) = (clock.now().as_secs(), step.fetch_add(1, SeqCst));
            let call = make_call(&mut rng, n * THREADS + thread)?;
            let (returned, latest) = (step.fetch_add(1, SeqCst), clock.now().as_secs());
            Some(Event {
                call,
                steps: began..=returned,
                times: earliest..=latest,
            })
        };
        (0..CALLS_EACH).filter_map(event).collect::<Vec<_>>()
    };
    let mut history: Vec<_> = thread::scope(|scope| {
        let spawn = |thread| {
            let (rng, run) = (rng.fork(), &run);
            scope.spawn(move || run(thread, rng))
        };
        let threads: Vec<_> = (0..THREADS).map(spawn).collect();
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap())
            .collect()
    });
    history.sort_by_key(|event| *event.steps.start());
    history
}
