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
//! - Whoever claims a shard's [`Tail`] appends to its last chunk, and publishes each entry with one
//!   release store. A published entry is never moved or changed.
//! - A manifest is immutable. Its trees and the chunks from its cursor on hold each of the shard's
//!   entries exactly once. Sealing, merging and trimming each build a new manifest and swap it in by
//!   CAS, so any thread may do them, none holds a token, and none needs the tail.
//! - The CAS that takes entries out of a manifest settles who reports them.
//! - Chunks are in `Arc`s, and a replaced manifest is retired. So a pinned thread may clone any `Arc`
//!   that it can reach from the manifest that it loaded, and needs no pin afterwards.
//! - While the store lives, a chunk's last holder drops no value, but leaves it in the shard's drop queue.
//! - Reads and trims visit only the shards on the *roster*. Only the holder of a shard's tail lists it,
//!   before writing, or unlists it, when it is empty. So a shard that is not listed holds nothing.
//! - A read loads the roster and every manifest, checks that the roster has not changed, and only then
//!   reads any chunk's length. If it misses an entry because of a trim, it therefore holds all the
//!   newer entries that the trim was based on.

use std::marker::PhantomData;
use std::sync::Arc;

use super::chain::{Chain, Current};
use super::tail::{Tail, TailClaim};
use super::upkeep::Turns;
use crate::base::sync;
use crate::per_cpu::{OwnedClaim, Pool};
use crate::reclaim::{self, DropQueue, Guard, RcuCell};
use crate::series::Value;
use crate::series::chunk::Buffer;
use crate::series::key::Sequencer;

/// The part of a shard that every thread may use.
pub(crate) struct Shard<V: Value> {
    pub(super) chain: Chain<V>,
    /// Shards whose numbers are a multiple of the cores apart have the same one.
    pub(super) drop_queue: Arc<DropQueue<Buffer<V>>>,
    pub(super) turns: Turns,
}

type ShardPool<V> = Pool<Shard<V>, Tail<V>>;

/// A shard claimed for one call.
pub(super) type BorrowedTail<'a, V> = TailClaim<PhantomData<&'a ShardPool<V>>, Shard<V>, V>;

/// A shard claimed for as long as its holder likes.
pub(super) type OwnedTail<V> = TailClaim<Arc<ShardPool<V>>, Shard<V>, V>;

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
    pool: Arc<ShardPool<V>>,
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

    fn new_shard(&self, index: usize) -> (Shard<V>, Tail<V>) {
        let earlier = index
            .checked_sub(sync::cores())
            .map(|earlier| self.get(earlier));
        let drop_queue = earlier.map_or_else(
            || Arc::new(DropQueue::new()),
            |earlier| Arc::clone(&earlier.drop_queue),
        );
        // SAFETY: both go into one slot of the pool, which every claim on the tail keeps alive.
        let (tail, chain) = unsafe { Tail::new(Arc::downgrade(&drop_queue), self.sequencer) };
        let turns = Turns::default();
        (
            Shard {
                chain,
                drop_queue,
                turns,
            },
            tail,
        )
    }

    /// Lets the number of shards grow with the `live` entries.
    pub(super) fn fit(&self, live: usize) {
        self.pool.fit(|| live);
    }

    /// Claims this thread's usual shard, or another, to write to.
    #[inline]
    pub(super) fn claim(&self) -> BorrowedTail<'_, V> {
        let mut tail = TailClaim::new(self.pool.claim(|index| self.new_shard(index)));
        if !*tail.is_listed() {
            self.list(&mut tail);
        }
        tail
    }

    /// Claims one shard, but not to write to: it may be unlisted.
    pub(super) fn try_claim(&self, index: usize) -> Option<BorrowedTail<'_, V>> {
        self.pool.try_claim(index).map(TailClaim::new)
    }

    /// Claims a shard to write to, until the claim is dropped.
    pub(super) fn claim_owned(&self) -> OwnedTail<V> {
        let mut tail = TailClaim::new(OwnedClaim::first_free(&self.pool, |index| {
            self.new_shard(index)
        }));
        if !*tail.is_listed() {
            self.list(&mut tail);
        }
        tail
    }

    #[cold]
    fn list<P>(&self, tail: &mut TailClaim<P, Shard<V>, V>) {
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
        *tail.is_listed() = true;
    }

    /// Takes shards off the roster. They are listed and in order, and each was found empty while claimed.
    pub(super) fn unlist(&self, mut tails: Vec<BorrowedTail<'_, V>>) {
        if tails.is_empty() {
            return;
        }
        let written: u64 = tails.iter().map(TailClaim::written).sum();
        let stays = |shard: &usize| tails.binary_search_by_key(shard, TailClaim::index).is_err();
        self.roster.update(|old| Roster {
            listed: old.listed.iter().copied().filter(stays).collect(),
            accepted_by_others: old.accepted_by_others + written,
        });
        tails.iter_mut().for_each(|tail| *tail.is_listed() = false);
    }

    /// The shards on the roster, in order.
    pub(super) fn listed<'g>(&'g self, guard: &'g Guard) -> &'g [usize] {
        &self.roster.load(guard).get().listed
    }

    pub(super) fn listed_len(&self) -> usize {
        self.listed(&reclaim::pin()).len()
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
