//! Snapshots and checkpoints in files, which are replaced whole or not at all.

use std::fs::{self, DirEntry, File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{self, Path, PathBuf};

use tempfile::NamedTempFile;

use super::error::{Result, SnapshotError};

/// A temporary file's name is these two, around random letters. Release 0.1 locks none of its own, so they must
/// not match: it leaves out the `save-`.
const PREFIX: &str = ".transom-save-";
const SUFFIX: &str = ".tmp";

/// A temporary file that takes the place of the one at a path when it is committed. Dropping it removes it.
pub(super) struct Replacement {
    /// As the caller gave it, for errors.
    path: PathBuf,
    /// Where that leads, and the file that was there.
    target: PathBuf,
    old: Option<Metadata>,
    file: NamedTempFile,
    /// Why a write failed. The file then has a gap, and must replace nothing.
    failure: Option<ErrorKind>,
}

impl Replacement {
    pub(super) fn begin(path: &Path) -> Result<Self> {
        naming(path, || {
            let (target, old) = match fs::metadata(path) {
                // A link to the snapshot stays a link.
                Ok(old) if old.is_file() => (fs::canonicalize(path)?, Some(old)),
                Ok(_) => {
                    return Err(
                        io::Error::new(ErrorKind::InvalidInput, "not a regular file").into(),
                    );
                }
                Err(error) if error.kind() == ErrorKind::NotFound => (link_target(path)?, None),
                Err(error) => return Err(error.into()),
            };
            let directory = directory_of(&target)?;
            // Abandoned temporary files go first, since they may have filled the disk. One that cannot be removed is no reason not to save.
            for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
                _ = remove_if_abandoned(&entry);
            }
            Ok(Self {
                path: path.into(),
                file: locked_file_in(directory)?,
                target,
                old,
                failure: None,
            })
        })
    }

    /// Fails, and replaces nothing, if a write has failed or `check` refuses the file.
    pub(super) fn commit(self, check: impl FnOnce(&File) -> Result<()>) -> Result<()> {
        naming(&self.path, || {
            if let Some(kind) = self.failure {
                return Err(
                    io::Error::new(kind, format!("an earlier write failed: {kind}")).into(),
                );
            }
            check(self.file.as_file())?;
            if let Some(old) = &self.old {
                copy_access(old, self.file.as_file())?;
            }
            self.file.as_file().sync_all()?;
            self.file.persist(&self.target).map_err(io::Error::from)?;
            // The rename lasts only once the directory is synced, which only Unix has a call for.
            #[cfg(unix)]
            File::open(directory_of(&self.target)?)?.sync_all()?;
            Ok(())
        })
    }
}

impl Write for Replacement {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Err(error) = self.file.as_file().write_all(bytes) {
            self.failure.get_or_insert(error.kind());
            return Err(named(&self.path, &error));
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn directory_of(target: &Path) -> io::Result<&Path> {
    target.parent().ok_or(ErrorKind::InvalidInput.into())
}

/// A new temporary file. Its lock tells other saves that it is in use, and ends with this process.
fn locked_file_in(directory: &Path) -> io::Result<NamedTempFile> {
    loop {
        let file = tempfile::Builder::new()
            .prefix(PREFIX)
            .suffix(SUFFIX)
            .tempfile_in(directory)?;
        // On a file system with no locks this fails, and so does every attempt to remove the file.
        _ = file.as_file().lock();
        // Another save may have found it before it was locked.
        if file.path().try_exists()? {
            return Ok(file);
        }
    }
}

/// Removes a temporary file that no save has locked.
fn remove_if_abandoned(entry: &DirEntry) -> io::Result<()> {
    let is_temporary = |name: &str| name.starts_with(PREFIX) && name.ends_with(SUFFIX);
    if entry.file_name().to_str().is_some_and(is_temporary) && entry.file_type()?.is_file() {
        // The lock is held until the file has gone, so that a save that locks it next finds that out.
        let file = File::open(entry.path())?;
        file.try_lock_shared()?;
        fs::remove_file(entry.path())?;
    }
    Ok(())
}

/// Gives `new` the owner, group and permissions of `old`, as far as this process may.
fn copy_access(old: &Metadata, new: &File) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
        // Two calls, since any member of a group may set that, and only root may set the owner.
        _ = fchown(new, None, Some(old.gid()));
        _ = fchown(new, Some(old.uid()), None);
        if new.metadata()?.gid() != old.gid() {
            // What one group was allowed must not pass to another.
            return new.set_permissions(fs::Permissions::from_mode(old.mode() & !0o070));
        }
    }
    new.set_permissions(old.permissions())
}

/// Where `path` leads, which does not exist yet. It is `path` itself unless that is a link.
fn link_target(path: &Path) -> io::Result<PathBuf> {
    let mut target = path::absolute(path)?;
    while target.is_symlink() {
        // A loop of links would have been another error than a missing file.
        target = target.with_file_name("").join(fs::read_link(&target)?);
    }
    Ok(target)
}

/// Gives `read` the file at `path`, all of which it must use.
pub(super) fn read_whole<T>(path: &Path, read: impl FnOnce(&File) -> Result<T>) -> Result<T> {
    naming(path, || {
        let file = open(path)?;
        let value = read(&file)?;
        expect_end(file).map(|()| value)
    })
}

pub(super) fn expect_end(file: impl Read) -> Result<()> {
    match io::copy(&mut file.take(1), &mut io::sink())? {
        0 => Ok(()),
        _ => Err(SnapshotError::Malformed("the file goes on after its end")),
    }
}

/// Fails with `NotFound` only if the file alone is missing. A missing directory is a wrong path or a volume that
/// is not mounted, and must not pass for a first start.
pub(super) fn open(path: &Path) -> io::Result<File> {
    File::open(path).or_else(|error| {
        if error.kind() == ErrorKind::NotFound
            && let Some(directory) = link_target(path)?.parent()
            && !directory.is_dir()
        {
            let problem = format!("the directory {directory:?} does not exist");
            return Err(io::Error::new(ErrorKind::NotADirectory, problem));
        }
        Err(error)
    })
}

/// Adds `path` to an I/O error.
pub(super) fn naming<T>(path: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
    work().map_err(|error| match error {
        SnapshotError::Io(error) => named(path, &error).into(),
        other => other,
    })
}

fn named(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{path:?}: {error}"))
}
