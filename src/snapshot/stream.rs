//! The inner layer of the format: a frame for the start, frames of records, an empty frame, and a
//! frame for the end.

use std::collections::{BinaryHeap, VecDeque};
use std::fmt::Display;
use std::io::{Read, Write};
use std::marker::PhantomData;

use serde::{Deserialize, Serialize};

use super::error::{Result, SnapshotError};
use super::frames::{FrameReader, FrameWriter, MAX_RECORD};
use super::outline::{Comparison, Coverage, Outline, Survey};
use super::portable::Portable;
use super::records::StoreKind;
use super::shape::{Name, digest_of, shape_of, shortened_tuple};
use super::step::{Step, Timed};
use crate::base::time::{StoreClock, Timestamp};

/// Records are gathered into frames of up to this size. A larger one has a frame to itself.
pub(super) const FRAME: usize = 64 << 10;
/// Two readings of one step of the system's time differ by fewer nanoseconds than this.
const SAME_STEP: u64 = 5_000_000;
/// The error's text for a field that only some values write.
const SKIPPED: &str =
    "is skipped, and what follows would be read in its place; remove `skip_serializing_if`";

#[derive(Serialize, Deserialize)]
struct Start {
    kind: StoreKind,
    time: u64,
}

#[derive(Serialize, Deserialize)]
struct End {
    records: u64,
    time: u64,
}

/// What precedes the `len` bytes of each record, or of an outline.
#[derive(Serialize, Deserialize)]
enum Prefix {
    Record {
        len: u32,
    },
    /// A record with its shape, which only versions 1 and 2 have.
    Shaped {
        shape: u32,
        len: u32,
    },
    /// An outline of the record that follows.
    Outline {
        len: u32,
    },
}

/// The first prefix in `payload`, the bytes that it announces, and the rest.
#[inline]
fn split_first(payload: &[u8]) -> Option<(Prefix, &[u8], &[u8])> {
    let (prefix, rest) = postcard::take_from_bytes(payload).ok()?;
    let (Prefix::Record { len } | Prefix::Shaped { len, .. } | Prefix::Outline { len }) = prefix;
    let (bytes, rest) = rest.split_at_checked(len as usize)?;
    Some((prefix, bytes, rest))
}

/// Decodes all of `bytes`.
#[inline]
pub(super) fn decode<T: Portable>(bytes: &[u8]) -> postcard::Result<T> {
    match postcard::take_from_bytes(bytes)? {
        (value, []) => Ok(value),
        _ => Err(postcard::Error::DeserializeBadEncoding),
    }
}

/// Appends to a buffer, which it does not let grow past `MAX_RECORD`.
struct Capped<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Capped<'_> {
    type Output = ();

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        if self.0.len() + bytes.len() > MAX_RECORD {
            return Err(postcard::Error::SerializeBufferFull);
        }
        match bytes {
            // Most varints are one byte, which is not worth a call of `memcpy`.
            &[byte] => self.0.push(byte),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.try_extend(&[byte])
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

#[inline]
pub(super) fn encode(value: &impl Serialize, buffer: &mut Vec<u8>) -> Result<()> {
    postcard::serialize_with_flavor(value, Capped(buffer)).map_err(|error| match error {
        postcard::Error::SerializeBufferFull => SnapshotError::RecordTooLarge { limit: MAX_RECORD },
        _ => SnapshotError::Unserializable(format!("serializing it failed ({error})")),
    })
}

#[cold]
fn unserializable(problem: impl Display) -> SnapshotError {
    SnapshotError::Unserializable(problem.to_string())
}

/// Writes records that will be restored as `T`.
pub(super) struct RecordWriter<W, T> {
    frames: FrameWriter<W>,
    kind: StoreKind,
    step: Step,
    record: Vec<u8>,
    records: u64,
    coverage: Coverage,
    /// A name that is read where it is not written, which puts every later record in doubt.
    unwritten: Option<Name>,
    _restored_as: PhantomData<fn() -> T>,
}

impl<W: Write, T: Portable> RecordWriter<W, T> {
    pub(super) fn new(writer: W, kind: StoreKind, step: Step) -> Self {
        Self {
            frames: FrameWriter::new(writer),
            kind,
            step,
            record: Vec::new(),
            records: 0,
            coverage: Coverage::default(),
            unwritten: None,
            _restored_as: PhantomData,
        }
    }

    /// Starts the stream, with a time no earlier than the store's when the records were chosen.
    pub(super) fn start(&mut self, now: Timestamp) -> Result<()> {
        let (kind, time) = (self.kind, now.as_nanos());
        encode(
            &(Start { kind, time }, self.step.0),
            &mut self.frames.payload,
        )?;
        Ok(self.frames.end_frame()?)
    }

    /// `record` is a `T`, or one that borrows its keys and values. The caller is not pinned.
    #[inline]
    pub(super) fn put(&mut self, record: &impl Serialize) -> Result<()> {
        self.record.clear();
        encode(record, &mut self.record)?;
        let digest = digest_of(record);
        if let Some(field) = digest.skipped {
            return Err(unserializable(format_args!(
                "the field `{field}` {SKIPPED}"
            )));
        }
        // Some types serialize well and then cannot be read, and only for some of their values.
        let read_back: T = self.coverage.read(&self.record).map_err(|error| {
            unserializable(format_args!(
                "it does not deserialize from what it serializes to ({error}); an untagged enum, a \
                 flattened or skipped field, or any type that needs a self-describing format does this"
            ))
        })?;
        let is_new = !self.coverage.new_offsets.is_empty();
        if is_new {
            self.put_outline(&read_back)?;
        }
        let differs = digest != digest_of(&read_back);
        if is_new || differs || self.unwritten.is_some() {
            self.check_again(record, &read_back, differs)?;
        }
        let len = self.record.len() as u32;
        self.begin(Prefix::Record { len }, len)?;
        self.frames.payload.extend_from_slice(&self.record);
        self.records += 1;
        Ok(())
    }

    /// Looks closer at a record that may have been misread. `differs` says that `read_back` has another digest.
    ///
    /// That alone proves nothing, since another thread may change a store's value while it is written. So the test
    /// is whether `read_back` gives the bytes that it came from, in any order, as a `HashMap` may.
    #[cold]
    fn check_again(&self, record: &impl Serialize, read_back: &T, differs: bool) -> Result<()> {
        let shortened = shortened_tuple(&(record, read_back));
        if differs && let Some(name) = shortened {
            return Err(unserializable(format_args!(
                "a field of `{name}` {SKIPPED}"
            )));
        }
        let mut again = Vec::with_capacity(self.record.len());
        encode(read_back, &mut again)?;
        let is_same = if differs || shortened.is_some() || self.unwritten.is_some() {
            let sorted = |bytes: &[u8]| BinaryHeap::from(bytes.to_vec()).into_sorted_vec();
            again == self.record || sorted(&again) == sorted(&self.record)
        } else {
            // With no sign of a fault, a type may write other bytes each time, as an age does.
            decode::<T>(&again).is_ok_and(|again| digest_of(&again) == digest_of(read_back))
        };
        is_same.then_some(()).ok_or_else(|| self.misread())
    }

    #[cold]
    fn misread(&self) -> SnapshotError {
        let place = |(_, name, _)| format!(", perhaps at `{name}`");
        unserializable(format_args!(
            "it would be restored as another value{}; a field that is never serialized does this, and so does \
             a skipped variant, unless it is the last",
            self.unwritten.map(place).unwrap_or_default()
        ))
    }

    #[cold]
    fn put_outline(&mut self, read_back: &T) -> Result<()> {
        let survey = Survey::of(read_back, &self.record, &self.coverage.new_offsets);
        self.unwritten = survey.unwritten.or(self.unwritten);
        if survey.is_shifted {
            return Err(self.misread());
        }
        let mut bytes = Vec::new();
        encode(&survey.outline, &mut bytes)?;
        let len = bytes.len() as u32;
        self.begin(Prefix::Outline { len }, len)?;
        self.frames.payload.extend(bytes);
        Ok(())
    }

    /// Writes `prefix` in a frame with room for the `len` bytes that follow it.
    #[inline]
    fn begin(&mut self, prefix: Prefix, len: u32) -> Result<()> {
        if self.frames.payload.len() + len as usize > FRAME {
            self.frames.end_frame()?;
        }
        encode(&prefix, &mut self.frames.payload)
    }

    pub(super) fn finish(mut self, now: Timestamp) -> Result<()> {
        self.frames.end_frame()?;
        self.frames.write(&[])?;
        encode(
            &End {
                records: self.records,
                time: now.as_nanos(),
            },
            &mut self.frames.payload,
        )?;
        self.frames.end_frame()?;
        Ok(self.frames.writer.flush()?)
    }
}

/// Reads as far as the first frame, which must start with `expected`.
pub(super) fn open_frames<R: Read>(reader: R, expected: StoreKind) -> Result<FrameReader<R>> {
    let mut frames = FrameReader::open(reader)?;
    match postcard::take_from_bytes::<StoreKind>(frames.advance()?) {
        Ok((found, _)) if found == expected => Ok(frames),
        Ok((found, _)) => Err(SnapshotError::WrongKind {
            found: found.name(),
            expected: expected.name(),
        }),
        Err(_) => Err(SnapshotError::Malformed(
            "its first frame names no kind of store",
        )),
    }
}

/// Gives back the records that a [`RecordWriter`] took.
pub(super) struct RecordReader<R, T> {
    frames: FrameReader<R>,
    /// How much of the frame has been read.
    position: usize,
    records: u64,
    time: u64,
    /// The step that was saved, until it is changed to the one that the records must take.
    step: Step,
    has_ended: bool,
    comparison: Comparison,
    /// The records that `read_ahead` has read, with their times as they were saved.
    ahead: VecDeque<T>,
}

impl<R: Read, T: Portable> RecordReader<R, T> {
    pub(super) fn open(reader: R, kind: StoreKind) -> Result<Self> {
        let frames = open_frames(reader, kind)?;
        let malformed = |_| SnapshotError::Malformed("its first frame does not decode");
        let (start, rest) =
            postcard::take_from_bytes::<Start>(frames.payload()).map_err(malformed)?;
        let step = Step(if rest.is_empty() {
            0
        } else {
            decode(rest).map_err(malformed)?
        });
        Ok(Self {
            position: frames.payload().len(),
            frames,
            records: 0,
            time: start.time,
            step,
            has_ended: false,
            comparison: Comparison::default(),
            ahead: VecDeque::new(),
        })
    }

    /// Starts to read records. From here on, times are on `clock`, which it starts no earlier than the save began.
    pub(super) fn start(&mut self, clock: &StoreClock) -> Result<()> {
        self.follow_steps_of(clock);
        let (began, now) = (self.time, clock.now().as_nanos());
        if clock.is_system() && self.time().as_nanos().saturating_sub(now) >= SAME_STEP {
            // This host is behind. The end of the save becomes now, or time would stand still until then.
            self.read_ahead()?;
            self.step = Step::between(self.time.max(began), now);
        }
        clock.start_no_earlier(self.time());
        Ok(())
    }

    /// Reads every record for a store whose `clock` must not move, and so cannot wait for the end of the save.
    pub(super) fn read_all(mut self, clock: &StoreClock) -> Result<Vec<T>>
    where
        T: Timed,
    {
        self.read_ahead()?;
        self.follow_steps_of(clock);
        let (saved_at, now) = (self.time(), clock.now());
        if saved_at > now {
            if !clock.is_system() {
                return Err(SnapshotError::AheadOfStore { saved_at, now });
            }
            self.step = Step::between(self.time, now.as_nanos());
        }
        if self.step.0 != 0 {
            self.ahead.iter_mut().for_each(|it| it.shift(self.step));
        }
        Ok(self.ahead.into())
    }

    /// Reads the rest of the snapshot into memory, to learn when the save ended.
    fn read_ahead(&mut self) -> Result<()> {
        while let Some(record) = self.read()? {
            self.ahead.push_back(record);
        }
        Ok(())
    }

    /// Changes the step that was saved to what `clock` has yet to take.
    fn follow_steps_of(&mut self, clock: &StoreClock) {
        let saved = self.step.0;
        // A clock from before the step has yet to take it too. With no step saved, times stay as they are.
        let step = clock
            .system_step()
            .map_or(0, |own| saved.saturating_sub(own));
        let is_taken = saved != 0 && step.unsigned_abs() >= SAME_STEP;
        self.step = Step(if is_taken { step } else { 0 });
    }

    /// The store's time when the save began or, after the last record, when it ended.
    pub(super) fn time(&self) -> Timestamp {
        let mut time = self.time;
        self.step.apply([&mut time]);
        Timestamp::from_nanos(time)
    }

    /// The next record, with its times as they were saved. It is not to be used after the end.
    #[inline]
    pub(super) fn read(&mut self) -> Result<Option<T>> {
        let mut outline = None::<Outline>;
        loop {
            if self.position == self.frames.payload().len() {
                self.position = 0;
                if self.frames.advance()?.is_empty() {
                    return self.read_end().map(|()| None);
                }
            }
            let payload = self.frames.payload();
            let Some((prefix, bytes, rest)) = split_first(&payload[self.position..]) else {
                return Err(SnapshotError::Malformed("a record overruns its frame"));
            };
            self.position = payload.len() - rest.len();
            let shape = match prefix {
                Prefix::Record { .. } => None,
                Prefix::Shaped { shape, .. } => Some(shape),
                Prefix::Outline { .. } => {
                    let malformed = |_| SnapshotError::Malformed("an outline does not decode");
                    outline = Some(decode(bytes).map_err(malformed)?);
                    continue;
                }
            };
            self.records += 1;
            let mut fits = |record: &T| {
                shape.is_none_or(|shape| shape == shape_of(record))
                    && outline
                        .as_ref()
                        .is_none_or(|outline| self.comparison.fits(outline, bytes, record))
            };
            return match decode(bytes) {
                Ok(record) if fits(&record) => Ok(Some(record)),
                _ => Err(SnapshotError::WrongTypes),
            };
        }
    }

    fn read_end(&mut self) -> Result<()> {
        match decode::<End>(self.frames.advance()?) {
            Ok(End { records, time }) if records == self.records => {
                (self.time, self.has_ended) = (time, true);
                Ok(())
            }
            _ => Err(SnapshotError::Malformed(
                "its last frame does not count its records",
            )),
        }
    }
}

/// Gives the records in order. It is not to be used after an error.
impl<R: Read, T: Portable + Timed> Iterator for RecordReader<R, T> {
    type Item = Result<T>;

    #[inline]
    fn next(&mut self) -> Option<Result<T>> {
        let mut record = match self.has_ended {
            true => Ok(self.ahead.pop_front()?),
            false => self.read().transpose()?,
        };
        if let Ok(record) = &mut record
            && self.step.0 != 0
        {
            record.shift(self.step);
        }
        Some(record)
    }
}
