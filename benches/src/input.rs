//! The keys and the time that both sides of a row are given.

use std::hint::black_box;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use fastrand::Rng;
use transom::{Clock, MonotonicClock, Timestamp};

use crate::Setup;

static REAL: LazyLock<MonotonicClock> = LazyLock::new(MonotonicClock::new);

/// How keys are drawn.
#[derive(Clone, Copy, Debug)]
pub enum Spread {
    Uniform,
    /// The key of rank `r` is drawn in proportion to about `1 / r`.
    Zipf,
}

impl Spread {
    pub const BOTH: [Self; 2] = [Self::Uniform, Self::Zipf];

    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Zipf => "Zipf",
        }
    }

    /// One thread's draws from `0..keys`, by step. They repeat after some millions.
    ///
    /// They are drawn ahead, and read in order, so that they cost the timed part little.
    pub fn draws(self, keys: u64, thread: usize) -> impl Fn(u64) -> u64 + Send + use<> {
        const DRAWS: usize = 1 << 22;
        let mut rng = Rng::with_seed(thread as u64);
        let span = 2.0 * keys as f64 + 1.0;
        let draw = |_| match self {
            Self::Uniform => rng.u64(..keys) as u32,
            // The inverse of the integral of 1 / x from 0.5, rounded to a rank.
            Self::Zipf => ((0.5 * span.powf(rng.f64()) - 0.5) as u64).min(keys - 1) as u32,
        };
        let draws: Box<[u32]> = (0..DRAWS).map(draw).collect();
        move |step| draws[step as usize % DRAWS].into()
    }
}

/// Turns a counter into an id that looks random. No two counters give one id.
#[inline]
pub fn scramble(counter: u64) -> u64 {
    let product = counter.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (product ^ (product >> 32)).wrapping_mul(0xD6E8_FEB8_6659_FD93)
}

/// One thread's keys, by step. No key comes twice, on any thread.
pub fn new_keys(setup: Setup, thread: usize) -> impl Fn(u64) -> u64 + Send + use<> {
    move |step| scramble(step * setup.threads as u64 + thread as u64)
}

/// A clock that moves a microsecond for each call that the benchmark makes.
///
/// In real time a faster store would hold more entries than its peer, and all of them would expire
/// during the peer's round. Each reading still pays for reading the system's clock.
#[derive(Clone, Debug, Default)]
pub struct WorkClock(Arc<Padded>);

#[derive(Debug, Default)]
#[repr(align(128))]
struct Padded(AtomicU64);

impl WorkClock {
    /// The time that passes during `calls` calls, by all threads together.
    pub const fn span(calls: u64) -> Duration {
        Duration::from_micros(calls)
    }

    /// Counts a thread's call number `step`. The time moves in jumps, to keep its cache line quiet.
    #[inline]
    pub fn tick(&self, step: u64) {
        const JUMP: u64 = 256;
        if step.is_multiple_of(JUMP) {
            self.0
                .0
                .fetch_add(Self::span(JUMP).as_nanos() as u64, Relaxed);
        }
    }
}

impl Clock for WorkClock {
    #[inline]
    fn now(&self) -> Timestamp {
        black_box(REAL.now());
        Timestamp::from_nanos(self.0.0.load(Relaxed))
    }

    fn is_monotonic(&self) -> bool {
        true
    }
}

/// A thread's `n`th latency, in microseconds: from 100 µs to 100 ms, evenly over their logarithm.
pub fn latencies(thread: usize) -> impl Fn(u64) -> u64 + Send + use<> {
    const DISTINCT: usize = 1 << 14;
    let mut rng = fastrand::Rng::with_seed(thread as u64);
    let all: Vec<_> = (0..DISTINCT)
        .map(|_| (100.0 * 1e3_f64.powf(rng.f64())) as u32)
        .collect();
    move |n| all[n as usize % DISTINCT].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zipf_draws_fall_off_with_rank() {
        let draw = Spread::Zipf.draws(1000, 0);
        let mut counts = [0.0_f64; 1000];
        (0..1 << 22).for_each(|step| counts[draw(step) as usize] += 1.0);
        for rank in [10, 100, 1000] {
            let ratio = counts[4] / counts[rank - 1] / (rank as f64 / 5.0);
            assert!((0.85..1.15).contains(&ratio), "rank {rank}: {ratio}");
        }
    }
}
