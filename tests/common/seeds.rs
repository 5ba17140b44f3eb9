//! Seeds for property tests: the same on every run, and named on failure.

use std::{env, thread};

/// Runs `test` with a generator for each of the seeds `0..count`.
///
/// `TRANSOM_SEEDS=n` runs `n` seeds instead, and `TRANSOM_SEED=s` only that one.
pub fn for_each_seed(count: u64, mut test: impl FnMut(&mut fastrand::Rng)) {
    struct NameOnFailure(u64);

    impl Drop for NameOnFailure {
        fn drop(&mut self) {
            if thread::panicking() {
                eprintln!("to repeat this failure, set TRANSOM_SEED={}", self.0);
            }
        }
    }

    let (first, count) = match setting("TRANSOM_SEED") {
        Some(seed) => (seed, 1),
        None => (0, setting("TRANSOM_SEEDS").unwrap_or(count)),
    };
    assert!(count > 0, "a test needs at least one seed");
    for seed in (0..count).map(|n| first + n) {
        let _named = NameOnFailure(seed);
        test(&mut fastrand::Rng::with_seed(seed));
    }
}

fn setting(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    let number = text.parse();
    Some(number.unwrap_or_else(|error| panic!("{name}={text:?}: {error}")))
}
