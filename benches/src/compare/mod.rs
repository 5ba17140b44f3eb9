//! Times a row in two builds of the benchmarks, which take turns. `scripts/compare` makes the builds.

mod change;
mod worker;

use std::io;
use std::path::Path;

pub use change::{Change, Pair, Verdict};
pub use worker::serve;

use crate::table::{median, rate, time};
use crate::{Setup, Speed, Target};
use worker::Worker;

/// The rounds of each process. It is even, so that each side leads as often as the other.
const TURNS: usize = 8;

/// What is compared in a row.
#[derive(Clone, Copy, Debug)]
pub enum Figure {
    /// The time of a call.
    Time,
    /// The latency at this percentile.
    Tail(f64),
}

impl Figure {
    /// A row whose only target is a tail is about that tail.
    pub fn of(speed: &Speed) -> Self {
        let targets: Vec<_> = speed.sides.iter().flat_map(|side| &side.targets).collect();
        match targets[..] {
            [&Target::Tail(percentile, _)] => Self::Tail(percentile),
            _ => Self::Time,
        }
    }

    /// The median of one side's `rounds`, as the table would show it.
    pub fn show<'a>(self, rounds: impl Iterator<Item = &'a f64>) -> String {
        let nanos = median(rounds.copied());
        match self {
            Self::Time => rate(1e9 / nanos),
            Self::Tail(percentile) => format!("p{percentile} {}", time(nanos)),
        }
    }
}

/// Times `row` in that many pairs of fresh processes, of the old program and the new.
pub fn measure(
    [old, new]: [&Path; 2],
    row: &str,
    setup: Setup,
    pairs: usize,
) -> io::Result<Vec<Pair>> {
    let pair = |number: usize| {
        let mut pair = Pair::default();
        let mut sides = [(old, &mut pair.old), (new, &mut pair.new)];
        // Neither side is always the first to be given memory.
        sides.rotate_left(number % 2);
        let mut workers = Vec::new();
        for (program, rounds) in sides {
            workers.push((Worker::start(program, row, setup)?, rounds));
        }
        for _ in 0..TURNS {
            for (worker, rounds) in &mut workers {
                rounds.push(worker.round()?);
            }
            // A steady drift of the machine then favours each side in turn.
            workers.reverse();
        }
        Ok(pair)
    };
    (0..pairs).map(pair).collect()
}
