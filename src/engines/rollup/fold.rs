//! Turning a chunk's entries into time slots.

use std::ops::RangeInclusive;

use super::shard::Entry;
use super::tree::{Part, SlotTree, TimeSlot};
use crate::base::report::{Context, panics};
use crate::base::summary::Summary;
use crate::base::sync::{Arc, Ordering};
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
    let (mut tree, mut rest) = (SlotTree::default(), &entries[..]);
    while let Some((first, _)) = rest.first() {
        let last = resolution.last(*first);
        let own;
        (own, rest) = rest.split_at(rest.partition_point(|(time, _)| *time <= last));
        if range.contains(&last) {
            let add_piece = |len, summary: Option<S>| {
                let parts = summary.map(|summary| Arc::new(Part::new(summary)));
                let slot = TimeSlot::new(last, len, parts.into_iter().collect());
                tree = tree.with(&slot.into(), context);
            };
            let own = own.iter().map(|(_, entry)| (last, entry));
            add_up(own, || context.count_panic(), add_piece);
        }
    }
    tree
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
