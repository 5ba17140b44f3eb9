//! Inserts, through a shard that is claimed for one call or owned by a writer.

use super::Series;
use super::schedule::Task;
use super::shards::{BorrowedTail, OwnedTail, Shard};
use super::tail::TailClaim;
use crate::base::error::{Rejected, Rejection};
use crate::base::time::{Deadline, Span, Timestamp};
use crate::series::Value;
use crate::series::chunk::{Buffer, MAX_CHUNK};

/// A shard that is claimed for as long as its holder likes. Only its own series may be given it.
pub(crate) struct OwnedShard<V: Value>(OwnedTail<V>);

impl<V: Value> OwnedShard<V> {
    #[inline]
    pub(crate) fn index(&self) -> usize {
        self.0.index()
    }
}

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

    /// Adds an entry to this thread's usual shard, or another.
    #[inline]
    pub(crate) fn insert(&self, timestamp: Timestamp, value: V) {
        let mut tail = self.shards.claim();
        if let Err(value) = self.try_write(&mut tail, timestamp, value) {
            self.insert_with_task(tail, timestamp, value);
        }
    }

    #[cold]
    #[inline(never)]
    fn insert_with_task(&self, mut tail: BorrowedTail<'_, V>, timestamp: Timestamp, value: V) {
        let (shard, task) = (tail.index(), self.write(&mut tail, timestamp, value));
        // Upkeep needs no claim, so a listener that writes finds this shard free.
        drop(tail);
        if let Some(task) = task
            && self.run_task(shard, task)
            && let Some(mut tail) = self.shards.try_claim(shard)
        {
            tail.schedule().hurry();
        }
    }

    pub(crate) fn own_shard(&self) -> OwnedShard<V> {
        OwnedShard(self.shards.claim_owned())
    }

    #[inline(always)]
    pub(crate) fn insert_owned(&self, shard: &mut OwnedShard<V>, timestamp: Timestamp, value: V) {
        if let Err(value) = self.try_write(&mut shard.0, timestamp, value) {
            self.insert_owned_with_task(shard, timestamp, value);
        }
    }

    #[cold]
    #[inline(never)]
    fn insert_owned_with_task(&self, shard: &mut OwnedShard<V>, timestamp: Timestamp, value: V) {
        if let Some(task) = self.write(&mut shard.0, timestamp, value)
            && self.run_task(shard.index(), task)
        {
            shard.0.schedule().hurry();
        }
    }

    /// Publishes an entry, unless it needs a new chunk or may owe upkeep.
    #[inline(always)]
    fn try_write<P>(
        &self,
        tail: &mut TailClaim<P, Shard<V>, V>,
        timestamp: Timestamp,
        value: V,
    ) -> Result<(), V> {
        tail.try_push(timestamp, value, self.cached.earliest_sequence())?;
        self.wake_sweeper(tail, timestamp);
        Ok(())
    }

    /// Publishes an entry, and returns the upkeep that the write owes.
    fn write<P>(
        &self,
        tail: &mut TailClaim<P, Shard<V>, V>,
        timestamp: Timestamp,
        value: V,
    ) -> Option<Task> {
        let shard = tail.index();
        let buffer = |is_regular| self.buffer(shard, self.pace.chunk(is_regular));
        let is_tie = tail.last_timestamp() == timestamp;
        let began = tail.push(timestamp, value, self.cached.earliest_sequence(), buffer);
        self.wake_sweeper(tail, timestamp);
        let task = tail.task(began, &self.pace);
        if is_tie {
            let writes = self.cached.share_sequence(tail.next_sequence());
            tail.limit_plain_writes(writes);
        }
        task
    }

    #[inline(always)]
    fn wake_sweeper<P>(&self, tail: &TailClaim<P, Shard<V>, V>, timestamp: Timestamp) {
        let alarm = self.locals.alarm();
        // Ringing pins and makes a system call, which a reserved write must not.
        if alarm.sleeps_past(Deadline::PAST) && !tail.is_reserved() {
            alarm.ring_if_before(self.cached.max_age().after(timestamp));
        }
    }

    /// Memory for a shard's next chunk, from the spares of its slot in `locals`.
    pub(super) fn buffer(&self, shard: usize, capacity: usize) -> Buffer<V> {
        assert!(capacity <= MAX_CHUNK);
        Buffer::new(capacity, &mut self.locals.claim_for(shard).retired().spares)
    }

    /// Does the upkeep and the allocation of the shard's next `n` inserts now.
    pub(crate) fn reserve(&self, shard: &mut OwnedShard<V>, n: usize) {
        let (index, written) = (shard.index(), shard.0.written());
        let capacity = self.pace.chunk_for(n);
        self.catch_up(index);
        self.wake_sweeper_for_reserved_writes(shard);
        shard
            .0
            .reserve(n, capacity, || self.buffer(index, capacity));
        let last = written.saturating_add(n as u64);
        shard.0.schedule().reserve_through(last);
    }

    /// Gives back what is left of a reservation. A writer calls it before it drops its shard.
    pub(crate) fn end_reservation(&self, shard: &mut OwnedShard<V>) {
        self.wake_sweeper_for_reserved_writes(shard);
        shard.0.end_reservation();
    }

    fn wake_sweeper_for_reserved_writes(&self, shard: &mut OwnedShard<V>) {
        let written = shard.0.written();
        if shard.0.schedule().take_reserved_writes(written) {
            self.locals.alarm().ring_if_before(Deadline::PAST);
        }
    }
}
