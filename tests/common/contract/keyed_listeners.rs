//! Listeners that remove or put back keys.

use crate::common::DELIVERIES;
use crate::common::kit::Subject;
use crate::listener_contract::reentrant;

#[test]
fn a_chain_of_removals_does_not_overflow_the_stack() {
    for delivery in DELIVERIES {
        let (store, _) = reentrant((delivery, None), |store, key, _| {
            store.forget(&(key + 1));
        });
        (0..5_000).for_each(|key| _ = store.write(key));
        store.forget(&0);
        while store.sweep_at_most(usize::MAX) {}
        assert_eq!((store.stats().removed, store.keys()), (5_000, 0));
    }
}

#[test]
fn a_listener_that_puts_back_what_was_evicted_still_lets_calls_return() {
    for delivery in DELIVERIES {
        let (store, _) = reentrant((delivery, Some(4)), |store, key, _| {
            store.write(key);
            assert!(store.keys() <= 4);
        });
        (0..8).for_each(|key| _ = store.write(key));
        store.sweep();
        assert_eq!((store.keys(), store.stats().panics), (4, 0));
    }
}
