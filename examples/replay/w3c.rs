//! Reads the W3C extended log format, as IIS and CloudFront write it.
//!
//! A `#Fields:` line names the columns of the rows below it. IIS writes another at each restart, and
//! may name other columns there.

use crate::Result;
use crate::args::Args;
use crate::header::position;
use crate::log::{Fields, Input};
use crate::text_lines::TextLines;

pub const FIELDS: &[u8] = b"#Fields:";

pub struct W3cLog {
    lines: TextLines<Input>,
    columns: Columns,
}

#[derive(Default)]
struct Columns {
    time: Vec<usize>,
    key: Option<usize>,
    width: usize,
}

impl W3cLog {
    /// `input` is one that `is_w3c_log` accepts.
    pub fn new(input: Input, args: &Args) -> Self {
        Self {
            lines: TextLines::new(input, args.skip),
            columns: Columns::default(),
        }
    }

    /// Returns `false` at the end of the file.
    pub fn read(&mut self, args: &Args, fields: &mut Fields) -> Result<bool> {
        while let Some((line, text)) = self.lines.next_line()? {
            let on_line = |cause| format!("line {line}: {cause}");
            if let Some(names) = text.trim_ascii().strip_prefix(FIELDS) {
                self.columns = Columns::new(&words(names), args).map_err(on_line)?;
            } else if !is_directive(text) {
                fields.line = line;
                self.columns.pick(text, fields).map_err(on_line)?;
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Columns {
    fn new(names: &[&[u8]], args: &Args) -> Result<Self> {
        let time = args.time.iter().map(|name| position(names, "--time", name));
        let key = args.key.as_ref().map(|name| position(names, "--key", name));
        Ok(Self {
            time: time.collect::<Result<_>>()?,
            key: key.transpose()?,
            width: names.len(),
        })
    }

    fn pick(&self, row: &[u8], fields: &mut Fields) -> Result<()> {
        // CloudFront has tabs between values, though it has spaces between names.
        let mut values = match row.trim_ascii().contains(&b'\t') {
            true => row.split(|&byte| byte == b'\t').collect(),
            false => words(row),
        };
        while values.len() > self.width && values[values.len() - 1].trim_ascii().is_empty() {
            values.pop();
        }
        if values.len() != self.width {
            return Err(format!(
                "the row has {} fields and #Fields: names {}: \
                 it is cut short, or a value contains the delimiter",
                values.len(),
                self.width
            )
            .into());
        }
        for &column in &self.time {
            if values[column].trim_ascii().is_empty() {
                return Err("a part of the time is empty".into());
            }
            fields.add_to_time(values[column]);
        }
        if let Some(column) = self.key {
            fields.set_key_unless_dash(values[column]);
        }
        Ok(())
    }
}

/// Whether `#Fields:` comes before the first row. With commas between its names, the file is CSV.
pub fn is_w3c_log(start: &[u8], skip: u64) -> bool {
    let mut lines = TextLines::new(start, skip);
    while let Ok(Some((_, text))) = lines.next_line()
        && is_directive(text)
    {
        if let Some(names) = text.trim_ascii().strip_prefix(FIELDS) {
            return !names.contains(&b',');
        }
    }
    false
}

/// A line like `#Version: 1.0`. A row whose first value merely starts with `#` is not one.
fn is_directive(line: &[u8]) -> bool {
    line.trim_ascii().strip_prefix(b"#").is_some_and(|rest| {
        let is_in_name = |byte: &&u8| byte.is_ascii_alphabetic() || **byte == b'-';
        rest.iter().find(|byte| !is_in_name(byte)) == Some(&b':')
    })
}

fn words(text: &[u8]) -> Vec<&[u8]> {
    let words = text.split(u8::is_ascii_whitespace);
    words.filter(|word| !word.is_empty()).collect()
}
