//! The immutable record of what one shard holds.

use std::mem;
use std::ops::Deref;

use super::chunk::Chunk;
use super::key::Place;
use super::lane::{Grain, Lane};
use super::order;
use super::run::{Piece, Run};
use crate::base::sync::{Arc, AtomicUsize, Ordering, UnsafeCell, sized};

/// Up to this many lanes are left as they are, so mild disorder costs no merging and no clones.
const UNMERGED_LANES: usize = sized(6, 1);

/// Two lanes on their way to being one. All of `merged` comes before what is left in `sources`.
pub(super) struct Merge<V> {
    /// Unique in the shard.
    pub(super) id: u64,
    pub(super) merged: Lane<V>,
    pub(super) sources: [Lane<V>; 2],
}

impl<V> Clone for Merge<V> {
    fn clone(&self) -> Self {
        Self {
            id: self.id,
            merged: self.merged.clone(),
            sources: self.sources.clone(),
        }
    }
}

/// Entries that a trim has taken out, and is reporting in order.
pub(super) struct Leaving<V> {
    pub(super) lane: Lane<V>,
    /// Written by the trim alone. It publishes nothing but itself.
    reported: AtomicUsize,
}

impl<V> Leaving<V> {
    pub(super) fn new(lane: Lane<V>) -> Self {
        Self {
            lane,
            reported: AtomicUsize::new(0),
        }
    }

    pub(super) fn reported(&self) -> usize {
        self.reported.load(Ordering::Relaxed)
    }

    pub(super) fn note_one_reported(&self) {
        self.reported.store(self.reported() + 1, Ordering::Relaxed);
    }
}

pub(super) struct Manifest<V> {
    /// The chunk and slot of the first entry that is not sealed.
    cursor: (Arc<Chunk<V>>, usize),
    /// How many entries have ever been sealed.
    sealed: u64,
    lanes: Vec<Lane<V>>,
    pub(super) merges: Vec<Merge<V>>,
    merges_begun: u64,
    /// No longer part of the shard, but statistics and saves must still find them.
    pub(super) leaving: Vec<Arc<Leaving<V>>>,
}

impl<V> Clone for Manifest<V> {
    fn clone(&self) -> Self {
        Self {
            cursor: self.cursor.clone(),
            lanes: self.lanes.clone(),
            merges: self.merges.clone(),
            leaving: self.leaving.clone(),
            ..*self
        }
    }
}

impl<V> Manifest<V> {
    pub(super) fn new(first: Arc<Chunk<V>>) -> Self {
        Self {
            cursor: (first, 0),
            sealed: 0,
            lanes: Vec::new(),
            merges: Vec::new(),
            merges_begun: 0,
            leaving: Vec::new(),
        }
    }

    pub(super) fn cursor(&self) -> &Arc<Chunk<V>> {
        &self.cursor.0
    }

    pub(super) fn sealed(&self) -> u64 {
        self.sealed
    }

    /// The unsealed entries of the cursor's chunk.
    pub(super) fn unsealed(&self) -> Piece<V> {
        Piece::new(Arc::clone(&self.cursor.0), self.cursor.1)
    }

    /// The lanes that hold anything.
    pub(super) fn lanes(&self) -> impl Iterator<Item = &Lane<V>> {
        let merging = self
            .merges
            .iter()
            .flat_map(|merge| merge.sources.iter().chain([&merge.merged]));
        self.lanes
            .iter()
            .chain(merging)
            .filter(|lane| !lane.is_empty())
    }

    /// In the order of [`lanes`](Self::lanes).
    fn lanes_mut(&mut self) -> impl Iterator<Item = &mut Lane<V>> {
        let merging = self
            .merges
            .iter_mut()
            .flat_map(|merge| merge.sources.iter_mut().chain([&mut merge.merged]));
        self.lanes
            .iter_mut()
            .chain(merging)
            .filter(|lane| !lane.is_empty())
    }

    /// Seals `piece`, which starts at the cursor. `next` is the chunk after it, if it has ended.
    pub(super) fn seal(&mut self, piece: &Piece<V>, next: Option<&Piece<V>>) {
        self.sealed += piece.len() as u64;
        self.cursor = match next {
            Some(next) => (Arc::clone(next.chunk()), 0),
            None => (Arc::clone(piece.chunk()), piece.slots().end),
        };
        if let Some(run) = piece.to_run() {
            self.file(run);
        }
    }

    fn file(&mut self, run: Run<V>) {
        // A sparse run in the middle of a lane would keep its chunk for as long as it lives. At the
        // front of its own it is soon trimmed, or copied by a merge.
        match Lane::best_for(self.lanes.iter_mut(), &run).filter(|_| run.is_dense()) {
            Some(lane) => lane.push(run),
            None => self.lanes.push(Lane::of(run)),
        }
    }

    /// Takes out the oldest sealed entries below `cut`, up to `limit` of them.
    pub(super) fn take_below(&mut self, cut: Place, grain: Grain, limit: usize) -> Vec<Lane<V>> {
        // Whole runs are not the oldest entries of two lanes that overlap, which a merge relies on.
        let grain = if self.merges.is_empty() {
            grain
        } else {
            Grain::Entry
        };
        let mut counts: Vec<_> = self.lanes().map(|lane| lane.rank_by(grain, cut)).collect();
        if counts.iter().sum::<usize>() > limit {
            let strands: Vec<_> = self.lanes().map(|lane| (0, lane)).collect();
            counts = order::split(&strands, limit);
        }
        let due = self.lanes_mut().zip(counts).filter(|&(_, count)| count > 0);
        let take = |(lane, count): (&mut Lane<V>, usize)| {
            let front = lane.front(count);
            lane.drop_front(count);
            front
        };
        due.map(take).collect()
    }

    /// Drops what is finished. If there are many lanes, it pairs those of about one length, which
    /// leaves a number that is logarithmic in the shard's size.
    pub(super) fn tidy(&mut self) {
        let finished = self
            .merges
            .extract_if(.., |merge| merge.sources.iter().all(Lane::is_empty));
        self.lanes.extend(finished.map(|merge| merge.merged));
        self.lanes.retain(|lane| !lane.is_empty());
        if self.lanes.len() <= UNMERGED_LANES {
            return;
        }
        self.lanes.sort_by_key(Lane::len);
        for lane in mem::take(&mut self.lanes) {
            match self.lanes.pop_if(|shorter| 2 * shorter.len() > lane.len()) {
                None => self.lanes.push(lane),
                Some(shorter) => {
                    self.merges_begun += 1;
                    self.merges.push(Merge {
                        id: self.merges_begun,
                        merged: Lane::default(),
                        sources: [shorter, lane],
                    });
                }
            }
        }
    }
}

/// A shard's count of its manifest. Loom sees its use as a read and its drop as a write, so a model
/// notices if it is freed under a reader.
pub(super) struct Current<V> {
    manifest: Arc<Manifest<V>>,
    witness: UnsafeCell<()>,
}

// SAFETY: the cell holds nothing.
unsafe impl<V: Send + Sync> Sync for Current<V> {}

impl<V> Current<V> {
    pub(super) fn new(manifest: Manifest<V>) -> Self {
        Self {
            manifest: Arc::new(manifest),
            witness: UnsafeCell::new(()),
        }
    }
}

impl<V> Deref for Current<V> {
    type Target = Arc<Manifest<V>>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        self.witness.with(|_| &self.manifest)
    }
}

impl<V> Drop for Current<V> {
    fn drop(&mut self) {
        self.witness.with_mut(|_| ());
    }
}
