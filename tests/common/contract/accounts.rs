//! Runs the including module's `account`, which makes random calls and accounts for each value.

use transom::{Delivery, ManualClock};

use super::account;
use crate::common::{DELIVERIES, Hashing, Yielding, on_threads};

#[test]
fn every_value_leaves_once() {
    for settings in DELIVERIES.into_iter().zip(Hashing::ALL) {
        let clock = ManualClock::default();
        account(settings, (&clock, Yielding(clock.clone())), |call| {
            on_threads(4, |_| (0..15_000).for_each(|_| call()));
        });
    }
}

#[cfg(unix)]
#[test]
fn a_stopped_thread_stops_no_call() {
    let clock = ManualClock::default();
    account(
        (Delivery::Inline, Hashing::Spread),
        (&clock, clock.clone()),
        |call| {
            crate::common::stopped::check(|_| call(), |_| (0..200).for_each(|_| call()));
        },
    );
}
