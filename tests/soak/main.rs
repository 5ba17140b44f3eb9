//! Every kind of store under changing load, in rounds. `scripts/soak` runs it for ten minutes.
//!
//! There is a run for each [`Mode`]. Half of the writing threads last the whole run, and the others are
//! replaced after every batch. Some entries are late, some live far longer than the rest, and listeners and
//! closures write. Each kind has a thread that sweeps it. A round goes through every [`Phase`], and ends
//! with each entry accounted for.
//!
//! The stores' time moves with the work done, so their live size is the same on any machine.

#[path = "../bounded/blocked.rs"]
mod blocked;
mod closures;
#[path = "../common/mod.rs"]
mod common;
mod figures;
mod group;
mod probe;
mod sweeping;
mod workloads;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};
use std::{env, thread};

use fastrand::Rng;
use transom::{Delivery, ManualClock};

use common::kit::Kind;
use common::{alone, at, on_threads, secs, sized};
use figures::Figures;
use group::Group;
use sweeping::SweptBy;

/// The time that one step takes under steady load.
const TICK: Duration = Duration::from_micros(10);
/// How many times faster the steps come in a burst.
const BURST: u32 = 10;
/// The steps that a thread takes at once.
const BATCH: u64 = 100;
/// The lives of an entry for which a phase's hindrance lasts.
const HINDERED: u64 = sized(8, 3);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Steady,
    /// Views and iterators are held throughout.
    SlowReader,
    /// A call waits in each closure that a store takes.
    SlowClosure,
    /// A thread stays pinned, so nothing can be freed.
    Pinned,
    /// Steady load, once that thread has moved on.
    Unpinned,
    /// Everything has expired at once, and each sweeper is stuck in a listener or a clock.
    Stalled,
    Burst,
    /// Steady load again.
    Recovered,
    /// No calls. Only the sweepers work.
    Idle,
}

impl Phase {
    const ALL: [Self; 9] = [
        Self::Steady,
        Self::SlowReader,
        Self::SlowClosure,
        Self::Pinned,
        Self::Unpinned,
        Self::Stalled,
        Self::Burst,
        Self::Recovered,
        Self::Idle,
    ];
    /// Steady load, with nothing in its way.
    const CALM: [Self; 3] = [Self::Steady, Self::Unpinned, Self::Recovered];
}

#[derive(Clone, Copy, Debug)]
struct Mode {
    threads_per_core: usize,
    delivery: Delivery,
    swept_by: SweptBy,
    /// How many stores of each kind share the load.
    stores: usize,
}

impl Mode {
    const USUAL: Self = Self {
        threads_per_core: 4,
        delivery: Delivery::Inline,
        swept_by: SweptBy::Sweeper,
        stores: 1,
    };
    const CROWDED: Self = Self {
        threads_per_core: 32,
        ..Self::USUAL
    };
    const ON_SWEEP: Self = Self {
        delivery: Delivery::OnSweep,
        ..Self::USUAL
    };
    #[cfg(feature = "tokio")]
    const DUE_LOOP: Self = Self {
        swept_by: SweptBy::DueLoop,
        ..Self::ON_SWEEP
    };
    const SMALL_STORES: Self = Self {
        stores: 128,
        ..Self::CROWDED
    };
}

struct World {
    time: ManualClock,
    groups: Vec<Arc<Group>>,
    /// The steps that steady load takes in an entry's life.
    live: u64,
    age: Duration,
    steps: AtomicU64,
    delivery: Delivery,
}

/// Tells a thread to work until `until` steps have been taken.
struct Order {
    until: u64,
    tick: Duration,
    waits_for_sweepers: bool,
    done: Sender<()>,
}

impl World {
    fn new(live: u64, mode: Mode) -> Self {
        let (time, age) = (ManualClock::new(at(1_000)), TICK * live as u32);
        Self {
            groups: Kind::ALL
                .map(|kind| Group::new(kind, &time, live, age, mode))
                .into(),
            time,
            live,
            age,
            steps: AtomicU64::new(0),
            delivery: mode.delivery,
        }
    }

    fn batch(&self, tick: Duration) {
        let first = self.steps.fetch_add(BATCH, Relaxed);
        let mut rng = Rng::with_seed(first);
        for group in &self.groups {
            let write = || group.write(first..first + BATCH, &mut rng);
            group.probe.meter.watch(write);
        }
        self.time.advance(tick * BATCH as u32);
    }

    fn work(&self, order: Order, churns: bool) {
        while self.steps.load(Relaxed) < order.until {
            if order.waits_for_sweepers && !self.wait_for_sweepers(order.until) {
                break;
            }
            if churns {
                on_threads(1, |_| self.batch(order.tick));
            } else {
                self.batch(order.tick);
            }
        }
        order.done.send(()).unwrap();
    }

    /// Waits until no store is far overdue, and says whether steps remain before `until`.
    ///
    /// It polls from a thread that then exits. A thread that only reads keeps up to 64 spent nodes of the
    /// epoch collector's queue, 2 KiB each, and those stay on the meters of the stores that allocated them.
    fn wait_for_sweepers(&self, until: u64) -> bool {
        let steps_remain = || self.steps.load(Relaxed) < until;
        let is_behind = |group: &Arc<Group>| (group.stats)().overdue > self.age;
        on_threads(1, |_| {
            while steps_remain() && self.groups.iter().any(is_behind) {
                thread::sleep(Duration::from_millis(1));
            }
        });
        steps_remain()
    }

    /// Has the crew work for that many lives of an entry.
    fn load(&self, crew: &[Sender<Order>], phase: Phase, lives: u64) {
        let pace = if phase == Phase::Burst { BURST } else { 1 };
        // Under `OnSweep` nothing ties the writers' speed to that of the sweepers, which get a small share of the cores.
        let waits_for_sweepers = self.delivery == Delivery::OnSweep && Phase::CALM.contains(&phase);
        let until = self.steps.load(Relaxed) + lives * self.live * u64::from(pace);
        let (done, finished) = mpsc::channel();
        for thread in crew {
            let (tick, done) = (TICK / pace, done.clone());
            thread
                .send(Order {
                    until,
                    tick,
                    waits_for_sweepers,
                    done,
                })
                .unwrap();
        }
        drop(done);
        assert_eq!(finished.iter().count(), crew.len(), "a writer panicked");
    }

    fn while_reading(&self, groups: &[Arc<Group>], work: &mut dyn FnMut()) {
        let Some((group, rest)) = groups.split_first() else {
            return common::heap::unmetered(work);
        };
        let step = self.steps.load(Relaxed) - BATCH;
        let read = || group.stores[0].read_slowly(step, &mut || self.while_reading(rest, work));
        group.probe.meter.watch(read);
    }

    fn while_in_closures(&self, groups: &[Arc<Group>], work: &mut dyn FnMut()) {
        let Some((group, rest)) = groups.split_first() else {
            return common::heap::unmetered(work);
        };
        // No run takes this many steps.
        let number = (1 << 48) + self.steps.load(Relaxed);
        let call = || {
            group.stores[0].call_slowly(&group.probe, number, &mut || {
                self.while_in_closures(rest, work)
            })
        };
        group.probe.meter.watch(call);
    }

    fn hold_sweepers(&self, hold: bool) {
        for group in &self.groups {
            group.probe.hold_sweeper.store(hold, Relaxed);
        }
    }

    fn wait_until(&self, what: &str, holds: impl Fn(&Group) -> bool) {
        let began = Instant::now();
        for group in &self.groups {
            while !holds(group) {
                assert!(
                    began.elapsed() < Duration::from_secs(60),
                    "{:?} never {what}: {:?}, against {}",
                    group.kind,
                    (group.stats)(),
                    group.probe.accounts()
                );
                thread::sleep(Duration::from_millis(2));
            }
        }
    }

    fn round(&self, crew: &[Sender<Order>], figures: &mut Figures) {
        let mut load = |phase, lives| {
            self.load(crew, phase, lives);
            figures.sample(phase, &self.groups);
        };
        load(Phase::Steady, 3);
        self.while_reading(&self.groups, &mut || load(Phase::SlowReader, HINDERED));
        self.while_in_closures(&self.groups, &mut || load(Phase::SlowClosure, HINDERED));
        blocked::while_pinned(|| load(Phase::Pinned, HINDERED));
        load(Phase::Unpinned, 3);

        self.hold_sweepers(true);
        self.time.advance(self.age);
        self.wait_until("stalled", |s| s.probe.sweeper_is_held.load(Relaxed));
        load(Phase::Stalled, HINDERED);
        self.hold_sweepers(false);

        load(Phase::Burst, 1);
        load(Phase::Recovered, 4);

        self.wait_until("accounted for every entry", |s| {
            // A listener may have written again.
            self.time.advance(5 * self.age);
            s.probe.is_settled(&(s.stats)(), s.kind.has_listener())
        });
        // Freeing comes a few passes after the last notice.
        for _ in 0..8 {
            let passes = |s: &Group| (s.passes)();
            let before: Vec<_> = self.groups.iter().map(|s| (s.kind, passes(s))).collect();
            self.wait_until("made a pass", |s| {
                // The longest that `due` waits.
                self.time.advance(secs(1));
                !before.contains(&(s.kind, passes(s)))
            });
        }
        figures.sample(Phase::Idle, &self.groups);
    }
}

/// Runs at least three rounds, and begins none after `length`.
fn soak(mode: Mode, live: u64, length: Duration) -> Figures {
    let threads = mode.threads_per_core * thread::available_parallelism().unwrap().get();
    // Each thread in a call costs a store some memory, so the stores grow with the threads.
    let live = live.max(BATCH * threads as u64);
    let (world, began) = (&World::new(live, mode), Instant::now());
    let mut figures = Figures::new(&world.groups, mode.stores, threads);
    thread::scope(|scope| {
        let hire = |number| {
            let (sender, orders) = mpsc::channel();
            scope.spawn(move || {
                orders
                    .iter()
                    .for_each(|order| world.work(order, number % 2 == 0))
            });
            sender
        };
        let crew: Vec<_> = (0..threads).map(hire).collect();
        while figures.rounds() < 3 || began.elapsed() < length {
            world.round(&crew, &mut figures);
        }
    });
    println!(
        "{mode:?}: {} rounds in {:.0?}: {} steps on each kind of store, by {threads} threads",
        figures.rounds(),
        began.elapsed(),
        world.steps.load(Relaxed)
    );
    figures.print(&world.groups);
    figures
}

#[test]
fn every_entry_is_accounted_for_under_changing_load() {
    alone(|| {
        for mode in [Mode::USUAL, Mode::ON_SWEEP] {
            soak(mode, 1_000, Duration::ZERO).assert_heap_falls_back();
        }
    });
}

#[cfg(feature = "tokio")]
#[test]
fn every_entry_is_accounted_for_in_small_stores_that_only_the_due_loop_sweeps() {
    let mode = Mode {
        threads_per_core: 2,
        stores: 4,
        ..Mode::DUE_LOOP
    };
    alone(|| soak(mode, 400, Duration::ZERO).assert_heap_falls_back());
}

#[test]
#[ignore = "takes TRANSOM_SOAK_SECONDS, or ten minutes; run it with scripts/soak"]
fn memory_stays_flat_over_a_long_run() {
    let seconds = env::var("TRANSOM_SOAK_SECONDS").map_or(600, |seconds| {
        seconds
            .parse()
            .expect("TRANSOM_SOAK_SECONDS is a whole number")
    });
    alone(|| {
        let modes = [
            Mode::USUAL,
            Mode::CROWDED,
            Mode::ON_SWEEP,
            #[cfg(feature = "tokio")]
            Mode::DUE_LOOP,
        ];
        let length = secs(seconds) / (modes.len() as u32 + 1);
        for mode in modes {
            let figures = soak(mode, 20_000, length);
            figures.assert_heap_falls_back();
            figures.assert_flat();
            figures.assert_load_is_bounded(match mode.delivery {
                Delivery::Inline => &figures::BOUNDED,
                // Only the sweepers bound these stores, and in other phases they stall or fall behind.
                _ => &Phase::CALM,
            });
            #[cfg(all(target_os = "linux", target_env = "gnu"))]
            figures.assert_resident_set_can_fall_back();
        }
        let figures = soak(
            Mode::SMALL_STORES,
            60 * Mode::SMALL_STORES.stores as u64,
            length,
        );
        figures.assert_flat();
        figures.assert_each_store_is_small();
    });
}
