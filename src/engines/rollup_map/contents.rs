//! What one key held at one moment: its tiers, and the values that its block had.

use std::ops::RangeInclusive;

use super::tier::{FoldCost, Tier, TierSlots, Tiers};
use crate::base::summary::Summary;
use crate::base::time::{Deadline, Timestamp};
use crate::engines::rollup::{CountPanic, Entry, add_up, for_each_time_slot};
use crate::engines::window_map::block::{Log, LogBlock, SharedBlock};
use crate::reclaim::DropQueue;

/// What a key's block has besides its values.
pub(crate) struct Folded<S> {
    /// Empty until the key's first fold.
    pub(super) tiers: Box<[TierSlots<S>]>,
    /// The tiers of a snapshot that has been merged since the last fold, if any has.
    pub(super) merged: Box<[TierSlots<S>]>,
    /// The first nanosecond of the last tier's oldest time slot, counting the block's values.
    pub(super) earliest: Timestamp,
    /// When that time slot expires, or an earlier tier has all expired.
    pub(super) due: Deadline,
}

impl<S> Folded<S> {
    /// For a block that starts with a value stamped `added`, unless a last tier has a time slot.
    pub(super) fn new(
        settings: &Tiers,
        tiers: Box<[TierSlots<S>]>,
        merged: Box<[TierSlots<S>]>,
        added: Option<Timestamp>,
    ) -> Self {
        let (last, folded) = (
            settings.last(),
            tiers.last().into_iter().chain(merged.last()),
        );
        let starts = folded.filter_map(|slots| Some(*slots.span()?.start()));
        let oldest = starts.chain(added).min().expect("a key has a value");
        let emptied = (settings.0.iter().zip(&tiers))
            .chain(settings.0.iter().zip(&merged))
            .filter_map(|(tier, slots)| Some(tier.max_age.after(*slots.span()?.end())));
        Self {
            earliest: last.resolution.first(oldest),
            due: emptied.fold(last.deadline(oldest), Ord::min),
            tiers,
            merged,
        }
    }
}

pub(crate) type KeyLog<V, S> = Log<Entry<V>, Folded<S>>;

pub(crate) type KeyBlock<V, S> = SharedBlock<Entry<V>, Folded<S>>;

/// Where a view leaves a block of which it was the last holder.
pub(crate) type Garbage<V, S> = DropQueue<KeyBlock<V, S>>;

/// A block, and how many of its values a call found.
pub(crate) struct Contents<'a, V, S> {
    pub(super) block: LogBlock<'a, Entry<V>, Folded<S>>,
    pub(super) len: usize,
}

impl<V, S> Clone for Contents<'_, V, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V, S> Copy for Contents<'_, V, S> {}

impl<'a, V, S: Summary<V>> Contents<'a, V, S> {
    fn values(self) -> impl Iterator<Item = &'a (Timestamp, Entry<V>)> + Clone {
        (0..self.len).map(move |link| self.block.linked(link))
    }

    /// The values whose time slot's `last` is in `range`, each stamped with that.
    fn values_in(
        self,
        tier: Tier,
        range: RangeInclusive<Timestamp>,
    ) -> impl Iterator<Item = (Timestamp, &'a Entry<V>)> + Clone {
        self.values()
            .map(move |(timestamp, entry)| (tier.resolution.last(*timestamp), entry))
            .filter(move |(last, _)| range.contains(last))
    }

    pub(super) fn sorted_values(self) -> Vec<&'a (Timestamp, Entry<V>)> {
        let mut values: Vec<_> = self.values().collect();
        values.sort_unstable_by_key(|(timestamp, _)| *timestamp);
        values
    }

    /// The tier's time slots, without the block's values. A time slot may be in both.
    fn folded(self, tier: Tier) -> impl Iterator<Item = &'a TierSlots<S>> {
        let Folded { tiers, merged, .. } = &self.block.0.get().extra;
        tiers
            .get(tier.index)
            .into_iter()
            .chain(merged.get(tier.index))
    }

    /// When the whole key expires.
    pub(super) fn deadline(self, tiers: &Tiers) -> Deadline {
        let folded = self.folded(tiers.last()).filter_map(TierSlots::span);
        let timestamps = self.values().map(|(timestamp, _)| *timestamp);
        let newest = timestamps.chain(folded.map(|span| *span.end())).max();
        tiers.last().deadline(newest.expect("a key has a value"))
    }

    /// The same, if any of its time slots is live.
    pub(crate) fn if_live(self, tiers: &Tiers, now: Timestamp) -> Option<Self> {
        // The first test usually spares a look at the values.
        let is_live =
            !self.block.0.extra.due.has_passed(now) || !self.deadline(tiers).has_passed(now);
        is_live.then_some(self)
    }

    pub(crate) fn last_write(self) -> Timestamp {
        self.block.last_write()
    }

    /// How many values the time slots have whose `last` is in `range`.
    pub(super) fn entries(self, tier: Tier, range: RangeInclusive<Timestamp>) -> usize {
        let slots = self.folded(tier).flat_map(|all| all.range(range.clone()));
        slots.map(|slot| slot.entries() as usize).sum::<usize>()
            + self.values_in(tier, range).count()
    }

    /// The summary of the time slots whose `last` is in `range`. A panic in its `merge` comes out of this.
    pub(crate) fn summarize(
        self,
        tier: Tier,
        range: RangeInclusive<Timestamp>,
        count_panic: CountPanic<'_>,
    ) -> S {
        let mut total = S::default();
        for slots in self.folded(tier) {
            let summaries = slots.range(range.clone()).flat_map(|slot| slot.summaries());
            summaries.for_each(|part| total.merge(part));
        }
        add_up(self.values_in(tier, range), count_panic, |_, part| {
            part.iter().for_each(|part: &S| total.merge(part));
        });
        total
    }

    /// The tier's time slots, of which those whose `last` is in `range` are whole.
    pub(crate) fn slots(
        self,
        tier: Tier,
        range: RangeInclusive<Timestamp>,
        count_panic: CountPanic<'_>,
    ) -> TierSlots<S> {
        let (sorted, cost) = (self.sorted_values(), &mut FoldCost::default());
        self.fold(tier, Timestamp::MIN, range, &sorted, cost, count_panic)
    }

    /// Like [`slots`](Self::slots), given the block's `sorted` values. It has no time slot before `floor`.
    pub(super) fn fold(
        self,
        tier: Tier,
        floor: Timestamp,
        range: RangeInclusive<Timestamp>,
        sorted: &[&(Timestamp, Entry<V>)],
        cost: &mut FoldCost,
        count_panic: CountPanic<'_>,
    ) -> TierSlots<S> {
        let (Folded { tiers, merged, .. }, none) =
            (&self.block.0.get().extra, TierSlots::default());
        let own = (tiers.get(tier.index).unwrap_or(&none)).with(floor, cost, count_panic, |add| {
            for_each_time_slot(sorted, &range, tier.resolution, count_panic, add);
        });
        let Some(merged) = merged.get(tier.index) else {
            return own;
        };
        own.with(floor, cost, count_panic, |add| {
            merged.range(range).cloned().for_each(add)
        })
    }

    /// Counts a reference to the block, so that the contents outlive the pin.
    pub(crate) fn share(self) -> SharedContents<V, S> {
        SharedContents {
            block: self.block.0.share(),
            len: self.len,
        }
    }
}

/// [`Contents`] that hold their block, and need no pin.
pub(crate) struct SharedContents<V, S> {
    block: KeyBlock<V, S>,
    len: usize,
}

impl<V, S> SharedContents<V, S> {
    pub(crate) fn get(&self) -> Contents<'_, V, S> {
        Contents {
            block: LogBlock(self.block.get()),
            len: self.len,
        }
    }

    /// Lets go, unless it is the last holder of its block, which comes back for the caller to drop.
    #[must_use]
    pub(crate) fn release(self) -> Option<KeyBlock<V, S>> {
        self.block.release()
    }
}
