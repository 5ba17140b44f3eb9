//! Reads an access log in the common or the combined format, as Apache and nginx write them.
//!
//! ```text
//! host ident user [time] "request" status bytes "referer" "agent"
//! ```

use crate::Result;
use crate::args::Args;
use crate::header::position;
use crate::log::{Fields, Input};
use crate::text::quoted;
use crate::text_lines::TextLines;

const COLUMNS: [&[u8]; 5] = [b"host", b"user", b"request", b"status", b"bytes"];

pub struct AccessLog {
    lines: TextLines<Input>,
    key: Option<usize>,
}

impl AccessLog {
    pub fn open(input: Input, args: &Args) -> Result<Self> {
        let key = args.key.as_ref();
        Ok(Self {
            lines: TextLines::new(input, args.skip),
            key: (key.map(|name| position(&COLUMNS, "--key", name))).transpose()?,
        })
    }

    /// Returns `false` at the end of the file.
    pub fn read(&mut self, args: &Args, fields: &mut Fields) -> Result<bool> {
        let Some((line, text)) = self.lines.next_line()? else {
            return Ok(false);
        };
        let (time, values) = parse(text, args).map_err(|cause| format!("line {line}: {cause}"))?;
        fields.line = line;
        fields.add_to_time(time);
        if let Some(column) = self.key {
            fields.set_key_unless_dash(values[column]);
        }
        Ok(true)
    }
}

/// Whether `line` starts as a line of an access log does.
pub fn is_access_line(line: &[u8]) -> bool {
    around_time(line).is_some_and(|(before, ..)| {
        let has_delimiter = before.iter().any(|byte| b"\"{,".contains(byte));
        !has_delimiter && before.split(|&byte| byte == b' ').count() >= 3
    })
}

type Values<'a> = [&'a [u8]; COLUMNS.len()];

/// The time of a request, and its `COLUMNS`.
fn parse<'a>(line: &'a [u8], args: &Args) -> Result<(&'a [u8], Values<'a>)> {
    let Some((before, time, rest)) = around_time(line) else {
        return Err(format!(
            "{} has no time in brackets before a quoted request, as an access log has",
            quoted(line.trim_ascii())
        )
        .into());
    };
    let (host, after_host) = first_word(before);
    let (ident, user) = first_word(after_host);
    // A user's name may have spaces. So might a prefix, which would then be taken for the host.
    if user.is_empty() || (ident != b"-" && user.contains(&b' ')) {
        return Err(format!(
            "{} stands before the time, and is not a host, an identity and a user: \
             remove any other field, such as a virtual host, as `cut -d' ' -f2-` does",
            quoted(before.trim_ascii())
        )
        .into());
    }

    let (request, rest) = until_quote(rest).ok_or("the request's quote is never closed")?;
    let (status, rest) = first_word(rest);
    let (bytes, rest) = first_word(rest);
    let is_number = |word: &[u8]| matches!(word, b"-" | [b'0'..=b'9', ..]);
    if !is_number(status) || !is_number(bytes) {
        return Err("no status and size follow the request: \
                    the line is cut short, or a quote in the request is not escaped"
            .into());
    }
    if around_time(rest).is_some_and(|(_, time, _)| args.times.can_read(time)) {
        return Err("it holds two requests: a line break is missing".into());
    }
    Ok((time, [host, user, request, status, bytes]))
}

/// What comes before `[time] "`, the time, and what follows the quote.
fn around_time(line: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let mut closings = (0..line.len()).filter(|&at| line[at] == b']');
    closings.find_map(|close| {
        let rest = line[close + 1..].strip_prefix(b" ")?;
        let rest = rest.trim_ascii_start().strip_prefix(b"\"")?;
        let open = line[..close].iter().rposition(|&byte| byte == b'[')?;
        Some((&line[..open], &line[open + 1..close], rest))
    })
}

/// The first word, and what follows it.
fn first_word(text: &[u8]) -> (&[u8], &[u8]) {
    let text = text.trim_ascii();
    let end = text.iter().position(u8::is_ascii_whitespace);
    let (word, rest) = text.split_at(end.unwrap_or(text.len()));
    (word, rest.trim_ascii_start())
}

/// What comes before and after the first quote that no backslash escapes.
fn until_quote(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut at = 0;
    loop {
        match text.get(at)? {
            b'"' => return Some((&text[..at], &text[at + 1..])),
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
}
