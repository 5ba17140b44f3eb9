//! What `scripts/compare` runs: the new side's build, which starts itself and the old side's as workers.

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::RangedU64ValueParser;
use clap::{ArgMatches, Command, arg, value_parser};
use transom_benches::compare::{self, Change, Figure};
use transom_benches::{Kind, Row, Setup, Speed, rows};

fn main() -> ExitCode {
    let at_least = |least| RangedU64ValueParser::<usize>::new().range(least..);
    let command = Command::new("compare")
        .bin_name("scripts/compare OLD[..NEW]")
        .about("Times the rows of two commits in turn")
        .args([
            arg!([FILTER]... "Run only the rows whose names contain one of these"),
            arg!(--pairs <N> "Pairs of processes for each row. More of them leave less noise")
                .default_value("6")
                .value_parser(at_least(2)),
            arg!(--threads <N> "Threads in each row [default: all cores]")
                .value_parser(at_least(1)),
            arg!(--allow <PERCENT> "How much slower a row may be")
                .default_value("3")
                .value_parser(value_parser!(u32)),
            arg!(--list "Name the rows, and measure nothing"),
            arg!(--old <PROGRAM>)
                .value_parser(value_parser!(PathBuf))
                .hide(true),
            arg!(--serve <ROW>).hide(true),
        ]);
    let args = command.get_matches();
    let outcome = match args.get_one::<String>("serve") {
        Some(row) => serve(&args, row),
        None => run(&args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(why) => {
            eprintln!("error: {why}");
            ExitCode::FAILURE
        }
    }
}

fn timed(rows: &[Row]) -> impl Iterator<Item = (&str, &Speed)> {
    rows.iter().filter_map(|row| match &row.kind {
        Kind::Speed(speed) => Some((&*row.name, speed)),
        _ => None,
    })
}

fn setup(args: &ArgMatches, speed: &Speed) -> Setup {
    match args.get_one("threads") {
        _ if speed.one_thread => Setup::ONE_THREAD,
        Some(&threads) => Setup { threads },
        None => Setup::all_cores(),
    }
}

fn serve(args: &ArgMatches, name: &str) -> Result<(), String> {
    let rows = rows::all();
    let row = timed(&rows).find(|row| row.0 == name);
    let (_, speed) = row.ok_or(format!("no timed row is called {name:?}"))?;
    compare::serve(speed, setup(args, speed)).map_err(|why| format!("{name}: {why}"))
}

fn run(args: &ArgMatches) -> Result<(), String> {
    let filters = args.get_many::<String>("FILTER").unwrap_or_default();
    let rows = rows::matching(&filters.cloned().collect::<Vec<_>>())?;
    if timed(&rows).next().is_none() {
        return Err("none of these rows times calls in a loop; `cargo table` runs them".into());
    }
    if args.get_flag("list") {
        timed(&rows).for_each(|(name, _)| println!("{name}"));
        return Ok(());
    }
    let old: &PathBuf = args.get_one("old").ok_or("run it by scripts/compare")?;
    let new = env::current_exe().map_err(|why| format!("cannot find this program: {why}"))?;
    let pairs = *args.get_one("pairs").expect("it has a default");
    let allowed: u32 = *args.get_one("allow").expect("it has a default");

    print(["Row", "Old", "New", "Time", "Noise (99%)", "Verdict"]);
    let mut regressions = Vec::new();
    for (name, speed) in timed(&rows) {
        let pairs = compare::measure([old, &new], name, setup(args, speed), pairs)
            .map_err(|why| format!("{name}: {why}"))?;
        let (figure, change) = (Figure::of(speed), Change::of(&pairs));
        print([
            name,
            &figure.show(pairs.iter().flat_map(|pair| &pair.old)),
            &figure.show(pairs.iter().flat_map(|pair| &pair.new)),
            &format!("{:+.1}%", change.percent),
            &format!("{:+.1}% to {:+.1}%", change.least, change.most),
            &change.verdict().to_string(),
        ]);
        if change.is_regression(allowed.into()) {
            regressions.push(name);
        }
    }
    match regressions.is_empty() {
        true => Ok(()),
        false => Err(format!(
            "over {allowed}% slower: {}",
            regressions.join(", ")
        )),
    }
}

fn print([row, old, new, change, noise, verdict]: [&str; 6]) {
    println!("{row:30} {old:>14} {new:>14} {change:>8} {noise:>19}  {verdict}");
}
