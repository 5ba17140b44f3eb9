//! Inserts: which are refused, and what the shard writer does for a window.

use std::sync::Arc;

use super::engine::Series;
use super::shards::Shard;
use super::tail::{WindowTail, WriterState};
use super::upkeep::Task;
use crate::base::error::{Rejected, Rejection};
use crate::base::time::{Span, Timestamp};
use crate::per_cpu::Pool;
use crate::series::Value;
use crate::series::chunk::Buffer;
use crate::series::sizes::MAX_CHUNK;
use crate::series::writer::{ShardClaim, Sharded};

impl<V: Value> Series<V> {
    /// The timestamp of a plain insert: the time now, unless an entry that old would be refused.
    #[inline]
    pub(crate) fn stamp(&self) -> Timestamp {
        let now = self.reporter.context.clock.stamp_now();
        now.max(self.cached.refuse_before())
    }

    /// Passes `value` through, unless its timestamp is refused.
    #[inline]
    pub(crate) fn admit(&self, timestamp: Timestamp, value: V) -> Result<V, Rejected<V>> {
        match self.rejection(timestamp) {
            None => Ok(value),
            Some(reason) => Err(Rejected::new(self.refuse(reason), value)),
        }
    }

    #[cold]
    fn refuse(&self, reason: Rejection) -> Rejection {
        self.reporter.context.refuse(reason, self.cached.max_age())
    }

    #[inline]
    fn rejection(&self, timestamp: Timestamp) -> Option<Rejection> {
        if timestamp < self.cached.refuse_before() {
            return Some(Rejection::TooOld);
        }
        let max_age = self.cached.max_age();
        if max_age == Span::FOREVER && (self.max_skew.is_none() || self.cached.is_timely(timestamp))
        {
            return None;
        }
        self.rejection_by_clock(timestamp, max_age)
    }

    #[inline(never)]
    fn rejection_by_clock(&self, timestamp: Timestamp, max_age: Span) -> Option<Rejection> {
        let clock = &self.reporter.context.clock;
        let now = clock.now();
        if max_age.after(timestamp).has_passed(now) {
            return Some(Rejection::TooOld);
        }
        let max_skew = self.max_skew?;
        if max_age == Span::FOREVER {
            self.cached.note_timely(max_skew.after(now).timestamp());
        }
        (clock.is_too_new(timestamp, max_skew, now)).then_some(Rejection::TooNew)
    }

    /// Whether `timestamp` is the end of time, or further ahead than `max_skew` allows.
    pub(crate) fn is_out_of_reach(&self, timestamp: Timestamp) -> bool {
        let clock = &self.reporter.context.clock;
        let is_too_new = |max_skew| clock.is_too_new(timestamp, max_skew, clock.now());
        timestamp == Timestamp::MAX || self.max_skew.is_some_and(is_too_new)
    }

    /// Memory for a shard's next chunk, from the spares of its slot in `locals`.
    pub(super) fn buffer(&self, shard: usize, capacity: usize) -> Buffer<V> {
        assert!(capacity <= MAX_CHUNK);
        Buffer::new(capacity, &mut self.locals.claim_for(shard).retired().spares)
    }
}

impl<V: Value> Sharded for Series<V> {
    type Value = V;
    type Entry = V;
    type Shard = Shard<V>;
    type Own = WriterState<V>;
    type Task = Task;

    #[inline]
    fn pool(&self) -> &Arc<Pool<Shard<V>, WindowTail<V>>> {
        &self.shards.pool
    }

    fn new_shard(&self, index: usize) -> (Shard<V>, WindowTail<V>) {
        let (shard, mut tail) = self.shards.new_shard(index);
        tail.set_due(self.pace.due_after(0));
        (shard, tail)
    }

    #[inline(always)]
    fn begin_write(&self, tail: &mut WindowTail<V>) {
        tail.advance_sequence(self.cached.earliest_sequence());
    }

    fn prepare<P>(&self, tail: &mut ShardClaim<P, Self>, at: Timestamp) -> Option<Task> {
        self.shards.list(tail);
        let (shard, write) = (tail.index(), tail.written() + 1);
        let (is_tie, begins_chunk) = (tail.chunk().latest() == at, tail.room() == 0);
        if begins_chunk {
            let capacity = self.pace.chunk(tail.is_regular());
            tail.open_next(|| self.buffer(shard, capacity));
        }
        let ends_period = begins_chunk && write - tail.own.trimmed_at >= self.pace.period() as u64;
        let task = if tail.is_reserved(write) {
            None
        } else if ends_period || tail.is_due() {
            tail.own.trimmed_at = write;
            tail.set_due(self.pace.due_after(write));
            Some(Task::Trim)
        } else {
            begins_chunk.then_some(Task::Seal)
        };
        // Sequence numbers matter only among equal timestamps. Each added one is this write, which is yet to publish.
        let until_shared = is_tie.then(|| 1 + self.cached.share_sequence(tail.next_sequence() + 1));
        tail.allow_plain_writes(until_shared.unwrap_or(u64::MAX));
        task
    }

    #[inline(always)]
    fn publish(tail: &mut WindowTail<V>, timestamp: Timestamp, value: V) {
        tail.push_next(timestamp, value);
    }

    #[inline(always)]
    fn wake_sweepers(&self, timestamp: Timestamp) {
        let deadline = self.cached.max_age().after(timestamp);
        self.locals.alarm().ring_if_before(deadline);
    }

    fn upkeep(&self, shard: usize, task: Task) -> Option<usize> {
        self.run_task(shard, task)
    }

    fn reserve<P>(&self, tail: &mut ShardClaim<P, Self>, n: usize) {
        let (shard, capacity) = (tail.index(), self.pace.chunk_for(n));
        self.shards.list(tail);
        self.catch_up(shard);
        tail.reserve_chunks(n, capacity, || self.buffer(shard, capacity));
    }

    fn release<P>(&self, tail: &mut ShardClaim<P, Self>) {
        tail.free_reserved_chunks();
    }
}
