//! Conditions that are slow or that call the map, and keys whose timers are out of date.

use std::time::Duration;

use transom::{Delivery, ManualClock, WindowMap};

use crate::api::map;
use crate::common::{at, secs};

type Map = WindowMap<u64, u64>;

/// Inserts under a condition that first runs `meanwhile`, and returns the lengths that it saw.
fn lengths_seen(map: &Map, mut meanwhile: impl FnMut()) -> Vec<usize> {
    let mut seen = Vec::new();
    let inserted = map.insert_if(&0, 99, |view| {
        if seen.is_empty() {
            meanwhile();
        }
        seen.push(view.len());
        true
    });
    assert!(inserted.is_ok());
    seen
}

#[test]
fn a_condition_with_no_rival_runs_once() {
    let (map, _) = map(|b| b.max_len(300));
    // One key that grows large, and many new ones.
    for key in (0..2_000).map(|n| n % 2 * n + 100) {
        let mut runs = 0;
        let inserted = map.insert_if(&key, 0, |_| {
            runs += 1;
            (0..8).for_each(|other| _ = map.insert(&other, 0));
            true
        });
        assert_eq!((inserted.is_ok(), runs), (true, 1));
    }
}

#[test]
fn a_condition_runs_again_after_each_kind_of_change_to_its_key() {
    type Change = fn(&Map);
    let changes: [(Change, usize); 6] = [
        (|map| _ = map.insert(&0, 0), 3),
        (|map| _ = map.insert_at(&0, at(0), 0), 3),
        (|map| map.trim_to_len(&0, 1), 1),
        (|map| _ = map.remove(&0), 0),
        (|map| _ = (map.trim_to_len(&0, 1), map.insert(&0, 0)), 2),
        (
            |map| {
                _ = (
                    map.clear(),
                    map.sweep(),
                    map.insert(&0, 0),
                    map.insert(&0, 0),
                )
            },
            2,
        ),
    ];
    for (change, len) in changes {
        let (map, clock) = map(|b| b.max_age(secs(60)));
        clock.advance_to(at(1));
        (0..2).for_each(|n| _ = map.insert(&0, n));
        assert_eq!(lengths_seen(&map, || change(&map)), [2, len]);
        assert_eq!(map.read(&0).len(), len + 1);
    }
}

#[test]
fn a_condition_does_not_run_again_because_a_sweep_has_shrunk_its_key() {
    let (map, clock) = map(|b| b.max_age(secs(60)));
    (0..200).for_each(|n| _ = map.insert(&0, n));
    map.insert_at(&0, at(30), 0).unwrap();
    clock.advance_to(at(60));
    assert_eq!(lengths_seen(&map, || map.sweep()), [1]);
}

#[test]
fn an_entry_is_stamped_when_its_condition_returns() {
    let (map, clock) = map(|b| b.max_age(secs(50)));
    assert_eq!(lengths_seen(&map, || clock.advance(secs(60))), [0]);
    assert_eq!(map.read(&0).newest(), Some((at(60), &99)));
}

/// A map whose keys' first entries have all expired, and which have each been written again.
fn rewritten(keys: u64) -> (Map, ManualClock) {
    let (map, clock) = map(|b| {
        let builder = b.max_age(secs(300)).max_len(1).max_keys(keys as usize);
        builder.delivery(Delivery::OnSweep)
    });
    for second in [0, 299] {
        clock.advance_to(at(second));
        (0..keys).for_each(|key| _ = map.insert(&key, 0));
    }
    clock.advance_to(at(501));
    (map, clock)
}

#[test]
fn a_new_key_does_not_work_through_every_stale_timer() {
    for is_conditional in [false, true] {
        let (map, _) = rewritten(5_000);
        match is_conditional {
            true => _ = map.insert_if(&5_000, 0, |_| true),
            false => _ = map.insert(&5_000, 0),
        }
        // A timer that had been fired would have moved on to its key's present deadline.
        assert_eq!(map.next_deadline(), Some(at(300)));
        assert_eq!((map.key_count(), map.stats().evicted), (5_000, 1));
    }
}

#[test]
fn keys_that_were_written_again_are_not_overdue() {
    assert_eq!(rewritten(5_000).0.stats().overdue, Duration::ZERO);
}
