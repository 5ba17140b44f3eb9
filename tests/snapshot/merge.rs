//! What `merge` does where the two sides differ.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use transom::Cause::{Evicted, Expired, Overflow, Removed, Replaced};
use transom::SnapshotError::{AheadOfStore, Malformed, Truncated, WrongKind, WrongTypes};
use transom::{
    Dedup, Delivery, ManualClock, RateLimiter, Rejection, Rollup, RollupMap, Timestamp, Totals,
    TtlMap, WeakHandle, Window, WindowMap, WindowSet,
};

use crate::common::{at, secs};
use crate::fixtures::versions;
use crate::{Heard, clock_at, wire};

fn values(map: &WindowMap<u8, u64>, key: u8) -> Vec<u64> {
    map.read(&key).iter().map(|(_, value)| *value).collect()
}

#[test]
fn a_merge_that_fails_changes_nothing() {
    let clock = clock_at(1_000);
    let builder = || {
        WindowMap::<u8, u64>::builder()
            .max_age(secs(60))
            .clock(clock.clone())
    };
    let [other, map] = [(); 2].map(|()| builder().build().unwrap());
    (0..20_000).for_each(|n| _ = other.insert(&(n as u8), n));
    let bytes = saved!(other);

    // The last record is an entry: its tag, its timestamp in six bytes, and its value. Now it is out of order.
    let mut frames = wire::frames(&bytes);
    let last = frames.iter_mut().rev().nth(2).unwrap();
    let top = last.len() - 4;
    last[top] -= 1;
    assert!(matches!(
        map.merge(&wire::seal(frames)[..]),
        Err(Malformed(_))
    ));
    assert!(matches!(
        map.merge(&bytes[..bytes.len() - 1]),
        Err(Truncated)
    ));
    assert!(matches!(
        map.merge(&versions("dedup")[2][..]),
        Err(WrongKind { .. })
    ));
    assert!(matches!(
        map.merge(&versions("window_map")[2][..]),
        Err(WrongTypes)
    ));
    assert_eq!((map.key_count(), map.stats().accepted), (0, 0));

    let stream = [&bytes[..], b"next"].concat();
    let mut rest = &stream[..];
    map.merge(&mut rest).unwrap();
    assert_eq!((map.stats().resident, rest), (20_000, &b"next"[..]));
}

#[test]
fn a_snapshot_from_later_than_the_stores_time_is_an_error_in_every_version() {
    for bytes in versions("dedup") {
        let clock = clock_at(999);
        let dedup = Dedup::<String>::builder(secs(60))
            .clock(clock.clone())
            .build()
            .unwrap();
        let error = dedup.merge(&bytes[..]).unwrap_err();
        assert!(matches!(error, AheadOfStore { saved_at, .. } if saved_at == at(1_000)));
        assert!(error.to_string().contains("1s later than the store's time"));
        assert_eq!((dedup.now(), dedup.len()), (at(999), 0));

        clock.advance_to(at(1_000));
        dedup.merge(&bytes[..]).unwrap();
        assert!(dedup.iter().eq([("b".to_owned(), at(1_045))]));
    }
}

#[test]
fn on_a_system_clock_a_later_snapshot_moves_back_and_the_stores_time_stays() {
    let ahead = ManualClock::new(Timestamp::from(SystemTime::now()) + secs(86_400));
    let builder = || RateLimiter::<u8>::builder(2, secs(600));
    let [other, limiter] =
        [builder().clock(ahead.clone()), builder()].map(|it| it.build().unwrap());
    assert!(other.check_n(&1, 2).is_allowed());
    ahead.advance(secs(100));
    limiter.merge(&saved!(other)[..]).unwrap();
    assert!(limiter.now() < ahead.now() - secs(80_000));
    let wait = limiter.check(&1).retry_after().unwrap();
    assert!((secs(400)..=secs(500)).contains(&wait), "{wait:?}");
}

#[test]
fn dedup_keeps_the_later_deadline_and_what_was_too_old_for_either_side() {
    let clock = clock_at(100);
    let build = |horizon| {
        Dedup::<u8>::builder(secs(horizon))
            .clock(clock.clone())
            .build()
            .unwrap()
    };
    let [short, long] = [10, 50].map(build);
    for (dedup, id, second) in [
        (&short, 1, 100),
        (&long, 1, 55),
        (&short, 2, 100),
        (&long, 2, 100),
    ] {
        assert_eq!(dedup.insert_at(&id, at(second)), Ok(true));
    }
    for _ in 0..20 {
        long.merge(&saved!(short)[..]).unwrap();
        short.merge(&saved!(long)[..]).unwrap();
    }
    for dedup in [short, long] {
        let mut ids = Vec::from_iter(&dedup);
        ids.sort_unstable();
        assert_eq!(ids, [(1, at(110)), (2, at(150))]);
        assert_eq!((dedup.stats().accepted, dedup.stats().gone()), (2, 0));
        assert_eq!(
            [90, 91].map(|second| dedup.insert_at(&3, at(second))),
            [Err(Rejection::TooOld), Ok(true)]
        );
        assert!(saved!(dedup).len() < 500);
    }
}

#[test]
fn a_map_keeps_the_later_write_and_one_that_has_expired_counts_as_absent() {
    let (clock, heard) = (clock_at(0), Heard::default());
    let builder = || {
        let builder = TtlMap::<u8, u64>::builder().expire_after_write(secs(50));
        builder.delivery(Delivery::OnSweep).clock(clock.clone())
    };
    let (other, map) = (
        builder().build().unwrap(),
        builder().on_remove(heard.listener()).build().unwrap(),
    );
    // The key, and the TTLs of its first write and its second. The first is the map's if the key is even.
    for (key, ttls) in [(0, [50, 20]), (1, [50, 20]), (2, [50, 1]), (3, [50, 1])] {
        let stores = if key % 2 == 0 {
            [&map, &other]
        } else {
            [&other, &map]
        };
        for (write, (store, ttl)) in (0..).zip(stores.into_iter().zip(ttls)) {
            store.insert_with_ttl(key, 10 * u64::from(key) + write, secs(ttl));
            clock.advance(secs(1));
        }
    }
    other.insert_with_ttl(4, 40, secs(0));
    map.merge(&saved!(other)[..]).unwrap();
    assert_eq!(heard.take(), []);
    assert_eq!(
        [0, 1, 2, 3, 4].map(|key| map.get(&key)),
        [Some(1), Some(11), Some(20), Some(30), None]
    );
    map.sweep();
    let [replaced, expired] = [Replaced, Expired].map(|cause| move |value| (value, cause));
    let notices = [0, 10].map(replaced).into_iter();
    assert!(notices.chain([21, 31, 40].map(expired)).eq(heard.take()));

    map.merge(&saved!(map)[..]).unwrap();
    map.sweep();
    assert_eq!(heard.take(), [1, 11, 20, 30].map(replaced));
    assert_eq!(map.len(), 4);
}

#[test]
fn a_set_keeps_the_later_timestamp_with_its_deadline_and_stays_within_max_len() {
    let (clock, heard) = (clock_at(10), Heard::default());
    let builder = || {
        WindowSet::<u64>::builder()
            .max_age(secs(50))
            .clock(clock.clone())
    };
    let other = builder().build().unwrap();
    let set = builder()
        .max_len(4)
        .on_remove(heard.listener())
        .build()
        .unwrap();
    for (store, member, second) in [
        (&set, 1, 1),
        (&set, 2, 6),
        (&other, 2, 3),
        (&other, 5, 4),
        (&other, 4, 4),
        (&set, 3, 0),
    ] {
        store.insert_at(at(second), member).unwrap();
    }
    other.insert_at_until(at(5), 1, at(20)).unwrap();
    set.merge(&saved!(other)[..]).unwrap();
    let members = Vec::from_iter(
        set.read()
            .iter()
            .map(|(time, member)| (time.as_secs(), *member)),
    );
    assert_eq!(members, [(4, 5), (4, 4), (5, 1), (6, 2)]);
    assert_eq!(
        (set.deadline(&1), heard.take()),
        (Some(at(20)), vec![(3, Overflow)])
    );
}

#[test]
fn a_key_that_was_idle_on_either_side_brings_no_value_back() {
    let (clock, heard) = (clock_at(0), Heard::default());
    let builder = || {
        WindowMap::<u8, u64>::builder()
            .max_len(9)
            .max_idle(secs(10))
            .clock(clock.clone())
    };
    let (other, map) = (
        builder().build().unwrap(),
        builder().on_remove(heard.listener()).build().unwrap(),
    );
    for (second, store, key) in [
        (0, &map, 0),
        (1, &other, 1),
        (4, &map, 2),
        (5, &other, 0),
        (6, &map, 1),
        (7, &other, 2),
    ] {
        clock.advance_to(at(second));
        store.insert(&key, second);
    }
    let bytes = saved!(other);
    clock.advance_to(at(11));
    map.merge(&bytes[..]).unwrap();
    assert_eq!(
        [0, 1, 2].map(|key| values(&map, key)),
        [vec![5], vec![6], vec![4, 7]]
    );
    assert_eq!(heard.take(), [(0, Expired), (1, Expired)]);
    // The merge is no write, so each key idles out from its own last one.
    clock.advance_to(at(16));
    assert_eq!([0, 1, 2].map(|key| values(&map, key).len()), [0, 0, 2]);
}

#[test]
fn the_last_write_to_a_key_that_has_emptied_does_not_extend_what_is_merged() {
    let clock = clock_at(0);
    let builder = || {
        WindowMap::<u8, u64>::builder()
            .max_age(secs(10))
            .max_idle(secs(20))
    };
    let [other, map] = [(); 2].map(|()| builder().clock(clock.clone()).build().unwrap());
    other.insert_at(&0, at(30), 1).unwrap();
    clock.advance_to(at(8));
    map.insert_at(&0, at(0), 2).unwrap();
    clock.advance_to(at(12));
    map.merge(&saved!(other)[..]).unwrap();
    assert_eq!(values(&map, 0), [1]);
    clock.advance_to(at(20));
    assert!(map.read(&0).is_empty());
}

#[test]
fn large_keys_are_added_together_in_order_and_expire_on_time() {
    let (clock, heard) = (clock_at(3_000), Heard::default());
    let builder = || {
        WindowMap::<u8, u64>::builder()
            .max_age(secs(5_000))
            .clock(clock.clone())
    };
    let other = builder().build().unwrap();
    let map = builder()
        .max_len(2_500)
        .on_remove(heard.listener())
        .build()
        .unwrap();
    for n in 0..3_000 {
        let store = if n % 3 == 0 && n > 1_000 {
            &map
        } else {
            &other
        };
        store.insert_at(&0, at(n), n).unwrap();
    }
    map.merge(&saved!(other)[..]).unwrap();
    assert!(values(&map, 0).into_iter().eq(500..3_000));
    clock.advance_to(at(5_599));
    map.sweep();
    assert!(heard.take().into_iter().map(|(value, _)| value).eq(0..600));
}

#[test]
fn a_key_that_is_written_during_its_merge_gets_every_value_once() {
    let own = Arc::new(OnceLock::<WeakHandle<WindowMap<u8, u64>>>::new());
    let (handle, left) = (own.clone(), Arc::new(AtomicU64::new(0)));
    let writes = left.clone();
    // A call reads the clock between loading a key and changing it, so it loses to each of these writes.
    let clock = move || {
        if let n @ 1.. = writes.swap(0, SeqCst) {
            handle.get().unwrap().upgrade().unwrap().insert(&0, 100 + n);
            writes.store(n - 1, SeqCst);
        }
        at(500)
    };
    let builder = || WindowMap::<u8, u64>::builder().max_age(secs(1_000));
    let (other, map) = (
        builder().clock(clock_at(500)).build().unwrap(),
        builder().clock(clock).build().unwrap(),
    );
    own.set(map.downgrade()).unwrap();
    (0..=100).for_each(|n| _ = other.insert_at(&0, at(n), n));
    left.store(20, SeqCst);
    map.merge(&saved!(other)[..]).unwrap();
    assert!(
        values(&map, 0)
            .into_iter()
            .eq((0..=100).chain((101..=120).rev()))
    );
    assert_eq!(map.stats().accepted, 121);
}

#[test]
fn a_limiter_adds_the_calls_of_both_and_its_reservations_still_settle() {
    let clock = clock_at(0);
    let build = || {
        RateLimiter::<u8>::builder(9_000, secs(5_000))
            .clock(clock.clone())
            .build()
            .unwrap()
    };
    let (other, limiter) = (build(), build());
    let outlasting = limiter.request(&1).cost(5).reserve().unwrap();
    clock.advance(secs(5_000));
    limiter.sweep();
    let open = limiter.request(&0).cost(100).reserve().unwrap();
    for n in 0..4_000 {
        assert!([&other, &limiter][n % 2].check(&0).is_allowed());
        clock.advance(secs(1));
    }
    assert!(other.check_n(&1, 7).is_allowed());
    limiter.merge(&saved!(other)[..]).unwrap();
    assert_eq!([0, 1].map(|key| limiter.peek(&key).used()), [4_100, 7]);
    open.settle(30);
    outlasting.settle(6);
    assert_eq!([0, 1].map(|key| limiter.peek(&key).used()), [4_030, 8]);
    assert_eq!(limiter.key_count(), 2);
    clock.advance_to(at(12_000));
    assert_eq!(limiter.peek(&0).used(), 1_999);
    clock.advance_to(at(20_000));
    limiter.sweep();
    assert_eq!(
        (limiter.key_count(), limiter.stats().expired),
        (0, limiter.stats().accepted)
    );
}

#[test]
fn a_store_that_refuses_takes_every_key_and_then_no_new_one_until_there_is_room() {
    let clock = clock_at(0);
    let dedup = || {
        Dedup::<u8>::builder(secs(9))
            .max_len(3)
            .clock(clock.clone())
            .build()
            .unwrap()
    };
    let limiter = || {
        RateLimiter::<u8>::builder(5, secs(9))
            .max_keys(3)
            .clock(clock.clone())
            .build()
            .unwrap()
    };
    let (other, own) = ((dedup(), limiter()), (dedup(), limiter()));
    let add = |(dedup, limiter): &(Dedup<u8>, RateLimiter<u8>), key| {
        [dedup.insert(&key).is_ok(), limiter.check(&key).is_allowed()]
    };
    (0..3).for_each(|key| _ = (add(&own, key), add(&other, key + 2)));
    own.0.merge(&saved!(other.0)[..]).unwrap();
    own.1.merge(&saved!(other.1)[..]).unwrap();
    assert_eq!(
        (own.0.len(), own.1.key_count(), own.1.peek(&2).used()),
        (5, 5, 2)
    );
    for key in 0..3 {
        assert_eq!(add(&own, 9), [false; 2]);
        assert!(own.0.remove(&key) && own.1.remove(&key));
    }
    assert_eq!([9, 10].map(|key| add(&own, key)), [[true; 2], [false; 2]]);
}

#[test]
fn a_store_that_evicts_does_so_as_it_merges() {
    let (clock, heard) = (clock_at(0), Heard::default());
    let maps = || {
        TtlMap::<u64, u64>::builder()
            .expire_after_write(secs(9))
            .clock(clock.clone())
    };
    let windows = || {
        WindowMap::<u64, u64>::builder()
            .max_age(secs(9))
            .clock(clock.clone())
    };
    let other = (maps().build().unwrap(), windows().build().unwrap());
    let map = maps()
        .max_len(50)
        .on_remove(heard.listener())
        .build()
        .unwrap();
    let window_map = windows()
        .max_keys(50)
        .on_remove(heard.listener())
        .build()
        .unwrap();
    for n in 0..500 {
        other.0.insert(n, n);
        other.1.insert(&n, n);
    }
    map.merge(&saved!(other.0)[..]).unwrap();
    window_map.merge(&saved!(other.1)[..]).unwrap();
    assert_eq!((map.len(), window_map.key_count()), (50, 50));
    let heard = heard.take();
    assert!(heard.len() == 900 && heard.iter().all(|(_, cause)| *cause == Evicted));
}

#[test]
fn a_window_takes_the_live_entries_and_reports_those_that_had_left() {
    for bytes in versions("window") {
        let heard = Heard::default();
        let builder = Window::<u64>::builder()
            .max_age(secs(500))
            .clock(clock_at(1_000));
        let window = builder.on_remove(heard.listener()).build().unwrap();
        [(600, 8), (985, 9)]
            .into_iter()
            .for_each(|(second, n)| window.insert_at(at(second), n).unwrap());
        window.merge(&bytes[..]).unwrap();
        assert!(
            window
                .read()
                .iter()
                .map(|(_, value)| *value)
                .eq([8, 5, 9, 6, 7])
        );
        assert_eq!(
            heard.take(),
            [(1, Removed), (2, Expired), (3, Overflow), (4, Overflow)]
        );
        assert_eq!((window.stats().accepted, window.stats().resident), (9, 5));
        assert_eq!(
            window.insert_at(at(940), 0).unwrap_err().reason(),
            Rejection::TooOld
        );
        assert!(window.insert_at(at(941), 0).is_ok());

        window.trim_before(at(985));
        window.merge(&bytes[..]).unwrap();
        assert!(
            window
                .read()
                .iter()
                .map(|(_, value)| *value)
                .eq([9, 6, 6, 7, 7])
        );
    }
}

#[test]
fn a_rollup_adds_the_slots_of_both() {
    let clock = clock_at(100);
    let builder = || Rollup::<u64, Totals<u64>>::builder(secs(60), secs(10)).clock(clock.clone());
    let [other, rollup, whole] = [(); 3].map(|()| builder().build().unwrap());
    for n in 45..100 {
        [&other, &rollup][n as usize % 2]
            .insert_at(at(n), n)
            .unwrap();
        whole.insert_at(at(n), n).unwrap();
    }
    let bytes = saved!(other);
    clock.advance_to(at(115));
    rollup.sweep();
    rollup.merge(&bytes[..]).unwrap();
    let sums = |rollup: &Rollup<u64, Totals<u64>>| {
        rollup.sweep();
        let slots = rollup
            .slots(..)
            .map(|(start, totals)| (start, totals.sum()));
        (
            Vec::from_iter(slots),
            rollup.stats().accepted,
            rollup.stats().expired,
        )
    };
    assert_eq!(sums(&rollup), sums(&whole));
}

#[test]
fn what_had_left_a_merged_window_waits_for_a_sweep_or_a_save() {
    let (clock, heard) = (clock_at(10), Heard::default());
    let builder = || {
        let builder = Window::<u64>::builder().delivery(Delivery::OnSweep);
        builder.clock(clock.clone())
    };
    let other = builder().max_len(1).build().unwrap();
    let window = builder().max_len(9).on_remove(heard.listener());
    let window = window.build().unwrap();
    (0..4).for_each(|n| other.insert(n));
    let overflow = [0, 1, 2].map(|n| (n, Overflow));

    window.merge(&saved!(other)[..]).unwrap();
    assert_eq!((heard.take(), window.read().len()), (vec![], 1));
    assert_eq!(window.next_deadline(), Some(at(10)));
    assert!(window.sweep_at_most(1));
    assert_eq!(heard.take(), overflow[..1]);
    assert!(!window.sweep_at_most(9));
    assert_eq!(heard.take(), overflow[1..]);
    assert_eq!(window.next_deadline(), None);

    window.merge(&saved!(other)[..]).unwrap();
    saved!(window);
    assert_eq!(heard.take(), overflow);
    assert_eq!((window.stats().accepted, window.stats().resident), (8, 2));
}

#[test]
fn what_had_expired_unreported_is_reported_even_if_its_key_is_live_here() {
    let (clock, heard) = (clock_at(0), Heard::default());
    let maps = TtlMap::<u64, u64>::builder;
    let maps = || maps().expire_after_write(secs(9)).clock(clock.clone());
    let sets = WindowSet::<u64>::builder;
    let sets = || sets().max_age(secs(9)).clock(clock.clone());
    let other = (maps().build().unwrap(), sets().build().unwrap());
    other.0.insert(1, 1);
    other.1.insert(2);
    clock.advance(secs(10));

    let map = maps().on_remove(heard.listener()).build().unwrap();
    let set = sets().on_remove(heard.listener()).build().unwrap();
    map.insert(1, 10);
    set.insert(2);
    map.merge(&saved!(other.0)[..]).unwrap();
    set.merge(&saved!(other.1)[..]).unwrap();
    assert_eq!(heard.take(), [(1, Expired), (2, Expired)]);
    assert!(map.get(&1) == Some(10) && set.contains(&2));
    for stats in [map.stats(), set.stats()] {
        assert_eq!((stats.accepted, stats.resident), (2, 1));
    }
}

#[test]
fn a_merge_is_no_read_of_a_sliding_entry() {
    let clock = clock_at(0);
    let build = || {
        let builder = TtlMap::<u8, u8>::builder().expire_after_access(secs(10));
        builder.clock(clock.clone()).build().unwrap()
    };
    let (other, map) = (build(), build());
    map.insert_with_ttl(0, 0, secs(10));
    clock.advance_to(at(1));
    other.insert(0, 1);
    clock.advance_to(at(8));
    map.merge(&saved!(other)[..]).unwrap();
    assert_eq!(map.deadline(&0), Some(at(11)));
    assert_eq!((map.get(&0), map.deadline(&0)), (Some(1), Some(at(18))));
}

#[test]
fn two_keys_that_have_become_equal_are_refused_as_in_a_restore() {
    #[derive(Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
    struct Key(u8, #[serde(skip)] u8);

    macro_rules! check {
        ($builder:expr, |$store:ident, $key:ident| $write:expr) => {
            let [$store, store] = [(); 2].map(|()| $builder.build().unwrap());
            for $key in [Key(0, 0), Key(1, 0), Key(1, 1)] {
                _ = $write;
            }
            let bytes = saved!($store);
            assert!(matches!($builder.restore(&bytes[..]), Err(Malformed(_))));
            assert!(matches!(store.merge(&bytes[..]), Err(Malformed(_))));
            assert_eq!(store.stats().accepted, 0);
        };
    }
    let age = secs(600);
    check!(Dedup::<Key>::builder(age), |it, key| it.insert(&key));
    check!(TtlMap::<Key, u8>::builder().max_len(9), |it, key| it
        .insert(key, 0));
    check!(WindowSet::<Key>::builder().max_len(9), |it, key| it
        .insert(key));
    check!(WindowMap::<Key, u8>::builder().max_len(9), |it, key| it
        .insert(&key, 0));
    check!(RateLimiter::<Key>::builder(9, age), |it, key| it
        .check(&key));
    check!(
        RollupMap::<Key, u64, Totals<u64>>::builder(age, secs(1)),
        |it, key| it.insert(&key, 0)
    );
}

#[test]
fn a_key_that_has_expired_since_the_save_evicts_no_live_one() {
    let clock = clock_at(0);
    macro_rules! check {
        ($builder:expr, |$store:ident, $n:ident| $write:expr) => {
            let build = || $builder.clock(clock.clone()).build().unwrap();
            let $store = build();
            (0..3).for_each(|$n| _ = $write);
            let bytes = saved!($store);
            clock.advance(secs(20));
            let $store = build();
            (5..8).for_each(|$n| _ = $write);
            $store.merge(&bytes[..]).unwrap();
            $store.sweep();
            assert_eq!(($store.stats().expired, $store.stats().resident), (3, 3));
        };
    }
    let maps = || TtlMap::<u64, u64>::builder().expire_after_write(secs(9));
    check!(maps().max_len(3), |it, n| it.insert(n, n));
    let sets = || WindowSet::<u64>::builder().max_age(secs(9));
    check!(sets().max_len(3), |it, n| it.insert(n));
    let windows = || WindowMap::<u64, u64>::builder().max_age(secs(9));
    check!(windows().max_keys(3), |it, n| it.insert(&n, n));
    let rollups = || RollupMap::<u64, u64, Totals<u64>>::builder(secs(8), secs(1));
    check!(rollups().max_keys(3), |it, n| it.insert(&n, n));
}

#[test]
fn a_key_that_idles_out_during_the_merge_brings_no_value_back() {
    let (clock, heard) = (clock_at(0), Heard::default());
    let builder = || {
        WindowMap::<u8, u64>::builder()
            .max_len(300)
            .max_idle(secs(10))
            .clock(clock.clone())
    };
    let other = builder().build().unwrap();
    (1..=3).for_each(|n| _ = other.insert(&0, n));

    // A large key takes the values one by one, and the first overflows one. Its listener is slow, and the key then starts afresh.
    let own = Arc::new(OnceLock::<WeakHandle<WindowMap<u8, u64>>>::new());
    let (handle, time, notes) = (own.clone(), clock.clone(), heard.clone());
    let map = builder().on_remove(move |notice| {
        notes.note(*notice.value(), notice.cause());
        if *notice.value() == 101 {
            time.advance_to(at(10));
            handle.get().unwrap().upgrade().unwrap().insert(&0, 20);
        }
    });
    let map = map.build().unwrap();
    own.set(map.downgrade()).unwrap();
    (101..=400).for_each(|n| _ = map.insert(&0, n));

    map.merge(&saved!(other)[..]).unwrap();
    assert_eq!(values(&map, 0), [20]);
    map.sweep();
    let cause = |n| (n, if n == 101 { Overflow } else { Expired });
    assert!(
        heard
            .take()
            .into_iter()
            .eq((1..=3).chain(101..=400).map(cause))
    );
    assert_eq!((map.stats().accepted, map.stats().resident), (304, 1));
}

#[test]
fn older_values_join_a_small_key_with_one_copy() {
    static CLONES: AtomicU64 = AtomicU64::new(0);
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Counted(u64);
    impl Clone for Counted {
        fn clone(&self) -> Self {
            CLONES.fetch_add(1, SeqCst);
            Self(self.0)
        }
    }

    let [other, map] = [0, 1].map(|now| {
        let builder = WindowMap::<u8, Counted>::builder().max_age(secs(60));
        builder.clock(clock_at(now)).build().unwrap()
    });
    (0..200).for_each(|n| _ = other.insert(&0, Counted(n)));
    map.insert(&0, Counted(200));
    let bytes = saved!(other);
    CLONES.store(0, SeqCst);
    map.merge(&bytes[..]).unwrap();
    assert!(CLONES.load(SeqCst) <= 201, "{CLONES:?}");
    assert!(map.read(&0).iter().map(|(_, it)| it.0).eq(0..=200));
}
