//! `cargo table`: measures the rows, and prints them with their ratios and targets.

use std::path::PathBuf;
use std::process::ExitCode;
use std::{fs, iter};

use clap::builder::RangedU64ValueParser;
use clap::{ArgMatches, Command, arg, value_parser};
use transom_benches::table::{self, Effort, Results, Verdict, chart};
use transom_benches::{Setup, rows};

fn main() -> ExitCode {
    let command = Command::new("cargo table --")
        .about("Measures transom beside its peers")
        .args([
            arg!([FILTER]... "Run only the rows whose names contain one of these"),
            arg!(--quick "Few, short rounds, and only on all cores"),
            arg!(--threads <N> "Numbers of threads, such as 1,8 [default: 1, 2, 4 and so on, to all cores]")
                .value_delimiter(',')
                .value_parser(RangedU64ValueParser::<usize>::new().range(1..)),
            arg!(--runs <N> "Measure all the rows this many times, and give each line's median run")
                .default_value("1")
                .value_parser(RangedU64ValueParser::<usize>::new().range(1..)),
            arg!(--tenfold "Measure each store at ten times its size instead"),
            arg!(--list "Name the rows, and measure nothing"),
            arg!(--markdown <FILE> "Also write the table here").value_parser(value_parser!(PathBuf)),
            arg!(--chart <FILE> "Draw the headline rows here, as SVG").value_parser(value_parser!(PathBuf)),
        ]);
    match run(&command.get_matches()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(why) => {
            eprintln!("error: {why}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: &ArgMatches) -> Result<(), String> {
    let filters: Vec<String> = args
        .get_many("FILTER")
        .unwrap_or_default()
        .cloned()
        .collect();
    let mut rows = rows::matching(&filters)?;
    rows.retain(|row| row.is_tenfold() == args.get_flag("tenfold"));
    if rows.is_empty() {
        return Err("no row is left: `--tenfold` runs the tenfold rows, and only those".into());
    }
    if args.get_flag("list") {
        rows.iter()
            .for_each(|row| println!("{:28} {}", row.name, row.workload));
        return Ok(());
    }

    let effort = if args.get_flag("quick") {
        Effort::QUICK
    } else {
        Effort::FULL
    };
    let threads = thread_counts(args);
    let runs = *args.get_one("runs").expect("it has a default");
    let each_run = (1..=runs).map(|run| {
        let mut results = Results::default();
        for (index, row) in rows.iter().enumerate() {
            eprintln!("[run {run}, {}/{}] {}", index + 1, rows.len(), row.name);
            results.add(row, &threads, effort);
        }
        if runs > 1 {
            eprintln!("{}", table::markdown(&results.lines));
        }
        results
    });
    let results = Results::median_of(each_run.collect());

    let count = |verdict| {
        results
            .lines
            .iter()
            .filter(|line| line.verdict == verdict)
            .count()
    };
    let (met, missed) = (count(Verdict::Met), count(Verdict::Missed));
    let method = method(effort, runs);
    let report = format!(
        "{}\nTargets met: {met} of {}. {method}\n",
        table::markdown(&results.lines),
        met + missed
    );
    print!("{report}");
    let write = |file: &PathBuf, content: &str| {
        fs::write(file, content).map_err(|error| format!("cannot write {file:?}: {error}"))
    };
    if let Some(file) = args.get_one("markdown") {
        write(file, &report)?;
    }
    match args.get_one("chart") {
        Some(_) if results.charted.is_empty() => Err("none of these rows is in the chart".into()),
        Some(file) => write(file, &chart::svg(&results.charted, &method)),
        None => Ok(()),
    }
}

fn thread_counts(args: &ArgMatches) -> Vec<usize> {
    let cores = Setup::all_cores().threads;
    let mut counts: Vec<usize> = match args.get_many("threads") {
        Some(counts) => counts.copied().collect(),
        None if args.get_flag("quick") => vec![cores],
        None => iter::successors(Some(1), |&n| (n < cores).then(|| cores.min(2 * n))).collect(),
    };
    counts.sort_unstable();
    counts
}

fn method(effort: Effort, runs: usize) -> String {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpus
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let of_runs = match runs {
        1 => String::new(),
        _ => format!(", in the median of {runs} runs"),
    };
    format!(
        "{}, {} cores, {}, system allocator. Medians of {} interleaved rounds of {:?}{of_runs}.",
        model.map_or(std::env::consts::ARCH, |(_, name)| name),
        Setup::all_cores().threads,
        std::env::consts::OS,
        effort.rounds,
        effort.length,
    )
}
