//! Closures that write other keys of their store, or wait while other threads do.
//!
//! Each has a key that no other call writes. That key changes at most once, as it expires or is evicted, so
//! no closure may run more than twice.

use fastrand::Rng;
use transom::{RollupMap, TtlMap, Update, WindowMap};

use crate::common::kit::rollup_map::Entries;
use crate::probe::Probe;
use crate::workloads::{Value, key};

/// Sets a closure's own key apart from those of the steps.
const OWN: u64 = 1 << 63;
/// The other keys that a closure writes.
const WRITES: usize = 4;

pub fn write_in_ttl_map(map: &TtlMap<u64, Value>, probe: &Probe, step: u64, rng: &mut Rng) {
    let call = rng.choice(Call::ALL).unwrap();
    in_ttl_map(map, probe, call, step, &mut || {
        (0..WRITES).for_each(|_| insert(map, probe, key(step, rng)));
    });
}

pub fn wait_in_ttl_map(
    map: &TtlMap<u64, Value>,
    probe: &Probe,
    number: u64,
    meanwhile: &mut dyn FnMut(),
) {
    let inside =
        |call, work: &mut dyn FnMut()| in_ttl_map(map, probe, call, 4 * number + call as u64, work);
    inside(Call::GetWith, &mut || {
        inside(Call::Update, &mut || inside(Call::Compute, meanwhile))
    });
}

pub fn write_in_window_map(map: &WindowMap<u64, Value>, probe: &Probe, step: u64, rng: &mut Rng) {
    wait_in_window_map(map, probe, step, &mut || {
        for _ in 0..WRITES {
            map.insert(&(key(step, rng) / 4), Box::new(step));
            probe.accept(step);
        }
    });
}

pub fn wait_in_window_map(
    map: &WindowMap<u64, Value>,
    probe: &Probe,
    number: u64,
    meanwhile: &mut dyn FnMut(),
) {
    let (own, mut run) = (OWN | number, first_run_only(meanwhile));
    map.insert(&own, Box::new(own));
    probe.accept(own);
    let inserted = map.insert_if(&own, Box::new(own), |window| {
        run();
        window.iter().all(|(_, value)| **value == own)
    });
    assert!(inserted.is_ok(), "the closure read a value that was freed");
    probe.accept(own);
}

pub fn wait_in_rollup_map(
    map: &RollupMap<u64, Value, Entries<Value>>,
    probe: &Probe,
    number: u64,
    meanwhile: &mut dyn FnMut(),
) {
    let (own, mut run) = (OWN | number, first_run_only(meanwhile));
    map.insert(&own, Box::new(own));
    probe.accept(own);
    let inserted = map.insert_if(&own, Box::new(own), |view| {
        run();
        view.summarize(..).0.iter().all(|value| **value == own)
    });
    assert!(inserted.is_ok(), "the closure read a value that was freed");
    probe.accept(own);
}

#[derive(Clone, Copy)]
enum Call {
    GetWith,
    Update,
    Compute,
}

impl Call {
    const ALL: [Self; 3] = [Self::GetWith, Self::Update, Self::Compute];
}

fn insert(map: &TtlMap<u64, Value>, probe: &Probe, key: u64) {
    map.insert(key, Box::new(key));
    probe.accept(key);
}

fn in_ttl_map(
    map: &TtlMap<u64, Value>,
    probe: &Probe,
    call: Call,
    number: u64,
    work: &mut dyn FnMut(),
) {
    let (own, mut run) = (OWN | number, first_run_only(work));
    insert(map, probe, own);
    let mut check = |lent: Option<&Value>| {
        run();
        assert!(
            lent.is_none_or(|value| **value == own),
            "the closure read a value that was freed"
        );
        Box::new(own)
    };
    match call {
        Call::GetWith => {
            if map.get_with(&own, |value| check(Some(value))).is_none() {
                check(None);
            }
            return;
        }
        Call::Update => _ = map.update(&own, check),
        Call::Compute => _ = map.compute(&own, |value| Update::Set(check(value))),
    }
    probe.accept(own);
}

/// Does `work` in a closure's first run, allows a second, and fails on a third.
fn first_run_only(work: &mut dyn FnMut()) -> impl FnMut() {
    let mut runs = 0;
    move || {
        runs += 1;
        match runs {
            1 => work(),
            2 => {}
            _ => panic!("a closure ran again, though its key had not changed"),
        }
    }
}
