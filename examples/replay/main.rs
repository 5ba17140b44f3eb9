//! Replays an event log through the stores, on the log's own timestamps.
//!
//! ```text
//! cargo run --release --example replay -- events.csv --time created_at --max-age 1h
//! ```
//!
//! `docs/replay.md` is the manual.

mod access;
mod args;
mod dedup;
mod header;
mod json;
mod limit;
mod lines;
mod log;
mod plot;
mod quotes;
mod records;
mod report;
#[cfg(test)]
mod tests;
mod text;
mod text_lines;
mod times;
mod w3c;
mod window;

use std::error::Error;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use transom::{ManualClock, Timestamp};

use args::Args;
use dedup::DedupReplay;
use limit::LimitReplay;
use log::Log;
use window::WindowReplay;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The stores, and what they have made of the rows so far.
struct Replay {
    rows: u64,
    rows_without_key: u64,
    /// The earliest and the latest time in the log.
    span: Option<(Timestamp, Timestamp)>,
    has_time_of_day: bool,
    window: WindowReplay,
    dedup: Option<DedupReplay>,
    limit: Option<LimitReplay>,
}

fn replay(args: &Args) -> Result<Replay> {
    let clock = ManualClock::default();
    let dedup = args.dedup.map(|horizon| DedupReplay::new(horizon, &clock));
    let limit = (!args.limits.is_empty()).then(|| LimitReplay::new(&args.limits, &clock));
    let mut replay = Replay {
        rows: 0,
        rows_without_key: 0,
        span: None,
        has_time_of_day: false,
        window: WindowReplay::new(args.window_age(), args.max_len, &clock)?,
        dedup: dedup.transpose()?,
        limit: limit.transpose()?,
    };

    let mut log = Log::open(args)?;
    while let Some(row) = log.next_row()? {
        replay.rows += 1;
        let (earliest, latest) = replay.span.unwrap_or((row.time, row.time));
        replay.span = Some((earliest.min(row.time), latest.max(row.time)));

        // This also moves the clock, to the newest time so far.
        replay.window.feed(row.time);
        match row.key {
            None => {}
            Some([]) => replay.rows_without_key += 1,
            Some(key) => {
                if let Some(dedup) = &mut replay.dedup {
                    dedup.feed(key, row.time)?;
                }
                if let Some(limit) = &mut replay.limit {
                    limit.feed(key);
                }
            }
        }
    }
    replay.has_time_of_day = log.has_time_of_day;
    Ok(replay)
}

/// The signs that the log was misread.
fn doubts(replay: &Replay, args: &Args) -> Vec<String> {
    let Some((_, latest)) = replay.span else {
        return Vec::new();
    };
    let dates = "the times are dates alone, so every row is at midnight: if the time of day has its own \
                 column, name both, as in --time Date --time Time";
    let keys = "no row has a key: check --key";
    let signs = [
        (!replay.has_time_of_day, dates),
        (replay.rows_without_key == replay.rows, keys),
    ];
    let signs = signs
        .into_iter()
        .filter(|sign| sign.0)
        .map(|sign| sign.1.into());
    args.times.doubt(latest).into_iter().chain(signs).collect()
}

fn run(args: &Args, out: &mut impl Write, warnings: &mut impl Write) -> Result<()> {
    let replay = replay(args)?;
    for doubt in doubts(&replay, args) {
        writeln!(warnings, "warning: {doubt}")?;
    }
    let written = if args.json {
        writeln!(out, "{}", report::json(&replay))
    } else {
        report::text(out, &replay, args)
    };
    match written {
        // The reader, such as `head`, has seen all that it wants.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => Ok(other?),
    }
}

fn main() -> ExitCode {
    let args = Args::parse(std::env::args_os()).unwrap_or_else(|error| error.exit());
    match run(&args, &mut io::stdout().lock(), &mut io::stderr()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
