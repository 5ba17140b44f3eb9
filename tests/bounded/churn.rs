//! Each kind of store under writes that keep its live size constant, and what it takes to hold them.

use std::hash::Hash;
#[cfg(feature = "tokio")]
use std::pin::Pin;
use std::time::Duration;

use fastrand::Rng;
use transom::{
    Dedup, Delivery, ManualClock, RateLimiter, Rollup, Store, TtlMap, TtlQueue, Window, WindowMap,
    WindowSet,
};

use crate::common::{Meter, Tracker, at, secs};
use crate::subject::{Count, Kind};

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
        for kind in Kind::stores() {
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

/// What the workloads need of any store, since `Store` is not for `dyn`.
pub trait Swept: Send + Sync {
    fn sweep_at_most(&self, n: usize) -> bool;

    #[cfg(feature = "tokio")]
    fn due(&self) -> Pin<Box<dyn Future<Output = ()> + '_>>;
}

impl<S: Store> Swept for S {
    fn sweep_at_most(&self, n: usize) -> bool {
        Store::sweep_at_most(self, n)
    }

    #[cfg(feature = "tokio")]
    fn due(&self) -> Pin<Box<dyn Future<Output = ()> + '_>> {
        Box::pin(Store::due(self))
    }
}

/// Makes the write with the given number.
type Write = Box<dyn Fn(u64) + Send + Sync>;

pub struct Churn {
    pub plan: Plan,
    pub store: Box<dyn Swept>,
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
            false => build(plan, &clock, move |n| tracker.make(n)),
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

fn build<V: Clone + Hash + Eq + Send + Sync + 'static>(
    plan: Plan,
    clock: &ManualClock,
    make: impl Fn(u64) -> V + Send + Sync + 'static,
) -> (Box<dyn Swept>, Write) {
    fn parts<S: Store>(
        store: S,
        write: impl Fn(&S, u64) + Send + Sync + 'static,
    ) -> (Box<dyn Swept>, Write) {
        (Box::new(store.clone()), Box::new(move |n| write(&store, n)))
    }
    macro_rules! build {
        ($builder:expr) => {
            $builder
                .delivery(plan.delivery)
                .clock(clock.clone())
                .build()
                .unwrap()
        };
        ($builder:expr, $listen:ident) => {
            build!(if plan.has_listener {
                $builder.$listen(|_| {})
            } else {
                $builder
            })
        };
    }
    let (kept, is_early) = (plan.kept, plan.exit == Exit::Early);
    let (interval, keys) = match plan.exit {
        Exit::Early => (secs(86_400), kept),
        Exit::Expiry => (TICK * kept as u32, u64::MAX),
    };
    match plan.kind {
        Kind::Window | Kind::Writer => {
            let builder = Window::builder().max_age(interval);
            let builder = builder.max_len(if is_early { kept } else { 2 * kept } as usize);
            parts(build!(builder, on_remove), move |window, n| {
                window.insert(make(n))
            })
        }
        Kind::Rollup => {
            let builder = Rollup::<V, Count>::builder(interval, interval / 10);
            parts(build!(builder), move |rollup, n| rollup.insert(make(n)))
        }
        Kind::WindowMap => {
            let builder = WindowMap::<u64, V>::builder().max_age(interval).max_len(1);
            parts(build!(builder, on_remove), move |map, n| {
                _ = map.insert(&(n % keys), make(n))
            })
        }
        Kind::TtlMap => {
            let builder = TtlMap::<u64, V>::builder().expire_after_write(interval);
            parts(build!(builder, on_remove), move |map, n| {
                map.insert(n % keys, make(n))
            })
        }
        Kind::TtlQueue => {
            let queue = build!(TtlQueue::<V>::builder(interval), on_expire);
            if is_early {
                (0..kept).for_each(|n| assert!(queue.push(make(n)).is_ok()));
            }
            parts(queue, move |queue, n| {
                assert!(queue.push(make(n)).is_ok());
                if is_early {
                    queue.pop();
                }
            })
        }
        Kind::WindowSet => {
            let builder = WindowSet::<V>::builder().max_age(interval);
            parts(build!(builder, on_remove), move |set, n| {
                assert!(set.insert(make(n)));
                if is_early {
                    set.remove(&make(n - kept));
                }
            })
        }
        Kind::Dedup => parts(build!(Dedup::<V>::builder(interval)), move |dedup, n| {
            assert_eq!(dedup.insert(&make(n)), Ok(true));
            if is_early {
                dedup.remove(&make(n - kept));
            }
        }),
        Kind::RateLimiter => parts(
            build!(RateLimiter::<V>::builder(1, interval)),
            move |limiter, n| {
                assert!(limiter.check(&make(n)).is_allowed());
                if is_early {
                    limiter.remove(&make(n - kept));
                }
            },
        ),
    }
}

/// Fails with every one of `faults`, so that one run names each store that has the fault.
#[track_caller]
pub fn assert_none(faults: Vec<String>) {
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}
