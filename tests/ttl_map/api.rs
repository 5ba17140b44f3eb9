//! Each call and setting.

use std::collections::HashSet;
use std::sync::mpsc;
use std::time::Duration;

use transom::{Cause, ManualClock, Timestamp, TtlMap, TtlMapBuilder, Update};

use crate::common::{at, secs};

type Builder = TtlMapBuilder<u64, u64>;

pub fn map(configure: impl FnOnce(Builder) -> Builder) -> (TtlMap<u64, u64>, ManualClock) {
    let clock = ManualClock::default();
    let builder = TtlMap::builder().clock(clock.clone());
    (configure(builder).build().unwrap(), clock)
}

#[test]
fn a_missing_or_zero_bound_is_an_error_that_names_it() {
    let (new, zero) = (TtlMap::<u64, u64>::builder, Duration::ZERO);
    for (builder, setting) in [
        (new(), "expire_after_write"),
        (new().expire_after_write(zero), "expire_after_write"),
        (new().expire_after_access(zero), "expire_after_access"),
        (new().max_lifetime(zero), "max_lifetime"),
        (new().max_lifetime(secs(1)).max_len(0), "max_len"),
    ] {
        assert_eq!(builder.build().unwrap_err().setting(), setting);
    }
    let map = new().max_len(1).build().unwrap();
    for (result, setting) in [
        (map.set_expire_after_write(zero), "expire_after_write"),
        (map.set_expire_after_access(zero), "expire_after_access"),
        (map.set_max_lifetime(zero), "max_lifetime"),
    ] {
        assert_eq!(result.unwrap_err().setting(), setting);
    }
    map.insert(1, 1);
    assert_eq!(map.deadline(&1), Some(Timestamp::MAX));
}

#[test]
fn keys_are_passed_in_borrowed_form_and_values_need_not_be_clone() {
    struct Unique(u8);
    let map = TtlMap::<String, Unique>::builder()
        .max_len(9)
        .build()
        .unwrap();
    map.insert("a".to_owned(), Unique(1));
    assert_eq!(map.get_with("a", |value| value.0), Some(1));
    assert!(map.contains_key("a") && !map.contains_key("b") && !map.is_empty());
}

#[test]
fn a_notice_tells_the_key_the_value_and_the_times() {
    let (tell, heard) = mpsc::channel();
    let (map, clock) = map(|b| {
        b.expire_after_write(secs(10)).on_remove(move |n| {
            let times = (n.timestamp(), n.removed_at(), n.lateness());
            tell.send((*n.key(), *n.value(), n.cause(), times)).unwrap();
        })
    });
    for (second, value) in [(1, 10), (4, 20), (17, 30)] {
        clock.advance_to(at(second));
        map.insert(7, value);
    }
    let expected = [
        (7, 10, Cause::Replaced, (at(1), at(4), secs(0))),
        (7, 20, Cause::Expired, (at(4), at(17), secs(3))),
    ];
    assert_eq!(heard.try_iter().collect::<Vec<_>>(), expected);
}

#[test]
fn eviction_takes_those_nearest_their_deadlines() {
    let (map, _) = map(|b| b.expire_after_write(secs(1 << 20)).max_len(1_000));
    let mut keys: Vec<u64> = (0..1_000).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut keys);
    for key in keys {
        map.insert_with_ttl(key, key, secs(key + 1));
    }
    (1_000..1_200).for_each(|key| map.insert(key, key));
    assert!((500..1_200).all(|key| map.contains_key(&key)));
    assert_eq!(
        (map.len(), map.stats().evicted, map.stats().expired),
        (1_000, 200, 0)
    );
}

#[test]
fn eviction_spares_what_was_read_lately() {
    let (map, clock) = map(|b| b.expire_after_access(secs(100)).max_len(20));
    (0..20).for_each(|key| map.insert(key, key));
    clock.advance(secs(1));
    (0..10).for_each(|key| _ = map.get(&key));
    clock.advance(secs(1));
    (20..30).for_each(|key| map.insert(key, key));
    let kept: HashSet<_> = map.iter().map(|(key, _)| key).collect();
    assert_eq!(kept, (0..10).chain(20..30).collect());
}

#[test]
fn a_closure_runs_once_when_nothing_races_it_even_in_a_full_map() {
    let (map, _) = map(|b| b.max_len(50));
    let mut runs = 0;
    for key in 0..500 {
        map.compute(&key, |_| {
            runs += 1;
            Update::Set(key)
        });
        assert_eq!(map.get_or_insert_with(&key, || unreachable!()), key);
    }
    assert_eq!(runs, 500);
}

#[test]
fn closures_may_use_the_map() {
    let (map, _) = map(|b| b.max_len(50));
    let made = map.get_or_insert_with(&1, || map.get_or_insert_with(&1, || 10) + 1);
    assert_eq!(made, 10);
    assert_eq!(
        map.update(&2, |_| map.update(&1, |old| old.unwrap() + 1)),
        11
    );
    let lent = map.get_with(&1, |value| {
        map.clear();
        map.sweep();
        *value
    });
    assert_eq!((lent, map.len()), (Some(11), 0));
}

#[test]
fn a_closure_that_panics_changes_nothing() {
    let (map, _) = map(|b| b.max_len(2));
    map.insert(1, 10);
    for key in [1, 2] {
        let fail = || map.update(&key, |_| std::panic::resume_unwind(Box::new(())));
        assert!(std::panic::catch_unwind(fail).is_err());
    }
    map.insert(3, 30);
    assert_eq!(
        [1, 2, 3].map(|key| map.get(&key)),
        [Some(10), None, Some(30)]
    );
}

#[test]
fn a_deadline_at_the_epoch_is_late_like_any_other() {
    let (tell, heard) = mpsc::channel();
    let (map, clock) = map(|b| {
        b.expire_after_access(secs(10))
            .on_remove(move |notice| tell.send(notice.lateness()).unwrap())
    });
    map.insert(1, 1);
    clock.advance_to(at(12));
    map.insert_until(1, 2, at(0));
    assert_eq!(map.stats().overdue, secs(12));
    map.sweep();
    assert_eq!(heard.try_iter().collect::<Vec<_>>(), [secs(2), secs(12)]);
}

#[test]
fn a_write_that_keeps_the_ttl_is_an_access_under_the_interval_in_force() {
    let (map, _) = map(|b| {
        b.expire_after_write(secs(100))
            .expire_after_access(secs(10))
    });
    map.insert(1, 1);
    map.set_expire_after_access(Duration::MAX).unwrap();
    map.compute(&1, |_| Update::SetKeepingDeadline(2));
    assert_eq!(map.deadline(&1), Some(at(100)));
}
