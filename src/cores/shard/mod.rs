//! One ordered sequence, written a shard per core.
//!
//! ```text
//!  shard ─► manifest ─┬─► lane: run, run, run, ...     sealed entries, each lane sorted
//!                     ├─► lane: run, run
//!                     └─► chunk ─► chunk ─► chunk      unsealed entries, in the order written
//!                                             ▲
//!                                            tail      the one writer
//! ```
//!
//! # Rules
//!
//! - Whoever claims a shard's [`Tail`] appends to its last chunk, and publishes each entry with one
//!   release store. A published entry is never moved or changed.
//! - A manifest is immutable. Its lanes and the chunks from its cursor on hold each of the shard's
//!   entries exactly once. Sealing, merging and trimming each build a new manifest and swap it in by
//!   CAS, so any thread may do them, none holds a token, and none needs the tail.
//! - The CAS that takes entries out of a manifest settles who reports them.
//! - Chunks are counted. A manifest's counts, and the link from each chunk that its cursor has
//!   passed, are given up through the epoch. So a pinned thread may count whatever it can reach from
//!   the manifest that it loaded, and needs no pin afterwards. Only a pinned thread follows links.
//! - A chunk's last owner runs no destructor. It leaves the values in the shard's graveyard.
//! - A [`Snapshot`] loads every manifest before it reads any chunk's length. If it misses an entry
//!   because of a trim, it therefore holds all the newer entries that the trim was based on.

mod chunk;
mod entries;
mod graveyard;
mod keeper;
mod key;
mod lane;
mod manifest;
mod merge;
mod order;
mod run;
mod snapshot;
mod tail;
mod walk;

use std::sync::Arc as StdArc;

pub(crate) use chunk::MAX_CHUNK;
pub(crate) use entries::Entries;
pub(crate) use keeper::{Batch, Keeper, Reach};
pub(crate) use key::Key;
pub(crate) use lane::Grain;
pub(crate) use snapshot::{Share, Snapshot};
pub(crate) use tail::{Pen, Tail};

use super::support::{Bin, Claim, OwnedClaim, Pool, Published};
use crate::base::sync::Arc;
use chunk::Chunk;
use graveyard::Graveyard;
use key::Turns;
use manifest::{Current, Manifest};

/// What a shard can hold. Values are cloned when runs that overlap are merged.
pub(crate) trait Value: Clone + Send + Sync + 'static {}

impl<V: Clone + Send + Sync + 'static> Value for V {}

/// A shard claimed for one call.
pub(crate) type LentPen<'a, V, P> = Pen<Claim<'a, Shard<V>, Tail<V, P>>>;

/// A shard claimed for as long as its holder likes.
pub(crate) type OwnedPen<V, P> = Pen<OwnedClaim<Shard<V>, Tail<V, P>>>;

/// The part of a shard that every thread may use.
pub(crate) struct Shard<V: Value> {
    manifest: Published<Current<V>>,
    graveyard: StdArc<Graveyard<V>>,
}

impl<V: Value> Drop for Shard<V> {
    fn drop(&mut self) {
        // SAFETY: every other user of the shard borrowed it, so there is none.
        let guard = unsafe { crossbeam_epoch::unprotected() };
        let mut chunk = Arc::clone(self.manifest.load(guard).cursor());
        // SAFETY: the links from the cursor on are still the shard's, and each is taken once.
        while let Some(next) = unsafe { chunk.take_link() } {
            chunk = next;
        }
    }
}

/// All the shards of one store. `P` is what the store keeps with each shard's tail.
pub(crate) struct Shards<V: Value, P> {
    pool: StdArc<Pool<Shard<V>, Tail<V, P>>>,
    /// A bin for each thread that is doing upkeep, whichever shard it works on.
    bins: Pool<(), Bin>,
    turns: Turns,
}

impl<V: Value, P: Default + 'static> Shards<V, P> {
    pub(crate) fn new() -> Self {
        Self {
            pool: StdArc::new(Pool::new()),
            bins: Pool::new(),
            turns: Turns::new(),
        }
    }

    fn new_shard(&self) -> (Shard<V>, Tail<V, P>) {
        let graveyard = StdArc::new(Graveyard::new());
        let first = Arc::new(Chunk::placeholder());
        // SAFETY: the pool keeps the two together, and the manifest's cursor is at `first`.
        let tail = unsafe { Tail::new(&first, StdArc::downgrade(&graveyard), self.turns) };
        let manifest = Published::new(Current::new(Manifest::new(first)));
        (
            Shard {
                manifest,
                graveyard,
            },
            tail,
        )
    }

    /// Claims this thread's usual shard, or another. Returns its index too.
    #[inline]
    pub(crate) fn lend(&self) -> (usize, LentPen<'_, V, P>) {
        let claim = self.pool.claim(|_| self.new_shard());
        (claim.index(), Pen::new(claim))
    }

    /// Claims a shard until the pen is dropped. Returns its index too.
    pub(crate) fn own(&self) -> (usize, OwnedPen<V, P>) {
        let claim = OwnedClaim::new(&self.pool, |_| self.new_shard());
        (claim.index(), Pen::new(claim))
    }

    pub(crate) fn len(&self) -> usize {
        self.pool.len()
    }

    fn shard(&self, index: usize) -> &Shard<V> {
        self.pool.shared(index).expect("shards are never removed")
    }
}
