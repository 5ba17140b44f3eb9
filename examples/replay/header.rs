//! Finds the named columns, or works out why they are not there.

use std::mem;

use csv::ByteRecord;

use crate::Result;
use crate::args::{Args, Layout};
use crate::log::{Fields, Input};
use crate::quotes;
use crate::records::Records;
use crate::text::{listed, quoted};
use crate::text_lines::{is_line_end, without_bom};
use crate::w3c::FIELDS;

/// How far down to look for the real header, to name it in an error.
const TITLE_ROWS: usize = 50;

/// A CSV file, and where its named columns are.
pub struct Table {
    records: Records,
    time: Vec<usize>,
    key: Option<usize>,
    /// The number of columns, up to the last that has a name or, with no header, that an option names.
    named: usize,
    width: usize,
    /// As written. Files that were joined repeat it.
    header: Option<Vec<u8>>,
    /// Whether the file's writer is known to put values in quotes. With tabs, many never do.
    expects_quotes: bool,
    /// Whether the current record is a row that has yet to be read.
    is_pending: bool,
}

impl Table {
    pub fn open(input: Input, args: &Args) -> Result<Self> {
        let (mut records, has_header) = (Records::new(input, args), args.layout == Layout::Csv);
        if !records.advance()? {
            return Err(match args.skip {
                0 if has_header => {
                    "the file is empty: it needs a header line that names the columns".into()
                }
                0 => "the file is empty".into(),
                skip => format!("the file has nothing after --skip {skip}").into(),
            });
        }
        let mut column = |flag, name: &String| match has_header {
            true => find(&mut records, flag, name, args),
            false => numbered(&records, flag, name),
        };
        let time = args.time.iter().map(|name| column("--time", name));
        let time: Vec<_> = time.collect::<Result<_>>()?;
        let key = args
            .key
            .as_ref()
            .map(|name| column("--key", name))
            .transpose()?;
        let needed = time.iter().chain(&key).max().map_or(0, |last| last + 1);
        let header = has_header.then(|| records.text.clone());
        let has_quoted_name = header.as_ref().is_some_and(|text| text.contains(&b'"'));
        let table = Self {
            time,
            key,
            named: filled(&records.current).max(needed),
            width: records.current.len(),
            header,
            expects_quotes: args.delimiter != b'\t' || has_quoted_name,
            is_pending: !has_header,
            records,
        };
        if has_header && args.quoting.is_none() {
            let Records { text, line, .. } = &table.records;
            // The header's own line counts as a row.
            let names = text.split(is_line_end).next().unwrap_or_default();
            let names = quotes::values(names, args);
            quotes::check_lines(text, args, |row| row == names || table.is_row(row, args))
                .map_err(|cause| format!("line {line}: {cause}"))?;
        }
        Ok(table)
    }

    /// Returns `false` at the end of the file.
    pub fn read(&mut self, args: &Args, fields: &mut Fields) -> Result<bool> {
        loop {
            if !mem::take(&mut self.is_pending) && !self.records.advance()? {
                return Ok(false);
            }
            if !self.is_at_header(args) {
                break;
            }
        }
        let Records { current, line, .. } = &self.records;
        self.check_quotes(args)
            .and_then(|()| self.check_width(args))
            .map_err(|cause| format!("line {line}: {cause}"))?;
        fields.line = *line;
        for &column in &self.time {
            if self.time.len() > 1 && current[column].trim_ascii().is_empty() {
                return Err(format!("line {line}: a part of the time is empty").into());
            }
            fields.add_to_time(&current[column]);
        }
        fields
            .key
            .extend(self.key.map_or(&[][..], |column| &current[column]));
        Ok(true)
    }

    fn is_at_header(&self, args: &Args) -> bool {
        let text = without_bom(&self.records.text);
        self.header.as_deref() == Some(text) && !self.is_row(&quotes::values(text, args), args)
    }

    /// Whether there are enough `values`, and a time among them.
    fn is_row(&self, values: &[&[u8]], args: &Args) -> bool {
        values.len() >= self.named && {
            let parts = self.time.iter().map(|&column| values[column].trim_ascii());
            let mut time = parts.collect::<Vec<_>>().join(&b' ');
            time.retain(|&byte| byte != b'"');
            args.times.can_read(&time)
        }
    }

    /// With no `--quoting`, a quote must cost neither a row nor a difference between keys.
    fn check_quotes(&self, args: &Args) -> std::result::Result<(), String> {
        let Records { current, text, .. } = &self.records;
        if args.quoting.is_some() || !text.contains(&b'"') {
            return Ok(());
        }
        quotes::check_lines(text, args, |row| self.is_row(row, args))?;
        let written = quotes::values(text, args);
        match self.key {
            // With more values than fields, quotes enclose a delimiter, and so are CSV's.
            Some(key) if key < current.len() && written.len() == current.len() => {
                quotes::check_key(&current[key], written[key], self.expects_quotes)
            }
            _ => Ok(()),
        }
    }

    /// A row of another width may have been cut short, or have its values under the wrong names.
    fn check_width(&self, args: &Args) -> std::result::Result<(), String> {
        let (row, text) = (&self.records.current, &self.records.text);
        let cause = if row.len() < self.named && quotes::values(text, args).len() >= self.named {
            &format!("a quote joins some of them: {}", quotes::AS_TEXT)
        } else if row.len() < self.named {
            "it is cut short, or is not a row of data"
        } else if row.len() > self.width && filled(row) > self.width {
            "a value that contains the delimiter must be in double quotes"
        } else {
            return Ok(());
        };
        let (fields, width) = (row.len(), self.width);
        let model = self.header.as_ref().map_or("first row", |_| "header");
        let noun = if fields == 1 { "field" } else { "fields" };
        Err(format!(
            "the row has {fields} {noun} and the {model} has {width}: {cause}"
        ))
    }
}

/// The number of fields, without the empty ones at the end.
fn filled(record: &ByteRecord) -> usize {
    let empty = record
        .iter()
        .rev()
        .take_while(|field| field.trim_ascii().is_empty());
    record.len() - empty.count()
}

fn numbered(records: &Records, flag: &str, number: &str) -> Result<usize> {
    let (line, width) = (records.line, records.current.len());
    match number.trim().parse::<usize>() {
        Ok(number) if (1..=width).contains(&number) => Ok(number - 1),
        _ => {
            let hint = if width == 1 {
                ": check --delimiter"
            } else {
                ""
            };
            let problem = format!("with --no-header, give {flag} a number from 1 to {width}{hint}");
            Err(format!(
                "line {line}: there is no column {}: {problem}",
                quoted(number)
            )
            .into())
        }
    }
}

/// The name that a field of the header gives its column.
fn name_in(field: &[u8]) -> &[u8] {
    field.strip_prefix(FIELDS).unwrap_or(field).trim_ascii()
}

fn is_named(field: &[u8], name: &str) -> bool {
    name_in(field).eq_ignore_ascii_case(name.trim().as_bytes())
}

/// The one column that is called `name`, if any is.
fn search(names: &[&[u8]], name: &str) -> Result<Option<usize>> {
    let mut found: Vec<_> = (0..names.len())
        .filter(|&i| is_named(names[i], name))
        .collect();
    // Case matters only between columns that differ in nothing else.
    let is_exact = |&i: &usize| name_in(names[i]) == name.trim().as_bytes();
    if found.iter().any(is_exact) {
        found.retain(is_exact);
    }
    if found.len() > 1 {
        let (count, shown) = (found.len(), quoted(name));
        return Err(format!("{count} columns are named {shown}: rename all but one").into());
    }
    Ok(found.pop())
}

/// Where `name` is, in a format that leaves no doubt about its `names`.
pub fn position(names: &[&[u8]], flag: &str, name: &str) -> Result<usize> {
    search(names, name)?.ok_or_else(|| {
        let (shown, names) = (quoted(name), listed(names.into()));
        format!("no column is named {shown}: give {flag} one of {names}").into()
    })
}

fn find(records: &mut Records, flag: &str, name: &str, args: &Args) -> Result<usize> {
    let (header, line) = (&records.current, records.line);
    let names: Vec<_> = header.iter().take(filled(header)).collect();
    let found = search(&names, name).map_err(|cause| format!("line {line}: {cause}"))?;
    found.ok_or_else(|| {
        let (shown, advice) = (quoted(name), advice(records, flag, name, args));
        format!("line {line}: no column is named {shown}: {advice}").into()
    })
}

fn advice(records: &mut Records, flag: &str, name: &str, args: &Args) -> String {
    let header = records.current.clone();
    if let Some(delimiter) = delimiter_around(&header, name, args) {
        return format!("the fields seem to have another separator: try --delimiter {delimiter}");
    }
    // Had `--time` been found, this would be the header.
    for _ in 0..if flag == "--time" { TITLE_ROWS } else { 0 } {
        if !records.advance().unwrap_or(false) {
            break;
        }
        let (line, skip) = (records.line, records.line - 1);
        let advice = format!("the header seems to be on line {line}: try --skip {skip}");
        if records.current.iter().any(|field| is_named(field, name)) {
            return advice;
        }
        if let Some(delimiter) = delimiter_around(&records.current, name, args) {
            return format!("{advice} --delimiter {delimiter}");
        }
    }
    let is_data = |field: &[u8]| field.trim_ascii().first().is_some_and(u8::is_ascii_digit);
    let otherwise = match header.iter().any(is_data) {
        true => ". If it is data, give --no-header, and number the columns from 1",
        false => "",
    };
    let names = listed(header.iter().collect());
    format!("this line is read as the header, so give {flag} one of {names}{otherwise}")
}

/// A common delimiter that would set `name` apart in `record`, as typed in a shell.
fn delimiter_around(record: &ByteRecord, name: &str, args: &Args) -> Option<&'static str> {
    let common = [(b',', "','"), (b';', "';'"), (b'\t', "tab"), (b'|', "'|'")];
    let fits = |delimiter| {
        let is_edge = |byte: &u8| *byte == delimiter || *byte == b'"';
        let mut fields = record.iter().filter(|field| field.contains(&delimiter));
        fields.any(|field| field.split(is_edge).any(|part| is_named(part, name)))
    };
    common
        .into_iter()
        .find(|&(delimiter, _)| delimiter != args.delimiter && fits(delimiter))
        .map(|(_, typed)| typed)
}
