//! One key's block as a call found it, and the changes that can be made in that block.
//!
//! Each change fails, having changed nothing that a reader can see, if another came first.

use std::mem;

use super::block::{Attempt, Extent, Log, LogBlock, Unappended};
use super::bounds::Bounds;
use super::departure::{Departed, Editor};
use super::stamps::Stamps;
use super::values::Values;
use crate::base::report::Cause;
use crate::base::sync::{Ordering, fence};
use crate::base::time::{Deadline, Timestamp};
use crate::keyed::Shareable;
use crate::keyed::table::EntryRef;

pub(super) struct LogState<'g, K: Shareable, V: Shareable + Clone> {
    pub(super) entry: EntryRef<'g, K, Log<V>>,
    pub(super) bounds: &'g Bounds,
    pub(super) block: LogBlock<'g, V>,
    /// At least one of its values has not been reported.
    pub(super) found: Extent,
    pub(super) last_write: Timestamp,
}

impl<K: Shareable, V: Shareable + Clone> Clone for LogState<'_, K, V> {
    #[inline]
    fn clone(&self) -> Self {
        let found = self.found.clone();
        Self { found, ..*self }
    }
}

impl<'g, K: Shareable, V: Shareable + Clone> LogState<'g, K, V> {
    /// `None` if the entry has ended.
    #[inline(always)]
    pub(super) fn load(entry: EntryRef<'g, K, Log<V>>, bounds: &'g Bounds) -> Option<Self> {
        let block = LogBlock(entry.block()?);
        Some(Self {
            entry,
            bounds,
            block,
            found: block.find(),
            last_write: block.last_write(),
        })
    }

    #[inline]
    pub(super) fn unreported(&self) -> Values<'g, V> {
        Values::new(self.block, self.found.sorted.clone(), self.found.unsorted)
    }

    #[inline]
    fn deadline_of(&self, entry: Option<(Timestamp, &V)>) -> Deadline {
        let (timestamp, _) = entry.expect("a key has a value");
        self.bounds.deadline(timestamp, self.last_write)
    }

    /// When the whole key expires.
    #[inline]
    pub(super) fn deadline(&self) -> Deadline {
        self.deadline_of(self.unreported().last())
    }

    /// When its timer should fire, unless it has ended meanwhile.
    #[inline(always)]
    pub(super) fn next_due(&self) -> Option<Deadline> {
        let first = |state: &Self| state.deadline_of(state.unreported().get(0));
        if self.block.sealed() == 0 {
            return Some(first(self));
        }
        // Pairs with the fence in `add_unsorted`: this finds that value, or its writer finds the head
        // that this did, and files a timer if the value is due before that one.
        fence(Ordering::SeqCst);
        Some(first(self).min(first(&Self::load(self.entry, self.bounds)?)))
    }

    /// Whether the key has idled out, which a write that read the clock earlier could still undo.
    #[inline]
    pub(super) fn is_idle(&self, now: Timestamp) -> bool {
        self.bounds.max_idle.after(self.last_write).has_passed(now)
    }

    /// The values that are within the count bound, expired or not.
    #[inline(always)]
    pub(super) fn kept(&self) -> Values<'g, V> {
        self.unreported().newest(self.bounds.max_len)
    }

    /// The values that are within the age and count bounds.
    #[inline(always)]
    pub(super) fn live(&self, now: Timestamp) -> Values<'g, V> {
        match self.bounds.max_age.oldest_live(now) {
            Timestamp::MIN => self.kept(),
            oldest_live => self.kept().since(oldest_live),
        }
    }

    /// Like [`live`](Self::live), but none if the key is idle. That is not final until the key is ended.
    #[inline(always)]
    pub(super) fn live_unless_idle(&self, now: Timestamp) -> Values<'g, V> {
        match self.is_idle(now) {
            true => Values::NONE,
            false => self.live(now),
        }
    }

    /// Puts `values`, which have left for `cause`, in the slot's outbox, or just counts them if nobody is watching.
    #[inline(always)]
    pub(super) fn dismiss(
        &self,
        editor: &mut Editor<'_, '_, K, V>,
        values: &Values<'_, V>,
        cause: Cause,
    ) {
        let (reporter, now) = (&editor.table.reporter, editor.now);
        if (reporter.is_watched(cause) || reporter.is_watched(Cause::Expired))
            && let Some((oldest, _)) = values.get(0)
        {
            let departed = Departed {
                values: values.share(),
                reported: 0,
                cause,
                last_write: self.last_write,
                now,
            };
            let due = self.bounds.deadline(oldest, self.last_write);
            editor.depart(self.entry, due.min(Deadline::at(now)), departed);
        } else if cause == Cause::Expired || self.is_idle(now) {
            editor.local.count_gone(Cause::Expired, values.len());
        } else {
            let live = values.since(self.bounds.max_age.oldest_live(now)).len();
            editor.local.count_gone(Cause::Expired, values.len() - live);
            editor.local.count_gone(cause, live);
        }
    }

    /// Reports for `cause` the values that are not in `rest`. Returns `false` if the block is frozen,
    /// which leaves them to its successor.
    #[inline(always)]
    pub(super) fn report_all_but(
        &self,
        editor: &mut Editor<'_, '_, K, V>,
        rest: &Values<'_, V>,
        cause: Cause,
    ) -> bool {
        let (start, end) = (self.found.sorted.start, rest.sorted.start);
        if start >= end && self.found.unsorted.is_empty() {
            return true;
        }
        let head = if start < end {
            self.block.claim(end)
        } else {
            Some(end)
        };
        let dead = self.found.unsorted.without(rest.unsorted);
        let taken = if dead.is_empty() {
            Some(dead)
        } else {
            self.block.claim_unsorted(dead)
        };
        let sorted = head.map_or(end, |head| head.min(end))..end;
        let claimed = Values::new(self.block, sorted, dead.without(taken.unwrap_or(dead)));
        self.dismiss(editor, &claimed, cause);
        head.is_some() && taken.is_some()
    }

    /// Files a timer for a value that was just added, if it is due before the sorted value at `head`.
    pub(super) fn file_timer_if_earlier(
        &self,
        editor: &mut Editor<'_, '_, K, V>,
        timestamp: Timestamp,
        head: usize,
    ) {
        let now = editor.now;
        let due = self.bounds.deadline(timestamp, now.max(self.last_write));
        let first = (head < self.found.sorted.end).then(|| self.block.get(head).0);
        let filed = first.map_or(Deadline::NEVER, |first| {
            self.bounds.deadline(first, self.last_write)
        });
        if due < filed {
            editor.file_earlier_timer(self.entry);
        }
    }

    /// Adds a value to `live`, reports those that have left, and returns what is live as of that.
    #[inline(always)]
    pub(super) fn add(
        &self,
        editor: &mut Editor<'_, '_, K, V>,
        live: &Values<'g, V>,
        (stamps, mut value): (Stamps, V),
        attempt: &mut Attempt,
    ) -> Result<Values<'g, V>, V> {
        let (block, found, timestamp) = (self.block, &self.found, stamps.timestamp);
        let is_sorted = !found.has_unsorted && timestamp >= block.get(found.sorted.end - 1).0;
        if found.is_open && (is_sorted || block.sealed() > 0) {
            match block.append(found, (stamps, value), is_sorted, *attempt) {
                Ok(()) if is_sorted => {
                    let mut live = live.clone();
                    live.sorted.end += 1;
                    live = live.newest(self.bounds.max_len);
                    let cause = match found.sorted.len() < self.bounds.max_len {
                        true => Cause::Expired,
                        false => Cause::Overflow,
                    };
                    self.report_all_but(editor, &live, cause);
                    return Ok(live);
                }
                Ok(()) => {
                    return Ok(self.clone().add_unsorted(editor, live.clone(), timestamp));
                }
                Err(Unappended::Lost(value)) => return Err(value),
                Err(Unappended::NoRoom(unplaced)) => value = unplaced,
            }
        }
        let has_lost = mem::replace(attempt, Attempt::Again) == Attempt::Again;
        let is_starved = has_lost && !is_sorted;
        self.clone()
            .rebuild_with(editor, live.clone(), (stamps, value), is_starved)
    }

    /// The rest of [`add`](Self::add), once the value is committed as unsorted.
    #[inline(never)]
    fn add_unsorted(
        mut self,
        editor: &mut Editor<'_, '_, K, V>,
        mut live: Values<'g, V>,
        timestamp: Timestamp,
    ) -> Values<'g, V> {
        self.found.unsorted = self.found.unsorted.with(self.found.links);
        live.unsorted = live.unsorted.with(self.found.links);
        let live = live.newest(self.bounds.max_len);
        self.report_all_but(editor, &live, Cause::Overflow);
        // Pairs with the fence in `next_due`.
        fence(Ordering::SeqCst);
        self.file_timer_if_earlier(editor, timestamp, self.block.head());
        live
    }

    /// Closes the block and marks it as contended, so that its successor is large, and appends cannot
    /// starve a call that lost to them. Returns `true` if this call marked it, and must load it again.
    #[cold]
    pub(super) fn hold_off_appends(&self) -> bool {
        if self.found.has_unsorted {
            return false;
        }
        let is_first = self.block.mark_contended();
        self.block.close(&self.found);
        is_first
    }
}
