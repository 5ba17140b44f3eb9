//! The wheel proper: levels of lists, with an occupancy bitmap for each.

use std::{array, mem};

use super::timer::Timer;
use crate::base::time::{Deadline, Timestamp};
use crate::per_cpu::chunked_deque::ChunkedDeque;

const DIGIT_BITS: usize = 6;
const LISTS: usize = 1 << DIGIT_BITS;
const LEVELS: usize = (u64::BITS as usize).div_ceil(DIGIT_BITS);

/// Timers in no order.
pub(super) struct TimerList<T> {
    timers: ChunkedDeque<T>,
    /// The deadline of a timer that is or was here, and no later than any that is.
    earliest: Deadline,
}

impl<T> Default for TimerList<T> {
    fn default() -> Self {
        Self {
            timers: ChunkedDeque::default(),
            earliest: Deadline::NEVER,
        }
    }
}

impl<T: Timer> TimerList<T> {
    pub(super) fn len(&self) -> usize {
        self.timers.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.timers.is_empty()
    }

    pub(super) fn earliest(&self) -> Deadline {
        self.earliest
    }

    pub(super) fn push(&mut self, timer: T) {
        self.earliest = self.earliest.min(timer.due());
        self.timers.push(timer);
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        let timer = self.timers.pop()?;
        if self.is_empty() {
            self.earliest = Deadline::NEVER;
        }
        Some(timer)
    }
}

/// Lists are numbered `level * LISTS + digit`, which is also the order in which they come due.
pub(super) struct Levels<T> {
    /// Earlier than every filed timer, and no later than a time that a caller has passed in.
    cursor: u64,
    /// One bit for each level with an occupied list.
    busy: u16,
    occupied: [u64; LEVELS],
    /// A level is allocated on its first use.
    lists: [Option<Box<[TimerList<T>; LISTS]>>; LEVELS],
}

impl<T: Timer> Levels<T> {
    pub(super) fn new() -> Self {
        Self {
            cursor: 0,
            busy: 0,
            occupied: [0; LEVELS],
            lists: array::from_fn(|_| None),
        }
    }

    /// Frees the levels that hold no timer.
    pub(super) fn shrink(&mut self) {
        for (lists, occupied) in self.lists.iter_mut().zip(self.occupied) {
            if occupied == 0 {
                *lists = None;
            }
        }
    }

    pub(super) fn cursor(&self) -> Timestamp {
        Timestamp::from_nanos(self.cursor)
    }

    #[inline]
    fn first(&self) -> Option<usize> {
        let level = self.busy.trailing_zeros() as usize;
        Some(level * LISTS + self.occupied.get(level)?.trailing_zeros() as usize)
    }

    fn list(&self, number: usize) -> Option<&TimerList<T>> {
        Some(&self.lists[number / LISTS].as_ref()?[number % LISTS])
    }

    /// Changes one list, and keeps the bitmaps true.
    fn change<R>(&mut self, number: usize, change: impl FnOnce(&mut TimerList<T>) -> R) -> R {
        let (level, digit) = (number / LISTS, number % LISTS);
        let lists = self.lists[level]
            .get_or_insert_with(|| Box::new(array::from_fn(|_| TimerList::default())));
        let result = change(&mut lists[digit]);
        let occupied = &mut self.occupied[level];
        *occupied = *occupied & !(1 << digit) | u64::from(!lists[digit].is_empty()) << digit;
        self.busy = self.busy & !(1 << level) | u16::from(*occupied != 0) << level;
        result
    }

    #[inline]
    pub(super) fn earliest(&self) -> Deadline {
        self.first()
            .and_then(|first| self.list(first))
            .map_or(Deadline::NEVER, TimerList::earliest)
    }

    /// Files a timer, or hands it back if the cursor has reached it.
    pub(super) fn file(&mut self, timer: T) -> Result<(), T> {
        let due = timer.due().as_nanos();
        if due <= self.cursor {
            return Err(timer);
        }
        let level = (due ^ self.cursor).ilog2() as usize / DIGIT_BITS;
        let digit = (due >> (level * DIGIT_BITS)) as usize % LISTS;
        self.change(level * LISTS + digit, |list| list.push(timer));
        Ok(())
    }

    /// Moves the cursor to `now` if that enters no occupied list, so that new timers file lower down.
    pub(super) fn skip_idle_time(&mut self, now: Timestamp) {
        let shift = self.first().map_or(0, |first| first / LISTS * DIGIT_BITS);
        let first_list_starts = self.earliest().as_nanos() >> shift << shift;
        if now.as_nanos() < first_list_starts {
            self.cursor = self.cursor.max(now.as_nanos());
        }
    }

    /// Moves the cursor to the earliest timer, which must be due, and its list into the empty `into`.
    pub(super) fn open(&mut self, into: &mut TimerList<T>) {
        if let Some(first) = self.first() {
            self.change(first, |list| mem::swap(list, into));
            self.cursor = into.earliest().as_nanos();
        }
    }

    pub(super) fn pop_from(&mut self, number: usize) -> Option<T> {
        self.change(number, TimerList::pop)
    }

    /// The number and length of the first occupied list from `number` on.
    pub(super) fn occupied_from(&self, number: usize) -> Option<(usize, usize)> {
        (number / LISTS..LEVELS).find_map(|level| {
            let passed = number.saturating_sub(level * LISTS);
            let ahead = self.occupied[level] >> passed << passed;
            let found = (ahead != 0).then(|| level * LISTS + ahead.trailing_zeros() as usize)?;
            Some((found, self.list(found)?.len()))
        })
    }
}
