//! Streams the rows of a log.

use std::error::Error;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};

use flate2::read::MultiGzDecoder;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use transom::Timestamp;

use crate::Result;
use crate::access::{AccessLog, is_access_line};
use crate::args::{Args, Layout};
use crate::header::Table;
use crate::json::JsonLines;
use crate::text::quoted;
use crate::text_lines::TextLines;
use crate::w3c::{W3cLog, is_w3c_log};

/// A shorter file is read before a progress bar could be.
const LONG_FILE: u64 = 8 << 20;
/// How much is read to tell the format, since one read of a pipe may end within a line.
const START: u64 = 64 << 10;

pub type Input = BufReader<Box<dyn Read>>;

pub struct Row<'a> {
    pub time: Timestamp,
    /// `None` without `--key`.
    pub key: Option<&'a [u8]>,
}

/// The values of one row that the options name.
#[derive(Default)]
pub struct Fields {
    /// The line on which the row starts.
    pub line: u64,
    time: Vec<u8>,
    pub key: Vec<u8>,
}

impl Fields {
    pub fn add_to_time(&mut self, part: &[u8]) {
        if !self.time.is_empty() {
            self.time.push(b' ');
        }
        self.time.extend(part.trim_ascii());
    }

    /// A web server writes a dash where it has no value.
    pub fn set_key_unless_dash(&mut self, value: &[u8]) {
        if value.trim_ascii() != b"-" {
            self.key.extend(value);
        }
    }
}

enum Reader {
    Csv(Box<Table>),
    Json(JsonLines),
    Access(AccessLog),
    W3c(W3cLog),
}

impl Reader {
    fn new(mut file: Box<dyn Read>, args: &Args) -> Result<Self> {
        if args.is_gzip {
            file = Box::new(MultiGzDecoder::new(file));
        }
        let mut start = Vec::new();
        file.by_ref().take(START).read_to_end(&mut start)?;
        if let Some(cause) = other_format(&start, args) {
            return Err(cause.into());
        }
        let is_w3c = is_w3c_log(&start, args.skip);
        let input = Input::new(Box::new(Cursor::new(start).chain(file)));
        Ok(match args.layout {
            Layout::JsonLines => Self::Json(JsonLines::new(input, args)),
            Layout::AccessLog => Self::Access(AccessLog::open(input, args)?),
            Layout::Csv if is_w3c => Self::W3c(W3cLog::new(input, args)),
            Layout::Csv | Layout::CsvWithoutHeader => {
                Self::Csv(Box::new(Table::open(input, args)?))
            }
        })
    }
}

pub struct Log<'a> {
    args: &'a Args,
    reader: Reader,
    fields: Fields,
    /// Whether any time has had more than a date.
    pub has_time_of_day: bool,
}

impl<'a> Log<'a> {
    pub fn open(args: &'a Args) -> Result<Self> {
        let file = open(args).map_err(|error| {
            let path = args.file.to_string_lossy();
            format!("cannot open \"{}\": {error}", path.escape_debug())
        })?;
        Ok(Self {
            args,
            reader: Reader::new(file, args).map_err(|error| naming_the_file(error, args))?,
            fields: Fields::default(),
            has_time_of_day: false,
        })
    }

    pub fn next_row(&mut self) -> Result<Option<Row<'_>>> {
        let (args, fields) = (self.args, &mut self.fields);
        fields.time.clear();
        fields.key.clear();
        let has_row = match &mut self.reader {
            Reader::Csv(table) => table.read(args, fields),
            Reader::Json(lines) => lines.read(args, fields),
            Reader::Access(log) => log.read(args, fields),
            Reader::W3c(log) => log.read(args, fields),
        };
        if !has_row.map_err(|error| naming_the_file(error, args))? {
            return Ok(None);
        }
        let text = String::from_utf8_lossy(&fields.time);
        let time = args.times.parse(&text).map_err(|cause| {
            let (line, field) = (fields.line, quoted(&fields.time));
            let column = match args.layout {
                Layout::AccessLog => String::new(),
                _ => format!(" in column {}", quoted(args.time.join(" "))),
            };
            format!("line {line}: cannot read the time {field}{column}: {cause}")
        })?;
        self.has_time_of_day = self.has_time_of_day || !args.times.is_date_alone(&text);
        let key = args.key.as_ref().map(|_| fields.key.trim_ascii());
        Ok(Some(Row { time, key }))
    }
}

/// A failure of the input names no line, so it is given the file's name.
fn naming_the_file(error: Box<dyn Error>, args: &Args) -> Box<dyn Error> {
    if !error.is::<io::Error>() {
        return error;
    }
    let path = args.file.to_string_lossy();
    let how = if args.is_gzip { " as gzip" } else { "" };
    format!("cannot read \"{}\"{how}: {error}", path.escape_debug()).into()
}

/// What to do about a file that starts as another format does.
fn other_format(start: &[u8], args: &Args) -> Option<&'static str> {
    let mut lines = TextLines::new(start, args.skip);
    let first = String::from_utf8_lossy(lines.next_line().ok()??.1);
    let first = first.trim();
    let is_whole = |line| serde_json::from_str::<serde_json::Value>(line).is_ok();
    let in_array = first.strip_prefix('[').map(str::trim_start);
    let may_be_access_log = args.layout != Layout::AccessLog && args.delimiter == b',';
    if first.contains('\0') {
        Some(
            "the file is not UTF-8 text: save it in UTF-8, unpack it, or if it is gzip, end its name in .gz",
        )
    } else if in_array
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('{') || is_whole(first))
    {
        Some(
            "the file is a JSON array, which is not read: make JSON lines of it, as `jq -c '.[]'` does",
        )
    } else if first == "{" {
        Some(
            "the file is JSON over several lines, which is not read: make JSON lines of it, as `jq -c` does",
        )
    } else if args.layout != Layout::JsonLines && first.starts_with("{\"") {
        Some("the file seems to be JSON lines: try --jsonl, or name it .jsonl")
    } else if may_be_access_log && is_access_line(first.as_bytes()) {
        Some("the file seems to be a web server's access log: give --access-log in place of --time")
    } else {
        None
    }
}

fn open(args: &Args) -> io::Result<Box<dyn Read>> {
    if args.file.as_os_str() == "-" {
        return Ok(Box::new(io::stdin().lock()));
    }
    let file = File::open(&args.file)?;
    let len = file.metadata()?.len();
    if len < LONG_FILE {
        return Ok(Box::new(file));
    }
    // It draws on standard error, and only if that is a terminal.
    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left");
    let bar = ProgressBar::new(len)
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear);
    Ok(Box::new(bar.wrap_read(file)))
}
