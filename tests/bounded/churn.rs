//! Each kind of store under writes that keep its live size constant, and what it takes to hold them.

use std::borrow::Borrow;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use transom::{Delivery, ManualClock};

use crate::common::kit::{AnyStore, Entry, Kind, Setup, Swept};
use crate::common::{Meter, Tracked, Tracker, at, secs};

/// How far each write moves its store's clock.
pub const TICK: Duration = Duration::from_millis(1);

/// How entries leave.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    /// Overwritten, removed or pushed out, while no deadline is near.
    Early,
    Expiry,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub kind: Kind,
    /// About how many entries are live.
    pub kept: u64,
    pub exit: Exit,
    /// Whether entries are plain numbers, which a store keeps inline, or have a destructor.
    pub is_inline: bool,
    /// It counts only on a store that can have one.
    pub has_listener: bool,
    pub delivery: Delivery,
}

impl Plan {
    /// A plan for each kind of store, and each way in which entries can leave it.
    pub fn each(rng: &mut Rng) -> Vec<Self> {
        let mut plans = Vec::new();
        for kind in Kind::ALL {
            for exit in [Exit::Early, Exit::Expiry] {
                if (kind, exit) != (Kind::Rollup, Exit::Early) {
                    plans.push(Self {
                        kind,
                        kept: rng.u64(20..200),
                        exit,
                        is_inline: rng.bool(),
                        has_listener: rng.bool(),
                        delivery: Delivery::Inline,
                    });
                }
            }
        }
        plans
    }
}

/// The heap that a store takes, and the entries that it has not dropped. Inline ones are not counted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    pub bytes: usize,
    pub values: u64,
}

impl Footprint {
    pub fn max(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.max(other.bytes),
            values: self.values.max(other.values),
        }
    }

    /// Whether it is within a quarter of `usual`, and a slot's spares.
    pub fn is_near(self, usual: Self) -> bool {
        self.bytes <= usual.bytes + usual.bytes / 4 + (64 << 10)
            && self.values <= usual.values + usual.values / 4 + 64
    }
}

/// An entry with a destructor, whose key in a map is a plain number.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Counted(Tracked);

impl Entry for Counted {
    type Key = u64;
}

impl Borrow<u64> for Counted {
    fn borrow(&self) -> &u64 {
        self.0.as_number()
    }
}

/// Makes the write with the given number.
type Write = Box<dyn Fn(u64) + Send + Sync>;

pub struct Churn {
    pub plan: Plan,
    pub store: Arc<dyn Swept>,
    pub meter: Meter,
    tracker: Tracker,
    clock: ManualClock,
    write: Write,
}

impl Churn {
    pub fn new(plan: Plan) -> Self {
        let (meter, tracker) = (Meter::new(), Tracker::new());
        let clock = ManualClock::new(at(1_700_000_000));
        let (store, write) = meter.watch(|| match plan.is_inline {
            true => build(plan, &clock, |n| n),
            false => build(plan, &clock, move |n| Counted(tracker.make(n))),
        });
        Self {
            plan,
            store,
            meter,
            tracker,
            clock,
            write,
        }
    }

    /// Makes that many more writes, and returns the largest footprint after any of them. One thread at a time
    /// may call it.
    pub fn write(&self, writes: u64) -> Footprint {
        let mut most = Footprint::default();
        for _ in 0..writes {
            self.clock.advance(TICK);
            let number = self.clock.now().as_nanos() / TICK.as_nanos() as u64;
            self.meter.watch(|| (self.write)(number));
            most = most.max(self.footprint());
        }
        most
    }

    pub fn footprint(&self) -> Footprint {
        self.tracker.assert_sound();
        Footprint {
            bytes: self.meter.live(),
            values: self.tracker.live(),
        }
    }
}

fn build<E: Entry<Key = u64>>(
    plan: Plan,
    clock: &ManualClock,
    make: impl Fn(u64) -> E + Send + Sync + 'static,
) -> (Arc<dyn Swept>, Write) {
    let Plan { kind, kept, .. } = plan;
    let (interval, longest) = match plan.exit {
        Exit::Early => (secs(86_400), kept),
        Exit::Expiry => (TICK * kept as u32, 2 * kept),
    };
    let store: Arc<dyn AnyStore<E>> = Arc::from(kind.build(Setup {
        capacity: (kind == Kind::Window).then_some(longest as usize),
        delivery: plan.delivery,
        listener: plan.has_listener.then(|| Box::new(|_: &E, _| {}) as _),
        per_key: Some(1),
        resolution: interval / 10,
        ..Setup::new(interval, clock)
    }));
    if (kind, plan.exit) == (Kind::TtlQueue, Exit::Early) {
        (0..kept).for_each(|n| assert!(store.write(make(n))));
    }
    let swept = Arc::clone(&store);
    let write = move |n| {
        if plan.exit == Exit::Expiry || kind == Kind::Window {
            assert!(store.write(make(n)));
        } else if kind.is_map() {
            assert!(store.write_under(&(n % kept), make(n)));
        } else {
            assert!(store.write(make(n)));
            store.forget(&(n - kept));
        }
    };
    (swept, Box::new(write))
}

/// Fails with every one of `faults`, so that one run names each store that has the fault.
#[track_caller]
pub fn assert_none(faults: Vec<String>) {
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}
