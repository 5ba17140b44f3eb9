//! Finds the named columns, or works out why they are not there.

use csv::ByteRecord;

use crate::Result;
use crate::args::Args;
use crate::log::Records;
use crate::text::quoted;

/// How far down to look for the real header, to name it in an error.
const TITLE_ROWS: usize = 50;
const COLUMNS_SHOWN: usize = 20;

pub struct Header {
    pub time: usize,
    pub key: Option<usize>,
    /// The number of columns, up to the last that has a name.
    named: usize,
    width: usize,
}

impl Header {
    pub fn read(records: &mut Records, args: &Args) -> Result<Self> {
        if !records.advance()? {
            return Err(match args.skip {
                0 => "the file is empty: it needs a header line that names the columns".into(),
                skip => format!("the file has nothing after --skip {skip}").into(),
            });
        }
        let time = find(records, "--time", &args.time, args)?;
        let key = args
            .key
            .as_ref()
            .map(|name| find(records, "--key", name, args));
        Ok(Self {
            time,
            key: key.transpose()?,
            named: filled(&records.current),
            width: records.current.len(),
        })
    }

    /// A row of another width may have been cut short, or have its values under the wrong names.
    pub fn check_width(&self, row: &ByteRecord) -> std::result::Result<(), String> {
        let cause = if row.len() < self.named {
            "it is cut short, or is not a row of data"
        } else if row.len() > self.width && filled(row) > self.width {
            "a value that contains the delimiter must be in double quotes"
        } else {
            return Ok(());
        };
        let (fields, width) = (row.len(), self.width);
        let noun = if fields == 1 { "field" } else { "fields" };
        Err(format!(
            "the row has {fields} {noun} and the header has {width}: {cause}"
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

fn is_named(field: &[u8], name: &str) -> bool {
    field
        .trim_ascii()
        .eq_ignore_ascii_case(name.trim().as_bytes())
}

fn find(records: &mut Records, flag: &str, name: &str, args: &Args) -> Result<usize> {
    let (header, line) = (&records.current, records.line);
    let mut found: Vec<_> = (0..header.len())
        .filter(|&i| is_named(&header[i], name))
        .collect();
    // Case matters only between columns that differ in nothing else.
    let is_exact = |&i: &usize| header[i].trim_ascii() == name.trim().as_bytes();
    if found.iter().any(is_exact) {
        found.retain(is_exact);
    }
    let shown = quoted(name);
    match found[..] {
        [column] if column < filled(header) => Ok(column),
        [_, _, ..] => {
            let count = found.len();
            Err(
                format!("line {line}: {count} columns are named {shown}: rename all but one")
                    .into(),
            )
        }
        _ => {
            let advice = advice(records, flag, name, args);
            Err(format!("line {line}: no column is named {shown}: {advice}").into())
        }
    }
}

fn advice(records: &mut Records, flag: &str, name: &str, args: &Args) -> String {
    let header = records.current.clone();
    if header.as_slice().contains(&0) {
        return "the file is not UTF-8 text: unpack it, or save it as CSV in UTF-8".into();
    }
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
    let mut names: Vec<_> = header.iter().take(COLUMNS_SHOWN).map(quoted).collect();
    if header.len() > COLUMNS_SHOWN {
        names.push(format!("and {} more", header.len() - COLUMNS_SHOWN));
    }
    format!(
        "this line is read as the header, so give {flag} one of {}",
        names.join(", ")
    )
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
