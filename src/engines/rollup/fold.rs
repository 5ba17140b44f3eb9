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
            fold_slot(last, own, context, |slot| {
                tree = tree.with(&slot.into(), context)
            });
        }
    }
    tree
}

/// Gives the entries to `emit` in one piece or, around values whose `add` panics, in several.
///
/// Such a panic may leave the summary half changed. So the value is marked, for this call and all later
/// ones to skip, and the values before it are added again to a new summary.
fn fold_slot<V, S: Summary<V>>(
    last: Timestamp,
    mut entries: &[&(Timestamp, Entry<V>)],
    context: &Context,
    mut emit: impl FnMut(TimeSlot<S>),
) {
    let mut len = entries.len();
    while !entries.is_empty() {
        let mut at = 0;
        let part = panics::contain(|| {
            let mut summary = S::default();
            for (index, (_, entry)) in entries[..len].iter().enumerate() {
                at = index;
                if !entry.is_skipped.load(Ordering::Relaxed) {
                    summary.add(last, &entry.value);
                }
            }
            Part::new(summary)
        });
        if part.is_none() {
            if !entries[at].1.is_skipped.swap(true, Ordering::Relaxed) {
                context.count_panic();
            }
            if at > 0 {
                len = at;
                continue;
            }
            len = 1;
        }
        emit(TimeSlot::new(
            last,
            len as u64,
            part.map(Arc::new).into_iter().collect(),
        ));
        entries = &entries[len..];
        len = entries.len();
    }
}
