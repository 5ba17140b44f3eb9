//! Settings, conditions, eviction and views.

use std::time::Duration;

use transom::{Cause, Delivery, ManualClock, Rejection, RollupMap, Totals};

use crate::common::kit::rollup::Count;
use crate::common::{Stalling, Tracked, Tracker, alone, at, secs};
use crate::{DAY, HOUR, MINUTE, Sums, listening, month};

#[test]
fn a_setting_that_does_not_fit_is_an_error_that_says_why() {
    let hour = || Sums::builder(HOUR, 2 * MINUTE);
    let errors = [
        Sums::builder(Duration::ZERO, MINUTE),
        Sums::builder(HOUR, Duration::ZERO).and(DAY, HOUR),
        hour().max_keys(0),
        hour().and(HOUR, HOUR),
        hour().and(DAY, Duration::ZERO),
        hour().and(DAY, MINUTE),
        hour().and(DAY, HOUR).and(30 * DAY, 90 * MINUTE),
    ];
    assert_eq!(
        errors.map(|builder| builder.build().unwrap_err().to_string()),
        [
            "`max_age` must be greater than zero",
            "`resolution` must be greater than zero",
            "`max_keys` must be greater than zero",
            "`and` has a max_age of 3600s, which is not longer than the 3600s before it",
            "`and` has a resolution of zero",
            "`and` has a resolution of 60s, which is not a multiple of the 120s before it",
            "`and` has a resolution of 5400s, which is not a multiple of the 3600s before it",
        ]
    );
    let sums = hour().and(Duration::MAX, 2 * MINUTE).build().unwrap();
    assert!((sums.tiers()).eq([(HOUR, 2 * MINUTE), (Duration::MAX, 2 * MINUTE)]));
}

#[test]
fn a_value_is_refused_only_beyond_the_last_tier_or_max_skew() {
    let now = at(0) + 40 * DAY;
    let sums: Sums = month(&ManualClock::new(now))
        .max_skew(MINUTE)
        .build()
        .unwrap();
    let reason = |time| sums.insert_at(&1, time, 1).err().map(|it| it.reason());
    assert_eq!(reason(now - 30 * DAY), None);
    assert_eq!(reason(now - 30 * DAY - secs(1)), Some(Rejection::TooOld));
    assert_eq!(reason(now + MINUTE), None);
    assert_eq!(reason(now + MINUTE + secs(1)), Some(Rejection::TooNew));
    let counts = [HOUR, DAY, 30 * DAY].map(|age| sums.read(&1).summarize_within(age).count());
    assert_eq!((counts, sums.stats().refused), ([1, 1, 2], 2));
}

#[test]
fn a_new_key_evicts_the_one_written_longest_ago_with_its_slots_as_they_stood() {
    let clock = ManualClock::default();
    let (builder, heard) = listening(month(&clock).max_keys(2));
    let sums = builder.build().unwrap();
    for key in [1, 2, 2, 1] {
        (0..50).for_each(|_| sums.insert(&key, key));
        clock.advance(DAY);
    }
    assert!(sums.insert_if(&3, 3, |_| false).is_err());
    assert_eq!((heard.try_recv().ok(), sums.key_count()), (None, 2));
    assert!(sums.insert_if(&3, 3, |view| view.is_empty()).is_ok());
    let evicted = [2, 3].map(|day| (2, day * 86_400 - 1, 100, Cause::Evicted));
    assert!(heard.try_iter().eq(evicted));
    assert_eq!((sums.stats().evicted, sums.key_count()), (100, 2));
}

#[test]
fn a_condition_runs_again_only_if_its_key_is_written_or_emptied() {
    let clock = ManualClock::default();
    let sums: Sums = month(&clock).build().unwrap();
    let counts_seen = |meanwhile: &dyn Fn()| {
        let mut seen = Vec::new();
        let inserted = sums.insert_if(&1, 1, |view| {
            seen.push(view.summarize(..).count());
            (seen.len() == 1).then(meanwhile);
            true
        });
        assert!(inserted.is_ok());
        seen
    };
    assert_eq!(counts_seen(&|| sums.insert(&2, 1)), [0]);
    assert_eq!(
        counts_seen(&|| (0..9).for_each(|_| sums.insert(&1, 1))),
        [1, 10]
    );
    // This sweep folds the key, to free its first tier.
    assert_eq!(counts_seen(&|| (clock.advance(DAY), sums.sweep()).1), [11]);
    assert_eq!(counts_seen(&|| _ = sums.remove(&1)), [12, 0]);
    let rewrite = || (sums.remove(&1), sums.insert(&1, 1)).1;
    assert_eq!(counts_seen(&rewrite), [1, 1]);
    clock.advance(40 * DAY);
    assert_eq!(counts_seen(&|| sums.sweep()), [0]);
}

#[test]
fn an_insert_that_stalls_while_its_slot_is_reported_is_refused() {
    for has_later_slot in [false, true] {
        let clock = ManualClock::new(at(10));
        let (builder, heard) = listening(Sums::builder(secs(5), secs(10)));
        let sums = builder.clock(Stalling(clock.clone())).build().unwrap();
        sums.insert_at(&1, at(9), 1).unwrap();
        has_later_slot.then(|| sums.insert(&1, 4));
        let other = sums.clone();
        Stalling::during_next_reading(move || (clock.advance(secs(5)), other.sweep()).1);
        let refused = sums.insert_at(&1, at(9), 2).unwrap_err();
        assert_eq!(refused.reason(), Rejection::TooOld);
        sums.sweep();
        assert!(heard.try_iter().eq([(1, 9, 1, Cause::Expired)]));
    }
}

#[test]
fn many_slots_that_expire_together_are_reported_in_order_and_in_steps() {
    let clock = ManualClock::default();
    let (builder, heard) = listening(Sums::builder(DAY, secs(1)).clock(clock.clone()));
    let sums = builder.build().unwrap();
    (0..2_000).for_each(|n| sums.insert_at(&1, at(n * 7 % 2_000), 1).unwrap());
    clock.advance(2 * DAY);
    assert!(sums.sweep_at_most(1));
    assert!(sums.stats().expired < 1_000);
    sums.sweep();
    let all = (0..2_000).map(|second| (1, second, 1, Cause::Expired));
    assert!(heard.try_iter().eq(all));
}

#[test]
fn a_view_never_changes_and_outlives_its_map() {
    let clock = ManualClock::default();
    let sums: RollupMap<u64, u64, Totals<u64>> = month(&clock).build().unwrap();
    (0..5).for_each(|_| sums.insert(&1, 1));
    let (view, weak) = (sums.read(&1), sums.downgrade());
    (0..100).for_each(|_| sums.insert(&1, 1));
    clock.advance(40 * DAY);
    sums.sweep();
    drop(sums);
    assert!(weak.upgrade().is_none());
    let printed = "RollupMapView { now: Timestamp(0.000000000), .. }";
    assert_eq!(format!("{view:?}"), printed);
    let sum = std::thread::spawn(move || view.summarize_within(HOUR).sum());
    assert_eq!(sum.join().unwrap(), 5);
}

#[test]
fn on_sweep_delivery_keeps_destructors_off_a_views_drop() {
    alone(|| {
        let (tracker, clock) = (Tracker::new(), ManualClock::default());
        let builder = month::<Tracked, Count>(&clock).delivery(Delivery::OnSweep);
        let counts = builder.build().unwrap();
        counts.insert(&1, tracker.make(1));
        let view = counts.read(&1);
        counts.remove(&1);
        counts.sweep();
        drop(view);
        assert_eq!(tracker.live(), 1);
        counts.sweep();
        assert_eq!(tracker.live(), 0);
    });
}
