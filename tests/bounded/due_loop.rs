//! The manual's `due` loop bounds a store that nothing else sweeps or trims.

use tokio::{runtime, time};
use transom::Delivery;

use crate::churn::{Churn, Footprint, Plan, TICK, assert_none};
use crate::common::{alone, for_each_seed, sized};

/// The writes in a second, which is the longest that `due` waits.
const RATE: u64 = 1_000;

async fn sweep_when_due(churn: &Churn) -> ! {
    loop {
        churn.store.due().await;
        churn.meter.watch(|| churn.store.sweep_at_most(100));
    }
}

/// Writes in bursts, with tokio's time and the store's in step.
async fn write_for(seconds: u64, burst: u64, churn: &Churn) -> Footprint {
    let mut most = Footprint::default();
    for _ in 0..seconds * RATE / burst {
        most = most.max(churn.write(burst));
        time::sleep(TICK * burst as u32).await;
    }
    most
}

#[test]
fn the_due_loop_alone_bounds_every_store() {
    const SECONDS: u64 = sized(60, 3);
    alone(|| {
        let mut runtime = runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        for_each_seed(sized(4, 1), |rng| {
            let mut faults = Vec::new();
            for plan in Plan::each(rng) {
                let plan = Plan {
                    delivery: Delivery::OnSweep,
                    ..plan
                };
                let (churn, burst) = (Churn::new(plan), rng.choice([5, 20, 250]).unwrap());
                let write = || write_for(SECONDS, burst, &churn);
                let (early, late) = runtime.block_on(async {
                    tokio::select! {
                        biased;
                        halves = async { (write().await, write().await) } => halves,
                        never = sweep_when_due(&churn) => never,
                    }
                });
                // Two seconds of writes, or one if a write also leaves a copy of a value behind.
                if !late.is_near(early) || late.values > plan.kept + burst + 2 * RATE {
                    faults.push(format!(
                        "{early:?}, and then {late:?}, in bursts of {burst} on {plan:?}"
                    ));
                }
            }
            assert_none(faults);
        });
    });
}
