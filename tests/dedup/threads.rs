//! Many threads at once.

use std::collections::HashSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use transom::{Dedup, ManualClock, Rejection};

use crate::common::{Hashing, Yielding, at, on_threads, secs};

#[test]
fn each_id_is_first_exactly_once_while_older_ones_expire() {
    for (hashing, ids) in [(Hashing::Spread, 30_000), (Hashing::Colliding, 5_000)] {
        let clock = ManualClock::default();
        let builder = Dedup::<u64>::builder(secs(150)).hasher(hashing);
        let dedup = builder.clock(Yielding(clock.clone())).build().unwrap();
        let cursor = AtomicU64::new(0);
        let firsts = on_threads(4, |_| {
            let mut firsts = Vec::new();
            // Every id is offered before the clock reaches it, and again around its deadline.
            while let id = cursor.load(Relaxed)
                && id < ids
            {
                for id in [id, id.saturating_sub(fastrand::u64(148..152))] {
                    if dedup.insert_at(&id, at(id)) == Ok(true) {
                        firsts.push(id);
                    }
                }
                cursor.fetch_max(id + 1, Relaxed);
                clock.advance_to(at(id));
                if id % 97 == 0 {
                    dedup.sweep_at_most(20);
                }
            }
            firsts
        });
        let mut firsts = firsts.concat();
        firsts.sort_unstable();
        assert!(firsts.into_iter().eq(0..ids));
        dedup.sweep();
        let stats = dedup.stats();
        assert_eq!(
            (stats.accepted, stats.expired, dedup.len()),
            (ids, ids - 150, 150)
        );
    }
}

#[test]
fn racing_threads_fill_the_capacity_and_no_more() {
    let clock = ManualClock::default();
    let builder = Dedup::<u64>::builder(secs(10)).max_len(100);
    let dedup = builder.clock(Yielding(clock.clone())).build().unwrap();
    for _ in 0..40 {
        let is_first = |id: &u64| dedup.insert(id) == Ok(true);
        let mut firsts = on_threads(4, |_| (0..200).filter(is_first).collect::<Vec<_>>()).concat();
        assert!(firsts.len() <= 100);
        // Calls in flight may have counted as used. At rest none does.
        firsts.extend((0..200).filter(is_first));
        assert_eq!(
            (firsts.len(), firsts.iter().collect::<HashSet<_>>().len()),
            (100, 100)
        );
        assert_eq!(dedup.insert(&200), Err(Rejection::Full));
        clock.advance(secs(10));
    }
}

/// One random call. Returns how many ids it added and removed.
fn call(dedup: &Dedup<u64>, clock: &ManualClock) -> (u64, u64) {
    let id = fastrand::u64(..60);
    match fastrand::u8(..40) {
        0 => dedup.sweep(),
        1 => clock.advance(secs(1)),
        2 => dedup.set_horizon(secs(fastrand::u64(1..5))).unwrap(),
        3 => _ = (dedup.stats(), dedup.contains(&id)),
        4..12 => return (0, dedup.remove(&id).into()),
        12..20 => {
            return (
                (dedup.insert_at(&id, clock.now() - secs(1)) == Ok(true)).into(),
                0,
            );
        }
        _ => return ((dedup.insert(&id) == Ok(true)).into(), 0),
    }
    (0, 0)
}

/// Has `run` make random calls on a small store, and accounts for each.
fn account(run: impl FnOnce(&(dyn Fn() + Sync))) {
    let clock = ManualClock::default();
    let builder = Dedup::<u64>::builder(secs(4)).max_len(30);
    let dedup = builder.clock(clock.clone()).build().unwrap();
    let (added, removed) = (AtomicU64::new(0), AtomicU64::new(0));
    run(&|| {
        let (more, fewer) = call(&dedup, &clock);
        added.fetch_add(more, Relaxed);
        removed.fetch_add(fewer, Relaxed);
    });
    clock.advance(secs(4));
    dedup.sweep();
    let (stats, added, removed) = (dedup.stats(), added.into_inner(), removed.into_inner());
    assert_eq!(
        (stats.accepted, stats.removed, stats.expired),
        (added, removed, added - removed)
    );
    assert_eq!(
        (0..99).filter(|id| dedup.insert(id) == Ok(true)).count(),
        30
    );
}

#[test]
fn every_id_is_accounted_for() {
    account(|call| _ = on_threads(4, |_| (0..20_000).for_each(|_| call())));
}

#[cfg(unix)]
#[test]
fn a_stopped_thread_stops_no_call() {
    account(|call| crate::common::stopped::check(|_| call(), |_| (0..200).for_each(|_| call())));
}

#[test]
fn batches_and_single_inserts_find_each_id_first_once_in_a_large_store() {
    let clock = ManualClock::default();
    let builder = Dedup::<u64>::builder(secs(15_000));
    let dedup = builder.clock(clock.clone()).build().unwrap();
    let firsts = on_threads(4, |thread| {
        let mut firsts = Vec::new();
        for start in (0..60_000).step_by(50) {
            let ids = Vec::from_iter(start..start + 50);
            let answers = match thread % 2 {
                0 => dedup.insert_all_at(ids.iter().map(|id| (id, at(*id)))),
                _ => ids.iter().map(|id| dedup.insert_at(id, at(*id))).collect(),
            };
            firsts.extend(
                ids.iter()
                    .zip(answers)
                    .filter(|id| id.1 == Ok(true))
                    .map(|id| *id.0),
            );
            clock.advance_to(at(start + 49));
        }
        firsts
    });
    let mut firsts = firsts.concat();
    firsts.sort_unstable();
    assert!(firsts.into_iter().eq(0..60_000));
    dedup.sweep();
    assert_eq!((dedup.len(), dedup.stats().expired), (15_000, 45_000));
}
