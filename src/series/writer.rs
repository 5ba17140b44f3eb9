//! Writing a shard of a window or a rollup, which is claimed for one call or owned by a [`ShardWriter`].
//!
//! Each write publishes its entry first, then wakes a sweeper that would sleep past it, and last does any upkeep
//! that it owes. A reserved write does only the first, since the others may pin, allocate or make a system call.

use std::sync::Arc;

use super::tail::Tail;
use crate::base::time::{Deadline, Timestamp};
use crate::per_cpu::engine::Engine;
use crate::per_cpu::{Claim, Claimed, OwnedClaim, Pool};

pub(crate) type TailOf<E> = Tail<<E as Sharded>::Entry, <E as Sharded>::Own>;

/// A claim on one of `E`'s shards. `P` is what keeps the pool alive.
pub(crate) type ShardClaim<P, E> = Claimed<P, <E as Sharded>::Shard, TailOf<E>>;

/// An engine whose writes append to the open chunk of a shard.
pub(crate) trait Sharded: Engine + Sized {
    type Value;
    /// A value as a chunk holds it.
    type Entry;
    /// The part of a shard that every thread may use.
    type Shard;
    /// What the engine keeps in each [`Tail`].
    type Own;
    /// The upkeep that a write may owe.
    type Task;

    fn pool(&self) -> &Arc<Pool<Self::Shard, TailOf<Self>>>;

    fn new_shard(&self, index: usize) -> (Self::Shard, TailOf<Self>);

    /// The first step of every write. It may end the open chunk.
    #[inline(always)]
    fn begin_write(&self, _tail: &mut TailOf<Self>) {}

    /// Makes room for a write that is not plain, allows the plain ones after it, and returns what it owes.
    fn prepare<P>(&self, tail: &mut ShardClaim<P, Self>, at: Timestamp) -> Option<Self::Task>;

    /// Adds an entry to the open chunk, which has room.
    fn publish(tail: &mut TailOf<Self>, timestamp: Timestamp, value: Self::Value);

    /// Wakes the sweepers if they would sleep past the deadline of an entry with this timestamp.
    fn wake_sweepers(&self, timestamp: Timestamp);

    /// Does what a write owes, with no claim on its shard. If work remains, it returns the writes until the next.
    fn upkeep(&self, shard: usize, task: Self::Task) -> Option<usize>;

    /// Does the upkeep and the allocation of the shard's next `n` writes now.
    fn reserve<P>(&self, tail: &mut ShardClaim<P, Self>, n: usize);

    /// Gives back what a shard holds only for the sake of its [`ShardWriter`], which is being dropped.
    fn release<P>(&self, tail: &mut ShardClaim<P, Self>);

    /// Adds an entry to this thread's usual shard, or another.
    #[inline]
    fn insert(&self, timestamp: Timestamp, value: Self::Value) {
        let mut tail = self.pool().claim(|index| self.new_shard(index));
        self.begin_write(&mut tail);
        match tail.is_plain() {
            true => write(self, &mut tail, timestamp, value),
            false => insert_with_upkeep(self, tail, timestamp, value),
        }
    }
}

#[inline(always)]
fn write<E: Sharded>(engine: &E, tail: &mut TailOf<E>, timestamp: Timestamp, value: E::Value) {
    E::publish(tail, timestamp, value);
    if engine.alarm().sleeps_past(Deadline::PAST) && !tail.is_reserved(tail.written()) {
        engine.wake_sweepers(timestamp);
    }
}

/// Makes a write that is not plain, and returns what it owes.
fn prepare_and_write<P, E: Sharded>(
    engine: &E,
    tail: &mut ShardClaim<P, E>,
    timestamp: Timestamp,
    value: E::Value,
) -> Option<E::Task> {
    let task = engine.prepare(tail, timestamp);
    write(engine, tail, timestamp, value);
    task.inspect(|_| announce_reserved_writes(engine, tail))
}

#[cold]
#[inline(never)]
fn insert_with_upkeep<E: Sharded>(
    engine: &E,
    mut tail: Claim<'_, E::Shard, TailOf<E>>,
    timestamp: Timestamp,
    value: E::Value,
) {
    let task = prepare_and_write(engine, &mut tail, timestamp, value);
    let shard = tail.index();
    // Released first, so that a listener or a destructor that writes finds this shard free.
    drop(tail);
    if let Some(pause) = task.and_then(|task| engine.upkeep(shard, task))
        && let Some(mut tail) = engine.pool().try_claim(shard)
    {
        tail.hurry(pause);
    }
}

/// Wakes the sweepers if reserved writes have been made, since those could not.
fn announce_reserved_writes<E: Sharded>(engine: &E, tail: &mut TailOf<E>) {
    if tail.take_reserved_writes() {
        engine.alarm().ring_if_before(Deadline::PAST);
    }
}

/// An engine, and one of its shards that stays claimed until this is dropped.
pub(crate) struct ShardWriter<E: Sharded> {
    tail: OwnedClaim<E::Shard, TailOf<E>>,
    engine: Arc<E>,
}

impl<E: Sharded> ShardWriter<E> {
    pub(crate) fn new(engine: &Arc<E>) -> Self {
        Self {
            tail: OwnedClaim::first_free(engine.pool(), |index| engine.new_shard(index)),
            engine: Arc::clone(engine),
        }
    }

    #[inline]
    pub(crate) fn engine(&self) -> &E {
        &self.engine
    }

    pub(crate) fn shard(&self) -> usize {
        self.tail.index()
    }

    #[inline(always)]
    pub(crate) fn insert(&mut self, timestamp: Timestamp, value: E::Value) {
        let (engine, tail) = (&*self.engine, &mut self.tail);
        engine.begin_write(tail);
        match tail.is_plain() {
            true => write(engine, tail, timestamp, value),
            false => Self::insert_with_upkeep(engine, tail, timestamp, value),
        }
    }

    #[cold]
    #[inline(never)]
    fn insert_with_upkeep(
        engine: &E,
        tail: &mut OwnedClaim<E::Shard, TailOf<E>>,
        timestamp: Timestamp,
        value: E::Value,
    ) {
        let task = prepare_and_write(engine, tail, timestamp, value);
        if let Some(pause) = task.and_then(|task| engine.upkeep(tail.index(), task)) {
            tail.hurry(pause);
        }
    }

    /// Makes the next `n` inserts wait-free.
    pub(crate) fn reserve(&mut self, n: usize) {
        self.engine.reserve(&mut self.tail, n);
        announce_reserved_writes(&*self.engine, &mut self.tail);
        self.tail.reserve(n);
    }
}

impl<E: Sharded> Drop for ShardWriter<E> {
    fn drop(&mut self) {
        self.engine.release(&mut self.tail);
        announce_reserved_writes(&*self.engine, &mut self.tail);
        self.tail.end_reservation();
    }
}
