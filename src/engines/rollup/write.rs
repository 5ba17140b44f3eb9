//! Inserts, and the upkeep that the one which finds its chunk full pays for.

use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc as StdArc;
use std::time::Duration;

use super::RollupSeries;
use super::archive::Leaving;
use super::fold::fold;
use super::tree::SlotTree;
use crate::base::error::{Rejected, Rejection};
use crate::base::summary::Summary;
use crate::base::sync::{Arc, AtomicBool, sized};
use crate::base::time::{Deadline, Timestamp};
use crate::per_cpu::{Claimed, Local, OwnedClaim, Owner, nesting};
use crate::reclaim::{self, Atomic, Weight};
use crate::series::chunk::{Buffer, Chunk, ChunkWriter, FULL_CHUNK, Prefix};
use crate::series::garbage::{free_in_turn, give_way};

/// The fewest entries in a chunk, over which the fixed cost of a fold is spread.
const SMALLEST_CHUNK: usize = sized(32, 1);

/// A chunk of large values grows to about this size and no further, since a few of them are always garbage.
const CHUNK_BYTES: usize = 32 << 10;

/// A shard's chunks double while they fill in less time than this, and halve while they take longer. A rollup's
/// memory follows its time slots and not its entries, so only its rate shows whether it is worth long chunks.
const FILL_TIME: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(1);

/// The most time slots that a shard keeps from the archive. Keeping those that it still writes spares most
/// folds a CAS on the archive, but each shard then has its own summary of them.
const MAX_OPEN: usize = sized(16, 1);

/// A fold trims this many time slots, and two more for each that it brings to the archive, so that trims
/// outrun writes.
const USUAL_TRIM: usize = 32;

/// The most items of garbage, and the most values, that a fold frees: several times what it usually retires.
const FREED_PER_FOLD: usize = 16 + 4 * FULL_CHUNK;

const ALL: RangeInclusive<Timestamp> = Timestamp::MIN..=Timestamp::MAX;

pub(super) struct Entry<V> {
    pub(super) value: V,
    /// Set by the first call that sees its `add` panic. It guards no memory.
    pub(super) is_skipped: AtomicBool,
}

/// What a shard holds, for readers.
pub(super) struct Manifest<V, S> {
    pub(super) chunk: Option<Arc<Chunk<Entry<V>>>>,
    pub(super) open: SlotTree<S>,
    pub(super) waiting: SlotTree<S>,
    pub(super) leaving: Option<Leaving<S>>,
}

/// Null while the shard holds nothing.
pub(super) type Shard<V, S> = Atomic<Box<Manifest<V, S>>>;

/// The part of a shard that belongs to its holder.
pub(super) struct Tail<V, S> {
    /// It has no room while the shard holds nothing.
    chunk: ChunkWriter<Entry<V>>,
    opened_at: Timestamp,
    open: SlotTree<S>,
    /// The capacity of its chunks, unless more is reserved.
    usual: usize,
    /// The length of the chunk at which its reservation ends, or zero.
    reserved: usize,
}

impl<V, S> Tail<V, S> {
    fn with_shard(_index: usize) -> (Shard<V, S>, Self) {
        let tail = Self {
            chunk: ChunkWriter::placeholder(),
            opened_at: Timestamp::MIN,
            open: SlotTree::default(),
            usual: SMALLEST_CHUNK,
            reserved: 0,
        };
        (Atomic::new(None), tail)
    }

    /// When its chunk was made, unless the shard holds nothing.
    pub(super) fn open_since(&self) -> Option<Timestamp> {
        (self.chunk.capacity() > 0).then_some(self.opened_at)
    }

    pub(super) fn unfolded(&self) -> usize {
        self.chunk.len()
    }

    #[inline]
    fn room(&self) -> usize {
        self.chunk.capacity() - self.chunk.len()
    }

    /// Fits the usual capacity to the time that the last chunk took.
    fn adapt(&mut self, now: Timestamp) {
        let largest =
            (CHUNK_BYTES / size_of::<(Timestamp, Entry<V>)>()).clamp(SMALLEST_CHUNK, FULL_CHUNK);
        let Some(took) = self.open_since().map(|since| now.duration_since(since)) else {
            return;
        };
        if took < *FILL_TIME.start() {
            self.usual = largest.min(self.usual * 2);
        } else if took > *FILL_TIME.end() {
            self.usual = SMALLEST_CHUNK.max(self.usual / 2);
        }
    }
}

type TailClaim<P, V, S> = Claimed<P, Shard<V, S>, Tail<V, S>>;

/// A shard that is claimed for as long as its holder likes. Only its own rollup may be given it.
pub(crate) struct RollupShard<V, S>(OwnedClaim<Shard<V, S>, Tail<V, S>>);

impl<V: Send + Sync + 'static, S: Summary<V>> RollupSeries<V, S> {
    /// Passes `value` through, unless its timestamp is refused.
    #[inline]
    pub(crate) fn admit(&self, timestamp: Timestamp, value: V) -> Result<V, Rejected<V>> {
        let (clock, now) = (&self.context.clock, self.context.now());
        let has_expired = |time| self.max_age.after(time).has_passed(now);
        let reason = if has_expired(timestamp) && has_expired(self.resolution.last(timestamp)) {
            Rejection::TooOld
        } else if (self.max_skew).is_some_and(|skew| clock.is_too_new(timestamp, skew, now)) {
            Rejection::TooNew
        } else {
            return Ok(value);
        };
        Err(Rejected::new(
            self.context.refuse(reason, self.max_age),
            value,
        ))
    }

    /// Adds an entry to this thread's usual shard, or another.
    #[inline]
    pub(crate) fn insert(&self, timestamp: Timestamp, value: V) {
        let mut tail = self.shards.claim(Tail::with_shard);
        if tail.room() > 0 {
            return self.push(&mut tail, timestamp, value);
        }
        let local = self.renew(&mut tail, 1);
        self.push(&mut tail, timestamp, value);
        // Freeing needs no shard, so a destructor that writes finds this one free.
        drop(tail);
        self.free(local);
    }

    pub(crate) fn own_shard(&self) -> RollupShard<V, S> {
        RollupShard(OwnedClaim::first_free(&self.shards, Tail::with_shard))
    }

    #[inline]
    pub(crate) fn insert_owned(
        &self,
        shard: &mut RollupShard<V, S>,
        timestamp: Timestamp,
        value: V,
    ) {
        if shard.0.room() == 0 {
            self.make_room(shard, 1);
        }
        self.push(&mut shard.0, timestamp, value);
    }

    /// Does the upkeep and the allocation of the shard's next `n` inserts now.
    pub(crate) fn reserve(&self, shard: &mut RollupShard<V, S>, n: usize) {
        self.end_reservation(&mut shard.0);
        if shard.0.room() < n {
            self.make_room(shard, n);
        }
        shard.0.reserved = shard.0.unfolded() + n;
    }

    /// Moves all that the shard holds to the archive. A writer calls it before it drops its shard.
    pub(crate) fn release(&self, shard: &mut RollupShard<V, S>) {
        if let Some(since) = shard.0.open_since() {
            // The clock is the user's code, and this runs in a destructor.
            let mut local = self.locals.claim_for(shard.0.index());
            nesting::enter(&self.context, || {
                self.close(&mut shard.0, since, &mut local)
            });
            self.free(local);
        }
    }

    #[cold]
    fn make_room(&self, shard: &mut RollupShard<V, S>, n: usize) {
        let local = self.renew(&mut shard.0, n);
        self.free(local);
    }

    #[inline(always)]
    fn push(&self, tail: &mut Tail<V, S>, timestamp: Timestamp, value: V) {
        let is_skipped = AtomicBool::new(false);
        tail.chunk.push(timestamp, 0, Entry { value, is_skipped });
        // Ringing pins and makes a system call, which a reserved write must not.
        let alarm = self.locals.alarm();
        if alarm.sleeps_past(self.max_age.after(timestamp)) && tail.unfolded() > tail.reserved {
            alarm.ring_if_before(self.max_age.after(self.resolution.last(timestamp)));
        }
    }

    fn end_reservation(&self, tail: &mut Tail<V, S>) {
        if mem::take(&mut tail.reserved) > 0 {
            self.locals.alarm().ring_if_before(Deadline::PAST);
        }
    }

    /// Folds the shard's chunk, and gives it one with room for `n`. The caller then calls `free`.
    #[cold]
    #[inline(never)]
    fn renew<P>(&self, tail: &mut TailClaim<P, V, S>, n: usize) -> Local<'_, Self> {
        let (now, mut local) = (self.context.now(), self.locals.claim_for(tail.index()));
        tail.adapt(now);
        let buffer = Buffer::new(tail.usual.max(n), &mut local.retired().spares);
        let chunk = ChunkWriter::new(buffer, Some(0), StdArc::downgrade(&self.drop_queue));
        nesting::enter(&self.context, || {
            self.replace_chunk(tail, chunk, now, &mut local)
        });
        let archived = || self.archive(&reclaim::pin()).slots.entries();
        (self.shards).fit(|| (archived() + tail.open.entries()) as usize);
        local
    }

    /// Moves all that the shard holds to the archive.
    pub(super) fn close<P>(
        &self,
        tail: &mut TailClaim<P, V, S>,
        now: Timestamp,
        local: &mut Local<'_, Self>,
    ) {
        self.replace_chunk(tail, ChunkWriter::placeholder(), now, local);
    }

    fn replace_chunk<P>(
        &self,
        tail: &mut TailClaim<P, V, S>,
        chunk: ChunkWriter<Entry<V>>,
        now: Timestamp,
        local: &mut Local<'_, Self>,
    ) {
        self.end_reservation(tail);
        let old = Prefix::of(mem::replace(&mut tail.chunk, chunk).chunk());
        let folded = fold(&old, &ALL, self.resolution, &self.context);
        let all = tail.open.with(&folded, &self.context);
        // The time slots that this chunk spanned are likely to be written again.
        let staying =
            folded
                .span()
                .filter(|_| tail.room() > 0)
                .map(|span| match all.inside(&span).len() {
                    ..=MAX_OPEN => span,
                    _ => *span.end()..=*span.end(),
                });
        let (open, leaving) = match &staying {
            Some(staying) => (all.inside(staying), all.outside(staying)),
            None => (SlotTree::default(), all),
        };
        let bytes = old.capacity() * size_of::<(Timestamp, Entry<V>)>();
        let weight = Weight::holding::<V>(old.len(), bytes + tail.open.bytes());
        (tail.open, tail.opened_at) = (open, now);
        if leaving.len() > 0 {
            return self.archive_all(tail, leaving, weight, now, local);
        }
        Self::publish(tail, (leaving, None), weight, local);
        if self.needs_trim(now) {
            // One attempt is enough, since a call that replaces the archive first also trims it.
            self.try_update_archive(None, now, USUAL_TRIM, local);
        }
    }

    /// Moves `waiting` to the archive. A large batch would keep losing to other shards' small ones, so
    /// each loss shrinks it.
    fn archive_all<P>(
        &self,
        tail: &TailClaim<P, V, S>,
        mut waiting: SlotTree<S>,
        mut weight: Weight,
        now: Timestamp,
        local: &mut Local<'_, Self>,
    ) {
        let mut batch = waiting.len();
        while waiting.len() > 0 {
            let end = waiting
                .get(batch - 1)
                .map_or(Timestamp::MAX, |slot| slot.last);
            let first = Timestamp::MIN..=end;
            let (leaving, rest) = (
                Leaving::new(waiting.inside(&first)),
                waiting.outside(&first),
            );
            let moving = (rest.clone(), Some(leaving.clone()));
            Self::publish(
                tail,
                moving,
                mem::replace(&mut weight, Weight::plain(0)),
                local,
            );
            let limit = USUAL_TRIM + 2 * leaving.slots.len();
            if self.try_update_archive(Some(&leaving), now, limit, local) {
                (waiting, batch) = (rest, 2 * batch.min(FULL_CHUNK));
            } else {
                batch = batch.div_ceil(8);
            }
        }
        Self::publish(tail, (waiting, None), weight, local);
    }

    /// Replaces the shard's manifest. `weight` is that of what only the old one holds.
    fn publish<P>(
        tail: &TailClaim<P, V, S>,
        (waiting, leaving): (SlotTree<S>, Option<Leaving<S>>),
        weight: Weight,
        local: &mut Local<'_, Self>,
    ) {
        let chunk = tail.open_since().map(|_| Arc::clone(tail.chunk.chunk()));
        let is_empty = chunk.is_none() && leaving.is_none();
        let open = tail.open.clone();
        let new = (!is_empty).then(|| {
            Box::new(Manifest {
                chunk,
                open,
                waiting,
                leaving,
            })
        });
        let (shard, guard) = (tail.published(), reclaim::pin());
        let replaced = shard.replace(shard.load(&guard), new, &guard).ok();
        if let Some(old) = replaced
            .expect("only a shard's holder replaces its manifest")
            .old
        {
            local.retired().retire(old, weight);
        }
    }

    /// Frees up to what a fold can retire, in `local` and in one other slot of `locals` that is quiet.
    #[cold]
    fn free(&self, mut local: Local<'_, Self>) {
        if nesting::depth(&self.context) > 0 {
            return;
        }
        nesting::enter(&self.context, || {
            free_in_turn(&self.locals, &mut local, FREED_PER_FOLD, &self.context);
            if self.context.is_inline() || !mem::needs_drop::<V>() {
                self.drop_queued(&mut local, FREED_PER_FOLD);
            }
        });
        give_way(local, FULL_CHUNK);
    }
}
