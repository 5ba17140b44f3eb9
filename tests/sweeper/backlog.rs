//! With no sweeper, writes work off a great backlog of notices, and none takes more than a share.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use transom::{Cause, ManualClock, Store, TtlMap, TtlQueue, Window, WindowMap};

use crate::common::{Listener, reentrant, secs, sized};

const BACKLOG: u64 = sized(1_000_000, 30_000);
/// The most listeners that one call may run.
const SHARE: u64 = 1_000;

#[derive(Clone, Default)]
struct Notices(Arc<AtomicU64>);

impl Notices {
    fn add_one(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    fn count(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Makes calls until there have been `total` notices.
    #[track_caller]
    fn assert_shared(&self, total: u64, call: impl FnMut(u64)) {
        self.assert_shares_of(SHARE, total, call);
    }

    #[track_caller]
    fn assert_shares_of(&self, share: u64, total: u64, mut call: impl FnMut(u64)) {
        let mut calls = 0;
        while self.count() < total {
            let before = self.count();
            call(calls);
            let ran = self.count() - before;
            assert!(ran <= share, "call {calls} ran {ran} listeners");
            calls += 1;
            assert!(calls <= total / 2, "{} notices came", self.count());
        }
    }

    fn queue(&self, clock: &ManualClock) -> transom::TtlQueueBuilder<u64> {
        let notices = self.clone();
        let builder = TtlQueue::builder(secs(10)).clock(clock.clone());
        builder.on_expire(move |_| notices.add_one())
    }
}

#[test]
fn pops_share_what_expired_behind_a_stalled_consumer() {
    let (notices, clock) = (Notices::default(), ManualClock::default());
    let queue = notices.queue(&clock).build().unwrap();
    let tickets: Vec<_> = (0..BACKLOG).map(|n| queue.push(n).unwrap()).collect();
    clock.advance(secs(5));
    for &ticket in tickets.iter().step_by(20) {
        assert!(queue.renew(ticket) && queue.take(ticket).is_some());
    }
    clock.advance(secs(5));
    notices.assert_shared(BACKLOG / 20 * 19, |_| assert_eq!(queue.pop(), None));
}

#[test]
fn calls_of_len_share_what_they_find_expired() {
    let (notices, clock) = (Notices::default(), ManualClock::default());
    let queue = notices.queue(&clock).build().unwrap();
    (0..BACKLOG).for_each(|n| _ = queue.push(n));
    clock.advance(secs(10));
    notices.assert_shared(BACKLOG, |_| assert_eq!(queue.len(), 0));
}

#[test]
fn a_window_works_off_a_burst_in_few_writes() {
    const LONGEST_RUN: u64 = 4_096;
    for is_same_shard in [true, false] {
        let (notices, clock) = (Notices::default(), ManualClock::default());
        let count = notices.clone();
        let builder = Window::builder().max_age(secs(10)).clock(clock.clone());
        let window = builder.on_remove(move |_| count.add_one()).build().unwrap();
        let (mut first, mut second) = (window.writer(), window.writer());
        (0..BACKLOG).for_each(|n| first.insert(n));
        clock.advance(secs(10));
        let writer = if is_same_shard {
            &mut first
        } else {
            &mut second
        };
        // The first trim comes after a period that suited the burst.
        while notices.count() == 0 {
            writer.insert(0);
        }
        let mut writes = 0;
        // A trim takes twice the period, which grows to 1,024 with the entries that these writes add.
        notices.assert_shares_of(2_048, BACKLOG - LONGEST_RUN, |n| {
            writer.insert(n);
            writes = n;
        });
        assert!(writes <= BACKLOG / 100, "{writes} writes");
        // Most trims of a large window take whole runs, so the last entries may wait for one that is exact.
        notices.assert_shares_of(LONGEST_RUN, BACKLOG, |n| writer.insert(n));
    }
}

#[test]
fn stores_with_timers_work_off_a_burst_in_few_writes() {
    const BURST: u64 = sized(1_000_000, 120_000);
    fn check<S: Store>(store: S, clock: &ManualClock, write: impl Fn(&S, u64)) {
        (0..BURST).for_each(|n| write(&store, n));
        clock.advance(secs(10));
        (0..BURST / 3).for_each(|n| write(&store, BURST + n));
        let expired = store.stats().expired;
        assert!(expired > BURST * 3 / 4, "{expired} in {store:?}");
    }
    let clock = ManualClock::default();
    let queue = Notices::default().queue(&clock).build().unwrap();
    check(queue, &clock, |queue, n| _ = queue.push(n));
    let builder = WindowMap::<u64, u64>::builder().max_age(secs(10));
    let map = builder.clock(clock.clone()).build().unwrap();
    check(map, &clock, |map, n| _ = map.insert(&n, n));
}

#[test]
fn the_timers_that_one_write_fires_do_not_grow_with_the_store() {
    const KEYS: u64 = 600_000;
    let clock = ManualClock::default();
    let builder = WindowMap::<u64, u64>::builder().max_age(secs(10));
    let map = builder.clock(clock.clone()).build().unwrap();
    (0..KEYS).for_each(|n| _ = map.insert(&n, n));
    clock.advance(secs(100));
    let mut expired = 0;
    for n in KEYS..KEYS + 50_000 {
        _ = map.insert(&n, n);
        let before = std::mem::replace(&mut expired, map.stats().expired);
        // 128 of its own slot's, and as many of a quiet one's.
        assert!(expired - before <= 256, "{} at once", expired - before);
    }
    assert!(expired > KEYS / 4, "{expired}");
}

#[test]
fn the_timers_that_a_sweep_moves_add_nothing_to_the_next_write() {
    const BUSY: u64 = 100_000;
    const IDLE: u64 = 20_000;
    let clock = ManualClock::default();
    let builder = WindowMap::<u64, u64>::builder().max_age(secs(10));
    let map = builder.clock(clock.clone()).build().unwrap();
    // The busy keys' timers come first, and find later deadlines.
    for keys in [0..BUSY, BUSY..BUSY + IDLE, 0..BUSY] {
        keys.for_each(|n| _ = map.insert(&n, n));
        clock.advance(secs(4));
    }
    clock.advance(secs(3));
    _ = map.sweep_at_most(BUSY as usize);
    let mut expired = map.stats().expired;
    for n in BUSY + IDLE..2 * BUSY {
        _ = map.insert(&n, n);
        let before = std::mem::replace(&mut expired, map.stats().expired);
        assert!(expired - before <= 256, "{} at once", expired - before);
    }
    assert!(expired >= BUSY + IDLE, "{expired}");
}

/// Lets the queue's items expire, and pushes until one push has trimmed.
#[track_caller]
fn assert_next_trim_is_small(queue: &TtlQueue<u64>, clock: &ManualClock) {
    clock.advance(secs(10));
    let before = queue.stats().expired;
    while queue.stats().expired == before {
        queue.push(0).unwrap();
    }
    let expired = queue.stats().expired - before;
    assert!(expired <= 300, "{expired} at once");
}

#[test]
fn what_listeners_push_during_a_sweep_adds_nothing_to_the_next_write() {
    const ITEMS: u64 = 60_000;
    for limit in [usize::MAX, ITEMS as usize - 1] {
        let clock = ManualClock::default();
        let build = |left: Listener| {
            let builder = TtlQueue::builder(secs(10)).clock(clock.clone());
            let builder = builder.on_expire(move |item| left(item.into_value()));
            builder.build().unwrap()
        };
        let queue = reentrant(build, |queue, item| _ = queue.push(item).unwrap());
        (0..ITEMS).for_each(|n| _ = queue.push(n));
        clock.advance(secs(10));
        _ = queue.sweep_at_most(limit);
        assert_next_trim_is_small(&queue, &clock);
    }
}

#[test]
fn what_listeners_overwrite_does_not_make_one_write_take_the_backlog() {
    const KEYS: u64 = 5_000;
    const COUNTERS: u64 = 200;
    // Under a limit of zero the writes run every listener.
    for limit in [0, 2_000] {
        let (notices, clock) = (Notices::default(), ManualClock::default());
        let build = |expired: Listener| {
            let notices = notices.clone();
            let builder = TtlMap::builder().expire_after_write(secs(10));
            let builder = builder.clock(clock.clone()).on_remove(move |notice| {
                if notice.cause() == Cause::Expired {
                    notices.add_one();
                    expired(*notice.key());
                }
            });
            builder.build().unwrap()
        };
        let map = reentrant(build, |map: &TtlMap<u64, ()>, _| {
            (KEYS..KEYS + COUNTERS).for_each(|key| map.insert(key, ()));
        });
        (0..KEYS).for_each(|key| map.insert(key, ()));
        clock.advance(secs(10));
        _ = map.sweep_at_most(limit);
        notices.assert_shares_of(1_100, KEYS, |_| map.insert(KEYS, ()));
    }
}

#[test]
fn the_prompts_of_sweeps_that_never_catch_up_add_nothing_to_the_next_write() {
    let clock = ManualClock::default();
    let builder = TtlQueue::builder(secs(10)).clock(clock.clone());
    let queue = builder.revalidate(secs(1), |_, _| {}).build().unwrap();
    (0..120_000).for_each(|n| _ = queue.push(n));
    for limit in [30_000, 25_000, 25_000, 25_000] {
        clock.advance(secs(10));
        _ = queue.sweep_at_most(limit);
    }
    assert_next_trim_is_small(&queue, &clock);
}

#[test]
fn a_backlog_is_not_overtaken_by_later_expiries() {
    let (clock, (sender, left)) = (ManualClock::default(), std::sync::mpsc::channel());
    let builder = TtlQueue::<u64>::builder(secs(100_000)).clock(clock.clone());
    let builder = builder.on_expire(move |item| sender.send(item.into_value()).unwrap());
    let queue = builder.build().unwrap();
    let push = |n| _ = (clock.advance(secs(1)), queue.push(n));
    (0..20_000).for_each(push);
    clock.advance(secs(90_000));
    assert!(queue.len() <= 10_000);
    (20_000..20_200).for_each(push);
    let left: Vec<_> = left.try_iter().collect();
    assert!(left.len() > 10_000 && left.is_sorted());
}

#[cfg(feature = "serde")]
mod restored {
    use transom::{Cause, TtlMap, WindowMap, WindowSet};

    use super::*;

    /// So many that a call would exceed `SHARE` if the restore left its own work as the writes' debt.
    const SAVED_ITEMS: u64 = sized(1_000_000, 250_000);

    fn saved_queue(clock: &ManualClock) -> Vec<u8> {
        let queue = Notices::default().queue(clock).build().unwrap();
        (0..SAVED_ITEMS).for_each(|n| _ = queue.push(n));
        let mut saved = Vec::new();
        queue.save(&mut saved).unwrap();
        saved
    }

    #[test]
    fn pushes_share_what_expired_while_the_process_was_down() {
        // In the second case the items expire just after the restore.
        for downtime in [10, 9] {
            let (notices, clock) = (Notices::default(), ManualClock::default());
            let saved = saved_queue(&clock);
            clock.advance(secs(downtime));
            let queue = notices.queue(&clock).restore(&saved[..]).unwrap();
            clock.advance(secs(1));
            notices.assert_shared(SAVED_ITEMS, |n| _ = queue.push(n));
        }
    }

    #[test]
    fn pushes_share_the_prompts_for_what_went_stale_while_the_process_was_down() {
        let (prompts, clock) = (Notices::default(), ManualClock::default());
        let (saved, count) = (saved_queue(&clock), prompts.clone());
        clock.advance(secs(10));
        let builder = TtlQueue::<u64>::builder(secs(10)).clock(clock);
        let builder = builder.revalidate(secs(10), move |_, _| count.add_one());
        let queue = builder.restore(&saved[..]).unwrap();
        prompts.assert_shared(SAVED_ITEMS, |n| _ = queue.push(n));
    }

    /// Saves `BACKLOG` keys, and restores them at half the `$capacity`. Then it removes and writes keys.
    macro_rules! assert_evictions_are_shared {
        ($builder:expr, $capacity:ident, $write:expr) => {{
            let (notices, removed) = (Notices::default(), Notices::default());
            let (store, mut saved) = ($builder.build().unwrap(), Vec::new());
            (0..BACKLOG).for_each(|key| _ = $write(&store, key));
            store.save(&mut saved).unwrap();
            let (shed, own) = (notices.clone(), removed.clone());
            let builder = $builder.$capacity(BACKLOG as usize / 2);
            let builder = builder.on_remove(move |notice| match notice.cause() {
                Cause::Removed => own.add_one(),
                _ => shed.add_one(),
            });
            let store = builder.restore(&saved[..]).unwrap();
            notices.assert_shared(BACKLOG / 2, |n| {
                // A removal's own notice does not wait behind the others.
                match n % 2 {
                    0 => _ = $write(&store, BACKLOG),
                    _ => _ = store.remove(&BACKLOG),
                }
                assert_eq!(removed.count(), n.div_ceil(2));
            });
        }};
    }

    #[test]
    fn inserts_share_the_evictions_of_a_restore_at_half_the_capacity() {
        let hour = secs(3_600);
        assert_evictions_are_shared!(
            TtlMap::<u64, u64>::builder().expire_after_write(hour),
            max_len,
            |map: &TtlMap<u64, u64>, key| map.insert(key, 0)
        );
        assert_evictions_are_shared!(
            WindowMap::<u64, u64>::builder().max_age(hour),
            max_keys,
            |map: &WindowMap<u64, u64>, key| map.insert(&key, 0)
        );
        assert_evictions_are_shared!(
            WindowSet::<u64>::builder().max_age(hour),
            max_len,
            |set: &WindowSet<u64>, key| set.insert(key)
        );
    }
}
