//! The outer layer of the format: a preamble, and then frames of bytes.
//!
//! Each checksum is the CRC-32 of all that comes before it, apart from other checksums. So a frame
//! that is moved, repeated, left out or taken from another snapshot fails like one that is altered.
//! A frame's length has a checksum of its own, so that damage to it is not taken for truncation.

use std::io::{self, Read, Write};
use std::mem;

use crc32fast::Hasher;

use super::error::{Result, SnapshotError};

const MAGIC: [u8; 8] = *b"\x89transom";
/// The format version that every save writes, and the newest that this release reads.
const VERSION: u32 = 3;
/// The most bytes in a record.
pub(super) const MAX_RECORD: usize = 16 << 20;
/// Room for the largest record and what precedes it.
const MAX_FRAME: usize = MAX_RECORD + 16;

pub(super) struct FrameWriter<W> {
    pub(super) writer: W,
    /// What is in no frame yet.
    pub(super) payload: Vec<u8>,
    crc: Hasher,
    /// Gathers a frame, so that an unbuffered writer gets one call for it.
    pending: Vec<u8>,
}

impl<W: Write> FrameWriter<W> {
    pub(super) fn new(writer: W) -> Self {
        let mut this = Self {
            writer,
            payload: Vec::new(),
            crc: Hasher::new(),
            pending: Vec::new(),
        };
        this.checked(&[&MAGIC[..], &VERSION.to_le_bytes()].concat());
        this
    }

    fn checked(&mut self, bytes: &[u8]) {
        self.crc.update(bytes);
        self.pending.extend_from_slice(bytes);
        self.pending
            .extend(self.crc.clone().finalize().to_le_bytes());
    }

    pub(super) fn write(&mut self, payload: &[u8]) -> io::Result<()> {
        debug_assert!(payload.len() <= MAX_FRAME);
        self.checked(&(payload.len() as u32).to_le_bytes());
        self.checked(payload);
        self.writer.write_all(&self.pending)?;
        self.pending.clear();
        Ok(())
    }

    /// Makes a frame of `payload`, unless that is empty.
    pub(super) fn end_frame(&mut self) -> io::Result<()> {
        let mut payload = mem::take(&mut self.payload);
        if !payload.is_empty() {
            self.write(&payload)?;
            payload.clear();
        }
        self.payload = payload;
        Ok(())
    }
}

/// Reads no further than the frames that it is asked for.
#[derive(Clone)]
pub(super) struct FrameReader<R> {
    pub(super) reader: R,
    crc: Hasher,
    offset: u64,
    /// The last bytes that were checked.
    bytes: Vec<u8>,
}

impl<R: Read> FrameReader<R> {
    pub(super) fn open(reader: R) -> Result<Self> {
        let mut this = Self {
            reader,
            crc: Hasher::new(),
            offset: 0,
            bytes: Vec::new(),
        };
        let checked = this.checked(MAGIC.len() + 4);
        if this
            .bytes
            .iter()
            .zip(MAGIC)
            .any(|(found, magic)| *found != magic)
        {
            return Err(SnapshotError::NotASnapshot);
        }
        checked?;
        match last_word(&this.bytes) {
            1..=VERSION => Ok(this),
            0 => Err(SnapshotError::Malformed("its version is zero")),
            found => Err(SnapshotError::NewerVersion {
                found,
                supported: VERSION,
            }),
        }
    }

    /// Reads `len` bytes and their checksum.
    fn checked(&mut self, len: usize) -> Result<()> {
        self.bytes.clear();
        // The buffer grows with what arrives, and not with what the input claims.
        if self
            .reader
            .by_ref()
            .take(len as u64 + 4)
            .read_to_end(&mut self.bytes)?
            < len + 4
        {
            return Err(SnapshotError::Truncated);
        }
        let (found, offset) = (last_word(&self.bytes), self.offset + len as u64);
        self.bytes.truncate(len);
        self.crc.update(&self.bytes);
        self.offset = offset + 4;
        if found != self.crc.clone().finalize() {
            return Err(SnapshotError::Corrupt { offset });
        }
        Ok(())
    }

    /// Moves to the next frame, and returns its payload.
    pub(super) fn advance(&mut self) -> Result<&[u8]> {
        self.checked(4)?;
        let len = last_word(&self.bytes) as usize;
        if len > MAX_FRAME {
            return Err(SnapshotError::RecordTooLarge { limit: MAX_RECORD });
        }
        self.checked(len)?;
        Ok(self.payload())
    }

    /// Moves on to the next empty frame.
    pub(super) fn skip_to_empty(&mut self) -> Result<()> {
        while !self.advance()?.is_empty() {}
        Ok(())
    }

    pub(super) fn payload(&self) -> &[u8] {
        &self.bytes
    }
}

fn last_word(bytes: &[u8]) -> u32 {
    u32::from_le_bytes(*bytes.last_chunk().expect("four bytes were read"))
}
