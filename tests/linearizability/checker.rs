//! Searches for an order of a history's calls that a sequential specification accepts.
//!
//! The order must keep each call after those that had returned when it began. A store judges a call
//! at one time read during it, so each call may take any time that the clock showed while it ran.

use std::collections::HashSet;
use std::fmt::Debug;
use std::hash::Hash;
use std::ops::RangeInclusive;

/// A store that is used by one thread. Times are in seconds.
pub trait Spec: Clone + Default + Eq + Hash {
    /// A call, with its arguments and its answer.
    type Call: Debug + Send;

    /// Makes the call at `now`, and says whether it gets the recorded answer. `latest` is the time
    /// when it returned, up to which other calls may have expired entries.
    fn accepts(&mut self, call: &Self::Call, now: u64, latest: u64) -> bool;

    /// Each state that the call may leave, for a store that has a choice.
    fn outcomes(&self, call: &Self::Call, now: u64, latest: u64) -> Vec<Self> {
        let mut next = self.clone();
        Vec::from_iter(next.accepts(call, now, latest).then_some(next))
    }
}

#[derive(Debug)]
pub struct Event<C> {
    pub call: C,
    /// When it began and returned, by a counter that all threads share.
    pub steps: RangeInclusive<u64>,
    pub times: RangeInclusive<u64>,
}

pub fn is_linearizable<S: Spec>(history: &[Event<S::Call>]) -> bool {
    assert!(history.len() <= 64, "a set of calls is one word");
    let mut open = vec![(0_u64, S::default())];
    let mut seen = HashSet::new();
    while let Some((done, state)) = open.pop() {
        let pending = history
            .iter()
            .enumerate()
            .filter(|(n, _)| done >> n & 1 == 0);
        let Some(first_return) = pending.clone().map(|(_, event)| event.steps.end()).min() else {
            return true;
        };
        for (n, event) in pending.filter(|(_, event)| event.steps.start() < first_return) {
            for now in event.times.clone() {
                for outcome in state.outcomes(&event.call, now, *event.times.end()) {
                    let next = (done | 1 << n, outcome);
                    if seen.insert(next.clone()) {
                        open.push(next);
                    }
                }
            }
        }
    }
    false
}

mod tests {
    use super::*;
    use crate::dedup::{Call, Ids};

    /// Each call is an insert of one id, with its answer, steps and times.
    fn check<const N: usize>(calls: [(bool, RangeInclusive<u64>, RangeInclusive<u64>); N]) -> bool {
        let event = |(first, steps, times)| Event {
            call: Call::Insert(0, first),
            steps,
            times,
        };
        is_linearizable::<Ids>(&calls.map(event))
    }

    #[test]
    fn calls_may_swap_only_if_they_overlap() {
        assert!(check([(false, 0..=2, 0..=0), (true, 1..=3, 0..=0)]));
        assert!(!check([(false, 0..=1, 0..=0), (true, 2..=3, 0..=0)]));
    }

    #[test]
    fn two_winners_are_rejected() {
        assert!(!check([(true, 0..=2, 0..=0), (true, 1..=3, 0..=0)]));
    }

    #[test]
    fn a_call_takes_a_time_from_while_it_ran() {
        assert!(check([(true, 0..=1, 0..=0), (true, 2..=3, 0..=2)]));
        assert!(!check([(true, 0..=1, 0..=0), (true, 2..=3, 0..=1)]));
        assert!(!check([(true, 0..=1, 0..=0), (false, 2..=3, 2..=9)]));
    }
}
