//! A directory of checkpoints, in which each worker has a file for each frontier.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use transom::CheckpointWriter;

use crate::{Queries, Result};

/// The seconds from one checkpoint to the next. It is a multiple of no window, so checkpoints cut through them.
pub const PERIOD: u64 = 7;

/// Each checkpoint's files, by its first second to come and the number of workers that it needs.
fn list(directory: &Path) -> Result<BTreeMap<(u64, usize), Vec<PathBuf>>> {
    let mut checkpoints = BTreeMap::<_, Vec<_>>::new();
    for file in fs::read_dir(directory)? {
        let path = file?.path();
        let parse = || {
            let (second, worker) = path.file_name()?.to_str()?.split_once('-')?;
            Some((
                second.parse().ok()?,
                worker.split_once("-of-")?.1.parse().ok()?,
            ))
        };
        if let Some(name) = parse() {
            checkpoints.entry(name).or_default().push(path);
        }
    }
    Ok(checkpoints)
}

/// The second to start at, and the files of the latest checkpoint that all its workers committed.
pub fn latest(directory: &Path) -> Result<(u64, Vec<PathBuf>)> {
    let whole = list(directory)?
        .into_iter()
        .rfind(|((_, peers), files)| files.len() == *peers);
    Ok(whole
        .map(|((second, _), files)| (second, files))
        .unwrap_or_default())
}

/// Saves one worker's state. Every worker has finished the seconds before `second`, and none has begun that one.
pub fn save(
    directory: &Path,
    second: u64,
    index: usize,
    peers: usize,
    queries: &dyn Queries,
) -> Result<()> {
    let mut writer =
        CheckpointWriter::create(directory.join(format!("{second}-{index}-of-{peers}")))?;
    queries.save(&mut writer)?;
    writer.commit()?;
    // No worker passes a checkpoint before it has committed that, so the last one is whole.
    let stale = list(directory)?
        .into_iter()
        .filter(|((at, _), _)| at + PERIOD < second);
    // Another worker may have removed it.
    stale
        .flat_map(|(_, files)| files)
        .for_each(|path| _ = fs::remove_file(path));
    Ok(())
}
