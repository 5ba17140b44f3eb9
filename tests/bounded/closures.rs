//! A closure that blocks or writes holds up no store, and runs again only if its own key has changed.

use std::cell::Cell;

use fastrand::Rng;
use transom::{ManualClock, RollupMap, TtlMap, Update, WindowMap};

use crate::blocked::{block, while_blocked};
use crate::churn::{Churn, Footprint, Plan, assert_none};
use crate::common::kit::rollup::Count;
use crate::common::{Meter, Number, Opaque, alone, for_each_seed, secs, sized};

#[derive(Clone, Copy, Debug)]
enum Call {
    GetWith,
    Update,
    Compute,
    Load,
    InsertIf,
    RollupInsertIf,
}

impl Call {
    const ALL: [Self; 6] = [
        Self::GetWith,
        Self::Update,
        Self::Compute,
        Self::Load,
        Self::InsertIf,
        Self::RollupInsertIf,
    ];
}

/// The stores that take closures. Their time stands still, so only a call changes a key.
struct Hosts<V> {
    map: TtlMap<u64, V>,
    windows: WindowMap<u64, V>,
    rollups: RollupMap<u64, V, Count>,
}

impl<V: Number> Hosts<V> {
    /// The keys below this are the closures' own. Each holds a count in each store.
    const OWN_KEYS: u64 = 10;

    fn new() -> Self {
        let map = TtlMap::builder().expire_after_write(secs(60));
        let windows = WindowMap::builder().max_age(secs(60)).max_len(4);
        let rollups = RollupMap::builder(secs(60), secs(1));
        let hosts = Self {
            map: map.clock(ManualClock::default()).build().unwrap(),
            windows: windows.clock(ManualClock::default()).build().unwrap(),
            rollups: rollups.clock(ManualClock::default()).build().unwrap(),
        };
        (0..Self::OWN_KEYS).for_each(|key| hosts.set(key, 0));
        hosts
    }

    fn set(&self, key: u64, count: u64) {
        self.map.insert(key, V::of(count));
        self.windows.insert(&key, V::of(count));
    }

    /// Writes or removes one of 200 keys that are no closure's own.
    fn write_another(&self, rng: &mut Rng) {
        let key = Self::OWN_KEYS + rng.u64(..200);
        match rng.u8(..3) {
            0 => {
                _ = (
                    self.map.remove(&key),
                    self.windows.remove(&key),
                    self.rollups.remove(&key),
                )
            }
            _ => {
                self.set(key, key);
                self.rollups.insert(&key, V::of(key));
            }
        }
    }

    /// Makes `call` on `key`, with a closure that runs `inside` before it reads what it was lent. Requires that
    /// the closure run once, that it see the key's count, and that its write take effect.
    fn call(&self, call: Call, key: u64, inside: impl FnOnce()) {
        let count = || -> u64 {
            match call {
                Call::InsertIf => (*self.windows.read(&key).newest().unwrap().1).into(),
                Call::RollupInsertIf => self.rollups.read(&key).summarize(..).0,
                _ => self.map.get(&key).unwrap().into(),
            }
        };
        let (before, inside) = (count(), Cell::new(Some(inside)));
        let next = V::of(before + 1);
        let run = |lent: &V| {
            inside
                .take()
                .unwrap_or_else(|| panic!("{call:?} ran its closure again"))();
            assert_eq!((*lent).into(), before, "{call:?}");
            next
        };
        match call {
            Call::GetWith => self.map.insert(key, self.map.get_with(&key, run).unwrap()),
            Call::Update => _ = self.map.update(&key, |old| run(old.unwrap())),
            Call::Compute => _ = self.map.compute(&key, |old| Update::Set(run(old.unwrap()))),
            Call::Load => {
                let old = self.map.remove(&key).unwrap();
                self.map.get_or_insert_with(&key, || run(&old));
            }
            Call::InsertIf => {
                let inserted = self
                    .windows
                    .insert_if(&key, next, |window| run(window.newest().unwrap().1) == next);
                assert!(inserted.is_ok());
            }
            Call::RollupInsertIf => {
                let inserted = (self.rollups)
                    .insert_if(&key, next, |view| run(&V::of(view.summarize(..).0)) == next);
                assert!(inserted.is_ok());
            }
        }
        assert_eq!(count(), before + 1, "{call:?}");
    }

    /// Runs `work` while each of `calls` waits in its closure, on a thread and a key of its own.
    fn while_all_wait<R>(&self, calls: &[Call], work: impl FnOnce() -> R) -> R {
        let Some((&call, rest)) = calls.split_first() else {
            return work();
        };
        while_blocked(
            || self.call(call, rest.len() as u64, block),
            || self.while_all_wait(rest, work),
        )
    }

    /// Runs `work` inside the closures of all of `calls`, each of which makes the next.
    fn inside_all(&self, calls: &[Call], work: &mut dyn FnMut()) {
        match calls.split_first() {
            Some((&call, rest)) => {
                self.call(call, rest.len() as u64, || self.inside_all(rest, work))
            }
            None => work(),
        }
    }
}

/// Requires that every store take about as much inside `hindered` as it did before.
fn assert_unhindered(hindered: impl Fn(&mut dyn FnMut())) {
    const WRITES: u64 = sized(50_000, 1_500);
    for_each_seed(sized(4, 1), |rng| {
        let churns: Vec<_> = Plan::each(rng).into_iter().map(Churn::new).collect();
        let write = || {
            churns
                .iter()
                .map(|churn| churn.write(WRITES))
                .collect::<Vec<Footprint>>()
        };
        let (usual, mut faults) = (write(), Vec::new());
        hindered(&mut || {
            for ((churn, usual), most) in churns.iter().zip(&usual).zip(write()) {
                if !most.is_near(*usual) {
                    faults.push(format!("{most:?} for {usual:?} in {:?}", churn.plan));
                }
            }
        });
        assert_none(faults);
    });
}

#[test]
fn closures_that_block_hold_up_no_freeing_in_any_store() {
    alone(|| {
        let (inline, boxed) = (Hosts::<u64>::new(), Hosts::<Opaque>::new());
        assert_unhindered(|work| {
            inline.while_all_wait(&Call::ALL, || boxed.while_all_wait(&Call::ALL, work))
        });
    });
}

#[test]
fn closures_may_write_any_amount_to_any_store() {
    alone(|| {
        let (inline, boxed) = (Hosts::<u64>::new(), Hosts::<Opaque>::new());
        assert_unhindered(|work| {
            inline.inside_all(&Call::ALL, &mut || boxed.inside_all(&Call::ALL, work))
        });
    });
}

#[test]
fn closures_that_block_hold_up_no_freeing_in_their_own_stores_and_run_once() {
    fn check<V: Number>(rng: &mut Rng) {
        let meter = Meter::new();
        let hosts = meter.watch(Hosts::<V>::new);
        let mut write = || {
            meter.watch(|| (0..sized(100_000, 5_000)).for_each(|_| hosts.write_another(rng)));
            Footprint {
                bytes: meter.peak(),
                values: 0,
            }
        };
        let usual = write();
        hosts.while_all_wait(&Call::ALL, || {
            let most = write();
            assert!(most.is_near(usual), "{most:?} for {usual:?}");
        });
    }
    alone(|| {
        for_each_seed(sized(4, 1), |rng| {
            check::<u64>(rng);
            check::<Opaque>(rng);
        });
    });
}

#[test]
fn a_closure_that_writes_other_keys_of_its_own_store_runs_once() {
    fn check<V: Number>(rng: &mut Rng) {
        let hosts = Hosts::<V>::new();
        for _ in 0..sized(5_000, 250) {
            let (call, key) = (
                rng.choice(Call::ALL).unwrap(),
                rng.u64(..Hosts::<V>::OWN_KEYS),
            );
            let writes = rng.choice([0, 1, 8, 30]).unwrap();
            hosts.call(call, key, || {
                (0..writes).for_each(|_| hosts.write_another(rng))
            });
        }
    }
    for_each_seed(sized(10, 2), |rng| {
        check::<u64>(rng);
        check::<Opaque>(rng);
    });
}
