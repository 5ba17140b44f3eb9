//! Measures rows, judges them against their targets, and writes the results.

pub mod chart;
mod lines;
mod measure;

pub use lines::{Line, Verdict, markdown};
pub use measure::{Effort, Figures, Timed};

use crate::heap::Meter;
use crate::{Kind, Row, Setup};

/// What has been measured so far.
#[derive(Debug, Default)]
pub struct Results {
    pub lines: Vec<Line>,
    /// Each charted row, at the most threads.
    pub charted: Vec<Timed>,
}

impl Results {
    /// Measures `row`, at each of `threads` if it is a row for several. They are in rising order.
    pub fn add(&mut self, row: &Row, threads: &[usize], effort: Effort) {
        match &row.kind {
            Kind::Speed(speed) => {
                let mut last = None;
                for &threads in if speed.one_thread { &[1] } else { threads } {
                    let timed = measure::speed(row, speed, Setup { threads }, effort);
                    // The targets of a row for several threads are about several threads.
                    let judged = speed.one_thread || threads > 1;
                    self.lines.extend(lines::speed(row, speed, &timed, judged));
                    last = Some(timed);
                }
                self.charted.extend(last.filter(|_| speed.charted));
            }
            Kind::Heap {
                most,
                unit,
                measure,
            } => {
                self.lines
                    .push(lines::heap(row, measure(&Meter::start()), *most, unit));
            }
            Kind::Lateness { most_p99, round } => {
                let rounds: Vec<_> = (0..effort.rounds).map(|_| round(effort.length)).collect();
                self.lines.extend(lines::lateness(row, &rounds, *most_p99));
            }
            Kind::Passes { entries, round, .. } => {
                let rounds: Vec<_> = (0..effort.builds).map(|_| round()).collect();
                self.lines.extend(lines::passes(row, *entries, &rounds));
            }
            Kind::Tenfold { entries, build } => {
                let [base, tenfold] = [1, 10].map(|n| measure::aged(build, n * entries, effort));
                self.lines.extend(lines::tenfold(row, base, tenfold));
            }
        }
    }

    /// Each line, and each charted row, from the run in which its ratio was the median. All `runs`
    /// are of the same rows.
    pub fn median_of(runs: Vec<Self>) -> Self {
        let (lines, charted) = runs.into_iter().map(|run| (run.lines, run.charted)).unzip();
        Self {
            lines: transpose(lines).map(Line::median_of).collect(),
            charted: transpose(charted).map(Timed::median_of).collect(),
        }
    }
}

/// The first item of every run, then the second of every run, and so on.
fn transpose<T>(runs: Vec<Vec<T>>) -> impl Iterator<Item = Vec<T>> {
    let count = runs.first().map_or(0, Vec::len);
    let mut runs: Vec<_> = runs.into_iter().map(Vec::into_iter).collect();
    (0..count).map(move |_| runs.iter_mut().filter_map(Iterator::next).collect())
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

/// A number to three significant digits, or to the unit if it has more.
fn digits(number: f64) -> String {
    let decimals = (2.0 - number.log10().floor()).clamp(0.0, 3.0) as usize;
    format!("{number:.decimals$}")
}

pub(crate) fn rate(per_second: f64) -> String {
    match per_second {
        1e6.. => format!("{} M/s", digits(per_second / 1e6)),
        1e3.. => format!("{} k/s", digits(per_second / 1e3)),
        _ => format!("{}/s", digits(per_second)),
    }
}

pub(crate) fn time(nanos: f64) -> String {
    match nanos {
        1e6.. => format!("{} ms", digits(nanos / 1e6)),
        1e3.. => format!("{} µs", digits(nanos / 1e3)),
        _ => format!("{nanos:.0} ns"),
    }
}
