//! The command line.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Arg, ArgAction, ArgGroup, Command, value_parser};
use jiff::{Span, SpanRelativeTo};

use crate::times::{TimeFormat, Unit};

pub struct Args {
    pub file: PathBuf,
    pub is_gzip: bool,
    /// Their values are joined with a space. An access log needs none.
    pub time: Vec<String>,
    pub times: TimeFormat,
    pub max_age: Option<Duration>,
    pub max_len: Option<usize>,
    pub key: Option<String>,
    pub dedup: Option<Duration>,
    pub limits: Vec<Limit>,
    pub delimiter: u8,
    /// `None` follows CSV, but stops where that may misread the file.
    pub quoting: Option<Quoting>,
    pub skip: u64,
    pub layout: Layout,
    pub json: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Csv,
    CsvWithoutHeader,
    JsonLines,
    AccessLog,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Quoting {
    Csv,
    /// A quote is a character like any other.
    Text,
}

#[derive(Clone, Copy)]
pub struct Limit {
    pub calls: u64,
    pub per: Duration,
}

impl Args {
    pub fn parse(words: impl IntoIterator<Item = OsString>) -> Result<Self, clap::Error> {
        let mut given = command().try_get_matches_from(words)?;
        let unit = given.remove_one("unit").map(TimeFormat::Unix);
        let pattern = given.remove_one("format").map(TimeFormat::Pattern);
        let file: PathBuf = given.remove_one("file").expect("it is required");
        let is_gzip = has_extension(&file, "gz");
        let unpacked = match is_gzip {
            true => file.with_extension(""),
            false => file.clone(),
        };
        let is_named = |extension| has_extension(&unpacked, extension);
        let layout = if given.get_flag("access-log") {
            Layout::AccessLog
        } else if given.get_flag("no-header") {
            Layout::CsvWithoutHeader
        } else if given.get_flag("jsonl") || is_named("jsonl") || is_named("ndjson") {
            Layout::JsonLines
        } else {
            Layout::Csv
        };
        Ok(Self {
            file,
            is_gzip,
            layout,
            time: given.remove_many("time").into_iter().flatten().collect(),
            times: unit
                .or(pattern)
                .unwrap_or(TimeFormat::Unambiguous(None.into())),
            max_age: given.remove_one("max-age"),
            max_len: given.remove_one("max-len"),
            key: given.remove_one("key"),
            dedup: given.remove_one("dedup"),
            limits: given.remove_many("limit").into_iter().flatten().collect(),
            delimiter: given.remove_one("delimiter").unwrap_or(b','),
            quoting: given.remove_one("quoting"),
            skip: given.remove_one("skip").unwrap_or(0),
            json: given.get_flag("json"),
        })
    }

    pub fn bounds_the_window(&self) -> bool {
        self.max_age.is_some() || self.max_len.is_some()
    }

    /// A window needs a bound. With none given, it covers the interval under study, or else a day.
    pub fn window_age(&self) -> Option<Duration> {
        if self.bounds_the_window() {
            return self.max_age;
        }
        let studied = self
            .dedup
            .or(self.limits.iter().map(|limit| limit.per).max());
        Some(studied.unwrap_or(Duration::from_hours(24)))
    }
}

fn has_extension(file: &Path, extension: &str) -> bool {
    file.extension()
        .is_some_and(|it| it.eq_ignore_ascii_case(extension))
}

fn command() -> Command {
    let option = |name, value, help| Arg::new(name).long(name).value_name(value).help(help);
    let units = PossibleValuesParser::new(Unit::ALL.map(|unit| unit.name)).try_map(|name| {
        Unit::ALL
            .into_iter()
            .find(|unit| unit.name == name)
            .ok_or("unknown unit")
    });
    let quotings = PossibleValuesParser::new(["csv", "none"]).map(|name| match &*name {
        "csv" => Quoting::Csv,
        _ => Quoting::Text,
    });
    Command::new("replay")
        .about(
            "Replays an event log through a window, a dedup or a rate limit, on its own times",
        )
        .arg_required_else_help(true)
        .args([
            Arg::new("file")
                .value_name("FILE")
                .help("CSV with a header line, a log with a #Fields: line, a .jsonl or .ndjson file, or - for standard input. A .gz file is unpacked")
                .value_parser(value_parser!(PathBuf))
                .required(true),
            option(
                "time",
                "COLUMN",
                "The column of times: ISO 8601, UTC if no zone is given. Repeat it to join a date and a time",
            )
            .action(ArgAction::Append)
            .required_unless_present("access-log"),
            option("unit", "UNIT", "Times are Unix numbers").value_parser(units),
            option(
                "format",
                "PATTERN",
                "Times follow a pattern, such as '%d/%m/%Y %H:%M:%S'",
            )
            .conflicts_with("unit"),
            option(
                "delimiter",
                "C",
                "What separates fields, such as ';' or tab [default: ,]",
            )
            .value_parser(delimiter),
            option(
                "quoting",
                "RULE",
                "Whether double quotes enclose values (csv), or are part of the text (none)",
            )
            .value_parser(quotings),
            option("skip", "N", "Ignore N lines above the header").value_parser(value_parser!(u64)),
            Arg::new("no-header")
                .long("no-header")
                .help("The file has no header line: columns are numbered from 1")
                .action(ArgAction::SetTrue),
            Arg::new("jsonl")
                .long("jsonl")
                .help("The file has a JSON object on each line. Name a nested field as a.b")
                .conflicts_with_all(["no-header", "delimiter", "quoting"])
                .action(ArgAction::SetTrue),
            Arg::new("access-log")
                .long("access-log")
                .help("The file is an Apache or nginx access log. Its columns are host, user, request, status and bytes")
                .conflicts_with_all(["time", "jsonl", "no-header", "delimiter", "quoting"])
                .action(ArgAction::SetTrue),
            Arg::new("json")
                .long("json")
                .help("Print one JSON object")
                .action(ArgAction::SetTrue),
        ])
        .next_help_heading("Window")
        .args([
            option(
                "max-age",
                "DURATION",
                "Keep rows this long [default: 24h, with no --max-len]",
            )
            .value_parser(duration),
            option("max-len", "N", "Keep the newest N rows").value_parser(count::<usize>),
        ])
        .next_help_heading("Per key")
        .args([
            option("key", "COLUMN", "The column of ids, users or addresses").requires("keyed"),
            option(
                "dedup",
                "HORIZON",
                "Find repeats of a key within this long, such as 10m",
            )
            .value_parser(duration),
            option(
                "limit",
                "N/DURATION",
                "Find the rows that a limit such as 100/1m would refuse. Repeat it for several",
            )
            .action(ArgAction::Append)
            .value_parser(limit),
        ])
        .group(
            ArgGroup::new("keyed")
                .args(["dedup", "limit"])
                .multiple(true)
                .requires("key"),
        )
}

fn duration(text: &str) -> Result<Duration, String> {
    const HELP: &str = "give a number and a unit from ns to weeks, such as 500ms, 90s, 1h30m or 7d";
    let span = text.parse::<Span>().map_err(|_| HELP)?;
    let signed = span
        .to_duration(SpanRelativeTo::days_are_24_hours())
        .map_err(|_| HELP)?;
    if !signed.is_positive() {
        return Err("it must be longer than zero".into());
    }
    Ok(signed.unsigned_abs())
}

fn count<N: std::str::FromStr + Default + PartialEq>(text: &str) -> Result<N, String> {
    let count = text
        .trim()
        .parse()
        .ok()
        .filter(|count| *count != N::default());
    count.ok_or_else(|| "the count must be a whole number above zero".into())
}

fn limit(text: &str) -> Result<Limit, String> {
    let (calls, per) = text
        .split_once('/')
        .ok_or("write it as N/DURATION, such as 100/1m")?;
    let per = per.trim();
    Ok(Limit {
        calls: count(calls)?,
        // `10/s` is `10/1s`.
        per: duration(&if per.starts_with(char::is_alphabetic) {
            format!("1{per}")
        } else {
            per.into()
        })?,
    })
}

fn delimiter(text: &str) -> Result<u8, String> {
    match text.as_bytes() {
        b"tab" | br"\t" => Ok(b'\t'),
        [b'"' | b'\r' | b'\n'] => Err("quotes and line ends cannot separate fields".into()),
        [byte] => Ok(*byte),
        _ => Err("give one ASCII character, or the word tab".into()),
    }
}
