//! The changes to one key: an append, a fold into a new block, and its end.
//!
//! Each fails, having changed nothing that a reader can see, if another came first.

use std::time::Duration;

use super::contents::{Contents, Folded, KeyBlock, KeyLog};
use super::departure::Editor;
use super::tier::{FoldCost, TierSlots, Tiers};
use crate::base::report::Cause;
use crate::base::summary::Summary;
use crate::base::time::Timestamp;
use crate::engines::rollup::{Entry, TimeSlot};
use crate::engines::window_map::block::{
    Attempt, Extent, LogBlock, MAX_SMALL, NewBlock, Record, Unappended, into_value,
};
use crate::keyed::Shareable;
use crate::keyed::table::{EntryRef, Seen};
use crate::reclaim::{Spares, Weight};
use crate::series::sizes::MIN_CHUNK;

/// A key's next block, before it is allocated. Its last tier has a time slot, or it is given a value.
pub(super) struct Successor<S> {
    pub(super) tiers: Box<[TierSlots<S>]>,
    pub(super) merged: Box<[TierSlots<S>]>,
    pub(super) cells: usize,
    pub(super) last_write: Timestamp,
    /// How many writes the key has had.
    pub(super) version: u64,
    /// About the bytes of the summaries that only the old block has.
    pub(super) garbage: usize,
}

impl<S> Successor<S> {
    /// The first block of a key. It has room for a second value, since a fold would make the key far larger.
    pub(super) fn first(last_write: Timestamp) -> Self {
        Self {
            tiers: Box::default(),
            merged: Box::default(),
            cells: 2,
            last_write,
            version: 0,
            garbage: 0,
        }
    }

    pub(super) fn into_block<V>(
        self,
        added: Option<(Timestamp, Entry<V>)>,
        settings: &Tiers,
        spares: &mut Spares,
    ) -> KeyBlock<V, S> {
        let (last, tiers, merged) = (settings.last(), self.tiers, self.merged);
        let folded = tiers.last().into_iter().chain(merged.last());
        let oldest = (folded.filter_map(|slots| Some(*slots.span()?.start())))
            .chain(added.as_ref().map(|(timestamp, _)| *timestamp))
            .min()
            .expect("a key has a value");
        let emptied = (settings.0.iter().zip(&tiers))
            .chain(settings.0.iter().zip(&merged))
            .filter_map(|(tier, slots)| Some(tier.max_age.after(*slots.span()?.end())));
        let folded = Folded {
            earliest: last.resolution.first(oldest),
            due: emptied.fold(last.deadline(oldest), Ord::min),
            tiers,
            merged,
        };
        let mut new = NewBlock::new(self.cells, None, folded, self.last_write, spares);
        added.into_iter().for_each(|added| new.push(added));
        new.finish(self.version)
    }
}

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
        (self.entry, self.version())
    }

    /// How many writes the key has had. A fold keeps it.
    fn version(&self) -> u64 {
        self.block.version(&self.found)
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
        (timestamp, mut value): (Timestamp, Entry<V>),
    ) -> Result<(), Entry<V>> {
        if self.found.is_open && timestamp >= self.block.0.extra.earliest {
            let written = editor.table.context().clock.stamp(editor.now);
            let added = (timestamp, value);
            match (self.block).append(&self.found, added, true, Attempt::First, written) {
                Ok(()) => return Ok(()),
                Err(Unappended::Lost(value)) => return Err(value),
                Err(Unappended::NoRoom(unplaced)) => value = unplaced,
            }
        }
        let outcome = self.fold(editor, Some((timestamp, value)));
        outcome.map_err(|value| value.expect("the added value comes back"))
    }

    /// Replaces the block by one whose only value is `added`, or hands that back.
    #[inline(never)]
    pub(super) fn fold(
        self,
        editor: &mut Editor<'_, '_, K, V, S>,
        added: Option<(Timestamp, Entry<V>)>,
    ) -> Result<(), Option<Entry<V>>> {
        match self.freeze_and_fold(editor, added.is_some()) {
            Some(successor) => self.install(editor, successor, added),
            None => Err(added.map(|(_, value)| value)),
        }
    }

    /// The live time slots with the block's values in them. It freezes the block first, so that no append can
    /// waste the work, and gives `None` if one has come since the block was found.
    pub(super) fn freeze_and_fold(
        &self,
        editor: &Editor<'_, '_, K, V, S>,
        is_write: bool,
    ) -> Option<Successor<S>> {
        self.block.freeze(&self.found)?;
        let (contents, context, now) = (self.contents(), editor.table.context(), editor.now);
        let (values, mut cost) = (contents.sorted_values(), FoldCost::default());
        let tiers = editor.table.settings.0.iter().map(|&tier| {
            let floor = tier.max_age.oldest_live(now);
            let live = floor..=Timestamp::MAX;
            contents.fold(tier, floor, live, &values, &mut cost, &|| {
                context.count_panic()
            })
        });
        let tiers = tiers.collect();
        // Blocks double while they fill, until they are as large as what a fold copies.
        let most = (cost.copied / size_of::<Record<Entry<V>>>()).clamp(MIN_CHUNK, MAX_SMALL);
        let written = is_write.then(|| context.clock.stamp(now));
        Some(Successor {
            tiers,
            merged: Box::default(),
            cells: most.min(2 * (values.len() + usize::from(is_write))),
            last_write: self.block.last_write().max(written.unwrap_or_default()),
            version: self.version().wrapping_add(is_write.into()),
            garbage: cost.copied + cost.dropped,
        })
    }

    /// Swaps in the successor of the frozen block, and reports the time slots that have expired.
    pub(super) fn install(
        &self,
        editor: &mut Editor<'_, '_, K, V, S>,
        successor: Successor<S>,
        added: Option<(Timestamp, Entry<V>)>,
    ) -> Result<(), Option<Entry<V>>> {
        let (settings, old) = (&editor.table.settings, &self.block.0.get().extra);
        let weight = self.weight(successor.garbage);
        let has_value = added.is_some();
        let new = successor.into_block(added, settings, &mut editor.local.retired().spares);
        let due = new.extra.due;
        if let Err(new) = editor.replace_block(self.entry, self.block.0, Some(new), weight) {
            return Err(new.filter(|_| has_value).map(|new| into_value(new, 0)));
        }
        if !settings.last().reaches(old.earliest, editor.now) {
            let oldest_live = settings.last().max_age.oldest_live(editor.now);
            let until = oldest_live - Duration::from_nanos(1);
            editor.dismiss(self.entry, self.contents(), until, Cause::Expired);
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
