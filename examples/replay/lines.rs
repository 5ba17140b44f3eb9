//! Finds the line on which a CSV record starts, and its text as written.
//!
//! The csv crate's own count is taken before it skips blank lines and the second half of a CRLF, so
//! it is often short.

use std::collections::VecDeque;
use std::io::{self, Chain, Read};
use std::ops::Range;

/// Passes bytes through, and notes where lines start.
pub struct Lines<R> {
    /// Ends in a line break, so that only an open quote can carry a record to the very end.
    input: Chain<R, &'static [u8]>,
    /// How many lines at the top to blank out.
    skip: u64,
    offset: u64,
    line: u64,
    previous: u8,
    /// The offset and number of each line that is not empty, from the current record on.
    starts: VecDeque<(u64, u64)>,
    /// The bytes up to `offset`, from the current record or earlier.
    kept: Vec<u8>,
    /// The offset at which the next record is looked for.
    needed_from: u64,
    exhausted: bool,
}

impl<R: Read> Lines<R> {
    pub fn new(input: R, skip: u64) -> Self {
        Self {
            input: input.chain(&b"\n"[..]),
            skip,
            offset: 0,
            line: 1,
            previous: b'\n',
            starts: VecDeque::new(),
            kept: Vec::new(),
            needed_from: 0,
            exhausted: false,
        }
    }

    /// The first line with text at or after `offset`, which must not decrease between calls.
    pub fn line_from(&mut self, offset: u64) -> u64 {
        while self
            .starts
            .pop_front_if(|(start, _)| *start < offset)
            .is_some()
        {}
        self.starts.front().map_or(self.line, |&(_, line)| line)
    }

    /// The bytes in `range`. Those before its end cannot be asked for again.
    pub fn take_text(&mut self, range: Range<u64>) -> &[u8] {
        self.needed_from = range.end;
        &self.kept[self.index(range.start)..self.index(range.end)]
    }

    fn index(&self, offset: u64) -> usize {
        self.kept.len() - (self.offset - offset) as usize
    }

    /// Whether the reader has asked for more than there is.
    pub fn is_exhausted(&self) -> bool {
        self.exhausted
    }
}

impl<R: Read> Read for Lines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.input.read(buffer)?;
        self.exhausted = len == 0;
        self.kept.drain(..self.index(self.needed_from));
        for slot in &mut buffer[..len] {
            let byte = *slot;
            match (self.previous, byte) {
                (b'\r', b'\n') => {}
                (_, b'\r' | b'\n') => self.line += 1,
                _ if self.line <= self.skip => *slot = b'\n',
                (b'\r' | b'\n', _) => self.starts.push_back((self.offset, self.line)),
                _ => {}
            }
            self.previous = byte;
            self.offset += 1;
        }
        self.kept.extend(&buffer[..len]);
        Ok(len)
    }
}
