//! Moving the epoch on visits every thread that has called a store. With many of those, no write does it often.

use std::sync::Barrier;
use std::thread;

use transom::TtlMap;

use crate::common::{Meter, alone};

#[test]
fn heavy_writes_share_their_visits_to_parked_threads() {
    const THREADS: usize = 1_000;
    const WRITES: usize = 1_000;
    alone(|| {
        let builder = TtlMap::<u64, Box<u64>>::builder().max_weight(100, |_, _| 50);
        let (map, barrier) = (builder.build().unwrap(), Barrier::new(THREADS + 1));
        // The collector allocates a bag of 2 KB for each wait that it is asked for.
        let bags = Meter::at_least(2_000);
        thread::scope(|scope| {
            for _ in 0..THREADS {
                let park = || _ = (map.get(&0), barrier.wait(), barrier.wait());
                let thread = thread::Builder::new().stack_size(256 << 10);
                thread.spawn_scoped(scope, park).unwrap();
            }
            barrier.wait();
            bags.watch(|| (0..WRITES).for_each(|_| map.insert(0, Box::new(0))));
            barrier.wait();
        });
        let waits = bags.allocations();
        assert!((1..=WRITES / 8).contains(&waits), "{waits} waits");
    });
}
