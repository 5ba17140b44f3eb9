//! The tests that are written once for many stores. A store's test binary names its file of the kit, as
//! `use common::kit::dedup as tested;`, and includes the parts that apply to it.
//!
//! | Part | For |
//! |---|---|
//! | this module | every store |
//! | `keyed/mod.rs` | a store with keys |
//! | `listeners.rs` | a store with a listener |
//! | `keyed_listeners.rs` | a store with both |
//! | `accounts.rs` | a store whose own tests account for its values |

pub mod faults;
mod rules;

use std::time::Duration;

use transom::ManualClock;

use crate::common::Hashing;
use crate::common::kit::{Entry, Setup};
use crate::tested::{self, Tested};

/// Settings under which a key can be written again and again.
pub fn setup<E>(interval: Duration, clock: &ManualClock) -> Setup<E, Hashing> {
    Setup {
        per_key: Some(4),
        limit: 1_000,
        ..Setup::new(interval, clock)
    }
}

pub fn build<E: Entry>(setup: Setup<E, Hashing>) -> Tested<E> {
    tested::builder(setup).build().unwrap()
}

/// A store of numbers, and its clock.
pub fn store(interval: Duration) -> (Tested<u64>, ManualClock) {
    let clock = ManualClock::default();
    (build(setup(interval, &clock)), clock)
}
