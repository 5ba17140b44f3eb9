//! The changes to one key: an append, a fold into a new block, and its end.
//!
//! Each fails, having changed nothing that a reader can see, if another came first.

use std::time::Duration;

use super::contents::{Contents, Folded, KeyBlock, KeyLog};
use super::departure::Editor;
use super::tier::FoldCost;
use crate::base::report::Cause;
use crate::base::summary::Summary;
use crate::base::time::Timestamp;
use crate::engines::rollup::{Entry, TimeSlot};
use crate::engines::window_map::Stamps;
use crate::engines::window_map::block::{
    Attempt, Extent, LogBlock, MAX_SMALL, NewBlock, Record, Unappended, into_value,
};
use crate::keyed::Shareable;
use crate::keyed::table::{EntryRef, Seen};
use crate::reclaim::Weight;
use crate::series::sizes::MIN_CHUNK;

/// One key's block as a call found it.
pub(crate) struct KeyState<'g, K: Shareable, V: Shareable, S: Summary<V>> {
    pub(super) entry: EntryRef<'g, K, KeyLog<V, S>>,
    pub(super) block: LogBlock<'g, Entry<V>, Folded<S>>,
    found: Extent,
}

impl<'g, K: Shareable, V: Shareable, S: Summary<V>> KeyState<'g, K, V, S> {
    /// `None` if the entry has ended.
    #[inline(always)]
    pub(super) fn load(entry: EntryRef<'g, K, KeyLog<V, S>>) -> Option<Self> {
        let block = LogBlock(entry.block()?);
        Some(Self {
            entry,
            block,
            found: block.find(),
        })
    }

    #[inline]
    pub(crate) fn contents(&self) -> Contents<'g, V, S> {
        Contents {
            block: self.block,
            len: self.found.links,
        }
    }

    pub(crate) fn seen(&self) -> Seen<'g, K, KeyLog<V, S>> {
        (self.entry, self.block.version(&self.found))
    }

    /// The garbage that the block is once it has been replaced, with `summaries` bytes that only it holds.
    fn weight(&self, summaries: usize) -> Weight {
        Weight::holding::<V>(self.found.links, self.block.0.bytes() + summaries)
    }

    /// Adds a value, or hands it back.
    #[inline(always)]
    pub(super) fn add(
        self,
        editor: &mut Editor<'_, '_, K, V, S>,
        (stamps, mut value): (Stamps, Entry<V>),
    ) -> Result<(), Entry<V>> {
        if self.found.is_open && stamps.timestamp >= self.block.0.extra.earliest {
            match (self.block).append(&self.found, (stamps, value), true, Attempt::First) {
                Ok(()) => return Ok(()),
                Err(Unappended::Lost(value)) => return Err(value),
                Err(Unappended::NoRoom(unplaced)) => value = unplaced,
            }
        }
        let outcome = self.fold(editor, Some((stamps, value)), None);
        outcome.map_err(|value| value.expect("the added value comes back"))
    }

    /// Replaces the block by one that has its values in its live time slots, and reports those that have expired.
    /// The new block's only value is `added`, which a failure hands back. It also gets the tiers of `saved`.
    #[inline(never)]
    pub(super) fn fold(
        self,
        editor: &mut Editor<'_, '_, K, V, S>,
        added: Option<(Stamps, Entry<V>)>,
        saved: Option<&KeyBlock<V, S>>,
    ) -> Result<(), Option<Entry<V>>> {
        // It comes first, so that no append can waste the work.
        if self.block.freeze(&self.found).is_none() {
            return Err(added.map(|(_, value)| value));
        }
        let (settings, contents, now) = (&editor.table.settings, self.contents(), editor.now);
        let (values, mut cost) = (contents.sorted_values(), FoldCost::default());
        let count_panic = || editor.table.context().count_panic();
        let tiers = settings.0.iter().map(|&tier| {
            let floor = tier.max_age.oldest_live(now);
            let live = floor..=Timestamp::MAX;
            contents.fold(tier, floor, live, &values, &mut cost, &count_panic)
        });
        let stamps = added.as_ref().map(|(stamps, _)| *stamps);
        let merged = saved.map_or_else(Box::default, |saved| saved.extra.tiers.clone());
        let folded = Folded::new(
            settings,
            tiers.collect(),
            merged,
            stamps.map(|it| it.timestamp),
        );
        let (old, due) = (&self.block.0.get().extra, folded.due);

        // Blocks double while they fill, until they are as large as what a fold copies.
        let most = (cost.copied / size_of::<Record<Entry<V>>>()).clamp(MIN_CHUNK, MAX_SMALL);
        let cells = most.min(2 * (values.len() + usize::from(added.is_some())));
        let written =
            (stamps.map(|it| it.written)).or(saved.map(|it| LogBlock(it.get()).last_write()));
        let last_write = self.block.last_write().max(written.unwrap_or_default());
        let version = self
            .block
            .version(&self.found)
            .wrapping_add(written.is_some().into());
        let spares = &mut editor.local.retired().spares;
        let mut new = NewBlock::new(cells, None, folded, last_write, spares);
        if let Some((stamps, value)) = added {
            new.push((stamps.timestamp, value));
        }

        let (new, weight) = (new.finish(version), self.weight(cost.copied + cost.dropped));
        if let Err(new) = editor.replace_block(self.entry, self.block.0, Some(new), weight) {
            return Err(stamps.and(new).map(|new| into_value(new, 0)));
        }
        if !settings.last().reaches(old.earliest, now) {
            let until = settings.last().max_age.oldest_live(now) - Duration::from_nanos(1);
            editor.dismiss(self.entry, contents, until, Cause::Expired);
        }
        if due < old.due {
            editor.file_earlier_timer(self.entry);
        }
        Ok(())
    }

    /// Ends the entry, and says whether this call did. Its time slots leave for `cause`, or as expired if they are.
    pub(super) fn end(&self, editor: &mut Editor<'_, '_, K, V, S>, cause: Cause) -> bool {
        let Folded { tiers, merged, .. } = &self.block.0.get().extra;
        let tiers = tiers.iter().chain(merged);
        let slots = tiers.flat_map(|tier| tier.range(Timestamp::MIN..=Timestamp::MAX));
        let weight = self.weight(slots.map(TimeSlot::bytes).sum());
        let has_ended = self.block.freeze(&self.found).is_some()
            && (editor.replace_block(self.entry, self.block.0, None, weight)).is_ok();
        if has_ended {
            editor.dismiss(self.entry, self.contents(), Timestamp::MAX, cause);
        }
        has_ended
    }
}
