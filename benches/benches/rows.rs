//! The timed rows under criterion, each beside its peers, on all cores.
//!
//! `cargo bench -p transom-benches` takes criterion's own arguments. `cargo baseline` and
//! `cargo regressions` set `TRANSOM_BASELINE`, and take those that `-- --help` lists.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs};

use clap::{Command, arg, value_parser};
use criterion::{Criterion, SamplingMode, Throughput};
use transom_benches::{Kind, Row, Setup, Side, Speed, rows};

/// The criterion baseline that holds the run being judged.
const LATEST: &str = "latest";
/// A row has regressed if it is slower this many times running. On a shared machine once says little.
const RUNS_TO_CONVICT: usize = 4;

fn main() -> ExitCode {
    let Ok(mode) = env::var("TRANSOM_BASELINE") else {
        let mut criterion = criterion().configure_from_args();
        measure(&mut criterion, &rows::all());
        criterion.final_summary();
        return ExitCode::SUCCESS;
    };
    match with_baseline(mode == "save") {
        Ok(()) => ExitCode::SUCCESS,
        Err(why) => {
            eprintln!("error: {why}");
            ExitCode::FAILURE
        }
    }
}

fn with_baseline(save: bool) -> Result<(), String> {
    let args = Command::new("cargo baseline|regressions --")
        .args([
            arg!([FILTER]... "Run only the rows whose names contain one of these"),
            arg!(--name <NAME> "The baseline").default_value("saved"),
            arg!(--percent <N> "How much slower counts as a regression")
                .default_value("10")
                .value_parser(value_parser!(u32)),
            arg!(--bench).hide(true),
        ])
        .get_matches();
    let filters: Vec<String> = args
        .get_many("FILTER")
        .unwrap_or_default()
        .cloned()
        .collect();
    let rows = rows::matching(&filters)?;
    let name: &String = args.get_one("name").expect("it has a default");
    if [LATEST, "new"].contains(&name.as_str()) {
        return Err(format!("the baseline {name:?} is overwritten by every run"));
    }
    if save {
        measure(&mut criterion().save_baseline(name.clone()), &rows);
        return Ok(());
    }

    for (row, speed) in timed(&rows) {
        Estimate::read(row, &speed.sides[0], name)
            .map_err(|why| format!("{why}; `cargo baseline` saves one"))?;
    }
    let percent: u32 = *args.get_one("percent").expect("it has a default");
    let mut suspects = rows;
    for _ in 0..RUNS_TO_CONVICT {
        suspects = slower_rows(suspects, name, 1.0 + f64::from(percent) / 100.0)?;
        if suspects.is_empty() {
            println!("Nothing has regressed since {name:?}.");
            return Ok(());
        }
    }
    let names: Vec<_> = suspects.iter().map(|row| &*row.name).collect();
    Err(format!("regressed since {name:?}: {}", names.join(", ")))
}

/// Measures `rows`, and returns those that are slower than in `baseline`.
fn slower_rows(rows: Vec<Row>, baseline: &str, factor: f64) -> Result<Vec<Row>, String> {
    for (row, speed) in timed(&rows) {
        for side in &speed.sides {
            // It is absent before the first comparison. A skipped peer must not leave an old one.
            let _ = fs::remove_dir_all(folder(row, side).join(LATEST));
        }
    }
    measure(&mut criterion().save_baseline(LATEST.into()), &rows);
    let mut slower = Vec::new();
    for row in rows {
        if let Kind::Speed(speed) = &row.kind
            && is_slower(&row, speed, baseline, factor)?
        {
            slower.push(row);
        }
    }
    Ok(slower)
}

/// Whether our side is slower beyond its noise, and by `factor` both in time and beside the peers,
/// which a slower machine would have slowed too.
fn is_slower(row: &Row, speed: &Speed, baseline: &str, factor: f64) -> Result<bool, String> {
    let runs = |side| {
        Ok::<_, String>((
            Estimate::read(row, side, baseline)?,
            Estimate::read(row, side, LATEST)?,
        ))
    };
    let (old, new) = runs(&speed.sides[0])?;
    let slowdown = new.nanos / old.nanos;
    // A side that is our own store in another setting says nothing about the machine.
    let peers = speed.sides[1..]
        .iter()
        .filter(|side| !side.label.starts_with("itself"));
    let logs: Vec<_> = peers
        .flat_map(runs)
        .map(|(old, new)| (new.nanos / old.nanos).ln())
        .collect();
    let machine = (logs.iter().sum::<f64>() / logs.len().max(1) as f64).exp();
    let slower = new.least > old.most && slowdown > factor && slowdown / machine > factor;
    println!(
        "{:28} {:9.1} ns, was {:9.1}: {:+6.1}%, its peers {:+6.1}%{}",
        row.name,
        new.nanos,
        old.nanos,
        100.0 * (slowdown - 1.0),
        100.0 * (machine - 1.0),
        if slower { "  SLOWER" } else { "" },
    );
    Ok(slower)
}

/// Criterion's median time of a call, and its confidence interval.
struct Estimate {
    nanos: f64,
    least: f64,
    most: f64,
}

impl Estimate {
    fn read(row: &Row, side: &Side, baseline: &str) -> Result<Self, String> {
        let file = folder(row, side).join(baseline).join("estimates.json");
        let text = fs::read_to_string(&file).map_err(|error| format!("{file:?}: {error}"))?;
        let json: serde_json::Value = text.parse().map_err(|error| format!("{file:?}: {error}"))?;
        let number = |path| {
            json.pointer(path)
                .and_then(|n| n.as_f64())
                .ok_or(format!("{file:?} has no {path}"))
        };
        Ok(Self {
            nanos: number("/median/point_estimate")?,
            least: number("/median/confidence_interval/lower_bound")?,
            most: number("/median/confidence_interval/upper_bound")?,
        })
    }
}

fn criterion() -> Criterion {
    Criterion::default()
        .output_directory(&output())
        .sample_size(20)
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
}

fn output() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("criterion")
}

fn folder(row: &Row, side: &Side) -> PathBuf {
    output().join(slug(&row.name)).join(slug(&side.label))
}

/// A name that criterion uses for its folder unchanged.
fn slug(label: &str) -> String {
    let words = label.split(|c: char| !c.is_ascii_alphanumeric());
    let mut slug = words
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("-");
    slug.truncate(60);
    slug.to_lowercase()
}

fn timed(rows: &[Row]) -> impl Iterator<Item = (&Row, &Speed)> {
    rows.iter().filter_map(|row| match &row.kind {
        Kind::Speed(speed) => Some((row, speed)),
        _ => None,
    })
}

fn measure(criterion: &mut Criterion, rows: &[Row]) {
    for (row, speed) in timed(rows) {
        let setup = if speed.one_thread {
            Setup::ONE_THREAD
        } else {
            Setup::all_cores()
        };
        let mut group = criterion.benchmark_group(slug(&row.name));
        group
            .sampling_mode(SamplingMode::Flat)
            .throughput(Throughput::Elements(1));
        for side in &speed.sides {
            // A side that criterion's filter leaves out is not built, unless it might be missing.
            let load = LazyCell::new(|| (side.build)(setup));
            if let Some(Err(why)) = side.optional.then(|| load.as_ref()) {
                eprintln!("{}: skipping {}: {why}", row.name, side.label);
                continue;
            }
            let mut rate = f64::INFINITY;
            group.bench_function(slug(&side.label), |bencher| {
                let load = load.as_ref().expect("only an optional peer fails to start");
                // All threads must run for the whole sample, so it is set by time, not by calls.
                bencher.iter_custom(|calls| {
                    rate = load
                        .round(Duration::from_secs_f64(calls as f64 / rate), false)
                        .rate;
                    Duration::from_secs_f64(calls as f64 / rate)
                });
            });
        }
        group.finish();
    }
}
