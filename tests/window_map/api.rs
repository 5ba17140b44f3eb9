//! Each call and setting.

use std::time::Duration;

use transom::{ManualClock, Rejection, WindowMap, WindowMapBuilder, WindowMapView};

use crate::common::{DELIVERIES, Hook, Tracker, at, secs};

type Builder = WindowMapBuilder<u64, u64>;

pub fn map(configure: impl FnOnce(Builder) -> Builder) -> (WindowMap<u64, u64>, ManualClock) {
    let clock = ManualClock::default();
    let builder = WindowMap::builder().clock(clock.clone());
    (configure(builder).build().unwrap(), clock)
}

pub fn values(view: &WindowMapView<u64>) -> Vec<u64> {
    view.iter().map(|(_, &value)| value).collect()
}

#[test]
fn a_missing_or_zero_bound_is_an_error_that_names_it() {
    let (new, zero) = (WindowMap::<u64, u64>::builder, Duration::ZERO);
    for (builder, setting) in [
        (new().max_idle(secs(1)).max_keys(1), "max_age"),
        (new().max_age(zero), "max_age"),
        (new().max_len(0), "max_len"),
        (new().max_len(1).max_idle(zero), "max_idle"),
        (new().max_len(1).max_keys(0), "max_keys"),
    ] {
        assert_eq!(builder.build().unwrap_err().setting(), setting);
    }
}

#[test]
fn a_refused_value_is_handed_back_and_makes_no_key() {
    let builder = WindowMap::<String, &str>::builder()
        .max_age(secs(10))
        .max_skew(secs(5));
    let map = builder.clock(ManualClock::new(at(100))).build().unwrap();
    for (second, reason) in [(90, Rejection::TooOld), (106, Rejection::TooNew)] {
        let refused = map.insert_at("a", at(second), "mine").unwrap_err();
        assert_eq!((refused.reason(), refused.into_inner()), (reason, "mine"));
    }
    assert_eq!((map.key_count(), map.stats().refused), (0, 2));
    assert_eq!(
        [91, 105].map(|s| map.insert_at("a", at(s), "")),
        [Ok(1), Ok(2)]
    );
}

#[test]
fn a_trim_sets_no_floor() {
    let (map, _) = map(|b| b.max_len(9));
    (1..5).for_each(|n| _ = map.insert_at(&0, at(n), n));
    map.trim_before(&0, at(2));
    map.trim_to_len(&0, 2);
    assert_eq!(
        values(&map.insert_at_and_read(&0, at(0), 0).unwrap()),
        [0, 3, 4]
    );
    map.trim_to_len(&0, 0);
    assert_eq!((map.key_count(), map.stats().removed), (0, 5));
}

#[test]
fn a_view_never_changes_and_outlives_the_map() {
    for delivery in DELIVERIES {
        let tracker = Tracker::new();
        let map = WindowMap::<u8, _>::builder()
            .max_len(2)
            .delivery(delivery)
            .build()
            .unwrap();
        map.insert(&0, tracker.make(0));
        let view = map.insert_and_read(&0, tracker.make(1));
        (2..100).for_each(|n| _ = map.insert(&0, tracker.make(n)));
        map.sweep();
        drop(map);
        assert!(view.iter().map(|(_, value)| value.get()).eq(0..2));
        drop(view);
        tracker.assert_all_dropped();
    }
}

#[test]
fn eviction_takes_keys_that_have_long_been_idle() {
    let (map, clock) = map(|b| b.max_len(3).max_keys(1_000));
    for key in (0..1_000).chain(0..200).chain(1_000..1_200) {
        map.insert(&key, key);
        clock.advance(secs(1));
    }
    assert!(
        (0..200)
            .chain(900..1_200)
            .all(|key| !map.read(&key).is_empty())
    );
    assert_eq!(
        (map.key_count(), map.stats().evicted, map.stats().expired),
        (1_000, 200, 0)
    );
}

#[test]
fn a_clone_that_panics_leaves_the_key_as_it_was() {
    let tracker = Tracker::new();
    let map = WindowMap::<u8, _>::builder().max_len(9).build().unwrap();
    (1..6).for_each(|n| _ = map.insert_at(&0, at(n), tracker.make(n)));
    for clones in 0..4 {
        tracker.panic_after(Hook::Clone, clones);
        assert!(std::panic::catch_unwind(|| map.insert_at(&0, at(2), tracker.make(0))).is_err());
        tracker.panic_after(Hook::Clone, clones);
        assert!(std::panic::catch_unwind(|| map.trim_to_len(&0, 4)).is_err());
        assert!(map.read(&0).iter().map(|(_, value)| value.get()).eq(1..6));
    }
    assert_eq!(map.stats().resident, 5);
    drop(map);
    tracker.assert_all_dropped();
}
