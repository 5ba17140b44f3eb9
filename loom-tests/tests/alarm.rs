//! A sweeper that is going to sleep, against a write that brings the next deadline forward.
//!
//! The sweeper's own thread is a real one, which loom cannot run. So this file compiles the shipped
//! layers below it as its own modules, to reach a store's alarm, and takes the sweeper's two steps.
//! It has no test harness, which would also run those layers' unit tests.
#![allow(unexpected_cfgs)]

#[path = "../../src"]
#[allow(unused)]
mod shipped {
    pub mod base;
    pub mod engines;
    pub mod keyed;
    pub mod per_cpu;
    pub mod reclaim;
    pub mod series;
    pub mod stores;
}

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use shipped::base::public::*;
use shipped::stores::*;
use shipped::{base, engines, keyed, per_cpu, reclaim, series, stores};
use transom_loom_tests::{FixedHasher, model, spawn, unexplored};

use base::time::Deadline;
use stores::common::Engine;

const SOON: Duration = Duration::from_secs(1);
const LATER: Duration = Duration::from_secs(1_000);

/// `write` adds an entry that is due at `SOON`. The sweeper must see it, or be woken.
fn assert_not_missed<S: Store>(store: S, write: impl FnOnce(&S) + Send + 'static) {
    assert_seen_or_woken(store, write, |engine| {
        engine.alarm().set(engine.next_deadline());
        engine.next_deadline() <= Deadline::at(Timestamp::MIN + SOON)
    });
}

/// `fall_asleep` sets the alarm, looks once more, and says whether it saw what `write` did.
fn assert_seen_or_woken<S: Store>(
    store: S,
    write: impl FnOnce(&S) + Send + 'static,
    fall_asleep: impl FnOnce(&dyn Engine) -> bool,
) {
    let woken = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&woken);
    let wake: Arc<dyn Fn() + Send + Sync> = Arc::new(move || flag.store(true, Ordering::Relaxed));
    let engine = store.engine().clone();
    unexplored(|| engine.alarm().subscribe(&wake));

    let writer = spawn(move || write(&store));
    let seen = fall_asleep(engine.erased());
    writer.join();
    assert!(seen || woken.load(Ordering::Relaxed));
}

fn a_maps_earlier_deadline_is_not_missed() {
    for with_an_entry in [false, true] {
        model(move || {
            let builder = TtlMap::<u64, u64>::builder().expire_after_write(LATER);
            let builder = builder
                .clock(ManualClock::default())
                .hasher(FixedHasher::Identity);
            let map = unexplored(|| builder.build().unwrap());
            if with_an_entry {
                unexplored(|| map.insert(0, 0));
            }
            assert_not_missed(map, |map| map.insert_with_ttl(1, 1, SOON));
        });
    }
}

fn a_queues_earlier_deadline_is_not_missed() {
    model(|| {
        let builder = TtlQueue::<u64>::builder(LATER).clock(ManualClock::default());
        let queue = unexplored(|| builder.build().unwrap());
        unexplored(|| queue.push(0).unwrap());
        assert_not_missed(queue, |queue| assert!(queue.push_with_ttl(1, SOON).is_ok()));
    });
}

fn an_idle_stores_garbage_is_not_missed() {
    model(|| {
        let builder = TtlMap::<u64, Box<u64>>::builder().expire_after_write(LATER);
        let builder = builder.delivery(Delivery::OnSweep);
        let builder = builder
            .clock(ManualClock::default())
            .hasher(FixedHasher::Identity);
        let map = unexplored(|| builder.build().unwrap());
        unexplored(|| map.insert(0, Box::new(0)));
        unexplored(|| map.sweep());
        assert_eq!(unexplored(|| map.stats()).unfreed, 0);
        let overwrite = |map: &TtlMap<_, _, _>| map.insert(0, Box::new(1));
        assert_seen_or_woken(map, overwrite, |engine| {
            engine.alarm().set(Deadline::NEVER);
            engine.unfreed() > 0
        });
    });
}

/// Takes as much of the harness's command line as scripts/mutate needs: `--list`, and names.
fn main() {
    let models: [(&str, fn()); 3] = [
        (
            "an_idle_stores_garbage_is_not_missed",
            an_idle_stores_garbage_is_not_missed,
        ),
        (
            "a_maps_earlier_deadline_is_not_missed",
            a_maps_earlier_deadline_is_not_missed,
        ),
        (
            "a_queues_earlier_deadline_is_not_missed",
            a_queues_earlier_deadline_is_not_missed,
        ),
    ];
    let (flags, names): (Vec<_>, Vec<_>) = std::env::args()
        .skip(1)
        .partition(|argument| argument.starts_with('-'));
    for (name, model) in models {
        if flags.iter().any(|flag| flag == "--list") {
            println!("{name}: test");
        } else if names.is_empty() || names.iter().any(|part| name.contains(part)) {
            model();
            println!("test {name} ... ok");
        }
    }
}
