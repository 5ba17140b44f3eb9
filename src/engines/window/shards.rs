//! The shards of a series.
//!
//! ```text
//!  shard ─► manifest ─┬─► tree: run, run, run, ...     sealed entries, each tree sorted
//!                     ├─► tree: run, run
//!                     └─► link ─► link ─► link         unsealed chunks, in the order written
//!                                           ▲
//!                                          tail        the one writer
//! ```
//!
//! # Rules
//!
//! - Whoever claims a shard's tail appends to its last chunk, and publishes each entry with one
//!   release store. A published entry is never moved or changed.
//! - A manifest is immutable. Its trees and the chunks from its cursor on hold each of the shard's
//!   entries exactly once. Sealing, merging and trimming each build a new manifest and swap it in by
//!   CAS, so any thread may do them, none holds a token, and none needs the tail.
//! - The CAS that takes entries out of a manifest decides who reports them.
//! - Chunks are in `Arc`s, and a replaced manifest is retired. So a pinned thread may clone any `Arc`
//!   that it can reach from the manifest that it loaded, and needs no pin afterwards.
//! - While the store lives, a chunk's last holder drops no value, but leaves it in the shard's drop queue.
//! - Reads and trims visit only the shards on the *roster*. Only the holder of a shard's tail lists it,
//!   before writing, or unlists it, when it is empty. So a shard that is not listed holds nothing.
//! - A read loads the roster and every manifest, checks that the roster has not changed, and only then
//!   reads any chunk's length. If it misses an entry because of a trim, it therefore holds all the
//!   newer entries that the trim was based on.

use std::sync::Arc;
use std::vec;

use super::chain::{Chain, Current};
use super::tail::WindowTail;
use crate::base::sync::{self, RelaxedU64};
use crate::per_cpu::{Claim, Claimed, Pool};
use crate::reclaim::{self, DropQueue, Guard, RcuCell};
use crate::series::Value;
use crate::series::chunk::Buffer;
use crate::series::key::Sequencer;

/// The part of a shard that every thread may use.
pub(crate) struct Shard<V: Value> {
    pub(super) chain: Arc<Chain<V>>,
    /// There is at most one queue for each core: shard `n` shares that of shard `n % cores`.
    pub(super) drop_queue: Arc<DropQueue<Buffer<V>>>,
    /// How many trims its writes have made.
    pub(super) trims: RelaxedU64,
    /// How many of its trims left none of its dead entries. While this stands still, other shards' writes trim it.
    pub(super) full_trims: RelaxedU64,
}

/// The shards that may hold entries.
#[derive(Default)]
struct Roster {
    /// In order.
    listed: Vec<usize>,
    /// How many entries the unlisted shards have ever taken.
    accepted_by_others: u64,
}

/// The manifests of all listed shards, as a pinned thread found them.
pub(super) struct Manifests<'g, V> {
    /// With their shards, in that order.
    pub(super) listed: Vec<(usize, Current<'g, V>)>,
    /// How many entries the unlisted shards have ever taken.
    pub(super) accepted_by_others: u64,
}

pub(super) struct Shards<V: Value> {
    pub(super) pool: Arc<Pool<Shard<V>, WindowTail<V>>>,
    roster: RcuCell<Roster>,
    sequencer: Sequencer,
}

impl<V: Value> Shards<V> {
    pub(super) fn new() -> Self {
        Self {
            pool: Arc::new(Pool::new()),
            roster: RcuCell::new(Roster::default()),
            sequencer: Sequencer::new(),
        }
    }

    pub(super) fn new_shard(&self, index: usize) -> (Shard<V>, WindowTail<V>) {
        let earlier = index
            .checked_sub(sync::cores())
            .map(|earlier| self.get(earlier));
        let drop_queue = earlier.map_or_else(
            || Arc::new(DropQueue::new()),
            |earlier| Arc::clone(&earlier.drop_queue),
        );
        let (tail, chain) = WindowTail::with_chain(Arc::downgrade(&drop_queue), self.sequencer);
        let shard = Shard {
            chain,
            drop_queue,
            trims: RelaxedU64::new(0),
            full_trims: RelaxedU64::new(0),
        };
        (shard, tail)
    }

    /// Puts a shard on the roster, unless it is there.
    pub(super) fn list<P>(&self, tail: &mut Claimed<P, Shard<V>, WindowTail<V>>) {
        if tail.own.is_listed {
            return;
        }
        let (index, written) = (tail.index(), tail.written());
        self.roster.update(|old| {
            let (before, after) = old
                .listed
                .split_at(old.listed.partition_point(|&other| other < index));
            Roster {
                listed: [before, &[index], after].concat(),
                accepted_by_others: old.accepted_by_others - written,
            }
        });
        tail.own.is_listed = true;
    }

    /// Takes shards off the roster. They are listed and in order, and each was found empty while claimed.
    /// Each one's chunk has ended, so its next write is not plain, and lists it again.
    pub(super) fn unlist(&self, mut tails: Vec<Claim<'_, Shard<V>, WindowTail<V>>>) {
        if tails.is_empty() {
            return;
        }
        let written: u64 = tails.iter().map(|tail| tail.written()).sum();
        let stays = |shard: &usize| tails.binary_search_by_key(shard, Claim::index).is_err();
        self.roster.update(|old| Roster {
            listed: old.listed.iter().copied().filter(stays).collect(),
            accepted_by_others: old.accepted_by_others + written,
        });
        tails.iter_mut().for_each(|tail| tail.own.is_listed = false);
    }

    /// The shards on the roster, in order.
    pub(super) fn listed<'g>(&'g self, guard: &'g Guard) -> &'g [usize] {
        &self.roster.load(guard).get().listed
    }

    /// A copy of the roster, for a caller that must not stay pinned.
    pub(super) fn listed_now(&self) -> vec::IntoIter<usize> {
        Vec::from(self.listed(&reclaim::pin())).into_iter()
    }

    pub(super) fn manifests<'g>(&'g self, guard: &'g Guard) -> Manifests<'g, V> {
        loop {
            let roster = self.roster.load(guard);
            let load = |&shard: &usize| (shard, self.get(shard).chain.load(guard));
            let listed = roster.listed.iter().map(load).collect();
            // A trim seen here may be based on a shard that has been listed since.
            if self.roster.is(roster) {
                let accepted_by_others = roster.accepted_by_others;
                return Manifests {
                    listed,
                    accepted_by_others,
                };
            }
        }
    }

    pub(super) fn get(&self, index: usize) -> &Shard<V> {
        self.pool.shared(index).expect("shards are never removed")
    }

    /// How many drop queues there are. The first shards have one each.
    pub(super) fn drop_queues(&self) -> usize {
        self.pool.len().min(sync::cores())
    }
}
