//! Garbage levels off, however much of it a listener or a destructor makes for each outside write.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use transom::{
    ManualClock, Rollup, Store, Summary, Timestamp, TtlMap, TtlQueue, Window, WindowMap, WindowSet,
};

use crate::common::{Listener, alone, reentrant, secs};
use crate::listeners::assert_levels_off;

/// The test writes the ids below this, one a second. The listener's steps have the others.
const FIRST_CHILD: u64 = 1 << 40;
/// Entries live this many seconds.
const LIFE: u64 = 10;

#[derive(Clone, Copy)]
struct Load {
    seconds: u64,
    /// The listener's steps for each of the test's entries that leaves.
    steps: u64,
    /// The limit of the sweep that each second has, if it has one.
    sweep: Option<usize>,
}

const UNSWEPT: Load = Load {
    seconds: 600,
    steps: 2_500,
    sweep: None,
};
const SWEPT: Load = Load {
    sweep: Some(8),
    ..UNSWEPT
};

impl Load {
    #[track_caller]
    fn assert_levels_off<S: Store>(
        self,
        build: impl FnOnce(ManualClock, Listener) -> S,
        write: fn(&S, u64),
        step: fn(&S, u64),
    ) {
        let (clock, taken) = (ManualClock::default(), Arc::new(AtomicU64::new(0)));
        let count = Arc::clone(&taken);
        let take_steps = move |store: &S, id| {
            if id < FIRST_CHILD {
                let first = FIRST_CHILD + count.fetch_add(self.steps, Relaxed);
                (first..first + self.steps).for_each(|child| step(store, child));
            }
        };
        let store = reentrant(|left| build(clock.clone(), left), take_steps);
        assert_levels_off(self.seconds, |id| {
            write(&store, id);
            clock.advance(secs(1));
            self.sweep.map(|limit| store.sweep_at_most(limit));
        });
        let taken = taken.load(Relaxed);
        assert!(taken > self.seconds * self.steps / 2, "{taken} steps");
    }
}

fn overwrite_a_hundred_keys(load: Load) {
    load.assert_levels_off(
        |clock, left| {
            let builder = TtlMap::builder().expire_after_write(secs(LIFE));
            let builder = builder.on_remove(move |notice| left(*notice.key()));
            builder.clock(clock).build().unwrap()
        },
        |map, id| map.insert(id, id.to_string()),
        |map, id| map.insert(FIRST_CHILD + id % 100, id.to_string()),
    );
}

#[test]
fn a_listener_that_overwrites_thousands_of_values() {
    alone(|| overwrite_a_hundred_keys(UNSWEPT));
}

#[test]
fn a_listener_that_overwrites_more_than_capped_sweeps_free() {
    alone(|| overwrite_a_hundred_keys(SWEPT));
}

#[test]
fn a_listener_that_removes_keys_long_before_their_timers() {
    let add_and_remove = |map: &WindowMap<u64, u64>, id| {
        map.insert(&id, id);
        map.remove(&id);
    };
    let build = |clock, left: Listener| {
        let builder = WindowMap::builder().max_age(secs(86_400)).clock(clock);
        let builder = builder.on_remove(move |notice| left(*notice.key()));
        builder.build().unwrap()
    };
    let load = Load {
        seconds: 1_200,
        steps: 1_200,
        ..SWEPT
    };
    alone(|| load.assert_levels_off(build, add_and_remove, add_and_remove));
}

#[test]
#[cfg_attr(debug_assertions, ignore = "takes minutes unoptimized")]
fn a_listener_that_fills_a_large_key_and_removes_it() {
    let load = Load {
        seconds: 200,
        steps: 120_000,
        sweep: Some(1),
    };
    let build = |clock, left: Listener| {
        let builder = WindowMap::<u64, Box<u64>>::builder().max_age(secs(LIFE));
        let builder = builder.on_remove(move |notice| left(*notice.key()));
        builder.clock(clock).build().unwrap()
    };
    let step = |map: &WindowMap<u64, Box<u64>>, id| {
        map.insert(&FIRST_CHILD, Box::new(id));
        if id % 20_000 == 0 {
            map.remove(&FIRST_CHILD);
        }
    };
    alone(|| load.assert_levels_off(build, |map, id| _ = map.insert(&id, Box::new(id)), step));
}

#[test]
fn a_listener_that_pushes_items_and_takes_them_back() {
    alone(|| {
        SWEPT.assert_levels_off(
            |clock, left| {
                let builder = TtlQueue::builder(secs(LIFE)).clock(clock);
                let builder = builder.on_expire(move |item| left(item.into_value()));
                builder.build().unwrap()
            },
            |queue, id| _ = queue.push(id).unwrap(),
            |queue, id| _ = queue.take(queue.push_with_ttl(id, secs(86_400)).unwrap()),
        );
    });
}

#[test]
#[cfg_attr(debug_assertions, ignore = "takes minutes unoptimized")]
fn a_listener_whose_views_are_the_last_to_hold_its_members() {
    type Set = WindowSet<Box<u64>>;
    thread_local!(static VIEWS: RefCell<VecDeque<Box<dyn std::any::Any>>> = RefCell::default());

    let step = |set: &Set, id| {
        set.insert(Box::new(id));
        if id % 1_000 == 0 {
            let view = set.read();
            assert!(view.iter().count() > 0);
            (id - 999..=id).for_each(|id| _ = set.remove(&id));
            // The view outlasts the set's own hold on them.
            VIEWS.with_borrow_mut(|views| {
                views.push_front(Box::new(view));
                views.truncate(600);
            });
        }
    };
    let build = |clock, left: Listener| {
        let builder = Set::builder().max_age(secs(LIFE)).clock(clock);
        let builder = builder.on_remove(move |notice| left(**notice.key()));
        builder.build().unwrap()
    };
    let load = Load {
        seconds: 2_000,
        steps: 4_000,
        sweep: Some(1),
    };
    alone(|| load.assert_levels_off(build, |set, id| _ = set.insert(Box::new(id)), step));
}

#[test]
fn a_listener_that_overflows_a_window_of_values_with_destructors() {
    let load = Load {
        seconds: 8_000,
        steps: 500,
        sweep: None,
    };
    let write = |window: &Window<Box<u64>>, id| window.insert(Box::new(id));
    let build = |clock, left: Listener| {
        let builder = Window::<Box<u64>>::builder().max_len(100).clock(clock);
        let builder = builder.on_remove(move |notice| left(**notice.value()));
        builder.build().unwrap()
    };
    alone(|| load.assert_levels_off(build, write, write));
}

#[test]
fn a_destructor_that_fills_its_rollup() {
    /// It calls the listener as it is dropped.
    struct Value(u64, Option<Arc<Listener>>);

    impl Drop for Value {
        fn drop(&mut self) {
            self.1.iter().for_each(|left| left(self.0));
        }
    }

    #[derive(Clone, Default)]
    struct Nothing;

    impl Summary<Value> for Nothing {
        fn add(&mut self, _: Timestamp, _: &Value) {}

        fn merge(&mut self, _: &Self) {}
    }

    thread_local!(static LEFT: RefCell<Option<Arc<Listener>>> = RefCell::default());
    let load = Load {
        seconds: 24_000,
        steps: 500,
        sweep: None,
    };
    alone(|| {
        load.assert_levels_off(
            |clock, left| {
                LEFT.set(Some(Arc::new(left)));
                let builder = Rollup::<Value, Nothing>::builder(secs(LIFE), secs(1));
                builder.clock(clock).build().unwrap()
            },
            |rollup, id| rollup.insert(Value(id, LEFT.with_borrow(Clone::clone))),
            |rollup, id| rollup.insert(Value(id, None)),
        );
    });
}
