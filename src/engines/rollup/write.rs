//! Inserts, and the fold that the one which finds its chunk full pays for.

use std::iter;
use std::sync::Arc;

use super::engine::RollupSeries;
use super::fold::fold;
use super::shard::{Entry, RollupTail, Shard, WriterState};
use super::tree::SlotTree;
use crate::base::error::{Rejected, Rejection};
use crate::base::summary::Summary;
use crate::base::sync::sized;
use crate::base::time::Timestamp;
use crate::per_cpu::{Local, Owner, Pool, nesting, pacer};
use crate::reclaim::{self, Atomic, Weight};
use crate::series::chunk::{Buffer, ChunkWriter, Prefix};
use crate::series::garbage::free_share;
use crate::series::sizes::{FULL_CHUNK, MIN_CHUNK};
use crate::series::writer::{ShardClaim, Sharded};

/// The most time slots that a shard keeps from the archive. Keeping those that it still writes spares most
/// folds a CAS on the archive, but each shard then has its own summary of them.
const MAX_OPEN: usize = sized(16, 1);

impl<V: Send + Sync + 'static, S: Summary<V>> Sharded for RollupSeries<V, S> {
    type Value = V;
    type Entry = Entry<V>;
    type Shard = Shard<V, S>;
    type Own = WriterState<S>;
    /// A fold needs the shard, so all that a write owes afterwards is to free garbage.
    type Task = ();

    #[inline]
    fn pool(&self) -> &Arc<Pool<Shard<V, S>, RollupTail<V, S>>> {
        &self.shards
    }

    fn new_shard(&self, _: usize) -> (Shard<V, S>, RollupTail<V, S>) {
        let own = WriterState {
            opened_at: Timestamp::MIN,
            open: SlotTree::default(),
            usual: MIN_CHUNK,
            looks: 0,
        };
        (
            Atomic::new(None),
            RollupTail::new(ChunkWriter::placeholder(), own),
        )
    }

    fn prepare<P>(&self, tail: &mut ShardClaim<P, Self>, _: Timestamp) -> Option<()> {
        let owes = tail.room() == 0 || (tail.is_due() && !tail.is_reserved(tail.written() + 1));
        if tail.room() == 0 {
            self.renew(tail, 1);
        }
        if owes {
            tail.set_due(u64::MAX);
        }
        tail.allow_plain_writes(u64::MAX);
        owes.then_some(())
    }

    #[inline(always)]
    fn publish(tail: &mut RollupTail<V, S>, timestamp: Timestamp, value: V) {
        tail.push(timestamp, 0, Entry::new(value));
    }

    #[inline(always)]
    fn wake_sweepers(&self, timestamp: Timestamp) {
        let alarm = self.locals.alarm();
        // Finding the end of the time slot takes a division, which this test usually spares.
        if alarm.sleeps_past(self.max_age.after(timestamp)) {
            alarm.ring_if_before(self.max_age.after(self.resolution.last(timestamp)));
        }
    }

    fn upkeep(&self, shard: usize, (): ()) -> Option<usize> {
        self.free(shard, FULL_CHUNK)
            .then(|| pacer::pause_when_behind(pacer::batch_budget(FULL_CHUNK)))
    }

    fn reserve<P>(&self, tail: &mut ShardClaim<P, Self>, n: usize) {
        if tail.room() < n {
            self.renew(tail, n);
            // Reserved writes free nothing, so their whole share of any backlog is freed here.
            self.free(tail.index(), n.max(FULL_CHUNK));
        }
    }

    fn release<P>(&self, tail: &mut ShardClaim<P, Self>) {
        // The clock is the user's code, and this runs in a destructor, so the chunk's own time stands in for it.
        if let Some(since) = tail.open_since() {
            nesting::enter(&self.context, || {
                let mut local = self.locals.claim_for(tail.index());
                self.replace_chunk(tail, ChunkWriter::placeholder(), since, &mut local);
            });
            self.free(tail.index(), FULL_CHUNK);
        }
    }
}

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

    /// Frees the share of garbage of this many `writes`, and says whether it left any that it could have freed.
    fn free(&self, shard: usize, writes: usize) -> bool {
        let drop_values = |local: &mut Local<'_, Self>, limit| self.drop_queued(local, limit);
        let (local, queues) = (self.locals.claim_for(shard), iter::once(&*self.drop_queue));
        free_share(self, &self.locals, local, writes, true, queues, drop_values)
    }

    /// Folds the shard's chunk, and gives it one with room for `n`.
    fn renew<P>(&self, tail: &mut ShardClaim<P, Self>, n: usize) {
        let (now, mut local) = (self.context.now(), self.locals.claim_for(tail.index()));
        tail.adapt(now);
        let buffer = Buffer::new(tail.own.usual.max(n), &mut local.retired().spares);
        let chunk = ChunkWriter::new(buffer, Some(0), Arc::downgrade(&self.drop_queue));
        let is_new_time_slot = self.resolution.last(tail.own.opened_at) < now;
        nesting::enter(&self.context, || {
            self.replace_chunk(tail, chunk, now, &mut local);
            if is_new_time_slot {
                tail.own.looks += 1;
                let other = (tail.index() + tail.own.looks) % self.shards.len();
                self.empty_if_quiet(other, now, &mut local);
            }
        });
        let archived = || self.archive(&reclaim::pin()).slots.entries();
        (self.shards).fit(|| (archived() + tail.own.open.entries()) as usize);
    }

    /// Empties a shard whose chunk has not filled in `max_age`. Its writers may have gone, and would never trim it.
    fn empty_if_quiet(&self, shard: usize, now: Timestamp, local: &mut Local<'_, Self>) {
        if let Some(mut tail) = self.shards.try_claim(shard)
            && self.deadline(tail.open_since()).has_passed(now)
        {
            self.replace_chunk(&mut tail, ChunkWriter::placeholder(), now, local);
        }
    }

    /// Folds the open chunk, and opens `chunk`. If that has no room, all that the shard holds goes to the archive.
    pub(super) fn replace_chunk<P>(
        &self,
        tail: &mut ShardClaim<P, Self>,
        chunk: ChunkWriter<Entry<V>>,
        now: Timestamp,
        local: &mut Local<'_, Self>,
    ) {
        let old = Prefix::of(tail.open(chunk).chunk());
        // Otherwise each short-lived `Writer` would leave a long chunk as garbage, for the few values that it wrote.
        if old.len() < tail.own.usual / 2 && tail.room() == 0 {
            tail.shorten_chunks();
        }
        let always = Timestamp::MIN..=Timestamp::MAX;
        let folded = fold(&old, &always, self.resolution, &self.context);
        let all = tail.own.open.with(&folded, &self.context);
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
        let weight = Weight::holding::<V>(old.len(), bytes + tail.own.open.bytes());
        (tail.own.open, tail.own.opened_at) = (open, now);
        if leaving.len() > 0 {
            return self.archive_all(tail, leaving, weight, now, local);
        }
        Self::replace_manifest(tail, (leaving, None), weight, local);
        if self.needs_trim(now) {
            // One attempt is enough, since a call that replaces the archive first also trims it.
            self.try_update_archive(None, now, pacer::batch_budget(0), local);
        }
    }
}
