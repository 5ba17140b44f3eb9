//! Keys and values that are kept in the map's own tables, and those that must not be.

use std::cell::Cell;
use std::hash::{Hash, Hasher};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;

use transom::{Cause, Dedup, ManualClock, TtlMap};

use crate::api::map;
use crate::common::{Opaque, alone, at, for_each_seed, heap, on_threads, secs};

/// It has no destructor, and counts the comparisons that it has been in.
struct Counting(u64, AtomicU64);

impl Hash for Counting {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl PartialEq for Counting {
    fn eq(&self, other: &Self) -> bool {
        let is_equal = self.0 == other.0;
        [self, other]
            .iter()
            .for_each(|key| _ = key.1.fetch_add(is_equal.into(), Relaxed));
        is_equal
    }
}

impl Eq for Counting {}

#[test]
fn a_key_or_a_value_with_interior_mutability_is_never_copied() {
    let (tell, heard) = mpsc::channel();
    let builder = TtlMap::<Counting, AtomicU64>::builder().expire_after_write(secs(10));
    let map = builder
        .on_remove(move |notice| {
            tell.send((notice.key().1.load(Relaxed), notice.value().load(Relaxed)))
                .unwrap()
        })
        .clock(ManualClock::default())
        .build()
        .unwrap();
    let key = |number| Counting(number, AtomicU64::new(0));
    map.insert(key(0), AtomicU64::new(0));
    for round in 1..=20 {
        // Rebuilds and splits, while the value is lent.
        map.get_with(&key(0), |value| {
            (0..100).for_each(|n| map.insert(key(round * 100 + n), AtomicU64::new(0)));
            value.fetch_add(1, Relaxed);
        });
    }
    map.clear();
    assert_eq!(heard.try_iter().max(), Some((20, 20)));
}

#[test]
fn types_that_are_declared_copy_take_no_allocation() {
    alone(|| {
        let allocations = |is_declared: bool| {
            let mut map = TtlMap::<Opaque, Opaque>::builder().expire_after_write(secs(600));
            let mut ids = Dedup::<Opaque>::builder(secs(600));
            if is_declared {
                (map, ids) = (map.inline_keys().inline_values(), ids.inline_keys());
            }
            let (map, ids) = (map.build().unwrap(), ids.build().unwrap());
            heap::allocations_in(|| {
                for n in (0..6_000).map(Opaque) {
                    map.insert(n, n);
                    assert_eq!((ids.insert(&n), map.get(&n)), (Ok(true), Some(n)));
                }
            })
        };
        let (inline, pointed) = (allocations(true), allocations(false));
        assert!(
            inline < 3_000 && pointed >= 18_000,
            "{inline} and {pointed}"
        );
    });
}

#[test]
fn inline_types_of_odd_shapes_that_panic_and_lie_break_no_count() {
    thread_local!(static IS_WILD: Cell<bool> = const { Cell::new(false) });

    #[derive(Clone, Copy)]
    #[repr(align(16))]
    struct Wild(u64, u8);

    fn now_and_then() -> bool {
        IS_WILD.get() && fastrand::u8(..20) == 0
    }

    impl Hash for Wild {
        fn hash<H: Hasher>(&self, state: &mut H) {
            state.write_u64(self.0 + u64::from(now_and_then()));
        }
    }

    impl PartialEq for Wild {
        fn eq(&self, other: &Self) -> bool {
            assert!(std::hint::black_box(std::ptr::from_ref(self)).is_aligned() && self.1 == 7);
            if now_and_then() {
                panic::resume_unwind(Box::new(()));
            }
            (self.0 == other.0) ^ now_and_then()
        }
    }

    impl Eq for Wild {}

    for_each_seed(6, |rng| {
        let (clock, seed) = (ManualClock::default(), rng.u64(..1 << 60));
        let builder = TtlMap::<Wild, [u8; 3]>::builder()
            .inline_keys()
            .inline_values();
        let builder = builder
            .expire_after_write(secs(10))
            .max_len(rng.usize(8..600));
        let map = builder.clock(clock.clone()).build().unwrap();
        on_threads(2, |n| {
            IS_WILD.set(true);
            fastrand::seed(seed + n);
            for _ in 0..5_000 {
                let key = Wild(fastrand::u64(..800), 7);
                let outcome =
                    panic::catch_unwind(AssertUnwindSafe(|| match fastrand::u16(..500) {
                        0 => clock.advance(secs(3)),
                        1..50 => _ = map.remove(&key),
                        50..150 => assert!(map.get(&key).is_none_or(|value| value == [1, 2, 3])),
                        _ => map.insert(key, [1, 2, 3]),
                    }));
                assert!(outcome.is_ok() || outcome.is_err_and(|payload| payload.is::<()>()));
            }
        });
        clock.advance(secs(10));
        map.sweep();
        assert_eq!((map.len(), map.stats().gone()), (0, map.stats().accepted));
        (0..8).for_each(|key| assert_eq!(map.try_insert(Wild(key, 7), [0; 3]), Ok(None)));
    });
}

#[test]
fn thousands_of_keys_may_hash_alike() {
    let builder = TtlMap::<u64, u64>::builder()
        .max_len(2_500)
        .hasher(crate::common::SameHash);
    let map = builder.build().unwrap();
    (0..2_600).for_each(|key| map.insert(key, key));
    assert!((0..2_600).all(|key| map.get(&key) == (key >= 100).then_some(key)));
}

#[test]
fn a_sweep_reports_in_deadline_order_across_leaves_although_its_listener_writes() {
    let (tell, heard) = mpsc::channel();
    let own =
        std::sync::Arc::new(std::sync::OnceLock::<transom::WeakHandle<TtlMap<u64, u64>>>::new());
    let seen = own.clone();
    let (map, clock) = map(|b| {
        b.expire_after_write(secs(1 << 20))
            .on_remove(move |notice| {
                if notice.cause() == Cause::Expired {
                    tell.send(*notice.key()).unwrap();
                    let map = seen.get().and_then(transom::WeakHandle::upgrade);
                    map.inspect(|map| {
                        (1..3).for_each(|n| map.insert(notice.key() + n * 100_000, 0))
                    });
                }
            })
    });
    let mut keys = Vec::from_iter(1..=20_000);
    fastrand::Rng::with_seed(1).shuffle(&mut keys);
    keys.into_iter()
        .for_each(|key| map.insert_until(key, 0, at(key)));
    clock.advance_to(at(10_000));
    map.sweep();
    assert!(heard.try_iter().eq(1..=10_000));

    own.set(map.downgrade()).unwrap();
    clock.advance_to(at(20_000));
    map.sweep();
    assert_eq!((heard.try_iter().count(), map.len()), (10_000, 20_000));
}

#[test]
fn a_large_full_map_evicts_near_the_oldest_and_uses_up_room_from_any_thread() {
    let (map, clock) = map(|b| b.expire_after_write(secs(1 << 30)).max_len(20_000));
    for key in 0..60_000 {
        clock.advance(secs(1));
        map.insert(key, key);
    }
    assert!((46_000..60_000).all(|key| map.contains_key(&key)));
    on_threads(1, |_| {
        map.remove(&59_999);
        map.insert_with_ttl(59_998, 0, secs(1));
    });
    clock.advance(secs(1));
    (60_000..60_002).for_each(|key| map.insert(key, key));
    assert_eq!((map.len(), map.stats().evicted), (20_000, 40_000));
}
