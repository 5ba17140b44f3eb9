//! The wheel against a binary heap.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::*;

/// A deadline and a serial number.
type Numbered = (Deadline, u32);

impl Timer for Numbered {
    fn due(&self) -> Deadline {
        self.0
    }
}

/// The timers that fire, and the steps that it took.
fn advance(wheel: &mut Wheel<Numbered>, now: u64) -> (Vec<Numbered>, usize) {
    let (mut fired, mut steps) = (Vec::new(), 0);
    loop {
        match wheel.step(Timestamp::from_nanos(now)) {
            Step::Fired(timer) => fired.push(timer),
            Step::Moved => {}
            Step::Idle => return (fired, steps),
        }
        steps += 1;
    }
}

#[test]
fn agrees_with_a_heap_at_every_time_scale() {
    for (bits, seed) in (0..64).flat_map(|bits| (0..6).map(move |seed| (bits, seed))) {
        let mut rng = fastrand::Rng::with_seed(bits * 100 + seed);
        let scale = u64::MAX >> bits;
        let mut now = [0, rng.u64(..), u64::MAX - scale][seed as usize % 3];
        let (mut wheel, mut heap) = (Wheel::new(), BinaryHeap::new());
        for serial in 0..600 {
            let case = format!("{bits} bits, seed {seed}, step {serial}");
            match rng.u8(..20) {
                0..12 => {
                    let ahead = if rng.bool() {
                        scale
                    } else {
                        rng.u64(..=scale) >> rng.u8(..12)
                    };
                    let due = now
                        .saturating_add(ahead)
                        .saturating_sub(rng.u64(..=scale / 16));
                    wheel.insert(
                        (Deadline::from_nanos(due), serial),
                        Timestamp::from_nanos(now),
                    );
                    heap.push(Reverse((Deadline::from_nanos(due), serial)));
                }
                12 | 13 => wheel.purge(rng.usize(..20), |timer| {
                    let cancelled = timer.1 % 3 == 0;
                    heap.retain(|other| !cancelled || other.0 != timer);
                    (!cancelled).then_some(timer)
                }),
                14 => {
                    now = now.saturating_add(rng.u64(..=scale / 8));
                    if let Step::Fired(timer) = wheel.step(Timestamp::from_nanos(now)) {
                        assert!(timer.0.has_passed(Timestamp::from_nanos(now)), "{case}");
                        heap.retain(|other| other.0 != timer);
                    }
                }
                _ => {
                    now = now.saturating_add(rng.u64(..=scale / 32 + 1));
                    let mut fired = advance(&mut wheel, now).0;
                    assert!(fired.is_sorted_by_key(|timer| timer.0), "{case}");
                    fired.sort();
                    let mut expected = Vec::new();
                    while heap
                        .peek()
                        .is_some_and(|next| next.0.0.has_passed(Timestamp::from_nanos(now)))
                    {
                        expected.extend(heap.pop().map(|timer| timer.0));
                    }
                    assert_eq!(fired, expected, "{case}");
                }
            }
            assert_eq!(wheel.len(), heap.len(), "{case}");
            let earliest = heap.peek().map_or(Deadline::NEVER, |next| next.0.0);
            assert!(wheel.next_due() <= earliest, "{case}");
        }
    }
}

#[test]
fn a_jump_of_centuries_costs_a_few_steps_per_timer_and_keeps_their_order() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut wheel = Wheel::new();
    for serial in 0..10_000 {
        wheel.insert(
            (Deadline::from_nanos(rng.u64(1..u64::MAX)), serial),
            Timestamp::MIN,
        );
    }
    let (fired, steps) = advance(&mut wheel, u64::MAX);
    assert_eq!(fired.len(), 10_000);
    assert!(fired.is_sorted_by_key(|timer| timer.0));
    assert!(steps < 5 * fired.len(), "{steps} steps");
}

#[test]
fn one_round_of_purging_finds_every_timer() {
    let mut rng = fastrand::Rng::with_seed(2);
    let mut wheel = Wheel::new();
    for serial in 0..3_000 {
        let due = [u64::from(serial) << 40, rng.u64(1..1 << 30), u64::MAX][serial as usize % 3];
        wheel.insert((Deadline::from_nanos(due), serial), Timestamp::MIN);
    }
    wheel.purge(3_000, |timer| (timer.1 % 2 == 0).then_some(timer));
    assert_eq!(wheel.len(), 1_500);
}
