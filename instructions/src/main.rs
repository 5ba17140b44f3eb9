//! Counts the instructions in each hot call with callgrind, and holds them to their budgets.
//!
//! The program runs itself under callgrind once for each row, so that no row inherits another's heap or garbage.

mod budgets;
mod callgrind;
mod calls;
mod rows;

use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{env, iter, thread};

use budgets::Budgets;
use rows::{EMPTY, ROWS, Row};

const USAGE: &str = "\
usage: scripts/instructions [--record] [FILTER...]

Counts each row whose name contains a FILTER, or every row. Fails if a count is over 5% above its budget in
instructions/budgets.txt, or has no budget. --record makes the counts the budgets instead.";

/// The share by which a count may exceed its budget. It leaves room for the compiler's choices of inlining.
const TOLERANCE: f64 = 0.05;
/// How the program tells its copy under callgrind which row to run.
const RUN_ROW: &str = "--run-row";

fn main() -> ExitCode {
    let args: Vec<String> = env::args().skip(1).collect();
    match run(&args.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: &[&str]) -> Result<(), String> {
    if let [RUN_ROW, name] = args {
        let row = ROWS.iter().chain([&EMPTY]).find(|row| row.name == *name);
        (row.ok_or_else(|| format!("no row is named {name}"))?.run)();
        return Ok(());
    }

    let mut is_recording = false;
    let mut filters = Vec::new();
    for &arg in args {
        match arg {
            "--record" => is_recording = true,
            "--help" | "-h" => {
                println!("{USAGE}");
                return Ok(());
            }
            _ if arg.starts_with('-') => return Err(format!("no option {arg}\n{USAGE}")),
            _ if ROWS.iter().any(|row| row.name.contains(arg)) => filters.push(arg),
            _ => return Err(format!("no row's name contains {arg}")),
        }
    }
    let is_chosen = |row: &&Row| filters.is_empty() || filters.iter().any(|f| row.name.contains(f));
    let rows: Vec<&Row> = ROWS.iter().filter(is_chosen).collect();

    let mut budgets = budgets::load()?;
    let counts: Vec<_> = iter::zip(rows.iter().copied(), count_each(&rows)?).collect();
    let failures = compare(&counts, &budgets);
    if is_recording {
        budgets.extend(counts.iter().map(|&(row, count)| (row.name.into(), count)));
        budgets::save(&budgets)
    } else if failures.is_empty() {
        Ok(())
    } else {
        let failures = failures.join("\nerror: ");
        Err(format!(
            "{failures}\nIf that is intended, run: scripts/instructions --record ROW..."
        ))
    }
}

/// Each row's instructions for one call, less the empty loop's.
fn count_each(rows: &[&Row]) -> Result<Vec<f64>, String> {
    let rows = [&[&EMPTY], rows].concat();
    let cpus = core_affinity::get_core_ids().ok_or("cannot list the CPUs")?;
    let next = AtomicUsize::new(0);
    let work_on = |cpu| {
        // Stores are sized by the CPUs that their process may use. A child inherits this one on any machine.
        assert!(core_affinity::set_for_current(cpu), "cannot pin a thread");
        iter::repeat_with(|| next.fetch_add(1, Relaxed))
            .map_while(|at| Some((at, callgrind::run_self(RUN_ROW, rows.get(at)?.name))))
            .collect::<Vec<_>>()
    };
    let mut totals: Vec<_> = thread::scope(|scope| {
        let spawn = |cpu| scope.spawn(move || work_on(cpu));
        let workers: Vec<_> = cpus.into_iter().map(spawn).collect();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().unwrap())
            .collect()
    });
    totals.sort_by_key(|&(at, _)| at);
    let totals = totals.into_iter().map(|(_, total)| total);
    let totals = totals.collect::<Result<Vec<u64>, _>>()?;
    let per_call = |&total: &u64| (total - totals[0]) as f64 / calls::COUNTED as f64;
    Ok(totals[1..].iter().map(per_call).collect())
}

/// Prints the table, and returns a line for each row that fails.
fn compare(counts: &[(&Row, f64)], budgets: &Budgets) -> Vec<String> {
    let mut failures = Vec::new();
    println!(
        "{:<24} {:>7} {:>7} {:>7}  workload",
        "row", "count", "budget", "change"
    );
    for &(&Row { name, workload, .. }, count) in counts {
        let Some(budget) = budgets.get(name) else {
            println!(
                "{name:<24} {count:>7.1} {:>7} {:>7}  {workload}",
                "none", ""
            );
            failures.push(format!("{name} has no budget"));
            continue;
        };
        let change = count / budget - 1.0;
        let percent = 100.0 * change;
        println!("{name:<24} {count:>7.1} {budget:>7.1} {percent:>+6.1}%  {workload}");
        if change > TOLERANCE {
            failures.push(format!("{name} is {percent:.1}% above its budget"));
        }
    }
    failures
}
