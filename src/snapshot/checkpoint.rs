//! Checkpoints: named parts in one file, which is replaced whole.
//!
//! The file is made of a snapshot's [`frames`](super::frames). The first has the kind. A part is a frame with its
//! name, frames of its bytes, and an empty frame. One more empty frame ends the file.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::{fmt, thread};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::{Result, SnapshotError};
use super::file::{self, Replacement};
use super::frames::{FrameReader, FrameWriter};
use super::records::StoreKind;
use super::step::Step;
use super::stream::{FRAME, RecordReader, RecordWriter, decode, encode, open_frames};
use crate::base::time::Timestamp;

/// Writes snapshots and other values to one file, so that after a crash they are all from the same save.
///
/// Nothing changes at the path until [`commit`](Self::commit). A writer that is dropped leaves no file behind, and of
/// two that write to one path at once, the last to commit stands whole.
///
/// ```
/// use std::time::Duration;
/// use transom::{Checkpoint, CheckpointWriter, Dedup};
///
/// # let directory = tempfile::tempdir()?;
/// # let path = directory.path().join("state");
/// let builder = || Dedup::<u64>::builder(Duration::from_secs(600));
/// let seen = builder().build()?;
/// seen.insert(&17)?;
///
/// let mut writer = CheckpointWriter::create(&path)?;
/// seen.save(writer.part("ids")?)?;
/// writer.value("offset", &1_u64)?;
/// writer.commit()?;
///
/// let checkpoint = Checkpoint::open(&path)?;
/// assert_eq!(checkpoint.value::<u64>("offset")?, 1);
/// assert!(builder().restore(checkpoint.part("ids")?)?.contains(&17));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "nothing is saved until it is committed"]
pub struct CheckpointWriter {
    /// Its payload is no longer than `FRAME`.
    frames: FrameWriter<Replacement>,
    names: BTreeSet<String>,
    /// A part that was open when its thread panicked.
    interrupted: Option<String>,
}

impl CheckpointWriter {
    /// Starts a checkpoint in a temporary file beside `path`.
    ///
    /// # Errors
    ///
    /// If `path` is anything but a regular file or a free name in a directory that exists, or the file cannot be made.
    pub fn create(path: impl AsRef<Path>) -> Result<Self, SnapshotError> {
        let mut frames = FrameWriter::new(Replacement::begin(path.as_ref())?);
        encode(&StoreKind::Checkpoint, &mut frames.payload)?;
        frames.end_frame()?;
        Ok(Self {
            frames,
            names: BTreeSet::new(),
            interrupted: None,
        })
    }

    /// Starts a part, for a store's `save` or for any other bytes. They stream to the file, and need no buffer.
    ///
    /// `commit` fails if a snapshot in it was cut short, or if a panic dropped the part. If any other source of bytes
    /// returns an error, drop the `CheckpointWriter`.
    ///
    /// # Errors
    ///
    /// If an earlier part has this name, or the file cannot be written.
    pub fn part(&mut self, name: &str) -> Result<impl Write + fmt::Debug + use<'_>, SnapshotError> {
        if self.names.contains(name) {
            return Err(SnapshotError::DuplicatePart(name.into()));
        }
        let mut frame = Vec::new();
        encode(&name, &mut frame)?;
        self.end_part()?;
        self.frames.write(&frame)?;
        self.names.insert(name.into());
        Ok(PartWriter {
            checkpoint: self,
            name: name.into(),
            was_panicking: thread::panicking(),
        })
    }

    /// Adds a part that holds `value`, under the rules for a store's [keys and values](crate::guide::snapshots#keys-and-values).
    ///
    /// # Errors
    ///
    /// As for `part`, and if `value` takes more than 16 MiB, or does not deserialize from what it serializes to.
    pub fn value<T: Serialize + DeserializeOwned>(
        &mut self,
        name: &str,
        value: &T,
    ) -> Result<(), SnapshotError> {
        let mut records = RecordWriter::<_, T>::new(self.part(name)?, StoreKind::Value, Step(0));
        records.start(Timestamp::MIN)?;
        records.put(value)?;
        records.finish(Timestamp::MIN)
    }

    /// Reads the file back, syncs it, and renames it to the path. A crash or a full disk leaves the last checkpoint
    /// there whole.
    ///
    /// # Errors
    ///
    /// If the file system fails, or a panic or an earlier write, `save` or `value` has left a part unfinished.
    pub fn commit(mut self) -> Result<(), SnapshotError> {
        if let Some(name) = self.interrupted {
            return Err(SnapshotError::UnfinishedPart(name));
        }
        self.end_part()?;
        self.frames.write(&[])?;
        let check = |file: &File| Checkpoint::read(file.try_clone()?, check_snapshots).map(drop);
        self.frames.writer.commit(check)
    }

    /// Ends the last part, if there is one.
    fn end_part(&mut self) -> io::Result<()> {
        if !self.names.is_empty() {
            self.frames.end_frame()?;
            self.frames.write(&[])?;
        }
        Ok(())
    }
}

#[derive(Debug)]
struct PartWriter<'a> {
    checkpoint: &'a mut CheckpointWriter,
    name: String,
    /// A destructor may write a whole part while an earlier panic unwinds.
    was_panicking: bool,
}

impl Drop for PartWriter<'_> {
    fn drop(&mut self) {
        if thread::panicking() && !self.was_panicking {
            self.checkpoint.interrupted = Some(self.name.clone());
        }
    }
}

impl Write for PartWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let frames = &mut self.checkpoint.frames;
        if frames.payload.len() == FRAME {
            frames.end_frame()?;
        }
        let room = FRAME - frames.payload.len();
        frames.payload.write(&bytes[..bytes.len().min(room)])
    }

    fn flush(&mut self) -> io::Result<()> {
        self.checkpoint.frames.end_frame()
    }
}

/// Fails if one of the snapshots that a part starts with has no end. A `save` cannot tell its writer that it has
/// failed, so only the bytes show it.
fn check_snapshots(name: &str, part: &mut PartReader) -> Result<()> {
    loop {
        let end = match FrameReader::open(&mut *part) {
            Ok(mut frames) => frames
                .skip_to_empty()
                .and_then(|()| frames.advance().map(drop)),
            Err(error @ SnapshotError::Io(_)) => Err(error),
            Err(_) => return Ok(()),
        };
        end.map_err(|error| match error {
            SnapshotError::Io(_) => error,
            _ => SnapshotError::UnfinishedPart(name.into()),
        })?;
    }
}

/// A file that a [`CheckpointWriter`] has committed. Its parts can be read in any order, any number of times.
///
/// It keeps the file open, so its parts all belong together even if a later checkpoint takes the path.
pub struct Checkpoint {
    /// Each is at the start of its part.
    parts: BTreeMap<String, PartReader>,
}

impl Checkpoint {
    /// Opens the file and checks every checksum in it, a frame at a time.
    ///
    /// # Errors
    ///
    /// If it is missing, truncated, altered, newer than this release, or not a checkpoint.
    /// [`SnapshotError::is_not_found`] tells a first start from a fault.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, SnapshotError> {
        let path = path.as_ref();
        file::naming(path, || Self::read(file::open(path)?, |_, _| Ok(())))
    }

    /// Goes through the file once. `check` reads as much of each part as it needs.
    fn read(file: File, check: impl Fn(&str, &mut PartReader) -> Result<()>) -> Result<Self> {
        let file = Arc::new(file);
        let mut frames = open_frames(FileCursor { file, offset: 0 }, StoreKind::Checkpoint)?;
        let mut parts = BTreeMap::new();
        while !frames.advance()?.is_empty() {
            let name = decode::<String>(frames.payload());
            let name = name.map_err(|_| SnapshotError::Malformed("a part has no name"))?;
            let mut part = PartReader {
                frames,
                unread: VecDeque::new(),
                has_ended: false,
            };
            if parts.insert(name.clone(), part.clone()).is_some() {
                return Err(SnapshotError::Malformed("two parts have one name"));
            }
            check(&name, &mut part)?;
            frames = part.frames;
            if !part.has_ended {
                frames.skip_to_empty()?;
            }
        }
        file::expect_end(frames.reader)?;
        Ok(Self { parts })
    }

    /// Streams a part's bytes, for a builder's `restore` or a store's `merge`.
    ///
    /// # Errors
    ///
    /// [`SnapshotError::MissingPart`] if no part has this name.
    pub fn part(&self, name: &str) -> Result<impl Read + fmt::Debug + use<>, SnapshotError> {
        let missing = || SnapshotError::MissingPart(name.into());
        self.parts.get(name).cloned().ok_or_else(missing)
    }

    /// Reads a part that [`CheckpointWriter::value`] wrote.
    ///
    /// # Errors
    ///
    /// As for `part`, and if the part holds something else, or a value of another type.
    pub fn value<T: Serialize + DeserializeOwned>(&self, name: &str) -> Result<T, SnapshotError> {
        let mut records = RecordReader::open(self.part(name)?, StoreKind::Value)?;
        (records.read()?).ok_or(SnapshotError::Malformed("a value has no record"))
    }
}

#[derive(Clone)]
struct PartReader {
    frames: FrameReader<FileCursor>,
    /// What is left of the last frame.
    unread: VecDeque<u8>,
    has_ended: bool,
}

impl Read for PartReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() && !self.has_ended {
            let payload = self.frames.advance().map_err(|error| match error {
                SnapshotError::Io(error) => error,
                // The file has been changed in place since it was opened.
                damage => io::Error::new(ErrorKind::InvalidData, damage),
            })?;
            self.has_ended = payload.is_empty();
            self.unread.extend(payload);
        }
        self.unread.read(buffer)
    }
}

/// A place in a file that others read too.
#[derive(Clone)]
struct FileCursor {
    file: Arc<File>,
    offset: u64,
}

impl Read for FileCursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        #[cfg(unix)]
        let len = std::os::unix::fs::FileExt::read_at(&*self.file, buffer, self.offset)?;
        #[cfg(windows)]
        let len = std::os::windows::fs::FileExt::seek_read(&*self.file, buffer, self.offset)?;
        self.offset += len as u64;
        Ok(len)
    }
}

impl fmt::Debug for CheckpointWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CheckpointWriter")
            .field(&self.names)
            .finish()
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Checkpoint")
            .field(&self.parts.keys())
            .finish()
    }
}

impl fmt::Debug for PartReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartReader").finish_non_exhaustive()
    }
}
