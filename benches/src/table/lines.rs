//! Turns figures into the table's lines.

use std::time::Duration;

use hdrhistogram::Histogram;

use super::measure::{Aged, FIRST_WRITES};
use super::{Figures, Timed, digits, median, rate, time};
use crate::{Pass, Row, Speed, Target};

/// A side whose size varies by more than this factor between rounds is not in steady state.
const STEADY: f64 = 1.15;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verdict {
    Met,
    Missed,
    /// It has no target.
    #[default]
    Reported,
    Skipped,
}

impl Verdict {
    fn of(met: bool) -> Self {
        if met { Self::Met } else { Self::Missed }
    }

    fn text(self) -> &'static str {
        match self {
            Self::Met => "met",
            Self::Missed => "**missed**",
            Self::Reported => "",
            Self::Skipped => "skipped",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Line {
    row: String,
    workload: String,
    threads: usize,
    peer: String,
    ours: String,
    theirs: String,
    ratio: String,
    /// The ratio, or transom's own figure in a line with no peer. Runs are ordered by it.
    figure: f64,
    /// The least and the greatest figure, if the line stands for several runs.
    range: String,
    target: String,
    pub verdict: Verdict,
    /// What shows that both sides did the same work, in steady state.
    check: String,
}

impl Line {
    fn of(row: &Row, threads: usize) -> Self {
        Self {
            row: row.name.clone(),
            workload: row.workload.clone(),
            threads,
            ..Self::default()
        }
    }

    /// The run with the median figure. A target that any of the runs missed is missed.
    pub(super) fn median_of(mut runs: Vec<Self>) -> Self {
        runs.sort_by(|a, b| a.figure.total_cmp(&b.figure));
        let mut line = runs[runs.len() / 2].clone();
        if let [least, .., greatest] = &*runs {
            line.range = format!("{} to {}", least.shown(), greatest.shown());
        }
        if runs.iter().any(|run| run.verdict == Verdict::Missed) {
            line.verdict = Verdict::Missed;
        }
        line
    }

    /// The figure, as the table shows it.
    fn shown(&self) -> &str {
        if self.ratio.is_empty() {
            &self.ours
        } else {
            &self.ratio
        }
    }
}

pub(super) fn speed(row: &Row, speed: &Speed, timed: &Timed, judged: bool) -> Vec<Line> {
    let ours = timed.sides[0].as_ref().expect("our side is never skipped");
    let blank = Line::of(row, timed.threads);
    if speed.sides.len() == 1 {
        let figure = median(ours.rates.clone());
        return vec![Line {
            ours: rate(figure),
            figure,
            check: check(ours),
            ..blank
        }];
    }
    let mut lines = Vec::new();
    for (side, theirs) in speed.sides.iter().zip(&timed.sides).skip(1) {
        let blank = Line {
            peer: side.label.clone(),
            ..blank.clone()
        };
        let Some(theirs) = theirs else {
            let skipped = Line {
                verdict: Verdict::Skipped,
                ..blank
            };
            // As many as if it had run, so that the lines of all runs match.
            lines.extend(vec![skipped; side.targets.len().max(1)]);
            continue;
        };
        let first = lines.len();
        let has_targets = !side.targets.is_empty();
        let targets = if has_targets {
            &*side.targets
        } else {
            &[Target::Throughput(0.0)]
        };
        for &target in targets {
            let mut line = compare(blank.clone(), target, ours, theirs);
            if !(judged && has_targets) {
                (line.target, line.verdict) = Default::default();
            }
            lines.push(line);
        }
        let checks = [ours, theirs].map(check);
        if checks.iter().any(|check| !check.is_empty()) {
            lines[first].check = checks.join(" / ");
        }
    }
    lines
}

/// The ratio is the median of each round's own ratio.
fn compare(blank: Line, target: Target, ours: &Figures, theirs: &Figures) -> Line {
    let [ours, theirs] = [ours, theirs].map(|side| match target {
        Target::Throughput(_) => side.rates.clone(),
        Target::Time(_) => side.rates.iter().map(|rate| 1e9 / rate).collect(),
        Target::Tail(percentile, _) => side.tail(percentile),
    });
    let ratio = median(ours.iter().zip(&theirs).map(|(ours, theirs)| ours / theirs));
    let [ours, theirs] = [ours, theirs].map(|rounds| match target {
        Target::Throughput(_) => rate(median(rounds)),
        Target::Time(_) => time(median(rounds)),
        Target::Tail(percentile, _) => format!("p{percentile} {}", time(median(rounds))),
    });
    let (target, met) = match target {
        Target::Throughput(least) => (format!("≥ {least}×"), ratio >= least),
        Target::Time(most) | Target::Tail(_, most) => (format!("≤ {most}×"), ratio <= most),
    };
    Line {
        ours,
        theirs,
        ratio: format!("{}×", digits(ratio)),
        figure: ratio,
        target,
        verdict: Verdict::of(met),
        ..blank
    }
}

fn check(side: &Figures) -> String {
    let mut parts = Vec::new();
    if !side.held.is_empty() {
        let least = side.held.iter().copied().fold(f64::INFINITY, f64::min);
        let most = side.held.iter().copied().fold(0.0, f64::max);
        parts.push(if most <= least * STEADY {
            format!("{} k held", digits(median(side.held.clone()) / 1e3))
        } else {
            format!("**unsteady**: {least} to {most} held")
        });
    }
    if !side.yes.is_empty() {
        parts.push(format!("{:.0}% yes", 100.0 * median(side.yes.clone())));
    }
    parts.join(", ")
}

pub(super) fn heap(row: &Row, measured: f64, most: f64, unit: &str) -> Line {
    Line {
        ours: format!("{} {unit}", digits(measured)),
        figure: measured,
        target: format!("≤ {most} {unit}"),
        verdict: Verdict::of(measured <= most),
        ..Line::of(row, 1)
    }
}

pub(super) fn lateness(row: &Row, rounds: &[Histogram<u64>], most_p99: Duration) -> [Line; 2] {
    let each = |percentile| {
        rounds
            .iter()
            .map(move |round| round.value_at_percentile(percentile) as f64)
    };
    let (p50, p99) = (median(each(50.0)), median(each(99.0)));
    let most_p99 = most_p99.as_nanos() as f64;
    [
        Line {
            ours: format!("p50 {}", time(p50)),
            figure: p50,
            ..Line::of(row, 2)
        },
        Line {
            ours: format!("p99 {}", time(p99)),
            figure: p99,
            target: format!("≤ {}", time(most_p99)),
            verdict: Verdict::of(p99 <= most_p99),
            check: format!("worst round {}", time(each(99.0).fold(0.0, f64::max))),
            ..Line::of(row, 2)
        },
    ]
}

pub(super) fn passes(row: &Row, entries: u64, rounds: &[Vec<Pass>]) -> Vec<Line> {
    let line = |(index, (name, _)): (usize, &Pass)| {
        let rates = rounds
            .iter()
            .map(|round| entries as f64 / round[index].1.as_secs_f64());
        let figure = median(rates);
        Line {
            workload: format!("{}: {name}", row.workload),
            ours: rate(figure),
            figure,
            ..Line::of(row, 1)
        }
    };
    rounds[0].iter().enumerate().map(line).collect()
}

pub(super) fn tenfold(row: &Row, base: Aged, tenfold: Aged) -> [Line; 2] {
    /// Below this a slowest write is an interrupt or a page fault, and its ratio says nothing.
    const NOISE_NANOS: f64 = 100e3;
    let blank = |what: &str| Line {
        workload: format!("10 × {}: {what}", row.workload),
        peer: "itself at 1 ×".into(),
        ..Line::of(row, 1)
    };
    let heap = tenfold.bytes_per_entry / base.bytes_per_entry;
    let slowest = tenfold.slowest_write / base.slowest_write;
    [
        Line {
            ours: format!("{} B", digits(tenfold.bytes_per_entry)),
            theirs: format!("{} B", digits(base.bytes_per_entry)),
            ratio: format!("{}×", digits(heap)),
            figure: heap,
            target: "≤ 1.2×".into(),
            verdict: Verdict::of(heap <= 1.2),
            ..blank("heap per entry")
        },
        Line {
            ours: time(tenfold.slowest_write),
            theirs: time(base.slowest_write),
            ratio: format!("{}×", digits(slowest)),
            figure: slowest,
            target: format!("≤ 3×, or {}", time(NOISE_NANOS)),
            verdict: Verdict::of(slowest <= 3.0 || tenfold.slowest_write <= NOISE_NANOS),
            ..blank(&format!(
                "slowest of {FIRST_WRITES} writes once all have expired"
            ))
        },
    ]
}

/// The lines as a Markdown table, padded so that it also reads in a terminal.
pub fn markdown(lines: &[Line]) -> String {
    let heading = [
        "Row",
        "Workload",
        "Threads",
        "Peer",
        "transom",
        "The peer",
        "Ratio",
        "Range of the runs",
        "Target",
        "Result",
        "Check (transom / peer)",
    ];
    let mut table = vec![heading.map(String::from)];
    for (index, line) in lines.iter().cloned().enumerate() {
        let repeats = index > 0
            && lines[index - 1].workload == line.workload
            && lines[index - 1].row == line.row;
        let [row, workload] = if repeats {
            Default::default()
        } else {
            [line.row, line.workload]
        };
        let (threads, verdict) = (line.threads.to_string(), line.verdict.text().into());
        table.push([
            row,
            workload,
            threads,
            line.peer,
            line.ours,
            line.theirs,
            line.ratio,
            line.range,
            line.target,
            verdict,
            line.check,
        ]);
    }
    let width = |column: usize| {
        table
            .iter()
            .map(|cells| cells[column].chars().count())
            .max()
    };
    let widths = std::array::from_fn(|column| width(column).unwrap_or(0));
    table.insert(1, widths.map(|width| "-".repeat(width)));
    let text = |cells: &[String; 11]| {
        let padded: Vec<_> = cells
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        format!("| {} |\n", padded.join(" | "))
    };
    table.iter().map(text).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn side(rates: [f64; 3], tail: f64) -> Figures {
        Figures {
            rates: rates.into(),
            tails: vec![[tail; 5]; 3],
            ..Figures::default()
        }
    }

    #[test]
    fn each_kind_of_target_is_judged_in_its_own_direction() {
        // The rounds' ratios are 2, 2 and 0.1.
        let (ours, theirs) = (
            side([20.0, 40.0, 3.0], 100.0),
            side([10.0, 20.0, 30.0], 400.0),
        );
        for (target, ratio, verdict) in [
            (Target::Throughput(2.0), "2.00×", Verdict::Met),
            (Target::Throughput(2.1), "2.00×", Verdict::Missed),
            (Target::Time(0.5), "0.500×", Verdict::Met),
            (Target::Time(0.4), "0.500×", Verdict::Missed),
            (Target::Tail(99.9, 0.25), "0.250×", Verdict::Met),
            (Target::Tail(99.9, 0.2), "0.250×", Verdict::Missed),
        ] {
            let line = compare(Line::default(), target, &ours, &theirs);
            assert_eq!((&*line.ratio, line.verdict), (ratio, verdict), "{target:?}");
        }
    }

    #[test]
    fn several_runs_give_their_median_and_miss_what_any_of_them_missed() {
        let theirs = side([10.0; 3], 0.0);
        let runs = [30.0, 10.0, 20.0].map(|rate| {
            let ours = side([rate; 3], 0.0);
            compare(Line::default(), Target::Throughput(1.5), &ours, &theirs)
        });
        let line = Line::median_of(runs.into());
        assert_eq!((&*line.ours, &*line.ratio), ("20.0/s", "2.00×"));
        assert_eq!(line.range, "1.00× to 3.00×");
        assert_eq!(line.verdict, Verdict::Missed);
    }

    #[test]
    fn a_growing_store_is_called_unsteady() {
        let holding = |held: [f64; 2]| {
            check(&Figures {
                held: held.into(),
                ..Figures::default()
            })
        };
        assert_eq!(holding([1000.0, 1100.0]), "1.05 k held");
        assert_eq!(holding([1000.0, 1200.0]), "**unsteady**: 1000 to 1200 held");
    }
}
