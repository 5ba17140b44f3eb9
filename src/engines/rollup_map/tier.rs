//! The settings of the tiers, and one key's time slots in one of them.

use std::iter::{self, Peekable};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::vec;

use crate::base::summary::Summary;
use crate::base::time::{Deadline, Resolution, Span, Timestamp};
use crate::engines::rollup::{CountPanic, TimeSlot};
use crate::series::tree::{Edit, FANOUT, Fate, Leaf, SumTree, even_parts};

/// What the builder set for one tier.
#[derive(Clone, Copy)]
pub(crate) struct Tier {
    /// Its place among the tiers.
    pub(crate) index: usize,
    pub(crate) max_age: Span,
    pub(crate) resolution: Resolution,
}

impl Tier {
    /// When the time slot that holds `timestamp` expires.
    pub(crate) fn deadline(self, timestamp: Timestamp) -> Deadline {
        self.max_age.after(self.resolution.last(timestamp))
    }

    /// Whether the time slot that holds `timestamp` is live.
    #[inline]
    pub(crate) fn reaches(self, timestamp: Timestamp, now: Timestamp) -> bool {
        // The first test usually spares a division.
        !self.max_age.after(timestamp).has_passed(now) || !self.deadline(timestamp).has_passed(now)
    }
}

/// One or more tiers. Each has a longer `max_age` than the one before, and a multiple of its resolution, so the
/// last one has every value that any has.
#[derive(Clone)]
pub(crate) struct Tiers(pub(crate) Box<[Tier]>);

impl Tiers {
    #[inline]
    pub(crate) fn last(&self) -> Tier {
        self.0[self.0.len() - 1]
    }

    /// The first that is `suitable`, or else the last.
    pub(crate) fn choose(&self, suitable: impl Fn(Tier) -> bool) -> Tier {
        let first = self.0.iter().copied().find(|&tier| suitable(tier));
        first.unwrap_or(self.last())
    }
}

/// One or more time slots, in order.
struct Page<S>(Arc<[TimeSlot<S>]>);

impl<S> Clone for Page<S> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<S> Leaf for Page<S> {
    type Key = Timestamp;
    type Sum = u64;

    fn total(&self) -> u64 {
        self.0.iter().map(TimeSlot::entries).sum()
    }

    fn last_key(&self) -> Timestamp {
        self.0[self.0.len() - 1].last
    }
}

/// One key's time slots in one tier.
#[derive(Clone)]
pub(crate) struct TierSlots<S> {
    older: SumTree<Page<S>>,
    /// Kept apart, since most folds change no other. `None` only if there is no time slot at all.
    newest: Option<TimeSlot<S>>,
    /// The `last` of the oldest, if there is one.
    oldest: Timestamp,
}

impl<S> Default for TierSlots<S> {
    fn default() -> Self {
        Self {
            older: SumTree::default(),
            newest: None,
            oldest: Timestamp::MAX,
        }
    }
}

impl<S> TierSlots<S> {
    /// From the `last` of its oldest time slot to that of its newest.
    pub(super) fn span(&self) -> Option<RangeInclusive<Timestamp>> {
        Some(self.oldest..=self.newest.as_ref()?.last)
    }

    /// The time slots whose `last` is in `range`, oldest first.
    pub(crate) fn range(
        &self,
        range: RangeInclusive<Timestamp>,
    ) -> impl Iterator<Item = &TimeSlot<S>> {
        let (from, to) = range.into_inner();
        let first = self.older.find(|_, last| last < from);
        let pages = iter::successors(first, |&(.., end)| self.older.find(|_, last| last <= end));
        let all = pages.flat_map(|(page, ..)| &*page.0).chain(&self.newest);
        all.skip_while(move |slot| slot.last < from)
            .take_while(move |slot| slot.last <= to)
    }

    /// A copy without the time slots whose `last` is before `floor`, and with those that `emit` gives merged in.
    /// It gives them in order, and none before the floor.
    pub(super) fn with<V>(
        &self,
        floor: Timestamp,
        cost: &mut FoldCost,
        count_panic: CountPanic<'_>,
        emit: impl FnOnce(&mut dyn FnMut(TimeSlot<S>)),
    ) -> Self
    where
        S: Summary<V>,
    {
        let must_trim = self.oldest < floor;
        let dropped = must_trim.then(|| self.range(Timestamp::MIN..=floor));
        cost.dropped += dropped.map_or(0, |slots| slots.map(TimeSlot::bytes).sum());
        let mut newest = self.newest.clone().filter(|slot| slot.last >= floor);
        // The time slots before the newest that are new or have changed, in order.
        let mut changed = Vec::<TimeSlot<S>>::new();
        emit(&mut |added| {
            let last = added.last;
            let is_late = newest.as_ref().is_some_and(|newest| newest.last > last);
            let old = match is_late {
                true => (changed.pop_if(|slot| slot.last == last))
                    .or_else(|| self.range(last..=last).next().cloned()),
                false => newest.take_if(|newest| newest.last == last),
            };
            let slot = old
                .map(|old| old.with(&added, count_panic))
                .unwrap_or(added);
            cost.copied += slot.latest_bytes();
            match is_late {
                true => changed.push(slot),
                false => changed.extend(newest.replace(slot)),
            }
        });
        let (older, oldest) = if must_trim || !changed.is_empty() {
            let older = self.older.edited(&mut Update {
                floor,
                must_trim,
                changed: changed.into_iter().peekable(),
            });
            let first = older.find(|_, _| false).map(|(page, ..)| page.0[0].last);
            (older, first.unwrap_or(Timestamp::MAX))
        } else {
            (self.older.clone(), self.oldest)
        };
        Self {
            older,
            oldest: newest.as_ref().map_or(oldest, |slot| slot.last.min(oldest)),
            newest,
        }
    }
}

/// The bytes of the summaries that a fold has made, and about those of the ones that it has left out.
#[derive(Default)]
pub(super) struct FoldCost {
    pub(super) copied: usize,
    pub(super) dropped: usize,
}

/// Drops the time slots before `floor`, and puts in the `changed` ones.
struct Update<S> {
    floor: Timestamp,
    /// Whether the next page may start before the floor.
    must_trim: bool,
    changed: Peekable<vec::IntoIter<TimeSlot<S>>>,
}

impl<S> Edit<Page<S>> for Update<S> {
    fn fate(&mut self, _: u64, last: Timestamp, is_last: bool) -> Fate {
        match self.changed.peek() {
            Some(slot) if is_last || slot.last <= last => Fate::Change,
            _ if last < self.floor => Fate::Drop,
            _ if self.must_trim => Fate::Change,
            _ => Fate::Keep,
        }
    }

    fn replace(&mut self, page: Option<&Page<S>>, is_last: bool, mut add: impl FnMut(Page<S>)) {
        let old = page.map_or(&[][..], |page| &page.0);
        let mut slots = Vec::with_capacity(old.len() + 1);
        for slot in old.iter().filter(|slot| slot.last >= self.floor) {
            slots.extend(iter::from_fn(|| {
                self.changed.next_if(|new| new.last < slot.last)
            }));
            let changed = self.changed.next_if(|new| new.last == slot.last);
            slots.push(changed.unwrap_or_else(|| slot.clone()));
        }
        if is_last {
            slots.extend(&mut self.changed);
        }
        self.must_trim = false;
        // A page has twice a branch's children, so that a day of hours or a month of days needs no branch. Only
        // the last page is filled, since one before it would then split again at the next late time slot.
        let (most, mut slots) = (2 * FANOUT, slots.into_iter());
        for even in even_parts(slots.len(), most) {
            let len = if is_last { most } else { even };
            add(Page(slots.by_ref().take(len).collect()));
        }
    }
}
