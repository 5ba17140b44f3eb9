//! `retain`, with which an owner gives up the keys that it has handed over.

use transom::Cause::Removed;
use transom::{RateLimiter, TtlMap, WindowMap, WindowSet};

use crate::common::secs;
use crate::{Heard, clock_at};

#[test]
fn retain_removes_with_a_notice_and_its_closure_may_use_the_store() {
    let heard = Heard::default();
    let map = TtlMap::<u64, u64>::builder()
        .max_len(9_999)
        .on_remove(heard.listener())
        .build()
        .unwrap();
    let windows = WindowMap::<u64, u64>::builder()
        .max_len(9)
        .on_remove(heard.listener())
        .build()
        .unwrap();
    let set = WindowSet::<u64>::builder()
        .max_len(9_999)
        .on_remove(heard.listener())
        .build()
        .unwrap();
    for n in 0..1_000 {
        map.insert(n, n);
        windows.insert(&n, n);
        set.insert(n);
    }
    let check = |len: usize| {
        assert!(
            heard
                .take()
                .into_iter()
                .eq((100..1_000).map(|n| (n, Removed)))
        );
        assert_eq!(len, 100);
    };
    map.retain(|key| map.get(key) < Some(100));
    check(map.len());
    windows.retain(|key| windows.read(key).len() == 1 && *key < 100);
    check(windows.key_count());
    set.retain(|member| set.contains(member) && *member < 100);
    check(set.read().len());
}

#[test]
fn retain_ends_the_loads_and_the_reservations_of_the_keys_that_it_removes() {
    let map = TtlMap::<u8, u8>::builder().max_len(9).build().unwrap();
    for key in [0, 1] {
        map.get_or_insert_with(&key, || {
            map.retain(|key| *key == 0);
            7
        });
    }
    assert!(map.iter().eq([(0, 7)]));

    let clock = clock_at(0);
    let limiter = RateLimiter::<u8>::builder(9, secs(1))
        .clock(clock.clone())
        .build()
        .unwrap();
    let reservations = [0, 1].map(|key| limiter.request(&key).reserve().unwrap());
    clock.advance(secs(5));
    limiter.sweep();
    limiter.retain(|key| *key == 0);
    reservations
        .into_iter()
        .for_each(|reservation| reservation.settle(4));
    assert_eq!([0, 1].map(|key| limiter.peek(&key).used()), [3, 0]);
}
