//! A hierarchical timing wheel over the whole range of [`Timestamp`], for one thread at a time.
//!
//! A tick is a nanosecond, so a timer is never early or rounded. A deadline is eleven digits of six
//! bits. A timer is filed on the level of the highest digit in which it differs from the cursor, in
//! the list of that digit, so the first occupied list of the lowest occupied level holds the earliest.
//! When that one is due, the cursor jumps to it and the list is *opened*: its timers fire or move
//! down, one per step. Idle time costs nothing, and no step does more than a constant amount of work.
//!
//! Most stores have one interval, so most timers arrive in deadline order. Those wait in a plain
//! queue beside the levels, and never move. The few that arrive behind the cursor wait in a heap.

mod levels;
#[cfg(all(test, not(crossbeam_loom)))]
mod tests;
mod timer;

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::mem;

use self::levels::{Levels, TimerList};
pub(crate) use self::timer::Timer;
use super::chunked_deque::ChunkedDeque;
use crate::base::time::{Deadline, Timestamp};

/// What one step of the wheel did.
pub(crate) enum Step<T> {
    Fired(T),
    /// It moved a timer towards firing.
    Moved,
    /// Nothing is due.
    Idle,
}

/// The timers that [`Wheel::purge`] is working through.
#[derive(Clone, Copy)]
enum Purging {
    InOrder,
    Never,
    TimerList(usize),
}

/// A timer that the cursor has passed. The earliest is the greatest.
struct Behind<T>(T);

impl<T: Timer> Ord for Behind<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.0.due().cmp(&self.0.due())
    }
}

impl<T: Timer> PartialOrd for Behind<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T: Timer> PartialEq for Behind<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.due() == other.0.due()
    }
}

impl<T: Timer> Eq for Behind<T> {}

pub(crate) struct Wheel<T> {
    /// Timers in deadline order: those that the current purge has passed, then the rest.
    purged: ChunkedDeque<T>,
    in_order: ChunkedDeque<T>,
    last_in_order: Deadline,
    levels: Levels<T>,
    /// Timers from an opened list, and those that came at the cursor.
    opened: TimerList<T>,
    behind: BinaryHeap<Behind<T>>,
    /// Timers that never fire. They are kept until they are purged, since their owner must let them go.
    never: ChunkedDeque<T>,
    purging: Purging,
    left_to_purge: usize,
    len: usize,
}

impl<T: Timer> Wheel<T> {
    #[inline(never)]
    pub(crate) fn new() -> Self {
        Self {
            purged: ChunkedDeque::default(),
            in_order: ChunkedDeque::default(),
            last_in_order: Deadline::PAST,
            levels: Levels::new(),
            opened: TimerList::default(),
            behind: BinaryHeap::new(),
            never: ChunkedDeque::default(),
            purging: Purging::Never,
            left_to_purge: 0,
            len: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// If no timer is left, gives back the room that the lists have kept for more.
    #[inline(never)]
    pub(crate) fn shrink_if_empty(&mut self) {
        if self.len == 0 {
            self.levels.shrink();
            self.behind.shrink_to_fit();
        }
    }

    /// `now`, or the later time that an earlier caller passed in. Timers fire by this time, so a
    /// caller whose reading may be stale must judge them by it too.
    pub(crate) fn time(&self, now: Timestamp) -> Timestamp {
        now.max(self.levels.cursor())
    }

    #[inline]
    pub(crate) fn insert(&mut self, timer: T, now: Timestamp) {
        let due = timer.due();
        self.len += 1;
        if due == Deadline::NEVER {
            self.never.push(timer);
        } else if due >= self.last_in_order || (self.in_order.is_empty() && self.purged.is_empty())
        {
            self.last_in_order = due;
            self.in_order.push(timer);
        } else {
            if self.opened.is_empty() {
                self.levels.skip_idle_time(now);
            }
            self.file(timer);
        }
    }

    #[inline(never)]
    fn file(&mut self, timer: T) {
        if timer.due().timestamp() < self.levels.cursor() {
            self.behind.push(Behind(timer));
        } else if let Err(at_the_cursor) = self.levels.file(timer) {
            self.opened.push(at_the_cursor);
        }
    }

    #[inline]
    fn next_in_order(&self) -> Deadline {
        self.purged
            .front()
            .or(self.in_order.front())
            .map_or(Deadline::NEVER, T::due)
    }

    #[inline]
    fn pop_in_order(&mut self) -> Option<T> {
        self.purged.pop().or_else(|| self.in_order.pop())
    }

    #[inline]
    fn next_out_of_order(&self) -> Deadline {
        match self.behind.peek() {
            Some(Behind(earliest)) => earliest.due(),
            None => self.opened.earliest().min(self.levels.earliest()),
        }
    }

    /// No later than the earliest timer.
    #[inline]
    pub(crate) fn next_due(&self) -> Deadline {
        self.next_in_order().min(self.next_out_of_order())
    }

    /// A timer that is likely to fire `n` steps from now, so that the caller can prefetch for it.
    #[inline]
    pub(crate) fn upcoming(&self, n: usize) -> Option<&T> {
        self.purged
            .nth(n)
            .or_else(|| self.in_order.nth(n - self.purged.len()))
    }

    /// Does one small piece of what is due. Timers fire in deadline order.
    pub(crate) fn step(&mut self, now: Timestamp) -> Step<T> {
        let (in_order, out_of_order) = (self.next_in_order(), self.next_out_of_order());
        if !in_order.min(out_of_order).has_passed(self.time(now)) {
            return Step::Idle;
        }
        let fired = if in_order <= out_of_order {
            self.pop_in_order()
        } else if let Some(Behind(earliest)) = self.behind.pop() {
            if self.behind.len() < self.behind.capacity() / 8 {
                self.behind.shrink_to(2 * self.behind.len() + 64);
            }
            Some(earliest)
        } else {
            if self.opened.is_empty() {
                self.levels.open(&mut self.opened);
            }
            self.opened
                .pop()
                .and_then(|timer| self.levels.file(timer).err())
        };
        self.len -= usize::from(fired.is_some());
        fired.map_or(Step::Moved, Step::Fired)
    }

    /// Undoes the step that fired `timer`, so that it keeps its turn among those due at the same time.
    pub(crate) fn put_back(&mut self, timer: T) {
        self.len += 1;
        if timer.due() <= self.next_in_order() {
            self.last_in_order = self.last_in_order.max(timer.due());
            self.purged.put_back(timer);
        } else {
            self.file(timer);
        }
    }

    /// Drops up to `limit` timers from the front of those in order, for as long as `keep` does not hand
    /// them back, and returns how many. That is where a queue's are cancelled.
    pub(crate) fn purge_front(
        &mut self,
        limit: usize,
        mut keep: impl FnMut(T) -> Option<T>,
    ) -> usize {
        let list = if self.purged.is_empty() {
            &mut self.in_order
        } else {
            &mut self.purged
        };
        let mut dropped = 0;
        while dropped < limit
            && let Some(timer) = list.pop()
        {
            if let Some(wanted) = keep(timer) {
                list.put_back(wanted);
                break;
            }
            dropped += 1;
        }
        self.len -= dropped;
        dropped
    }

    /// Shows `keep` the next `steps` timers of a round that visits them all, and drops from the wheel
    /// those that it does not hand back. That is how a cancelled timer leaves before it is due.
    pub(crate) fn purge(&mut self, steps: usize, mut keep: impl FnMut(T) -> Option<T>) {
        for _ in 0..steps {
            let Some(timer) = self.next_to_purge() else {
                return;
            };
            match (keep(timer), self.purging) {
                (None, _) => self.len -= 1,
                (Some(timer), Purging::InOrder) => self.purged.push(timer),
                (Some(timer), Purging::Never) => self.never.push(timer),
                (Some(timer), Purging::TimerList(_)) => {
                    let filed = self.levels.file(timer);
                    debug_assert!(filed.is_ok(), "it came out of the levels");
                }
            }
        }
    }

    /// Hands over every timer, in no order.
    pub(crate) fn drain(&mut self, each: &mut dyn FnMut(T)) {
        while let Some(timer) = self.opened.pop().or_else(|| Some(self.behind.pop()?.0)) {
            self.len -= 1;
            each(timer);
        }
        self.purge(self.len, |timer| {
            each(timer);
            None
        });
    }

    #[inline(never)]
    fn next_to_purge(&mut self) -> Option<T> {
        // These are about to fire or move, and are left to that.
        while self.len > self.opened.len() + self.behind.len() {
            if self.left_to_purge > 0 {
                self.left_to_purge -= 1;
                let timer = match self.purging {
                    Purging::InOrder => self.in_order.pop(),
                    Purging::Never => self.never.pop(),
                    Purging::TimerList(list) => self.levels.pop_from(list),
                };
                if timer.is_some() {
                    return timer;
                }
            }
            self.purged.append(mem::take(&mut self.in_order));
            mem::swap(&mut self.purged, &mut self.in_order);
            let list_from = |first| match self.levels.occupied_from(first) {
                Some((list, len)) => (Purging::TimerList(list), len),
                None => (Purging::Never, self.never.len()),
            };
            (self.purging, self.left_to_purge) = match self.purging {
                Purging::InOrder => list_from(0),
                Purging::TimerList(list) => list_from(list + 1),
                Purging::Never => (Purging::InOrder, self.in_order.len()),
            };
        }
        None
    }
}
