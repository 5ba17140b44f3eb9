//! What a large block has besides its records.

use std::sync::Weak;

use super::Values;
use super::block::SharedBlock;
use crate::base::sync::{AtomicU64, sized};
use crate::base::time::Timestamp;
use crate::reclaim::{DropQueue, OnceBox, Spares};
use crate::series::tree::{DeadRuns, RunTree};

/// The most runs of a tree that are freed at one go. A replaced block is seldom the last holder of more.
pub(super) const RUNS_PER_STEP: usize = sized(32, 1);

/// A call that removes a key's oldest values.
#[derive(Clone, Copy)]
pub(crate) enum Trim {
    Before(Timestamp),
    ToLen(usize),
}

impl Trim {
    /// The values of `live` that it keeps.
    pub(super) fn survivors<'a, V>(self, live: &Values<'a, V>) -> Values<'a, V> {
        match self {
            Self::Before(timestamp) => live.since(timestamp),
            Self::ToLen(len) => live.newest(len),
        }
    }
}

/// What waits in the drop queue of a table of logs.
pub(crate) enum Garbage<V> {
    /// From a view that was its last holder.
    Block(SharedBlock<V>),
    /// The rest of a tree that was too large to free at one go.
    Runs(DeadRuns<V>),
}

pub(crate) struct Large<V> {
    /// The values before those of the block's records. It shares most of its runs with its successor's.
    pub(super) tree: RunTree<V>,
    /// The bits of the unsorted values that have been reported.
    pub(super) reported: AtomicU64,
    /// A trim that the block's successor must have made, or `None` once it is too late to ask.
    trim: OnceBox<Option<Trim>>,
    queue: Weak<DropQueue<Garbage<V>>>,
}

impl<V> Large<V> {
    pub(super) fn new(tree: RunTree<V>, queue: Weak<DropQueue<Garbage<V>>>) -> Self {
        Self {
            tree,
            reported: AtomicU64::new(0),
            trim: OnceBox::new(),
            queue,
        }
    }

    /// Leaves `trim` for whoever replaces the block. `false` if another is there, or trims are refused.
    pub(super) fn announce(&self, trim: Trim) -> bool {
        self.trim.set(Some(trim))
    }

    pub(super) fn announced(&self) -> Option<Trim> {
        *self.trim.get()?
    }

    /// Stops any trim from being announced. `false` if one has been already.
    pub(super) fn refuse_trims(&self) -> bool {
        self.trim.get_or_init(|| None).is_none()
    }

    /// Frees the runs that no other tree has. Upkeep, which has `spares`, frees a few and queues the rest.
    /// A view may be the key's last use, so it frees them all.
    pub(super) fn free(self, spares: Option<&mut Spares>, drop_value: impl FnMut(V)) {
        let (runs, spares) = match spares {
            Some(spares) => (RUNS_PER_STEP, spares),
            None => (usize::MAX, &mut Spares::default()),
        };
        if let Some(rest) = self.tree.into_dead().free_runs(runs, spares, drop_value)
            && let Some(queue) = self.queue.upgrade()
        {
            queue.push(Garbage::Runs(rest));
        }
    }
}
