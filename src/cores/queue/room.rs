//! The limit on a queue's length, and the search for an expired item before a refusal.

use std::mem;

use super::Queue;
use super::life::Standing;
use super::node::Number;
use crate::base::sync::{AtomicU64, Ordering};
use crate::base::time::Timestamp;
use crate::cores::lanes::Reclaim;
use crate::cores::support::Capacity;

/// How many items one search of the log looks at.
const SEARCH: usize = 256;

pub(super) struct Room {
    pub(super) capacity: Capacity,
    /// Where the last search of the log ended. Only a hint.
    searched_to: AtomicU64,
}

impl Room {
    pub(super) fn new(max_len: usize) -> Self {
        Self {
            capacity: Capacity::new(max_len),
            searched_to: AtomicU64::new(Number::FIRST.0),
        }
    }
}

/// A place that has been taken. It is given back if the push unwinds.
pub(super) struct Reserved<'a>(pub(super) Option<&'a Room>);

impl Reserved<'_> {
    #[inline]
    pub(super) fn keep(self) {
        mem::forget(self);
    }
}

impl Drop for Reserved<'_> {
    fn drop(&mut self) {
        if let Some(room) = self.0 {
            room.capacity.give_back();
        }
    }
}

impl<T: Send + 'static> Queue<T> {
    #[inline]
    pub(super) fn make_room(&self, now: Timestamp) -> Option<Reserved<'_>> {
        let room = self.room.as_ref();
        room.is_none_or(|room| room.capacity.try_take() || self.reclaim(room, now))
            .then(|| Reserved(room))
    }

    #[inline]
    pub(super) fn give_room_back(&self) {
        drop(Reserved(self.room.as_ref()));
    }

    /// Expires items until it can take a place, and says whether it did.
    #[cold]
    fn reclaim(&self, room: &Room, now: Timestamp) -> bool {
        let take = || room.capacity.try_take();
        match self.expiries.reclaim(self, now, take) {
            Reclaim::Enough => true,
            Reclaim::NothingDue => take(),
            // The timers are with a call that may be stuck in a listener. The oldest items are the
            // likeliest to have expired, and the second search works its way through the rest.
            Reclaim::Busy => {
                let resume = Number(room.searched_to.load(Ordering::Relaxed));
                self.search(room, Number::FIRST, now).is_ok() || {
                    let searched = self.search(room, resume, now);
                    let (Ok(next) | Err(next)) = searched;
                    room.searched_to.store(next.0, Ordering::Relaxed);
                    searched.is_ok() || take()
                }
            }
        }
    }

    /// Goes through some items from `next` on, until it has expired one and taken its place. Either
    /// way it returns where to go on from.
    fn search(&self, room: &Room, mut next: Number, now: Timestamp) -> Result<Number, Number> {
        let mut lane = self.expiries.claim();
        let guard = crossbeam_epoch::pin();
        let mut taken = false;
        for _ in 0..SEARCH {
            let Some(found) = self.log.next(next, &guard) else {
                next = Number::FIRST;
                break;
            };
            next = found.number().after(0);
            while let Some(seen) = found.open()
                && seen.life.standing(now) == Standing::Expired
            {
                self.expire_early(&found, &seen, now, &mut lane);
            }
            if found.open().is_none() && room.capacity.try_take() {
                taken = true;
                break;
            }
        }
        drop(guard);
        lane.settle(self);
        if taken { Ok(next) } else { Err(next) }
    }
}
