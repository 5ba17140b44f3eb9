//! A small store stays small, however many threads and CPUs there are.

use std::sync::{Barrier, Mutex};
use std::thread;

use transom::ManualClock;

use crate::churn::{Churn, Plan, assert_none};
use crate::common::kit::{Kind, Setup};
use crate::common::{alone, for_each_seed, secs, sized};
use crate::system::with_cpus;

const THREADS: usize = 64;

#[test]
fn many_small_stores_stay_small_on_many_threads() {
    const MOST_BYTES: usize = 300_000;
    alone(|| {
        // The first store of the process counts the CPUs.
        let first = with_cpus(THREADS, || {
            Kind::TtlMap.build::<u64>(Setup::new(secs(1), &ManualClock::default()))
        });
        for_each_seed(sized(2, 1), |rng| {
            let plans = (0..sized(10, 1)).flat_map(|_| Plan::each(rng));
            let churns: Vec<_> = plans
                .map(|plan| Churn::new(Plan { kept: 60, ..plan }))
                .collect();
            // The threads take turns, so that none loses its core while it is pinned.
            let (turn, start) = (Mutex::new(rng), Barrier::new(THREADS));
            let work = || {
                // What the collector keeps for each thread is no store's.
                first.has(&0);
                start.wait();
                for _ in 0..sized(4, 2) {
                    let mut rng = turn.lock().unwrap();
                    for churn in &churns {
                        churn.write(rng.u64(..sized(500, 80)));
                    }
                }
            };
            thread::scope(|scope| (0..THREADS).for_each(|_| _ = scope.spawn(work)));
            let peaks = churns.iter().map(|churn| (churn.meter.peak(), churn.plan));
            let large = peaks.filter(|&(bytes, _)| bytes >= MOST_BYTES);
            assert_none(
                large
                    .map(|(bytes, plan)| format!("{bytes} bytes in {plan:?}"))
                    .collect(),
            );
        });
    });
}
