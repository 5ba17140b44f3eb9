//! Runs the dataflow, and prints each answer after its second. It takes Timely's own arguments too.
//!
//! ```text
//! cargo run -p transom-dataflow
//! cargo run -p transom-dataflow -- --state DIRECTORY -n 2 -p 0 & cargo run -p transom-dataflow -- --state DIRECTORY -n 2 -p 1
//! ```

use std::process::{self, ExitCode};
use std::time::Instant;
use std::{env, fs};

use getopts::Options;
use timely::Config;
use transom_dataflow::Result;
use transom_dataflow::dataflow::{self, Settings};

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    let mut options = Options::new();
    options.optopt(
        "",
        "rate",
        "events in a second of event time (10000)",
        "NUM",
    );
    options.optopt("", "seconds", "the length of the stream (30)", "NUM");
    options.optopt(
        "",
        "state",
        "a directory for checkpoints, to resume from",
        "DIRECTORY",
    );
    options.optflag(
        "",
        "std",
        "use std's collections, which have no checkpoints",
    );
    options.optflag("", "quiet", "print no answers");
    Config::install_options(&mut options);
    let args = options.parse(env::args().skip(1));
    let args = args.map_err(|error| options.usage(&error.to_string()))?;
    let settings = Settings {
        rate: args.opt_get_default("rate", 10_000)?,
        end: args.opt_get_default("seconds", 30)?,
        directory: args.opt_str("state").map(Into::into),
        is_plain: args.opt_present("std"),
    };
    if settings.rate == 0 || (settings.is_plain && settings.directory.is_some()) {
        return Err("the rate must be above zero, and --std takes no --state".into());
    }
    settings.directory.iter().try_for_each(fs::create_dir_all)?;

    let (rate, end, is_quiet, began) = (
        settings.rate,
        settings.end,
        args.opt_present("quiet"),
        Instant::now(),
    );
    let workers = timely::execute(Config::from_matches(&args)?, move |worker| {
        let outcome = dataflow::run(worker, &settings, move |second, answers| {
            for answer in answers.iter().filter(|_| !is_quiet) {
                println!("{second} {answer:?}");
            }
        });
        // The other workers would wait for this one for ever.
        outcome.unwrap_or_else(|error| {
            eprintln!("error: {error}");
            process::exit(1)
        })
    })?;
    let start = workers.join().into_iter().try_fold(0, |_, start| start)?;
    let events = end.saturating_sub(start) * rate;
    let speed = events as f64 / began.elapsed().as_secs_f64();
    eprintln!(
        "from second {start}: {events} events, {speed:.0} a second, peak memory {}",
        peak_memory()
    );
    Ok(())
}

/// The most resident memory that this process has had, where Linux tells it.
fn peak_memory() -> String {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    peak.unwrap_or("unknown").trim().into()
}
