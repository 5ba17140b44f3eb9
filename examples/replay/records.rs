//! Streams the records of a CSV file.

use std::io;

use csv::{ByteRecord, ReaderBuilder};

use crate::Result;
use crate::args::{Args, Quoting};
use crate::lines::Lines;
use crate::log::Input;
use crate::quotes::AS_TEXT;
use crate::text_lines::{is_line_end, without_bom};

/// The records that are not blank, one at a time.
pub struct Records {
    reader: csv::Reader<Lines<Input>>,
    pub current: ByteRecord,
    /// `current` as written, with its quotes and with no line end.
    pub text: Vec<u8>,
    /// The line on which `current` starts.
    pub line: u64,
}

impl Records {
    pub fn new(input: Input, args: &Args) -> Self {
        Self {
            reader: ReaderBuilder::new()
                .delimiter(args.delimiter)
                .quoting(args.quoting != Some(Quoting::Text))
                .has_headers(false)
                .flexible(true)
                .from_reader(Lines::new(input, args.skip)),
            current: ByteRecord::new(),
            text: Vec::new(),
            line: 0,
        }
    }

    /// Returns `false` at the end of the file.
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            let offset = self.reader.position().byte();
            if !self
                .reader
                .read_byte_record(&mut self.current)
                .map_err(io::Error::from)?
            {
                return Ok(false);
            }
            self.line = self.reader.get_mut().line_from(offset);
            if self.reader.get_ref().is_exhausted() {
                let line = self.line;
                return Err(
                    format!("line {line}: a quote is opened and never closed: {AS_TEXT}").into(),
                );
            }
            let end = self.reader.position().byte();
            let text = without_bom(self.reader.get_mut().take_text(offset..end));
            if !without_bom(self.current.as_slice()).trim_ascii().is_empty() {
                self.text.clear();
                self.text
                    .extend(text.iter().skip_while(|byte| is_line_end(byte)));
                self.text.pop_if(|byte| is_line_end(byte));
                return Ok(true);
            }
        }
    }
}
