//! Restoring with other settings than those of the save.

use std::io::{self, Write};

use transom::Cause::{Evicted, Expired, Overflow};
use transom::{
    Dedup, Delivery, RateLimiter, Rejection, SnapshotError, TtlMap, TtlQueue, Window, WindowMap,
};

use crate::common::{SameHash, at, secs};
use crate::{Heard, clock_at};

fn setting_of<T: std::fmt::Debug>(result: Result<T, SnapshotError>) -> &'static str {
    match result {
        Err(SnapshotError::Config(error)) => error.setting(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_window_follows_lower_bounds_and_brings_nothing_back_under_higher_ones() {
    let clock = clock_at(0);
    let window = Window::<u64>::builder()
        .max_age(secs(10))
        .max_len(4)
        .delivery(Delivery::OnSweep);
    let window = window.clock(clock.clone()).build().unwrap();
    [1, 5, 6, 7, 8, 9]
        .into_iter()
        .for_each(|n| window.insert_at(at(n), n).unwrap());
    clock.advance_to(at(12));
    let bytes = saved!(window);

    for (age, len, live) in [(99, 99, &[6, 7, 8, 9][..]), (5, 99, &[8, 9]), (99, 1, &[9])] {
        let heard = Heard::default();
        let builder = Window::builder()
            .max_age(secs(age))
            .max_len(len)
            .clock(clock.clone());
        let window = builder
            .on_remove(heard.listener())
            .restore(&bytes[..])
            .unwrap();
        assert!(window.read().iter().map(|(_, value)| value).eq(live));
        window.sweep();
        let heard = heard.take();
        assert_eq!((heard.len(), heard[0]), (6 - live.len(), (1, Expired)));
    }
}

#[test]
fn a_window_map_follows_lower_bounds_and_brings_nothing_back_under_higher_ones() {
    let clock = clock_at(0);
    let map = WindowMap::<u8, u64>::builder()
        .max_age(secs(10))
        .max_idle(secs(11))
        .delivery(Delivery::OnSweep);
    let map = map.clock(clock.clone()).build().unwrap();
    map.insert_at(&0, at(20), 20).unwrap();
    for n in [1, 5, 6, 9] {
        clock.advance_to(at(n));
        map.insert(&1, n);
    }
    clock.advance_to(at(12));
    let bytes = saved!(map);

    let cases = [
        (99, 99, &[5, 6, 9][..], vec![]),
        (7, 99, &[6, 9], vec![(5, Expired)]),
        (99, 1, &[9], vec![(5, Overflow), (6, Overflow)]),
    ];
    for (age, len, live, left) in cases {
        let heard = Heard::default();
        let builder = WindowMap::<u8, _>::builder()
            .max_age(secs(age))
            .max_len(len)
            .clock(clock.clone());
        let map = builder
            .on_remove(heard.listener())
            .restore(&bytes[..])
            .unwrap();
        assert_eq!(heard.take(), []);
        assert!(map.read(&1).iter().map(|(_, value)| value).eq(live) && map.read(&0).is_empty());
        map.sweep();
        assert_eq!(
            heard.take(),
            [vec![(1, Expired)], left, vec![(20, Expired)]].concat()
        );
        assert_eq!(
            (map.key_count(), map.stats().resident),
            (1, live.len() as u64)
        );
    }
}

#[test]
fn maps_with_less_room_let_the_expired_go_and_then_evict() {
    let (clock, heard) = (clock_at(0), Heard::default());
    let map = TtlMap::<u64, u64>::builder()
        .max_len(500)
        .clock(clock.clone())
        .build()
        .unwrap();
    let windows = WindowMap::<u64, u64>::builder()
        .max_age(secs(1))
        .clock(clock.clone())
        .build()
        .unwrap();
    for n in 0..500 {
        map.insert_until(n, n, at(n + 1));
        windows.insert_at(&n, at(n), n).unwrap();
    }
    clock.advance_to(at(100));
    let check = |sweep: &dyn Fn()| {
        assert_eq!(heard.take(), []);
        sweep();
        let heard = heard.take();
        assert!(
            heard[..100]
                .iter()
                .copied()
                .eq((0..100).map(|n| (n, Expired)))
        );
        assert!(heard.len() == 450 && heard[100..].iter().all(|(_, cause)| *cause == Evicted));
    };

    let builder = TtlMap::<u64, u64>::builder()
        .max_len(50)
        .clock(clock.clone());
    let map = builder
        .on_remove(heard.listener())
        .restore(&saved!(map)[..])
        .unwrap();
    check(&|| map.sweep());
    let builder = WindowMap::<u64, u64>::builder()
        .max_age(secs(1))
        .max_keys(50)
        .clock(clock.clone());
    let windows = builder
        .on_remove(heard.listener())
        .restore(&saved!(windows)[..])
        .unwrap();
    check(&|| windows.sweep());

    map.insert(777, 0);
    windows.insert(&777, 0);
    assert_eq!((map.len(), windows.key_count()), (50, 50));
}

#[test]
fn stores_that_never_forget_need_room_for_what_is_live() {
    let clock = clock_at(0);
    let dedup = |len| {
        Dedup::<u64>::builder(secs(3))
            .max_len(len)
            .clock(clock.clone())
    };
    let limiter = |len| {
        RateLimiter::<u64>::builder(1, secs(3))
            .max_keys(len)
            .clock(clock.clone())
    };
    let queue = |len| {
        TtlQueue::<u64>::builder(secs(3))
            .max_len(len)
            .clock(clock.clone())
    };
    let stores = (
        dedup(9).build().unwrap(),
        limiter(9).build().unwrap(),
        queue(9).build().unwrap(),
    );
    for n in 0..3 {
        assert!(
            stores.0.insert(&n).is_ok()
                && stores.1.check(&n).is_allowed()
                && stores.2.push(n).is_ok()
        );
        clock.advance(secs(1));
    }
    let bytes = [saved!(stores.0), saved!(stores.1), saved!(stores.2)];

    assert_eq!(setting_of(dedup(1).restore(&bytes[0][..])), "max_len");
    assert_eq!(setting_of(limiter(1).restore(&bytes[1][..])), "max_keys");
    assert_eq!(setting_of(queue(1).restore(&bytes[2][..])), "max_len");
    assert_eq!(setting_of(queue(0).restore(&bytes[2][..])), "max_len");

    let dedup = dedup(2).restore(&bytes[0][..]).unwrap();
    assert_eq!(
        [1, 2, 3].map(|id| dedup.insert(&id)),
        [Ok(false), Ok(false), Err(Rejection::Full)]
    );
    let limiter = limiter(2).restore(&bytes[1][..]).unwrap();
    assert!((1..4).all(|key| !limiter.check(&key).is_allowed()));
    assert!(queue(2).restore(&bytes[2][..]).unwrap().push(3).is_err());
}

#[test]
fn dedup_forgets_nothing_early_under_another_horizon() {
    let clock = clock_at(100);
    let builder = |horizon| Dedup::<u64>::builder(secs(horizon)).clock(clock.clone());
    let dedup = builder(10).build().unwrap();
    for (id, second) in [(1, 91), (2, 100), (3, 130)] {
        dedup.insert_at(&id, at(second)).unwrap();
    }
    clock.advance_to(at(105));
    dedup.sweep();
    let bytes = saved!(dedup);

    assert!(builder(1).restore(&bytes[..]).unwrap().contains(&2));
    let longer = builder(1_000).restore(&bytes[..]).unwrap();
    assert_eq!(longer.insert_at(&1, at(91)), Err(Rejection::TooOld));
    assert_eq!(longer.insert_at(&2, at(100)), Ok(false));
    clock.advance_to(at(140));
    let again = builder(1_000).restore(&saved!(longer)[..]).unwrap();
    assert_eq!(again.insert_at(&3, at(130)), Err(Rejection::TooOld));
    assert_eq!(again.insert_at(&4, at(131)), Ok(true));
}

#[test]
fn a_limiters_new_limit_and_span_apply_to_the_calls_that_still_counted() {
    let clock = clock_at(0);
    let builder = |limit, per| RateLimiter::<u8>::builder(limit, secs(per)).clock(clock.clone());
    let limiter = builder(10, 10).build().unwrap();
    for cost in [1, 2, 4] {
        assert!(limiter.check_n(&1, cost).is_allowed());
        clock.advance(secs(4));
    }
    let bytes = saved!(limiter);
    let remaining = |(limit, per)| {
        builder(limit, per)
            .restore(&bytes[..])
            .unwrap()
            .peek(&1)
            .remaining()
    };
    assert_eq!(
        [(10, 10), (5, 10), (10, 5), (10, 99)].map(remaining),
        [4, 0, 6, 4]
    );
}

#[test]
fn the_hasher_may_differ() {
    let builder = || Dedup::<u64>::builder(secs(600));
    let dedup = builder().build().unwrap();
    (0..300).for_each(|id| _ = dedup.insert(&id));
    let colliding = builder()
        .hasher(SameHash)
        .restore(&saved!(dedup)[..])
        .unwrap();
    let dedup = builder().restore(&saved!(colliding)[..]).unwrap();
    assert!(
        (0..400)
            .all(|id| colliding.contains(&id) == (id < 300) && dedup.contains(&id) == (id < 300))
    );
}

/// Calls a closure before each write.
pub struct Meanwhile<F>(pub Vec<u8>, pub F);

impl<F: FnMut()> Write for Meanwhile<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1();
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn an_id_that_expires_during_the_save_is_not_new_on_a_clock_that_is_behind() {
    let clock = clock_at(100);
    let dedup = Dedup::<u64>::builder(secs(10))
        .clock(clock.clone())
        .build()
        .unwrap();
    dedup.insert(&1).unwrap();
    let mut writer = Meanwhile(Vec::new(), || {
        clock.advance_to(at(110));
        dedup.sweep();
    });
    dedup.save(&mut writer).unwrap();

    let builder = || Dedup::<u64>::builder(secs(10));
    for builder in [builder().clock(clock_at(0)), builder().clock(|| at(0))] {
        let restored = builder.restore(&writer.0[..]).unwrap();
        assert_eq!(
            (restored.now(), restored.insert_at(&1, at(100))),
            (at(110), Err(Rejection::TooOld))
        );
    }
}

#[test]
fn a_full_dedup_that_changed_during_the_save_restores_with_the_same_settings() {
    const LEN: u64 = 20_000;
    let builder = || {
        Dedup::<u64>::builder(secs(10))
            .max_len(LEN as usize)
            .clock(clock_at(1))
    };
    let dedup = builder().build().unwrap();
    (0..LEN).for_each(|id| _ = dedup.insert(&id));
    // The hasher is random, so a save holds more than `LEN` ids about half the time.
    let mut next = LEN;
    let overfull = (0..40).find_map(|_| {
        let mut writer = Meanwhile(Vec::new(), || {
            for id in next..next + 200 {
                assert!(dedup.remove(&(id - LEN)) && dedup.insert(&id) == Ok(true));
            }
            next += 200;
        });
        dedup.save(&mut writer).unwrap();
        Some(builder().restore(&writer.0[..]).unwrap())
            .filter(|restored| restored.len() > LEN as usize)
    });
    assert_eq!(overfull.unwrap().insert(&u64::MAX), Err(Rejection::Full));
}

#[test]
fn an_item_that_had_expired_stays_so_when_revalidate_is_added() {
    let (clock, heard) = (clock_at(0), Heard::default());
    let builder = || {
        TtlQueue::<u64>::builder(secs(10))
            .max_len(1)
            .delivery(Delivery::OnSweep)
            .clock(clock.clone())
    };
    let queue = builder().build().unwrap();
    let expired = queue.push(1).unwrap();
    clock.advance_to(at(3_610));
    let alone = saved!(queue);
    queue.push(2).unwrap();

    for (bytes, next) in [(alone, None), (saved!(queue), Some(2))] {
        let listener = heard.clone();
        let queue = builder()
            .revalidate(secs(60), |_, item| panic!("{item} was prompted"))
            .on_expire(move |item| listener.note(item.deadline().as_secs(), Expired))
            .restore(&bytes[..])
            .unwrap();
        assert!(!queue.renew(expired));
        assert_eq!([queue.pop(), queue.pop()], [next, None]);
        queue.sweep();
        assert_eq!(
            (heard.take(), queue.stats().panics),
            (vec![(10, Expired)], 0)
        );
    }
}

#[test]
fn a_prompted_item_has_expired_when_revalidate_is_removed() {
    let (clock, heard) = (clock_at(0), Heard::default());
    let builder = || TtlQueue::<u64>::builder(secs(10)).clock(clock.clone());
    let queue = builder().revalidate(secs(60), |_, _| {}).build().unwrap();
    (0..63).for_each(|n| _ = queue.push(n).unwrap());
    clock.advance_to(at(20));
    queue.sweep();
    assert_eq!((queue.len(), queue.is_empty()), (63, false));

    let listener = heard.clone();
    let queue = builder()
        .on_expire(move |item| listener.note(item.into_value(), Expired))
        .restore(&saved!(queue)[..])
        .unwrap();
    assert_eq!((queue.is_empty(), queue.len()), (true, 0));
    queue.sweep();
    assert!(heard.take().into_iter().eq((0..63).map(|n| (n, Expired))));
}
