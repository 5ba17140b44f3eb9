//! What the stores' tests share. Each test binary includes it with
//! `#[path = "../common/mod.rs"] mod common;`, which also installs the allocator in [`heap`].
//!
//! | To show that | Use |
//! |---|---|
//! | a stopped thread stops no other | [`stopped::check`] |
//! | memory is bounded, or a call does not allocate | [`Meter`], inside [`alone`] |
//! | no value leaks, drops twice or is used once dropped | [`Tracker`] |
//! | each entry leaves once, with one cause | [`Ledger`] |
//! | every kind of store does something | [`kit`], and the tests in `contract` |
//! | a call survives what happens after it reads the clock | [`Stalling`] |
//! | a listener may call its own store | [`reentrant`] |
//! | colliding keys work | [`SameHash`] |
//! | a property holds on random input | [`for_each_seed`], and [`world`] for a model |
//!
//! Nothing that a store can call back into takes a lock, so all of it works with a thread stopped.
#![allow(dead_code, unused_imports, unused_macros)] // No binary uses all of it.

mod cells;
mod fingerprint;
mod hashing;
pub mod heap;
pub mod kit;
mod ledger;
mod reentrant;
mod seeds;
mod stalling;
#[cfg(unix)]
pub mod stopped;
mod tracked;
pub mod world;

use std::hash::{BuildHasher, Hasher};
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use transom::{Delivery, Source, Timestamp, Watermark};

pub use fingerprint::Fingerprint;
pub use hashing::Hashing;
pub use heap::Meter;
pub use ledger::{CAUSES, Ledger};
pub use reentrant::{Listener, reentrant};
pub use seeds::for_each_seed;
pub use stalling::{Stalling, Yielding};
pub use tracked::{Hook, Tracked, Tracker};

pub const DELIVERIES: [Delivery; 2] = [Delivery::Inline, Delivery::OnSweep];

/// Picks a size that suits the build. Unoptimized, a store is up to twenty times slower.
pub const fn sized(optimized: u64, unoptimized: u64) -> u64 {
    if cfg!(debug_assertions) {
        unoptimized
    } else {
        optimized
    }
}

pub const fn secs(n: u64) -> Duration {
    Duration::from_secs(n)
}

/// `n` seconds after the Unix epoch.
pub const fn at(n: u64) -> Timestamp {
    Timestamp::from_secs(n)
}

/// Event time from zero, with one source, that refuses a jump of more than an hour.
pub fn wary_watermark() -> (Watermark, Source) {
    let builder = Watermark::builder().start_at(at(0)).max_jump(secs(3_600));
    let watermark = builder.build().unwrap();
    let source = watermark.source();
    (watermark, source)
}

/// A hasher under which all keys hash alike.
#[derive(Clone, Copy, Debug, Default)]
pub struct SameHash;

impl BuildHasher for SameHash {
    type Hasher = Self;

    fn build_hasher(&self) -> Self {
        Self
    }
}

impl Hasher for SameHash {
    fn write(&mut self, _: &[u8]) {}

    fn finish(&self) -> u64 {
        0x5555_5555_5555_5555
    }
}

/// Runs the calling test again in a process of its own. It must wrap the test's whole body.
///
/// The epoch is shared by the process, so another test's pinned thread delays this one's freeing.
/// A test that asserts when memory is freed needs this. With `RUST_TEST_THREADS=1` it runs in place.
pub fn alone(test: impl FnOnce()) {
    if env::var_os("RUST_TEST_THREADS").is_some_and(|threads| threads == "1") {
        return test();
    }
    let current = thread::current();
    let name = current.name().expect("a test's thread has its name");
    let child = Command::new(env::current_exe().expect("the test binary has a path"))
        .args([name, "--exact", "--include-ignored", "--nocapture"])
        .env("RUST_TEST_THREADS", "1")
        .output()
        .expect("the test binary starts");
    let stdout = String::from_utf8_lossy(&child.stdout);
    print!("{stdout}{}", String::from_utf8_lossy(&child.stderr));
    assert!(
        child.status.success() && stdout.contains(" 1 passed"),
        "{name} failed in its own process ({})",
        child.status
    );
}

/// Runs `work(0)` to `work(threads - 1)` at once, and returns their results.
pub fn on_threads<R: Send>(threads: u64, work: impl Fn(u64) -> R + Sync) -> Vec<R> {
    let (work, start) = (&work, &std::sync::Barrier::new(threads as usize));
    thread::scope(|scope| {
        let spawn = |n| {
            scope.spawn(move || {
                start.wait();
                work(n)
            })
        };
        let threads: Vec<_> = (0..threads).map(spawn).collect();
        threads.into_iter().map(|t| t.join().unwrap()).collect()
    })
}

/// A `u64`, which a store keeps inline, or an [`Opaque`], which it keeps behind a pointer.
pub trait Number: Copy + Eq + std::hash::Hash + Into<u64> + Send + Sync + 'static {
    fn of(number: u64) -> Self;
}

impl Number for u64 {
    fn of(number: u64) -> Self {
        number
    }
}

impl Number for Opaque {
    fn of(number: u64) -> Self {
        Self(number)
    }
}

/// A number of a type that no store knows to be `Copy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Opaque(pub u64);

impl From<Opaque> for u64 {
    fn from(number: Opaque) -> Self {
        number.0
    }
}
