//! Streams the rows of a CSV file.

use std::fs::File;
use std::io::{self, Read};

use csv::{ByteRecord, ReaderBuilder};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use transom::Timestamp;

use crate::Result;
use crate::args::Args;
use crate::header::Header;
use crate::lines::Lines;
use crate::text::quoted;

/// A shorter file is read before a progress bar could be.
const LONG_FILE: u64 = 8 << 20;

pub struct Row<'a> {
    pub time: Timestamp,
    /// `None` without `--key`.
    pub key: Option<&'a [u8]>,
}

pub struct Log<'a> {
    args: &'a Args,
    records: Records,
    header: Header,
}

/// The records that are not blank, one at a time.
pub struct Records {
    reader: csv::Reader<Lines<Box<dyn Read>>>,
    pub current: ByteRecord,
    /// The line on which `current` starts.
    pub line: u64,
}

impl<'a> Log<'a> {
    pub fn open(args: &'a Args) -> Result<Self> {
        let input = open(args).map_err(|error| {
            let path = args.file.to_string_lossy();
            format!("cannot open \"{}\": {error}", path.escape_debug())
        })?;
        let mut records = Records {
            reader: ReaderBuilder::new()
                .delimiter(args.delimiter)
                .has_headers(false)
                .flexible(true)
                .from_reader(Lines::new(input, args.skip)),
            current: ByteRecord::new(),
            line: 0,
        };
        let header = Header::read(&mut records, args)?;
        Ok(Self {
            args,
            records,
            header,
        })
    }

    pub fn next_row(&mut self) -> Result<Option<Row<'_>>> {
        if !self.records.advance()? {
            return Ok(None);
        }
        let Records { current, line, .. } = &self.records;
        self.header
            .check_width(current)
            .map_err(|cause| format!("line {line}: {cause}"))?;
        let field = current[self.header.time].trim_ascii();
        let time = self
            .args
            .times
            .parse(&String::from_utf8_lossy(field))
            .map_err(|cause| {
                let (field, column) = (quoted(field), quoted(&self.args.time));
                format!("line {line}: cannot read the time {field} in column {column}: {cause}")
            })?;
        let key = self.header.key.map(|column| current[column].trim_ascii());
        Ok(Some(Row { time, key }))
    }
}

impl Records {
    /// Returns `false` at the end of the file.
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            let offset = self.reader.position().byte();
            let read = self.reader.read_byte_record(&mut self.current);
            if !read.map_err(|error| format!("cannot read the file: {error}"))? {
                return Ok(false);
            }
            self.line = self.reader.get_mut().line_from(offset);
            if self.reader.get_ref().is_exhausted() {
                return Err(
                    format!("line {}: a quote is opened and never closed", self.line).into(),
                );
            }
            if !self.current.as_slice().trim_ascii().is_empty() {
                return Ok(true);
            }
        }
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
