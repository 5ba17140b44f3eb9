//! Memory and work, counted.

use std::cell::Cell;
use std::collections::HashSet;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use transom::{Histogram, Rollup, Summary, Timestamp, Totals};

use crate::common::{Meter, alone, at, heap, secs};
use crate::rollup;

type Latencies = Rollup<u64, Histogram<u64>>;

/// From 100 µs to 100 ms, over ten powers of two.
fn latency(n: u64) -> u64 {
    (128 + n % 128) << (n % 10)
}

#[test]
fn a_day_of_latencies_takes_a_few_megabytes_whatever_the_rate_or_the_writers() {
    alone(|| {
        let held = [(50, 1), (1_000, 1), (320, 16)].map(|(each_minute, writers)| {
            let meter = Meter::new();
            meter.watch(|| {
                let (latencies, clock): (Latencies, _) = rollup(86_400, 60);
                let mut writers: Vec<_> = (0..writers).map(|_| latencies.writer()).collect();
                for minute in 0..2 * 1_440 {
                    for n in 0..each_minute {
                        let turn = n / 10 % writers.len();
                        writers[turn].insert(latency(n as u64));
                    }
                    clock.advance(secs(60));
                    if minute % 100 == 0 {
                        latencies.summarize(..);
                    }
                }
            });
            meter.peak()
        });
        assert!(held.iter().all(|&bytes| bytes < 5_500_000), "{held:?}");
    });
}

#[test]
fn writes_alone_bound_memory_after_other_threads_go_quiet() {
    alone(|| {
        let meter = Meter::new();
        meter.watch(|| {
            let (sums, clock) = rollup::<u64, Totals<u64>>(20_000, 1);
            thread::scope(|scope| {
                for _ in 0..8 {
                    scope.spawn(|| {
                        meter.adopt_thread();
                        (0..40_000).for_each(|n| sums.insert_at(at(1_000 + n / 2), n).unwrap());
                    });
                }
            });
            assert!(meter.live() > 4_000_000);
            clock.advance(secs(50_000));
            (0..1_000_000).for_each(|n| sums.insert(n));
            assert_eq!(sums.stats().resident, 1_000_000);
            assert!(meter.live() < 2_000_000, "{}", meter.live());
        });
    });
}

#[test]
fn a_quiet_route_is_small() {
    alone(|| {
        // The first store also makes the collector.
        rollup::<u64, Totals<u64>>(1, 1).0.sweep();
        let meter = Meter::new();
        meter.watch(|| {
            let (sums, clock) = rollup::<u64, Totals<u64>>(300, 60);
            assert!(meter.live() < 5_000, "{}", meter.live());
            for n in 0..10_000 {
                sums.insert(n);
                clock.advance(Duration::from_millis(100));
            }
            assert!(meter.peak() < 32_000, "{}", meter.peak());
        });
    });
}

#[test]
fn reserved_inserts_neither_allocate_nor_call_the_summary() {
    let (counted, _) = rollup::<u64, Counted>(60, 1);
    let mut writer = counted.writer();
    writer.insert(0);
    writer.reserve(10_000);
    let write = || (0..10_000).for_each(|n| writer.insert(n));
    assert_eq!(calls_in(|| assert_eq!(heap::allocations_in(write), 0)), 0);
    assert_eq!(counted.summarize(..).0, 10_001);
}

thread_local!(static CALLS: Cell<usize> = const { Cell::new(0) });

fn calls_in(work: impl FnOnce()) -> usize {
    CALLS.set(0);
    work();
    CALLS.get()
}

#[derive(Clone, Default)]
struct Counted(u64);

impl Summary<u64> for Counted {
    fn add(&mut self, _: Timestamp, _: &u64) {
        self.merge(&Self(1));
    }

    fn merge(&mut self, other: &Self) {
        CALLS.set(CALLS.get() + 1);
        self.0 += other.0;
    }
}

#[test]
fn a_read_takes_the_logarithm_of_the_slots() {
    for slots in [1_000, 100_000] {
        let (counted, clock) = rollup::<u64, Counted>(slots, 1);
        let mut most = 0;
        for second in 0..slots + 200 {
            counted.insert(0);
            clock.advance(secs(1));
            if second >= slots {
                counted.sweep();
                let calls = calls_in(|| assert_eq!(counted.summarize(..).0, slots));
                most = most.max(if second > slots { calls } else { 0 });
            }
        }
        assert!(most < 100, "{most}");
    }
}

#[test]
fn a_summary_that_grows_with_its_entries_is_not_copied_at_each_fold() {
    #[derive(Default)]
    struct Distinct(HashSet<u64>);

    impl Clone for Distinct {
        fn clone(&self) -> Self {
            CALLS.set(CALLS.get() + self.0.len());
            Self(self.0.clone())
        }
    }

    impl Summary<u64> for Distinct {
        fn add(&mut self, _: Timestamp, value: &u64) {
            self.0.insert(*value);
        }

        fn merge(&mut self, other: &Self) {
            self.0.extend(&other.0);
        }

        fn heap_bytes(&self) -> usize {
            9 * self.0.capacity()
        }
    }

    const ENTRIES: usize = 200_000;
    let (distinct, _) = rollup::<u64, Distinct>(60, 1);
    let copied = calls_in(|| (0..ENTRIES as u64).for_each(|n| distinct.insert(n)));
    assert!(copied < 12 * ENTRIES, "{copied}");
    assert_eq!(distinct.summarize(..).0.len(), ENTRIES);
}

#[test]
fn small_moves_to_the_archive_do_not_starve_a_large_one() {
    /// Every eighth merge lets another writer change the archive.
    #[derive(Clone, Default)]
    struct Interrupted(u64);

    thread_local! {
        static MERGES: Cell<u64> = const { Cell::new(0) };
        static RIVAL: Cell<Option<Rollup<u64, Interrupted>>> = const { Cell::new(None) };
    }

    impl Summary<u64> for Interrupted {
        fn add(&mut self, _: Timestamp, value: &u64) {
            self.0 += value;
        }

        fn merge(&mut self, other: &Self) {
            self.0 += other.0;
            if let Some(rival) = RIVAL.take() {
                MERGES.set(MERGES.get() + 1);
                if MERGES.get().is_multiple_of(8) {
                    rival.writer().insert(0);
                }
                RIVAL.set((MERGES.get() < 20_000).then_some(rival));
            }
        }
    }

    let (sums, clock) = rollup::<u64, Interrupted>(3_600, 1);
    clock.advance_to(at(2_000));
    for is_raced in [false, true] {
        let mut writer = sums.writer();
        writer.reserve(1_000);
        (0..1_000).for_each(|second| writer.insert_at(at(second), 1).unwrap());
        RIVAL.set(is_raced.then(|| sums.clone()));
    }
    RIVAL.take();
    assert!((1_000..4_000).contains(&MERGES.get()), "{}", MERGES.get());
    assert_eq!(sums.summarize(..).0, 2_000);
}

#[test]
fn writes_alone_drop_what_a_thread_that_has_gone_left_in_its_shard() {
    #[derive(Clone, Default)]
    struct Nothing;

    impl Summary<Arc<()>> for Nothing {
        fn add(&mut self, _: Timestamp, _: &Arc<()>) {}
        fn merge(&mut self, _: &Self) {}
    }

    alone(|| {
        let (rollup, clock) = rollup::<Arc<()>, Nothing>(10, 1);
        let left = Arc::new(());
        // A writer holds the first shard, so the other thread takes a second.
        let writer = rollup.writer();
        thread::scope(|scope| _ = scope.spawn(|| rollup.insert(Arc::clone(&left))));
        drop(writer);
        for _ in 0..40 {
            clock.advance(secs(1));
            (0..100).for_each(|_| rollup.insert(Arc::default()));
        }
        assert_eq!(Arc::strong_count(&left), 1);
    });
}
