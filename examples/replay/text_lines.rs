//! Streams the lines of a format that has one row on each.

use std::io::{self, BufRead};
use std::mem;

/// The lines that are not blank, whether they end in LF, CRLF or CR.
pub struct TextLines<R> {
    input: R,
    /// How many lines at the top to ignore.
    skip: u64,
    number: u64,
    text: Vec<u8>,
    ended_in_cr: bool,
}

impl<R: BufRead> TextLines<R> {
    pub fn new(input: R, skip: u64) -> Self {
        Self {
            input,
            skip,
            number: 0,
            text: Vec::new(),
            ended_in_cr: false,
        }
    }

    /// A line's number, and its text.
    pub fn next_line(&mut self) -> io::Result<Option<(u64, &[u8])>> {
        while self.read_line()? {
            self.number += 1;
            if self.number > self.skip && !without_bom(&self.text).trim_ascii().is_empty() {
                return Ok(Some((self.number, without_bom(&self.text))));
            }
        }
        Ok(None)
    }

    /// Returns `false` at the end of the file.
    fn read_line(&mut self) -> io::Result<bool> {
        self.text.clear();
        if mem::take(&mut self.ended_in_cr) && self.input.fill_buf()?.starts_with(b"\n") {
            self.input.consume(1);
        }
        loop {
            let buffer = self.input.fill_buf()?;
            let Some(end) = buffer.iter().position(is_line_end) else {
                let len = buffer.len();
                if len == 0 {
                    return Ok(!self.text.is_empty());
                }
                self.text.extend(buffer);
                self.input.consume(len);
                continue;
            };
            self.text.extend(&buffer[..end]);
            self.ended_in_cr = buffer[end] == b'\r';
            self.input.consume(end + 1);
            return Ok(true);
        }
    }
}

pub fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

/// Any line may start with a byte order mark, once files have been joined.
pub fn without_bom(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)
}
