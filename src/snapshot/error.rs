//! Why a save or a restore failed.

use std::error::Error;
use std::{fmt, io};

use crate::base::error::ConfigError;
use crate::base::time::Timestamp;

pub(super) type Result<T, E = SnapshotError> = std::result::Result<T, E>;

/// Why a snapshot or a checkpoint could not be saved or read.
///
/// ```
/// use std::time::Duration;
/// use transom::{Dedup, SnapshotError};
///
/// let builder = || Dedup::<u64>::builder(Duration::from_secs(60));
/// let mut bytes = Vec::new();
/// builder().build()?.save(&mut bytes)?;
///
/// let error = builder().restore(&bytes[..bytes.len() - 1]).unwrap_err();
/// assert!(matches!(error, SnapshotError::Truncated));
/// assert_eq!(error.to_string(), "the snapshot is truncated");
/// # Ok::<(), SnapshotError>(())
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub enum SnapshotError {
    /// The writer, the reader or the file system failed.
    Io(io::Error),
    /// The input does not start with a snapshot's magic number.
    NotASnapshot,
    /// The input ends before the snapshot does.
    Truncated,
    /// A checksum does not match: bytes have been changed, moved, added or lost.
    #[non_exhaustive]
    Corrupt {
        /// Where that checksum is, in bytes from the start of the snapshot.
        offset: u64,
    },
    /// The checksums match, but no store could have saved this. The text says what is wrong.
    Malformed(&'static str),
    /// A later release saved it, in a format that this one does not know.
    #[non_exhaustive]
    NewerVersion {
        /// The snapshot's format version.
        found: u32,
        /// The newest that this release reads.
        supported: u32,
    },
    /// It is the snapshot of another kind of store. A checkpoint is a kind too, and so is a value in one.
    #[non_exhaustive]
    WrongKind {
        /// The name of the type that saved it.
        found: &'static str,
        /// The name of the type being restored.
        expected: &'static str,
    },
    /// It was saved with other key or value types, one of their variants or fields has moved, or they
    /// refused what it holds.
    ///
    /// These changes cannot be told from a move, and so are refused too:
    ///
    /// * A field moves into or out of a nested struct that stays, even in the same order.
    /// * A field takes a name that another gives up, in any of the structs.
    /// * A saved variant loses its name, and its enum's other names or aliases shift.
    /// * The last saved variants lose their names, and a variant is added or removed after them.
    ///
    /// A variant that keeps its old name as an `alias` has not lost it. In an enum with aliases or a catch-all, a
    /// variant may be inserted or removed where that moves no saved one. The check is unreliable for a type that
    /// has both aliases and `rename(serialize = ..)` or `skip_serializing`, since serde does not say which names
    /// belong together. In versions 1 and 2 it checks only the kinds of numbers and texts, in a sample of the
    /// records.
    WrongTypes,
    /// One entry takes more bytes than a record may have.
    #[non_exhaustive]
    RecordTooLarge {
        /// The most bytes in a record.
        limit: usize,
    },
    /// A key or value could not be serialized, or would not have been restored. The text says which.
    Unserializable(String),
    /// The builder's settings are invalid, or leave no room for the snapshot's entries.
    Config(ConfigError),
    /// The snapshot to merge is later than the time of the store, whose clock is not one of the system's.
    #[non_exhaustive]
    AheadOfStore {
        /// When the save ended.
        saved_at: Timestamp,
        /// The store's time.
        now: Timestamp,
    },
    /// The checkpoint has no part of this name.
    MissingPart(String),
    /// The checkpoint that is being written already has a part of this name.
    DuplicatePart(String),
    /// The checkpoint was not committed, because the save to this part had failed or panicked.
    UnfinishedPart(String),
}

impl SnapshotError {
    /// Whether a file does not exist, as on a first start. It is false for a restore from a directory that does not.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::NotFound)
    }
}

impl fmt::Display for SnapshotError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => write!(f, "snapshot I/O failed: {error}"),
            Self::NotASnapshot => {
                f.write_str("the input is not a snapshot: its magic number is wrong")
            }
            Self::Truncated => f.write_str("the snapshot is truncated"),
            Self::Corrupt { offset } => write!(
                f,
                "the snapshot is corrupt: the checksum at byte {offset} does not match"
            ),
            Self::Malformed(problem) => write!(f, "the snapshot is malformed: {problem}"),
            Self::NewerVersion { found, supported } => write!(
                f,
                "the snapshot has format version {found}, which is newer than this release's {supported}"
            ),
            Self::WrongKind { found, expected } => write!(
                f,
                "the snapshot is of the wrong kind of store: a {found}, not a {expected}"
            ),
            Self::WrongTypes => f.write_str(
                "the snapshot was saved with other key or value types, or a variant or a field of theirs \
                 has moved; restore it with the types that saved it, and add variants only at the end",
            ),
            Self::RecordTooLarge { limit } => write!(
                f,
                "an entry is too large: a snapshot's records have a limit of {limit} bytes"
            ),
            Self::Unserializable(problem) => write!(f, "a key or value cannot be saved: {problem}"),
            Self::Config(error) => error.fmt(f),
            Self::AheadOfStore { saved_at, now } => write!(
                f,
                "the snapshot was saved {:?} later than the store's time; merge it once the clock has caught up",
                saved_at.duration_since(*now)
            ),
            Self::MissingPart(name) => write!(f, "the checkpoint has no part named {name:?}"),
            Self::DuplicatePart(name) => write!(f, "the checkpoint already has a part named {name:?}"),
            Self::UnfinishedPart(name) => write!(
                f,
                "the save to the part {name:?} did not finish, so the checkpoint was not committed"
            ),
        }
    }
}

// The text of an inner error is in this one's, so it is not a source as well.
impl Error for SnapshotError {}

impl From<io::Error> for SnapshotError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<ConfigError> for SnapshotError {
    fn from(error: ConfigError) -> Self {
        Self::Config(error)
    }
}
