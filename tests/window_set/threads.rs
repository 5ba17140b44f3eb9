//! Racing calls, with every member accounted for.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;
use std::{iter, thread};

use fastrand::Rng;
use transom::{Cause, ManualClock, Timestamp, WindowSet};

use crate::Rig;
use crate::common::{Ledger, Tracked, Tracker, at, on_threads, secs};

const THREADS: u64 = 4;

fn race(work: impl Fn(u64) + Sync) {
    thread::scope(|scope| {
        for thread in 0..THREADS {
            let work = &work;
            scope.spawn(move || work(thread));
        }
    });
}

#[test]
fn each_stay_of_a_member_ends_once() {
    const NAMES: u64 = 64;
    const MAX_LEN: usize = 24;
    let (tracker, clock) = (Tracker::new(), ManualClock::default());
    // By member, the inserts that returned `true` minus the notices.
    let balances = Arc::new([const { AtomicI64::new(0) }; NAMES as usize]);
    let books = Arc::clone(&balances);
    let set = WindowSet::<Tracked>::builder()
        .max_age(secs(8))
        .max_len(MAX_LEN)
        .clock(clock.clone())
        .on_remove(move |notice| _ = books[notice.value().get() as usize].fetch_sub(1, Relaxed))
        .build()
        .unwrap();
    race(|thread| {
        let mut rng = Rng::with_seed(thread);
        for _ in 0..10_000 {
            let (name, earlier) = (rng.u64(..NAMES), set.now() - secs(rng.u64(..10)));
            let member = tracker.make(name);
            let mut joined = false;
            match rng.u8(..100) {
                0..40 => joined = set.insert(member),
                40..60 => joined = set.overwrite_at(earlier, member).unwrap_or(false),
                60..75 => joined = set.insert_with_ttl(member, secs(rng.u64(..20))),
                75..85 => _ = set.remove(&member),
                85..93 => clock.advance(secs(1)),
                93 => set.trim_before(earlier),
                94 => set.trim_to_len(10),
                95 => _ = set.sweep_at_most(8),
                _ => {
                    let view = set.read();
                    let shown: Vec<_> = view
                        .iter()
                        .map(|(time, member)| (time, member.get()))
                        .collect();
                    let distinct: HashSet<_> = shown.iter().map(|(_, name)| name).collect();
                    // Those that moved behind the walk come last, in order among themselves.
                    let runs = shown.chunk_by(|a, b| a.0 <= b.0).count();
                    assert!(runs <= 2 && distinct.len() == shown.len());
                }
            }
            balances[name as usize].fetch_add(joined.into(), Relaxed);
        }
    });
    set.sweep();
    let shown: HashSet<_> = set.read().iter().map(|(_, member)| member.get()).collect();
    for name in 0..NAMES {
        let is_live = set.contains(&tracker.make(name));
        assert_eq!(
            (balances[name as usize].load(Relaxed), shown.contains(&name)),
            (is_live.into(), is_live)
        );
    }
    let stats = set.stats();
    assert!(shown.len() <= MAX_LEN && stats.overflowed * stats.expired * stats.removed > 0);
    assert_eq!(
        (stats.resident, stats.replaced, set.len()),
        (shown.len() as u64, 0, shown.len())
    );

    // The count behind the bound has not drifted.
    (100..200).for_each(|name| _ = set.insert(tracker.make(name)));
    assert_eq!(set.read().len(), MAX_LEN);
    drop(set);
    tracker.assert_all_dropped();
}

#[test]
fn racing_inserts_leave_exactly_the_newest() {
    const EACH: u64 = 5_000;
    let ledger = Ledger::new();
    let book = ledger.clone();
    let set = WindowSet::<u64>::builder()
        .max_len(100)
        .clock(ManualClock::new(at(THREADS * EACH)))
        .on_remove(move |notice| book.leave(*notice.value(), notice.cause()))
        .build()
        .unwrap();
    race(|thread| {
        for id in (0..EACH).map(|step| step * THREADS + thread) {
            assert_eq!(set.insert_at(at(id), id), Ok(true));
            ledger.accept(id);
        }
    });
    let newest: Vec<_> = (THREADS * EACH - 100..THREADS * EACH).collect();
    assert!(set.read().iter().map(|(_, id)| id).eq(&newest));
    set.sweep();
    assert_eq!(ledger.resident(), newest);
    ledger.assert_agrees(&set.stats());
}

#[test]
fn a_set_that_is_never_over_its_bound_pushes_nobody_out() {
    let rig = Rig::new(|builder| builder.max_len(THREADS as usize));
    race(|thread| {
        for step in 0..5_000 {
            // Each thread has one live member at a time, and loses it by removal or by expiry.
            let member = step * THREADS + thread;
            assert!(rig.set.insert(member));
            if step % 2 == 0 {
                assert!(rig.set.remove(&member));
            } else {
                assert!(!rig.set.insert_until(member, at(0)));
            }
        }
    });
    rig.set.sweep();
    assert_eq!(rig.set.stats().gone_by(Cause::Overflow), 0);
}

#[test]
fn a_walk_shows_every_member_that_stays_put() {
    let (rig, over) = (
        Rig::new(|builder| builder.max_age(secs(1 << 30))),
        AtomicBool::new(false),
    );
    (0..400).for_each(|member| _ = rig.set.insert(member));
    let view = rig.set.read();
    race(|thread| {
        if thread < 2 {
            // The two walkers share one view.
            let walks = (0..20).map(|_| {
                view.iter()
                    .map(|(_, member)| *member)
                    .filter(|member| member % 2 == 0)
                    .collect()
            });
            let walks: Vec<Vec<_>> = walks.collect();
            over.store(true, Relaxed);
            assert!(
                walks
                    .into_iter()
                    .all(|walk| walk.into_iter().eq((0..400).step_by(2)))
            );
        }
        let mut rng = Rng::with_seed(thread);
        while !over.load(Relaxed) {
            rig.clock.advance(secs(1));
            rig.set.insert(rng.u64(..200) * 2 + 1);
        }
    });
}

#[test]
fn racing_pops_take_each_member_once_and_in_order() {
    const MEMBERS: u64 = 4_000;
    let rig = Rig::new(|builder| builder.max_age(Duration::MAX));
    // Half are in a strand, and half are ahead of the clock.
    rig.go_to(MEMBERS / 2);
    (0..MEMBERS).for_each(|member| _ = rig.set.overwrite_at(at(member), member));
    let shares = on_threads(THREADS, |_| {
        Vec::from_iter(iter::from_fn(|| rig.set.pop_until(at(MEMBERS))))
    });
    assert!(shares.iter().all(|share| share.is_sorted()));
    let mut taken = shares.concat();
    taken.sort_unstable();
    assert!(taken.into_iter().eq((0..MEMBERS).map(|n| (at(n), n))));
    rig.set.sweep();
    let mut heard = rig.heard();
    heard.sort_unstable_by_key(|&(member, ..)| member);
    assert!((heard.into_iter()).eq((0..MEMBERS).map(|n| (n, Cause::Removed, n))));
}

#[test]
fn each_stay_is_popped_once_under_its_last_timestamp_while_a_thread_moves_members() {
    const NAMES: u64 = 8;
    const DUE: u64 = 1 << 20;
    let rig = Rig::new(|builder| builder.max_age(Duration::MAX));
    let over = AtomicBool::new(false);
    // Thread 0 gives the last write of each stay, and the others what they took.
    let mut lists = on_threads(THREADS, |thread| {
        let (mut list, mut rng) = (Vec::new(), Rng::with_seed(1));
        if thread > 0 {
            while !over.load(Relaxed) {
                list.extend(rig.set.pop_until(at(DUE)));
            }
            return list;
        }
        let mut latest = HashMap::new();
        for step in 0..5_000 {
            // Each write has a timestamp of its own, and half of them are due.
            let (name, time) = (rng.u64(..NAMES), at(rng.u64(..256) << 13 | step));
            let is_new = rig.set.overwrite_at(time, name).unwrap();
            let ended = latest.insert(name, time).filter(|_| is_new);
            list.extend(ended.map(|time| (time, name)));
        }
        over.store(true, Relaxed);
        list.extend(latest.into_iter().map(|(name, time)| (time, name)));
        list
    });
    let (mut written, mut taken) = (lists.swap_remove(0), lists.concat());
    assert!(taken.iter().all(|&(time, _)| time <= at(DUE)));
    taken.extend(iter::from_fn(|| rig.set.pop_until(Timestamp::MAX)));
    written.sort_unstable();
    taken.sort_unstable();
    assert_eq!(taken, written);
}
