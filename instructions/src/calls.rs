//! The loop that every row runs in, and its clock.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use transom::{Clock, Timestamp};

use crate::callgrind;

/// Three times the rows' interval, after which as much leaves a store as enters it.
const WARM_UP: u64 = 150_000;
/// Twice the rows' interval, so that each entry's whole life is paid for.
pub const COUNTED: u64 = 100_000;

static NANOS: AtomicU64 = AtomicU64::new(1_700_000_000_000_000_000);

/// A clock that is one load, and moves 1 µs for each call.
pub struct CallClock;

impl Clock for CallClock {
    fn now(&self) -> Timestamp {
        Timestamp::from_nanos(NANOS.load(Relaxed))
    }

    fn is_monotonic(&self) -> bool {
        true
    }
}

/// What a row may pass to its call.
#[derive(Clone, Copy)]
pub struct Input {
    /// Different in every call.
    pub serial: u64,
    /// Uniform over the row's keys, in the same order on every run.
    pub key: u64,
    pub now: Timestamp,
}

/// Warms `call` up, and then counts it. It returns whether it had the outcome that its row is named for,
/// so that a row of hits cannot quietly become a row of misses.
pub fn count(keys: u64, mut call: impl FnMut(Input) -> bool) {
    repeat(0, WARM_UP, keys, &mut call);
    let as_named = callgrind::counted(|| repeat(WARM_UP, COUNTED, keys, &mut call));
    assert_eq!(as_named, COUNTED, "some calls had another outcome");
}

/// `call` is dynamic so that every row, and the empty one, runs the same machine code around it.
#[inline(never)]
fn repeat(first: u64, calls: u64, keys: u64, call: &mut dyn FnMut(Input) -> bool) -> u64 {
    let call = black_box(call);
    let mut as_named = 0;
    for serial in first..first + calls {
        let now = Timestamp::from_nanos(NANOS.fetch_add(1_000, Relaxed) + 1_000);
        let key = ((u128::from(split_mix(serial)) * u128::from(keys)) >> 64) as u64;
        as_named += u64::from(call(Input { serial, key, now }));
    }
    as_named
}

/// SplitMix64's output number `n`.
fn split_mix(n: u64) -> u64 {
    let z = n.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}
