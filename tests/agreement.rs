//! What the stores have in common: their handles, views, iterators and settings.

mod common;

use std::fmt::Debug;
use std::iter::FusedIterator;
use std::panic::{RefUnwindSafe, UnwindSafe};

use transom::{
    Dedup, ManualClock, RateLimiter, RollupMap, Store, Timestamp, TtlMap, TtlQueue, WeakHandle,
    Window, WindowIter, WindowMap, WindowMapIter, WindowMapView, WindowSet, WindowSetIter,
    WindowSetView, WindowView,
};

use common::kit::rollup_map::Entries;
use common::kit::{Kind, Setup, Stores, Subject, with_builder};
use common::{alone, at, secs};

#[test]
fn generic_code_can_maintain_any_store() {
    fn maintain(store: &impl Store) -> &str {
        assert_eq!((store.now(), store.stats().resident), (at(10), 100));
        assert!(store.next_deadline().is_some_and(|due| due <= at(10)));
        store.sweep_at_most(1);
        store.downgrade().upgrade().unwrap().sweep();
        assert_eq!(store.stats().expired, 100);
        assert!(!store.sweep_at_most(1));
        store.name()
    }

    alone(|| {
        for kind in Kind::ALL {
            let clock = ManualClock::default();
            with_builder!(kind, Setup::<u32>::new(secs(10), &clock), |builder| {
                let store = builder.build().unwrap();
                (0..100).for_each(|n| assert!(store.write(n)));
                clock.advance(secs(10));
                assert_eq!(maintain(&store), format!("{kind:?}"));
            });
        }
    });
}

#[test]
fn a_struct_of_handles_needs_no_bounds() {
    #[derive(Clone, Debug)]
    #[allow(clippy::type_complexity)]
    struct State<K, V> {
        keyed: (
            WindowMap<K, V>,
            WindowSet<K>,
            RateLimiter<K>,
            TtlMap<K, V>,
            Dedup<K>,
        ),
        unkeyed: (Window<V>, TtlQueue<V>, WeakHandle<Window<V>>),
    }
    fn shared<T: Send + Sync + UnwindSafe + RefUnwindSafe>(state: T) -> T {
        state
    }
    fn copy<K: Clone, V: Clone>(state: &State<K, V>) -> State<K, V> {
        shared(state.clone())
    }

    let stores = Stores::<u32>::new(secs(10), &ManualClock::default());
    stores.write(1);
    let window: Window<u32> = stores.get();
    let state = copy(&State::<u32, u32> {
        keyed: (
            stores.get(),
            stores.get(),
            stores.get(),
            stores.get(),
            stores.get(),
        ),
        unkeyed: (window.clone(), stores.get(), window.downgrade()),
    });
    assert_eq!(
        (state.keyed.3.get(&1), state.unkeyed.1.pop()),
        (Some(1), Some(1))
    );
    assert!(format!("{state:?}").contains(r#"Dedup { name: "Dedup", .. }"#));
}

/// `$store` is a store of `Node`s, to which `$write` adds one.
macro_rules! holds_its_own_handles {
    ($test:ident, $store:ty, $builder:expr, $write:expr) => {
        #[test]
        fn $test() {
            #[derive(Clone)]
            struct Node(WeakHandle<$store>, Option<$store>);

            impl PartialEq for Node {
                fn eq(&self, other: &Self) -> bool {
                    self.1.is_some() == other.1.is_some()
                }
            }

            impl Eq for Node {}

            impl std::hash::Hash for Node {
                fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
            }

            let write: fn(&$store, Node) = $write;
            let store: $store = $builder.build().unwrap();
            let node = Node(store.downgrade(), None);
            write(&store, node.clone());
            assert_eq!(node.0.upgrade().unwrap().stats().resident, 1);

            // A strong handle, to another store of the same type.
            let outer: $store = $builder.build().unwrap();
            write(&outer, Node(outer.downgrade(), Some(store)));
            assert!(node.0.upgrade().is_some());
            drop(outer);
            assert!(node.0.upgrade().is_none());
        }
    };
}

mod an_entry_may_hold_handles_of_its_stores_type {
    use super::*;

    holds_its_own_handles!(
        window,
        Window<Node>,
        Window::builder().max_len(9),
        Window::insert
    );
    holds_its_own_handles!(window_map, WindowMap<Node, Node>, WindowMap::builder().max_len(9), |map, node| _ = map.insert(&node, node.clone()));
    holds_its_own_handles!(
        window_set,
        WindowSet<Node>,
        WindowSet::builder().max_len(9),
        |set, node| _ = set.insert(node)
    );
    holds_its_own_handles!(
        rate_limiter,
        RateLimiter<Node>,
        RateLimiter::builder(9, secs(3_600)),
        |limiter, node| _ = limiter.check(&node)
    );
    holds_its_own_handles!(ttl_map, TtlMap<Node, Node>, TtlMap::builder().max_len(9), |map, node| map.insert(node.clone(), node));
    holds_its_own_handles!(
        dedup,
        Dedup<Node>,
        Dedup::builder(secs(3_600)),
        |dedup, node| _ = dedup.insert(&node)
    );
    holds_its_own_handles!(
        ttl_queue,
        TtlQueue<Node>,
        TtlQueue::builder(secs(3_600)),
        |queue, node| _ = queue.push(node)
    );
}

#[test]
fn the_views_iterate_and_print_alike() {
    fn check<'a, I>(view: impl IntoIterator<IntoIter = I> + Debug, name: &str)
    where
        I: DoubleEndedIterator<Item = (Timestamp, &'a u32)> + FusedIterator + Clone + Debug,
    {
        assert_eq!(
            format!("{view:?}"),
            format!("{name} {{ now: Timestamp(4.000000000), len: 5, .. }}")
        );
        let entry = |n: &'static u32| Some((at(u64::from(*n)), n));
        let digits = |digits, (_, n)| format!("{digits}{n}");
        let mut entries = view.into_iter();
        assert_eq!(entries.clone().fold(String::new(), digits), "01234");
        assert_eq!(entries.clone().rfold(String::new(), digits), "43210");
        assert_eq!(
            (entries.nth(1), entries.nth_back(1)),
            (entry(&1), entry(&3))
        );
        assert_eq!(
            (entries.clone().count(), entries.clone().last()),
            (1, entry(&2))
        );
        assert_eq!(
            (entries.nth(1), entries.next(), entries.next_back()),
            (None, None, None)
        );
    }
    fn survives_a_panic<T: UnwindSafe + RefUnwindSafe + Send + Sync>() {}
    survives_a_panic::<(WindowView<u32>, WindowMapView<u32>, WindowSetView<u32>)>();

    let clock = ManualClock::default();
    let stores = Stores::<u32>::new(secs(10), &clock);
    let (window, windows): (Window<u32>, WindowMap<u32, u32>) = (stores.get(), stores.get());
    let set: WindowSet<u32> = stores.get();
    for n in 0..5 {
        clock.advance_to(at(n.into()));
        window.insert(n);
        windows.insert(&0, n);
        set.insert(n);
    }
    check::<WindowIter<'_, u32>>(&window.read(), "WindowView");
    check::<WindowMapIter<'_, u32>>(&windows.read(&0), "WindowMapView");
    check::<WindowSetIter<'_, u32>>(&set.read(), "WindowSetView");
    assert_eq!(
        (window.read().iter().len(), windows.read(&0).iter().len()),
        (5, 5)
    );
}

#[test]
fn every_keyed_store_can_be_cleared() {
    let stores = Stores::<u32>::new(secs(10), &ManualClock::default());
    (0..500).for_each(|n| stores.write(n));
    stores.get::<WindowMap<u32, u32>>().clear();
    stores.get::<RollupMap<u32, u32, Entries<u32>>>().clear();
    stores.get::<WindowSet<u32>>().clear();
    stores.get::<RateLimiter<u32>>().clear();
    stores.get::<TtlMap<u32, u32>>().clear();
    stores.get::<Dedup<u32>>().clear();
    for (kind, store) in Kind::ALL.into_iter().zip(stores.iter()) {
        store.sweep_at_most(usize::MAX);
        let cleared = (store.stats().removed, store.stats().resident) == (500, 0);
        assert_eq!(cleared, kind.has_keys(), "{store:?}");
    }
    (0..500).for_each(|n| stores.write(n));
}

#[test]
fn every_setter_has_a_getter() {
    let stores = Stores::<u32>::new(secs(10), &ManualClock::default());
    let (window, map): (Window<u32>, TtlMap<u32, u32>) = (stores.get(), stores.get());
    let (dedup, queue): (Dedup<u32>, TtlQueue<u32>) = (stores.get(), stores.get());
    let rules = || {
        [
            map.expire_after_write(),
            map.expire_after_access(),
            map.max_lifetime(),
        ]
    };
    assert_eq!((window.max_age(), window.max_len()), (Some(secs(10)), None));
    assert_eq!(rules(), [Some(secs(10)), None, None]);

    window.set_max_age(secs(1)).unwrap();
    window.set_max_len(2).unwrap();
    map.set_expire_after_write(secs(3)).unwrap();
    map.set_expire_after_access(secs(4)).unwrap();
    map.set_max_lifetime(secs(5)).unwrap();
    dedup.set_horizon(secs(6)).unwrap();
    queue.set_ttl(secs(7)).unwrap();
    assert_eq!(
        (window.max_age(), window.max_len()),
        (Some(secs(1)), Some(2))
    );
    assert_eq!(rules(), [3, 4, 5].map(|n| Some(secs(n))));
    assert_eq!((dedup.horizon(), queue.ttl()), (secs(6), secs(7)));
}

#[test]
fn a_users_generic_code_meets_none_of_the_crates_private_names() {
    trait Driven {
        type Engine: Default;
    }
    impl Driven for Window<u8> {
        type Engine = u8;
    }
    fn engine<S: Store + Driven>(_: &S) -> S::Engine {
        S::Engine::default()
    }
    fn describe<V>(view: &WindowView<V>) -> String {
        format!("{view:?}")
    }
    let window = Window::<u8>::builder().max_len(1).build().unwrap();
    assert_eq!(engine(&window), 0);
    assert!(describe(&window.read()).contains("len: 0"));
}

#[test]
fn a_clock_can_be_chosen_at_run_time() {
    let clock: Box<dyn transom::Clock> = Box::new(ManualClock::new(at(7)));
    assert!(transom::Clock::is_monotonic(&clock));
    let dedup = Dedup::<u8>::builder(secs(1)).clock(clock).build().unwrap();
    assert_eq!(dedup.now(), at(7));
}
