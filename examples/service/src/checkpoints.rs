//! One file for all the stores, and taking over from the process that this one replaces.
//!
//! A process locks its file for as long as it lives. So whoever takes over can tell when the file is final,
//! also if the process was killed.

use std::collections::BTreeSet;
use std::error::Error;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use transom::{Checkpoint, CheckpointWriter, SnapshotError};

use crate::stores::Stores;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

pub struct Checkpoints {
    pub stores: Stores,
    path: PathBuf,
    _lock: File,
    /// Tells this file from any that had its path before. A restart keeps it.
    id: u64,
    /// The parts that the stores have taken in, each with its file's id. It is saved with the stores, so that a
    /// crash leaves a part either merged and listed, or neither.
    merged: BTreeSet<(u64, String)>,
}

/// The lock is on a file of its own, since each checkpoint replaces the last.
fn lock_file(path: &Path) -> io::Result<File> {
    File::create(path.with_added_extension("lock"))
}

impl Checkpoints {
    /// `open_stores` gets the last checkpoint, or none on the first start. A damaged one stops the start, since
    /// empty stores would lift every limit without a word.
    pub fn open(
        path: &Path,
        open_stores: impl FnOnce(Option<&Checkpoint>) -> std::result::Result<Stores, SnapshotError>,
    ) -> Result<Self> {
        let lock = lock_file(path)?;
        lock.try_lock()
            .map_err(|error| format!("another process may be using it ({error})"))?;
        let last = match Checkpoint::open(path) {
            Err(error) if error.is_not_found() => None,
            opened => Some(opened?),
        };
        let (id, merged) = match &last {
            Some(last) => (last.value("id")?, last.value("merged")?),
            None => (RandomState::new().hash_one(()), BTreeSet::new()),
        };
        let this = Self {
            stores: open_stores(last.as_ref())?,
            path: path.into(),
            _lock: lock,
            id,
            merged,
        };
        // From now on there is a file to take over.
        this.save()?;
        Ok(this)
    }

    pub fn save(&self) -> std::result::Result<(), SnapshotError> {
        let mut writer = CheckpointWriter::create(&self.path)?;
        writer.value("id", &self.id)?;
        writer.value("merged", &self.merged)?;
        self.stores.save(&mut writer)?;
        writer.commit()
    }

    /// Saves once a `period` on a thread of its own, which also takes over the file `old` when its process has ended.
    pub fn start(self, period: Duration, old: Option<&PathBuf>) -> Result<Running> {
        let (sender, events) = mpsc::channel();
        if let Some(old) = old {
            self.await_end_of(old, sender.clone())
                .map_err(|error| format!("cannot take over {old:?}: {error}"))?;
        }
        let thread = thread::spawn(move || self.run(period, &events));
        Ok(Running { sender, thread })
    }

    fn await_end_of(&self, old: &Path, sender: Sender<Event>) -> Result<()> {
        let checkpoint = match Checkpoint::open(old) {
            // This is a restart, and the file has been taken over already.
            Err(error) if error.is_not_found() && !self.merged.is_empty() => return Ok(()),
            opened => opened?,
        };
        if checkpoint.value::<u64>("id")? == self.id {
            return Err("it is this process's own file, or a copy of that".into());
        }
        let (lock, old) = (lock_file(old)?, old.to_owned());
        thread::spawn(move || match lock.lock() {
            Ok(()) => _ = sender.send(Event::Ended(old, lock)),
            Err(error) => eprintln!("error: cannot wait for {old:?}: {error}"),
        });
        Ok(())
    }

    /// One thread does both, so that no checkpoint holds half of a merge. What fails is tried again after a period.
    fn run(mut self, period: Duration, events: &Receiver<Event>) -> Self {
        let (mut next, mut ended) = (Instant::now() + period, None);
        loop {
            match events.recv_timeout(next.saturating_duration_since(Instant::now())) {
                Ok(Event::Ended(old, lock)) => ended = Some((old, lock)),
                Err(RecvTimeoutError::Timeout) => {}
                Ok(Event::Stop) | Err(RecvTimeoutError::Disconnected) => return self,
            }
            next = Instant::now() + period;
            if let Some((old, _lock)) = &ended {
                match self.take_over(old) {
                    Ok(()) => {
                        println!("took over {old:?}");
                        ended = None;
                        continue;
                    }
                    Err(error) => eprintln!("error: cannot take over {old:?}: {error}"),
                }
            }
            if let Err(error) = self.save() {
                eprintln!("error: cannot save: {error}");
            }
        }
    }

    fn take_over(&mut self, old: &Path) -> Result<()> {
        let checkpoint = Checkpoint::open(old)?;
        let id = checkpoint.value("id")?;
        self.stores.merge(&checkpoint, id, &mut self.merged)?;
        self.save()?;
        // A start from the old file would count its charges again.
        Ok(fs::remove_file(old)?)
    }
}

enum Event {
    /// The process that had this file has ended, and its lock is held.
    Ended(PathBuf, File),
    Stop,
}

pub struct Running {
    sender: Sender<Event>,
    thread: JoinHandle<Checkpoints>,
}

impl Running {
    /// Waits for any save or merge that is under way.
    pub fn stop(self) -> Checkpoints {
        _ = self.sender.send(Event::Stop);
        self.thread.join().expect("saving does not panic")
    }
}
