//! Raising a `Dedup`'s horizon: an id that got the old one never passes as new a second time.

use std::time::Duration;

use transom::{Dedup, ManualClock, Timestamp};
use transom_loom_tests::{FixedHasher, model, model_deep, spawn, unexplored};

const SHORT: Duration = Duration::from_secs(1);
const LONG: Duration = Duration::from_secs(100);

type Ids = Dedup<u8, FixedHasher>;

fn dedup() -> (Ids, ManualClock) {
    let clock = ManualClock::default();
    let builder = Dedup::builder(SHORT).hasher(FixedHasher::default());
    let dedup = unexplored(|| builder.clock(clock.clone()).build().unwrap());
    (dedup, clock)
}

/// Sends `id` again, once the short horizon has passed for it.
fn assert_not_new_again(dedup: &Ids, clock: &ManualClock, id: u8, timestamp: Timestamp) {
    clock.advance_to(timestamp + SHORT);
    assert_ne!(dedup.insert_at(&id, timestamp), Ok(true));
}

#[test]
fn a_raise_covers_an_insert_that_is_ahead_of_the_clock() {
    model(|| {
        let ((dedup, clock), ahead) = (dedup(), Timestamp::from_secs(10));
        let other = dedup.clone();
        let setter = spawn(move || other.set_horizon(LONG).unwrap());
        assert_eq!(dedup.insert_at(&1, ahead), Ok(true));
        setter.join();
        unexplored(|| assert_not_new_again(&dedup, &clock, 1, ahead));
    });
}

#[test]
fn a_raise_covers_an_insert_while_the_setter_is_stalled() {
    model_deep(|| {
        let ((dedup, clock), later) = (dedup(), Timestamp::from_secs(10));
        let other = dedup.clone();
        let setter = spawn(move || other.set_horizon(LONG).unwrap());
        unexplored(|| {
            clock.advance_to(later);
            assert_eq!(dedup.insert_at(&1, later), Ok(true));
        });
        // Reading the horizon lets the setter run between the two inserts.
        let _ = dedup.horizon();
        unexplored(|| assert_not_new_again(&dedup, &clock, 1, later));
        setter.join();
    });
}

#[test]
fn racing_raises_close_every_era() {
    model(|| {
        let ((dedup, clock), later) = (dedup(), Timestamp::from_secs(10));
        unexplored(|| assert_eq!(dedup.insert_at(&1, Timestamp::MIN), Ok(true)));
        let other = dedup.clone();
        let setter = spawn(move || other.set_horizon(LONG).unwrap());
        // As one step, anywhere inside the other. Two setters explored in full take too long.
        unexplored(|| dedup.set_horizon(2 * LONG)).unwrap();
        setter.join();
        unexplored(|| {
            assert_not_new_again(&dedup, &clock, 1, Timestamp::MIN);
            clock.advance_to(later + SHORT);
            assert_eq!(dedup.insert_at(&2, later), Ok(true));
        });
    });
}
