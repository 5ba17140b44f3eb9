//! Finding a place for a new entry in a table that is at its capacity.

use std::mem;

use crossbeam_epoch::Guard;

use super::entry::EntryRef;
use super::{Kind, Table};
use crate::base::report::Cause;
use crate::base::sync::{AtomicU64, Ordering};
use crate::base::time::Timestamp;
use crate::cores::index::KeyHash;
use crate::cores::lanes::{Lane, Owner, Reclaim};
use crate::cores::support::Capacity;
use crate::cores::wheel::Timer as _;

/// How many entries an eviction chooses among, when timers cannot tell it which.
const SAMPLE: usize = 24;
/// The most stale timers that an eviction moves before it turns to sampling.
const STALE_TIMERS: usize = 64;

/// What a new entry meets in a full table, once nothing expired is left in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WhenFull {
    Refuse,
    Evict,
}

pub(super) struct Limit {
    pub(super) capacity: Capacity,
    pub(super) when_full: WhenFull,
    /// Counts samples, so that each looks somewhere else.
    samples: AtomicU64,
}

/// A place within the capacity, given back if dropped.
pub(super) struct Place<'t>(&'t Capacity);

/// How far a write has got in finding a place.
pub(super) enum Room<'t> {
    Unasked,
    /// The table was full, and the write has yet to make room.
    Wanted,
    Place(#[expect(dead_code, reason = "held for its destructor")] Place<'t>),
    None,
}

impl Limit {
    pub(super) fn new(entries: usize, when_full: WhenFull) -> Self {
        Self {
            capacity: Capacity::new(entries),
            when_full,
            samples: AtomicU64::new(0),
        }
    }

    #[inline]
    pub(super) fn try_take(&self) -> Option<Place<'_>> {
        self.capacity.try_take().then(|| Place(&self.capacity))
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.give_back();
    }
}

impl Room<'_> {
    /// Leaves the place to the entry that now has it.
    #[inline]
    pub(super) fn occupy(&mut self) {
        mem::forget(mem::replace(self, Self::Unasked));
    }
}

impl<K: Kind> Table<K> {
    /// Frees a place by expiry, or failing that by eviction if the table evicts. The caller is
    /// unpinned, and holds no lane.
    #[cold]
    pub(super) fn make_room(&self) -> Room<'_> {
        let Some(limit) = &self.limit else {
            return Room::Unasked;
        };
        let mut place = None;
        loop {
            let now = self.context().now();
            let reclaimed = self.lanes.reclaim(self, now, || {
                place = limit.try_take();
                place.is_some()
            });
            if let Some(place) = place.take().or_else(|| limit.try_take()) {
                return Room::Place(place);
            }
            // What is due in a lane that another call holds may still be found through the index.
            if limit.when_full == WhenFull::Refuse && reclaimed != Reclaim::Busy {
                return Room::None;
            }
            let by_timer = (K::EVICTS_BY_TIMER && reclaimed != Reclaim::Busy)
                .then(|| self.evict_earliest(now));
            let Some(mut lane) = by_timer
                .flatten()
                .or_else(|| self.end_one_of_a_sample(limit, now))
            else {
                return limit.try_take().map_or(Room::None, Room::Place);
            };
            // Taken before the listener runs, since that may write.
            place = limit.try_take();
            lane.settle(self);
            if let Some(place) = place.take() {
                return Room::Place(place);
            }
        }
    }

    /// Evicts the entry with the earliest timer, and returns the lane that holds its notice.
    pub(super) fn evict_earliest(&self, now: Timestamp) -> Option<Lane<'_, Self>> {
        let mut lane = self.lanes.try_claim_earliest()?;
        let guard = crossbeam_epoch::pin();
        let mut evicted = false;
        for _ in 0..STALE_TIMERS {
            let Some(timer) = lane.pop_early() else { break };
            let filed_for = timer.due();
            let Some(timer) = self.refresh(timer, lane.bin(), &guard) else {
                continue;
            };
            if timer.due() > filed_for {
                lane.schedule(timer, now);
                continue;
            }
            let entry = timer.entry.pinned(&guard);
            evicted = K::end(self, &mut lane, entry, Cause::Evicted, now);
            if evicted {
                self.close(&mut lane, entry);
            }
            timer.entry.release(lane.bin());
            if evicted {
                break;
            }
        }
        lane.publish();
        evicted.then_some(lane)
    }

    /// Ends an expired entry or, if the table evicts, the lowest in rank, from a sample of the index.
    /// Returns the lane that holds its notice, or `None` if no entry would do.
    pub(super) fn end_one_of_a_sample(
        &self,
        limit: &Limit,
        now: Timestamp,
    ) -> Option<Lane<'_, Self>> {
        let guard = crossbeam_epoch::pin();
        let sample = self.sample(limit.samples.fetch_add(1, Ordering::Relaxed), &guard);
        let standings = sample.into_iter().filter_map(|entry| {
            let (deadline, rank) = self.kind.standing(entry)?;
            Some(((!deadline.has_passed(now), rank), entry))
        });
        let ((live, _), entry) = standings.min_by_key(|(order, _)| *order)?;
        if live && limit.when_full == WhenFull::Refuse {
            return None;
        }
        let mut lane = self.lanes.claim();
        let ended = if live {
            K::end(self, &mut lane, entry, Cause::Evicted, now)
        } else {
            K::expire(self, &mut lane, entry, now)
        };
        if ended {
            self.close_early(&mut lane, entry);
        }
        Some(lane)
    }

    /// Up to [`SAMPLE`] entries, from a place in the index that depends on `serial`.
    fn sample<'g>(&'g self, serial: u64, guard: &'g Guard) -> Vec<EntryRef<'g, K>> {
        let start = KeyHash::new(serial);
        let (mut sample, mut from, mut wrapped) = (Vec::with_capacity(SAMPLE), start, false);
        while sample.len() < SAMPLE && !(wrapped && from >= start) {
            let (entries, next) = self.scan(from, guard);
            let (skipped, room) = (
                serial as usize % entries.len().max(1),
                SAMPLE - sample.len(),
            );
            sample.extend(
                entries
                    .clone()
                    .skip(skipped)
                    .chain(entries.take(skipped))
                    .take(room),
            );
            if wrapped && next.is_none() {
                break;
            }
            wrapped |= next.is_none();
            from = next.unwrap_or(KeyHash::FIRST);
        }
        sample
            .iter()
            .for_each(|entry| K::prefetch(K::address(&entry.body)));
        sample
    }
}
