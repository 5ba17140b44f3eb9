//! Reads: the archive and every shard, with each entry in one of them.

use std::ops::RangeInclusive;

use super::archive::Archive;
use super::engine::RollupSeries;
use super::fold::fold;
use super::shard::Entry;
use super::time_slot::TimeSlot;
use super::tree::SlotTree;
use crate::base::summary::Summary;
use crate::base::time::{Resolution, Timestamp};
use crate::reclaim;
use crate::series::chunk::Prefix;

/// Holds every entry whose insert had returned when the read began, unless it has been trimmed.
pub(super) struct ReadSet<V, S> {
    archive: Archive<S>,
    trees: Vec<SlotTree<S>>,
    chunks: Vec<Prefix<Entry<V>>>,
}

/// The entries on each side of the archive's floor.
pub(super) struct Census {
    pub(super) expired: u64,
    pub(super) resident: u64,
    /// The `last` of the oldest time slot that is resident.
    pub(super) oldest: Option<Timestamp>,
}

impl<V, S> ReadSet<V, S> {
    pub(super) fn census(&self, resolution: Resolution) -> Census {
        let floor = self.archive.floor;
        let mut census = Census {
            expired: self.archive.expired,
            resident: 0,
            oldest: None,
        };
        let mut count = |all: u64, resident: u64, oldest: Option<Timestamp>| {
            census.expired += all - resident;
            census.resident += resident;
            census.oldest = census.oldest.into_iter().chain(oldest).min();
        };
        for tree in self.trees.iter().chain([&self.archive.slots]) {
            let resident = tree.inside(&(floor..=Timestamp::MAX));
            count(
                tree.entries(),
                resident.entries(),
                resident.span().map(|span| *span.start()),
            );
        }
        let earliest = resolution.first(floor);
        for chunk in &self.chunks {
            let times = || {
                chunk
                    .walk(0..chunk.len())
                    .map(|(time, _)| *time)
                    .filter(|time| *time >= earliest)
            };
            let oldest = times().min().map(|time| resolution.last(time));
            count(chunk.len() as u64, times().count() as u64, oldest);
        }
        census
    }
}

/// The time slots of one read, oldest first.
pub(crate) struct TimeSlots<S> {
    /// Each tree, and how many of its time slots have been given.
    trees: Vec<(SlotTree<S>, usize)>,
}

impl<S> TimeSlots<S> {
    /// Moves past the next time slot, and returns its pieces.
    pub(crate) fn advance(&mut self) -> Option<(Timestamp, impl Iterator<Item = &TimeSlot<S>>)> {
        let heads = self
            .trees
            .iter()
            .filter_map(|(tree, given)| tree.get(*given));
        let last = heads.map(|slot| slot.last).min()?;
        let mut pieces = Vec::new();
        for (tree, given) in &mut self.trees {
            if let Some(slot) = tree.get(*given).filter(|slot| slot.last == last) {
                *given += 1;
                pieces.push(slot);
            }
        }
        Some((last, pieces.into_iter()))
    }
}

impl<V: Send + Sync + 'static, S: Summary<V>> RollupSeries<V, S> {
    pub(super) fn observe(&self) -> ReadSet<V, S> {
        let guard = reclaim::pin();
        loop {
            let archive = self.archive(&guard);
            let (mut trees, mut chunks) = (Vec::new(), Vec::new());
            for manifest in self.shards.iter().filter_map(|shard| shard.load(&guard)) {
                let leaving = manifest
                    .leaving
                    .iter()
                    .filter(|leaving| !archive.has(leaving));
                trees.extend(
                    leaving
                        .map(|leaving| &leaving.slots)
                        .chain([&manifest.open, &manifest.waiting])
                        .cloned(),
                );
                chunks.extend(manifest.chunk.as_ref().map(Prefix::of));
            }
            if self.archive.address() == archive.as_raw().addr().get() {
                return ReadSet {
                    archive: Archive::clone(&archive),
                    trees,
                    chunks,
                };
            }
        }
    }

    /// Trees that hold the live entries in `range(now)`, and maybe others, with the range of those.
    fn read(
        &self,
        range: impl FnOnce(Timestamp) -> RangeInclusive<Timestamp>,
    ) -> (Vec<SlotTree<S>>, RangeInclusive<Timestamp>) {
        let ReadSet {
            archive,
            mut trees,
            chunks,
        } = self.observe();
        // Read afterwards, so that nothing that has been trimmed is live at this time.
        let now = self.context.now();
        let (from, to) = range(now).into_inner();
        let range = from.max(self.max_age.oldest_live(now))..=to;
        if range.is_empty() {
            return (Vec::new(), range);
        }
        trees.push(archive.slots);
        trees.extend(
            chunks
                .iter()
                .map(|chunk| fold(chunk, &range, self.resolution, &self.context)),
        );
        (trees, range)
    }

    /// The summary of the live time slots whose `last` is in `range(now)`.
    pub(crate) fn summarize(
        &self,
        range: impl FnOnce(Timestamp) -> RangeInclusive<Timestamp>,
    ) -> S {
        let ((trees, range), mut total) = (self.read(range), S::default());
        trees
            .iter()
            .for_each(|tree| tree.summarize(&range, &mut total));
        total
    }

    /// The live time slots whose `last` is in `range`.
    pub(crate) fn slots(&self, range: RangeInclusive<Timestamp>) -> TimeSlots<S> {
        let (trees, range) = self.read(|_| range);
        let trees = trees.iter().map(|tree| (tree.inside(&range), 0)).collect();
        TimeSlots { trees }
    }
}
