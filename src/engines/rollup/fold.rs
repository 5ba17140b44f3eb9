//! Turning a chunk's entries into time slots.

use std::ops::RangeInclusive;

use super::shard::Entry;
use super::time_slot::{CountPanic, TimeSlot};
use super::tree::SlotTree;
use crate::base::report::{Context, panics};
use crate::base::summary::Summary;
use crate::base::sync::Ordering;
use crate::base::time::{Resolution, Timestamp};
use crate::series::chunk::Prefix;

/// The time slots of `chunk` whose `last` is in `range`. No panic of the user's comes out of it.
pub(super) fn fold<V, S: Summary<V>>(
    chunk: &Prefix<Entry<V>>,
    range: &RangeInclusive<Timestamp>,
    resolution: Resolution,
    context: &Context,
) -> SlotTree<S> {
    let mut entries: Vec<_> = chunk.walk(0..chunk.len()).collect();
    if let Some((first, _)) = entries.first().filter(|_| !chunk.is_sorted()) {
        let slot = resolution.first(*first)..=resolution.last(*first);
        if !entries.iter().all(|(time, _)| slot.contains(time)) {
            entries.sort_unstable_by_key(|(time, _)| *time);
        }
    }
    let (mut tree, count_panic) = (SlotTree::default(), || context.count_panic());
    for_each_time_slot(&entries, range, resolution, &count_panic, |slot| {
        tree = tree.with(&slot.into(), context);
    });
    tree
}

/// Gives `emit` each time slot of `entries` whose `last` is in `range`, in order, and in pieces as [`add_up`] does.
/// The entries are sorted by time slot.
#[inline]
pub(crate) fn for_each_time_slot<V, S: Summary<V>>(
    mut entries: &[&(Timestamp, Entry<V>)],
    range: &RangeInclusive<Timestamp>,
    resolution: Resolution,
    count_panic: CountPanic<'_>,
    mut emit: impl FnMut(TimeSlot<S>),
) {
    while let Some((first, _)) = entries.first() {
        let last = resolution.last(*first);
        let own;
        (own, entries) = entries.split_at(entries.partition_point(|(time, _)| *time <= last));
        if range.contains(&last) {
            let own = own.iter().map(|(_, entry)| (last, entry));
            add_up(own, count_panic, |len, summary| {
                emit(TimeSlot::new(last, len, summary))
            });
        }
    }
}

/// Gives `emit` the number and the summary of `entries`: in one piece or, around values whose `add` panics, in several.
///
/// Such a panic may leave the summary half changed. So the value is marked, for this call and all later
/// ones to skip, and the values before it are added again to a new summary.
#[inline]
pub(crate) fn add_up<'a, V: 'a, S: Summary<V>>(
    mut entries: impl Iterator<Item = (Timestamp, &'a Entry<V>)> + Clone,
    count_panic: impl Fn(),
    mut emit: impl FnMut(u64, Option<S>),
) {
    let mut limit = usize::MAX;
    while let Some((_, mut latest)) = entries.clone().next() {
        let (mut rest, mut len) = (entries.clone(), 0);
        let summary = panics::contain(|| {
            let mut summary = S::default();
            for (timestamp, entry) in rest.by_ref().take(limit) {
                (len, latest) = (len + 1, entry);
                if !entry.is_skipped.load(Ordering::Relaxed) {
                    summary.add(timestamp, &entry.value);
                }
            }
            summary
        });
        if summary.is_none() && !latest.is_skipped.swap(true, Ordering::Relaxed) {
            count_panic();
        }
        if summary.is_none() && len > 1 {
            limit = len - 1;
            continue;
        } else if len == 0 {
            // `default` has panicked, which counts against the first value.
            rest.next();
        }
        emit(len.max(1) as u64, summary);
        (entries, limit) = (rest, usize::MAX);
    }
}
