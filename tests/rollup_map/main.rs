//! `RollupMap`, through its public API.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/contract/mod.rs"]
mod contract;
#[path = "../common/contract/keyed/mod.rs"]
mod keyed_contract;
#[path = "../common/contract/keyed_listeners.rs"]
mod keyed_listener_contract;
#[path = "../common/contract/listeners.rs"]
mod listener_contract;

mod api;
mod memory;
mod misbehaving;
mod model;
#[cfg(feature = "serde")]
mod saved;
mod threads;

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use common::kit::rollup_map as tested;
use common::secs;
use transom::{Cause, ManualClock, RollupMap, RollupMapBuilder, Summary, Totals};

const MINUTE: Duration = secs(60);
const HOUR: Duration = secs(3_600);
const DAY: Duration = secs(86_400);

type Sums = RollupMap<u64, u64, Totals<u64>>;

/// An hour of minutes, a day of hours and 30 days.
fn month<V: Send + Sync + 'static, S: Summary<V>>(
    clock: &ManualClock,
) -> RollupMapBuilder<u64, V, S> {
    let builder = RollupMap::builder(HOUR, MINUTE).and(DAY, HOUR);
    builder.and(30 * DAY, DAY).clock(clock.clone())
}

/// A notice's key, the second in which its slot ends, its sum and its cause.
type Heard = (u64, u64, u128, Cause);

fn listening(
    builder: RollupMapBuilder<u64, u64, Totals<u64>>,
) -> (RollupMapBuilder<u64, u64, Totals<u64>>, Receiver<Heard>) {
    let (tell, heard) = mpsc::channel();
    let builder = builder.on_remove(move |notice| {
        let (second, sum) = (notice.timestamp().as_secs(), notice.value().sum());
        _ = tell.send((*notice.key(), second, sum, notice.cause()));
    });
    (builder, heard)
}
