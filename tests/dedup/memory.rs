//! What an id costs.

use transom::{Dedup, ManualClock};

use crate::common::{Meter, alone, heap, secs};

#[test]
fn an_id_takes_at_most_48_bytes() {
    alone(|| {
        let (meter, clock) = (Meter::new(), ManualClock::default());
        meter.watch(|| {
            let dedup = Dedup::<u64>::builder(secs(50_000))
                .clock(clock.clone())
                .build()
                .unwrap();
            // Once as it fills, and once after every id has been replaced.
            for ids in [0..50_000, 50_000..100_000] {
                for id in ids {
                    dedup.insert(&id).unwrap();
                    clock.advance(secs(1));
                }
                dedup.sweep();
                let each = meter.live() as f64 / dedup.len() as f64;
                assert!(each <= 48.0, "{each} bytes an id");
            }
        });
    });
}

#[test]
fn a_known_id_costs_no_allocation() {
    alone(|| {
        let dedup = Dedup::<String>::builder(secs(600)).build().unwrap();
        dedup.insert("known").unwrap();
        let allocations = heap::allocations_in(|| {
            for _ in 0..100 {
                assert_eq!(dedup.insert("known"), Ok(false));
                assert!(dedup.contains("known") && !dedup.remove("unknown"));
            }
        });
        assert_eq!(allocations, 0);
    });
}
