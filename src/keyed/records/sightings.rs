//! Ids that are remembered until a fixed deadline. With a `u64` id a record takes 24 bytes.

use std::array;
use std::borrow::Borrow;
use std::marker::PhantomData;
use std::time::Duration;

use super::kind::{Draft, Kind};
use super::leaf::Leaf;
use super::raw::Call;
use super::shape::Shape;
use super::table::RecordTable;
use super::write::{Over, Setback};
use crate::base::error::Rejection;
use crate::base::report::Cause;
use crate::base::sync::sized;
use crate::base::time::{AtomicSpan, Deadline, Span, Timestamp};
use crate::keyed::{Key, RoomSearch, Shareable, WhenFull};
use crate::reclaim::{self, Guard};

/// The most ids that share a pin and a reading of the clock, and wait for memory together. A processor
/// has no more cache misses than about this in flight.
pub(crate) const BATCH: usize = sized(32, 2);

pub(crate) struct Ids<K> {
    horizon: AtomicSpan,
    _ids: PhantomData<fn() -> K>,
}

impl<K> Ids<K> {
    pub(crate) fn new(horizon: Span) -> Self {
        Self {
            horizon: AtomicSpan::new(horizon),
            _ids: PhantomData,
        }
    }
}

impl<K: Shareable> Kind for Ids<K> {
    type Key = K;
    type Value = ();
    type Lent = ();

    const HAS_VALUES: bool = false;

    fn lent<'a>(_: &'a K, (): &'a ()) -> &'a () {
        &()
    }

    /// Counted back by the horizon that is now in force.
    #[inline]
    fn timestamp(&self, deadline: Deadline) -> Timestamp {
        deadline.timestamp() - Duration::from(self.horizon.get())
    }
}

/// What inserting an id came to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sighting {
    First,
    Repeat,
}

impl<K: Shareable> RecordTable<Ids<K>> {
    /// One attempt. The call has read the clock since it found `leaf`.
    #[inline(always)]
    fn sight<Q>(
        &self,
        call: &mut Call<'_>,
        leaf: Leaf<'_, Shape<Ids<K>>>,
        key: &mut Key<'_, K, Q>,
        judge: impl Fn(Timestamp) -> Result<Deadline, Rejection>,
        guard: &Guard,
    ) -> Option<Result<Sighting, Rejection>>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let found = leaf.find(key.hash, key.get());
        let mut judged = judge(call.now);
        // That reading will do if the id has been absent ever since. It will also do for a repeat: the record was
        // live then or has been written since, and the id cannot become too old before the record expires.
        let is_reading_enough = match &found {
            Err(vacancy) => !vacancy.is_past_a_tombstone,
            Ok(entry) => {
                let due = entry.record.due();
                !due.has_passed(call.now) && judged.is_ok_and(|deadline| due <= deadline)
            }
        };
        if !is_reading_enough {
            judged = judge(call.read_clock());
        }
        let now = call.now;
        let deadline = match judged {
            Ok(deadline) => deadline,
            Err(reason) => return Some(Err(reason)),
        };
        match found {
            Ok(entry) if !entry.record.due().has_passed(now) => Some(Ok(Sighting::Repeat)),
            Ok(entry) => {
                call.editor(guard)
                    .end(&self.raw.observe(entry), Cause::Expired);
                None
            }
            Err(vacancy) => match self.put(
                call,
                key,
                Over::Nothing(vacancy.bucket),
                Draft::until((), now, deadline),
                true,
                guard,
            ) {
                Ok(()) => Some(Ok(Sighting::First)),
                Err(((), Setback::Full)) => Some(Err(Rejection::Full)),
                Err(((), Setback::Retry)) => None,
            },
        }
    }

    #[inline]
    pub(crate) fn horizon(&self) -> &AtomicSpan {
        &self.kind().horizon
    }

    /// Remembers `key`, unless it is remembered already. `judge` takes the time of the call, and gives
    /// the deadline or refuses.
    #[inline]
    pub(crate) fn insert<Q>(
        &self,
        mut key: Key<'_, K, Q>,
        judge: impl Fn(Timestamp) -> Result<Deadline, Rejection>,
    ) -> Result<Sighting, Rejection>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        Call::run(&self.raw, key.hash, |call, guard| {
            let leaf = self.seek(key.hash, guard);
            leaf.prefetch_header();
            call.read_clock();
            self.sight(call, leaf, &mut key, &judge, guard)
        })
    }

    /// As [`insert`](Self::insert), for each of up to [`BATCH`] keys in turn.
    pub(crate) fn insert_batch<Q, T: Copy>(
        &self,
        batch: &mut [(Key<'_, K, Q>, T)],
        judge: impl Fn(T, Timestamp) -> Result<Deadline, Rejection>,
        outcomes: &mut Vec<Result<Sighting, Rejection>>,
    ) where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let (mut call, mut done) = (Call::new(&self.raw, WhenFull::Refuse), 0);
        while done < batch.len() {
            let guard = reclaim::pin();
            let seek = |(key, _): &(Key<'_, K, Q>, T)| self.seek(key.hash, &guard);
            let leaves: [_; BATCH] = array::from_fn(|n| {
                batch
                    .get(done + n)
                    .map(seek)
                    .inspect(|leaf| leaf.prefetch_header())
            });
            let leaves = leaves.iter().map_while(|leaf| *leaf);
            call.read_clock();
            leaves
                .clone()
                .for_each(|leaf| leaf.prefetch_records(leaf.reserved()..leaf.reserved() + 1));
            for leaf in leaves {
                let (key, detail) = &mut batch[done];
                let Some(outcome) =
                    self.sight(&mut call, leaf, key, |now| judge(*detail, now), &guard)
                else {
                    break;
                };
                // Any other answer was only read, from a leaf that may have been replaced before the
                // batch's last id went in.
                if outcome != Ok(Sighting::First)
                    && self.seek(key.hash, &guard).raw().start() != leaf.raw().start()
                {
                    break;
                }
                outcomes.push(outcome);
                call.search = RoomSearch::Unneeded;
                done += 1;
            }
            drop(guard);
            batch.get(done).inspect(|(key, _)| call.recover(key.hash));
        }
        call.finish(batch.len());
    }
}
