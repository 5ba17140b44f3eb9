//! Writes bound a store whose listener adds many entries for one that leaves, although its sweeps stop at a limit.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use transom::{
    ManualClock, RollupMap, Store, Totals, TtlMap, TtlQueue, Window, WindowMap, WindowSet,
};

use crate::common::{Listener, alone, reentrant, secs, sized};

/// The test writes the ids below this, one a second. The listener writes the others.
const PARENTS: u64 = sized(20_000, 2_400);
/// The ids that the listener writes when a parent leaves.
const CHILDREN: u64 = 100;
/// Entries live this many seconds.
const LIFE: u64 = 10;
/// Sweeps with these limits remove less than the listener adds.
const LIMITS: &[usize] = &[1, 8, 40];

#[track_caller]
fn assert_bounded<S: Store>(
    limits: &[usize],
    build: fn(ManualClock, Listener) -> S,
    write: fn(&S, u64),
) {
    for &limit in limits {
        let (clock, next_child) = (ManualClock::default(), AtomicU64::new(PARENTS));
        let add_children = move |store: &S, id| {
            if id < PARENTS {
                let first = next_child.fetch_add(CHILDREN, Relaxed);
                (first..first + CHILDREN).for_each(|child| write(store, child));
            }
        };
        let store = reentrant(|left| build(clock.clone(), left), add_children);
        let tick = |parent| {
            write(&store, parent);
            clock.advance(secs(1));
            _ = store.sweep_at_most(limit);
            store.stats().resident
        };
        // Debt builds up and fades, so the size swings. This is the median of the last third.
        let mut sizes = Vec::from_iter((0..PARENTS).map(tick)).split_off(PARENTS as usize / 3 * 2);
        sizes.sort_unstable();
        let (held, live) = (sizes[sizes.len() / 2], LIFE * CHILDREN);
        assert!(held <= 10 * live, "{held} held at a limit of {limit}");
        let accepted = store.stats().accepted;
        assert!(accepted > PARENTS * CHILDREN / 2, "{accepted} written");
    }
}

#[test]
fn capped_sweeps_leave_a_map_bounded() {
    assert_bounded(
        LIMITS,
        |clock, left| {
            let builder = TtlMap::builder().expire_after_write(secs(LIFE));
            let builder = builder.on_remove(move |notice| left(*notice.key()));
            builder.clock(clock).build().unwrap()
        },
        |map, id| map.insert(id, ()),
    );
}

#[test]
fn capped_sweeps_leave_a_queue_bounded() {
    assert_bounded(
        LIMITS,
        |clock, left| {
            let builder = TtlQueue::builder(secs(LIFE)).clock(clock);
            let builder = builder.on_expire(move |item| left(item.into_value()));
            builder.build().unwrap()
        },
        |queue, id| _ = queue.push(id).unwrap(),
    );
}

#[test]
fn capped_sweeps_leave_a_set_bounded() {
    assert_bounded(
        LIMITS,
        |clock, left| {
            let builder = WindowSet::builder().max_age(secs(LIFE)).clock(clock);
            let builder = builder.on_remove(move |notice| left(*notice.key()));
            builder.build().unwrap()
        },
        |set, id| _ = set.insert(id),
    );
}

#[test]
fn capped_sweeps_leave_a_window_bounded() {
    // Under a lower limit a trim reports a whole period of parents, and all their children are live at once. The size
    // is then bounded, but higher. At 40, another test's thread that holds up freeing can start that too.
    let build = |clock, left: Listener| {
        let builder = Window::builder().max_age(secs(LIFE)).clock(clock);
        let builder = builder.on_remove(move |notice| left(*notice.value()));
        builder.build().unwrap()
    };
    alone(|| assert_bounded(&[40, 60], build, |window, id| window.insert(id)));
}

#[test]
fn capped_sweeps_leave_a_window_map_bounded() {
    let build = |clock, left: Listener| {
        let builder = WindowMap::<u64, u64>::builder().max_age(secs(LIFE));
        let builder = builder.on_remove(move |notice| left(*notice.value()));
        builder.clock(clock).build().unwrap()
    };
    assert_bounded(LIMITS, build, |map, id| _ = map.insert(&id, id));
    // A parent's children share a key, and so a timer.
    assert_bounded(LIMITS, build, |map, id| {
        let sibling = id.saturating_sub(PARENTS) % CHILDREN;
        _ = map.insert(&(id - sibling), id);
    });
}

#[test]
fn capped_sweeps_leave_a_rollup_map_bounded() {
    assert_bounded(
        LIMITS,
        |clock, left| {
            let builder = RollupMap::<u64, u64, Totals<u64>>::builder(secs(LIFE), secs(1));
            let builder = builder.on_remove(move |notice| left(*notice.key()));
            builder.clock(clock).build().unwrap()
        },
        |map, id| map.insert(&id, 1),
    );
}
