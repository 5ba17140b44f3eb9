//! Finds the quotes that CSV's rules would misread, had they been meant as text.

use crate::args::Args;
use crate::text::quoted;
use crate::text_lines::is_line_end;

pub const AS_TEXT: &str = "if quotes are part of the text, give --quoting none";
const AS_CSV: &str = "if they enclose values, --quoting csv";

/// Fails if the `text` of one record is several lines that are each a row, with quotes as text.
pub fn check_lines(
    text: &[u8],
    args: &Args,
    is_row: impl Fn(&[&[u8]]) -> bool,
) -> Result<(), String> {
    if !text.iter().any(is_line_end) {
        return Ok(());
    }
    let lines = text.split(is_line_end);
    match lines.filter(|line| is_row(&values(line, args))).count() {
        0 | 1 => Ok(()),
        rows => Err(format!(
            "a quote joins {rows} lines that each read as a row: {AS_TEXT}, and {AS_CSV}"
        )),
    }
}

/// Fails if `key` has lost quotes that `written` has, and that may have told it from another key.
pub fn check_key(key: &[u8], written: &[u8], expects_quotes: bool) -> Result<(), String> {
    let written = written.trim_ascii();
    let is_enclosed = written.ends_with(b"\"");
    if key.trim_ascii() == written || (is_enclosed && expects_quotes) {
        return Ok(());
    }
    Err(format!(
        "the key {} starts with a quote: {AS_TEXT}, and {AS_CSV}",
        quoted(written)
    ))
}

/// The values of `line`, with quotes as text.
pub fn values<'a>(line: &'a [u8], args: &Args) -> Vec<&'a [u8]> {
    line.split(|&byte| byte == args.delimiter).collect()
}
