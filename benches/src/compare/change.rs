//! Whether two series of timings differ by more than their noise.

use std::fmt;

use crate::table::median;

/// The times of two processes that took turns, a round at a time. Less is better.
#[derive(Debug, Default)]
pub struct Pair {
    pub old: Vec<f64>,
    pub new: Vec<f64>,
}

impl Pair {
    /// Each round is set against its neighbour in time, and the median leaves out the rounds that a stall hit.
    fn log_ratio(&self) -> f64 {
        let rounds = self.new.iter().zip(&self.old);
        median(rounds.map(|(new, old)| (new / old).ln()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Slower,
    Faster,
    WithinNoise,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Slower => "slower",
            Self::Faster => "faster",
            Self::WithinNoise => "within noise",
        })
    }
}

/// How much longer the new side takes, in percent, with the ends of its 99% confidence interval.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub percent: f64,
    pub least: f64,
    pub most: f64,
}

impl Change {
    /// Each pair is one sample. Its rounds share their hash seeds and addresses, so they are not independent.
    ///
    /// # Panics
    ///
    /// With fewer than two pairs, which show no noise.
    pub fn of(pairs: &[Pair]) -> Self {
        let samples: Vec<_> = pairs.iter().map(Pair::log_ratio).collect();
        let count = samples.len() as f64;
        let mean = samples.iter().sum::<f64>() / count;
        let squares: f64 = samples.iter().map(|x| (x - mean).powi(2)).sum();
        let standard_error = (squares / (count - 1.0) / count).sqrt();
        let noise = students_t(samples.len()) * standard_error;
        let percent = |log_ratio: f64| 100.0 * log_ratio.exp_m1();
        Self {
            percent: percent(mean),
            least: percent(mean - noise),
            most: percent(mean + noise),
        }
    }

    pub fn verdict(self) -> Verdict {
        if self.least > 0.0 {
            Verdict::Slower
        } else if self.most < 0.0 {
            Verdict::Faster
        } else {
            Verdict::WithinNoise
        }
    }

    /// Whether it is slower beyond its noise, and by more than `allowed` percent.
    pub fn is_regression(self, allowed: f64) -> bool {
        self.verdict() == Verdict::Slower && self.percent > allowed
    }
}

/// The standard errors on each side of a 99% confidence interval for the mean of that many samples.
fn students_t(samples: usize) -> f64 {
    // A range has the value of its first count, which is the widest.
    match samples {
        ..2 => panic!("noise takes two samples to measure"),
        2 => 63.657,
        3 => 9.925,
        4 => 5.841,
        5 => 4.604,
        6 => 4.032,
        7 => 3.707,
        8..10 => 3.499,
        10..15 => 3.250,
        15..20 => 2.977,
        20..40 => 2.861,
        40.. => 2.708,
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use fastrand::Rng;

    use super::*;

    /// A pair for each of `ratios`, whose rounds all have it.
    fn with_ratios(ratios: &[f64]) -> Change {
        let pair = |ratio: &f64| Pair {
            old: vec![100.0; 3],
            new: vec![100.0 * ratio; 3],
        };
        Change::of(&ratios.iter().map(pair).collect::<Vec<_>>())
    }

    /// A factor whose logarithm is normal, with the given standard deviation.
    fn jitter(rng: &mut Rng, deviation: f64) -> f64 {
        let normal = (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos();
        (deviation * normal).exp()
    }

    /// The share of 2,000 made-up comparisons that give `verdict`, when the new side takes `factor` times as long.
    ///
    /// The machine's speed swings by a third between turns, and one round in 50 is stalled.
    fn share(verdict: Verdict, factor: f64, pairs: usize, between_processes: f64) -> f64 {
        let rng = &mut Rng::with_seed(1);
        let mut pair = || {
            let luck = [1.0, factor].map(|time| time * jitter(rng, between_processes));
            let turn = |_| {
                let machine = jitter(rng, 0.3);
                let [old, new] = luck.map(|time| {
                    let stall = if rng.u8(..50) == 0 { 5.0 } else { 1.0 };
                    time * machine * stall * jitter(rng, 0.01)
                });
                (old, new)
            };
            let (old, new) = (0..8).map(turn).unzip();
            Pair { old, new }
        };
        let compare = |_| Change::of(&(0..pairs).map(|_| pair()).collect::<Vec<_>>());
        let changes = (0..2_000).map(compare);
        changes.filter(|c| c.verdict() == verdict).count() as f64 / 2_000.0
    }

    #[test]
    fn the_interval_is_students() {
        // The logarithms have a mean of 0.1, and a standard error of 0.01 over the root of 3.
        let change = with_ratios(&[0.09, 0.1, 0.11].map(f64::exp));
        let figures = [change.least, change.percent, change.most];
        assert_eq!(
            figures.map(|x| format!("{x:.2}")),
            ["4.36", "10.52", "17.03"]
        );
    }

    #[test]
    fn equal_sides_differ_once_in_a_hundred_however_much_processes_vary() {
        for (pairs, between_processes) in [(2, 0.01), (4, 0.2), (6, 0.01), (6, 0.2), (20, 0.05)] {
            let false_alarms = 1.0 - share(Verdict::WithinNoise, 1.0, pairs, between_processes);
            assert!(
                (0.003..0.02).contains(&false_alarms),
                "{pairs} pairs: {false_alarms}"
            );
        }
    }

    #[test]
    fn three_percent_shows_through_swings_and_stalls() {
        assert!(share(Verdict::Slower, 1.03, 6, 0.005) > 0.95);
        assert!(share(Verdict::Faster, 0.97, 6, 0.005) > 0.95);
    }

    #[test]
    fn more_pairs_show_what_few_cannot() {
        assert!(share(Verdict::Slower, 1.03, 6, 0.02) < 0.5);
        assert!(share(Verdict::Slower, 1.03, 40, 0.02) > 0.95);
    }

    #[test]
    fn a_regression_is_beyond_both_the_noise_and_the_allowance() {
        let small = with_ratios(&[1.019, 1.02, 1.021]);
        assert_eq!(small.verdict(), Verdict::Slower);
        assert!(small.is_regression(1.0) && !small.is_regression(3.0));
        assert!(!with_ratios(&[0.9, 1.2, 1.5]).is_regression(3.0));
        assert!(!with_ratios(&[0.5, 0.5, 0.5]).is_regression(3.0));
        assert_eq!(with_ratios(&[1.0, 1.0]).verdict(), Verdict::WithinNoise);
    }
}
